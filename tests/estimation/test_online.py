"""One sample at a time, against the same filters over a log."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lecfa

nan = math.nan
q, v, u, t = sp.symbols("q v u t")
SWING = lecfa.Model.continuous(
    {q: v, v: u * sp.cos(t) - sp.sin(q)},
    inputs=[u],
    outputs={"angle": q, "pull": v * t + u},
    angles=[q],
    time=t,
    dt=0.1,
)
PRIOR = {"x0": [3, 1], "P0": [0.1, 0.2], "measurement_cov": [[0.2, 0.1], [0.1, 0.3]]}
NOISE = PRIOR | {"process_cov": [0.01, 0.02]}
PUSHED = lecfa.Model.discrete({q: q + u}, inputs=[u])
WALK = lecfa.Model.discrete({q: q})
UNIT = {"x0": 0, "P0": 1, "process_cov": 1, "measurement_cov": 1}
methods = pytest.mark.parametrize("method", ["ekf", "ukf"])


def record(seed):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random((8, 2)) < 0.3, nan, rng.normal([3, 0], 0.5, (8, 2)))
    return y, rng.normal(size=8), 2 + np.cumsum(rng.choice([0, 0.1, 0.25], 8))


@methods
@given(seed=st.integers(0, 10**6), timed=st.booleans(), density=st.booleans())
def test_steps_repeat_the_log(method, seed, timed, density):
    y, inputs, times = record(seed)
    noise = PRIOR | {"process_density": [0, 0.3]} if density else NOISE
    whole = getattr(lecfa, method)(SWING, y, inputs, t=times if timed else None, **noise)
    kf = lecfa.Filter(SWING, method=method, **noise)
    for k in range(len(y)):
        assert_allclose(kf.step(y[k], inputs[k], t=times[k] if timed else None), whole.mean[k])
        assert_allclose(kf.cov, whole.cov[k])
        assert_allclose(kf.standardized, whole.standardized[k])
    assert kf.log_likelihood == pytest.approx(whole.log_likelihood)


@methods
def test_update_and_predict_repeat_the_log(method):
    y, inputs, times = record(1)
    whole = getattr(lecfa, method)(SWING, y, inputs, t=times - times[0], **NOISE)
    kf = lecfa.Filter(SWING, method=method, **NOISE)
    for k, dt in enumerate(np.diff(times)):
        assert_allclose(kf.update(y[k], inputs[k]), whole.mean[k])
        kf.predict(inputs[k], dt=dt)
    assert_allclose(kf.step(y[-1], inputs[-1], t=times[-1] - times[0]), whole.mean[-1])
    assert_allclose(kf.cov, whole.cov[-1])


def test_it_starts_at_the_prior_and_predicts_without_measurements():
    kf = lecfa.Filter(PUSHED, **UNIT | {"x0": 5, "P0": 4})
    assert (kf.mean.item(), kf.cov.item(), kf.log_likelihood) == (5, 4, 0)
    assert repr(kf) == "Filter(q = 5 ± 2)"
    assert [kf.predict(2).item(), kf.predict(10).item()] == [7, 17]
    assert kf.cov.item() == pytest.approx(6)


def test_the_sigma_points_constants_are_used():
    constants = {"alpha": 0.5, "beta": 3, "kappa": 1}
    y, inputs, _ = record(2)
    kf = lecfa.Filter(SWING, method="ukf", **NOISE, **constants)
    means = [kf.step(*row) for row in zip(y, inputs, strict=True)]
    assert_allclose(means, lecfa.ukf(SWING, y, inputs, **NOISE, **constants).mean, rtol=1e-12)


@pytest.mark.parametrize(
    "y",
    [
        [3, nan],
        (3, None),
        np.array([[3], [nan]], np.float32),
        np.ma.array([3.0, 7.0], mask=[0, 1]),
        {"pull": nan, "angle": 3},
        pd.Series({"pull": nan, "extra": 0, "angle": 3}),
    ],
)
def test_a_sample_may_be_held_in_any_way(y):
    expected = lecfa.Filter(SWING, **NOISE | {"x0": [2, 1]}).update(np.array([3.0, nan]), 0.0)
    assert_array_equal(lecfa.Filter(SWING, **NOISE | {"x0": [2, 1]}).update(y, {u: 0}), expected)


def test_results_are_the_callers_own():
    kf = lecfa.Filter(WALK, **UNIT)
    first = kf.step(1.0)
    kf.step(None)[:] = kf.mean[:] = kf.cov[:] = 99
    assert_allclose([first, kf.step(4)], [[0.5], [3]])


@methods
@pytest.mark.parametrize("clone", [copy.copy, lambda kf: pickle.loads(pickle.dumps(kf))])
def test_a_copy_goes_on_by_itself(method, clone):
    kf = lecfa.Filter(SWING, method=method, **NOISE)
    kf.step([3, 1], 0.5, t=4)
    twin = clone(kf)
    assert_array_equal(twin.step([2, 2], 1, t=4.5), kf.step([2, 2], 1, t=4.5))
    assert twin.log_likelihood == kf.log_likelihood


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda kf: kf.update(math.inf), "y must be finite"),
        (lambda kf: kf.update(np.array([math.inf])), "y must be finite"),
        (lambda kf: kf.update([1, 2]), r"y has shape \(2,\)"),
        (lambda kf: kf.predict(), "u is missing"),
        (lambda kf: kf.predict(nan), "u must be finite"),
        (lambda kf: kf.predict(1, dt=0.5), "one stage at a time"),
        (lambda kf: kf.step(1), "u is missing"),
        (lambda kf: kf.step(1, 1, t=-1), "zero or more"),
        (lambda kf: kf.step(1, 1, t=math.inf), "t must be finite"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    kf = lecfa.Filter(PUSHED, **UNIT | {"process_cov": 0})
    kf.step(2, 1)
    with pytest.raises(ValueError, match=message):
        call(kf)
    assert_allclose([kf.step(5, 10), kf.step(10, 100)], [[3], [12.25]])


def test_what_cannot_be_known_is_not_guessed():
    kf = lecfa.Filter(PUSHED, **UNIT)
    kf.update(1)
    with pytest.raises(ValueError, match="input since the last update is unknown"):
        kf.step(1, 1)
    kf.predict(1)
    with pytest.raises(ValueError, match="predict has moved the filter to 1"):
        kf.step(1, 1, t=2)
    with pytest.raises(ValueError, match="u is missing"):
        lecfa.Filter(SWING, **NOISE).update([1, 1])
    with pytest.raises(ValueError, match="u has shape"):
        lecfa.Filter(WALK, **UNIT).step(1, 1)
    with pytest.raises(ValueError, match="pass dt"):
        lecfa.Filter(lecfa.Model.continuous({q: -q}), **UNIT).predict()


def test_a_failed_filter_keeps_its_last_mean_and_refuses_to_go_on():
    kf = lecfa.Filter(lecfa.Model.discrete({q: 1e60 * q}), **UNIT | {"x0": 1})
    kf.predict(), kf.predict()
    for _ in range(2):
        with pytest.raises(lecfa.ConvergenceError, match=r"at time 3, .*overflowed") as error:
            kf.predict()
        assert error.value.partial == pytest.approx(1e120)


@methods
@given(st.lists(st.tuples(st.floats(), st.floats()), max_size=4))
def test_any_numbers_give_a_finite_answer_or_a_message(method, rows):
    kf = lecfa.Filter(PUSHED, method=method, **UNIT)
    for row in rows:
        try:
            assert np.isfinite([*kf.step(*row), *kf.cov.flat]).all()
        except (ValueError, lecfa.ConvergenceError):
            assert np.isfinite(kf.mean).all()
