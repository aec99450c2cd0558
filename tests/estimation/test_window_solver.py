"""The window solver on whole records, against the smoother and SciPy's least squares."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize

import lecfa
from lecfa.estimation.window import allocate
from lecfa.estimation.window_solver import NOT_CONVERGED, solve_record

x = sp.Symbol("x")
WALK = lecfa.Model.discrete({x: x})
LOGISTIC = lecfa.Model.discrete({x: 3.9 * x * (1 - x)})


def solve(model, y, start, prior, deviations, most=500):
    """For one state and one output, with the deviations of the prior, process and noise."""
    win, out = allocate(model, len(y))
    win.y[:, 0], win.x[:, 0], win.prior[0], win.dt[:] = y, start, prior, 1
    process, noise = (np.full((len(y), 1, 1), float(each)) for each in deviations[1:])
    process[0] = deviations[0]
    return solve_record(win, out, model.stepper(slopes=True), process, noise, most), win


def chaos(steps):
    return LOGISTIC.simulate([0.3], steps=steps, measurement_cov=0.02**2, seed=0).outputs[:, 0]


def test_a_linear_record_is_smoothed_by_the_first_step():
    status, win = solve(WALK, [1, 3, 2, 5], start=[9, -9, 0, 4], prior=0, deviations=(1, 1, 1))
    assert status == 2  # the second only confirms it
    assert_allclose(34 * win.x[:, 0], [37, 77, 92, 131])
    assert_allclose(34 * win.w[:, 0], [37, 40, 15, 39])


def test_every_state_matches_least_squares():
    y = chaos(30)

    def errors(x):
        return np.r_[
            (x[0] - 0.4) / 0.1, (x[1:] - 3.9 * x[:-1] * (1 - x[:-1])) / 0.01, (y - x) / 0.02
        ]

    best = optimize.least_squares(errors, y, "cs", ftol=1e-15, xtol=1e-15, gtol=1e-15)
    status, win = solve(LOGISTIC, y, y, 0.4, (0.1, 0.01, 0.02))
    assert 1 < status < 10
    assert_allclose(win.x[:, 0], best.x, atol=2e-8)


@pytest.mark.parametrize("process", [1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 0])
def test_a_start_at_the_optimum_is_recognised(process):
    # The disturbances start from zero, so the cost must rise to mend defects near round-off.
    y, deviations = chaos(200), (1, process, 0.02)
    first = solve(LOGISTIC, y, y, 0.3, deviations)[1].x[:, 0]
    status, win = solve(LOGISTIC, y, first, 0.3, deviations)
    assert 0 < status < 4
    assert_allclose(win.x[:, 0], first, atol=1e-7)
    assert np.std(y - first) < 0.02


@pytest.mark.parametrize("noise", [1e-12, 1e-14, 1e-16])
def test_measurements_that_are_exact_to_the_last_digit(noise):
    truth = LOGISTIC.simulate([0.3], steps=20).states[:, 0]
    status, win = solve(LOGISTIC, truth, truth + 1e-3, 0.3, (1, 0, noise))
    assert 0 < status < 10
    assert_allclose(win.x[:, 0], truth, atol=1e-13)


def test_the_iteration_limit_leaves_the_last_iterate():
    y, deviations = chaos(30), (0.1, 0.01, 0.02)
    best = solve(LOGISTIC, y, y, 0.4, deviations)[1].x[:, 0]
    status, win = solve(LOGISTIC, y, y, 0.4, deviations, most=1)
    assert status == NOT_CONVERGED
    assert 0 < np.abs(win.x[:, 0] - best).max() < 0.2 * np.abs(y - best).max()


def test_a_caller_may_freeze_the_substeps_of_each_step():
    decay = lecfa.Model.continuous({x: -x}, method="euler", substeps=1)
    win, out = allocate(decay, 3)
    win.y[:], win.prior[:], win.dt[:], win.frozen[2] = np.nan, 1, 0.5, 2
    roots = np.zeros((3, 1, 1)), np.ones((3, 1, 1))
    assert solve_record(win, out, decay.stepper(slopes=True), *roots, 500) > 0
    assert_allclose(win.x[:, 0], [1, 0.5, 0.5 * 0.75**2])
