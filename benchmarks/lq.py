"""``lqr`` beside QuantEcon's ``LQ`` and SciPy's Riccati solver, on random systems."""

from collections.abc import Iterator

import numpy as np
import quantecon
from scipy import linalg

import lecfa
from benchmarks.harness import Comparison, compare


def run() -> Iterator[Comparison]:
    yield finite_horizon(2, 1, target=20)
    yield finite_horizon(12, 4)
    yield finite_horizon(50, 10, target=2)
    yield no_horizon(2, 1)
    yield no_horizon(50, 10)


def system(n: int, m: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(n)
    A = rng.normal(size=(n, n))
    # If A is unstable, QuantEcon's P drifts from symmetry, and the answers cannot be compared.
    A *= 0.98 / np.abs(np.linalg.eigvals(A)).max()
    return A, rng.normal(size=(n, m)), np.eye(n), np.eye(m)


def finite_horizon(n: int, m: int, target: float | None = None, stages: int = 200) -> Comparison:
    A, B, S, R = system(n, m)

    def peer() -> np.ndarray:
        lq = quantecon.LQ(R, S, A, B, T=stages, Rf=S)
        for _ in range(stages):
            lq.update_values()
        return lq.P

    return compare(
        f"`lqr`, {n} states, {stages} stages",
        lambda: lecfa.lqr(A, B, S, R, horizon=stages).P[0],
        {"QuantEcon": peer},
        tolerance=1e-9,
        target=target,
    )


def no_horizon(n: int, m: int) -> Comparison:
    A, B, S, R = system(n, m)
    peers = {
        "QuantEcon": lambda: quantecon.LQ(R, S, A, B).stationary_values()[0],
        "SciPy": lambda: linalg.solve_discrete_are(A, B, S, R),
    }
    work = f"`lqr`, {n} states, no horizon"
    return compare(work, lambda: lecfa.lqr(A, B, S, R).P, peers, tolerance=1e-9, target=2)
