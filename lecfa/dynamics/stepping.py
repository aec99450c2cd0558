"""One step of a model, and its Jacobian, for compiled loops. Nothing here allocates."""

import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from lecfa.arrays import Array
from lecfa.compiled import jit_in_place, jit_inline, jit_inner
from lecfa.lanes import FEW_LANES, combine, keep_scalar
from lecfa.symbolic.kernel import call_kernel

index = numba.uint64  # an index that cannot be negative needs no test

DISCRETE, EULER, RK4 = 0, 1, 4  # the methods, by their number of stages
NOT_FINITE, TOO_FAST = -1, -2
FAILURES = {
    NOT_FINITE: "the model gave a value that is not finite: the state blew up, the equations "
    "are too stiff for this step, or the state left the region where they are defined",
    TOO_FAST: "a million substeps could not follow the model: it is too stiff for this step, or "
    "it blows up. Shorten the step, or replace the fastest dynamics by their steady state",
}

MAX_SUBSTEPS = 2**20
# A state that rests on a jump travels no further than a substep pushes it, so its error is never a
# small share of that distance. In so many substeps it is a small share of a whole step's push.
ENOUGH_FOR_JUMPS = 2**16
PAUSE = 10**6  # substeps times states, after which a loop returns to Python to hear Ctrl-C
# The third-order error estimate, as a share of the distance that each state travels. RK4 itself
# is then good to about a millionth of that distance.
TOLERANCE = 5e-5
ROUNDING = 1e-13
# A substep spans at most this many time constants of the linearised model, which gives the
# Jacobian the same accuracy.
REACH = 0.11


class Stepper(NamedTuple):
    """A model as compiled loops see it. Made by :meth:`lecfa.Model.stepper`."""

    dynamics: int  # kernel addresses
    outputs: int
    n: int
    moving: int  # the states after these are constants
    m: int
    columns: int  # of the Jacobians
    rows: int  # points that step together
    method: int
    substeps: int  # 0: chosen at each step
    enough: int  # substeps that are accepted whatever their error seems to be
    params: Array
    pattern: NDArray[np.int64]  # the (row, column) of each slope that is not always zero
    work: Array


def workspace(n: int, m: int, columns: int, rows: int) -> Array:
    """Scratch space, with the rows that are named below."""
    padded = columns + -columns % FEW_LANES
    work = np.zeros((ZERO + 1, max(rows * (n + m + 1), columns * padded)))
    work[IDENTITY:TANGENT_SUM, : columns * padded : padded + 1] = 1.0
    return work


RATES, SLOPES = 0, 5  # each has a row for every stage
POINTS, ERROR, PATH, PREVIOUS = range(10, 14)
# Derivatives by the starting point, as matrices whose rows are padded to whole lanes.
IDENTITY, TANGENT, TANGENT_STAGE, TANGENT_SUM, TANGENT_RATE, ZERO = range(14, 20)

# Each stage's place in the substep, and its weight.
NODES, WEIGHTS = (0.0, 0.5, 0.5, 1.0, 0.75), (1 / 6, 1 / 3, 1 / 3, 1 / 6)


@jit_in_place
def wrap(angle: float) -> float:
    """The same direction, within half a turn of zero."""
    return angle - math.tau * np.rint(angle / math.tau) if abs(angle) > math.pi else angle


def wrapped(rows: Array, angles: NDArray[np.bool_]) -> Array:
    """The rows, with each column of angles brought within half a turn of zero."""
    if not angles.any():
        return rows
    return rows - math.tau * np.rint(np.where(angles & np.isfinite(rows), rows, 0) / math.tau)


@functools.partial(jit_in_place, forceinline=True)
def observe(s: Stepper, x: Array, u: Array, t: float, y: Array, jacobian: Array) -> bool:
    """Write the outputs h(x, u, t) and their Jacobian. Returns whether all are finite."""
    _load(s, x, u, t)
    call_kernel(s.outputs, s.rows, s.work[POINTS], s.params, y, jacobian)
    return _finite(y, jacobian)


@functools.partial(jit_in_place, inline="always")
def advance(
    s: Stepper, x: Array, u: Array, t: float, dt: float, after: Array, jacobian: Array
) -> int:
    """Write the state at t + dt and its Jacobian. Returns the substeps taken, or a failure."""
    return advance_by(s, s.substeps, x, u, t, dt, after, jacobian)


@functools.partial(jit_in_place, forceinline=True)
def advance_by(
    s: Stepper,
    substeps: int,
    x: Array,
    u: Array,
    t: float,
    dt: float,
    after: Array,
    jacobian: Array,
) -> int:
    """Like ``advance``, in so many substeps. For 0, the step is refined until it is accurate."""
    work, count, padded = s.work, max(substeps, 1), s.columns + -s.columns % FEW_LANES
    while True:
        _load(s, x, u, t)
        for j in range(index(s.rows * s.n)):
            keep_scalar()
            after[j], work[ERROR, j], work[PATH, j] = x[j], 0.0, 0.0
        tangent, known = numba.int64(IDENTITY), 0  # not a literal, which would compile twice
        if dt > 0 and s.method == DISCRETE:
            call_kernel(s.dynamics, s.rows, work[POINTS], s.params, work[RATES], jacobian)
            known = s.moving
            for r in range(s.rows):
                for i in range(s.moving):
                    keep_scalar()
                    after[index(r * s.n + i)] = work[RATES, index(r * s.moving + i)]
        elif dt > 0:
            for k in range(count):
                if not _substep(s, t + k * (dt / count), dt / count, after, substeps == 0):
                    break
                if s.columns:
                    _carry_tangent(s, dt / count, tangent, padded)
                    tangent = TANGENT
        for i in range(known, s.n if s.columns else 0):
            for j in range(s.columns):
                keep_scalar()
                jacobian[index(i), index(j)] = work[index(tangent), index(i * padded + j)]
        finite = _finite(after, jacobian)
        if substeps or dt == 0:
            return count if finite else NOT_FINITE
        if count > 2:
            _forgive_rounding(s, dt)
        growth = _shortfall(s, count, dt, after)
        if finite and growth == 1:
            return count
        if count == MAX_SUBSTEPS:
            return TOO_FAST if finite else NOT_FINITE
        count = min(math.ceil(count * (growth if finite else 8)), MAX_SUBSTEPS)


@jit_inline
def _substep(s: Stepper, t: float, h: float, x: Array, checked: bool) -> bool:
    """Move x by one step of Euler's method or of RK4. Returns whether it is still finite.

    The points hold x before and after. If ``checked``, Zonneveld's fifth stage gives the gap to a
    third-order formula.
    """
    work, width, finite = s.work, s.n + s.m + 1, True
    k1, k2, k3, k4, k5, points = work[0], work[1], work[2], work[3], work[4], work[POINTS]
    for stage in range(s.method + checked):
        ahead, previous = h * NODES[stage], work[index(stage - 1 if stage else 0)]
        for r in range(s.rows):
            point, state, rate = index(r * width), index(r * s.n), index(r * s.moving)
            if stage == 4:
                for i in range(index(s.moving)):
                    keep_scalar()
                    mix = 5 * k1[rate + i] + 7 * k2[rate + i] + 13 * k3[rate + i] - k4[rate + i]
                    points[point + i] = x[state + i] + h / 32 * mix
            elif stage:
                for i in range(index(s.moving)):
                    keep_scalar()
                    points[point + i] = x[state + i] + ahead * previous[rate + i]
            points[point + index(width - 1)] = t + ahead
        call_kernel(s.dynamics, s.rows, points, s.params, work[stage], work[SLOPES + stage])
    for r in range(s.rows):
        point, state, rate = index(r * width), index(r * s.n), index(r * s.moving)
        for i in range(index(s.moving)):
            keep_scalar()
            j = rate + i
            if s.method == EULER:
                moved = x[state + i] + h * k1[j]
            else:
                moved = x[state + i] + h / 6 * (k1[j] + 2 * (k2[j] + k3[j]) + k4[j])
            x[state + i] = points[point + i] = moved
            finite &= abs(moved) < math.inf
        for i in range(index(s.moving if checked else 0)):
            keep_scalar()
            j = rate + i
            gap = (2 * k1[j] + 16 * k5[j]) * (1 / 3) - 2 * (k2[j] + k3[j] + k4[j])
            work[ERROR, state + i] += h * abs(gap)
            work[PATH, state + i] += h / 4 * (abs(k1[j]) + abs(k2[j]) + abs(k3[j]) + abs(k4[j]))
    return finite


@jit_inline
def _carry_tangent(s: Stepper, h: float, row: int, padded: int) -> None:
    """The chain rule through a substep (ekf-jacobians), from the tangent in this row of work.

    It is the same method, applied to the tangent, over the slopes that can be nonzero.
    """
    work, size = s.work, s.work.shape[1]
    start, rate, zero = row * size, TANGENT_RATE * size, ZERO * size
    point = total = start
    for stage in range(s.method):
        for entry in range(len(s.pattern)):
            i, k = s.pattern[index(entry), 0], s.pattern[index(entry), 1]
            slope = _slope(work[index(SLOPES + stage), index(i * s.columns + k)])
            out = rate + i * padded
            so_far = out if entry and s.pattern[index(entry - 1), 0] == i else zero
            for j in range(padded // FEW_LANES):
                keep_scalar()
                combine(work, out, so_far, slope, point + k * padded, j * FEW_LANES)
        weight, ahead = h if s.method == EULER else h * WEIGHTS[stage], h * NODES[stage + 1]
        point = TANGENT_STAGE * size
        end = (TANGENT if stage == s.method - 1 else TANGENT_SUM) * size
        for j in range(s.moving * padded // FEW_LANES):
            keep_scalar()
            combine(work, point, start, ahead, rate, j * FEW_LANES)
            combine(work, end, total, weight, rate, j * FEW_LANES)
        total = end


@jit_inner
def _forgive_rounding(s: Stepper, dt: float) -> None:
    """Take from the error what the last digits of the point decide, since no substep cures that.

    It is all of the error where a system has come to rest away from zero. The rates are compared
    between two nudged points, because the point itself may sit on a jump.
    """
    work, width = s.work, s.n + s.m + 1
    for stage in range(1, 3):
        for r in range(s.rows):
            for i in range(width - 1):
                keep_scalar()
                work[POINTS, index(r * width + i)] *= 1 + ROUNDING * math.sqrt(i + 1)
        call_kernel(s.dynamics, s.rows, work[POINTS], s.params, work[stage], work[SLOPES + stage])
    for r in range(s.rows):
        for i in range(s.moving):
            keep_scalar()
            noise = abs(work[1, index(r * s.moving + i)] - work[2, index(r * s.moving + i)])
            if noise < math.inf:
                work[ERROR, index(r * s.n + i)] -= dt * noise


@jit_inner
def _shortfall(s: Stepper, count: int, dt: float, after: Array) -> float:
    """The factor by which the substeps must grow, or 1. No unit enters the tests."""
    work, estimate, change = s.work, 0.0, 0.0
    for j in range(index(s.rows * s.n)):
        keep_scalar()
        allowed = TOLERANCE * work[PATH, j] + ROUNDING * abs(after[j]) + 1e-300
        if not work[ERROR, j] <= estimate * allowed:
            estimate = work[ERROR, j] / allowed if work[ERROR, j] < math.inf else math.inf
        if not abs(after[j] - work[PREVIOUS, j]) <= allowed:
            change = math.inf
        work[PREVIOUS, j] = after[j]
    # Where a rate jumps to and fro, as in dry friction, only the comparison can succeed.
    if estimate > 1 and (count < 1024 or (change and count < s.enough)):
        return 2.0 if estimate < 6 else min(1.1 * estimate ** (1 / 3), 8.0)
    return 1.0 if s.columns == 0 or _is_slow(s, dt / count / REACH) else 2.0


@jit_inner
def _is_slow(s: Stepper, time: float) -> bool:
    """Whether every time constant at the latest slopes J is longer than ``time``.

    A state at rest shows no error although its Jacobian may be far off. The spectral radius of
    time |J| is below 1 exactly if elimination on I - time |J| meets only positive pivots.
    """
    p, matrix = s.columns, s.work[SLOPES]
    for entry in range(index(len(s.pattern))):
        keep_scalar()
        at = index(s.pattern[entry, 0] * p + s.pattern[entry, 1])
        matrix[at] = time * abs(_slope(matrix[at]))
    for k in range(s.moving):
        pivot = 1 - matrix[index(k * p + k)]
        if pivot <= 0:
            return False
        for i in range(k + 1, s.moving):
            if matrix[index(i * p + k)]:
                ratio = matrix[index(i * p + k)] / pivot
                for j in range(k + 1, s.moving):
                    keep_scalar()
                    matrix[index(i * p + j)] += ratio * matrix[index(k * p + j)]
    return True


@jit_inline
def _slope(slope: float) -> float:
    """A slope that is infinite for an instant, like a root's at zero, moves nothing."""
    return 0.0 if abs(slope) == math.inf else slope


@jit_inline
def _load(s: Stepper, x: Array, u: Array, t: float) -> None:
    """Lay out (x, u, t) for each point, as the kernels read them."""
    points, n, m = s.work[POINTS], index(s.n), index(s.m)
    for r in range(s.rows):
        point, state = index(r * (s.n + s.m + 1)), index(r * s.n)
        for i in range(n):
            keep_scalar()
            points[point + i] = x[state + i]
        for i in range(m):
            keep_scalar()
            points[point + n + i] = u[i]
        points[point + n + m] = t


@jit_inline
def _finite(values: Array, jacobian: Array) -> bool:
    finite: Any = True
    for value in values:
        keep_scalar()
        finite &= abs(value) < math.inf
    for value in jacobian.flat:
        finite &= abs(value) < math.inf
    return finite
