"""The unscented transform (ukf-sigma-points), in square-root form."""

import math
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from lecfa.arrays import EPSILON, Array, as_finite_number, as_positive
from lecfa.compiled import jit_inner
from lecfa.dynamics.model import Model
from lecfa.dynamics.stepping import Stepper, wrap
from lecfa.estimation.kalman import EXTRA, ROOT, ROWS, clear
from lecfa.lanes import CANCELLED

# An angle computed with one of these can jump by a turn between two sigma points.
_JUMPING = (sp.atan2, sp.atan, sp.arg, sp.Mod, sp.floor, sp.ceiling, sp.frac, sp.Piecewise)


class Cloud(NamedTuple):
    """The 2n + 1 sigma points, and the model at all of them. Arrays hold the points end to end."""

    stepper: Stepper
    reach: float  # how many deviations out the points lie
    shift: float  # see ``gather``
    points: Array
    values: Array
    step_jumps: NDArray[np.bool_]
    output_jumps: NDArray[np.bool_]


def new_cloud(model: Model, alpha: Any, beta: Any, kappa: Any) -> Cloud:
    """Room for the points that these constants of :func:`lecfa.ukf` describe."""
    n, alpha = len(model.states), as_positive(alpha, "alpha")
    kappa = 3.0 - n if kappa is None else as_finite_number(kappa, "kappa")
    spread = alpha * alpha * (n + kappa)
    if not 0 < spread < math.inf:
        raise ValueError(f"alpha² ({n} + kappa) must be positive and finite, but is {spread:g}")
    least = -alpha * alpha * kappa / n
    beta = least + 2 / n if beta is None else as_finite_number(beta, "beta")
    if beta < least:
        raise ValueError(
            f"beta is {beta:g}, which could make a variance negative; with this alpha and kappa "
            f"it must be at least {least:g}"
        )
    return Cloud(
        model.stepper(rows=2 * n + 1),
        math.sqrt(spread),
        math.sqrt((beta - least) * spread / n) - spread / n,
        np.zeros((2 * n + 1) * n),
        np.zeros((2 * n + 1) * max(n, len(model.outputs))),
        model.state_angles & [not model.is_continuous and f.has(*_JUMPING) for f in model.dynamics],
        model.output_angles & [h.has(*_JUMPING) for h in model.outputs.values()],
    )


@jit_inner
def scatter(work: Array, mean: Array, reach: float, points: Array) -> None:
    """The mean, and a pair of points around it along each row of the root."""
    n = len(mean)
    for i in range(n):
        points[i] = mean[i]
    for j in range(n):
        for i in range(n):
            step = reach * work[ROOT, j, i]
            points[(2 * j + 1) * n + i] = mean[i] + step
            points[(2 * j + 2) * n + i] = mean[i] - step


@jit_inner
def gather(
    work: Array, cloud: Cloud, jumps: NDArray[np.bool_], jacobian: Array, mean: Array
) -> None:
    """From a function's values at the points to their mean and their covariance.

    Half the difference within a pair is a slope, and goes to ROWS. Half the sum is a bend, and goes
    to EXTRA. Adding ``shift`` times the mean bend to each does the work of the centre's weight,
    which may be negative. A ``jacobian`` that has columns only sizes the rounding errors.
    """
    n, size, reach, values = cloud.stepper.n, len(mean), cloud.reach, cloud.values
    rows, bends, scale = work[ROWS], work[EXTRA], 0.5 / reach
    clear(rows, n, size)
    clear(bends, n, size)
    for i in range(size):
        centre, total = values[i], 0.0
        for j in range(n):
            ahead, behind = values[(2 * j + 1) * size + i], values[(2 * j + 2) * size + i]
            rounding = 2 * EPSILON * (abs(ahead) + abs(behind))
            for k in range(jacobian.shape[1]):
                extent = abs(cloud.points[k]) + reach * abs(work[ROOT, j, k])
                rounding += CANCELLED * abs(jacobian[i, k]) * extent
            ahead, behind = ahead - centre, behind - centre
            if jumps[i]:
                ahead, behind = wrap(ahead), wrap(behind)
            slope, bend = ahead - behind, ahead + behind
            rows[j, i] = 0.0 if abs(slope) < rounding else scale * slope
            bends[j, i] = 0.0 if abs(bend) < rounding else scale * bend
            total += bends[j, i]
        mean[i] = centre + total / reach
        for j in range(n):
            bends[j, i] += cloud.shift * total / (reach * reach)
