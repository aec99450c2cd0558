import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from lecfa import ConvergenceError, fit_curve

a, b, c, m, T, t, x = sp.symbols("a b c m T t x")
line, decay = a + b * x, a * sp.exp(-t / T)
times = np.linspace(0, 4, 40)


def values(fit):
    return np.array(list(fit.params.values()))


def noisy_decay(seed, noise=0.05):
    return 3 * np.exp(-times / 1.5) + noise * np.random.default_rng(seed).normal(size=len(times))


def test_small_units():
    y = np.array([8, 4, 2, 1, 0.5]) * 1e-9
    fit = fit_curve(decay, {t: np.arange(5) * 1e-3}, y, {a: 5e-9, T: 3e-3})
    assert_allclose(values(fit), [8e-9, 1e-3 / np.log(2)], rtol=1e-12)


@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from(["squared", "huber", "cauchy"]))
def test_units_change_nothing(time_power, size_power, loss):
    units = 10.0 ** np.array([size_power, time_power])
    plain = fit_curve(decay, {t: times}, noisy_decay(0), {a: 1, T: 1}, loss=loss)
    guess = dict(zip("aT", units, strict=True))
    scaled = fit_curve(decay, {t: times * units[1]}, noisy_decay(0) * units[0], guess, loss=loss)
    assert_allclose(values(scaled), values(plain) * units, rtol=1e-8)
    assert_allclose(scaled.covariance, plain.covariance * np.outer(units, units), rtol=1e-7)


@pytest.mark.parametrize("size", [1e-18, 1e-9, 1e9, 1e18])
def test_a_guess_in_the_wrong_units(size):
    expected = values(fit_curve(decay, {t: times}, noisy_decay(0), {a: 1, T: 1}))
    fit = fit_curve(decay, {t: times}, size * noisy_decay(0), {a: 1, T: 1})
    assert_allclose(values(fit), expected * [size, 1], rtol=1e-8)


def test_clock_times_as_the_variable():
    y = np.exp(-((times - 2.1) ** 2))
    fit = fit_curve(sp.exp(-((x - m) ** 2)), {x: 1.7e9 + times}, y, {m: 1.7e9 + 1.5})
    assert fit.params[m] - 1.7e9 == pytest.approx(2.1, abs=1e-6)


def peak_by_scipy(start):
    def errors(p):
        return p[2] + p[0] * 2.0 ** -((np.arange(48, 53) - p[1]) ** 2) - [1, 8, 16, 8, 1]

    return optimize.least_squares(errors, start, "cs", ftol=1e-15, xtol=1e-15, gtol=1e-15).x


@pytest.mark.parametrize("start", [0, 20, 30, 40, 44, 56, 70])
@pytest.mark.parametrize("baseline", [0, c], ids=str)
def test_a_flat_start_is_never_an_answer(start, baseline):
    guess = {a: 10, m: start} | ({c: 0} if baseline else {})
    try:
        fit = fit_curve(
            baseline + a * 2 ** -((x - m) ** 2), {x: range(48, 53)}, [1, 8, 16, 8, 1], guess
        )
    except ConvergenceError as error:
        found = error.partial.iterates[0][:2]
        assert list(found) == [10, start]
    else:
        if baseline and fit.params[a] < 0:  # a dip beside the data is a true local minimum
            assert_allclose(values(fit), peak_by_scipy(values(fit) * [1.5, 1.001, 0.9]), rtol=1e-5)
        else:
            assert_allclose(values(fit)[:2], [16, 50], rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (a * x / (b + x), times**2),
        (a * (1 - sp.exp(-b * x)), times**2),
        (a * (1 - sp.exp(-b * x)), 2.0 + 0.1 * (times < 0.5)),
        (1 / (1 + sp.exp(-a * (x - b))), 1.0 * (times > 2)),
    ],
    ids=["ratio", "slow rise", "instant rise", "separable"],
)
def test_a_minimum_at_infinity_is_an_error(model, y):
    with pytest.raises(ConvergenceError, match="minimum"):
        fit_curve(model, {x: times[1:]}, y[1:], {a: 1, b: 1}, bounds={b: (0, None)})


def test_missing_data():
    fit = fit_curve(line, {x: range(4)}, [1, 3, np.nan, 7], {a: 0, b: 0}, sigma=[1, 1, 5, 2])
    assert_allclose(values(fit), [1, 2])
    assert_allclose(fit.covariance, np.array([[13, -7], [-7, 9]]) / 17)


def test_parameters_that_cannot_be_told_apart():
    fit = fit_curve(a * b * x, {x: [1, 2, 3]}, [2.1, 3.9, 6], {a: 1, b: 1})
    assert fit.params[a] * fit.params[b] == pytest.approx(279 / 140, rel=1e-12)
    assert fit.unidentifiable == ("a", "b")
    assert np.isinf([*fit.stderr.values(), *fit.covariance.flat]).all()
    assert "do not determine 'a', 'b'" in str(fit)


def test_what_can_be_told_keeps_its_standard_error():
    data, y = {t: times}, noisy_decay(1)
    plain = fit_curve(decay, data, y, {a: 1, T: 1})
    fit = fit_curve(a * sp.exp(b - t / T), data, y, {a: 1, b: 0.3, T: 1})
    assert fit.unidentifiable == ("a", "b")
    assert fit.stderr[T] == pytest.approx(plain.stderr[T], rel=1e-7)
    assert_allclose(fit.confidence_band(data), plain.confidence_band(data), rtol=1e-7)


def test_a_parameter_at_zero():
    fit = fit_curve(line, {x: [-1, 0, 1]}, [-1, -2, 3], {a: 1, b: 1})
    assert_allclose(values(fit), [0, 2], atol=1e-14)
    assert_allclose(fit.covariance, np.diag([2, 3]), atol=1e-14)


@pytest.mark.parametrize(("sigma", "variance"), [(0.5, 1 / 12), (None, 7 / 3)])
def test_sigma_is_absolute(sigma, variance):
    fit = fit_curve(c, {}, [1, 2, 6], {c: 0}, sigma=sigma)
    assert_allclose([fit.params[c], fit.covariance[0, 0]], [3, variance])


def test_no_degrees_of_freedom_give_no_standard_error():
    fit = fit_curve(line, {x: [0, 1]}, [1, 3], {a: 0, b: 0})
    assert np.isinf([*fit.stderr.values(), *fit.prediction_band({x: 2})]).all()
    assert "give sigma" in str(fit)


def test_data_that_are_all_zero():
    assert_allclose(values(fit_curve(line, {x: times}, 0 * times, {a: 1, b: 1})), 0, atol=1e-15)


def test_a_minimum_where_the_jacobian_vanishes():
    fit = fit_curve(c + a**2 * x, {x: [1, 2, 3]}, [3, 2, 1], {a: 1, c: 0})
    assert_allclose(values(fit), [0, 2], atol=1e-6)


def test_large_residuals_where_gauss_newton_diverges():
    """Brown and Dennis's function, whose least sum of squares is 85822.2."""
    model = (a + t * b - sp.exp(t)) ** 2 + (c + m * sp.sin(t) - sp.cos(t)) ** 2
    fit = fit_curve(model, {t: np.arange(1, 21) / 5}, np.zeros(20), {a: 25, b: 5, c: -5, m: -1})
    assert fit.rss == pytest.approx(85822.2, abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_a_minimum_on_a_kink(seed):
    grid = np.arange(11.0)
    y = 1 + np.maximum(grid - 5, 0) + 0.3 * np.random.default_rng(seed).normal(size=11)
    fit = fit_curve(a + b * sp.Max(x - m, 0), {x: grid}, y, {a: 0, b: 2, m: 4.5})
    for knot in fit.params[m] + np.array([-1e-3, 0, 1e-3]):
        design = np.column_stack([np.ones(11), np.maximum(grid - knot, 0)])
        assert fit.rss <= np.linalg.lstsq(design, y)[1][0] * (1 + 1e-9)


@given(st.integers(0, 10**6))
def test_bounds_agree_with_an_exact_linear_solver(seed):
    rng = np.random.default_rng(seed)
    design, y = np.vander(times / 4, 4, increasing=True), rng.normal(size=len(times))
    lower, upper = -rng.uniform(0, 2, 4), rng.uniform(0, 2, 4)
    bounds = dict(zip("abcm", zip(lower, upper, strict=True), strict=True))
    cubic = a + b * x + c * x**2 + m * x**3
    fit = fit_curve(cubic, {x: times / 4}, y, dict(zip("abcm", lower, strict=True)), bounds=bounds)
    exact = optimize.lsq_linear(design, y, (lower, upper), method="bvls", tol=1e-14)
    assert_allclose(values(fit), exact.x, atol=1e-10)
    assert fit.at_bounds == tuple(np.array(list("abcm"))[exact.active_mask != 0])
    assert ((lower <= fit.path.iterates) & (fit.path.iterates <= upper)).all()


def test_a_bound_where_the_model_is_undefined():
    fit = fit_curve(decay, {t: times}, noisy_decay(0), {a: 1, T: 300}, bounds={"T": (0, None)})
    assert fit.params[T] == pytest.approx(1.5, abs=0.05)


def test_an_amplitude_held_at_zero_leaves_its_shape_open():
    fit = fit_curve(decay, {t: times}, -1 - times, {a: 1, T: 1}, bounds={a: (0, None)})
    assert (fit.params[a], fit.at_bounds, fit.unidentifiable) == (0, ("a",), ("T",))


@pytest.mark.parametrize(
    ("loss", "bend"), [("huber", 1.345), ("soft_l1", 1.287), ("cauchy", 2.385)]
)
def test_robust_losses_agree_with_scipy(loss, bend):
    y = noisy_decay(2) + 2.0 * (np.arange(40) % 13 == 5)
    fit = fit_curve(decay, {t: times}, y, {a: 1, T: 1}, sigma=0.05, loss=loss)
    peer = optimize.least_squares(
        lambda p: (p[0] * np.exp(-times / p[1]) - y) / 0.05,
        [3, 1.5],
        "cs",
        loss=loss,
        f_scale=bend,
        ftol=1e-15,
        xtol=1e-15,
        gtol=1e-15,
    )
    assert_allclose(values(fit), peer.x, rtol=1e-7)
    assert fit.path.costs[-1] == pytest.approx(peer.cost)
    assert fit.rss == pytest.approx(np.sum(peer.fun**2))


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_one_outlier_in_exact_data_is_ignored(loss):
    y = np.where(np.arange(40) == 7, 1e6, 1 + 2 * times)
    assert_allclose(values(fit_curve(line, {x: times}, y, {a: 0, b: 0}, loss=loss)), [1, 2])


@pytest.mark.parametrize("loss", ["squared", "huber", "soft_l1", "cauchy"])
def test_intervals_cover_as_often_as_they_claim(loss):
    hits = []
    for seed in range(600):
        fit = fit_curve(decay, {t: times}, noisy_decay(seed), {a: 1, T: 1}, loss=loss)
        low, high = fit.confidence_band({t: 2})
        lows, highs = fit.prediction_band({t: times})
        fresh = noisy_decay(seed + 1000)
        hits.append([low < 3 * np.exp(-2 / 1.5) < high, np.mean((lows < fresh) & (fresh < highs))])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.025)


def test_vector_outputs_equal_the_stacked_problem():
    y = np.column_stack([noisy_decay(0), 3 - noisy_decay(1, 0.2)])
    y[3, 0] = y[9, 1] = np.nan
    fit = fit_curve([decay, a - decay], {t: times}, y, {a: 1, T: 1}, sigma=[0.05, 0.2])
    data = {t: np.repeat(times, 2), x: np.tile([0, 1], 40)}
    sigma = np.tile([0.05, 0.2], 40)
    stacked = fit_curve(decay + x * (a - 2 * decay), data, y.ravel(), {a: 1, T: 1}, sigma=sigma)
    assert_allclose(values(fit), values(stacked))
    assert_allclose(fit.covariance, stacked.covariance)
    assert_allclose(fit.residuals.ravel(), stacked.residuals, atol=1e-9)
    assert fit.dof == 76
    assert fit.prediction_band({t: [0, 1, 2]})[0].shape == (3, 2)


def test_many_blocks_of_rows():
    grid = np.linspace(0, 1, 3001)
    y = np.where((grid > 0.2) & (grid < 0.5), np.nan, np.sin(40 * grid))
    known = ~np.isnan(y)
    expected, covariance = np.polyfit(grid[known], y[known], 1, cov=True)
    fit = fit_curve(line, {x: grid}, y, {b: 0, a: 0})
    assert_allclose(values(fit), expected, rtol=1e-11)
    assert_allclose(fit.covariance, covariance, rtol=1e-11)


def test_the_teaching_methods_take_their_textbook_steps():
    y, start = noisy_decay(0), np.array([2.0, 1.0])
    errors = y - 2 * np.exp(-times)
    slopes = np.column_stack([np.exp(-times), 2 * times * np.exp(-times)])
    arguments = (decay, {t: times}, y, {a: 2, T: 1})
    descent = fit_curve(*arguments, method="gradient-descent", step_size=0.02)
    newton = fit_curve(*arguments, method="gauss-newton")
    assert_allclose(descent.path.iterates[1], start + 0.02 * slopes.T @ errors)
    assert_allclose(newton.path.iterates[1], start + np.linalg.lstsq(slopes, errors)[0])
    assert descent.path.costs[0] == pytest.approx(errors @ errors / 2)
    for fit in (descent, newton):
        assert_allclose(values(fit), values(fit_curve(*arguments)), rtol=1e-8)


def test_failures_carry_the_path():
    with pytest.raises(ConvergenceError, match="diverged"):
        fit_curve(line, {x: times}, times, {a: 1, b: 0}, method="gradient-descent", step_size=1)
    with pytest.raises(ConvergenceError, match="iteration 2") as caught:
        fit_curve(decay, {t: times}, noisy_decay(0), {a: 1, T: 9}, max_iterations=2)
    assert pickle.loads(pickle.dumps(caught.value)).partial.iterates[0].tolist() == [1, 9]


def test_a_fit_pickles_and_writes_itself_out():
    fit = pickle.loads(pickle.dumps(fit_curve(decay, {t: times}, noisy_decay(0), {a: 1, T: 1})))
    assert float(fit.expression.subs(t, 2)) == pytest.approx(fit.predict({"t": 2}))


def test_the_best_of_several_starts_is_kept():
    arguments = (sp.sin(a * x), {x: times}, np.sin(5 * times))
    starts = [{a: start} for start in (1, 3, 4.8, 8)]
    assert fit_curve(*arguments, starts[0]).rss > 1
    assert fit_curve(*arguments, starts).params[a] == pytest.approx(5)


def test_starts_that_fail_are_passed_over_unless_all_do():
    arguments = (a * 2 ** -((x - m) ** 2), {x: range(48, 53)}, [1, 8, 16, 8, 1])
    assert_allclose(values(fit_curve(*arguments, [{a: 10, m: 0}, {a: 10, m: 49}])), [16, 50])
    with pytest.raises(ConvergenceError, match="none of the 2 starts"):
        fit_curve(*arguments, [{a: 10, m: 0}, {a: 10, m: 1}])
    with pytest.raises(ValueError, match="same parameters"):
        fit_curve(*arguments, [{a: 10, m: 0}, {a: 10}])


def test_parameters_with_slopes_of_rounding_size_do_not_hold_up_the_others():
    points = np.arange(1.0, 9)
    model = a * x + (1e-22 * b + b**2) * sp.cos(x) ** 2 + (1e-22 * c + c**2) * sp.sin(x) ** 2
    fit = fit_curve(model, {x: points}, 2 * points - 1, {a: 0, b: 0, c: 0})
    assert fit.params[a] == pytest.approx(2 - points.sum() / (points @ points))


def test_a_robust_loss_bends_at_its_multiple_of_the_estimated_noise():
    points = np.linspace(0, 1, 60)
    y = 1 + 2 * points + np.random.default_rng(0).standard_t(2, 60) / 10
    fit = fit_curve(a + b * x, {x: points}, y, {a: 0, b: 1}, loss="huber")
    options = {"loss": "huber", "f_scale": 1.345 * fit.noise, "ftol": 1e-14}
    peer = optimize.least_squares(lambda p: p[0] + p[1] * points - y, [0, 1], **options)
    assert_allclose(list(fit.params.values()), peer.x, rtol=1e-6)


def test_the_robust_noise_leaves_out_the_errors_that_a_fit_can_remove():
    y = 1 + 2 * times[:9] + np.random.default_rng(0).normal(size=9)
    fit = fit_curve(line, {x: times[:9]}, y, {a: 0, b: 1}, loss="huber")
    median = np.median(np.sort(np.abs(fit.residuals))[1:])
    assert_allclose(fit.noise, median / stats.norm.ppf(0.75), rtol=2e-3)


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
@pytest.mark.parametrize("noise", [0, 1e-15, 1e-12])
def test_a_robust_fit_to_clean_data_finds_values_that_are_zero(loss, noise):
    for seed in range(40):
        y = noisy_decay(seed, noise)
        guess = {a: 2 + seed / 20, T: 1.2, b: 0.1, c: 0}
        fit = fit_curve(decay + b + c * t, {t: times}, y, guess, loss=loss)
        assert_allclose(values(fit), [3, 1.5, 0, 0], atol=1e-10)


@pytest.mark.parametrize("unit", [1, 1e4, 1e8])
def test_a_guess_of_zero_far_from_the_peak_is_no_answer(unit):
    points = np.linspace(15, 35, 81)
    peak = sp.exp(-(((x - m) / unit) ** 2))
    with pytest.raises(ConvergenceError, match="no minimum here in 'm'"):
        fit_curve(peak, {x: unit * points}, np.exp(-((points - 25) ** 2)), {m: 0})
