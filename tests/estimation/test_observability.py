"""The observability test, against known symmetries and Kalman's rank condition."""

import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lecfa import ConvergenceError, Model, observability, systems

x, v, w, a, b, c = sp.symbols("x v w a b c")
RELEASE = {"q": 0.6, "omega": 0}
VANE = systems.vane().augment("l_w", "kappa", "v_w")
ENTRIES = sp.Matrix(5, 3, sp.symbols("m:15"))
ROWS = list(ENTRIES * sp.Matrix([x, v, w]))
LINEAR = Model.discrete(
    dict(zip([x, v, w], ROWS[:3], strict=True)), outputs=ROWS[3:], params=dict.fromkeys(ENTRIES, 0)
)


@pytest.mark.parametrize("unknown", [["l_w"], ["l_w", "kappa"], ["l_w", "v_w"], ["l_w", "psi"]])
def test_a_moving_vane_reveals_these(unknown):
    wind = {"v_w": 5, "psi": 0.0}
    start = RELEASE | {name: wind[name] for name in unknown if name in wind}
    report = observability(systems.vane().augment(unknown), start, wind)
    assert report.observable
    assert report.rank == 2 + len(unknown)
    assert repr(report).startswith("Observable")


@pytest.mark.parametrize(("metre", "second"), [(1, 1), (1e9, 1e-9), (1e-9, 1e3)])
@pytest.mark.parametrize("steps", [20, 3000])
def test_the_vanes_scaling_symmetry_is_named_in_any_units(metre, second, steps):
    values = np.array([0.25 * metre, 12.25 / metre**3, 5 * metre / second])
    report = observability(VANE, [0.6, 0, *values], 0, t=np.arange(steps) * 0.01 * second)
    assert (report.rank, report.hidden, bool(report)) == (4, ("l_w", "kappa", "v_w"), False)
    relative = [*report.directions[0].values()] / values
    np.testing.assert_allclose(relative / relative[0], [1, -3, 1], rtol=1e-6)
    assert "+1 %, -3 %, +1 %" in repr(pickle.loads(pickle.dumps(report)))


def test_nothing_is_learnt_at_rest():
    report = observability(VANE, [0.3, 0, 0.25, 12.25, 5], 0.3)
    assert report.directions == ({"l_w": 1}, {"kappa": 1}, {"v_w": 1})
    assert "l_w has no effect" in repr(report)


@pytest.mark.parametrize("angle", [np.pi, 0])
def test_rounding_at_an_equilibrium_is_not_excitation(angle):
    report = observability(systems.pendulum().augment("a"), [angle, 0, 15], 0, steps=5000)
    assert report.hidden == ("a",)


def test_unrelated_directions_are_told_apart():
    model = Model.continuous(
        {x: -a * b * x, v: -v, w: -w}, outputs=[x, v - 2 * w], params={a: 2, b: 3}, dt=0.1
    )
    report = observability(model.augment(a, b), {x: 1, v: 0, w: 1})
    assert report.directions == (
        pytest.approx({"v": 1, "w": 0.5}),
        pytest.approx({"a": 1, "b": -1.5}),
    )


def test_integration_error_does_not_break_a_symmetry():
    # The output's own equation is y' = -y**2, so nothing can separate its two factors.
    rates = {x: -(x**2) * v + 3 * x * sp.sin(v), v: -3 * v * sp.sin(v)}
    model = Model.continuous(rates, outputs=[x * v], dt=0.3, method="euler")
    assert observability(model, [1, 2]).directions == (pytest.approx({"x": 1, "v": -2}),)


def test_a_long_chaotic_run_is_observable():
    rates = {x: a * (v - x), v: x * (b - w) - v, w: x * v - c * w}
    model = Model.continuous(rates, outputs=[x], params={a: 10, b: 28, c: 8 / 3}, dt=0.05)
    assert observability(model.augment(a, b, c), {x: 1, v: 2, w: 20}, steps=3000)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 2, 100]))
def test_linear_models_meet_kalmans_condition_in_any_units(seed, steps):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-2, 3, (5, 3)) * (rng.random((5, 3)) < 0.5)
    powers = [np.linalg.matrix_power(matrix[:3], k) for k in range(min(steps, 2) + 1)]
    kalman, units = np.vstack([matrix[3:] @ power for power in powers]), 10 ** rng.uniform(-9, 9, 5)
    scaled = matrix * units[:, None] / units[:3]
    model = LINEAR.with_params(dict(zip(ENTRIES, scaled.ravel(), strict=True)))
    report = observability(model, [0, 0, 0], steps=steps)
    assert report.rank == np.linalg.matrix_rank(kalman)
    for direction in report.directions:
        vector = np.array([direction.get(name, 0) for name in "xvw"]) / units[:3]
        np.testing.assert_allclose(kalman @ vector / np.abs(vector).max(), 0, atol=1e-9)


def test_singular_values_measure_how_alike_two_effects_are():
    # The sensitivities to x and v are 1 and k, and both get unit length.
    report = observability(Model.discrete({x: x + v, v: v}, outputs=[x]), [5, 7], steps=2)
    cosine = 3 / np.sqrt(3 * 5)
    np.testing.assert_allclose(report.singular_values, [1, np.sqrt((1 - cosine) / (1 + cosine))])


def test_each_input_acts_on_its_own_step():
    model = Model.discrete({x: x + a * b}, inputs=[b], params={a: 2}).augment(a)
    assert observability(model, {x: 0}, [0, 1, 0], steps=2).observable
    assert observability(model, {x: 0}, [0, 0, 1], steps=2).hidden == ("a",)


def test_a_stiff_run_goes_on_after_pausing_for_ctrl_c():
    model = Model.continuous({x: -3000 * x, v: b}, inputs=[b], outputs=[b * v], dt=1)
    assert observability(model, [0, 0], [0] * 9 + [1]).hidden == ("x",)


anything = arrays(float, array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(arrays(float, 2) | anything, st.just(1) | anything, st.integers(0, 3))
def test_any_arguments_give_the_right_rank_or_a_plain_error(x0, u, steps):
    model = Model.discrete({x: x + v, v: v + b}, inputs=[b], outputs=[x])
    try:
        outcome = observability(model, x0, u, steps=steps).rank
    except (ValueError, ConvergenceError) as error:
        outcome = str(error).split()[0]
    assert outcome in (1 + (steps > 0), "x0", "u", "the")


def test_bad_requests_are_refused():
    with pytest.raises(TypeError, match="model"):
        observability({x: x}, [1])
    with pytest.raises(ValueError, match="x0"):
        observability(VANE, RELEASE, 0)
    with pytest.raises(ConvergenceError, match="sample 2"):
        observability(Model.discrete({x: sp.log(x)}), 0.5)


def test_each_hidden_direction_is_told_with_as_few_states_as_it_can_be():
    states, gains = [x, v, w, a], np.array([[1, 2, 4, -1], [3, -1, 1, 5]])
    model = Model.discrete({each: each for each in states}, outputs=list(gains @ states))
    first, second = observability(model, [1, 1, 1, 1], steps=3).directions
    assert len(first) == len(second) == 3
    assert first.keys() != second.keys()
    for direction in first, second:
        assert gains @ [direction.get(each, 0) for each in states] == pytest.approx([0, 0])


def test_a_threshold_shows_in_the_moment_of_its_jump():
    rates, params = {x: sp.Piecewise((b, x < c), (2 * b, True)) - x / 2}, {a: 1, b: 1, c: 1}
    model = Model.continuous(rates, outputs=[a * x], params=params, dt=0.05)
    assert observability(model.augment(b, c), [0.1, 1, 1])
    assert observability(model.augment(b, c), [0.1, 1, 5]).hidden == ("c",)  # it is never reached
    (scaling,) = observability(model.augment(a, b, c), [0.1, 1, 1, 1]).directions
    np.testing.assert_allclose([*scaling.values()], [1, -10, 10, 10], rtol=0.01)
