"""The filters and the smoother, against worked cases, Gaussian conditioning and filterpy."""

import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import lecfa
from lecfa.estimation.recursion import forward, new_record
from tests.estimation.gaussian import condition, random_covariance
from tests.estimation.linear import linear_model
from tests.reference import reference_file

nan, ZERO = math.nan, np.zeros(2)
x, v, q = sp.symbols("x v q")
SMOOTHERS = {"smooth": lecfa.smooth, "unscented smooth": partial(lecfa.smooth, method="ukf")}
ESTIMATORS = {"ekf": lecfa.ekf, "ukf": lecfa.ukf} | SMOOTHERS
every = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
filters = pytest.mark.parametrize("estimator", [lecfa.ekf, lecfa.ukf])
smoothers = pytest.mark.parametrize("estimator", SMOOTHERS.values(), ids=SMOOTHERS)

WALK = lecfa.Model.discrete({x: x})
CART = linear_model([[1, 1], [0, 1]], [[1, 0]])
UNIT = {"x0": 0, "P0": 1, "process_cov": 1, "measurement_cov": 1}


def noise(x0, P0, Q, R):
    return {"x0": x0, "P0": P0, "process_cov": Q, "measurement_cov": R}


def assert_last(estimate, mean, cov, atol=1e-12):
    assert_allclose(estimate.mean[-1], mean, atol=atol, rtol=0)
    assert_allclose(estimate.cov[-1], cov, atol=atol, rtol=0)


@every
def test_singular_covariance(estimator):
    given = noise(ZERO, [[2, 1], [1, 2]], 0, 0)
    assert_last(estimator(CART, [2], ZERO, **given), [2, 1], np.diag([0, 1.5]))
    assert_last(estimator(CART, [2, nan], ZERO, **given), [3, 1], np.full((2, 2), 1.5))


@every
@pytest.mark.parametrize("width", [1e16, 1e30, 1e100])
def test_very_wide_prior(estimator, width):
    estimate = estimator(CART, [1, 3, 5], ZERO, **noise(ZERO, width, 0, 1))
    assert_last(estimate, [5, 2], [[5 / 6, 1 / 2], [1 / 2, 1 / 2]], atol=1e-6)
    if estimator in SMOOTHERS.values():
        assert_allclose(estimate.mean[0], [1, 2], atol=1e-6)
        assert_allclose(estimate.cov[0], [[5 / 6, -1 / 2], [-1 / 2, 1 / 2]], atol=1e-6)


@every
def test_wide_prior_on_a_dense_model_gives_least_squares(estimator):
    rng = np.random.default_rng(0)
    A, C, y = rng.normal(size=(3, 3)) / 2, rng.normal(size=(2, 3)), rng.normal(size=(6, 2))
    powers = [np.linalg.matrix_power(A, k) for k in range(6)]
    inverse = powers[-1] @ np.linalg.pinv(np.vstack([C @ power for power in powers]))
    estimate = estimator(linear_model(A, C), y, np.zeros(3), **noise(np.ones(3), 1e16, 0, 1))
    assert_last(estimate, inverse @ y.ravel(), inverse @ inverse.T, atol=1e-6)


@every
def test_sigma_points_include_the_process_noise(estimator):
    assert_last(estimator(WALK, [nan, 3], **UNIT), [2], [[2 / 3]])


@every
@pytest.mark.parametrize("variance", [0.01, 1, 100])
def test_angles(estimator, variance):
    model = lecfa.Model.discrete({q: q}, angles=[q])
    estimate = estimator(model, np.radians([-160]), **noise(np.radians(170), variance, 0, variance))
    assert_last(estimate, np.radians([-175]), [[variance / 2]])


@every
def test_two_sensors_see_one_angle_across_the_cut(estimator):
    model = lecfa.Model.discrete({q: q}, outputs=[q, q], angles=[q])
    estimate = estimator(model, np.radians([[177, -179]]), **noise(0, 1e16, 0, 1))
    assert_last(estimate, np.radians([179]), [[0.5]], atol=1e-6)


@every
def test_a_bearing_at_the_cut_is_like_one_opposite(estimator):
    outputs = {"bearing": sp.atan2(v, x)}
    model = lecfa.Model.discrete({x: x, v: v}, outputs=outputs, angles=["bearing"])
    front = estimator(model, [0.05, -0.03], **noise([10, 0.1], 1, 0.1, 0.01))
    back = estimator(model, [0.05 - np.pi, np.pi - 0.03], **noise([-10, -0.1], 1, 0.1, 0.01))
    assert_allclose(back.mean, -front.mean, atol=1e-12)
    assert_allclose(back.cov, front.cov, atol=1e-12)


@every
def test_one_sensor_missing(estimator):
    given = noise(ZERO, [[2, 1], [1, 2]], 0, [[1, 0.5], [0.5, 1]])
    estimate = estimator(linear_model(np.eye(2), np.eye(2)), [[3, nan]], ZERO, **given)
    assert_last(estimate, [2, 1], np.array([[2, 1], [1, 5]]) / 3)
    assert estimate.log_likelihood == pytest.approx(-2.968245, abs=1e-6)
    assert_allclose(estimate.innovation_cov, [[[3, nan], [nan, nan]]])


@every
def test_uneven_times(estimator):
    model = linear_model([[0, 1], [0, 0]], [[1, 0]], continuous=True)
    given = {"x0": [0, 1], "P0": 0, "process_density": [0, 3], "measurement_cov": 1}
    assert_last(estimator(model, [nan] * 3, ZERO, t=[0, 0.5, 2], **given), [2, 1], [[8, 6], [6, 6]])
    with pytest.raises(ValueError, match="decreases"):
        estimator(model, [nan] * 3, ZERO, t=[0, 2, 0.5], **given)


@every
def test_density_reaches_the_stationary_covariance(estimator):
    A = np.array([[0, 1], [-40, -3]])
    given = {"x0": ZERO, "P0": 0, "process_density": [0, 2], "measurement_cov": 1}
    estimate = estimator(linear_model(A, [[1, 0]], True), [nan] * 3, ZERO, t=[0, 5, 12], **given)
    assert_last(estimate, ZERO, linalg.solve_continuous_lyapunov(A, -np.diag([0, 2])), atol=1e-6)


@every
def test_a_repeated_time_is_a_second_look_at_the_same_state(estimator):
    model = linear_model([[0, 1], [0, 0]], [[1, 0]], continuous=True)
    twice = estimator(model, [1, 2, 4, 3], ZERO, t=[0, 1, 1, 2], **noise(ZERO, 1, 1, 1))
    once = estimator(model, [1, 3, 3], ZERO, t=[0, 1, 2], **noise(ZERO, 1, 1, [1, 0.5, 1]))
    assert_allclose(twice.mean[[0, 2, 3]], once.mean)
    assert_allclose(twice.cov[[0, 2, 3]], once.cov, atol=1e-14)


@filters
def test_input_timing(estimator):
    estimate = estimator(linear_model([[1]], [[1]]), [2, 5, 10], [1, 10, 100], **noise(0, 1, 0, 1))
    assert_allclose(estimate.mean.ravel(), [1, 3, 12.25])
    assert_allclose(estimate.cov.ravel(), [1 / 2, 1 / 3, 1 / 4])


@every
def test_random_walk(estimator):
    smoothed = estimator in SMOOTHERS.values()
    expected = np.array([37, 77, 92, 131]) / 34 if smoothed else [1 / 2, 2, 2, 131 / 34]
    assert_allclose(estimator(WALK, [1, 3, 2, 5], **UNIT)[x], expected)


def random_problem(seed, n, m, T):
    rng = np.random.default_rng(seed)
    A, C = rng.normal(size=(n, n)) / n**0.5, rng.normal(size=(m, n))
    A[0] *= rng.integers(2)
    P0 = random_covariance(rng, n, rng.integers(n + 1))
    Q = np.array([random_covariance(rng, n, rng.integers(n + 1)) for _ in range(T)])
    R = np.array([random_covariance(rng, m) for _ in range(T)])
    y = np.where(rng.random((T, m)) < 0.3, nan, rng.normal(size=(T, m)))
    return A, C, rng.normal(size=n), P0, Q, R, y, rng.normal(size=(T, n))


SIZES = st.sampled_from([(1, 1), (2, 1), (2, 2), (3, 2), (9, 10)])


@every
@given(seed=st.integers(0, 10**6), size=SIZES, T=st.integers(1, 6))
def test_linear_models_agree_with_gaussian_conditioning(estimator, seed, size, T):
    A, C, x0, P0, Q, R, y, u = random_problem(seed, *size, T)
    for argument in x0, P0, Q, R, y, u:
        argument.flags.writeable = False
    estimate = estimator(linear_model(A, C), y, u, **noise(x0, P0, Q, R))
    for k in range(T):
        known = T if estimator in SMOOTHERS.values() else k + 1
        mean, cov, log_likelihood = condition(A, C, x0, P0, Q[:known], R[:known], y[:known], u)
        assert_allclose(estimate.mean[k], mean[k], atol=1e-9, rtol=0)
        assert_allclose(estimate.cov[k], cov[k], atol=1e-9, rtol=0)
    assert estimate.log_likelihood == pytest.approx(log_likelihood, abs=1e-9)
    assert_array_equal(estimate.cov, estimate.cov.transpose(0, 2, 1))


@every
@given(seed=st.integers(0, 10**6), powers=st.lists(st.integers(-9, 9), min_size=5, max_size=5))
def test_units_do_not_matter(estimator, seed, powers):
    A, C, x0, P0, Q, R, y, u = random_problem(seed, 3, 2, 5)
    a, b = np.split(10.0 ** np.array(powers), [3])
    plain = estimator(linear_model(A, C), y, u, **noise(x0, P0, Q, R))
    aa, model = np.outer(a, a), linear_model(a[:, None] * A / a, b[:, None] * C / a)
    scaled = estimator(model, y * b, u * a, **noise(x0 * a, P0 * aa, Q * aa, R * np.outer(b, b)))
    assert_allclose(scaled.mean / a, plain.mean, atol=1e-9)
    assert_allclose(scaled.cov / aa, plain.cov, atol=1e-9)


@every
@given(seed=st.integers(0, 10**6))
def test_repeating_an_exact_measurement_teaches_nothing(estimator, seed):
    rng = np.random.default_rng(seed)
    c, d, P0 = rng.normal(size=3), rng.normal(size=3), random_covariance(rng, 3)
    A = np.eye(3) + np.outer(np.cross(c, d), rng.normal(size=3)) / 10  # conserves c'x
    model, given = linear_model(A, [c, d]), noise(rng.normal(size=3), P0, 0, [0, 1])
    y = np.column_stack([np.zeros(8), rng.normal(size=8)])
    always = estimator(model, y, np.zeros(3), **given)
    y[1:, 0] = nan
    once = estimator(model, y, np.zeros(3), **given)
    assert_allclose(always.mean, once.mean, atol=1e-9)
    assert_allclose(always.cov, once.cov, atol=1e-9)
    assert always.log_likelihood == pytest.approx(once.log_likelihood)


@every
def test_two_sensors_with_the_same_noise_are_one(estimator):
    two, y = linear_model(np.eye(2), [[1, 2], [0.3, 0.6]]), np.array([[1.0, 0.3], [2.0, 0.6]])
    both = estimator(two, y, ZERO, **noise(ZERO, 1, 1, [[1, 0.3], [0.3, 0.09]]))
    one = estimator(linear_model(np.eye(2), [[1, 2]]), y[:, 0], ZERO, **noise(ZERO, 1, 1, 1))
    assert_allclose(both.mean, one.mean)
    assert both.log_likelihood == pytest.approx(one.log_likelihood)


@smoothers
def test_smoothing_a_decaying_mode_without_process_noise(estimator):
    """The textbook sweep inverts A, and so multiplies rounding errors by 5 at each step."""
    A, C = np.array([[0.6, 0.4], [0.4, 0.6]]), np.array([[1.0, 0.0]])
    y = np.random.default_rng(1).normal(size=(600, 1))
    rows = np.vstack([C @ np.linalg.matrix_power(A, k) for k in range(len(y))])
    cov = np.linalg.inv(np.eye(2) + rows.T @ rows)
    estimate = estimator(linear_model(A, C), y, ZERO, **noise(ZERO, 1, 0, 1))
    assert_allclose(estimate.mean[0], cov @ rows.T @ y[:, 0], atol=1e-12)
    assert_allclose(estimate.cov[0], cov, atol=1e-12)


SWING = lecfa.Model.discrete({q: q + v / 10, v: v - sp.sin(q)}, outputs=[sp.sin(q), q * v])
SWING_Y = np.random.default_rng(2).normal(0.3, 0.2, size=(30, 2))
SWING_NOISE = noise([0.5, 0.1], [[0.1, 0.02], [0.02, 0.2]], np.diag([0.01, 0.02]), np.eye(2) / 5)


def swing(s, dt=None):
    return np.array([s[0] + s[1] / 10, s[1] - np.sin(s[0])])


def sense(s):
    return np.array([np.sin(s[0]), s[0] * s[1]])


def configure(peer):
    peer.x, peer.P, peer.Q, peer.R = map(np.array, SWING_NOISE.values())
    return peer


def test_ekf_agrees_with_filterpy():
    peer = configure(pytest.importorskip("filterpy.kalman").ExtendedKalmanFilter(2, 2))
    estimate = lecfa.ekf(SWING, SWING_Y, **SWING_NOISE)
    for k, y in enumerate(SWING_Y):
        peer.update(y, lambda s: np.array([[np.cos(s[0]), 0], [s[1], s[0]]]), sense)
        assert_allclose(estimate.mean[k], peer.x, atol=1e-12)
        assert_allclose(estimate.cov[k], peer.P, atol=1e-12)
        assert_allclose(estimate.innovations[k], peer.y, atol=1e-12)
        assert_allclose(estimate.innovation_cov[k], peer.S, atol=1e-12)
        peer.F, after = np.array([[1, 0.1], [-np.cos(peer.x[0]), 1]]), swing(peer.x)
        peer.predict()
        peer.x = after


@pytest.mark.parametrize(("alpha", "beta", "kappa"), [(1, 0, 1), (0.1, 2, 0), (1.5, 3, -1)])
def test_ukf_and_its_smoother_agree_with_filterpy(alpha, beta, kappa):
    peers = pytest.importorskip("filterpy.kalman")
    points = peers.MerweScaledSigmaPoints(2, alpha, beta, kappa)
    peer = configure(peers.UnscentedKalmanFilter(2, 2, 1, sense, swing, points))
    means, covs = [], []
    for y in SWING_Y:
        peer.sigmas_f = points.sigma_points(peer.x, peer.P)  # filterpy would leave out Q
        peer.update(y)
        means.append(peer.x.copy())
        covs.append(peer.P.copy())
        peer.predict()
    given = SWING_NOISE | {"alpha": alpha, "beta": beta, "kappa": kappa}
    filtered = lecfa.ukf(SWING, SWING_Y, **given)
    assert_allclose(filtered.mean, means, atol=1e-10)
    assert_allclose(filtered.cov, covs, atol=1e-10)
    smoothed = lecfa.smooth(SWING, SWING_Y, method="ukf", **given)
    means, covs, _ = peer.rts_smoother(np.array(means), np.array(covs))
    assert_allclose(smoothed.mean, means, atol=1e-10)
    assert_allclose(smoothed.cov, covs, atol=1e-10)


@pytest.mark.parametrize("constants", [{}, {"alpha": 0.01, "kappa": 0}])
@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_sigma_points_get_a_squared_length_right(n, constants):
    states = sp.symbols(f"s:{n}")
    model = lecfa.Model.discrete({s: s for s in states}, outputs=[sum(s**2 for s in states)])
    estimate = lecfa.ukf(model, [0], **noise(np.zeros(n), 1, 0, 1), **constants)
    assert_allclose([estimate.innovations.item(), estimate.innovation_cov.item()], [-n, 2 * n + 1])


@every
def test_a_state_that_the_model_wraps_may_straddle_the_cut(estimator):
    model = lecfa.Model.discrete({q: sp.atan2(sp.sin(q + 1), sp.cos(q + 1))}, angles=[q])
    assert_last(estimator(model, [nan, nan], **noise(2.2, 0.25, 0, 1)), [3.2 - 2 * np.pi], [[0.25]])


def test_the_extended_smoother_linearises_where_the_filter_did():
    filtered = lecfa.ekf(SWING, SWING_Y, **SWING_NOISE)
    smoothed = lecfa.smooth(SWING, SWING_Y, **SWING_NOISE)
    mean, cov = filtered.mean[-1], filtered.cov[-1]
    for k in reversed(range(len(SWING_Y) - 1)):
        here, spread = filtered.mean[k], filtered.cov[k]
        A = np.array([[1, 0.1], [-np.cos(here[0]), 1]])
        ahead = A @ spread @ A.T + SWING_NOISE["process_cov"]
        gain = spread @ A.T @ np.linalg.inv(ahead)
        mean, cov = here + gain @ (mean - swing(here)), spread + gain @ (cov - ahead) @ gain.T
        assert_allclose(smoothed.mean[k], mean, atol=1e-12)
        assert_allclose(smoothed.cov[k], cov, atol=1e-12)


@every
def test_time_and_inputs_reach_the_step_and_the_outputs(estimator):
    k, u = sp.symbols("k u")
    model = lecfa.Model.discrete({x: x + k * u}, inputs=[u], outputs=[x + 100 * k + u], time=k)
    estimate = estimator(model, [0, 0, 0], [2, 3, 5], **noise(1, 0, 0, 1))
    assert_allclose(estimate[x], [1, 1, 4])
    assert_allclose(estimate.innovations.ravel(), [-3, -104, -209])


def test_a_stiff_model_returns_to_python_between_samples(monkeypatch):
    calls = []

    def counted(*arguments):
        calls.append(arguments[-2])
        return forward(*arguments)

    monkeypatch.setattr("lecfa.estimation.filters.forward", counted)
    model = lecfa.Model.continuous({x: -x}, dt=1, method="euler", substeps=600_000)
    estimate = lecfa.ekf(model, [nan] * 4, **noise(1, 1, 0, 1))
    assert calls == [0, 3]
    assert_allclose(estimate[x], np.exp(-np.arange(4)), rtol=1e-5)


@filters
def test_the_vanes_interval_holds_the_truth_95_times_in_100(estimator):
    vane, wind, deviations = lecfa.systems.vane(), [5, 0], np.array([0.01, 0.1, 0.1])
    joint, rng = vane.augment("l_w"), np.random.default_rng(0)
    angles, hits = vane.simulate([0.6, 0], wind, t=np.arange(300) / 100).outputs, 0
    for _ in range(1000):
        y = angles + rng.normal(0, 0.01, angles.shape)
        estimate = estimator(joint, y, wind, **noise([0.6, 0, 0.35], deviations**2, 0, 1e-4))
        lower, upper = estimate.interval("l_w")
        hits += lower[-1] < 0.25 < upper[-1]
    assert 930 <= hits <= 970


@filters
def test_the_measured_pendulum(estimator):
    table = np.loadtxt(reference_file("pendulum/single_free_swing.csv"), delimiter=",", skiprows=1)
    model = lecfa.systems.pendulum(dt=0.001).augment("a", "b")
    for segment in range(4):
        y = table[table[:, 1] == segment, 2]
        given = {"x0": [y[0], 0, 40, 0], "P0": [1e-4, 100, 900, 1], "measurement_cov": 1e-7}
        estimate = estimator(model, y, 0, process_density={"omega": 1e-3}, **given)
        assert estimate["a"][-1] == pytest.approx(64.219, rel=0.01)


@pytest.mark.parametrize(("estimator", "floats"), [(lecfa.ekf, 10), (lecfa.smooth, 13)])
def test_a_million_samples_need_little_more_memory_than_their_results(estimator, floats):
    y = np.random.default_rng(0).normal(size=10**6)
    short = estimator(WALK, y[:1000], **UNIT)
    tracemalloc.start()
    estimate = estimator(WALK, y, **UNIT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * floats * len(y)
    assert_allclose(estimate.mean[:900], short.mean[:900], atol=1e-12)
    steady = (5**0.5 - 1) / 2 if estimator is lecfa.ekf else 5**-0.5
    assert_allclose(estimate.cov[50:-50], steady)


@every
@pytest.mark.parametrize(
    ("model", "y", "given", "message", "reached"),
    [
        (WALK, [1, 1, 2], noise(0, 1, 0, 0), "contradicts", 2),
        (lecfa.Model.discrete({x: 1e60 * x}), [nan] * 9, UNIT, "overflowed", 3),
        (lecfa.Model.discrete({x: sp.log(x)}), [nan] * 9, noise(2, 1e-6, 0, 1), "not finite", 3),
        (lecfa.Model.discrete({x: x}, outputs=[1 / x]), [1], UNIT, "not finite", 0),
    ],
)
def test_failure_names_the_sample_and_keeps_the_work(estimator, model, y, given, message, reached):
    with pytest.raises(lecfa.ConvergenceError, match=f"at sample {reached}, .*{message}") as error:
        estimator(model, y, **given)
    partial = error.value.partial
    assert len(partial.mean) == len(partial.to_frame()) == reached
    assert np.isfinite(partial.cov).all()
    assert repr(partial)


@every
def test_a_missing_measurement_needs_no_variance(estimator):
    gap = estimator(WALK, [1, nan, 2], **noise(0, 1, 1, [1, nan, 3]))
    assert_array_equal(gap.mean, estimator(WALK, [1, nan, 2], **noise(0, 1, 1, [1, 7, 3])).mean)
    with pytest.raises(ValueError, match="measurement_cov"):
        estimator(WALK, [1, 1, 2], **noise(0, 1, 1, [1, nan, 3]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": []}, "empty"),
        ({"y": [1, math.inf]}, "y must be finite"),
        ({"P0": -1}, "P0"),
        ({"process_cov": None}, "process_cov is missing"),
        ({"measurement_cov": [1, 2, 3]}, "measurement_cov has shape"),
        ({"method": "particles"}, "method must be"),
        ({"alpha": 0.5}, "need method='ukf'"),
        ({"method": "ukf", "kappa": -1}, "must be positive"),
        ({"method": "ukf", "kappa": -0.5, "beta": 0}, "at least 0.5"),
        ({"model": np.eye(1)}, "Model.continuous"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lecfa.smooth(**{"model": WALK, "y": [1, 2]} | UNIT | change)


@pytest.mark.parametrize("estimator", [lecfa.ekf, lecfa.smooth])
def test_the_memory_that_is_asked_for_is_that_of_the_record(estimator, monkeypatch):
    asked = []
    monkeypatch.setattr("lecfa.estimation.filters.require_memory", lambda n, _: asked.append(n))
    estimator(CART, np.zeros(1000), ZERO, **noise(ZERO, 1, 1, 1))
    held = sum(part.size for part in new_record(1000, 2, 1, estimator is lecfa.smooth))
    assert asked == [held]


def test_close_sigma_points_do_not_magnify_rounding():
    """Their weights are a million, and an offset leaves the outputs few digits."""
    model = lecfa.Model.discrete({x: 0.9 * x}, outputs=[x / 3 + 1e6])
    y = 1e6 + np.random.default_rng(0).normal(size=50)
    unscented = lecfa.ukf(model, y, **UNIT, alpha=1e-3, beta=2, kappa=0)
    assert_allclose(unscented.mean, lecfa.ekf(model, y, **UNIT).mean, rtol=0, atol=1e-6)


def test_a_result_too_large_for_memory_is_refused():
    model = lecfa.Model.discrete({s: s for s in sp.symbols("s:40")}, outputs=[sp.Symbol("s0")])
    with pytest.raises(ValueError, match="GiB"):
        lecfa.ukf(model, np.zeros(10**6), **noise(np.zeros(40), 1, 1, 1))


ANY_FLOATS = st.lists(st.floats(width=32), max_size=4)


@every
@given(y=ANY_FLOATS, given=st.lists(st.floats(min_value=0), min_size=4, max_size=4))
def test_any_numbers_give_a_finite_answer_or_a_message(estimator, y, given):
    try:
        estimate = estimator(WALK, np.array(y, np.float32), **noise(*given))
    except (ValueError, lecfa.ConvergenceError):
        return
    assert np.isfinite([*estimate.mean.flat, *estimate.cov.flat, estimate.log_likelihood]).all()


@every
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter_beside_an_exact_sensor(estimator, unit):
    def run(a):
        model = linear_model([[1, 1 / a], [0, 1]], [[1, 0], [0, 1 / a]])
        given = noise([1, a], [1, a**2], [1, a**2], [0, 1])
        return estimator(model, [[1, 2], [3, 1], [5, 2]], np.zeros((3, 2)), **given).mean / [1, a]

    assert_allclose(run(unit), run(1), rtol=1e-9)
