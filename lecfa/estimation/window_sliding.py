"""Moving horizon estimation: add a sample, retire the oldest, and solve (mhe-window)."""

import math
from typing import NamedTuple

from lecfa.arrays import Array
from lecfa.compiled import jit_in_place, jit_inner
from lecfa.dynamics.covariances import step_noise
from lecfa.dynamics.stepping import PAUSE, Stepper, wrap
from lecfa.estimation import kalman
from lecfa.estimation.recursion import Record
from lecfa.estimation.window import NO, ZERO, Rows, Sweep, Window, carry, measure
from lecfa.estimation.window_solver import MAX_ITERATIONS, linearise, set_noise, set_process, solve
from lecfa.triangular import whiten


class Sliding(NamedTuple):
    """An estimator under way. The window has a spare row, and starts with the prior in row 0."""

    win: Window
    out: Sweep
    stepper: Stepper
    process: Array
    density: bool
    measurement: Array


@jit_in_place
def slide(
    f: Sliding, y: Array, u: Array, t: Array, dt: Array, record: Record, first: int, last: int
) -> tuple[int, int, float]:
    """Estimate some samples. Returns a failure or 0, the sample reached and the log-likelihood.

    Each solve starts from the last solution, extended by a prediction. The loop stops short of
    ``last`` after so much work that Ctrl-C should be heard.
    """
    win, out, s, process, density, noise = f
    capacity, log_likelihood, effort = len(win.x), 0.0, 0
    for k in range(first, last):
        if effort > PAUSE:
            return 0, k, log_likelihood
        # A sample takes the place of an empty one at the same time, such as a prediction.
        fresh, measured, status = win.entered[0] == 0 or dt[k - 1] > 0, False, 0
        for j in range(y.shape[1]):
            fresh |= not math.isnan(win.y[(win.entered[0] - 1) % capacity, j])
            measured |= not math.isnan(y[k, j])
        count = min(win.entered[0] + fresh, capacity - 1 + fresh)
        oldest = (win.entered[0] + fresh - count) % capacity
        rows = win.ring[oldest : oldest + count]
        row, before = rows[-1], rows[count - 2]
        win.t[row] = t[k]
        for j in range(y.shape[1]):
            win.y[row, j] = y[k, j]
        for j in range(u.shape[1]):
            win.u[row, j] = u[k, j]
        if fresh and count > 1:
            win.dt[row], spread = dt[k - 1], process[min(k - 1, len(process) - 1)]
            for j in range(u.shape[1]):
                win.held[before, j] = u[k - 1, j]
            set_process(win, row, spread)
            if density and dt[k - 1]:
                motion = win.x[before], u[k - 1], t[k - 1], dt[k - 1]
                status = step_noise(s, *motion, spread, win.spread[row])
        set_noise(win, out.work, row, noise[min(k, len(noise) - 1)])
        if status >= 0:
            status = linearise(win, s, rows, count - 1, fresh)
        if status >= 0 and count == capacity:
            _retire(win, out, rows[0], rows[1])
            rows = rows[1:]
        if status >= 0 and measured and _step_inside(win, rows):
            status, out.solved[0] = linearise(win, s, rows, ZERO, NO), 0
        if status >= 0:
            out.solved[0] = min(max(out.solved[0], 0), len(rows) - 1)
            status = solve(win, out, s, rows, MAX_ITERATIONS)
        if status < 0:
            return status, k, log_likelihood
        win.entered[0] += fresh
        for j in range(s.n if measured else 0):
            room = min(math.sqrt(out.cov[j, j]), win.scale[j], win.limits[1, j] - win.limits[0, j])
            win.margin[j] = 0.0 if out.solved[0] else 0.1 * room
        effort += status * len(rows) * s.n * win.substeps[row]
        log_likelihood += _report(win, out, row, record, k)
    return 0, last, log_likelihood


@jit_inner
def _retire(win: Window, out: Sweep, old: int, new: int) -> None:
    """Fold the oldest sample into the arrival cost, by a Kalman step linearised at its optimum.

    The step starts from the old prior and not from that optimum, which has seen the measurements
    that stay in the window, so none is counted twice.
    """
    n, work, room = len(win.prior), out.work, out.vectors[0]
    mean = out.mean[:n]
    kalman.start(work, mean, win.spread[old])
    for j in range(n):
        mean[j] = win.gap[old, j]
    measure(work, mean, win.C[old], win.error[old], win.noise[old], room, out.never)
    carry(work, mean, win.A[new], win.gap[new], win.spread[new], room)
    for i in range(n):
        win.gap[new, i], win.prior[i], room[i] = mean[i], win.x[new, i] + mean[i], -mean[i]
        for j in range(n):
            win.spread[new, i, j] = work[kalman.ROOT, i, j]
    whiten(win.spread[new], room, win.w[new])


@jit_inner
def _step_inside(win: Window, rows: Rows) -> bool:
    """Start a little way off the bounds, which can hold a false minimum. Returns whether x moved.

    A reaction with nothing to consume, say, hides from a linearisation what it would do with some.
    """
    moved = False
    for j, margin in enumerate(win.margin):
        lower, upper = win.limits[0, j] + margin, win.limits[1, j] - margin
        for k in rows:
            moved |= not lower <= win.x[k, j] <= upper
            win.x[k, j] = min(max(win.x[k, j], lower), upper)
    return moved


@jit_inner
def _report(win: Window, out: Sweep, row: int, record: Record, k: int) -> float:
    """Write down the newest estimate. Returns the log-likelihood of its measurement."""
    (p, n), root, log_likelihood = win.C.shape[1:], out.innovation_root, 0.0
    for i in range(n):
        free = win.angles[i] and win.limits[1, i] - win.limits[0, i] == math.inf
        record.mean[k, i] = wrap(win.x[row, i]) if free else win.x[row, i]
        for j in range(n):
            record.cov[k, i, j] = out.cov[i, j]
    for j in range(p):
        surprise = math.nan if math.isnan(win.y[row, j]) else out.innovations[row, j]
        record.standardized[k, j], record.innovations[k, j] = surprise, 0 * surprise
        for i in range(p):
            record.innovation_roots[k, i, j] = root[i, j]
            record.innovations[k, j] += out.innovations[row, i] * root[i, j]
        if root[j, j]:
            log_likelihood -= surprise * surprise / 2 + math.log(math.sqrt(math.tau) * root[j, j])
    return log_likelihood
