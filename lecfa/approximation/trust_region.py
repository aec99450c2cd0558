"""One step of Gauss-Newton or Levenberg-Marquardt, within bounds.

Everything here works on the triangular factor [R z] of [D e], the Jacobian of the model beside
its errors. The linear model of the cost is ½‖z − Rδ‖² plus a constant.
"""

import math

import numpy as np

from lecfa.arrays import EPSILON, Array
from lecfa.compiled import jit
from lecfa.triangular import add_rows, back_substitute, norm, pivot, whiten

STEP_TOLERANCE = 1e-10


@jit
def descent_direction(factor: Array) -> Array:
    """Minus the gradient of the cost, D'e (``nls-gradient``)."""
    direction = np.zeros(len(factor) - 1)
    for i in range(len(direction)):
        for j in range(i, len(direction)):
            direction[j] += factor[i, j] * factor[i, -1]
    return direction


@jit
def column_lengths(factor: Array) -> Array:
    """How much each parameter moves the model; the last entry is the length of the errors."""
    lengths = np.zeros(len(factor))
    for j in range(len(factor)):
        for i in range(j + 1):
            lengths[j] += factor[i, j] * factor[i, j]
        lengths[j] = math.sqrt(lengths[j])
    return lengths


@jit
def _damped_step(factor: Array, weights: Array, scale: Array, radius: float) -> tuple[Array, bool]:
    """The best step whose scaled length is about ``radius`` at most (``lm-step``).

    Parameters of weight zero stay, as do those that only repeat what others can do.
    """
    pivoted, order, rank = pivot(factor, weights)
    damped, block = np.zeros((rank + 1, rank + 1)), np.empty((rank + 1, rank))
    scaled, step = np.empty(rank), np.zeros(len(weights))
    damping = 0.0
    for _ in range(50):
        for i in range(rank):
            damped[i, rank] = pivoted[i, -1]
            for j in range(i, rank):
                damped[i, j] = pivoted[i, j] / (weights[order[j]] * scale[order[j]])
        if damping > 0:
            for j in range(rank + 1):
                for i in range(rank):
                    block[j, i] = math.sqrt(damping) if i == j else 0.0
            add_rows(damped, block, rank)
        for i in range(rank):
            scaled[i] = damped[i, rank]
        back_substitute(damped, scaled)
        for i in range(rank):
            step[order[i]] = scaled[i] / scale[order[i]]
        length = norm(scaled)
        if length <= 1.1 * radius:
            break
        # Newton's method on 1/length = 1/radius, which is nearly linear in the damping.
        whiten(damped, scaled, scaled)
        damping += (length / radius - 1) * (length / norm(scaled)) ** 2
    return step, damping > 0


@jit
def propose(
    factor: Array, theta: Array, limits: Array, scale: Array, radius: float, data_norm: float
) -> tuple[Array, float, float, float, bool, bool]:
    """Propose the next parameters, between ``limits[0]`` and ``limits[1]``.

    ``scale`` keeps the greatest length that each column has had, which makes the radius
    independent of units. Returns the parameters, the scaled length of the step, the predicted
    fall in cost, the rounding error of the cost, whether the step was damped, and whether it is
    so small that it can be the last.
    """
    p = len(theta)
    lengths, downhill = column_lengths(factor), descent_direction(factor)
    weights, magnitude = np.zeros(p), data_norm
    for j in range(p):
        scale[j] = max(scale[j], lengths[j])
        magnitude += lengths[j] * abs(theta[j])
        if lengths[j] > 0 and theta[j] != limits[1 if downhill[j] > 0 else 0, j]:
            weights[j] = 1 / lengths[j]

    # Walk until a parameter meets its bound, hold it there, and solve again for the others.
    trial, remaining = theta.copy(), factor.copy()
    predicted, was_damped = 0.0, False
    while True:
        step, damped = _damped_step(remaining, weights, scale, radius)
        was_damped |= damped
        fraction, blocked = 1.0, -1
        for j in range(p):
            room = limits[1 if step[j] > 0 else 0, j] - trial[j]
            if abs(room) < fraction * abs(step[j]):
                fraction, blocked = room / step[j], j
        for i in range(p):
            trial[i] = min(max(trial[i] + fraction * step[i], limits[0, i]), limits[1, i])
            change = 0.0
            for j in range(i, p):
                change += fraction * factor[i, j] * step[j]
            predicted += change * (remaining[i, p] - change / 2)
            remaining[i, p] -= change
        if blocked < 0:
            break
        trial[blocked] = limits[1 if step[blocked] > 0 else 0, blocked]
        weights[blocked] = 0.0
        radius *= 1 - fraction

    settled = True
    for j in range(p):
        settled &= abs(trial[j] - theta[j]) <= STEP_TOLERANCE * abs(theta[j])
        step[j] = scale[j] * (trial[j] - theta[j])
    blur = 2 * EPSILON * (magnitude + lengths[p])  # the rounding error in the errors
    noise = 4 * blur * (lengths[p] + blur)
    last = not was_damped and (predicted <= blur * blur or (settled and predicted <= noise))
    return trial, norm(step), predicted, noise, was_damped, last
