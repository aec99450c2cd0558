"""A fitted curve: predictions, bands and a plot."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from lecfa.approximation.fit import Fit
from lecfa.approximation.tables import read_points, shaped, spread_sigma
from lecfa.arrays import Array, as_level, require
from lecfa.symbolic.kernel import Kernel, compile_kernel
from lecfa.symbolic.names import name_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Curve:
    """A compiled model with the data to which it is fitted: x is (r, n), y and sigma (r, m)."""

    kernel: Kernel
    outputs: tuple[str, ...]
    is_vector: bool
    x: Array
    y: Array
    sigma: Array | None

    @cached_property
    def without_slopes(self) -> Kernel:
        return compile_kernel(
            self.kernel.expressions, self.kernel.variables, self.kernel.parameters
        )

    @cached_property
    def columns(self) -> list[str]:
        return [name_of(variable) for variable in self.kernel.variables]


@dataclass(frozen=True, repr=False, eq=False)
class CurveFit(Fit):
    """The result of :func:`fit_curve`: a :class:`Fit` that can also predict and plot."""

    _curve: Curve = field(kw_only=True)

    @property
    def expression(self) -> sp.Expr:
        """The model with the estimates in place of its parameters."""
        kernel = self._curve.kernel
        values = {symbol: sp.Float(self.params[symbol]) for symbol in kernel.parameters}
        fitted = [expression.xreplace(values) for expression in kernel.expressions]
        return sp.ImmutableMatrix(fitted) if self._curve.is_vector else fitted[0]

    @property
    def residuals(self) -> Array:
        """The measurements less the model, unweighted, with NaN where one is missing."""
        curve = self._curve
        errors = curve.y - curve.kernel(curve.x, list(self.params.values()))[0]
        return shaped(errors, curve.is_vector, False)

    def predict(self, data: Any) -> Array:
        """The model on each row of ``data``: shape (r,), or (r, m) for a list of outputs."""
        values, _, single = self._evaluate(data, self._curve.without_slopes)
        return shaped(values, self._curve.is_vector, single)

    def confidence_band(self, data: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Lower and upper limits that hold the true curve, at each row, with this probability."""
        return self._band(data, level, 0.0)

    def prediction_band(
        self, data: Any, level: float = 0.95, *, sigma: Any = None
    ) -> tuple[Array, Array]:
        """Lower and upper limits that hold a new measurement with this probability.

        ``sigma`` is that measurement's standard deviation. By default it is that of the fitted
        measurements, if each output has just one.
        """
        if sigma is None and self._curve.sigma is not None:
            known = np.ma.masked_where(np.isnan(self._curve.y), self._curve.sigma)
            sigma = known.max(axis=0, keepdims=True).filled(math.inf)
            if (known != sigma).any():
                raise ValueError("sigma differs from row to row; give it for the new rows too")
        return self._band(data, level, self.noise if sigma is None else sigma)

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """Draw the data, the curve and its confidence band, and return the axes.

        With more than one varying column, draw the measurements against the fitted values.
        """
        from lecfa import plotting

        curve = self._curve
        used = ~np.isnan(curve.y).all(axis=1)
        x, y = curve.x[used], curve.y[used]
        varying = np.flatnonzero(np.ptp(x, axis=0))
        if len(varying) != 1:
            return plotting.plot_agreement(ax, self._evaluate(x, curve.kernel)[0], y, curve.outputs)
        j = varying[0]
        grid = np.repeat(x[:1], 400, axis=0)
        grid[:, j] = np.linspace(x[:, j].min(), x[:, j].max(), len(grid))
        values, slopes = curve.kernel(grid, list(self.params.values()))
        margin = self._margin(slopes, level, 0.0)
        sigma = None if curve.sigma is None else curve.sigma[used]
        ax = plotting.plot_curves(ax, x[:, j], y, sigma, grid[:, j], values, margin, curve.outputs)
        ax.set_xlabel(plotting.literal(curve.columns[j]))
        return ax

    def _evaluate(self, data: Any, kernel: Kernel) -> tuple[Array, Array, bool]:
        points, single = read_points(data, self._curve.columns, "data")
        values, slopes = kernel(points, list(self.params.values()))
        require(np.isfinite(values), values, "the model on these data", "finite")
        return values, slopes, single

    def _band(self, data: Any, level: float, sigma: Any) -> tuple[Array, Array]:
        values, slopes, single = self._evaluate(data, self._curve.kernel)
        sigma = spread_sigma(sigma, values.shape)
        require(sigma >= 0, sigma, "sigma", "zero or more")
        margin = self._margin(slopes, level, sigma)
        axes = self._curve.is_vector, single
        return shaped(values - margin, *axes), shaped(values + margin, *axes)

    def _margin(self, slopes: Array, level: float, sigma: Any) -> Array:
        from scipy.special import ndtri, stdtrit

        tail = (1 + as_level(level)) / 2
        if self.noise == math.inf:
            return np.full(slopes.shape[:2], math.inf)
        variance = self._directions.spread(slopes)
        if self.noise is None:
            return ndtri(tail) * np.sqrt(variance + sigma**2)
        np.multiply(variance, self.noise**2, out=variance, where=np.isfinite(variance))
        return stdtrit(self.dof, tail) * np.sqrt(variance + sigma**2)
