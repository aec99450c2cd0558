"""Fitting a SymPy expression to measurements."""

import functools
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import sympy as sp

from lecfa.approximation import tables
from lecfa.approximation.curve import Curve, CurveFit
from lecfa.approximation.fit import summarize
from lecfa.approximation.least_squares import Point, Solver
from lecfa.approximation.losses import LOSSES, SQUARED, loss_and_weight, robust_deviation
from lecfa.approximation.multistart import best_fit
from lecfa.arrays import EPSILON, Array, as_choice
from lecfa.compiled import jit
from lecfa.symbolic.kernel import Kernel, call_kernel, compile_kernel
from lecfa.symbolic.names import (
    as_expressions,
    by_name,
    is_variable,
    name_of,
    quoted,
    variables_in,
)
from lecfa.triangular import add_rows

_BLOCK_ROWS = 256  # few enough to stay in the processor's cache
_UNWEIGHTED = np.empty((0, 0))


def fit_curve(
    expr: Any,
    data: Any,
    y: Any,
    guess: Mapping[Any, float] | Sequence[Mapping[Any, float]],
    *,
    sigma: Any = None,
    bounds: Mapping[Any, tuple[float | None, float | None]] | None = None,
    loss: str = "squared",
    method: str = "levenberg-marquardt",
    step_size: float | None = None,
    max_iterations: int = 5000,
    executor: Executor | None = None,
) -> CurveFit:
    """Fit the parameters of a SymPy expression to measurements, by least squares.

    Parameters
    ----------
    expr
        The model: an expression, a list of m of them, or a mapping from output names to them.
    data
        A mapping or DataFrame with a column, or one number, for each symbol that is not fitted.
    y
        The measurements, shape (r,) or (r, m), or the name of a column of ``data``. Named outputs
        are looked up by name when ``y`` is a table. NaN marks a missing entry.
    guess
        A starting value for each parameter to fit. The fit finds a minimum near it. From a list
        of guesses, it keeps the best minimum.
    sigma
        The standard deviation of the noise: one number, one for each row, output or entry, or the
        name of a column. It is absolute. Without it, one common value is estimated from the
        residuals, so give it when outputs differ in their units.
    bounds
        ``(lower, upper)`` for any parameter; None leaves a side open.
    loss
        ``"squared"``, or against outliers ``"huber"``, ``"soft_l1"`` or ``"cauchy"``. These bend
        at 1.345, 1.287 and 2.385 standard deviations. Without ``sigma``, the median residual
        sets the standard deviation.
    method
        ``"levenberg-marquardt"``; or, for teaching and with no safeguards, ``"gauss-newton"`` or
        ``"gradient-descent"``, which needs ``step_size``.
    max_iterations
        How many steps may be tried.
    executor
        Runs a list of guesses side by side.

    Raises
    ------
    ConvergenceError
        If no minimum is found. Its ``partial`` holds the ``iterates`` and ``costs`` so far.

    Examples
    --------
    >>> import sympy as sp
    >>> a, T, t = sp.symbols("a T t")
    >>> fit = fit_curve(a * sp.exp(-t / T), {t: [0, 1, 2, 3]}, [8.1, 3.9, 2.1, 0.9], {a: 5, T: 3})
    >>> print(f"{fit.params[T]:.2f} +- {fit.stderr[T]:.2f}")
    1.41 +- 0.04
    """
    if isinstance(guess, list | tuple):
        options: dict[str, Any] = {"sigma": sigma, "bounds": bounds, "loss": loss, "method": method}
        options |= {"step_size": step_size, "max_iterations": max_iterations}
        fit_from = functools.partial(fit_curve, expr, data, y, **options)
        return best_fit(fit_from, guess, executor, _misfit)
    guess = by_name(guess, "guess")
    names = tuple(guess)
    kind, bend = as_choice(loss, "loss", LOSSES)
    theta, limits = tables.read_guess(guess, bounds)
    curve = _read_curve(expr, data, y, sigma, names)
    count, data_norm = _measure(curve.y, _sigma_of(curve))
    if count < len(names):
        raise ValueError(f"y has {count} measurement(s), too few for {len(names)} parameter(s)")

    solver = Solver(
        _problem(curve, kind, bend), names, limits, data_norm, method, step_size, max_iterations
    )
    start = solver.evaluate(theta)
    if start.cost == math.inf:
        raise ValueError(_why_undefined(curve, theta))
    noise = None
    if kind != SQUARED and curve.sigma is None:
        end, noise = _fit_with_robust_noise(solver, curve, theta, kind, bend)
    else:
        end = solver.minimize(start)

    rss = None if kind == SQUARED else 2 * _problem(curve, SQUARED, bend)(end.theta)[0]
    fields = summarize(solver, end, count, curve.sigma is not None, rss, noise)
    return CurveFit(**fields, _curve=curve)


def _misfit(fit: CurveFit) -> tuple[float, float]:
    """Robust costs compare only at one noise level, so an estimated level comes first."""
    return fit.noise or 0.0, fit.path.costs[-1]


@functools.lru_cache(maxsize=1024)
def _compile_model(expressions: tuple[sp.Expr, ...], fitted: tuple[str, ...]) -> Kernel:
    if not fitted:
        raise ValueError("guess is empty; give a starting value for each parameter to fit")
    used = variables_in(expressions)
    if absent := [name for name in fitted if name not in used]:
        raise ValueError(f"guess names {quoted(absent)}, but the model uses only {quoted(used)}")
    parameters = [used.pop(name) for name in fitted]
    return compile_kernel(expressions, list(used.values()), parameters, wrt=parameters)


def _read_curve(expr: Any, data: Any, y: Any, sigma: Any, fitted: tuple[str, ...]) -> Curve:
    if not tables.is_table(data):
        raise TypeError(
            f"data must be a mapping or DataFrame of columns, such as {{x: values}}, "
            f"not {type(data).__name__}"
        )
    named = by_name(expr, "expr") if isinstance(expr, Mapping) else None
    expressions = as_expressions(expr if named is None else list(named.values()), "expr")
    is_vector = getattr(expr, "is_Matrix", False) or not isinstance(expr, sp.Expr)
    kernel = _compile_model(expressions, fitted)

    names = [name_of(variable) for variable in kernel.variables]
    try:
        columns = [tables.column(data, name, "data") for name in names]
    except ValueError as error:
        raise ValueError(f"{error}. Each symbol needs a column in data or a guess") from None
    outputs = tuple(named or ([f"y[{i}]" for i in range(len(expressions))] if is_vector else "y"))
    if isinstance(y, str) or is_variable(y):
        outputs, y = (name_of(y),), tables.column(data, name_of(y), "data")
    if isinstance(sigma, str) or is_variable(sigma):
        sigma = tables.column(data, name_of(sigma), "data")
    tables.require_same_index([*columns, y, sigma])
    if named:
        y, sigma = tables.in_order(y, outputs, "y"), tables.in_order(sigma, outputs, "sigma")

    y = tables.read_measurements(y, len(expressions))
    x = tables.stack(columns, names, "data", len(y))
    tables.require_finite_columns(x, names, "data", y)
    sigma = None if sigma is None else tables.read_sigma(sigma, y)
    return Curve(kernel, outputs, is_vector, x, y, sigma)


def _sigma_of(curve: Curve) -> Array:
    return _UNWEIGHTED if curve.sigma is None else curve.sigma


def _problem(curve: Curve, loss: int, bend: float) -> Any:
    arguments = (curve.kernel.address, curve.x, curve.y, _sigma_of(curve), loss, bend)
    return functools.partial(_linearize, *arguments)


def _fit_with_robust_noise(
    solver: Solver, curve: Curve, theta: Array, loss: int, bend: float
) -> tuple[Point, float]:
    """Fit, and estimate the noise from the residuals, in turn until the two agree."""
    floor = EPSILON * (float(np.nanmedian(np.abs(curve.y))) or solver.data_norm or 1.0)
    noise = math.inf
    for _ in range(100):
        errors = curve.y - curve.kernel(curve.x, theta)[0]
        estimate = max(robust_deviation(errors, len(theta)), floor)
        if math.isclose(estimate, noise, rel_tol=1e-3):
            break
        noise = estimate
        # Rounding makes no outliers.
        solver.linearize = _problem(curve, loss, bend * max(noise, 1e4 * floor))
        end = solver.minimize(solver.evaluate(theta))
        theta = end.theta
    return end, noise


def _why_undefined(curve: Curve, theta: Array) -> str:
    values, slopes = curve.kernel(curve.x, theta)
    labels = ["the model", *(f"the slope in {name_of(s)!r}" for s in curve.kernel.parameters)]
    entries = np.concatenate([values[:, :, None], slopes], axis=2)
    for row, output, j in np.argwhere(~np.isfinite(entries) & ~np.isnan(curve.y)[:, :, None])[:1]:
        return (
            f"at the guess, {labels[j]} is {entries[row, output, j]} on row {row} of data; "
            "start where the model is defined, or guard it with sympy.Piecewise"
        )
    return "at the guess, the sum of squares overflows; start closer, or use larger units"


@jit
def _measure(y: Array, sigma: Array) -> tuple[int, float]:
    """How many measurements there are, and their weighted length."""
    count, total = 0, 0.0
    for i in range(len(y)):
        for k in range(y.shape[1]):
            if not math.isnan(y[i, k]):
                count += 1
                total += (y[i, k] / sigma[i, k] if len(sigma) else y[i, k]) ** 2
    return count, math.sqrt(total)


@jit
def _linearize(
    kernel: int, x: Array, y: Array, sigma: Array, loss: int, bend: float, theta: Array
) -> tuple[float, Array]:
    """The cost (``nls-cost``) and the factor of [D e], in one pass over the data."""
    (rows, m), p = y.shape, len(theta)
    size = min(rows, _BLOCK_ROWS)
    values, slopes = np.empty((size, m)), np.empty((size, m, p))
    factor, block = np.zeros((p + 1, p + 1)), np.empty((p + 1, size * m))
    cost = 0.0
    for first in range(0, rows, size):
        count = min(size, rows - first)
        call_kernel(kernel, count, x[first:], theta, values, slopes)
        used, block_cost = 0, 0.0
        for k in range(m):
            for i in range(count):
                if math.isnan(y[first + i, k]):
                    continue
                weight = 1 / sigma[first + i, k] if len(sigma) else 1.0
                error = weight * (y[first + i, k] - values[i, k])
                price, discount = loss_and_weight(loss, error, bend)
                block_cost += price
                for j in range(p):
                    block[j, used] = discount * weight * slopes[i, k, j]
                block[p, used] = discount * error
                used += 1
        cost += block_cost
        add_rows(factor, block, used)
    return cost, factor
