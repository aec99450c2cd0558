"""One run of a controlled system, with the first and second derivatives of its cost.

On an unstable system a small change to an early input ruins everything after it. So each run is
made under a feedback that holds the state near an earlier one: u = v - K (x - earlier x). That
changes the unknowns from the inputs u to the offsets v, and does not change the minimum.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lecfa.approximation.adjoint import adjoint_gradient
from lecfa.arrays import Array, require_memory
from lecfa.compiled import jit_in_place, jit_inner
from lecfa.control.problem import ControlProblem
from lecfa.dynamics.stepping import Stepper, advance_by, wrap
from lecfa.symbolic.kernel import call_kernel

_PROBE = 1e-7  # of a variable's scale: the difference of slopes that gives a curvature


@dataclass(frozen=True)
class Course:
    """What all runs share. ``weights`` holds each stage's discount.

    ``substeps`` has a count for each step, or zeros for as many as accuracy needs. ``scales``
    stands in for the size of a state or an input that is zero throughout a run.
    """

    problem: ControlProblem
    x0: Array
    weights: Array
    substeps: NDArray[np.int64]
    stepper: Stepper
    kernels: tuple[int, int]  # of the stage cost and the terminal cost, with their slopes
    scales: Array | float

    @classmethod
    def of(cls, problem: ControlProblem, x0: Array, stages: int, scales: Any = 1.0) -> "Course":
        n, m = len(x0), len(problem.input_names)
        require_memory(stages * 10 * (n + m + 1) ** 2, f"a horizon of {stages:,}")
        weights = np.maximum(problem.discount ** np.arange(stages + 1.0), 1e-100)
        stage, end = (problem.kernel(c, True) for c in (problem.stage_cost, problem.terminal_cost))
        stepper = problem.model.stepper(slopes=True, by=problem.input_names)
        substeps = np.full(stages, stepper.substeps, np.int64)
        return cls(problem, x0, weights, substeps, stepper, (stage.address, end.address), scales)


class Shot:
    """A run under the feedback ``gains`` about the states ``reference``.

    ``points`` has a row (x, u, t) for each stage. The ``cost`` is infinite if the run failed, at
    the stage ``reached``. If ``pinned``, each stage starts from the reference, not from the last.
    """

    def __init__(
        self, course: Course, offsets: Array, gains: Array, reference: Array, pinned: bool = False
    ) -> None:
        problem, (stages, m, n) = course.problem, gains.shape
        self.course, self.gains, self.points = course, gains, np.zeros((stages + 1, n + m + 1))
        self.states, self.inputs = self.points[:, :n], self.points[:-1, n:-1]
        self.costs, self.slopes = np.empty(stages + 1), np.empty((stages + 1, n + m))
        self.jacobians, self.unclipped = np.empty((stages, n, n + m)), np.empty((stages, m))
        self.states[0] = course.x0
        self.substeps = course.substeps.copy()
        self.reached = _forward(
            course.stepper,
            (*course.kernels, problem.wraps, problem.dt, problem.lower, problem.upper),
            (np.ascontiguousarray(offsets), gains, np.ascontiguousarray(reference), pinned),
            (self.points, self.unclipped, self.jacobians, self.costs, self.slopes, self.substeps),
        )
        self.cost = float(course.weights @ self.costs) if self.reached > stages else math.inf

    def again(self, course: Course, offsets: Array | None = None) -> "Shot":
        """A run that this one's feedback holds near it, by default with the same inputs."""
        return Shot(course, self.inputs if offsets is None else offsets, self.gains, self.states)

    def adjoint(self) -> tuple[Array, Array]:
        """The backward pass: the costates, and the gradient of the cost by the offsets."""
        n, slopes = len(self.course.x0), self.course.weights[:, None] * self.slopes
        A, B = self.jacobians[..., :n], self.jacobians[..., n:] * self.unclipped[:, None]
        by_input = slopes[:-1, n:] * self.unclipped
        slopes[:-1, :n] -= (by_input[:, None] @ self.gains)[:, 0]
        return adjoint_gradient(A - B @ self.gains, B, slopes[:, :n], by_input)

    @cached_property
    def sizes(self) -> Array:
        """How large each state and input is. A state is as large as the terms that make it up."""
        problem, n = self.course.problem, len(self.course.x0)
        sizes, widths = np.abs(self.points[:, :-1]).max(axis=0), problem.upper - problem.lower
        sizes[n:] = np.where(widths < math.inf, widths, sizes[n:])
        sizes[:n] = np.maximum(sizes[:n], np.abs(self.jacobians).max(axis=0) @ sizes)
        return np.where((sizes > 1e-100) & (sizes < 1e100), sizes, 0.0)

    @cached_property
    def scales(self) -> Array:
        return np.where(self.sizes, self.sizes, self.course.scales)

    def curvatures(self, costates: Array) -> Array:
        """Each stage's Hessian, by (x, u), of its cost plus the next costate times its step."""
        course, n, size = self.course, len(self.course.x0), len(self.scales)
        hessians = np.zeros((len(self.points), size, size))
        # Curvatures only guide the steps, so they need not be as accurate as slopes.
        substeps = self.substeps if course.stepper.substeps else (self.substeps + 7) // 8
        run = self.points, substeps, course.weights, costates
        problem = *course.kernels, course.problem.dt
        shapes = (size + 1,), (n,), (2, size), (1,), (2, n, size)
        room = tuple(np.empty(shape) for shape in shapes)
        _curvatures(course.stepper, problem, run, _PROBE * self.scales, room, hessians)
        return hessians


@jit_inner
def _stage(
    s: Stepper, kernel: int, point: Array, dt: float, cost: Array, slopes: Array, step: tuple
) -> int:
    """The cost at a point and, if ``dt``, the step from it. Returns the substeps or a failure."""
    call_kernel(kernel, 1, point, s.params, cost, slopes)
    for slope in slopes:
        if not math.isfinite(cost[0] + slope):
            return -1
    count, after, jacobian = step
    x, u, t = point[: s.n], point[s.n : -1], point[-1]
    return advance_by(s, count, x, u, t, dt, after, jacobian) if dt else count


@jit_in_place
def _forward(s: Stepper, problem: tuple, feedback: tuple, run: tuple) -> int:
    """``adjoint-forward-pass``, with each stage's cost and derivatives.

    Returns the first stage at which something is not finite, if any.
    """
    stage_cost, terminal_cost, wraps, dt, lower, upper = problem
    offsets, gains, reference, pinned = feedback
    points, unclipped, jacobians, costs, slopes, substeps = run
    n, stages = s.n, len(offsets)
    for k in range(stages + 1):
        point, moves = points[k], k < stages
        point[-1] = k * dt
        for j in range(n):
            point[j] = reference[k, j] if pinned else point[j]
            point[j] = wrap(point[j]) if wraps[j] else point[j]
        for i in range(s.m if moves else 0):
            asked = offsets[k, i]
            for j in range(n):
                error = point[j] - reference[k, j]
                asked -= gains[k, i, j] * (wrap(error) if wraps[j] else error)
            point[n + i] = min(max(asked, lower[i]), upper[i])
            unclipped[k, i] = point[n + i] == asked
        cost, last = stage_cost if moves else terminal_cost, min(k, stages - 1)
        step = substeps[last], points[last + 1][:n], jacobians[last]
        substeps[last] = _stage(s, cost, point, dt * moves, costs[k:], slopes[k], step)
        if substeps[last] < 0:
            return k
    return stages + 1


@jit_in_place
def _curvatures(
    s: Stepper, problem: tuple, run: tuple, probes: Array, room: tuple, hessians: Array
) -> None:
    """Differences of exact slopes. A probe that leaves the model's domain finds no curvature."""
    (stage_cost, terminal_cost, dt), (points, substeps, weights, costates) = problem, run
    (point, after, slopes, paid, jacobians), stages, size = room, len(substeps), len(probes)
    for k in range(stages + 1):
        moves = k < stages
        cost, count = stage_cost if moves else terminal_cost, substeps[min(k, stages - 1)]
        for j in range(-1, size if moves else s.n):  # the point itself comes first
            side = int(j >= 0)
            for i in range(size + 1):
                point[i] = points[k, i] + (probes[j] if i == j else 0.0)
            step = count, after, jacobians[side]
            status = _stage(s, cost, point, dt * moves, paid, slopes[side], step)
            if status < 0 and not side:
                break
            for i in range(size if side and status > 0 else 0):
                change = weights[k] * (slopes[1, i] - slopes[0, i])
                for row in range(s.n if moves else 0):
                    change += costates[k + 1, row] * (jacobians[1, row, i] - jacobians[0, row, i])
                hessians[k, i, j] += change / (2 * probes[j])
                hessians[k, j, i] += change / (2 * probes[j])
