"""The Riccati recursion, compiled."""

import math

import numpy as np

from lecfa.arrays import EPSILON, Array
from lecfa.compiled import jit

SOLVED, NO_MINIMUM, ROUNDED_AWAY, OVERFLOWED = range(4)

# A stage is refused if rounding may have changed its gain or its cost by more than this fraction.
_ACCURACY = 1e-4


@jit
def sweep(
    A: Array, B: Array, S: Array, R: Array, cross: Array, P: Array, K: Array, first: int, last: int
) -> tuple[int, int]:
    """Fill P[k] and K[k] for k from ``last`` - 1 down to ``first``, given P[last].

    Each matrix has a leading axis for the stage, of length 1 where it is constant. Returns how
    the sweep ended, and at which stage.
    """
    n, m = B.shape[1:]
    PB, G, F, PF = np.empty((n, m)), np.empty((m, m)), np.empty((n, n)), np.empty((n, n))
    RK, roots, input_doubt, state_doubt = np.empty((m, n)), np.empty(n), np.empty(m), np.empty(n)
    for k in range(last - 1, first - 1, -1):
        Ak, Bk, Sk, Rk, Nk = (
            A[k % len(A)],
            B[k % len(B)],
            S[k % len(S)],
            R[k % len(R)],
            cross[k % len(cross)],
        )
        later, now, gain = P[k + 1], P[k], K[k]

        # G K = B'PA + N', with G = R + B'PB (lq-gain-v)
        np.dot(later, Bk, PB)
        np.dot(Bk.T, PB, G)
        np.dot(PB.T, Ak, gain)
        for i in range(n):
            roots[i] = math.sqrt(abs(later[i, i]))
        _rounding(Rk, Bk, roots, input_doubt)
        _rounding(Sk, Ak, roots, state_doubt)
        for i in range(m):
            for j in range(m):
                G[i, j] += Rk[i, j]
            for j in range(n):
                gain[i, j] += Nk[j, i]
        status = solve_semidefinite(G, gain, Rk, input_doubt, state_doubt)
        if status != SOLVED:
            return status, k

        # P = S + K'RK - NK - K'N' + F'PF, with F = A - BK (lq-joseph). Errors in K enter only
        # squared, and nothing large is subtracted.
        np.dot(Bk, gain, F)
        for i in range(n):
            for j in range(n):
                F[i, j] = Ak[i, j] - F[i, j]
        np.dot(later, F, PF)
        np.dot(F.T, PF, now)
        np.dot(Rk, gain, RK)
        for i in range(m):
            for j in range(n):
                RK[i, j] -= 2 * Nk[j, i]
        np.dot(gain.T, RK, PF)
        for i in range(n):
            for j in range(n):
                PF[i, j] += now[i, j] + Sk[i, j]
        for i in range(n):
            for j in range(n):
                now[i, j] = (PF[i, j] + PF[j, i]) / 2
        _rounding(Sk, F, roots, state_doubt)
        for i in range(n):
            if not math.isfinite(now[i, i]):
                return OVERFLOWED, k
            if Sk[i, i] > 0 and state_doubt[i] > _ACCURACY * (abs(now[i, i]) + Sk[i, i]):
                return ROUNDED_AWAY, k
    return SOLVED, first


@jit
def _rounding(weight: Array, M: Array, roots: Array, doubt: Array) -> None:
    """The rounding error on the diagonal of weight + M'PM, from the roots of P's diagonal."""
    for j in range(len(doubt)):
        doubt[j] = 0.0
    for i in range(len(roots)):
        for j in range(len(doubt)):
            doubt[j] += abs(M[i, j]) * roots[i]
    for j in range(len(doubt)):
        doubt[j] = EPSILON * (abs(weight[j, j]) + doubt[j] * doubt[j])


@jit
def solve_semidefinite(G: Array, right: Array, R: Array, doubt: Array, state_doubt: Array) -> int:
    """Overwrite ``right`` with G⁻¹ right, where ``doubt`` is the rounding error of G's diagonal.

    An input that neither costs nor achieves anything beyond the earlier ones gets a gain of zero.
    """
    m, n = right.shape
    for i in range(m):
        if not math.isfinite(G[i, i] + doubt[i]):
            return OVERFLOWED
        if R[i, i] > 0 and doubt[i] > _ACCURACY * (abs(G[i, i]) + R[i, i]):
            return ROUNDED_AWAY
        if G[i, i] < -16 * doubt[i]:
            return NO_MINIMUM
        if G[i, i] <= 16 * doubt[i]:
            for j in range(i + 1, m):
                if G[i, j] ** 2 > 32 * doubt[i] * (abs(G[j, j]) + doubt[j]):
                    return NO_MINIMUM
            for j in range(n):
                if right[i, j] ** 2 > 32 * doubt[i] * state_doubt[j] / EPSILON:
                    return NO_MINIMUM
            G[i, i] = math.inf
        for row in range(i + 1, m):
            ratio = G[row, i] / G[i, i]
            doubt[row] += ratio * ratio * doubt[i]
            for j in range(i + 1, m):
                G[row, j] -= ratio * G[i, j]
            for j in range(n):
                right[row, j] -= ratio * right[i, j]
    for i in range(m - 1, -1, -1):
        for row in range(i + 1, m):
            for j in range(n):
                right[i, j] -= G[i, row] * right[row, j]
        for j in range(n):
            right[i, j] /= G[i, i]
    return SOLVED
