"""Gauss-Newton on a window: smooth the linearised model, search along the step, and repeat.

The states need not obey the dynamics until the end (mhe-transcription-adjoint). Their *defects*
are charged for in the line search, at a price that makes every step a direction of descent.
"""

import math

from lecfa.arrays import EPSILON, Array
from lecfa.compiled import jit_in_place, jit_inner
from lecfa.dynamics import stepping
from lecfa.dynamics.stepping import Stepper, advance_by, observe, wrap
from lecfa.estimation import kalman
from lecfa.estimation.window import NO, ZERO, Rows, Sweep, Window, hold_bounds, smooth
from lecfa.triangular import norm, whiten

MAX_ITERATIONS = 500
_STALLS = 8  # steps that mend no defects, after which the bounds count as infeasible
# The distance to the optimum, in standard deviations, and the defects, relative to the states.
TOLERANCE, DEFECT_TOLERANCE = 1e-6, 1e-10

INFEASIBLE, NOT_CONVERGED = -3, -4
FAILURES = stepping.FAILURES | {
    INFEASIBLE: "no trajectory was found that obeys both the model and the bounds. Widen the "
    "bounds, or allow more noise in P0 or process_cov. Near an infinite slope, such as a square "
    "root's at zero, leave the model's substeps automatic",
    NOT_CONVERGED: "Gauss-Newton did not converge. Check that the model and the covariances "
    "describe the data; a better x0, a narrower P0, bounds, or rounding off any jump may help",
}


@jit_inner
def set_noise(win: Window, work: Array, k: int, noise: Array) -> None:
    """Give row k the root for those of its measurements that are not missing."""
    p = len(noise)
    kalman.place(work[kalman.SCRATCH], noise)
    for i in range(p):
        for j in range(p):
            work[kalman.SCRATCH, i, j] *= not math.isnan(win.y[k, j])
    kalman.clear(work[kalman.ROOT], p, p)
    kalman.absorb(work[kalman.ROOT], work[kalman.SCRATCH], p, p, p)
    for i in range(p):
        for j in range(p):
            win.noise[k, i, j] = work[kalman.ROOT, i, j]


@jit_inner
def set_process(win: Window, k: int, process: Array) -> None:
    """Begin the step to row k, with this root for its noise, or none if no time passes."""
    n = len(process)
    for i in range(n):
        win.w[k, i] = win.multipliers[k, i] = win.substeps[k] = 0
        for j in range(n):
            win.spread[k, i, j] = process[i, j] if win.dt[k] else 0.0


@jit_inner
def linearise(win: Window, s: Stepper, rows: Rows, first: int, guess: bool) -> int:
    """Evaluate the model from ``rows[first]`` on. To ``guess`` is to predict x there too."""
    n = s.n
    for index in range(first, len(rows)):
        k, before = rows[index], rows[index - 1]
        x, gap, error = win.x[k], win.gap[k], win.error[k]
        if index == 0:
            for j in range(n):
                gap[j] = win.prior[j]
        else:
            motion = win.x[before], win.held[before], win.t[before], win.dt[k], gap, win.A[k]
            count = win.frozen[k] or win.substeps[k]
            status = advance_by(s, count if count > 0 else s.substeps, *motion)
            win.substeps[k] = status
            if status < 0:
                return status
        for j in range(n):
            if guess:
                lower, upper, x[j] = win.limits[0, j], win.limits[1, j], gap[j]
                if win.angles[j] and not math.tau <= upper - lower < math.inf:
                    middle = (lower + upper) / 2 if upper < math.inf else 0.0
                    x[j] = middle + wrap(x[j] - middle)
                x[j] = min(max(x[j], lower), upper)
            gap[j] = wrap(gap[j] - x[j]) if win.angles[j] else gap[j] - x[j]
        finite = observe(s, x, win.u[k], win.t[k], error, win.C[k])
        for j in range(len(error)):
            if not (
                finite or math.isnan(win.y[k, j]) or abs(error[j]) + norm(win.C[k, j]) < math.inf
            ):
                return stepping.NOT_FINITE
            error[j] = win.y[k, j] - error[j]
            error[j] = wrap(error[j]) if win.angles[n + j] else error[j]
    return 0


@jit_inner
def assess(win: Window, out: Sweep, rows: Rows) -> tuple[float, float]:
    """The cost (mhe-problem), and the sum of the defects relative to the states' sizes."""
    n, whitened, cost, defects = len(win.prior), out.vectors[0], 0.0, 0.0
    for k in rows:
        whiten(win.noise[k], win.error[k], whitened)
        for i in range(win.y.shape[1]):
            cost += whitened[i] * whitened[i]
        for j in range(n):
            cost += win.w[k, j] * win.w[k, j]
            defect = win.gap[k, j]
            for i in range(j + 1):
                defect += win.w[k, i] * win.spread[k, i, j]
            defects += abs(defect) / win.scale[j]
    return cost / 2, defects


@jit_inner
def _rescale(win: Window, out: Sweep, rows: Rows, is_stuck: bool) -> None:
    """Size each state afresh. One at zero is sized by its standard deviation.

    That would drown the others' sizes under a wide prior, so it counts for them only when stuck.
    """
    win.scale.fill(0.0)
    _widen_scale(win, out, rows)
    for j in range(len(win.prior)):
        if is_stuck or not win.scale[j]:
            win.scale[j] = max(win.scale[j], 1e-2 * math.sqrt(out.cov[j, j]), 1e-150)


@jit_inner
def _widen_scale(win: Window, out: Sweep, rows: Rows) -> None:
    """Size each state by the terms that make it up, so that its defects can reach round-off."""
    n = len(win.prior)
    for index, k in enumerate(rows):
        for j in range(n):
            size = abs(win.x[k, j]) + abs(win.gap[k, j]) + abs(out.step[k, j])
            for i in range(n if index else 0):
                size += abs(win.A[k, j, i] * win.x[rows[index - 1], i])
            win.scale[j] = max(win.scale[j], size)


@jit_inner
def _promise(win: Window, out: Sweep, rows: Rows) -> tuple[float, float, float]:
    """The cost's slope along the step, the step's squared whitened length, and cost's round-off."""
    n, p = len(win.prior), win.y.shape[1]
    errors, change, slope, curvature, rounding = out.vectors[0], out.vectors[1], 0.0, 0.0, 0.0
    for k in rows:
        whiten(win.noise[k], win.error[k], errors)
        for i in range(p):
            change[i], size = 0.0, abs(win.y[k, i])
            for j in range(n):
                change[i] += win.C[k, i, j] * out.step[k, j]
                size += abs(win.C[k, i, j] * win.x[k, j])
            if win.noise[k, i, i]:
                blur = 4 * EPSILON * size / win.noise[k, i, i]
                rounding += blur * (abs(errors[i]) + blur)
        whiten(win.noise[k], change, change)
        for i in range(p):
            slope -= errors[i] * change[i]
            curvature += change[i] * change[i]
        for j in range(n):
            out.start_x[k, j], out.start_w[k, j] = win.x[k, j], win.w[k, j]
            push = out.w[k, j] - win.w[k, j]
            slope += win.w[k, j] * push
            curvature += push * push
    return slope, curvature, rounding


@jit_inner
def _move(win: Window, out: Sweep, rows: Rows, length: float) -> float:
    """Go part of the step. Returns the most that a state moves, relative to its size."""
    moved = 0.0
    for index, k in enumerate(rows):
        for j in range(len(win.prior)):
            x, share = (
                out.start_x[k, j] + length * out.step[k, j],
                abs(out.step[k, j]) / win.scale[j],
            )
            win.x[k, j] = min(max(x, win.limits[0, j]), win.limits[1, j])
            win.w[k, j] = out.start_w[k, j] + length * (out.w[k, j] - out.start_w[k, j])
            moved = max(moved, length * share)
            if share > 0.01 and index + 1 < len(rows):
                win.substeps[rows[index + 1]] = 0
    return moved


@jit_inner
def solve(win: Window, out: Sweep, s: Stepper, rows: Rows, most: int) -> int:
    """Find the optimum from a linearised start. Returns the iterations taken, or a failure."""
    price, previous, cost, defects, held = 0.0, 0.0, 0.0, 0.0, False
    negligible, stalls = DEFECT_TOLERANCE * len(rows), 0
    for iteration in range(1, most + 1):
        smooth(win, out, rows, NO)
        is_stuck = stalls > 1
        if rescales := iteration == 1 or previous > 1 or is_stuck:
            _rescale(win, out, rows, is_stuck)
        held = hold_bounds(win, out, rows)
        if rescales:
            if held:  # the step within the bounds may be the longer one
                _widen_scale(win, out, rows)
            cost, defects = assess(win, out, rows)
        slope, curvature, rounding = _promise(win, out, rows)
        if not curvature < math.inf:
            return stepping.NOT_FINITE
        # Mending the defects may raise the cost. Tiny ones set no price, which would be noise.
        owed = max(2 * (slope + curvature), price * defects)
        price = owed / defects if defects > negligible else price
        merit, slope = cost + owed, slope - owed
        rounding += 4 * EPSILON * (cost + price * len(rows) * s.n)
        length, unmended = 1.0, defects
        while True:
            moved = _move(win, out, rows, length)
            status = linearise(win, s, rows, ZERO, NO)
            cost, defects = assess(win, out, rows)
            change = cost + price * defects - merit if status == 0 else math.nan
            if change <= 0.2 * length * slope + rounding or not moved > 1e-14:
                break
            best = length * slope / (2 * (length * slope - change))  # of a parabola
            length *= min(best, 0.7) if best > 0.1 else 0.1 if status == 0 else 0.5
        size = math.sqrt(curvature)
        remaining = size * min(max(size / previous, 0.01), 1.0) if previous else size
        previous = size
        done = remaining < TOLERANCE or curvature < min(rounding, TOLERANCE)
        if status < 0:
            return status
        stalled = moved <= 1e-14 and iteration > 1  # at a kink, or at the states' last digit
        if defects < negligible and (done or stalled):
            out.solved[0] = 0 if held else len(rows)
            return iteration
        # A bound may just have come into play, or a state be too near zero to have a size.
        if (done or stalled) and defects > unmended / 2:
            stalls += held
            if stalled and (stalls >= _STALLS or not held):
                break
            if stalls == 2:
                win.multipliers.fill(0.0)
    return INFEASIBLE if held and defects > negligible else NOT_CONVERGED


@jit_in_place
def solve_record(
    win: Window, out: Sweep, s: Stepper, process: Array, noise: Array, most: int
) -> int:
    """Solve a window whose rows, in order, hold y, u, t, dt and a start x, and whose prior is set.

    ``process`` has a root for each row, the first of them the prior's, and so has ``noise``.
    After ``most`` iterations it gives up, and leaves the last iterate in the window.
    """
    rows = win.ring[: len(win.x)]
    win.dt[0] = 1.0
    for k in rows:
        set_process(win, k, process[k])
        set_noise(win, out.work, k, noise[k])
    status = linearise(win, s, rows, ZERO, NO)
    status = status if status < 0 else solve(win, out, s, rows, most)
    out.solved[0] = -1
    return status
