"""Slopes by differences, for a model with jumps.

A parameter can move the moment of a jump, as friction moves the moment at which a block stops.
The exact slopes of the rates know nothing of that, but two simulations side by side do.
"""

import math
from collections.abc import Sequence

import numpy as np

from lecfa.approximation.uncertainty import Directions
from lecfa.arrays import Array
from lecfa.estimation.experiments import Run

# A probe moves the outputs by this share of their spread, which balances the error of a secant
# against that of a simulation.
_SHARE = 2e-3
# The relative error of such a secant: what is usual where nothing jumps, and the worst.
_AGREED, _BLUR = 1e-3, 1e-2


class Secants:
    """The runs' least-squares problem, with probes that are sized at ``theta``."""

    def __init__(self, runs: Sequence[Run], limits: Array, spread: float, theta: Array) -> None:
        self.runs, self.limits = runs, limits
        self.probes = _SHARE * np.where(theta, np.abs(theta), 1.0)
        for j in range(len(theta)):
            for attempt in range(8):
                ratio = np.linalg.norm(self._slope(theta, j)) * self.probes[j] / (_SHARE * spread)
                if 1 / 3 < ratio < 3 or (attempt and ratio == 0):
                    break
                self.probes[j] /= max(ratio, 0.1) if ratio < math.inf else 10

    def linearize(self, theta: Array) -> tuple[float, Array]:
        """The cost, and the factor of [D e]. The runs are left at ``theta``."""
        slopes = [self._slope(theta, j) for j in range(len(theta))]
        rows = np.vstack([np.column_stack([*slopes, self.errors(theta)]), np.zeros(len(theta) + 1)])
        cost = rows[:, -1] @ rows[:, -1] / 2 if np.isfinite(rows).all() else math.inf
        return cost, _triangle(rows)

    def errors(self, theta: Array) -> Array:
        return np.concatenate([run.errors_at(theta) for run in self.runs])

    def _slope(self, theta: Array, j: int) -> Array:
        ends = np.tile(theta, (2, 1))
        ends[:, j] = np.clip(theta[j] + self.probes[j] * np.array([-1, 1]), *self.limits[:, j])
        return (self.errors(ends[0]) - self.errors(ends[1])) / (ends[1, j] - ends[0, j] or 1.0)


def agree(secant: Array, exact: Array) -> bool:
    """Whether two factors have the same slopes, as far as secants can tell."""
    first, second = (factor[:, :-1].T @ factor[:, :-1] for factor in (secant, exact))
    lengths = np.sqrt(first.diagonal())
    return bool((np.abs(first - second) <= _AGREED * np.outer(lengths, lengths)).all())


def with_symmetries(secant: Array, exact: Array) -> Array:
    """The factor of the secants, with no slope in a direction that only their error shows.

    A direction that changes nothing is among those in which the exact slopes vanish.
    """
    lengths = np.linalg.norm(secant[:, :-1], axis=0)
    lengths[lengths == 0] = 1.0
    slopes, suspects = secant[:, :-1] / lengths, Directions.from_factor(exact).unseen * lengths
    suspects /= np.linalg.norm(suspects, axis=1, keepdims=True)
    _, sizes, mixes = np.linalg.svd(slopes @ suspects.T, full_matrices=False)
    unseen = np.where(np.abs(mixes) > _BLUR, mixes, 0)[sizes < _BLUR] @ suspects
    slopes -= slopes @ np.linalg.pinv(unseen) @ unseen
    return _triangle(np.column_stack([slopes * lengths, secant[:, -1]]))


def _triangle(rows: Array) -> Array:
    return np.ascontiguousarray(np.linalg.qr(rows, mode="r"))
