"""Linear-quadratic control."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lecfa.arrays import Array, as_count, as_finite, require_memory
from lecfa.control import riccati
from lecfa.control.stationary import stabilising_solution
from lecfa.control.trajectory import Trajectory, read_steps
from lecfa.progress import batches

_FAILURES = {
    riccati.NO_MINIMUM: "the cost has no minimum over the input, since R + B'PB is not positive "
    "definite. Check that [[S, cross], [cross', R]] and terminal are positive semidefinite",
    riccati.ROUNDED_AWAY: "the cost-to-go is so much larger than the stage cost that rounding "
    "would decide the result. Lower terminal; or, if the input cannot reach an unstable mode, "
    "shorten the horizon",
    riccati.OVERFLOWED: "the cost-to-go overflows, as it does when the input cannot reach an "
    "unstable mode. Shorten the horizon",
}


@dataclass(frozen=True, eq=False)
class LQSolution:
    """The optimal feedback u = -Kx, and the cost x'Px that it pays from x on.

    Attributes
    ----------
    P
        Shape (N + 1, n, n), or (n, n) with no horizon.
    K
        Shape (N, m, n), or (m, n) with no horizon.
    """

    P: Array
    K: Array
    _A: Array = field(repr=False)
    _B: Array = field(repr=False)

    @property
    def poles(self) -> Any:
        """The eigenvalues of A - BK, for a solution with no horizon."""
        if self.K.ndim == 3:
            raise ValueError("gains that vary over a horizon have no poles; call lqr without one")
        return np.sort_complex(np.linalg.eigvals(self._A[0] - self._B[0] @ self.K))

    def simulate(self, x0: Any, *, steps: int | None = None) -> Trajectory:
        """Run the closed loop from ``x0``, by default to the horizon. The cost is x0'P x0."""
        m, n = self.K.shape[-2:]
        x0 = as_finite(x0, "x0").reshape(-1)
        if x0.shape != (n,):
            raise ValueError(f"x0 must have {n} entries, but has {len(x0)}")
        steps = read_steps(steps, len(self.K) if self.K.ndim == 3 else None)
        require_memory(steps * (n + m), f"{steps:,} steps")
        A, B, K = self._A, self._B, self.K.reshape(-1, m, n)
        states, inputs = np.empty((steps + 1, n)), np.empty((steps, m))
        states[0] = x0
        for k in range(steps):
            inputs[k] = -K[k % len(K)] @ states[k]
            states[k + 1] = A[k % len(A)] @ states[k] + B[k % len(B)] @ inputs[k]
        return Trajectory(states, inputs, float(x0 @ self.P.reshape(-1, n, n)[0] @ x0))


def lqr(
    A: Any,
    B: Any,
    S: Any,
    R: Any,
    *,
    horizon: int | None = None,
    terminal: Any = None,
    cross: Any = None,
) -> LQSolution:
    """Minimise the sum of x'Sx + u'Ru + 2x'(cross)u for the system x⁺ = Ax + Bu.

    Parameters
    ----------
    A, B, cross
        Shapes (n, n), (n, m) and (n, m). With one input, B and cross may be vectors.
    S, R
        Shapes (n, n) and (m, m); or a diagonal; or a number, for that multiple of the identity.
        Only their symmetric parts count. R may be singular.
    horizon
        The number of stages N. Any matrix may then vary, with a leading axis of length N. With
        no horizon the result is the best of the feedbacks that stabilise the system.
    terminal
        The weight on the last state. By default it is S, or the last S if that varies.

    Raises
    ------
    ValueError
        If the cost has no minimum, or no stabilising solution exists. It says why.

    Examples
    --------
    >>> lq = lqr([[1, 0.1], [0, 1]], [0.005, 0.1], S=1, R=0.1, horizon=20)
    >>> lq.K[0].round(4)
    array([[2.4302, 3.391 ]])
    """
    horizon = None if horizon is None else as_count(horizon, "horizon")
    A, B = as_finite(A, "A"), as_finite(B, "B")
    n, m = (A.shape[-1] if A.ndim > 1 else 1), (B.shape[-1] if B.ndim > 1 else 1)
    if not n * m:
        raise ValueError(f"A and B must not be empty, but have shapes {A.shape} and {B.shape}")
    A, B = _stages(A, "A", (n, n), horizon), _stages(B, "B", (n, m), horizon)
    S, R = _weights(S, "S", n, horizon), _weights(R, "R", m, horizon)
    cross = (
        np.zeros((1, n, m))
        if cross is None
        else _stages(as_finite(cross, "cross"), "cross", (n, m), horizon)
    )
    if horizon is None:
        if terminal is not None:
            raise ValueError("terminal needs a horizon")
        return LQSolution(*stabilising_solution(A[0], B[0], S[0], R[0], cross[0]), A, B)

    require_memory((horizon + 1) * n * (n + m), f"P and K for a horizon of {horizon:,}")
    P, K = np.empty((horizon + 1, n, n)), np.empty((horizon, m, n))
    P[-1] = S[-1] if terminal is None else _weights(terminal, "terminal", n, None)[0]
    batch = 1 + 10**9 // (n + m + 10) ** 3  # a fraction of a second, so that Ctrl-C is heard
    for done, goal in batches(horizon, batch, "stages"):
        status, stage = riccati.sweep(A, B, S, R, cross, P, K, horizon - goal, horizon - done)
        if status != riccati.SOLVED:
            raise ValueError(f"at stage {stage}, {_FAILURES[status]}")
    return LQSolution(P, K, A, B)


def _stages(matrix: Array, name: str, shape: tuple[int, int], horizon: int | None) -> Array:
    """The matrix with a leading axis for the stage, of length 1 where it is constant."""
    is_column = shape[1] == 1 and matrix.ndim < 2 and matrix.size == shape[0]
    if matrix.shape == shape or is_column:
        return matrix.reshape(1, *shape)
    if horizon and matrix.shape == (horizon, *shape):
        return matrix
    varying = f", or {(horizon, *shape)} to vary with the stage" if horizon else ""
    remedy = (
        "; only stage matrices can vary, and only over a horizon"
        if matrix.ndim == 3 and not horizon
        else ""
    )
    raise ValueError(
        f"{name} has shape {matrix.shape}, but must have shape {shape}{varying}{remedy}"
    )


def _weights(value: Any, name: str, size: int, horizon: int | None) -> Array:
    matrix = as_finite(value, name)
    if matrix.shape == (size,) and size == horizon and size > 1:
        raise ValueError(
            f"{name} has {size} entries, which could be a diagonal or one for each stage; "
            "give it as a matrix, or as a matrix for each stage"
        )
    if matrix.shape in ((), (size,)):
        return (matrix * np.eye(size))[None]
    matrix = _stages(matrix, name, (size, size), horizon)
    return np.ascontiguousarray((matrix + matrix.transpose(0, 2, 1)) / 2)
