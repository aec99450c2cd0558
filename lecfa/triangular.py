"""QR factors that grow a block of rows at a time.

A ``factor`` is an upper triangular R with R'R = M'M, for a tall matrix M that is never stored.
A ``block`` holds rows of M transposed, so that each column of M is contiguous.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lecfa.arrays import Array
from lecfa.compiled import jit, jit_inline, jit_sums

# A column is dependent if the others explain all but this fraction of its length.
RANK_TOLERANCE = 1e-12


@jit_sums
def _reflect(factor: Array, block: Array, rows: int, j: int) -> None:
    """Move column j of the block into row j of the factor, by a Householder reflection."""
    tail = 0.0
    for i in range(rows):
        tail += block[j, i] * block[j, i]
    if tail == 0.0:
        return
    norm = math.sqrt(factor[j, j] * factor[j, j] + tail)
    head = factor[j, j] + norm
    for k in range(j + 1, len(block)):
        overlap = head * factor[j, k]
        for i in range(rows):
            overlap += block[j, i] * block[k, i]
        overlap /= norm * head
        factor[j, k] = overlap * head - factor[j, k]
        column, reflector = block[k], block[j]
        for i in range(rows):
            column[i] -= overlap * reflector[i]
    factor[j, j] = norm


@jit
def add_rows(factor: Array, block: Array, rows: int) -> None:
    """Extend the factor by the first ``rows`` rows of the block, which is overwritten."""
    for j in range(len(block)):
        _reflect(factor, block, rows, j)


@jit
def norm(vector: Array) -> float:
    """The Euclidean length."""
    total = 0.0
    for entry in vector:
        total += entry * entry
    return math.sqrt(total)


@jit
def pivot(factor: Array, weights: Array) -> tuple[Array, NDArray[np.int64], int]:
    """Refactor with independent columns first; the last column stays last.

    Column j is multiplied by ``weights[j]``: the inverse of its length, so that units do not
    decide the rank, or zero to leave it out. Returns the new factor, the order and the rank.
    """
    size = len(factor)
    order = np.empty(size - 1, np.int64)
    block = np.empty((size, size))
    for j in range(size):
        for i in range(size):
            block[j, i] = factor[i, j] * (weights[j] if j < size - 1 else 1.0)
    for j in range(size - 1):
        order[j] = j
    pivoted = np.zeros((size, size))
    for j in range(size - 1):
        best, longest = j, 0.0
        for k in range(j, size - 1):
            length = norm(block[k])
            if length > 1.01 * longest:  # ties keep their order, whatever the rounding
                best, longest = k, length
        if longest <= RANK_TOLERANCE:
            return pivoted, order, j
        order[j], order[best] = order[best], order[j]
        for i in range(size):
            block[j, i], block[best, i] = block[best, i], block[j, i]
            pivoted[i, j], pivoted[i, best] = pivoted[i, best], pivoted[i, j]
        _reflect(pivoted, block, size, j)
    return pivoted, order, size - 1


@jit
def back_substitute(factor: Array, vector: Array) -> None:
    """Overwrite ``vector`` with R⁻¹ vector, for the leading block R of matching size."""
    for i in range(len(vector) - 1, -1, -1):
        for j in range(i + 1, len(vector)):
            vector[i] -= factor[i, j] * vector[j]
        vector[i] /= factor[i, i]


@jit_inline
def whiten(root: Array, vector: Array, sources: Array) -> None:
    """Solve root' sources = vector, as far as both reach. A source that moves nothing is zero."""
    for i in range(min(len(root), len(sources))):
        rest = vector[i]
        for j in range(i):
            rest -= root[j, i] * sources[j]
        sources[i] = rest / root[i, i] if root[i, i] else 0.0
