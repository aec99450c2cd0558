"""The two routes to a fitted model, shooting and transcription, and the choice between them.

Transcription lets each step miss the next by process noise, so that the states can stay near the
data whatever the parameters are, and then shrinks that noise to nothing. For given parameters the
window solver finds the states. Both routes leave the parameters to the least-squares solver.
"""

import contextlib
import math
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from lecfa.approximation.least_squares import Point, Solver
from lecfa.arrays import Array
from lecfa.errors import ConvergenceError
from lecfa.estimation.experiments import Run
from lecfa.estimation.relaxation import Relaxation
from lecfa.estimation.secants import Secants, agree, with_symmetries
from lecfa.progress import progress

MAX_ITERATIONS = 2000
_ROUND, _STAGE = 40, 20  # iterations: between two choices of the substeps, and in a stage
# The process noise of each stage, as a share of the distance that a state moves in one step.
# The last is too small to break a symmetry that leaves parameters unidentifiable.
_SHARES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)
# The solver resolves the outputs to these multiples of rounding.
_ROUGH, _FINE = 1e11, 1e8


class Search:
    """The search for the least cost. Each route leaves the runs at the point that it returns.

    ``share`` is the present process noise, which is zero when shooting.
    """

    def __init__(
        self, runs: Sequence[Run], names: Sequence[str], limits: Array, most: int = MAX_ITERATIONS
    ) -> None:
        self.runs, self.most, self.count = runs, most, sum(run.count for run in runs)
        if not names:
            raise ValueError("guess is empty; give a starting value for each parameter to fit")
        if self.count < len(names):
            raise ValueError(
                f"y has {self.count} measurement(s), too few for {len(names)} unknown(s)"
            )
        self.norm = math.hypot(*(run.norm for run in runs))
        self.spread = math.hypot(*(run.spread for run in runs)) or self.norm
        self.solver = Solver(self._linearize, names, limits, self.norm, max_iterations=sys.maxsize)
        self.relaxations: list[Relaxation] = []
        self.most_substeps = 0
        self.secants: Secants | None = None

    def shooting(self, theta: Array) -> Point:
        """The minimum that shooting reaches from ``theta``."""
        return self._polish(self._attempt(theta, 0.0, self.most))

    def transcription(self, theta: Array) -> Point:
        """The minimum that transcription reaches from ``theta``."""
        *_, end = self._stages(theta)
        return self._polish(end)

    def either(self, theta: Array) -> Point:
        """Shoot, and shoot again from each stage of transcription until a result convinces."""
        best = self._attempt(theta, 0.0, _ROUND)
        if self._is_noise(best):
            return self._polish(best)
        for stage in self._stages(best.theta if self._is_close(best) else theta):
            shot = self._attempt(stage.theta, 0.0, _ROUND)
            better = shot.cost < 0.999 * best.cost
            if better and self._is_noise(shot):
                return self._polish(shot)
            if math.isclose(shot.cost, best.cost, rel_tol=1e-3) and self._is_close(shot):
                return self._polish(shot)
            best = shot if better else best
            if math.isclose(shot.cost, stage.cost, rel_tol=1e-3):  # the noise no longer matters
                break
        if stage.cost < 0.99 * best.cost:
            return self._polish(self._begin(stage.theta, _SHARES[-1]))
        return self.shooting(best.theta)

    def _stages(self, theta: Array) -> Iterator[Point]:
        """The rough minima as the process noise shrinks."""
        for run in self.runs:
            run.load(theta)
        self.relaxations = [Relaxation(run) for run in self.runs]
        for share in progress(_SHARES, "stages of transcription"):
            stage = self._attempt(theta, share, _STAGE)
            theta = stage.theta
            yield stage

    def _is_close(self, point: Point) -> bool:
        """Whether the outputs explain most of the variation in the measurements."""
        return 2 * point.cost < 0.1 * self.spread**2

    def _is_noise(self, point: Point) -> bool:
        """Whether the latest shot's errors are small, and have no frequency that stands out."""
        if not self._is_close(point) or 2 * point.cost < (1e-4 * self.spread) ** 2:
            return self._is_close(point)
        for run in self.runs:
            errors = run.errors() * run.record.weights
            errors[np.isnan(errors)] = 0.0
            peaks = np.abs(np.fft.rfft(errors, axis=0)).max(axis=0) ** 2
            # White noise passes this mark less than once in a hundred times.
            if (peaks > (5 + math.log(self.count)) * (errors**2).sum(axis=0)).any():
                return False
        return True

    def _attempt(self, theta: Array, share: float, iterations: int) -> Point:
        """A rough minimum, or the best point on the way to one.

        The substeps are few, and frozen so that the cost is smooth. The solver may then find a low
        cost in their error alone, so an accurate pass checks each round of its steps.
        """
        point, left, scale = self._begin(theta, share), min(iterations, self.most), 1 / 3
        if 0 < share < 1e-3:
            # An unstable system's initial state is now pinned so finely that, with any other
            # substeps, the cost would be mostly their difference.
            return self._rescale(self._descend(point, left).theta, 1)
        # A rate that the data do not show can grow without end, and the work with it.
        self.most_substeps = self.most_substeps or 20 * self._substeps() + 20_000
        while point.cost < math.inf and left > 0 and scale < 10:
            start = self._rescale(point.theta, scale) if self._substeps_are_free() else point
            rough, finished = self._descend(start, left), self.left >= 0
            end = self._begin(rough.theta, share)
            if self._substeps() > self.most_substeps:
                return self._begin(point.theta, share)
            point = end if end.cost <= point.cost else self._begin(point.theta, share)
            if not math.isclose(end.cost, rough.cost, rel_tol=0.1, abs_tol=1e-4 * self.spread**2):
                scale *= 4
            else:
                left = 0 if finished else left - _ROUND
        return point

    def _descend(self, start: Point, iterations: int) -> Point:
        """The best point that one round of the solver's steps meets."""
        with contextlib.suppress(ConvergenceError):
            if start.cost < math.inf:
                self._minimize(start, _ROUGH, min(iterations, _ROUND))
        return self.best

    def _polish(self, start: Point) -> Point:
        """Converge, and double the substeps until that no longer moves the minimum."""
        if any(run.may_jump for run in self.runs) and (end := self._across_jumps(start)):
            return end
        for doublings in range(9):
            if start.cost == math.inf:
                for run in self.runs:
                    run.simulate(start.theta, "at the guess")
                raise ConvergenceError("transcription found no states for the model", start.theta)
            end = self._minimize(start, _FINE, self.most)
            shift = math.sqrt(max(start.cost - end.cost, 0))
            # An error that shrinks slowly, as it does at a jump, is held to a looser limit.
            limit = 0.02 * math.sqrt(end.cost / self.count) + 1e-10 * 8**doublings * self.spread
            if not self._substeps_are_free() or (doublings and shift <= limit):
                return self._require_level(self._rescale(end.theta, 1))
            start = self._rescale(end.theta, 2)
        self.solver.fail(
            "the estimates change with every refinement of the integration. Some dynamics may be "
            "too fast for the data to show; bound their rates, or simplify the model"
        )

    def _across_jumps(self, start: Point) -> Point | None:
        """Converge by secants, if they show that the exact slopes miss something."""
        secants = Secants(self.runs, self.solver.limits, self.spread, start.theta)
        shot = Point(start.theta, *secants.linearize(start.theta))
        is_lost = not shot.cost < 2 * start.cost + 1e-2 * self.spread**2  # it is unstable
        if is_lost or agree(shot.factor, start.factor):
            return None
        self.secants = secants
        end, self.secants = self._minimize(shot, _ROUGH / 10, self.most), None
        exact = self._begin(end.theta, 0.0)
        return end._replace(factor=with_symmetries(end.factor, exact.factor))

    def _require_level(self, end: Point) -> Point:
        """Refuse a point where one free parameter alone promises to remove much of the cost."""
        slopes, errors = end.factor[:, :-1], end.factor[:, -1]
        gains = (errors @ slopes) ** 2 / (0.1 * end.cost + (1e-6 * self.spread) ** 2 or 1.0)
        free = (end.theta != self.solver.limits).all(axis=0)
        if (free & (gains > 2 * (slopes**2).sum(axis=0))).any():
            self.solver.fail("no step helps, although the cost still falls. Try another guess")
        return end

    def _begin(self, theta: Array, share: float) -> Point:
        """An accurate pass, in substeps that the model chooses."""
        self.share, self.most_slack = share, math.inf
        point = self._rescale(theta, 0)
        # Parameters that amplify the process noise would explain any data.
        self.most_slack = self.slack + math.log(2)
        return point

    def _rescale(self, theta: Array, scale: float) -> Point:
        """A pass in so many times the substeps. Its cost compares with no earlier one."""
        for run in self.runs if self._substeps_are_free() else ():
            run.record.substeps[:] = np.ceil(scale * run.record.substeps)
        self.best, self.left = Point(theta, math.inf, theta), 0
        return self.solver.evaluate(theta)

    def _substeps(self) -> int:
        return sum(int(np.maximum(run.record.substeps, 1).sum()) for run in self.runs)

    def _substeps_are_free(self) -> bool:
        return self.runs[0].model.substeps is None

    def _minimize(self, start: Point, precision: float, iterations: int) -> Point:
        self.solver.data_norm, self.left = self.norm + precision * self.spread, iterations - 1
        return self.solver.minimize(start, rough=precision == _ROUGH)

    def _linearize(self, theta: Array) -> tuple[float, Array]:
        if self.left < 0:
            self.solver.fail(
                "no minimum yet. Try another guess, add bounds or raise max_iterations"
            )
        self.left -= 1
        if self.secants:
            return self.secants.linearize(theta)
        factor, cost, self.slack = np.zeros((len(theta) + 1, len(theta) + 1)), 0.0, 0.0
        for i, run in enumerate(self.runs):
            run.load(theta)
            if self.share:
                part, slack = self.relaxations[i].add_to(factor, self.share)
                cost, self.slack = cost + part, self.slack + slack / self.count
            else:
                cost += run.shoot(factor)
        if self.slack > self.most_slack:
            return math.inf, factor
        if cost < self.best.cost:
            self.best = Point(theta, cost, factor)
            for relaxation in self.relaxations if self.share else ():
                relaxation.keep()
        return cost, factor
