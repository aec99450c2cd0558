"""The steps of the Kalman filter and smoother, on square roots of the covariances.

A *root* of Σ is a matrix S with S'S = Σ, so that x = mean + S'z for independent standard normal
sources z, one for each row. Rotating the rows changes the sources and not Σ, and every step here
is a series of such rotations. Nothing is inverted, so singular covariances need no special care.

To smooth, ``mean`` has 2n entries in place of n: the filter then also estimates the sources of
the previous sample, and with 3n those of the process noise too. What it learns of them is a
*link*, and the backward sweep follows the links.

The steps know no model and allocate nothing. They work in the matrices of a :func:`workspace`,
and only compiled loops can call them.
"""

import math
from typing import Any

import numpy as np

from lecfa.arrays import Array
from lecfa.compiled import jit_inline, jit_inner
from lecfa.dynamics.stepping import wrap
from lecfa.lanes import LANES, absolute, load, plus, store, times, unless_cancelled, zeros

# The matrices of a workspace.
ROOT = 0  # the upper triangular root of the state's covariance
ROWS = 1  # row j: how far source j moves the next state, or the outputs
EXTRA = 2  # rows that belong to none of the state's sources, and act as further noise
INNOVATION = 3  # the upper triangular root of the innovation's covariance
GAIN = 4  # row j: how far one standard deviation of innovation j moves the state
SCRATCH = 5

_UNDERFLOW = 1e-300


def workspace(size: int) -> Array:
    """Room for a mean or a measurement of this size, with rows padded and aligned to lanes."""
    width = -(-size // LANES) * LANES
    memory = np.zeros((SCRATCH + 1) * size * width + LANES)
    first = -memory.__array_interface__["data"][0] // 8 % LANES
    return memory[first : first - LANES].reshape(SCRATCH + 1, size, width)


@jit_inline
def clear(matrix: Array, rows: int, columns: int) -> None:
    """Zero the leading block of a workspace matrix."""
    for i in range(rows):
        for j in range(0, columns, LANES):
            store(matrix, i, j, zeros())


@jit_inline
def place(matrix: Array, block: Array) -> None:
    """Copy a block into the corner of a workspace matrix."""
    clear(matrix, block.shape[0], block.shape[1])
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            matrix[i, j] = block[i, j]


@jit_inline
def multiply(product: Array, root: Array, matrix: Array, n: int, columns: int) -> None:
    """The product of an upper triangular root and a matrix with n rows."""
    for i in range(n):
        for j in range(0, columns, LANES):
            total, size = zeros(), zeros()
            for k in range(i, n):
                term = times(root[i, k], load(matrix, k, j))
                total, size = plus(total, term), plus(size, absolute(term))
            store(product, i, j, unless_cancelled(total, size))


@jit_inline
def square(root: Array, scratch: Array, covariance: Array) -> None:
    """The covariance S'S of an upper triangular root."""
    n = len(covariance)
    for i in range(n):
        for j in range(0, n, LANES):
            total = zeros()
            for k in range(min(i + 1, j + LANES)):
                total = plus(total, times(root[k, i], load(root, k, j)))
            store(scratch, i, j, total)
    for i in range(n):
        for j in range(n):
            covariance[i, j] = scratch[i, j]


@jit_inline
def _givens(length: float, variance: float, entry: float) -> tuple[float, float, float, float]:
    """The cosine and sine that turn (length, entry) onto its first axis, and the new length.

    Its square is carried along, so that no root waits for the last. An overflow gives NaN.
    """
    variance += entry * entry
    longer = math.sqrt(variance)
    inverse = longer * (1 / variance)
    return length * inverse, entry * inverse, longer, variance


@jit_inline
def _rotate(
    upper: Array, j: int, lower: Array, i: int, cos: float, sin: float, first: int, last: int
) -> None:
    """Rotate row j of one matrix with row i of another, from column ``first`` to ``last``."""
    for k in range(first - first % LANES, last, LANES):
        a, b = load(upper, j, k), load(lower, i, k)
        store(upper, j, k, plus(times(cos, a), times(sin, b)))
        kept = times(cos, b)
        store(lower, i, k, unless_cancelled(plus(kept, times(-sin, a)), kept))


@jit_inline
def absorb(root: Array, rows: Array, count: int, n: int, size: int) -> None:
    """Rotate ``count`` rows into a triangular root, until their first n columns are zero."""
    for j in range(n):
        length = root[j, j]
        variance = length * length
        for i in range(count - 1, -1, -1):
            entry = rows[i, j]
            if not entry * entry < _UNDERFLOW:
                cos, sin, length, variance = _givens(length, variance, entry)
                _rotate(root, j, rows, i, cos, sin, j, size)


@jit_inline
def linearise(work: Array, jacobian: Array) -> None:
    """Carry the state's sources through a Jacobian, A before ``predict`` or C before ``update``."""
    columns, n = jacobian.shape
    transposed = work[SCRATCH]
    clear(transposed, n, columns)
    for i in range(columns):
        for j in range(n):
            transposed[j, i] = jacobian[i, j]
    multiply(work[ROWS], work[ROOT], transposed, n, columns)


@jit_inline
def predict(work: Array, mean: Array, noise: Array, extra: int) -> None:
    """Σ⁻ = A Σ A' + Σ_w (ekf-predict-covariance), from ROWS and ``extra`` rows of EXTRA.

    ``noise`` is an upper triangular root of Σ_w. The caller moves ``mean[:n]``.
    """
    n, size = len(noise), len(mean)
    root, rows = work[ROOT], work[ROWS]
    clear(root, size, size)
    place(root, noise)
    if extra:
        absorb(root, work[EXTRA], extra, n, n)
    for j in range(n, size):
        mean[j] = 0.0
        for i in range(n):
            rows[i, j] = 1.0 if j == n + i else 0.0
            root[i, j] = 1.0 if j == 2 * n + i else 0.0
    absorb(root, rows, n, n, size)
    for j in range(n, size):
        for i in range(n):
            root[n + i, j] = rows[i, j]


@jit_inner
def start(work: Array, mean: Array, root: Array) -> None:
    """Begin from a prior with this upper triangular root. The caller sets ``mean[:n]``."""
    clear(work[ROOT], len(mean), len(mean))
    place(work[ROOT], root)
    for j in range(len(root), len(mean)):
        work[ROOT, j - len(root), j], mean[j] = 1.0, 0.0


@jit_inline
def update(
    work: Array,
    mean: Array,
    n: int,
    innovation: Array,
    noise: Array,
    extra: int,
    angles: Any = None,
) -> None:
    """Condition on a measurement (ekf-gain, ekf-update), from ROWS and ``extra`` rows of EXTRA.

    ``noise`` is any square root of Σ_ε, and NaN in ``innovation`` marks a missing entry. Each
    entry is replaced by the part of it that earlier entries do not explain. The standard
    deviation of that part is on the diagonal of INNOVATION: zero if it is missing or was certain.
    ``angles`` flags the entries that wrap.
    """
    m, size = len(innovation), len(mean)
    root, rows, spread, gain = work[ROOT], work[ROWS], work[INNOVATION], work[GAIN]
    place(work[SCRATCH], noise)
    for j in range(m):
        if math.isnan(innovation[j]):
            for i in range(max(n, m, extra)):
                rows[i, j] = work[SCRATCH, i, j] = work[EXTRA, i, j] = 0.0
    clear(spread, m, m)
    clear(gain, m, size)
    absorb(spread, work[SCRATCH], m, m, m)
    if extra:
        absorb(spread, work[EXTRA], extra, m, m)
    for j in range(m):
        length = spread[j, j]
        variance = length * length
        for i in range(n - 1, -1, -1):  # from the bottom up, which keeps the root triangular
            entry = rows[i, j]
            if not entry * entry < _UNDERFLOW:
                cos, sin, length, variance = _givens(length, variance, entry)
                _rotate(spread, j, rows, i, cos, sin, j, m)
                _rotate(gain, j, root, i, cos, sin, i, size)
        if length != 0.0:
            surprise = innovation[j] / length
            for i in range(size):
                mean[i] += surprise * gain[j, i]
            for i in range(j + 1, m):
                innovation[i] -= surprise * spread[j, i]
                if angles is not None and angles[i]:
                    innovation[i] = wrap(innovation[i])


@jit_inline
def record(work: Array, mean: Array, root: Array, link: Array) -> None:
    """Keep what the backward sweep needs of a sample: its root, and a link of 2n + 1 rows.

    These rows are G, E and c' in z_before = c + G'z + E'(sources that no later sample sees).
    """
    n, carried = len(root), link.shape[1]
    for j in range(carried):
        link[2 * n, j] = mean[n + j]
    for i in range(2 * n):
        for j in range(carried):
            link[i, j] = work[ROOT, i, n + j]
    for i in range(n):
        for j in range(n):
            root[i, j] = work[ROOT, i, j]


@jit_inline
def smooth_mean(sources: Array, root: Array, link: Array, mean: Array, before: Array) -> None:
    """One step of the backward sweep: correct a filtered mean, given its sources' smoothed mean.

    That is zero at the last sample. ``before`` receives the same for the sample before.
    """
    n = len(root)
    for j in range(len(before)):
        before[j] = link[2 * n, j]
    for i in range(n):
        for j in range(i, n):
            mean[j] += sources[i] * root[i, j]
        for j in range(len(before)):
            before[j] += sources[i] * link[i, j]


@jit_inner
def smooth_covariance(work: Array, root: Array, link: Array) -> None:
    """One step of the backward sweep: overwrite a filtered root with the smoothed covariance.

    ROOT holds the root of the sources' smoothed covariance, which is I at the last sample. It
    moves to the sample before as in a prediction, with G' for A and E for the noise.
    """
    n = len(root)
    place(work[SCRATCH], root)
    multiply(work[ROWS], work[ROOT], work[SCRATCH], n, n)
    square(work[ROWS], work[SCRATCH], root)
    place(work[SCRATCH], link[:n])
    multiply(work[ROWS], work[ROOT], work[SCRATCH], n, n)
    place(work[EXTRA], link[n : 2 * n])
    clear(work[ROOT], n, n)
    absorb(work[ROOT], work[ROWS], n, n, n)
    absorb(work[ROOT], work[EXTRA], n, n, n)
