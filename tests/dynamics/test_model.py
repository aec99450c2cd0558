"""Declaring, changing, showing and simulating a model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.figure import Figure
from scipy.special import ellipk

from lecfa import ConvergenceError, Model, systems

x, v, u, t, k, c = sp.symbols("x v u t k c")
SUM = Model.discrete({x: x + u}, inputs=[u])
CART = Model.continuous({x: v, v: u}, inputs=[u], outputs=[x], dt=0.5)


@pytest.mark.parametrize(
    ("rates", "options", "message"),
    [
        ({x: -c * x}, {}, "uses 'c', which is not declared"),
        ({x: -x}, {"outputs": [c]}, "uses 'c'"),
        ({x: t}, {}, "name it as time"),
        ({x: sp.Symbol("k", positive=True)}, {"params": {k: 1}}, "assumptions"),
        ({x: -x}, {"inputs": [x]}, "'x' occurs more than once"),
        ({x: k}, {"params": {k: np.nan}}, "'k' must be a number, but is NaN"),
        ({x: k}, {"params": {k: np.inf}}, "'k' must be finite"),
        ({x: k}, {"params": {k: [1, 2]}}, "'k' must be one number"),
        ({x: k}, {"params": [k]}, "params must map"),
        ({x: u}, {"inputs": [u], "angles": [u]}, "angles names 'u'"),
        ({x: u + c}, {"inputs": {u, c}}, "order"),
        ({x: "-x"}, {}, "SymPy symbols"),
        ({x + 1: x}, {}, "symbol or its name"),
        ([x], {}, "must map"),
        ({}, {}, "empty"),
        ({x: -x}, {"dt": 0}, "dt must be positive"),
        ({x: -x}, {"substeps": 0}, "at least 1"),
        ({x: -x}, {"substeps": 10**12}, "limit"),
        ({x: -x}, {"method": "rk45"}, "method must be one of"),
    ],
)
def test_bad_definitions_are_refused(rates, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Model.continuous(rates, **options)


def test_odd_names_are_neither_code_nor_markup():
    first, second = sp.Symbol("lambda"), sp.Symbol("$<b>{")
    model = Model.discrete({first: second, second: first}, outputs={"$": 2 * first})
    assert model.step([1, 2]).tolist() == [2, 1]
    assert "<b>" not in model._repr_latex_()
    assert model._repr_latex_().count("$") == 2
    figure = Figure()
    model.simulate([1, 2], steps=3).plot(figure.subplots())
    figure.draw_without_rendering()


def test_a_model_shows_its_equations():
    assert "d(p_B)/dt = k_r*p_A**2" in repr(systems.reactor())
    assert r"\frac{d}{dt} q &= \omega" in systems.pendulum()._repr_latex_()


def test_new_values_reuse_the_code_and_leave_the_old_model():
    slow = Model.discrete({x: k * x + c}, params={k: 2, c: 1})
    fast = slow.with_params({k: 3})
    assert (slow.step(1), fast.step(1), fast.with_params(c=0).step(1)) == (3, 4, 3)
    assert slow.stepper().dynamics == fast.stepper().dynamics
    with pytest.raises(ValueError, match="names 'x', but the model's parameters are: 'k', 'c'"):
        slow.with_params(x=1)


def test_augmenting_leaves_the_motion_as_it_was():
    vane = systems.vane()
    joint = vane.augment("kappa").augment(["l_w", "v_w"])
    run = joint.simulate({"q": 0.6, "omega": 0, "v_w": 5}, 0.1, steps=50)
    assert joint.state_names == ("q", "omega", "kappa", "l_w", "v_w")
    assert np.all(run.states[:, 2:] == [12.25, 0.25, 5])
    expected = vane.simulate([0.6, 0], [5, 0.1], steps=50).states
    np.testing.assert_allclose(run.states[:, :2], expected, atol=1e-13)
    with pytest.raises(ValueError, match="augment names 'kappa'"):
        joint.augment("kappa")


def test_a_run_and_its_model_pickle_without_the_addresses_of_their_code():
    copy = pickle.loads(pickle.dumps(SUM.simulate(0, [1]))).model
    assert not copy._compiled
    assert copy.step(1, 2) == 3


def test_the_pendulum_has_its_exact_period():
    period = 4 * ellipk(np.sin(1) ** 2) / np.sqrt(15)
    run = systems.pendulum().simulate([np.pi - 2, 0], 0, t=[0, period / 2, period])
    np.testing.assert_allclose(run.states, np.outer([1, -1, 1], [np.pi - 2, 0]), atol=2e-5)


def test_the_reactor_follows_its_closed_form():
    run = systems.reactor().simulate([3, 1], steps=100)
    np.testing.assert_allclose(run.outputs[:, 0], 2.5 + 1.5 / (1 + 0.96 * run.t), rtol=1e-6)


def test_angles_wrap_and_nothing_else_does():
    outputs = {"offset": x + 1, "double": 2 * x, "declared": 3 * x}
    others = {"float": -1.0 * x, "curved": x + x**2}
    assert Model.discrete({x: x}, outputs=others, angles=x).output_angles.tolist() == [True, False]
    model = Model.discrete({x: x + 2}, outputs=outputs, angles=[x, "declared"])
    run = model.simulate(2, steps=1)
    wrapped = 4 - 2 * np.pi
    assert run.states[1] == model.step(2) == wrapped
    np.testing.assert_allclose(run.outputs[1], [wrapped + 1, 2 * wrapped, 3 * wrapped + 2 * np.pi])


def test_input_timing_and_the_length_of_a_run():
    assert SUM.simulate(0, [1, 10, 100]).states.ravel().tolist() == [0, 1, 11, 111]
    assert SUM.simulate(0, [1, 10, np.nan], steps=2).states.ravel().tolist() == [0, 1, 11]
    assert SUM.simulate(0, [2]).states.ravel().tolist() == [0, 2]
    assert SUM.simulate(0, [2], steps=3).states[-1] == 6
    assert SUM.simulate(5, []).states.tolist() == [[5]]
    direct = Model.discrete({x: x + u}, inputs=[u], outputs=[x + 2 * u + t], time=t)
    assert direct.simulate(0, [1, 10, 100]).outputs.ravel().tolist() == [2, 22, 213]
    for options, message in [({}, "length of the run"), ({"steps": 10**12}, "GiB")]:
        with pytest.raises(ValueError, match=message):
            SUM.simulate(0, 1, **options)


def test_a_run_becomes_a_frame_that_drives_the_same_run():
    run = CART.simulate([0, 1], [1, -1, 0], t=[0, 0.5, 0.5, 1])
    frame = run.to_frame()
    assert list(frame) == ["x", "u", "true x", "v"]
    np.testing.assert_array_equal(CART.simulate([0, 1], frame).states, run.states)
    dated = pd.Series([2, 2, 2], pd.date_range("2020", periods=3, freq="500ms"))
    assert CART.simulate([0, 0], dated).to_frame()["x"].equals(dated * [0, 0.125, 0.5])


def test_a_frames_row_numbers_do_not_become_times():
    run = CART.simulate([0, 1], pd.DataFrame({"u": [1, 1, 1]}), t=[0, 0.25, 1])
    assert run.to_frame().index.tolist() == [0, 0.25, 1]


def test_a_run_that_pauses_for_ctrl_c_goes_on_where_it_was():
    model = Model.continuous({x: v, v: u}, inputs=[u], outputs=[x], dt=1, substeps=200_000)
    run = model.simulate([0, 0], 2, steps=8, measurement_cov=0)
    np.testing.assert_allclose(run.outputs[:, 0], np.arange(9) ** 2, rtol=1e-9)


def test_noise_has_the_covariance_that_was_asked_for():
    model = Model.discrete({x: 0, v: k - 1}, outputs=[x, v, k], params={k: 1}).augment(k)
    cov = np.array([[4.0, -2, 0], [-2, 1, 0], [0, 0, 9]])
    noise = {"process_cov": 2, "measurement_cov": cov, "seed": 0}
    run = model.simulate([0, 0, 1], steps=40_000, **noise)
    np.testing.assert_allclose(np.cov(run.states.T), np.diag([2, 2, 0]), atol=0.05)
    np.testing.assert_allclose(np.cov((run.outputs - run.states).T), cov, atol=0.2)
    assert np.array_equal(model.simulate([0, 0, 1], steps=40_000, **noise).outputs, run.outputs)


def test_a_density_acts_over_time_and_not_at_a_repeated_time():
    times = np.repeat(2.0 * np.arange(20_000), 2)
    states = CART.simulate([0, 0], 0, t=times, process_density={v: 3}, seed=1).states
    assert np.array_equal(states[::2], states[1::2])
    kicks = states[2::2] - states[:-2:2] @ [[1, 0], [2, 1]]
    np.testing.assert_allclose(np.cov(kicks.T), [[8, 6], [6, 6]], rtol=0.04)


def test_noise_for_each_sample_lands_on_that_sample():
    run = SUM.simulate(0, [0, 0, 0], process_cov=[0, 1, 0], measurement_cov=[0, 1, 0, 0], seed=2)
    assert (np.diff(run.states[:, 0]) != 0).tolist() == [False, True, False]
    assert (run.outputs != run.states).ravel().tolist() == [False, True, False, False]


anything = arrays(float, array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.just([1, 2]) | anything, anything, st.none() | anything, st.none() | anything)
def test_any_arguments_give_a_finite_run_or_a_plain_error(x0, inputs, times, noise):
    before = inputs.copy()
    try:
        with np.errstate(over="ignore"):
            run = CART.simulate(x0, inputs, t=times, process_cov=noise, seed=0)
    except (ValueError, ConvergenceError) as error:
        run = str(error)
    if isinstance(run, str):
        assert run.startswith(("x0 ", "u ", "t ", "the ", "process_cov "))
    else:
        assert np.isfinite(run.states).all()
        assert len(run.states) == len(run.outputs) == len(run.t)
    np.testing.assert_array_equal(inputs, before)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(arrays(float, 2) | anything, st.floats() | anything, st.none() | st.floats())
def test_any_arguments_give_the_right_step_or_a_plain_error(state, force, dt):
    try:
        after, (A, B, _, _) = CART.step(state, force, dt=dt), CART.linearize(state, force, dt=dt)
    except (ValueError, ConvergenceError) as error:
        after = str(error)
    if isinstance(after, str):
        assert after.startswith(("x ", "u ", "dt ", "the step failed"))
        return
    h = 0.5 if dt is None else dt
    expected = [[1, h, h * (h / 2)], [0, 1, h]]
    np.testing.assert_allclose(np.hstack([A, B]), expected, rtol=1e-12, atol=1e-300)
    speed, gain = state.ravel()[1], h * np.ravel(force)[0]
    assert abs(after[1] - speed - gain) <= 1e-12 * max(abs(speed), abs(gain), 1e-280)


def test_the_plot_shows_states_and_measurements_and_skips_a_wrap():
    model = Model.discrete({x: x + k}, outputs={"y": 2 * x}, params={k: 2}, angles=[x]).augment(k)
    ax = Figure().subplots()
    assert model.simulate({x: 0}, steps=2).plot(ax) is ax
    state, measured = ax.lines
    np.testing.assert_allclose(state.get_ydata(), [0, 2, np.nan, 4 - 2 * np.pi])
    np.testing.assert_allclose(measured.get_xydata(), [[0, 0], [1, 4], [2, 8 - 4 * np.pi]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["x", "y, measured"]


def test_a_torque_turns_the_pendulum_its_own_way():
    lean = np.arcsin(-3 * 2 / 15)  # where gravity balances a torque of 2
    np.testing.assert_allclose(systems.pendulum().step([lean, 0], 2), [lean, 0], atol=1e-12)


def test_a_seed_gives_the_noise_of_numpys_generator():
    run = SUM.simulate(0, 0, steps=4, measurement_cov=9, seed=7)
    np.testing.assert_allclose(run.outputs[:, 0], np.random.default_rng(7).normal(0, 3, 5))
