"""The result of a filter or a smoother, and the tests of whether to believe it."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from lecfa.approximation.report import Report, report_table
from lecfa.approximation.tables import read_points
from lecfa.arrays import Array, as_level
from lecfa.dynamics.model import Model
from lecfa.dynamics.stepping import wrapped
from lecfa.estimation.consistency import Consistency, check_innovations
from lecfa.symbolic.names import name_of, quoted


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Report):
    """The states of a model over a log, with their uncertainty. Printing it gives a report.

    ``estimate["x"]`` is the mean of the state x at each sample; its symbol works too.

    Attributes
    ----------
    mean, cov
        Shapes (T, n) and (T, n, n). Angles lie between -π and π.
    log_likelihood
        Of the measurements under the model, the prior and the noise.
    innovations
        Shape (T, outputs): each measurement less its prediction from the earlier samples, and
        NaN where it is missing.
    standardized
        The innovations, decorrelated and divided by their deviations. If the model and the noise
        are right, they are independent and standard normal. NaN where missing or certain.
    model, labels
        What was estimated, and the samples' times or pandas index.
    """

    mean: Array
    cov: Array
    log_likelihood: float
    innovations: Array
    standardized: Array
    _innovation_roots: Array
    model: Model
    labels: Any

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each state, shape (T, n)."""
        return np.sqrt(self.cov.diagonal(axis1=1, axis2=2))

    @cached_property
    def innovation_cov(self) -> Array:
        """The innovations' covariances, shape (T, outputs, outputs); NaN where they are missing."""
        roots = np.where(np.isnan(self.innovations)[:, None], np.nan, self._innovation_roots)
        return np.einsum("kij,kil->kjl", roots, roots)

    @property
    def nis(self) -> Array:
        """The normalised innovation squared, shape (T,). It averages the number of outputs seen."""
        squares = self.standardized**2
        return np.where(np.isnan(squares).all(axis=1), np.nan, np.nansum(squares, axis=1))

    @cached_property
    def consistency(self) -> Consistency:
        """Whether the innovations are as large, and as unpredictable, as the filter expects.

        Those are left out whose deviation is a hundred times the usual. They come from a wide
        prior, which is not meant to be right.
        """
        deviations = self._innovation_roots.diagonal(axis1=1, axis2=2)
        usual = [np.median(d[d > 0]) if d.any() else 0.0 for d in deviations.T]
        return check_innovations(np.where(deviations / 100 > usual, np.nan, self.standardized))

    def nees(self, states: Any) -> Array:
        """The normalised estimation error squared, shape (T,), given the true states.

        It averages n. Directions that the estimate holds to be certain are left out.
        """
        truth, _ = read_points(states, self.model.state_names, "states")
        if truth.shape != self.mean.shape:
            raise ValueError(f"states has {len(truth)} rows, but the estimate {len(self.mean)}")
        errors = wrapped(truth - self.mean, self.model.state_angles)
        scale = np.where(self.std > 0, self.std, np.inf)
        correlations, errors = self.cov / scale[:, None] / scale[:, :, None], errors / scale
        weights = np.linalg.pinv(correlations, rcond=1e-13, hermitian=True)
        return np.einsum("ki,kij,kj->k", errors, weights, errors)

    def __getitem__(self, state: Any) -> Array:
        return self.mean[:, self._column(state)]

    def interval(self, state: Any, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and the upper end of an interval for one state, at each sample."""
        margin = -NormalDist().inv_cdf((1 - as_level(level)) / 2) * self.std[:, self._column(state)]
        return self[state] - margin, self[state] + margin

    def to_frame(self) -> Any:
        """A pandas DataFrame with each state's mean, and then its deviation as ``<name>_std``."""
        import pandas as pd

        names = [*self.model.state_names, *(f"{name}_std" for name in self.model.state_names)]
        return pd.DataFrame(np.hstack([self.mean, self.std]), self.labels, names)

    def plot(self, states: Any = None, ax: Any = None, *, level: float = 0.95) -> Any:
        """Draw states with bands that hold them with probability ``level``.

        ``states`` is one name or symbol or a list, by default of all. ``ax`` is one Axes, or an
        array with one for each state, as it is by default. Returns what it drew on.
        """
        from lecfa.estimation.filter_plots import plot_estimate

        return plot_estimate(self, states, ax, level)

    def _column(self, state: Any) -> int:
        names = self.model.state_names
        if name_of(state) not in names:
            raise KeyError(f"there is no state {name_of(state)!r}, only {quoted(names)}")
        return names.index(name_of(state))

    def __repr__(self) -> str:
        if not len(self.mean):
            return "An estimate of no samples."
        rows = zip(self.model.state_names, self.mean[-1], self.std[-1], strict=True)
        table = report_table(("state", "last estimate", "standard deviation"), rows)
        summary = f"Log-likelihood {self.log_likelihood:.2f} over {len(self.mean):,} samples."
        return "\n".join([*table, "", summary, repr(self.consistency)])
