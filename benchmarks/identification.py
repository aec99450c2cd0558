"""``fit_model`` beside CasADi and SciPy, and its results on measured records.

Every peer has exact derivatives, and is timed on its solve alone. CasADi is told the fewest RK4
substeps that reach the answer. It transcribes under Ipopt; and it shoots, compiled to C, under
MINPACK's Levenberg-Marquardt. lecfa is timed with its defaults, from reading the arguments to the
standard errors. CasADi needs a C compiler.
"""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import lecfa
from benchmarks import records
from benchmarks.harness import Comparison, Figure, compare
from benchmarks.records import Task

TOLERANCE = 1e-5  # of the fitted outputs
COMPILER = {"flags": ["-O3", "-march=native"], "cleanup": False}
JIT = {"jit": True, "compiler": "shell", "jit_cleanup": False, "jit_options": COMPILER}


def run() -> Iterator[Comparison | Figure]:
    rng = np.random.default_rng(0)
    model, t = records.predation(), np.arange(21.0)
    truth = model.with_params(alpha=0.5, beta=0.025, gamma=0.9, delta=0.03)
    y = truth.simulate([35, 4], t=t, measurement_cov=9, seed=0).outputs
    task = Task(model, y, None, t, [30, 4], model.params | {"Hare": 30, "Lynx": 4})
    yield from race("predator and prey, 21 samples", task)

    model, t = records.heater(22), np.cumsum(rng.uniform(0.9, 1.1, 900))
    u, truth = 50 + 50 * np.sin(t / 50)[:, None], model.with_params(Ua=0.04, Ub=0.015, CpH=6)
    y = truth.simulate([22, 22], u, t=t, measurement_cov=0.06, seed=0).outputs
    task = Task(model, y, u, t, [22, 22], {"Ua": 0.1, "Ub": 0.03, "CpH": 3})
    yield from race("a heater, 900 uneven samples", task, ipopt=False)  # it needs minutes

    x, v, a, b = sp.symbols("x v a b")
    swing = {x: v, v: -a * sp.sin(x) - b * v}
    model, t = lecfa.Model.continuous(swing, outputs=[x], params={a: 64, b: 0.06}), np.arange(2000)
    y = model.simulate([1.5, 0], t=t / 50, measurement_cov=1e-4, seed=0).outputs
    task = Task(model, y, None, t / 50, [1.5, 0], {"a": 40, "b": 0.1, "x": 1.5, "v": 0})
    yield from race("a pendulum, 2,000 samples, where shooting fails", task, shoot=False)

    if folder := os.environ.get("LECFA_REFERENCE_DATA"):
        yield from measured(Path(folder))


def measured(folder: Path) -> Iterator[Comparison | Figure]:
    pinene, pelts, tclab = (
        records.pinene(folder),
        records.lynx_and_hare(folder),
        records.tclab(folder),
    )
    yield from race("α-pinene, measured", pinene)
    yield Figure("α-pinene: sum of squares (published 19.8721)", f"{pinene.fit().rss:.4f}")
    yield Figure("Lynx and hare: sum of squares", f"{pelts.fit().rss:.3f}")
    fit = tclab.fit()
    verdict = f"{fit.rmse()['T1']:.3f} K; not identifiable: {', '.join(fit.unidentifiable)}"
    yield Figure("TCLab, sine test: RMSE", verdict)

    tasks = {name: records.tanks(folder, model) for name, model in records.tank_models().items()}
    scores = {name: records.cross_validate(task) for name, task in tasks.items()}
    for name, score in scores.items():
        yield Figure(f"Cascaded tanks with {name}: cross-validated RMSE", f"{score:.3f} V")
    chosen = tasks[min(scores, key=scores.__getitem__)]
    test = records.tanks(folder, chosen.model, "Val")
    error = chosen.fit().rmse(lecfa.Experiment(test.y, test.u))["y"]
    yield Figure("Cascaded tanks, best of these: test RMSE (published 0.18)", f"{error:.3f} V")


def race(what: str, task: Task, shoot: bool = True, ipopt: bool = True) -> Iterator[Comparison]:
    """Every call returns the outputs at its minimum."""

    def ours() -> np.ndarray:
        return task.fit().predict()

    fit, work = task.fit(), f"`fit_model`, {what}"
    step = accurate_step(task, np.array(list(fit.params.values())), fit.predict())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        peers = {"CasADi Ipopt": transcribe(task, step)} if ipopt else {}
        if shoot:
            peers["CasADi, MINPACK"] = minpack(task, shooter(task, step, JIT))
        yield compare(work, ours, peers, tolerance=TOLERANCE, target=2, rounds=3)
    if shoot:
        peers = {"SciPy solve_ivp": minpack(task, integrator(task))}
        yield compare(work, ours, peers, tolerance=TOLERANCE, target=20, rounds=2)


def equations(task: Task) -> tuple[list, sp.Matrix, sp.Matrix, sp.Matrix]:
    """The symbols (x, u, theta), the rates, the outputs and the initial state."""
    model, theta = task.model, [sp.Symbol(name) for name in task.guess]
    known = {p: model.params[p] for p in model.parameters if p not in theta}
    unknown = [sp.Dummy() if p in model.states else p for p in theta]
    starts = zip(model.states, task.x0, strict=True)
    x0 = [unknown[theta.index(x)] if x in theta else value for x, value in starts]
    parts = model.dynamics, list(model.outputs.values()), x0
    return [model.states, model.inputs, unknown], *(sp.Matrix(part).subs(known) for part in parts)


def inputs(task: Task) -> np.ndarray:
    return np.empty((len(task.t), 0)) if task.u is None else task.u


def minpack(task: Task, simulate: Callable) -> Callable[[], np.ndarray]:
    """``simulate(theta)`` gives the outputs and their Jacobian, which is kept for its turn."""
    y, guess = task.y.ravel(), np.array(list(task.guess.values()), float)
    seen = ~np.isnan(y)

    def fit() -> np.ndarray:
        passes: dict[bytes, Any] = {}

        def at(theta: np.ndarray) -> Any:
            if (key := theta.tobytes()) not in passes:
                passes[key] = simulate(theta)
            return passes[key]

        errors, slopes = lambda p: (at(p)[0] - y)[seen], lambda p: at(p)[1][seen]
        theta = least_squares(errors, guess, slopes, method="lm", x_scale="jac", ftol=1e-10).x
        return at(theta)[0].reshape(task.y.shape)

    return fit


def integrator(task: Task) -> Callable:
    """The states and their sensitivities by ``solve_ivp``, restarted wherever the input jumps."""
    (x, u, theta), f, h, x0 = equations(task)
    S = sp.Matrix(sp.symarray("S", (len(x), len(theta))))
    z, chain = [*x, *S], lambda g: [*g, *(g.jacobian(x) * S + g.jacobian(theta))]
    rates = sp.lambdify([sp.Dummy(), z, u, theta], chain(f), "math", cse=True)
    start = sp.lambdify([theta], [*x0, *x0.jacobian(theta)])
    sensor = np.array(h.jacobian(x), float)
    t, held = task.t, inputs(task)
    cuts = np.unique([0, *np.flatnonzero(np.diff(held, axis=0).any(axis=1)) + 1, len(t) - 1])

    def simulate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = [np.array(start(values), float)]
        for i, j in itertools.pairwise(cuts):
            options = {"first_step": t[j] - t[i]} if j == i + 1 else {"t_eval": t[i + 1 : j + 1]}
            options |= {"method": "RK45" if j == i + 1 else "LSODA", "rtol": 1e-7, "atol": 1e-7}
            arguments = held[i].tolist(), values.tolist()
            rows.extend(
                solve_ivp(rates, t[[i, j]], rows[-1], args=arguments, **options).y.T[i - j :]
            )
        states, slopes = np.hsplit(np.array(rows), [len(x)])
        slopes = sensor @ slopes.reshape(len(t), len(x), -1)
        return (states @ sensor.T).ravel(), slopes.reshape(-1, len(theta))

    return simulate


def accurate_step(task: Task, theta: np.ndarray, outputs: np.ndarray) -> dict[str, ca.Function]:
    """CasADi's model, in the fewest substeps that follow the outputs at ``theta``."""
    symbols, *parts = equations(task)
    x, u, p = (ca.SX.sym("s", len(each)) for each in symbols)
    values = [ca.vertsplit(each) if each.numel() else [] for each in (x, u, p)]
    f, h, x0 = (
        ca.vertcat(*sp.lambdify(symbols, list(part), [{"sin": ca.sin}], cse=True)(*values))
        for part in parts
    )
    rate, dt = ca.Function("rate", [x, u, p], [f]), ca.SX.sym("dt")
    for substeps in 1, 2, 3, 4, 6, 8, 12, 16, 24, 32:
        after, part = x, dt / substeps
        for _ in range(substeps):
            k1 = rate(after, u, p)
            k2 = rate(after + part / 2 * k1, u, p)
            k3 = rate(after + part / 2 * k2, u, p)
            after = after + part / 6 * (k1 + 2 * (k2 + k3) + rate(after + part * k3, u, p))
        step = {
            "next": ca.Function("next", [x, u, dt, p], [after]),
            "output": ca.Function("output", [x], [h]),
            "start": ca.Function("start", [p], [ca.SX(x0)]),
        }
        error = shooter(task, step, {})(theta)[0] - outputs.ravel()
        if np.abs(error).max() < TOLERANCE * np.abs(outputs).max():
            return step
    raise AssertionError("CasADi's model does not follow lecfa's")


def shooter(task: Task, step: dict[str, ca.Function], options: dict) -> Callable:
    """One loop in CasADi that carries the states and their sensitivities."""
    count, (x, u, dt, p) = len(task.t), step["next"].sx_in()
    S, after, y = ca.SX.sym("S", x.numel(), p.numel()), step["next"](x, u, dt, p), step["output"](x)
    moved = ca.jtimes(after, x, S) + ca.jacobian(after, p)
    results = [ca.vertcat(after, ca.vec(moved)), y, ca.densify(ca.jtimes(y, x, S).T)]
    one = ca.Function("one", [ca.vertcat(x, ca.vec(S)), u, dt, p], results, {"cse": True})
    loop = one.mapaccum("all", count)
    x0, theta = step["start"](p), ca.MX.sym("theta", p.numel())
    start = ca.Function("first", [p], [ca.densify(ca.vertcat(x0, ca.vec(ca.jacobian(x0, p))))])
    steps = np.diff(task.t, append=task.t[-1])[None]
    whole = ca.Function(
        "whole", [theta], loop(start(theta), inputs(task).T, steps, theta)[1:], options
    )
    buffer, trigger = whole.buffer()  # which spares the conversion of arguments

    def simulate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs, slopes = np.empty(task.y.size), np.empty((task.y.size, len(values)))
        buffer.set_arg(0, memoryview(values))
        buffer.set_res(0, memoryview(outputs))
        buffer.set_res(1, memoryview(slopes.ravel()))
        trigger()
        return outputs, slopes

    simulate.function = whole  # the buffer does not keep it alive
    return simulate


def transcribe(task: Task, step: dict[str, ca.Function]) -> Callable[[], np.ndarray]:
    """Multiple shooting, with the states started from the measurements."""
    count, n = len(task.t), len(task.x0)
    p, x = ca.MX.sym("p", len(task.guess)), ca.MX.sym("x", n, count)
    after = step["next"].map(count - 1)(x[:, :-1], inputs(task)[:-1].T, np.diff(task.t)[None], p)
    variables, outputs = ca.vertcat(p, ca.vec(x)), step["output"].map(count)(x)
    errors = ca.vec((outputs - np.nan_to_num(task.y).T) * ~np.isnan(task.y).T)
    defects = ca.vec(ca.horzcat(step["start"](p), after) - x)
    problem = {"x": variables, "f": ca.sumsqr(errors) / 2, "g": defects}
    options = {"expand": True, "print_time": False, "error_on_fail": True}
    options |= {"ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-7, "max_wall_time": 20.0}}
    options["ipopt"] |= {"mumps_pivot_order": 6}  # suits the dense columns of the parameters
    solver, read = (
        ca.nlpsol("fit", "ipopt", problem, options),
        ca.Function("y", [variables], [outputs]),
    )
    start = np.tile(np.array(task.x0, float), (count, 1))
    for column, output in zip(task.y.T, task.model.outputs.values(), strict=True):
        start[~np.isnan(column), task.model.states.index(output)] = column[~np.isnan(column)]
    for i, rate in enumerate(task.model.dynamics):
        if rate in task.model.states:  # a velocity starts at the slope of its position
            start[:, task.model.states.index(rate)] = np.gradient(start[:, i], task.t)
    guess = ca.DM(np.r_[list(task.guess.values()), start.ravel()])
    return lambda: read(solver(x0=guess, lbg=0, ubg=0)["x"]).full().T
