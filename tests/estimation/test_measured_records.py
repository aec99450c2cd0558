"""fit_model on public measurements, from rough starts, against published results."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import lecfa
from benchmarks import records
from tests.reference import reference_file

FOLDER = reference_file("")
routes = pytest.mark.parametrize("method", ["auto", "shooting", "transcription"])


@routes
@pytest.mark.parametrize("start", [0, 1e-4, 1e-3])
def test_alpha_pinene(method, start):
    task = records.pinene(FOLDER)
    fit = task.fit(guess=dict.fromkeys(task.guess, start), method=method)
    assert fit.rss == pytest.approx(19.872167, abs=2e-6)
    rates = np.array([5.92585, 2.96340, 2.04728, 27.4468, 3.99795]) * 1e-5
    assert_allclose(list(fit.params.values()), rates, rtol=5e-6)


@routes
def test_lynx_and_hare(method):
    fit = records.lynx_and_hare(FOLDER).fit(method=method)
    assert fit.rss == pytest.approx(594.745, abs=5e-4)
    assert_allclose(list(fit.model.params.values()), [0.4812, 0.02483, 0.9260, 0.02753], rtol=2e-4)


@pytest.mark.parametrize("start", [(0.1, 0.01, 0.1, 0.01), (0.05, 0.014, 0.16, 0.0065)])
def test_lynx_and_hare_from_where_shooting_fails(start):
    task = records.lynx_and_hare(FOLDER)
    guess = task.guess | dict(zip(task.model.params, start, strict=True))
    assert task.fit(guess=guess).rss == pytest.approx(594.745, abs=5e-4)


@routes
def test_tclab_determines_three_combinations_of_four_parameters(method):
    fit = records.tclab(FOLDER).fit(method=method)
    assert fit.rmse()["T1"] == pytest.approx(0.260, abs=5e-4)
    assert fit.params["Ua"] == pytest.approx(0.0417, abs=5e-5)
    assert (fit.unidentifiable, fit.dof) == (("Ub", "CpH", "CpS"), 901 - 3)
    assert np.isinf(list(fit.stderr.values())).tolist() == [False, True, True, True]
    assert "do not determine 'Ub', 'CpH', 'CpS'" in repr(fit)


def test_cascaded_tanks_with_the_model_that_the_estimation_record_chooses():
    tasks = [records.tanks(FOLDER, model) for model in records.tank_models().values()]
    scores = [records.cross_validate(task) for task in tasks]
    assert_allclose(scores, [0.299, 0.145, 0.127, 0.107, 0.121], atol=1e-3)
    chosen = tasks[np.argmin(scores)]
    test = records.tanks(FOLDER, chosen.model, "Val")
    error = chosen.fit(method="shooting").rmse(lecfa.Experiment(test.y, test.u))["y"]
    assert error <= 0.24


def test_a_measured_pendulum_in_four_segments():
    log = pd.read_csv(FOLDER / "pendulum/single_free_swing.csv").query("segment < 4")
    theta, omega, a, b = sp.symbols("theta omega a b")
    rates = {theta: omega, omega: a * sp.sin(theta) - b * omega}
    model = lecfa.Model.continuous(rates, outputs=[theta], params={a: 60, b: 0.1})
    swings = [
        lecfa.Experiment(part, t="t", x0=part.iloc[0][["theta", "omega"]])
        for _, part in log.groupby("segment")
    ]
    fit = lecfa.fit_model(model, swings, guess=model.params, method="shooting")
    # From SciPy's least_squares over solve_ivp, at a tolerance of 1e-10.
    assert_allclose(list(fit.params.values()), [63.94930, 0.058365], rtol=3e-5)
