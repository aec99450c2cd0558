"""Models of the measured records in the folder of reference data, with rough starts for them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy as sp

import lecfa


class Task(NamedTuple):
    """The arguments of a fit. ``x0`` lists every state, and ``guess`` overrides it."""

    model: lecfa.Model
    y: np.ndarray
    u: np.ndarray | None
    t: np.ndarray
    x0: list[float]
    guess: dict[str, float]

    def fit(self, **options: Any) -> lecfa.ModelFit:
        arguments = {"t": self.t, "x0": self.x0, "guess": self.guess} | options
        return lecfa.fit_model(self.model, self.y, self.u, **arguments)


def pinene(folder: Path) -> Task:
    """The isomerisation of α-pinene, from the COPS test set."""
    (y1, y2, y3, y4, y5), (k1, k2, k3, k4, k5) = sp.symbols("y1:6"), sp.symbols("k1:6")
    rates = {y1: -(k1 + k2) * y1, y2: k1 * y1, y3: k2 * y1 - (k3 + k4) * y3 + k5 * y5}
    rates |= {y4: k3 * y3, y5: k4 * y3 - k5 * y5}
    guess = {f"k{i}": 1e-4 for i in range(1, 6)}
    log = pd.read_csv(folder / "alpha-pinene/alpha_pinene.csv", index_col="t")
    log = log.reindex([0, *log.index])  # nothing was measured at the start
    model = lecfa.Model.continuous(rates, params=guess)
    return Task(model, log.to_numpy(), None, log.index.to_numpy(float), [100, 0, 0, 0, 0], guess)


def predation() -> lecfa.Model:
    """The equations of Lotka and Volterra."""
    hare, lynx, alpha, beta, gamma, delta = sp.symbols("Hare Lynx alpha beta gamma delta")
    rates = {hare: (alpha - beta * lynx) * hare, lynx: (delta * hare - gamma) * lynx}
    return lecfa.Model.continuous(rates, params={alpha: 1, beta: 0.05, gamma: 1, delta: 0.05})


def lynx_and_hare(folder: Path) -> Task:
    """The Hudson's Bay Company's pelts, in thousands."""
    file, model = folder / "lynx-hare/hudson-bay-lynx-hare.csv", predation()
    log = pd.read_csv(file, comment="#", skipinitialspace=True).astype(float)
    y, guess = log[["Hare", "Lynx"]].to_numpy(), model.params | {"Hare": 30, "Lynx": 4}
    return Task(model, y, None, log["Year"].to_numpy(), [30, 4], guess)


def heater(ambient: float) -> lecfa.Model:
    """The TCLab's heater and its sensor."""
    Th, Ts, Q1, Ua, Ub, CpH, CpS, Tamb = sp.symbols("Th Ts Q1 Ua Ub CpH CpS Tamb")
    rates = {Th: (Ua * (Tamb - Th) + Ub * (Ts - Th) + 0.032 * Q1) / CpH, Ts: Ub * (Th - Ts) / CpS}
    params = {Ua: 0.1, Ub: 0.03, CpH: 3, CpS: 0.3, Tamb: ambient}
    return lecfa.Model.continuous(rates, inputs=[Q1], outputs={"T1": Ts}, params=params)


def tclab(folder: Path) -> Task:
    """The Dowling lab's sine test."""
    log = pd.read_csv(folder / "tclab/tclab_sine_test_5min_period.csv").astype(float)
    y, u, t = log[["T1"]].to_numpy(), log[["Q1"]].to_numpy(), log["Time"].to_numpy()
    model = heater(y[0, 0])
    guess = {name: model.params[name] for name in ("Ua", "Ub", "CpH", "CpS")}
    return Task(model, y, u, t, [y[0, 0]] * 2, guess)


def tank_model(knots: int, lags: bool = False, misses: bool = False) -> lecfa.Model:
    """Two like tanks in cascade, which obey Torricelli's law and are full at a level of 10.

    A pump fills the upper, which drains into the lower and, when full, spills partly into it. The
    sensor reads 10 V at most, and is linear between so many ``knots``. If it ``lags``, the water
    takes time to arrive, and if it ``misses``, a small spill runs down the outside.
    """
    upper, lower, arriving, u = sp.symbols("upper lower arriving u")
    drain, pump, share, lag, rim = sp.symbols("drain pump share lag rim")
    outflows = [drain * sp.sqrt(sp.Max(level, 1e-6)) for level in (upper, lower)]
    spills = [sp.Max(level - 10, 0) / 2 for level in (upper, lower)]
    inflow = (arriving if lags else outflows[0]) + share * spills[0]
    inflow -= rim * sp.tanh(50 * spills[0]) if misses else 0
    rates = {upper: pump * u - outflows[0] - spills[0], lower: inflow - outflows[1] - spills[1]}
    rates |= {arriving: (outflows[0] - arriving) / lag} if lags else {}

    levels, volts = np.linspace(4, 10, knots), sp.symbols(f"volts:{knots}")
    slopes = np.diff(volts) / np.diff(levels)
    bends = zip(np.diff(slopes), levels[1:-1], strict=True)
    reading = volts[0] + slopes[0] * (lower - 4) + sum(b * sp.Max(lower - at, 0) for b, at in bends)

    params = {drain: 0.05, pump: 0.05, share: 0.5}
    params |= dict(zip(volts, np.linspace(3, 10, knots), strict=True))
    params |= ({lag: 5} if lags else {}) | ({rim: 0} if misses else {})
    options = {"inputs": [u], "outputs": {"y": sp.Min(reading, 10)}, "dt": 4, "substeps": 3}
    return lecfa.Model.continuous(rates, params=params, **options)


def tank_models() -> dict[str, lecfa.Model]:
    """Candidates for the cascaded tanks, each with more to it than the last."""
    return {
        "a linear sensor": tank_model(2),
        "a sensor curve of 7 knots": tank_model(7),
        "a lag too": tank_model(7, lags=True),
        "a spill that misses too": tank_model(7, lags=True, misses=True),
        "13 knots": tank_model(13, lags=True, misses=True),
    }


def tanks(folder: Path, model: lecfa.Model, record: str = "Est") -> Task:
    """The record of Schoukens, Mattsson, Wigren and Noël to fit, or ``"Val"`` to test."""
    log = pd.read_csv(folder / "cascaded-tanks/dataBenchmark.csv")
    y, u = log[[f"y{record}"]].to_numpy(), log[[f"u{record}"]].to_numpy()
    x0 = [6, 6, 0.1][: len(model.states)]
    guess = model.params | dict(zip(model.state_names, x0, strict=True))
    return Task(model, y, u, 4.0 * np.arange(len(y)), x0, guess)


def cross_validate(task: Task, folds: int = 4) -> float:
    """The RMSE on each part of a record, by a fit that does not see that part."""
    start, errors = task.fit(method="shooting").params, []
    for part in np.array_split(np.arange(len(task.y)), folds):
        y = task.y.copy()
        y[part[part >= 8]] = np.nan  # the first few samples fix the initial state
        fit = task._replace(y=y).fit(guess=start, method="shooting")
        errors.append((task.y - fit.predict())[part])
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
