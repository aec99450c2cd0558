"""The result of a least-squares fit, and its report."""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from lecfa.approximation.least_squares import Path, Point, Solver
from lecfa.approximation.report import Report, report_table
from lecfa.approximation.uncertainty import Directions
from lecfa.arrays import Array
from lecfa.symbolic.names import Named, quoted


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Report):
    """Fitted parameters and their uncertainty. Printing it gives a report.

    Attributes
    ----------
    params, stderr
        The estimates and their standard errors, by name or by symbol.
    covariance
        Shape (p, p), in the order of ``guess``. Infinite where the data cannot tell.
    rss
        The sum of squared residuals, each divided by its ``sigma`` where that was given.
    dof
        The number of measurements, less the number of parameters that they determine.
    noise
        The estimated standard deviation of a measurement, or None if ``sigma`` was given.
    unidentifiable, at_bounds
        The names of parameters that the data cannot tell apart, and of those on a bound.
    path
        The solver's ``iterates``, shape (k + 1, p), and their ``costs``.
    """

    params: Named
    stderr: Named
    covariance: Array
    rss: float
    dof: int
    noise: float | None
    unidentifiable: tuple[str, ...]
    at_bounds: tuple[str, ...]
    path: Path
    _directions: Directions = field(kw_only=True)

    @property
    def correlation(self) -> Array:
        """The correlations between the estimates; zero beside an unidentifiable one."""
        shape = self._directions.covariance(1.0)
        shape[np.isinf(shape)] = 0.0
        np.fill_diagonal(shape, np.where(shape.diagonal() > 0, shape.diagonal(), 1.0))
        deviations = np.sqrt(shape.diagonal())
        return shape / np.outer(deviations, deviations)

    def __repr__(self) -> str:
        rows = zip(self.params, self.params.values(), self.stderr.values(), strict=True)
        table = report_table(("parameter", "estimate", "standard error"), rows)
        return "\n".join([*table, "", *self._remarks()])

    def _remarks(self) -> list[str]:
        weighted = "Weighted residual" if self.noise is None else "Residual"
        remarks = [f"{weighted} sum of squares {self.rss:.6g} on {self.dof} degrees of freedom."]
        if self.noise == math.inf:
            remarks.append("No measurements are left to estimate the noise from; give sigma.")
        elif self.noise is not None:
            remarks.append(f"Estimated standard deviation of the noise: {self.noise:.4g}.")
        if self.unidentifiable:
            remarks.append(
                f"The data do not determine {quoted(self.unidentifiable)}: other values fit "
                "equally well."
            )
        if self.at_bounds:
            remarks.append(f"On a bound, which standard errors ignore: {quoted(self.at_bounds)}.")
        names, correlation = list(self.params), np.triu(self.correlation, 1)
        i, j = np.unravel_index(np.abs(correlation).argmax(), correlation.shape)
        if abs(correlation[i, j]) > 0.5:
            pair = f"{names[i]!r} and {names[j]!r}"
            remarks.append(f"Strongest correlation: {correlation[i, j]:+.3f}, between {pair}.")
        return remarks


def summarize(
    solver: Solver,
    end: Point,
    count: int,
    weighted: bool,
    rss: float | None = None,
    noise: float | None = None,
) -> dict[str, Any]:
    """The fields of a :class:`Fit` at the minimum ``end``, from ``count`` measurements.

    ``weighted`` says that they had a sigma. A robust loss brings its own ``rss`` and ``noise``.
    """
    names, directions = solver.names, Directions.from_factor(end.factor)
    dof = count - len(directions.seen)
    rss = 2 * end.cost if rss is None else rss
    if not weighted and (noise is None or dof == 0):
        noise = math.sqrt(rss / dof) if dof else math.inf
    covariance = directions.covariance(1.0 if noise is None else noise**2)
    unseen: Any = directions.unseen.any(axis=0).tolist() if len(directions.unseen) else ()
    estimates = end.theta.tolist()
    limits = zip(names, estimates, *solver.limits.tolist(), strict=True)
    return {
        "params": Named(zip(names, estimates, strict=True)),
        "stderr": Named(zip(names, np.sqrt(covariance.diagonal()).tolist(), strict=True)),
        "covariance": covariance,
        "rss": rss,
        "dof": dof,
        "noise": noise,
        "unidentifiable": tuple(compress(names, unseen)),
        "at_bounds": tuple(name for name, value, *ends in limits if value in ends),
        "path": solver.path,
        "_directions": directions,
    }
