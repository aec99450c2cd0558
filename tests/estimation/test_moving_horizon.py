"""Moving horizon estimation, against worked cases, the Kalman filter and SciPy's solvers."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import lecfa
from tests.estimation.gaussian import condition, random_covariance
from tests.estimation.linear import linear_model

nan, ZERO = math.nan, np.zeros(2)
x, q, a, u = sp.symbols("x q a u")
windows = pytest.mark.parametrize("window", [1, 2, 3, 10])
seeds = st.integers(0, 10**6)

WALK = lecfa.Model.discrete({x: x})
CART = linear_model([[1, 1], [0, 1]], [[1, 0]])
REACTOR = lecfa.systems.reactor()
PRESSURES = {"p_A": (0, None), "p_B": (0, None)}


def noise(x0, P0, Q, R):
    return {"x0": x0, "P0": P0, "process_cov": Q, "measurement_cov": R}


UNIT, FOOLED = noise(0, 1, 1, 1), noise([0.1, 4.5], 36, 1e-6, 0.01)


def assert_last(estimate, mean, cov, atol=1e-12):
    assert_allclose(estimate.mean[-1], mean, atol=atol, rtol=0)
    assert_allclose(estimate.cov[-1], cov, atol=atol, rtol=0)


def reactor_run(seed, steps=100):
    return REACTOR.simulate([3, 1], steps=steps, process_cov=1e-6, measurement_cov=0.01, seed=seed)


@windows
@pytest.mark.parametrize("width", [1e16, 1e30])
def test_very_wide_prior(window, width):
    estimate = lecfa.mhe(CART, [1, 3, 5], ZERO, **noise(ZERO, width, 0, 1), window=window)
    assert_last(estimate, [5, 2], [[5 / 6, 1 / 2], [1 / 2, 1 / 2]], atol=1e-6)


@windows
def test_noise_is_added_before_the_measurement(window):
    assert_last(lecfa.mhe(WALK, [nan, 3], **UNIT, window=window), [2], [[2 / 3]])


def test_angles():
    model = lecfa.Model.discrete({q: q}, angles=[q])
    estimate = lecfa.mhe(model, np.radians([-160]), **noise(np.radians(170), 1, 0, 1))
    assert_last(estimate, np.radians([-175]), [[0.5]])
    twice = lecfa.Model.discrete({q: q}, outputs=[q, q], angles=[q])
    estimate = lecfa.mhe(twice, np.radians([[177, -179]]), **noise(0, 1e16, 0, 1))
    assert_last(estimate, np.radians([179]), [[0.5]], atol=1e-6)


@pytest.mark.parametrize("limits", [(-90, 90), (270, 450)])
def test_a_bounded_angle_is_reported_between_its_bounds(limits):
    model = lecfa.Model.discrete({q: q}, angles=[q])
    settings = noise(np.radians(350), 1e4, 1e4, 1e-8) | {"bounds": {q: np.radians(limits)}}
    estimate = lecfa.mhe(model, np.radians([-20, 60, 100]), **settings)
    assert_allclose(np.degrees(estimate[q]), np.mean(limits) + np.array([-20, 60, 90]), atol=1e-6)


def test_an_angle_that_presses_on_its_bound_stays_there():
    model = lecfa.Model.discrete({q: q + 0.2}, angles=[q])
    estimate = lecfa.mhe(model, [7.9, nan, nan], **noise(7.8, 1, 0.01, 1), bounds={q: (4, 8)})
    assert_allclose(estimate[q], [7.85, 8, 8])
    with pytest.raises(ValueError, match="both bounds or none"):
        lecfa.mhe(model, [1], **UNIT, bounds={q: (0, None)})


@windows
def test_a_spinning_angle_follows_the_filter(window):
    turn = sp.Symbol("turn")
    model = lecfa.Model.discrete({q: q + turn, turn: turn}, outputs=[q], angles=[q])
    y = np.angle(np.exp(1j * (1.3 * np.arange(40) + np.random.default_rng(0).normal(0, 0.1, 40))))
    settings = noise([0, 1], 0.1, 1e-4, 0.01)
    estimate = lecfa.mhe(model, y, **settings, window=window)
    assert_allclose(estimate.mean, lecfa.ekf(model, y, **settings).mean, atol=1e-9)


def test_one_sensor_missing():
    settings = noise(ZERO, [[2, 1], [1, 2]], 0, [[1, 0.5], [0.5, 1]])
    estimate = lecfa.mhe(linear_model(np.eye(2), np.eye(2)), [[3, nan]], ZERO, **settings)
    assert_last(estimate, [2, 1], np.array([[2, 1], [1, 5]]) / 3)
    assert estimate.log_likelihood == pytest.approx(-2.968245, abs=1e-6)


@windows
def test_uneven_times(window):
    model = linear_model([[0, 1], [0, 0]], [[1, 0]], continuous=True)
    settings = {"x0": [0, 1], "P0": 0, "process_density": [0, 3], "measurement_cov": 1}
    estimate = lecfa.mhe(model, [nan] * 3, ZERO, t=[0, 0.5, 2], **settings, window=window)
    assert_last(estimate, [2, 1], [[8, 6], [6, 6]])
    with pytest.raises(ValueError, match="decreases"):
        lecfa.mhe(model, [nan] * 3, ZERO, t=[0, 2, 0.5], **settings)


@windows
def test_input_timing(window):
    model, settings = linear_model([[1]], [[1]]), noise(0, 1, 0, 1)
    estimate = lecfa.mhe(model, [2, 5, 10], [1, 10, 100], **settings, window=window)
    assert_allclose(estimate.mean.ravel(), [1, 3, 12.25])
    assert_allclose(estimate.cov.ravel(), [1 / 2, 1 / 3, 1 / 4])


@windows
def test_arrival_cost(window):
    assert_allclose(lecfa.mhe(WALK, [1, 3, 2, 5], **UNIT, window=window)[x], [0.5, 2, 2, 131 / 34])


@windows
@pytest.mark.parametrize("width", [1e4, 1e16])
def test_a_parameter_without_process_noise(window, width):
    model = lecfa.Model.discrete({x: a * x + 2 * u}, inputs=[u], params={a: 0.0}).augment(a)
    y, settings = [1, 2.5, 1.25, 2.625], noise(ZERO, width, 0, 1e-10)
    estimate = lecfa.mhe(model, y, [1, 0, 1, 0], **settings, window=window)
    assert_allclose(estimate[a][1:], 0.5, atol=1e-9)


def random_problem(seed, T, n=3, m=2):
    """Singular priors and process noise, correlated sensors that change, and gaps."""
    rng = np.random.default_rng(seed)
    A, C = rng.normal(size=(n, n)) / n**0.5, rng.normal(size=(m, n))
    P0, Q = (random_covariance(rng, n, rank) for rank in rng.integers(0, n + 1, 2))
    R = np.array([random_covariance(rng, m) for _ in range(T)])
    y = np.where(rng.random((T, m)) < 0.2, nan, rng.normal(size=(T, m)))
    return A, C, y, rng.normal(size=(T, n)), noise(rng.normal(size=n), P0, Q, R)


@given(seeds, st.integers(1, 8))
def test_equals_the_kalman_filter_for_every_window(seed, T):
    A, C, y, push, settings = random_problem(seed, T)
    model = linear_model(A, C)
    kalman = lecfa.ekf(model, y, push, **settings)
    mean, cov, log_likelihood = condition(A, C, *settings.values(), y, push)
    for window in range(1, T + 2):
        estimate = lecfa.mhe(model, y, push, **settings, window=window)
        for name in "mean", "cov", "innovations", "standardized", "innovation_cov":
            assert_allclose(getattr(estimate, name), getattr(kalman, name), rtol=1e-9, atol=1e-9)
        assert_allclose(estimate.mean[-1], mean[-1], rtol=1e-7, atol=1e-7)
        assert_allclose(estimate.cov[-1], cov[-1], rtol=1e-7, atol=1e-7)
        assert estimate.log_likelihood == pytest.approx(log_likelihood)


def test_repeated_times_equal_the_kalman_filter():
    A, C, y, push, settings = random_problem(1, 9)
    model, t, y[[0, 3]] = linear_model(A, C, True), [0, 0, 0, 0.3, 0.3, 0.5, 0.5, 0.5, 1], nan
    kalman = lecfa.ekf(model, y, push, t=t, **settings)
    for window in 1, 2, 5:
        estimate = lecfa.mhe(model, y, push, t=t, **settings, window=window)
        assert_allclose(estimate.mean, kalman.mean, atol=1e-6)


@given(seeds, st.integers(1, 25))
def test_active_bounds_match_bounded_least_squares(seed, T):
    rng = np.random.default_rng(seed)
    A, C, y = rng.normal(size=(3, 3)) / 2, rng.normal(size=(2, 3)), rng.normal(0, 3, (T, 2))
    lower, upper, sigma = np.array([-0.3, 0, -np.inf]), np.array([0.4, np.inf, 0.1]), rng.random()
    dynamics = np.eye(3 * T) - np.kron(np.eye(T, k=-1), A)
    matrix = np.vstack(
        [dynamics / np.repeat([1] + [sigma] * (T - 1), 3)[:, None], np.kron(np.eye(T), C)]
    )
    limits = np.tile(lower, T), np.tile(upper, T)
    best = optimize.lsq_linear(matrix, np.r_[np.zeros(3 * T), y.ravel()], limits, "bvls", 1e-14)
    model, settings = linear_model(A, C), noise(np.zeros(3), 1, sigma**2, 1)
    bounds = dict(zip(model.states, zip(lower, upper, strict=True), strict=True))
    estimate = lecfa.mhe(model, y, np.zeros(3), **settings, window=T, bounds=bounds)
    assert_allclose(estimate.mean[-1], best.x[-3:], atol=1e-7)
    assert ((lower <= estimate.mean) & (estimate.mean <= upper)).all()


@pytest.mark.parametrize("seed", range(5))
def test_bounds_along_a_trajectory_without_process_noise(seed):
    # Thirty bounds on two unknowns: most are redundant.
    turn = np.array([[0.95, 0.3], [-0.3, 0.95]])
    model, T = linear_model(turn, [[1, 0]]), 30
    reach = np.array([np.linalg.matrix_power(turn, k) for k in range(T)])
    y = reach[:, 0] @ [1, 2] + np.random.default_rng(seed).normal(0, 0.5, T)
    best = optimize.minimize(
        lambda x0: (np.sum((y - reach[:, 0] @ x0) ** 2) + x0 @ x0) / T,
        ZERO,
        method="SLSQP",
        jac="3-point",
        constraints=optimize.LinearConstraint(reach[:, 1], -1, 1.5),
        tol=1e-14,
    )
    bounds = {model.states[1]: (-1, 1.5)}
    estimate = lecfa.mhe(model, y, ZERO, **noise(ZERO, 1, 0, 1), window=T, bounds=bounds)
    assert (reach[:, 1] @ best.x).min() == pytest.approx(-1)
    assert_allclose(estimate.mean[-1], reach[-1] @ best.x, atol=1e-6)


@given(seeds, st.sampled_from([1, 1e6, 1e14]), st.integers(0, 3), st.sampled_from([1, 1e-3]))
@example(4, 1e6, 3, 1)
@example(5, 1e14, 3, 1e-3)
@example(1274, 1e14, 0, 1)
@example(103, 1e6, 1, 1)
def test_a_window_pressed_into_a_corner_is_optimal(seed, P0, sources, sigma):
    # The data lie far outside the bounds, and few sources of noise must serve many of them.
    rng, T = np.random.default_rng(seed), 8
    A, C, y = rng.normal(size=(3, 3)) / 2, rng.normal(size=(2, 3)), rng.normal(0, 3, (25, 2))[:T]
    lower, upper = np.array([-0.3, -0.01, -9]), np.array([0.4, 9, 0.1])
    model, spread = linear_model(A, C), sigma * (np.arange(3) < sources)
    bounds = dict(zip(model.states, zip(lower, upper, strict=True), strict=True))
    settings = noise(np.zeros(3), P0, spread**2, 1) | {"window": T, "bounds": bounds}
    estimate = lecfa.mhe(model, y, np.zeros(3), **settings)

    # In whitened unknowns this is a least-distance problem, whose dual SciPy's nnls solves.
    reach = np.linalg.inv(np.eye(3 * T) - np.kron(np.eye(T, k=-1), A))
    reach *= np.r_[np.ones(3), np.tile(spread, T - 1)]
    prior = np.diag(np.r_[np.full(3, P0**-0.5), np.ones(3 * T - 3)])
    basis, root = np.linalg.qr(np.vstack([np.kron(np.eye(T), C) @ reach, prior]))
    to_states = reach @ np.linalg.inv(root)
    free = to_states @ basis[: 2 * T].T @ y.ravel()
    slack = np.r_[np.tile(lower, T) - free, free - np.tile(upper, T)]
    dual, last = np.vstack([np.c_[to_states.T, -to_states.T], slack]), np.eye(3 * T + 1)[-1]
    rest = dual @ optimize.nnls(dual, last)[0] - last
    assert_allclose(estimate.mean[-1], (free - to_states @ rest[:-1] / rest[-1])[-3:], atol=1e-6)


def test_a_bound_on_a_parameter_moves_the_other_states_too():
    model, y = REACTOR.augment("k_r"), reactor_run(0, 29).outputs[:, 0]
    x0, deviations = np.array([2.5, 1.5, 0.1]), np.array([1, 1, 0.1])

    def trajectory(start):
        p_a = start[0] / (1 + 0.2 * start[2] * start[0] * np.arange(30))
        return np.c_[p_a, start[1] + (start[0] - p_a) / 2, np.full(30, start[2])]

    def errors(start):
        return np.r_[(y - trajectory(start)[:, :2].sum(1)) / 0.1, (start - x0) / deviations]

    best = optimize.least_squares(
        errors, x0, "3-point", (0, [9, 9, 0.11]), "dogbox", ftol=1e-15, xtol=1e-15, gtol=1e-15
    )
    settings = noise(x0, deviations**2, 0, 0.01) | {"window": 30}
    estimate = lecfa.mhe(model, y, **settings, bounds={"k_r": (0, 0.11)})
    assert best.active_mask.tolist() == [0, 0, 1]
    assert_allclose(estimate.mean[-1], trajectory(best.x)[-1], atol=2e-6)
    assert abs(lecfa.mhe(model, y, **settings)["p_A"][-1] - estimate["p_A"][-1]) > 0.05


def test_the_optimum_is_not_the_first_step():
    model, settings = lecfa.Model.discrete({x: x}, outputs=[x**2]), noise(1, 1, 0, 0.1)
    best = max(np.roots([20, 0, -79, -1]))
    assert lecfa.mhe(model, [4], **settings)[x] == pytest.approx(best, abs=1e-7)
    assert lecfa.ekf(model, [4], **settings)[x] == pytest.approx(2.463, abs=1e-3)


@pytest.mark.parametrize(
    ("output", "x0", "y"),
    [
        (sp.atan(x), 3, 0),
        (sp.exp(x), 0, 1e4),
        (sp.log(x), 10, -3),
        (x**2, 0.5, -1),
        (abs(x), 1, -1),
    ],
    ids=str,
)
def test_where_full_steps_fail(output, x0, y):
    h, model = sp.lambdify(x, output), lecfa.Model.discrete({x: x}, outputs=[output])
    found = lecfa.mhe(model, [y], **noise(x0, 100, 0, 0.01))[x][0]
    nearby = found + np.array([0, -1e-5, 1e-5])
    assert np.argmin((nearby - x0) ** 2 / 100 + (y - h(nearby)) ** 2 / 0.01) == 0


def test_the_reactor_that_fools_the_filter():
    errors, negative = [], []
    for seed in range(200):
        run = reactor_run(seed)
        estimate = lecfa.mhe(REACTOR, run.outputs, **FOOLED, window=10, bounds=PRESSURES)
        assert estimate.mean.min() >= 0
        errors.append(np.abs(estimate.mean[-1] - run.states[-1]).max())
        negative.append(lecfa.ekf(REACTOR, run.outputs, **FOOLED).mean[-1].min() < 0)
    assert np.mean(np.array(errors) < 0.1) >= 0.95
    assert 0.85 < np.mean(negative) < 0.98


@pytest.mark.parametrize("window", [3, 10])
def test_a_bound_does_not_trap_the_estimate(window):
    # Without A there is no reaction, so p_A = 0 is a local minimum however the pressure falls.
    run, settings = reactor_run(0), FOOLED | {"process_cov": 0, "bounds": PRESSURES}
    estimate = lecfa.mhe(REACTOR, run.outputs, **settings, window=window)
    assert estimate["p_A"][0] == pytest.approx(0, abs=1e-9)
    assert_allclose(estimate.mean[-1], run.states[-1], atol=0.05)


@pytest.mark.parametrize("window", [1, 2, 4])
def test_the_arrival_cost_is_linearised_at_the_departing_estimate(window):
    model = lecfa.Model.discrete({x: x + sp.sin(x) / 2}, outputs={"y": x + x**3 / 10})
    y, Q, R = [0.9, 1.1, 2.2, 2.0, 3.9, 4.4, 5.8], 0.09, 0.04

    def errors(states, mean, variance, seen):
        pushes = states[1:] - states[:-1] - np.sin(states[:-1]) / 2
        misses = seen - states - states**3 / 10
        return np.r_[(states[0] - mean) / variance**0.5, pushes / Q**0.5, misses / R**0.5]

    mean, variance, expected = 0.2, 0.5, []
    for end in range(1, len(y) + 1):
        seen = np.array(y[max(end - window, 0) : end])
        tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
        best = optimize.least_squares(errors, seen, "cs", args=(mean, variance, seen), **tight).x
        expected.append(best[-1])
        if end >= window:
            first = best[0]
            A, C = 1 + np.cos(first) / 2, 1 + 0.3 * first**2
            gain = variance * C / (C * variance * C + R)
            mean += gain * (seen[0] - first - first**3 / 10 - C * (mean - first))
            mean = first + np.sin(first) / 2 + A * (mean - first)
            variance = A * (1 - gain * C) * variance * A + Q
    assert_allclose(
        lecfa.mhe(model, y, **noise(0.2, 0.5, Q, R), window=window)[x], expected, atol=3e-7
    )


@pytest.mark.parametrize("seed", [3, 6])
def test_a_draining_tank_with_a_bound_above_zero(seed):
    rates = {q: -0.5 * sp.sqrt(q), x: 0.5 * sp.sqrt(q) - 0.4 * sp.sqrt(x)}
    model = lecfa.Model.continuous(rates, outputs=[x], dt=0.1)
    run = model.simulate([4, 1], steps=40, measurement_cov=0.01, seed=seed)
    bounds = dict.fromkeys(rates, (0.01, None))
    estimate = lecfa.mhe(model, run.outputs, **noise([1, 1], 9, 1e-4, 0.01), bounds=bounds)
    assert estimate[q].min() == pytest.approx(0.01)
    assert_allclose(estimate.mean[-1], run.states[-1], atol=0.15)


def test_time_and_inputs_reach_every_sample_of_the_window():
    t = sp.Symbol("t")
    model = lecfa.Model.discrete({x: x * t / 3 + u}, inputs=[u], outputs={"y": x * t + u}, time=t)
    y, inputs = np.random.default_rng(0).normal(size=(2, 9))
    expected = lecfa.ekf(model, y, inputs, **UNIT).mean
    assert_allclose(lecfa.mhe(model, y, inputs, **UNIT, window=3).mean, expected, atol=1e-12)


def test_a_pause_for_ctrl_c_changes_nothing():
    y, settings = reactor_run(0, 20).outputs, FOOLED | {"bounds": PRESSURES}
    laborious = lecfa.mhe(lecfa.systems.reactor(substeps=3000), y, **settings)
    assert_allclose(laborious.mean, lecfa.mhe(REACTOR, y, **settings).mean, atol=1e-3)


@pytest.mark.parametrize("y", [[], [1, math.inf], [[1, 2]], "text"], ids=str)
def test_bad_records(y):
    with pytest.raises((ValueError, TypeError), match=r"\by\b"):
        lecfa.mhe(WALK, y, **UNIT)


@given(st.integers(-9, 9), st.integers(-9, 9))
def test_units_do_not_matter(first, second):
    b, units = sp.Symbol("b"), 10.0 ** np.array([first, second])
    model = lecfa.Model.discrete(
        {x: x - 0.03 * x**2 / a, q: q + 0.015 * b * (x / a) ** 2},
        outputs={"y": x / a + q / b},
        params={a: 1, b: 1},
    )
    y, bounds = reactor_run(1, 25).outputs, {x: (0, None), q: (0, None)}
    scaled = noise(units * [0.1, 4.5], 36 * units**2, 1e-6 * units**2, 0.01)
    estimate = lecfa.mhe(model.with_params({a: units[0], b: units[1]}), y, **scaled, bounds=bounds)
    assert_allclose(
        estimate.mean / units, lecfa.mhe(model, y, **FOOLED, bounds=bounds).mean, atol=1e-5
    )


@windows
def test_one_sample_at_a_time_equals_the_log(window):
    y, settings = reactor_run(2, 30).outputs, FOOLED | {"window": window, "bounds": PRESSURES}
    y[7] = nan
    whole = lecfa.mhe(REACTOR, y, **settings)
    stepped, split = (lecfa.MovingHorizon(REACTOR, **settings) for _ in range(2))
    for k, sample in enumerate(y):
        assert_allclose(stepped.step(sample), whole.mean[k], atol=1e-12)
        assert_allclose(split.update(sample), whole.mean[k], atol=1e-4)
        assert split.predict().min() >= 0
        if k % 10 == 5:
            stepped = pickle.loads(pickle.dumps(copy.deepcopy(stepped)))
    assert_allclose(stepped.cov, whole.cov[-1], atol=1e-12)
    assert stepped.log_likelihood == pytest.approx(whole.log_likelihood)


def test_an_input_may_change_after_the_measurement_that_used_it():
    model = lecfa.Model.discrete({x: x + u}, inputs=[u], outputs={"y": x + 2 * u})
    kalman, horizon = lecfa.Filter(model, **UNIT), lecfa.MovingHorizon(model, **UNIT, window=3)
    for y, seen, applied in np.random.default_rng(0).normal(size=(8, 3)):
        assert_allclose(horizon.update(y, seen), kalman.update(y, seen))
        assert_allclose(horizon.predict(applied), kalman.predict(applied))


@given(st.lists(st.integers(-9, 9) | st.none(), min_size=1, max_size=6), st.integers(1, 10**12))
def test_lists_and_frames_equal_arrays(values, window):
    y, settings = np.array(values, float), UNIT | {"window": window, "bounds": {"x": (-1, 2)}}
    expected, before = lecfa.mhe(WALK, y, **settings).mean, y.copy()
    assert_array_equal(y, before)
    for form in values, y.astype(np.float32), pd.DataFrame({"other": 0, "x": y}):
        assert_array_equal(lecfa.mhe(WALK, form, **settings).mean, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"window": 0}, ValueError, "window must be at least 1"),
        ({"window": 2.5}, TypeError, "window must be an integer"),
        ({"bounds": {"p": (0, 1)}}, ValueError, "the states are 'p_A', 'p_B'"),
        ({"bounds": {"k_r": (0, 1)}}, ValueError, "augment"),
        ({"bounds": {"p_A": 0}}, ValueError, r"\(lower, upper\)"),
        ({"bounds": {"p_A": (1, 0)}}, ValueError, "must be below"),
        ({"bounds": {"p_A": (nan, 0)}}, ValueError, "NaN"),
        ({"bounds": (0, 1)}, TypeError, "bounds must map"),
        ({"measurement_cov": 0}, ValueError, "singular at sample 0"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        lecfa.mhe(REACTOR, [4, 4], **FOOLED | change)
    with pytest.raises(error, match=message):
        lecfa.MovingHorizon(REACTOR, **FOOLED | change)


def test_only_what_is_measured_needs_noise():
    model, settings = linear_model(np.eye(2), np.eye(2)), noise(ZERO, 1, 0, np.ones((2, 2)))
    y = np.array([[1, nan], [nan, 2], [1, 2]])
    assert_allclose(lecfa.mhe(model, y[:2], ZERO, **settings).mean[-1], [0.5, 1])
    with pytest.raises(ValueError, match="singular at sample 2"):
        lecfa.mhe(model, y, ZERO, **settings)


def test_a_huge_window_is_refused():
    with pytest.raises(ValueError, match="GiB"):
        lecfa.MovingHorizon(WALK, **UNIT, window=10**10)


@pytest.mark.parametrize("P0", [0, 1])
def test_bounds_that_the_model_must_break(P0):
    model, settings = linear_model([[1]], [[1]]), noise(0, P0, 0, 1)
    with pytest.raises(lecfa.ConvergenceError, match="sample 3, no trajectory") as failure:
        lecfa.mhe(model, np.arange(6), 1, **settings, bounds={model.states[0]: (0, 2.5)})
    assert_allclose(failure.value.partial.mean.ravel(), [0, 1, 2], atol=1e-9)


def test_a_model_that_cannot_be_evaluated():
    model = lecfa.Model.discrete({x: x - 1}, outputs={"y": sp.sqrt(x)})
    assert len(lecfa.mhe(model, [1, nan, nan], **noise(1.5, 0, 0, 1)).mean) == 3
    with pytest.raises(lecfa.ConvergenceError, match=r"sample 2, .* not finite"):
        lecfa.mhe(model, [1, 1, 1], **noise(1.5, 0, 0, 1))


@pytest.mark.parametrize("deviation", [1, 0.1, 1e-4])
def test_bounds_that_oppose_the_data_and_a_prior_at_zero(deviation):
    count, n = 4, 3
    pick = np.eye(count * n).reshape(count, n, -1)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        A, C = rng.normal(size=(n, n)) / 2, rng.normal(size=(1, n))
        y, prior = rng.normal(size=count) * (seed % 2), rng.choice([1e-2, 1, 1e3], n)
        lower = rng.choice([-0.3, 0, 0.5], n)
        upper = lower + rng.choice([0.4, math.inf], n)
        steps = (pick[1:] - A @ pick[:-1]) / 0.1
        rows = np.vstack([*(C @ pick) / deviation, pick[0] / prior[:, None], *steps])
        limits = np.tile(lower, count), np.tile(upper, count)
        targets = np.append(y / deviation, np.zeros(count * n))
        best = optimize.lsq_linear(rows, targets, limits, "bvls", tol=1e-15, max_iter=999).x
        bounds = {f"x{j}": (lower[j], upper[j]) for j in range(n)}
        given = noise(np.zeros(n), prior**2, 0.1**2, deviation**2)
        estimate = lecfa.mhe(linear_model(A, C), y, np.zeros(n), **given, bounds=bounds)
        assert_allclose(estimate.mean[-1], best[-n:], atol=1e-6)
