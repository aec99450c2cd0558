"""Steps and their Jacobians, against closed forms, SciPy and the textbook formulas."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from lecfa import ConvergenceError, Model, systems
from lecfa.dynamics.covariances import step_noise
from lecfa.dynamics.stepping import advance, advance_by

x, v, w, u, t, k = sp.symbols("x v w u t k")
ENTRIES = sp.Matrix(3, 4, sp.symbols("a:12"))
LINEAR = Model.continuous(
    dict(zip([x, v, w], ENTRIES * sp.Matrix([x, v, w, u]), strict=True)),
    inputs=[u],
    params=dict.fromkeys(ENTRIES, 0),
)


def linear(matrix):
    return LINEAR.with_params(dict(zip(ENTRIES, matrix.ravel(), strict=True)))


def vane_rates(state, wind=5, psi=0.1, l_w=0.25, kappa=12.25):
    """With the angle of attack written out, unlike the package's form."""
    q, omega = state
    v_x, v_z = wind * np.cos(q - psi), wind * np.sin(q - psi) + omega * l_w
    return np.array([omega, -kappa * l_w * (v_x**2 + v_z**2) * np.sin(np.arctan2(v_z, v_x))])


@pytest.mark.parametrize("substeps", [1, 3])
@pytest.mark.parametrize("method", ["rk4", "euler"])
def test_given_substeps_are_taken_exactly(method, substeps):
    state, h = np.array([0.6, -2.0]), 0.2 / substeps
    for _ in range(substeps):
        k1 = vane_rates(state)
        k2 = vane_rates(state + h / 2 * k1)
        k3 = vane_rates(state + h / 2 * k2)
        k4 = vane_rates(state + h * k3)
        state = state + h * (k1 if method == "euler" else (k1 + 2 * k2 + 2 * k3 + k4) / 6)
    model = systems.vane(dt=0.2, method=method, substeps=substeps)
    np.testing.assert_allclose(model.step([0.6, -2], [5, 0.1]), state, rtol=1e-13)


@pytest.mark.parametrize("options", [{"substeps": 1}, {"substeps": 4}, {"method": "euler"}])
def test_jacobians_are_those_of_the_coarse_step(options):
    model = systems.vane(dt=0.15, **options).augment("l_w", "kappa")
    point = np.array([0.6, -2, 0.25, 12.25, 5, 0.1])
    slopes = [
        (model.step(*np.split(point + d, [4])) - model.step(*np.split(point - d, [4]))) / 2e-6
        for d in 1e-6 * np.eye(6)
    ]
    A, B, C, D = model.linearize(point[:4], point[4:])
    np.testing.assert_allclose(np.hstack([A, B]), np.transpose(slopes), atol=1e-7)
    assert np.hstack([C, D]).tolist() == [[1, 0, 0, 0, 0, 0]]


def test_sensitivity_to_a_parameter_equals_augmenting_it():
    s, jacobian = systems.vane().stepper(slopes=True, by=["l_w"]), np.empty((2, 3))
    advance(s, np.array([0.6, 1]), np.array([5, 0.1]), 0.0, 0.3, np.empty(2), jacobian)
    joint = systems.vane().augment("l_w").linearize([0.6, 1, 0.25], [5, 0.1], dt=0.3)
    np.testing.assert_allclose(jacobian, joint.A[:2], rtol=1e-14)


def test_points_that_step_together_equal_single_steps():
    points, wind = np.random.default_rng(0).normal(size=(5, 3)), np.array([5, 0.1])
    model, after = systems.vane(angles=()).augment("l_w"), np.empty(15)
    count = advance(model.stepper(rows=5), points.ravel(), wind, 0.0, 0.1, after, np.empty((3, 0)))
    for point, expected in zip(points, after.reshape(5, 3), strict=True):
        single = np.empty(3)
        advance_by(model.stepper(), count, point, wind, 0.0, 0.1, single, np.empty((3, 0)))
        np.testing.assert_array_equal(single, expected)


def test_discrete_jacobians_with_a_parameter_and_feedthrough():
    model = Model.discrete({x: k * x + u**2 * t}, inputs=u, outputs=x * u, params={k: 2}, time=t)
    A, B, C, D = model.augment(k).linearize([3, 2], 5, t=7)
    assert [M.tolist() for M in (A, B, C, D)] == [[[2, 3], [0, 1]], [[70], [0]], [[5, 0]], [[3]]]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(-3, 0.7), st.integers(-9, 9), st.booleans())
def test_linear_steps_equal_the_exponential_in_any_units(seed, log_dt, time_unit, at_rest):
    rng, dt = np.random.default_rng(seed), 10**log_dt
    matrix, point = rng.normal(size=(3, 4)), rng.normal(size=4) * (not at_rest)
    exact = expm(dt * np.vstack([matrix, np.zeros(4)]))[:3]
    units = 10.0 ** rng.integers(-9, 10, 4)
    model = linear(matrix * units[:3, None] / units / 10.0**time_unit)
    arguments = {"x": (point * units)[:3], "u": (point * units)[3], "dt": dt * 10.0**time_unit}
    A, B, _, _ = model.linearize(**arguments)
    tolerance = 1e-5 * np.abs(exact - np.eye(3, 4)).max()
    np.testing.assert_allclose(np.hstack([A, B]) / units[:3, None] * units, exact, atol=tolerance)
    np.testing.assert_allclose(model.step(**arguments) / units[:3], exact @ point, atol=tolerance)


def test_a_cycle_of_three_states_at_rest_gets_its_jacobian():
    matrix = np.array([[0.0, 1, 0, 0], [0, 0, 1, 0], [-1000, 0, 0, 0]])
    A = linear(matrix).linearize([0, 0, 0], 0, dt=0.5).A
    np.testing.assert_allclose(A, expm(0.5 * matrix[:, :3]), rtol=1e-4)


@pytest.mark.parametrize("times", [np.arange(300) / 100, [0, 1e-9, 0.5, 0.5, 0.501, 3, 200]])
def test_the_vane_follows_scipy(times):
    exact = solve_ivp(
        lambda _, z: vane_rates(z), (0, 200), [2.5, 0], "DOP853", dense_output=True,
        rtol=1e-11, atol=1e-12,
    ).sol(times)  # fmt: skip
    run = systems.vane().simulate([2.5, 0], [5, 0.1], t=times)
    assert np.all(np.abs(run.states.T - exact).max(axis=1) < 3e-6 * np.array([2.5, 15]))


@pytest.mark.parametrize(
    ("rates", "x0", "dt", "expected", "tolerance"),
    [
        ({x: sp.cos(40 * t)}, [0], 1, [np.sin(40) / 40], 1e-6),
        ({x: -1e4 * (x - 1)}, [0], 1, [1], 1e-6),
        ({x: -(x - 1e9)}, [1e9 + 1], 2, [1e9 + np.exp(-2)], 1e-4),
        ({x: -sp.sqrt(sp.Max(x, 0))}, [1], 1.5, [1 / 16], 1e-6),
        ({x: -sp.sqrt(sp.Max(x, 0))}, [1], 3, [0], 5e-5),
        ({x: 1, v: sp.sqrt(x)}, [0, 0], 1, [1, 2 / 3], 5e-5),
        ({x: -sp.Min(x, 1)}, [2.3], 2, [np.exp(-0.7)], 5e-5),
        ({x: sp.Piecewise((1, t < 0.37), (-2, True))}, [0], 1, [0.37 - 1.26], 1e-4 * 1.63),
        ({x: v, v: -sp.sign(v)}, [0, 0.3], 1, [0.045, 0], 5e-5),
        ({x: v, v: 0.3 - sp.sign(v)}, [0, 0], 1, [0, 0], 5e-5),
        ({x: v, v: sp.Heaviside(t - 1) - x}, [0, 0], 1, [0, 0], 5e-5),
    ],
    ids=[
        "forcing",
        "stiff",
        "offset",
        "tank",
        "empty",
        "root",
        "limit",
        "switch",
        "friction",
        "stuck",
        "onset",
    ],
)
def test_hard_steps(rates, x0, dt, expected, tolerance):
    model, after = Model.continuous(rates, time=t, dt=dt), np.empty(len(x0))
    s, jacobian = model.stepper(slopes=True), np.empty((len(x0), len(x0)))
    assert advance(s, np.array(x0, float), np.empty(0), 0.0, float(dt), after, jacobian) > 0
    np.testing.assert_allclose(after, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("offset", [0, 1e-15, 1e-13])
@pytest.mark.parametrize("rows", [1, 3])
def test_rounding_at_rest_asks_for_no_substeps(offset, rows):
    s, state = systems.pendulum().stepper(rows=rows), np.tile([np.pi - offset, 0], rows)
    for _ in range(200):
        assert 0 < advance(s, state.copy(), np.zeros(1), 0.0, 0.05, state, np.empty((2, 0))) <= 8
    np.testing.assert_allclose(state, [np.pi, 0] * rows, rtol=0, atol=1e-12)


def test_a_state_that_sits_on_a_jump_excuses_no_error():
    rate = sp.Piecewise((sp.cos(40 * t), w <= 10), (1e3, True))
    after = Model.continuous({x: rate, w: 0}, time=t).step([0, 10], dt=1)
    assert after[0] == pytest.approx(np.sin(40) / 40, abs=1e-6)


@pytest.mark.parametrize(
    ("rate", "message"),
    [(x**2, "blew up|blows up"), (-sp.sqrt(x), "not finite"), (-1e9 * x, "stiff")],
)
def test_a_step_that_cannot_be_taken_raises(rate, message):
    with pytest.raises(ConvergenceError, match=f"sample 2.*({message})") as caught:
        Model.continuous({x: rate}).simulate(1, t=[0, 1e-9, 3])
    assert caught.value.partial.states.shape == (2, 1)


def test_the_noise_of_a_density_equals_van_loans_formula():
    rng = np.random.default_rng(1)
    matrix, density, root = rng.normal(size=(3, 4)), np.triu(rng.normal(size=(3, 3))), np.eye(3)
    A, s = matrix[:, :3], linear(matrix).stepper(slopes=True)
    blocks = expm(2 * np.block([[-A, density.T @ density], [0 * A, A.T]]))
    assert step_noise(s, np.zeros(3), np.zeros(1), 0.0, 2.0, density, root) > 0
    np.testing.assert_allclose(root.T @ root, blocks[3:, 3:].T @ blocks[:3, 3:], rtol=1e-6)


def test_the_noise_of_a_density_follows_a_model_that_changes_with_time():
    s, root = Model.continuous({x: -x / t}, time=t).stepper(slopes=True), np.empty((1, 1))
    assert step_noise(s, np.ones(1), np.empty(0), 1.0, 2.0, np.ones((1, 1)), root) > 0
    assert root[0, 0] ** 2 == pytest.approx(26 / 27, rel=1e-6)  # (τ / 3)² from 1 to 3
