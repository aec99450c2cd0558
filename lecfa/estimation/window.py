"""A window of samples, and the linear problem that one Gauss-Newton step solves on it.

The unknowns are the states x_k and whitened disturbances w_k of

    minimise ½ Σ |w_k|² + ½ Σ |y_k - h(x_k)|²   (mhe-problem; the errors are whitened too)
    subject to x_k = f(x_{k-1}) + spread_k' w_k, and bounds on x_k.

At the first sample the prior's mean stands for f, and its root for the spread. No spread is ever
inverted, so any may be zero. Linearised, this is the problem that the Kalman smoother solves.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from lecfa.arrays import Array, require_memory
from lecfa.compiled import jit_inline, jit_inner
from lecfa.dynamics.model import Model
from lecfa.estimation import kalman
from lecfa.triangular import whiten

Rows = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Numba would compile a function again for each literal argument.
YES, NO, ZERO = cast(bool, np.True_), cast(bool, np.False_), cast(int, np.int64(0))

# An active bound is a measurement with at most this share of the state's standard deviation. Each
# Gauss-Newton step shifts it by the last multiplier, which leaves 1e-8 of the remaining miss.
_SOFTNESS = 1e-4
_PATIENCE = 3  # turns for which the number of wrong bounds may fail to fall


class Window(NamedTuple):
    """Samples in a ring of rows. A step belongs to the row that it leads to."""

    y: Array
    u: Array
    held: Array  # the input until the next sample; by default the same array as u
    t: Array
    dt: Array
    spread: Array
    noise: Array  # the root of the measurement covariance, without the missing entries
    prior: Array
    limits: Array  # a row of lower and a row of upper bounds
    angles: Flags  # the states, then the outputs
    ring: Rows  # the rows twice over, so that any run of samples is a slice
    entered: Rows  # one number: the samples so far
    # The iterate, and the model linearised there.
    x: Array
    w: Array
    multipliers: Array  # of the bounds
    substeps: Rows  # kept while x moves little, so that the cost is smooth; 0 to choose anew
    frozen: Rows  # substeps that a caller has fixed, or 0
    gap: Array  # f(x_{k-1}) - x_k
    error: Array  # y_k - h(x_k)
    A: Array
    C: Array
    scale: Array  # how large each state is
    margin: Array  # how far inside its bounds the next solve starts


class Sweep(NamedTuple):
    """The solution of a window's linear problem, and the room to find it in."""

    step: Array  # in x
    w: Array
    # These three take no account of the bounds.
    innovations: Array  # whitened; zero where missing
    cov: Array  # of the last state
    innovation_root: Array  # of the last sample
    side: Array  # 1 where the lower bound is held, -1 for the upper, otherwise 0
    softness: Array
    force: Array  # the multipliers, times the squared softness
    accepted: Array  # forces that all have the right sign
    start_x: Array  # where the line search starts
    start_w: Array
    roots: Array
    links: Array
    # How many samples need no filtering when the next arrives: 0 after holding a bound. Once it
    # has been filtered, -1.
    solved: Rows
    sources: Array
    mean: Array
    vectors: Array
    unit: Array
    never: Flags
    bound_noise: Array
    work: Array


def allocate(model: Model, capacity: int) -> tuple[Window, Sweep]:
    """An empty window without bounds, for up to ``capacity`` samples."""
    n, m, p = len(model.states), len(model.inputs), len(model.outputs)
    require_memory(capacity * (7 * (n + 1) ** 2 + (n + p + 3) * p + m), f"{capacity:,} samples")

    def rows(*shape: int) -> Array:
        return np.zeros((capacity, *shape))

    inputs = rows(m)
    window = Window(
        *(rows(p), inputs, inputs, rows(), rows(), rows(n, n), rows(p, p), np.zeros(n)),
        limits=np.outer([-math.inf, math.inf], np.ones(n)),
        angles=np.concatenate([model.state_angles, model.output_angles]),
        ring=np.arange(2 * capacity) % capacity,
        entered=np.zeros(1, np.int64),
        x=rows(n),
        w=rows(n),
        multipliers=rows(n),
        substeps=np.zeros(capacity, np.int64),
        frozen=np.zeros(capacity, np.int64),
        gap=rows(n),
        error=rows(p),
        A=rows(n, n),
        C=rows(p, n),
        scale=np.zeros(n),
        margin=np.zeros(n),
    )
    return window, Sweep(
        *(rows(n), rows(n), rows(p), np.zeros((n, n)), np.zeros((p, p))),
        *(rows(n), rows(n), rows(n), rows(n), rows(n), rows(n)),
        roots=rows(n, n),
        links=rows(2 * n + 1, 2 * n),
        solved=np.full(1, -1),
        never=np.zeros(p, bool),
        sources=np.zeros((2, 2 * n)),
        mean=np.zeros(3 * n),
        vectors=np.zeros((2, max(n, p))),
        unit=np.eye(n),
        bound_noise=np.zeros((1, 1)),
        work=kalman.workspace(max(3 * n, p)),
    )


@jit_inner
def measure(
    work: Array, mean: Array, C: Array, error: Array, noise: Array, room: Array, wraps: Flags
) -> None:
    """The Kalman update of a step in x, by the measurement error = C step + ε."""
    p, n = C.shape
    for i in range(p):
        room[i] = error[i]
        for j in range(n):
            room[i] -= C[i, j] * mean[j]
    kalman.linearise(work, C)
    kalman.update(work, mean, n, room[:p], noise, ZERO, wraps)


@jit_inline
def carry(work: Array, mean: Array, A: Array, gap: Array, spread: Array, room: Array) -> None:
    """The Kalman prediction of a step in x, by step⁺ = A step + gap + spread' w."""
    n = len(A)
    kalman.linearise(work, A)
    kalman.predict(work, mean, spread, ZERO)
    for i in range(n):
        room[i] = gap[i]
        for j in range(n):
            room[i] += A[i, j] * mean[j]
    for i in range(n):
        mean[i] = room[i]


@jit_inner
def smooth(win: Window, out: Sweep, rows: Rows, bounded: bool) -> None:
    """Solve the linear problem by a filter and a sweep back, holding ``side`` if ``bounded``.

    The filter skips the first ``solved`` samples, and the sweep adds what the rest says of them.
    """
    (p, n), work, mean, room = win.C.shape[1:], out.work, out.mean, out.vectors[0]
    solved, arriving = max(out.solved[0], 0), out.solved[0] >= 0
    kalman.start(work, mean, out.roots[rows[solved - 1]] if solved else win.spread[rows[0]])
    for j in range(n):
        mean[j] = 0.0 if solved else win.gap[rows[0], j]
    for k in rows[solved:]:
        if k != rows[0]:
            carry(work, mean, win.A[k], win.gap[k], win.spread[k], room)
        # Two sensors that see a new angle across the cut must agree on the way round.
        wraps = win.angles[n:] if arriving and k == rows[-1] else out.never
        measure(work, mean, win.C[k], win.error[k], win.noise[k], room, wraps)
        for j in range(0 if bounded else p):
            deviation = work[kalman.INNOVATION, j, j]
            out.innovations[k, j] = room[j] / deviation if deviation else 0.0
        for j in range(n if bounded else 0):
            if out.side[k, j]:
                soft, target, noise = out.softness[k, j], out.vectors[1], out.bound_noise
                bound, noise[0, 0] = win.limits[0 if out.side[k, j] > 0 else 1, j], soft
                target[0] = bound - win.x[k, j] + win.multipliers[k, j] * soft * soft
                measure(work, mean, out.unit[j : j + 1], target, noise, room, out.never)
        kalman.record(work, mean, out.roots[k], out.links[k])
        for j in range(n):
            out.step[k, j] = mean[j]
    if not bounded:
        kalman.square(work[kalman.ROOT], work[kalman.SCRATCH], out.cov)
        for i in range(p):
            for j in range(p):
                out.innovation_root[i, j] = work[kalman.INNOVATION, i, j]
    after, before = out.sources[0], out.sources[1]
    after.fill(0.0)
    for index in range(len(rows) - 1, -1, -1):
        k = rows[index]
        for j in range(n if index < solved else 0):
            out.step[k, j], out.links[k, 2 * n, j] = 0.0, 0.0
            out.links[k, 2 * n, n + j] = win.w[k, j]
        kalman.smooth_mean(after, out.roots[k], out.links[k], out.step[k], before)
        for j in range(n):
            out.w[k, j] = before[n + j if index else j]
        after, before = before, after
    if solved:  # the first link is to a sample that may have left
        for j in range(n):
            room[j] = out.step[rows[0], j] - win.gap[rows[0], j]
        whiten(win.spread[rows[0]], room, out.w[rows[0]])
    out.solved[0] = -1


@jit_inner
def hold_bounds(win: Window, out: Sweep, rows: Rows) -> bool:
    """Turn the smoother's step into the best within the bounds. Returns whether that differs.

    It starts from the bounds that were held last, and changes all wrong ones at once while their
    number falls. Otherwise it lets go of one at a time, as in Lawson and Hanson's method for
    non-negative least squares, which improves the multipliers at each turn and so cannot cycle.
    """
    n, inside = len(win.prior), True
    for k in rows:
        for j in range(n):
            inside &= win.limits[0, j] <= win.x[k, j] + out.step[k, j] <= win.limits[1, j]
    for k in rows:
        for j in range(n):
            win.multipliers[k, j] *= not inside
            out.side[k, j], out.accepted[k, j] = np.sign(win.multipliers[k, j]), 0.0
    if inside:
        return False
    kalman.place(out.work[kalman.ROOT], out.unit)
    held = False
    for index in range(len(rows) - 1, -1, -1):
        k = rows[index]
        kalman.smooth_covariance(out.work, out.roots[k], out.links[k])
        for j in range(n):
            room = min(math.sqrt(out.roots[k, j, j]), win.scale[j])
            # Bounds that oppose each other leave less room, which their large multipliers show.
            strain = max(abs(win.multipliers[k, j]) * room, 1.0)
            out.softness[k, j] = _SOFTNESS * room / math.sqrt(strain)
            held |= out.side[k, j] != 0
    fewest, patience = len(rows) * n + 1, _PATIENCE
    for _ in range(100 + 10 * len(rows) * n):
        if held:
            smooth(win, out, rows, YES)
        wrong, share = _review(win, out, rows)
        if not wrong:
            break
        patience = _PATIENCE if wrong < fewest else patience - 1
        held, fewest = True, min(wrong, fewest)
        _pivot(out, rows, share if patience <= 0 else math.inf)
    for k in rows:
        for j in range(n):
            force, soft = out.force[k, j], out.softness[k, j]
            win.multipliers[k, j] = force / (soft * soft) if force * out.side[k, j] > 0 else 0.0
            lower, upper = win.limits[0, j] - win.x[k, j], win.limits[1, j] - win.x[k, j]
            out.step[k, j] = min(max(out.step[k, j], lower), upper)
    return True


@jit_inner
def _review(win: Window, out: Sweep, rows: Rows) -> tuple[int, float]:
    """Find each bound's force: how far beyond it the state would be without its multiplier.

    Returns how many bounds are wrongly held or wrongly free, and the share of the way from the
    accepted forces to these at which the first one that is held lets go.
    """
    wrong, share = 0, math.inf
    for k in rows:
        for j in range(len(win.prior)):
            side, soft, accepted = out.side[k, j], out.softness[k, j], out.accepted[k, j]
            free = out.step[k, j] - win.multipliers[k, j] * soft * soft
            up, down = win.limits[0, j] - win.x[k, j] - free, win.limits[1, j] - win.x[k, j] - free
            force = up if side > 0 else down if side < 0 else max(up, 0.0) + min(down, 0.0)
            if not soft or abs(force) < 1e-14 * (soft / _SOFTNESS + abs(free)):
                force = 0.0
            if force * side < 0:
                share = min(share, accepted / (accepted - force))
            wrong += force != 0 and force * side <= 0
            out.force[k, j] = force
    return wrong, share


@jit_inner
def _pivot(out: Sweep, rows: Rows, share: float) -> None:
    """Accept this share of the change in the forces, and let go of one bound that it frees.

    An infinite share accepts all of it, and changes every bound that is wrong.
    """
    may_free = True
    for k in rows:
        for j in range(out.side.shape[1]):
            side, force, accepted = out.side[k, j], out.force[k, j], out.accepted[k, j]
            if may_free and force * side < 0 and accepted / (accepted - force) <= share:
                may_free = share == math.inf
                out.side[k, j] = out.accepted[k, j] = 0.0
            elif side:
                out.accepted[k, j] += min(share, 1.0) * (force - accepted)
            elif share == math.inf:
                out.side[k, j] = np.sign(force)
