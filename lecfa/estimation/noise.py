"""Noise variances by maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lecfa.approximation.report import Report, report_table
from lecfa.arrays import Array, as_choice
from lecfa.dynamics.logs import read_log
from lecfa.dynamics.model import Model, require_model
from lecfa.errors import ConvergenceError
from lecfa.estimation.arguments import read_assumptions
from lecfa.estimation.estimate import Estimate
from lecfa.estimation.filters import run
from lecfa.estimation.recursion import begin
from lecfa.progress import progress
from lecfa.symbolic.names import Named

_MAX_STEPS = 300
# Lengths in standard errors: the last step, and the differences that give the slopes.
_TOLERANCE, _PROBE = 1e-4, 1e-3
_ADVICE = "The data may be free of noise, or the filter may have lost track; try another guess"


@dataclass(frozen=True, repr=False, eq=False)
class NoiseFit(Report):
    """The most likely noise. Printing it gives a report.

    Attributes
    ----------
    process_cov, process_density, measurement_cov
        Matrices to pass to a filter. Of the first two, the one that was not given is None.
    process_stderr, measurement_stderr
        The standard error of each fitted variance, by the name of its state or output. Infinite
        where the data cannot tell it from the others. If the noise varies, of its mean.
    estimate
        The filter's result with this noise.
    """

    process_cov: Array | None
    process_density: Array | None
    measurement_cov: Array
    process_stderr: Named
    measurement_stderr: Named
    estimate: Estimate

    @property
    def log_likelihood(self) -> float:
        """The greatest log-likelihood."""
        return self.estimate.log_likelihood

    def __repr__(self) -> str:
        model, rows = self.estimate.model, []
        process = self.process_density if self.process_cov is None else self.process_cov
        for kind, cov, errors, names in (
            ("process", process, self.process_stderr, model.state_names),
            ("measurement", self.measurement_cov, self.measurement_stderr, model.output_names),
        ):
            variances = dict(zip(names, _variances(cov), strict=True))
            rows += [(f"{kind} {x}", variances[x], errors[x]) for x in errors]
        lines = report_table(("noise", "variance", "standard error"), rows)
        lines += ["", f"Log-likelihood {self.log_likelihood:.2f}."]
        if unknown := [name for name, _, error in rows if error == math.inf]:
            lines.append(f"The data do not determine: {', '.join(unknown)}.")
        return "\n".join(lines)


def fit_noise(
    model: Model,
    y: Any,
    u: Any = None,
    *,
    x0: Any,
    P0: Any,
    process_cov: Any = None,
    measurement_cov: Any,
    t: Any = None,
    process_density: Any = None,
    fixed: str | None = None,
    method: str = "ekf",
) -> NoiseFit:
    """Find the noise variances under which the measurements are most likely.

    The arguments are those of :func:`ekf`, and the covariances are the starting guess. Each state
    and output whose variance is not zero gets a factor of its own; correlations stay as given.

    Parameters
    ----------
    fixed
        ``"process"`` or ``"measurement"``, if that noise is known.
    method
        ``"ekf"`` or ``"ukf"``, the filter that computes the likelihood.

    Examples
    --------
    >>> import sympy as sp
    >>> x = sp.Symbol("x")
    >>> constant, y = Model.discrete({x: x}), [1, 2, 6]
    >>> noise = fit_noise(constant, y, x0=0, P0=1e16, process_cov=0, measurement_cov=1)
    >>> noise.measurement_cov.round(3)
    array([[7.]])
    """
    log = read_log(require_model(model), y, u, t)
    given = read_assumptions(model, log.y, x0, P0, process_cov, process_density, measurement_cov)
    n = len(model.states)
    guess = np.concatenate([_variances(_square(r)) for r in (given.process, given.measurement)])
    free = guess > 0
    if fixed is not None:
        known = as_choice(fixed, "fixed", {"process": slice(n), "measurement": slice(n, None)})
        free[known] = False
    if not free.any():
        raise ValueError("there is no variance to fit; give a positive guess for each unknown one")
    if np.isnan(log.y).all():
        raise ValueError("y holds no measurements, only NaN")

    def roots(factors: Array) -> tuple[Array, Array]:
        scale = np.ones(len(free))
        scale[free] = np.sqrt(factors)
        return given.process * scale[:n], given.measurement * scale[n:]

    def evaluate(factors: Array) -> Estimate:
        process, measurement = roots(factors)
        noise = given._replace(process=process, measurement=measurement)
        return run(model, log, begin(model, noise, method))

    factors, estimate, jacobian, failure = _score(evaluate, free.sum())
    errors = np.zeros(len(free))
    errors[free] = _standard_errors(jacobian) * guess[free]
    process, measurement = map(_square, roots(factors))
    fit = NoiseFit(
        None if given.density else process,
        process if given.density else None,
        measurement,
        Named({x: float(errors[i]) for i, x in enumerate(model.state_names) if free[i]}),
        Named({h: float(errors[i]) for i, h in enumerate(model.output_names, n) if free[i]}),
        estimate,
    )
    if failure:
        raise ConvergenceError(failure, fit)
    return fit


def _score(evaluate: Callable[[Array], Estimate], size: int) -> tuple[Array, Estimate, Array, str]:
    """Fisher's scoring method, whose steps solve least-squares problems.

    It works on the variances and not on their logarithms, so a guess that is far too small is no
    plateau, and a variance can end at zero.
    """
    from scipy.optimize import nnls

    factors, probes = np.ones(size), np.full(size, _PROBE)
    best = evaluate(factors)
    seen = ~np.isnan(best.standardized)
    for step in progress(range(_MAX_STEPS), "fitting the noise"):
        jacobian = np.column_stack(
            [_slope(evaluate, factors, best, seen, probes, j) for j in range(size)]
        )
        z, lengths = best.standardized[seen], np.linalg.norm(jacobian, axis=0)
        if lengths.max() > 1e100:
            return factors, best, jacobian, f"the likelihood rises without limit. {_ADVICE}"
        residuals, moves = np.concatenate([z, (1 - z * z) / math.sqrt(2)]), lengths > 0
        target = factors.copy()
        if moves.any():
            scaled = jacobian[:, moves] / lengths[moves]
            target[moves] = nnls(scaled, jacobian @ factors - residuals)[0] / lengths[moves]
        change = jacobian @ (target - factors)
        distance = np.linalg.norm(change)
        if distance < _TOLERANCE:
            return factors, best, jacobian, ""
        better = _climb(evaluate, factors, best, target, float(-residuals @ change))
        if better is None:
            stuck = f"at step {step} the search is stuck short of a maximum. {_ADVICE}"
            return factors, best, jacobian, stuck if distance > 100 * _TOLERANCE else ""
        factors, best = better
    rising = f"the likelihood still rises after {_MAX_STEPS} steps. {_ADVICE}"
    return factors, best, jacobian, rising


def _climb(
    evaluate: Callable[[Array], Estimate],
    factors: Array,
    base: Estimate,
    target: Array,
    slope: float,
) -> tuple[Array, Estimate] | None:
    """A more likely point on the way to ``target``, along which the likelihood has this slope."""

    def attempt(share: float) -> tuple[float, Any]:
        trial = np.maximum((1 - share) * factors + share * target, 0.0)
        try:
            estimate = evaluate(trial)
        except ConvergenceError:
            return -math.inf, None
        # A measurement that has become certain drops out of the likelihood.
        lost = np.isnan(estimate.standardized).sum() > np.isnan(base.standardized).sum()
        return -math.inf if lost else estimate.log_likelihood - base.log_likelihood, (
            trial,
            estimate,
        )

    for share in (1.0, 0.99, *0.5 ** np.arange(1, 20)):
        gain, point = attempt(share)
        if gain > 0:
            # Few samples can curve the likelihood very differently from Fisher's expectation.
            top = 0.5 / max(1 - gain / (slope * share), 0.05)  # of a parabola, in such steps
            more, other = attempt(top * share) if abs(top - 1) > 0.2 else (gain, point)
            return other if more > gain else point
    return None


def _slope(
    evaluate: Callable[[Array], Estimate],
    factors: Array,
    base: Estimate,
    seen: Any,
    probes: Array,
    j: int,
) -> Array:
    """How factor j moves the innovations and the logarithms of their deviations.

    The products of these columns are the Fisher information. ``probes[j]`` adapts to the scale.
    """
    deviations = base._innovation_roots.diagonal(axis1=1, axis2=2)[seen]

    def change(size: float) -> Array:
        other = evaluate(factors + size * (np.arange(len(factors)) == j))
        ratio = other._innovation_roots.diagonal(axis1=1, axis2=2)[seen] / deviations
        moved = other.standardized[seen] * ratio - base.standardized[seen]
        return np.concatenate([moved, math.sqrt(2) * np.log(ratio)])

    size = probes[j]
    for _ in range(10):
        near = change(size)
        length = float(np.linalg.norm(near))
        if 0.1 < length / _PROBE < 10:
            probes[j] = size * _PROBE / length
            return (4 * near - change(2 * size)) / (2 * size)
        size *= _PROBE / max(length, 1e-9)
    return np.zeros(len(near))


def _standard_errors(jacobian: Array) -> Array:
    """The inverse length of what the other columns do not explain of each."""
    lengths = np.linalg.norm(jacobian, axis=0)
    factor: Any = np.linalg.qr(jacobian / np.where(lengths > 0, lengths, 1.0), mode="r")
    errors = np.full(len(lengths), math.inf)
    for j, own in enumerate(factor.T):
        others = np.delete(factor, j, axis=1)
        unexplained = np.linalg.norm(own - others @ np.linalg.lstsq(others, own, rcond=1e-5)[0])
        if unexplained > 1e-4:
            errors[j] = 1 / (unexplained * lengths[j])
    return errors


def _square(roots: Array) -> Array:
    covariances = roots.transpose(0, 2, 1) @ roots
    return covariances[0] if len(roots) == 1 else covariances


def _variances(cov: Any) -> Array:
    """The diagonal, or its mean over the samples."""
    diagonals = np.atleast_2d(cov.diagonal(axis1=-2, axis2=-1))
    return diagonals.sum(axis=0) / max(len(diagonals), 1)
