"""Newton's method on a trajectory, whose step solves an LQ problem with bounds on its inputs.

Stage by stage from the end, Q is taken to second order and minimised over the input
(``lq-q-block``). That gives new inputs, and a feedback under which to try them.
"""

import math

import numpy as np

from lecfa.arrays import Array
from lecfa.compiled import jit
from lecfa.control.riccati import SOLVED, solve_semidefinite
from lecfa.control.shot import Shot

_LEAST, _FIRST, _MOST = 1e-30, 1e-6, 1e40  # dampings


class Descent:
    """Steps from a run. As in Levenberg-Marquardt, a damping charges for their length.

    ``size`` is the scale of the cost, and ``stiffness`` its curvature in each input of each stage.
    ``is_level`` says that the descent has ended, and not merely stuck, where no step is promising.
    """

    def __init__(self, shot: Shot) -> None:
        self.shot, self.damping, self.is_level = shot, _FIRST, False
        self.size, self.stiffness = 1.0, np.ones(shot.inputs.shape)

    def feedback(self) -> Array:
        """Gains that hold a run near this one, which need not be a good one."""
        return self._design(self._curvatures(0 * self.shot.states))[1]

    def step(self, tolerance: float) -> bool:
        """Lower the cost. Returns whether more than the share ``tolerance`` is left to gain."""
        shot, has_failed = self.shot, False
        # Without feedback, the costates of an unstable system are too large to mean anything.
        hessians = self._curvatures(shot.adjoint()[0] if shot.gains.any() else 0 * shot.states)
        while True:
            asked = self.damping
            offsets, gains, promise = self._design(hessians)
            if not promise > tolerance * self.size:
                if not has_failed and self.damping == asked > _LEAST:  # it may be all damping
                    self.damping = _LEAST
                    continue
                last = Shot(shot.course, offsets, gains, shot.states)
                self.shot, self.is_level = last if last.cost <= shot.cost else shot, not has_failed
                return False
            for share in (1.0, 0.5, 0.25, 0.1):
                part = offsets if share == 1 else shot.inputs + share * (offsets - shot.inputs)
                trial = Shot(shot.course, part, gains, shot.states)
                if (gain := (shot.cost - trial.cost) / promise) > 0.1 * share:
                    self.damping *= 2 if share < 1 else 0.1 if gain > 0.5 else 1
                    self.shot, self.is_level = trial, False
                    return True
            self.damping, has_failed = max(10 * self.damping, _LEAST), True

    def _curvatures(self, costates: Array) -> Array:
        shot = self.shot
        hessians = shot.curvatures(costates)
        # A cost that can reach zero is measured against what it would be a little way off.
        far_off = np.abs(hessians.diagonal(axis1=1, axis2=2)).sum(axis=0) @ shot.scales**2
        self.size = float(shot.course.weights @ np.abs(shot.costs) + 1e-7 * far_off) or 1.0
        return hessians

    def _design(self, hessians: Array) -> tuple[Array, Array, float]:
        """The offsets and gains of a step, damped until it has a minimum, and what it promises."""
        shot, weights, problem = self.shot, self.shot.course.weights, self.shot.course.problem
        run = shot.points, shot.jacobians, shot.slopes, hessians, weights
        out = np.empty(shot.inputs.shape), np.empty(shot.gains.shape), self.stiffness
        charges, growth = self.size / weights.sum() / shot.scales**2, 4.0
        while self.damping < _MOST:
            promise = _sweep(run, self.damping * charges, problem.lower, problem.upper, out)
            if promise >= 0:
                return out[0], out[1], promise
            self.damping, growth = max(self.damping * growth, _LEAST), 2 * growth
        return shot.inputs, shot.gains, 0.0


@jit
def _sweep(run: tuple, charges: Array, lower: Array, upper: Array, out: tuple) -> float:
    """Fill in a step. Returns the fall in cost that it promises, or NaN if it has no minimum."""
    (points, jacobians, slopes, hessians, weights), (offsets, gains, stiffness) = run, out
    (stages, n, size), m, promise = jacobians.shape, len(lower), 0.0
    p, P, PJ = np.zeros(n), np.zeros((n, n)), np.empty((n, size))
    q, Q = np.empty(size), np.empty((size, size))
    room = np.empty((m, m)), np.empty((m, n + 1)), np.empty(m), np.zeros(size + 1)
    for k in range(stages, -1, -1):
        J = jacobians[min(k, stages - 1)]  # at the end, p and P are zero
        for i in range(n):
            for j in range(size):
                PJ[i, j] = 0.0
            for row in range(n):
                for j in range(size):
                    PJ[i, j] += P[i, row] * J[row, j]
        for i in range(size):
            q[i] = weights[k] * slopes[k, i]
            for j in range(size):
                Q[i, j] = hessians[k, i, j]
            Q[i, i] += weights[k] * charges[i]
            for row in range(n):
                q[i] += J[row, i] * p[row]
                for j in range(size):
                    Q[i, j] += J[row, i] * PJ[row, j]
        for i in range(n):
            p[i] = q[i]
        if k < stages:
            inputs = points[k][n:size]
            if not _minimise(Q, q, inputs, lower, upper, offsets[k], gains[k], room):
                return math.nan
            for a in range(m):
                move, stiffness[k, a] = offsets[k, a] - inputs[a], Q[n + a, n + a]
                promise -= move * q[n + a]
                for b in range(m):
                    promise -= move * Q[n + a, n + b] * (offsets[k, b] - inputs[b]) / 2
                for i in range(n):
                    p[i] += Q[i, n + a] * move
                    for j in range(n):
                        Q[i, j] -= Q[i, n + a] * gains[k, a, j]
        for i in range(n):
            for j in range(n):
                P[i, j] = (Q[i, j] + Q[j, i]) / 2
    return abs(promise) if promise < math.inf else math.nan


@jit
def _minimise(
    Q: Array, q: Array, start: Array, lower: Array, upper: Array, u: Array, K: Array, room: tuple
) -> bool:
    """The best input u within the bounds, and its gain K. Returns whether Q is convex enough.

    Walk to the minimum over the free inputs, hold any that meets its bound on the way, and at
    the minimum free one that would rather leave. The gain of a held input is zero.
    """
    (m, n), (G, right, free, no_doubt) = K.shape, room
    for a in range(m):
        u[a], free[a] = start[a], start[a] != (lower[a] if q[n + a] > 0 else upper[a])
    for _ in range(10 * m):
        leaving = -1
        for a in range(m):
            pull = -q[n + a]
            for b in range(m):
                pull -= Q[n + a, n + b] * (u[b] - start[b])
                G[a, b] = Q[n + a, n + b] if free[a] and free[b] else a == b
            for j in range(n):
                right[a, j] = free[a] * Q[n + a, j]
            right[a, n] = free[a] * pull
        if solve_semidefinite(G, right, G, no_doubt, no_doubt) != SOLVED:
            return False
        share, blocked = 1.0, -1
        for a in range(m):
            reach = (upper[a] if right[a, n] > 0 else lower[a]) - u[a]
            if abs(reach) < share * abs(right[a, n]):
                share, blocked = reach / right[a, n], a
        for a in range(m):
            u[a] += share * right[a, n]
            for j in range(n):
                K[a, j] = right[a, j]
        if blocked >= 0:
            u[blocked] = upper[blocked] if right[blocked, n] > 0 else lower[blocked]
            free[blocked] = False
            continue
        for a in range(m):
            pull = -q[n + a]
            for b in range(m):
                pull -= Q[n + a, n + b] * (u[b] - start[b])
            if not free[a] and pull and u[a] != (upper[a] if pull > 0 else lower[a]):
                leaving = a
        if leaving < 0:
            break
        free[leaving] = True
    return True
