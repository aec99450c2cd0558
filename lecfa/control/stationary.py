"""The stabilising solution of the algebraic Riccati equation, or the reason why there is none."""

import math

import numpy as np

from lecfa.arrays import EPSILON, Array
from lecfa.compiled import jit
from lecfa.control.riccati import SOLVED, solve_semidefinite, sweep

_CIRCLE = 1e-6  # a repeated eigenvalue on the unit circle is computed about this far from it
# Terminal weights, in natural units. Zero loses the fewest digits, but leaves alone an unstable
# mode that costs nothing. The last two are for problems in which 1 is far from the answer.
_STARTS = 0.0, 1.0, 1e-6, 1e6
_DOUBLINGS = 45  # a pole that needs more is within 1e-12 of the unit circle


def stabilising_solution(
    A: Array, B: Array, S: Array, R: Array, cross: Array
) -> tuple[Array, Array]:
    """Return P and K, as the limit of the Riccati recursion."""
    # In units that give the states, the inputs and the cost sizes near 1.
    states, inputs = _natural_units(A, B, S, R)
    A, B = A * states / states[:, None], B * inputs / states[:, None]
    S, R = S * states * states[:, None], R * inputs * inputs[:, None]
    cross = cross * inputs * states[:, None]
    for start in _STARTS:
        if found := _limit(A, B, S, R, cross, start):
            P, K = found
            margin = 1 - np.abs(np.linalg.eigvals(A - B @ K)).max()
            # Rounding alone can draw a pole just inside the unit circle.
            if margin > _CIRCLE or (margin > 1e-12 and not _hidden(A, B, S, R, cross, 1e-13)):
                return P / states / states[:, None], K * inputs[:, None] / states
    raise ValueError(_hidden(A, B, S, R, cross, 1e-7) or _why_none(S, R, cross))


def _limit(
    A: Array, B: Array, S: Array, R: Array, cross: Array, start: float
) -> tuple[Array, Array] | None:
    """Run the recursion to its limit, and again from there to restore the digits that were lost.

    The distance from any P obeys a recursion of the same kind, driven by one stage's change in P.
    """
    stages = A[None], B[None], S[None], R[None], cross[None]
    P, K = np.empty((2, *A.shape)), np.empty((1, *B.T.shape))
    P[1], previous, moved = start * np.eye(len(A)), math.inf, math.inf
    for run in range(20):
        if sweep(*stages, P, K, 0, 1)[0] != SOLVED:
            return None
        change = P[0] - P[1]
        residual, size = np.abs(change).max(), np.abs(P[1]).max()
        stalled = previous / 2 < residual <= 1e-8 * size
        if stalled or residual <= EPSILON * size or moved <= 1e-12 * size:
            return P[1], K[0]
        reach, (m, n) = B.T.copy(), B.T.shape
        solve_semidefinite(R + B.T @ P[1] @ B, reach, R, np.zeros(m), np.zeros(n))
        try:
            distance = _double(A - B @ K[0], B @ reach, change, EPSILON * size / residual)
        except np.linalg.LinAlgError:
            return None
        P[1] += (distance + distance.T) / 2
        previous, moved = residual if run else math.inf, np.abs(distance).max()
    return None


@jit
def _double(F: Array, G: Array, H: Array, share: float) -> Array:
    """The limit of X <- H + F'X (I + GX)⁻¹ F from zero, to this share of itself; or NaN.

    Two stages of this form make one, so each pass doubles the horizon.
    """
    for _ in range(_DOUBLINGS):
        left = np.sum(F * F)
        if not max(share, EPSILON) / 100 < left < math.inf:
            return H if left < 1 else H * math.nan
        W = np.linalg.inv(np.eye(len(F)) + G @ H)
        WF = W @ F
        F, G, H = F @ WF, G + F @ (W @ G) @ F.T, H + F.T @ (H @ WF)
    return H * math.nan


def _natural_units(A: Array, B: Array, S: Array, R: Array) -> tuple[Array, Array]:
    """Powers of two, which rescale without rounding, that bring the nonzero entries near 1."""
    n, m = B.shape
    sizes = np.zeros((n + m, n + m))
    sizes[:n, :n], sizes[:n, n:] = np.abs(A), np.abs(B)
    np.fill_diagonal(sizes, 0)
    weights = np.abs(np.concatenate([S.diagonal(), R.diagonal()]))
    links, weighted = (sizes > 0).astype(float), (weights > 0).astype(float)
    logs, weight_logs = (np.log2(np.where(each > 0, each, 1)) for each in (sizes, weights))
    # Least squares in the exponents e: log|M_ij| + e_j - e_i = 0 and log|w_i| + 2 e_i = 0.
    both = links + links.T
    normal = np.diag(both.sum(axis=0) + 4 * weighted + 1e-6) - both
    exponents = np.linalg.solve(normal, logs.sum(axis=1) - logs.sum(axis=0) - 2 * weight_logs)
    units = np.exp2(np.round(exponents))
    return units[:n], units[n:]


def _hidden(A: Array, B: Array, S: Array, R: Array, cross: Array, limit: float) -> str | None:
    """Test each mode that does not die out: can the input move it, and does the cost see it?"""
    modes = sorted(np.linalg.eigvals(A), key=abs, reverse=True)
    for mode in modes:
        if abs(mode) >= 1 - _CIRCLE and _visibility(mode, A.T, B.T) <= limit:
            return (
                f"no feedback stabilises this system: the input cannot move the mode at "
                f"{_show(mode)}. Add an input that does, or give a finite horizon"
            )
    # What the cost sees once the cross term is absorbed into the input.
    free = np.linalg.pinv(R) @ cross.T
    A, S = A - B @ free, S - cross @ free
    for mode in np.linalg.eigvals(A):
        if abs(abs(mode) - 1) <= _CIRCLE and _visibility(mode, A, S) <= limit:
            return (
                f"there is no stabilising solution: the mode at {_show(mode)} is on the unit "
                "circle and costs nothing, so gentler control is always cheaper. Weight it in S"
            )
    return None


def _why_none(S: Array, R: Array, cross: Array) -> str:
    """The reason, where no mode is hidden."""
    stage_cost = np.block([[S, cross], [cross.T, R]])
    if np.linalg.eigvalsh(stage_cost)[0] < -1e-12:
        return (
            "the cost has no minimum: it can be made as negative as one likes, since "
            "[[S, cross], [cross', R]] is not positive semidefinite"
        )
    if np.linalg.eigvalsh(R)[0] <= 1e-12:
        return (
            "there is no unique stabilising solution: R is singular, and some inputs are free "
            "and change nothing that is paid for, or leave a pole on the unit circle. Weight "
            "them in R"
        )
    return (
        "no stabilising solution was found: to rounding, a mode on or outside the unit circle is "
        "out of the input's reach"
    )


def _visibility(mode: complex, A: Array, view: Array) -> float:
    """The Popov-Belevitch-Hautus test: zero if the mode has an eigenvector that ``view`` misses."""
    blocks = [(A - mode * np.eye(len(A))) / np.linalg.norm(A), view / (np.linalg.norm(view) or 1)]
    return float(np.linalg.svd(np.vstack(blocks), compute_uv=False)[-1])


def _show(mode: complex) -> str:
    return f"{mode.real:.5g}" if abs(mode.imag) <= _CIRCLE else f"{mode:.5g}"
