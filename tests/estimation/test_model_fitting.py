"""fit_model against closed forms, SciPy and fit_curve; its two routes against each other."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import sympy as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares

import lecfa
from lecfa import ConvergenceError, Experiment, Model, fit_model
from lecfa.estimation.experiments import read_runs
from lecfa.estimation.sensitivities import add_record
from lecfa.estimation.window import allocate

x, v, z, u, a, b, c, k, s = sp.symbols("x v z u a b c k s")
ROUTES = ["auto", "shooting", "transcription"]

DECAY = Model.continuous({x: -k * x}, params={k: 1})
SPRING = Model.continuous({x: v, v: -k * x - b * v}, outputs=[x], params={k: 9, b: 0.05})
T, Y = np.array([0, 1, 2, 4.0]), np.array([8.1, 3.9, 2.1, 0.5])


def values(fit):
    return np.array(list(fit.params.values()))


def noisy(model, x0, t, sigma, u=None):
    """Measurements, and the sum of squares that the true model leaves."""
    clean = model.simulate(x0, u, t=t).outputs
    noise = sigma * np.random.default_rng(0).normal(size=clean.shape)
    return clean + noise, np.sum(noise**2)


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize("sigma", [None, 0.2, [0.1, 0.2, 0.4, 0.8]])
def test_a_model_with_a_closed_form_reports_as_fit_curve_does(method, sigma):
    fit = fit_model(DECAY, Y, t=T, guess={k: 2, x: 5}, sigma=sigma, method=method)
    curve = lecfa.fit_curve(x * sp.exp(-k * s), {s: T}, Y, {k: 2, x: 5}, sigma=sigma)
    assert_allclose(values(fit), values(curve), rtol=1e-6)
    assert_allclose(fit.covariance, curve.covariance, rtol=1e-5)
    assert (fit.rss, fit.dof) == (pytest.approx(curve.rss, rel=1e-5), 2)
    assert fit.noise == (curve.noise and pytest.approx(curve.noise, rel=1e-5))
    assert_allclose(fit.predict()[:, 0], curve.predict({s: T}), rtol=1e-6)
    assert_allclose(fit.residuals, Y[:, None] - fit.states, atol=1e-12)
    assert fit.model.params == {"k": fit.params[k]}
    assert fit.method == method.replace("auto", "shooting")
    assert_allclose(fit.path.iterates[[0, -1]], [[2, 5], values(fit)])


@pytest.mark.parametrize("method", ROUTES)
def test_no_process_noise(method):
    model = Model.discrete({x: a * x + 2 * u}, inputs=[u], params={a: 1})
    y = [1, 2.5, 1.25, 2.625]
    fit = fit_model(model, y, [1, 0, 1, 0], guess={a: 0.9}, x0=1, method=method)
    assert fit.params[a] == pytest.approx(0.5, abs=1e-9)


@pytest.fixture(scope="module")
def forced():
    """Two outputs with gaps and weights, uneven times, time, feedthrough; and SciPy's answer."""
    model = Model.continuous(
        {x: v, v: -a * sp.sin(x) - b * v + u * sp.cos(s)},
        inputs=[u],
        outputs=[x + c * u, a * v**2],
        params={a: 2, b: 0.3, c: 0.5},
        time=s,
    )
    rng = np.random.default_rng(1)
    t, inputs = 3 + np.cumsum(rng.uniform(0.1, 0.7, 12)), rng.normal(size=12)
    t[5] = t[4]
    sigma = rng.uniform(0.02, 0.1, (12, 2))

    def outputs(theta):
        c, v0, a, b = theta

        def rates(time, state, push):
            return state[1], -a * np.sin(state[0]) - b * state[1] + push * np.cos(time)

        states = [[1.0, v0]]
        for *span, push in zip(np.r_[2.5, t], t, np.r_[inputs[0], inputs], strict=False):
            run = solve_ivp(rates, span, states[-1], "DOP853", args=[push], rtol=1e-11, atol=1e-12)
            states.append(run.y[:, -1])
        angle, rate = np.transpose(states[1:])
        return np.c_[angle + c * inputs, a * rate**2]

    y = outputs([0.5, 0.4, 2, 0.3]) + sigma * rng.normal(size=sigma.shape)
    y[2, 0] = y[7] = y[-1, 1] = np.nan
    peer = least_squares(
        lambda theta: ((y - outputs(theta)) / sigma)[~np.isnan(y)], [0.5, 0.4, 2, 0.3], method="lm"
    )
    return model, Experiment(y, inputs, x0={x: 1}, t=t, t0=2.5, sigma=sigma), peer


@pytest.mark.parametrize("method", ROUTES)
def test_against_scipy(forced, method):
    model, experiment, peer = forced
    fit = fit_model(model, experiment, guess={c: 0, v: 0.2, a: 1.5, b: 0.1}, method=method)
    assert_allclose(values(fit), peer.x, rtol=2e-5)
    assert_allclose(fit.covariance, np.linalg.inv(peer.jac.T @ peer.jac), rtol=1e-3)
    assert (fit.rss, fit.dof) == (pytest.approx(2 * peer.cost, rel=1e-5), 16)
    assert (np.isnan(fit.residuals) == np.isnan(experiment.y)).all()


@pytest.mark.parametrize("method", ROUTES)
def test_experiments_share_some_unknowns_and_keep_others(method):
    model = Model.continuous({x: -k * x}, outputs=[c * x + b], params={k: 1, c: 1, b: 0})
    second, third = np.array([6.3, 3.4, 1.9, 1.2]), np.array([3.1, 1.0, 0.2])
    experiments = [
        Experiment(Y, t=T),
        Experiment(second, t=T, guess={x: 1, b: 0}, params={c: 2}),
        Experiment(third, t=[1, 2, 3], t0=0, params={k: 1}),
    ]
    fit = fit_model(model, experiments, guess={k: 2, x: 5}, method=method)

    def errors(theta):
        k, x, own, b = theta
        outputs = x * np.exp(-k * T), 2 * own * np.exp(-k * T) + b, x * np.exp([-1, -2, -3])
        return np.r_[Y, second, third] - np.concatenate(outputs)

    peer = least_squares(errors, [1, 5, 1, 0], "cs", xtol=1e-14, ftol=1e-14)
    assert list(fit.params) == ["k", "x", "x[1]", "b[1]"]
    assert_allclose(values(fit), peer.x, rtol=1e-6)
    covariance = np.linalg.inv(peer.jac.T @ peer.jac) * 2 * peer.cost / 7
    assert_allclose(fit.covariance, covariance, rtol=1e-4)
    assert_allclose(np.vstack(fit.residuals)[:, 0], peer.fun, atol=1e-6)
    assert fit.rmse()[model.output_names[0]] == pytest.approx(
        np.sqrt(np.mean(peer.fun**2)), rel=1e-5
    )
    assert fit.model.params == {"k": fit.params[k], "c": 1, "b": 0}


def test_common_arguments_serve_experiments_without_their_own():
    experiments = [Experiment(Y), Experiment(Y / 2, x0=4, sigma=0.1)]
    fit = fit_model(DECAY, experiments, t=T, x0=8, sigma=0.2, guess={k: 1})
    alone = fit_model(DECAY, Y, t=T, x0=8, sigma=0.2, guess={k: 1})
    assert fit.rss == pytest.approx(2 * alone.rss)
    assert fit.stderr[k] == pytest.approx(alone.stderr[k] / np.sqrt(2))


@pytest.mark.parametrize("method", ROUTES)
def test_an_active_bound_is_solved_for(method):
    fit = fit_model(DECAY, Y, t=T, guess={k: 0.1, x: 5}, bounds={k: (0, 0.5)}, method=method)
    shape = np.exp(-0.5 * T)
    assert_allclose(values(fit), [0.5, shape @ Y / (shape @ shape)], rtol=1e-6)
    assert fit.at_bounds == ("k",)


def test_a_bound_holds_for_each_experiments_own_value():
    experiments = [Experiment(Y * scale, t=T, guess={x: 1}) for scale in (0.5, 1)]
    fit = fit_model(DECAY, experiments, guess={k: 1}, bounds={x: (0, 7)})
    assert (fit.at_bounds, fit.params["x[1]"]) == (("x[1]",), 7)


@pytest.mark.parametrize("method", ROUTES)
def test_parameters_that_the_data_cannot_tell_apart_are_named(method):
    model = Model.continuous({x: -a * b * x}, params={a: 1, b: 1})
    fit = fit_model(model, Y, t=T, guess={a: 1, b: 2, x: 5}, method=method)
    plain = fit_model(DECAY, Y, t=T, guess={k: 1, x: 5})
    assert (fit.unidentifiable, fit.stderr[a], fit.dof) == (("a", "b"), np.inf, 2)
    assert fit.params[a] * fit.params[b] == pytest.approx(plain.params[k], rel=1e-6)
    assert fit.stderr[x] == pytest.approx(plain.stderr[x], rel=1e-4)


def test_integration_error_does_not_bias_the_answer():
    t = np.arange(200) * 0.9  # 86 periods, at little more than two samples each
    y, guess = np.cos(3 * t), {k: 9.01, b: 0.001}
    fit = fit_model(SPRING, y, t=t, x0=[1, 0], guess=guess)
    assert_allclose(values(fit), [9, 0], atol=1e-8)


def test_a_model_that_fixes_its_substeps_is_fitted_as_it_is():
    euler = Model.continuous({x: -k * x}, params={k: 1}, dt=1, method="euler", substeps=2)
    assert fit_model(euler, [16, 4, 1], x0=16, guess={k: 0.5}).params[k] == pytest.approx(1)


def blocks_path(k, b, times):
    """A block on a spring, let go at 2: half a cosine a swing, until dry friction holds it."""
    path, start, end, half = np.empty(len(times)), 0.0, 2.0, np.pi / np.sqrt(k)
    while k * abs(end) > b:
        centre, later = np.sign(end) * b / k, times >= start
        path[later] = centre + (end - centre) * np.cos(np.sqrt(k) * (times[later] - start))
        start, end = start + half, 2 * centre - end
    return np.where(times < start, path, end)


def boosted_path(k, b, times):
    """A tank that is filled twice as fast once its level has passed b."""
    switch = -np.log(1 - k * b) / k
    return (2 - np.exp(-k * times) - np.exp(-k * np.maximum(times - switch, 0))) / k


@pytest.mark.parametrize("method", ROUTES)
@pytest.mark.parametrize(
    ("rates", "x0", "path", "truth", "guess"),
    [
        ({x: v, v: -k * x - b * sp.sign(v)}, [2, 0], blocks_path, [4, 0.6], [3.7, 0.3]),
        ({x: sp.Piecewise((1, x < b), (2, True)) - k * x}, 0, boosted_path, [0.5, 1], [0.4, 0.6]),
    ],
)
def test_a_jump_that_moves_with_the_parameters(method, rates, x0, path, truth, guess):
    times = np.linspace(0, 10, 101)
    y = path(*truth, times) + np.random.default_rng(0).normal(0, 0.01, 101)
    exact, covariance = curve_fit(lambda t, *p: path(*p, t), times, y, truth)
    model = Model.continuous(rates, outputs=[x], params={k: 1, b: 1})
    start, stderr = dict(zip([k, b], guess, strict=True)), np.sqrt(covariance.diagonal())
    fit = fit_model(model, y, t=times, x0=x0, guess=start, method=method)
    assert_allclose((values(fit) - exact) / stderr, 0, atol=0.05)
    assert_allclose([*fit.stderr.values()], stderr, rtol=0.01)
    assert_allclose(fit.predict()[:, 0], path(*values(fit), times), atol=2e-5)


def test_a_symmetry_is_named_beside_a_jump():
    times, (mass, drag) = np.linspace(0, 10, 101), sp.symbols("mass drag")
    y = blocks_path(4, 0.4, times) + np.random.default_rng(0).normal(0, 0.01, 101)
    guess = {k: 3.7, b: 0.3, mass: 1, drag: 0.05}
    rates = {x: v, v: (-k * x - b * sp.sign(v)) / mass - drag * v}
    model = Model.continuous(rates, outputs=[x], params=guess)
    fit = fit_model(model, y, t=times, x0=[2, 0], guess=guess)
    assert fit.unidentifiable == ("k", "b", "mass")
    weighed = fit_model(model, y, t=times, x0=[2, 0], guess={k: 3.7, b: 0.3, drag: 0.05})
    assert_allclose(fit.stderr[drag], weighed.stderr[drag], rtol=0.01)


def test_transcription_finds_a_frequency_that_shooting_misses():
    t = np.arange(300) * 0.1
    y, true_rss = noisy(SPRING, [1, 0], t, 0.05)
    arguments = {"t": t, "x0": [1, 0], "guess": {k: 1}}
    shot, relaxed, auto = (fit_model(SPRING, y, method=m, **arguments) for m in np.roll(ROUTES, 2))
    assert shot.rss > 50 * true_rss
    assert auto.rss < true_rss
    assert auto.params[k] == pytest.approx(9, abs=3 * auto.stderr[k])
    assert_allclose(values(relaxed), values(auto), rtol=1e-7)
    assert_allclose(relaxed.states, auto.states, atol=1e-6)


def test_a_small_oscillation_on_a_large_trend_is_not_taken_for_noise():
    model = Model.continuous({x: v, v: -k * x, z: c}, outputs=[x + z], params={k: 9, c: 5})
    t = np.arange(300) * 0.1
    y, true_rss = noisy(model, [1, 0, 0], t, 0.05)
    assert fit_model(model, y, t=t, x0=[1, 0, 0], guess={k: 3, c: 4}).rss < true_rss


def test_an_unstable_system_that_feedback_held():
    model = Model.discrete({x: a * x + b * u}, inputs=[u], params={a: 1.5, b: 1})
    rng, states, inputs = np.random.default_rng(0), [1.0], []
    for push in rng.normal(size=400):
        inputs.append(push - states[-1])
        states.append(1.5 * states[-1] + inputs[-1])
    y = states + 0.01 * rng.normal(size=401)
    fit = fit_model(model, y, inputs, guess={a: 1.1, b: 0.5, x: 0})
    assert fit.method == "transcription"

    # Run backwards, the system is stable, and the states are linear in the last of them.
    def errors(theta):
        back = [theta[2]]
        for push in inputs[::-1]:
            back.append((back[-1] - theta[1] * push) / theta[0])
        return y - back[::-1]

    peer = least_squares(errors, [1.5, 1, y[-1]], "cs", xtol=1e-14, ftol=1e-14)
    assert_allclose(values(fit)[:2], peer.x[:2], rtol=1e-7)
    assert_allclose(fit.residuals[:, 0], peer.fun, atol=1e-7)
    covariance = np.linalg.inv(peer.jac.T @ peer.jac) * fit.noise**2
    assert_allclose(fit.covariance[:2, :2], covariance[:2, :2], rtol=1e-4)


def test_chaos_from_one_measured_state():
    rates = {x: a * (v - x), v: x * (b - z) - v, z: x * v - c * z}
    lorenz = Model.continuous(rates, outputs=[x], params={a: 10, b: 28, c: 8 / 3})
    t = np.arange(600) * 0.05
    y, true_rss = noisy(lorenz, [-5, -7, 20], t, 0.3)
    guess = {a: 7, b: 45, c: 1.5, x: -5, v: -5, z: 15}
    fit = fit_model(lorenz, y, t=t, guess=guess, method="transcription")
    assert 0.9 * true_rss < fit.rss < true_rss
    for name, value in lorenz.params.items():
        assert fit.params[name] == pytest.approx(value, abs=3 * fit.stderr[name])
        assert fit.stderr[name] < 0.01 * value


@pytest.mark.parametrize("method", ROUTES)
def test_angles_wrap(method):
    model, t = lecfa.systems.pendulum(params={"b": 0.1}), np.arange(60) * 0.05
    y, true_rss = noisy(model, [3, 12], t, 0.02, u=0)  # over the top, four times
    turns = 2 * np.pi * np.random.default_rng(0).integers(-2, 3, y.shape)
    arguments = {"guess": {"a": 14, "b": 0.12}, "x0": [3, 12], "method": method}
    fit, turned = (fit_model(model, each, 0, **arguments) for each in (y, y + turns))
    assert 0.8 * true_rss < fit.rss < true_rss
    assert_allclose(values(turned), values(fit), rtol=1e-7)
    run = fit.model.simulate([3, 12], 0, t=t)
    assert_allclose(fit.states, run.states, atol=1e-4)
    assert_allclose(fit.predict(), run.outputs, atol=1e-4)


def test_an_augmented_parameter_is_fitted_as_a_state():
    plain = fit_model(DECAY, Y, t=T, guess={k: 2, x: 5})
    for method in ROUTES:
        joint = fit_model(DECAY.augment(k), Y, t=T, guess={k: 2, x: 5}, method=method)
        assert_allclose(values(joint), values(plain), rtol=1e-6)


def test_cost_and_slack_make_up_the_kalman_filters_likelihood():
    model = Model.discrete({x: k * x + v, v: v / 2}, params={k: 0.9})
    y, sigma = np.random.default_rng(0).normal(size=(9, 2)), np.array([0.5, 3])
    y[3, 1], root = np.nan, np.diag([0.3, 0.7])
    (run,), _, theta, _ = read_runs(
        model, [Experiment(y, x0=[0, 0], sigma=sigma)], {k: 0.9}, {}, {}
    )
    run.load(theta)
    work = allocate(model, len(y))[1].work
    cost, slack = add_record(np.zeros((2, 2)), run.stepper, run.record, root, work)
    filtered = lecfa.ekf(model, y, x0=[0, 0], P0=0, process_cov=root**2, measurement_cov=sigma**2)
    constant = np.nansum(np.log(2 * np.pi * sigma**2) + 0 * y) / 2
    assert_allclose(cost + slack + constant, -filtered.log_likelihood, rtol=1e-12)


def test_a_pass_that_pauses_resumes_where_it_was():
    model = Model.continuous({x: -k * x}, params={k: 1}, substeps=400_000)
    t, y = np.r_[T, 5], np.r_[Y, 0.3]
    paused, plain = (fit_model(m, y, t=t, guess={k: 0.6955}, x0=8) for m in (model, DECAY))
    assert_allclose([paused.params[k], paused.rss], [plain.params[k], plain.rss], rtol=1e-5)
    assert_allclose(paused.covariance, plain.covariance, rtol=1e-5)


def test_several_starts_give_the_best_fit():
    t = np.arange(300) * 0.1
    y, true_rss = noisy(SPRING, [1, 0], t, 0.05)
    starts = [{k: 1}, {k: -1e4}, {k: 8.5}, {k: 20}]  # the second overflows
    assert fit_model(SPRING, y, guess=starts, t=t, x0=[1, 0], method="shooting").rss < true_rss


def test_several_starts_do_not_depend_on_the_executor():
    experiments = [Experiment(Y), Experiment(Y / 2, guess={x: 1})]
    fit = partial(fit_model, DECAY, experiments, t=T, x0=8, guess=[{k: 0.1}, {k: 3}], sigma=0.1)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "n_workers": 1}
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes,
        ThreadPoolExecutor(2) as threads,
        LocalCluster(protocol="tcp://", **options) as cluster,
        Client(cluster) as client,
    ):
        for executor in processes, threads, client.get_executor():
            pooled = fit(executor=executor)
            assert (pooled.params, pooled.stderr) == (fit().params, fit().stderr)


def test_many_more_parameters_than_states():
    weights, t = sp.symbols("w:20"), np.linspace(0, 2 * np.pi, 60)
    rate = sum(w * sp.cos(i * s) for i, w in enumerate(weights, 1))
    model = Model.continuous({x: rate}, params=dict.fromkeys(weights, 0), time=s)
    y = np.sin(np.outer(t, np.arange(1, 21))).sum(axis=1)
    fit = fit_model(model, y, t=t, x0=0, guess=model.params, method="transcription")
    assert_allclose(values(fit), np.arange(1, 21), rtol=1e-6)


def test_a_fit_survives_pickling():
    fit = fit_model(DECAY, Y, t=T, guess={k: 2, x: 5})
    assert_allclose(
        pickle.loads(pickle.dumps(fit)).predict(Experiment(Y, t=T)), fit.predict(), 1e-5
    )


@pytest.mark.parametrize("method", ROUTES)
def test_too_few_iterations_raise_with_the_path(method):
    with pytest.raises(ConvergenceError, match="no minimum yet") as error:
        fit_model(DECAY, Y, t=T, guess={k: 3, x: 1}, max_iterations=1, method=method)
    assert_allclose(error.value.partial.iterates[0], [3, 1])


@pytest.mark.parametrize("method", ROUTES)
def test_a_guess_where_the_model_is_undefined(method):
    model = Model.continuous({x: -sp.sqrt(k) * x}, params={k: 1})
    with pytest.raises(ConvergenceError, match=r"at the guess.* not finite by t = 0"):
        fit_model(model, Y, t=T, x0=8, guess={k: -1}, method=method)


@pytest.mark.parametrize("method", ROUTES)
def test_a_rate_that_is_too_fast_to_see_is_no_answer(method):
    with pytest.raises(ConvergenceError, match=r"'k'|too fast"):
        fit_model(DECAY, [8, -0.1, 0.05, 0], t=T, x0=8, guess={k: 1}, method=method)


def test_a_stalled_search_is_no_answer():
    # The slopes in b and c are tiny at the start, so scaled steps send them to extremes.
    rates = {x: -a * x, v: a * x - (b + c) * v, z: b * v}
    model, t = Model.continuous(rates, params={a: 6e-5, b: 3e-4, c: 1e-4}), np.arange(9) * 4000
    y = model.simulate([100, 0, 0], t=t).outputs
    try:
        fit = fit_model(model, y, t=t, x0=[100, 1e-25, 0], guess={a: 0, b: 0, c: 0})
    except ConvergenceError:
        return
    assert_allclose(values(fit), [6e-5, 3e-4, 1e-4], rtol=1e-4)


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-6])
def test_clean_data_determine_values_that_are_zero(noise):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        t = np.append(0, np.cumsum(rng.uniform(0.05, 0.5, 30)))
        y = np.cos(3 * t) + rng.normal(0, noise, len(t))
        fit = fit_model(SPRING, y, t=t, guess={k: 8, b: 0.5, x: 0.8, v: 0})
        assert_allclose(values(fit), [9, 0, 1, 0], atol=1e-7 + 10 * noise)
