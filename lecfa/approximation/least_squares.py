"""The one nonlinear least-squares solver.

A problem is a function from parameters to a cost and the triangular factor of [D e]: the model's
Jacobian beside its errors, both weighted. The solver never sees the data, so its memory does not
grow with them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from lecfa.approximation.trust_region import column_lengths, descent_direction, propose
from lecfa.approximation.uncertainty import Directions
from lecfa.arrays import Array, as_choice, as_count, as_positive
from lecfa.errors import ConvergenceError
from lecfa.symbolic.names import quoted
from lecfa.triangular import RANK_TOLERANCE

Linearize = Callable[[Array], tuple[float, Array]]


class Point(NamedTuple):
    """Parameters, with the cost and the factor there."""

    theta: Array
    cost: float
    factor: Array


@dataclass(frozen=True)
class Path:
    """The way a solver went: ``iterates``, shape (k + 1, p), from the guess on, and ``costs``."""

    iterates: Array
    costs: Array


@dataclass
class Solver:
    """Minimises a sum of squares between ``limits[0]`` and ``limits[1]``, and records its way.

    ``data_norm``, the length of the weighted data, tells it how much of a cost is rounding.
    Columns shorter than ``least_scale`` are damped alike, which suits parameters with one unit.
    """

    linearize: Linearize
    names: Sequence[str]
    limits: Array
    data_norm: float
    method: str = "levenberg-marquardt"
    step_size: Any = None
    max_iterations: int = 5000
    least_scale: float = 0.0
    _visited: list[tuple[Array, float]] = field(default_factory=list)
    _iterations: int = 0
    _noise: float = 0.0

    def __post_init__(self) -> None:
        self._run = as_choice(self.method, "method", _METHODS)
        self.max_iterations = as_count(self.max_iterations, "max_iterations", least=1)
        if (self.method == "gradient-descent") != (self.step_size is not None):
            raise ValueError("give step_size with method='gradient-descent', and with no other")
        if self.step_size is not None:
            self.step_size = as_positive(self.step_size, "step_size")

    @property
    def path(self) -> Path:
        iterates, costs = zip(*self._visited, strict=True)
        return Path(np.array(iterates), np.array(costs))

    def evaluate(self, theta: Array) -> Point:
        """Linearise at ``theta``. The cost is infinite where anything is undefined."""
        cost, factor = self.linearize(theta)
        # Any NaN or overflow in the Jacobian has spread to the last entry of the factor.
        return Point(theta, cost if math.isfinite(cost + factor[-1, -1]) else math.inf, factor)

    def minimize(self, start: Point, rough: bool = False) -> Point:
        """Return a local minimum, or raise ``ConvergenceError`` with the path so far.

        A ``rough`` search saves passes, and may take a minimum at zero for a plateau.
        """
        if not self._visited:
            self._accept(start)
        end, stationary = self._run(self, start)
        self._require_minimum(start, end, stationary, rough)
        return end

    def fail(self, reason: str) -> NoReturn:
        where = ", ".join(
            f"{name} = {value:.6g}"
            for name, value in zip(self.names[:12], self._visited[-1][0], strict=False)
        )
        message = f"{self.method} stopped at iteration {self._iterations} ({where}): {reason}"
        raise ConvergenceError(message, self.path)

    def _accept(self, point: Point) -> Point:
        self._visited.append(point[:2])
        return point

    def _try(self, theta: Array) -> Point:
        if self._iterations == self.max_iterations:
            self.fail("no minimum yet. Try another guess, add bounds or raise max_iterations")
        self._iterations += 1
        return self.evaluate(theta)

    def _finish(self, point: Point, theta: Array, predicted: float) -> Point:
        """Take a step too small to change the Jacobian, and so without another pass."""
        return self._accept(Point(theta, max(point.cost - predicted, 0.0), point.factor))

    def _fixed_steps(self, point: Point) -> tuple[Point, bool]:
        """Gradient descent (``gd-step``) or Gauss-Newton (``gn-step``), with no safeguard."""
        scale = np.zeros(len(point.theta))
        while True:
            theta, _, predicted, self._noise, _, _ = propose(
                point.factor, point.theta, self.limits, scale, math.inf, self.data_norm
            )
            if predicted <= 1e-4 * self._noise:
                return self._finish(point, theta, predicted), True
            if self.step_size is not None:
                downhill = descent_direction(point.factor)
                theta = np.clip(point.theta + self.step_size * downhill, *self.limits)
            point = self._try(theta)
            if point.cost == math.inf:
                self.fail("the steps diverged. Take shorter ones, as levenberg-marquardt does")
            self._accept(point)

    def _levenberg_marquardt(self, point: Point) -> tuple[Point, bool]:
        point, stationary = self._descend(self._rescale(point), self.limits)
        # The linear model fails on a kink, or when old scales have gone stale. Start afresh,
        # then with each parameter held in turn, so that the others can slide along the kink.
        # Then move each alone, in case several with slopes of rounding size spoil every step.
        while not stationary:
            before = point.cost
            singles = np.eye(len(point.theta), dtype=bool)
            for held in [*singles, *~singles] if len(singles) > 2 else singles:
                point, _ = self._descend(point, np.where(held, point.theta, self.limits))
            point, stationary = self._descend(point, self.limits)
            if before - point.cost <= 1e-10 * before + self._noise:
                break
        return point, stationary

    def _descend(self, point: Point, limits: Array) -> tuple[Point, bool]:
        """Take trust-region steps until the Gauss-Newton step vanishes (True) or none helps."""
        lengths = column_lengths(point.factor)
        scale = np.maximum(lengths[:-1], self.least_scale)
        radius = max(math.hypot(*(scale * point.theta).tolist()), 1e-3 * lengths[-1])
        if not any(point.theta.tolist()):
            radius = math.inf
        unseen = math.inf
        while True:
            theta, length, predicted, noise, damped, last = propose(
                point.factor, point.theta, limits, scale, radius, self.data_norm
            )
            self._noise = noise
            if last:
                return self._finish(point, theta, predicted), True
            if not predicted > noise:
                # The cost is flat to rounding, but undamped steps gain digits while they shrink.
                if damped or not predicted < unseen:
                    return point, not damped
                trial, unseen = self._try(theta), predicted
                if trial.cost > point.cost + 100 * noise:
                    return point, False
                point = self._accept(trial)
                continue
            trial = self._try(theta)
            gain = (point.cost - trial.cost) / predicted
            if gain < 0.25:
                radius = min(radius, length) * (0.5 if gain > 0 else 0.25)
            elif gain > 0.75:
                radius = max(radius, 2 * length)
            if gain > 1e-4:
                point = self._accept(trial)

    def _rescale(self, point: Point) -> Point:
        """Where the model is far too small, first fit the parameters that enter linearly.

        The others would be driven to extremes, to make up for an amplitude in the wrong units.
        """
        lengths = column_lengths(point.factor)
        if not 0 < lengths[:-1] @ np.abs(point.theta) < 0.01 * lengths[-1]:
            return point
        limits, downhill = np.tile(point.theta, (2, 1)), descent_direction(point.factor)
        for j in np.flatnonzero(lengths[:-1]):
            theta = point.theta.copy()
            theta[j] = np.clip(theta[j] + downhill[j] / lengths[j] ** 2, *self.limits[:, j])
            if math.isclose(column_lengths(self._try(theta).factor)[j], lengths[j]):
                limits[:, j] = self.limits[:, j]
        return self._descend(point, limits)[0]

    def _require_minimum(self, start: Point, end: Point, stationary: bool, rough: bool) -> None:
        """Where derivatives cannot vouch for a minimum, see that the cost rises on both sides."""
        before, after = np.abs(start.theta), np.abs(end.theta)
        grown = after > 10 * before
        if stationary and all(end.factor.diagonal()[:-1].tolist()):
            if not any(grown.tolist()):
                return
            doubtful = grown & (column_lengths(end.factor)[:-1] * after < 1e-8 * self.data_norm)
        else:
            doubtful = np.ones(len(after), bool)
        if (end.theta == self.limits).any() or end.cost <= self._noise:
            # A term switched off by a zero amplitude leaves its shape undetermined.
            doubtful &= (
                grown | (end.theta == start.theta) | (column_lengths(start.factor)[:-1] == 0)
            )
        flat = _runaways(start, end, 1 / RANK_TOLERANCE if stationary else 1e6)
        for j in np.flatnonzero(doubtful & ~flat).tolist():
            probes = self._either_side(end, j, 0.1 * (max(before[j], after[j]) or 1.0))
            level = any(probe.cost <= end.cost + self._noise for probe in probes)
            flat[j] = level and (rough or not self._is_in_a_bowl(end, j))
        if flat.any():
            self.fail(
                f"the cost has no minimum here in {quoted(compress(self.names, flat))}; the model "
                "hardly responds. Start where the model overlaps the data, add bounds, or "
                "simplify the model"
            )

    def _is_in_a_bowl(self, end: Point, j: int) -> bool:
        """Whether the cost rises as its slopes say. A share of a value near zero shows nothing."""
        length, rise = column_lengths(end.factor)[j], 1e4 * self._noise
        probes = self._either_side(end, j, math.sqrt(2 * rise) / length) if length else []
        return bool(probes) and all(rise / 1e3 < each.cost - end.cost < 2 * rise for each in probes)

    def _either_side(self, end: Point, j: int, reach: float) -> list[Point]:
        """The points at which one parameter has moved this far, or to its bounds."""
        values = np.clip(end.theta[j] + np.array([-reach, reach]), *self.limits[:, j])
        moving = np.arange(len(end.theta)) == j
        return [self.evaluate(np.where(moving, v, end.theta)) for v in values if v != end.theta[j]]


def _runaways(start: Point, end: Point, limit: float) -> NDArray[np.bool_]:
    """The parameters that left together along a valley whose floor falls without end."""
    first, last = (_entanglement(point.factor) for point in (start, end))
    # A valley that was level from the start is a symmetry, unless no choice of units explains it.
    growth = np.where(first < 1e6, 1e3, 1e30)
    return (last > limit) & (np.abs(end.theta) > growth * np.abs(start.theta)) & (start.theta != 0)


def _entanglement(factor: Array) -> Array:
    """How many times each standard error exceeds what it would be with the others known."""
    lengths = column_lengths(factor)[:-1]
    variances = Directions.from_factor(factor).covariance(1.0).diagonal()
    return np.sqrt(variances) * np.where(lengths > 0, lengths, 1.0)


_METHODS = {
    "levenberg-marquardt": Solver._levenberg_marquardt,
    "gauss-newton": Solver._fixed_steps,
    "gradient-descent": Solver._fixed_steps,
}
