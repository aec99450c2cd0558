"""The backward loop that fitted value iteration and fitted Q iteration share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lecfa.approximation.features import Features
from lecfa.approximation.network import Network
from lecfa.arrays import Array, as_nonnegative, require_memory
from lecfa.control.learners import EXACT, learner, rms
from lecfa.control.minimum import Inputs, Objective
from lecfa.control.policy import Policy
from lecfa.errors import ConvergenceError
from lecfa.progress import progress

SETTLED = 2e-3  # of the values, where the fits are no more accurate than that
MAX_ITERATIONS = 10**5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedPolicy(Policy):
    """A policy from fitted iteration.

    Attributes
    ----------
    fits
        The fitted V or Q of each stage, or just one for a stationary policy. Each has ``predict``,
        and with :class:`Features`, ``weights``.
    """

    fits: Sequence[Any]
    inputs: Inputs
    is_quadratic: Sequence[bool]

    @abstractmethod
    def _objective(self, x: Array, k: int) -> Objective:
        """Q_k at these states, as a function of the input."""

    def _q(self, x: Array, u: Array, k: int) -> Array:
        return self._objective(x, k)(np.arange(len(x)), u)

    def _minimise(self, x: Array, k: int, q: Objective | None = None) -> tuple[Array, Array]:
        u, values = self.inputs.minimise(q or self._objective(x, k), len(x), self.is_quadratic[k])
        if not np.isfinite(values).all():
            raise NoMinimumError(
                f"{self._when(k)}, the fitted Q has no minimum over the input at x = "
                f"{x[~np.isfinite(values)][0]}: it does not curve upwards. Give bounds, or use "
                "more samples or other features",
                self,
            )
        return u, values

    def _doubt(self) -> str | None:
        """A second opinion on values that look impossible: evidence, or None if they are true."""
        return ""

    def _fit(self, k: int) -> Any:
        if self.fits[k] is None:
            raise ValueError(f"stage {k} has no fit, since the iteration stopped before it")
        return self.fits[k]

    def _when(self, k: int) -> str:
        return f"at stage {k}" if self.horizon else f"at iteration {len(self.residuals)}"


class NoMinimumError(ConvergenceError, ValueError):
    """The samples gave a Q that falls without end."""


@dataclass(frozen=True)
class Backup:
    """For each sample of a stage, the ``costs`` paid now and the ``promises`` for later."""

    points: Array
    costs: Array
    promises: Array
    may_end: bool = False


@dataclass
class _Range:
    """The least and the most that a sum of costs like the sampled ones can be."""

    low: float
    high: float

    @classmethod
    def of(cls, costs: Array) -> "_Range":
        # Samples come near the least cost but miss it, by about as much as the lowest ones differ.
        lowest = np.partition(costs, min(30, len(costs) - 1))[:31]
        return cls(0.0 if lowest.min() >= 0 else 2 * lowest.min() - lowest.max(), costs.max())

    def before(self, backup: Backup, discount: float) -> "_Range":
        now, high = _Range.of(backup.costs), max(self.high, 0) if backup.may_end else self.high
        return _Range(now.low + discount * self.low, now.high + discount * high)

    def is_far_from(self, values: Array) -> bool:
        return rms(values - values.clip(self.low, self.high)) > max(-self.low, abs(self.high))


class _Settling:
    """Watches the values of a discounted iteration, which remembers a ``window`` of steps."""

    def __init__(self, discount: float) -> None:
        self.window, self.count = max(10, round(1 / (1 - discount))), 0
        self.last: Any = math.inf
        self.at_last_window: Any = math.inf

    def stages(self) -> Iterator[int]:
        while self.count < np.clip(40 * self.window, 1000, MAX_ITERATIONS):
            self.count += 1
            yield 0

    @property
    def ends_window(self) -> bool:
        return self.count % self.window == 0

    def is_done(self, values: Array, residual: float) -> bool:
        change, size, self.last = rms(values - self.last), rms(values), values
        tolerance = min(residual, SETTLED * size)
        if change <= max(tolerance / self.window, 1e-3 * EXACT * size):
            return True
        if not self.ends_window:
            return False
        drift, self.at_last_window = rms(values - self.at_last_window), values
        # Inexact fits may jitter for ever. They are done when a window goes no further than a step,
        # or, once the start is long forgotten, than the fit's own error.
        jitter = max(2 * change, residual if self.count >= 6 * self.window else 0)
        return drift <= max(tolerance, jitter if jitter < 0.2 * size else 0)


def iterate(
    policy: FittedPolicy,
    approximators: Sequence[Any],
    names: tuple[str, ...],
    back_up: Callable[[Any, int], Backup],
    ridge: float | None,
    floor: bool,
) -> Any:
    """Fit each stage to its costs plus what the next stage promises (``fvi-fit``, ``fqi-fit``).

    ``back_up(policy, k)`` uses the fits so far, and gives points whose columns have ``names``.
    """
    ridge = None if ridge is None else as_nonnegative(ridge, "ridge")
    horizon, discount, fits = policy.horizon, policy.discount, [None] * len(approximators)
    settling = _Settling(0 if horizon else discount)
    policy = replace(policy, fits=fits, residuals=np.full(horizon or 0, math.inf))
    fit, prepared, possible, is_exact, has_strayed = None, None, None, True, False
    stages = range(horizon)[::-1] if horizon else settling.stages()
    for k in progress(stages, "fitted iteration"):
        backup = back_up(policy, k)
        possible = possible or _Range.of(backup.promises)
        # A minimum seeks out the places where a fit is too low, so promises get a floor.
        promises = np.maximum(backup.promises, possible.low if floor and not is_exact else -np.inf)
        targets, possible = backup.costs + discount * promises, possible.before(backup, discount)
        if np.abs(targets).max() > 1e100:
            raise _diverged(policy, f"{policy._when(k)}, the values overflow")
        try:
            if prepared != (id(approximators[k]), id(backup.points)):
                learn = learner(approximators[k], backup.points, names, policy.input_names, ridge)
                prepared = id(approximators[k]), id(backup.points)
            fit, errors = learn(targets, fit)
        except ValueError as error:
            raise ValueError(f"{policy._when(k)}, {error}") from error
        fits[k], residual, values = fit, rms(errors), targets - errors
        if horizon:
            policy.residuals[k] = residual
        else:
            policy = replace(policy, residuals=np.append(policy.residuals, residual))
        is_exact &= residual <= EXACT * rms(targets)
        has_strayed |= not is_exact and possible.is_far_from(values)
        is_done = k == 0 if horizon else settling.is_done(values, residual)
        if has_strayed and (is_done or (not horizon and settling.ends_window)):
            _require_true(policy, k, values, possible)
        if is_done:
            return replace(policy, fits=tuple(fits))
    raise _diverged(policy, f"after {settling.count} iterations, the values still change")


def read_approximators(approximator: Any, horizon: int | None) -> list[Any]:
    """An approximator for each stage."""
    require_memory(4 * (horizon or 1), f"a horizon of {horizon or 1:,}")
    is_list = isinstance(approximator, list | tuple)
    if is_list and len(approximator) != horizon:
        raise ValueError(
            f"approximator is a list of {len(approximator)}, but the horizon is {horizon}; give "
            "one approximator, or one for each stage"
        )
    for each in approximator if is_list else [approximator]:
        is_regressor = hasattr(each, "fit") and hasattr(each, "predict")
        if isinstance(each, type) or not (is_regressor or isinstance(each, Features | Network)):
            raise TypeError(
                f"approximator must be Features, a Network or a scikit-learn regressor: {each!r}"
            )
    return list(approximator) if is_list else [approximator] * (horizon or 1)


def are_quadratic(approximators: Sequence[Any], names: Sequence[str]) -> list[bool]:
    """For each stage, whether its fits are at most quadratic in these variables."""
    distinct = {id(each): each for each in approximators}.items()
    known = {i: isinstance(a, Features) and a.degrees(names).max() <= 2 for i, a in distinct}
    return [known[id(each)] for each in approximators]


def _require_true(policy: FittedPolicy, k: int, values: Array, possible: _Range) -> None:
    if (evidence := policy._doubt()) is not None:
        raise _diverged(
            policy,
            f"{policy._when(k)}, the fit has left the range that the sampled costs can produce. It "
            f"ends between {values.min():.4g} and {values.max():.4g}, where they allow "
            f"{possible.low:.4g} to {possible.high:.4g}{evidence}",
        )


def _diverged(policy: FittedPolicy, reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"the iteration diverged: {reason}. Sample the states that the system moves to, use "
        "features that can follow the values, or lower the discount",
        policy,
    )
