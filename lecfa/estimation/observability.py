"""Which changes of the state, or of augmented parameters, leave every output as it is."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lecfa.arrays import Array, require_memory
from lecfa.compiled import jit
from lecfa.dynamics.logs import Log, read_schedule, read_state
from lecfa.dynamics.model import Model, require_model
from lecfa.dynamics.stepping import (
    FAILURES,
    NOT_FINITE,
    PAUSE,
    Stepper,
    advance_by,
    observe,
    wrapped,
)
from lecfa.errors import ConvergenceError
from lecfa.progress import run_to_end
from lecfa.symbolic.names import Named

# A second run starts this fraction away. Whatever that changes was decided by rounding.
_NUDGE = 1e-13
_WEAKEST = 1e-11
_PROBES = 1e-3, 3e-3  # shares of each state, for secants


@dataclass(frozen=True, eq=False, repr=False)
class Observability:
    """What one experiment can and cannot reveal of its starting state.

    Attributes
    ----------
    x0
        The state that was tested.
    directions
        One mapping for each independent change of ``x0`` that no output shows, to first order.
        It holds the states that take part, each in its own unit.
    singular_values
        Of the outputs' sensitivity to ``x0``, with units removed; the largest is 1. A small one
        is a direction that needs precise measurements.
    """

    x0: Named
    directions: tuple[Named, ...]
    singular_values: Array

    @property
    def rank(self) -> int:
        """The number of directions that can be seen."""
        return len(self.x0) - len(self.directions)

    @property
    def observable(self) -> bool:
        """Whether every direction can be seen."""
        return not self.directions

    @property
    def hidden(self) -> tuple[str, ...]:
        """The states that cannot be found."""
        return tuple(name for name in self.x0 if any(name in each for each in self.directions))

    def __bool__(self) -> bool:
        return self.observable

    def __repr__(self) -> str:
        verdict = "Observable" if self.observable else "Not observable"
        lines = [f"{verdict}: rank {self.rank} of {len(self.x0)}."]
        lines += map(self._describe, self.directions)
        found = [name for name in self.x0 if name not in self.hidden]
        return "\n  ".join(lines + ([f"Can be found: {', '.join(found)}."] if found else []))

    def _describe(self, direction: Named) -> str:
        if len(direction) == 1:
            return f"{next(iter(direction))} has no effect on the outputs."
        changes, unit = np.array([*direction.values()]), ""
        if all(self.x0[name] for name in direction):
            changes, unit = changes / [self.x0[name] for name in direction], " %"
        steps = ", ".join(f"{change:+.3g}{unit}" for change in changes / changes[0])
        return f"{', '.join(direction)} cannot be told apart: changes in the ratio {steps} cancel."


def observability(
    model: Model, x0: Any, u: Any = None, *, steps: int | None = None, t: Any = None
) -> Observability:
    """Test whether a run from ``x0`` with the inputs ``u`` would reveal ``x0``.

    To ask about parameters, :meth:`~lecfa.Model.augment` the model with them. The arguments are
    those of :meth:`~lecfa.Model.simulate`; with no length given, the run has 100 steps.

    The test is the rank of the outputs' derivative by ``x0`` (augmented-observability), so it is
    local, and takes no account of noise. Units do not change the answer. A continuous model is
    integrated accurately whatever its ``method``, so that integration error reveals nothing.

    Examples
    --------
    >>> from lecfa.dynamics.systems import vane
    >>> observability(vane().augment("l_w", "kappa", "v_w"), [0.6, 0, 0.25, 12.25, 5], u=0)
    Not observable: rank 4 of 5.
      l_w, kappa, v_w cannot be told apart: changes in the ratio +1 %, -3 %, +1 % cancel.
      Can be found: q, omega.
    """
    require_model(model)
    start, (log, _) = read_state(model, x0), read_schedule(model, u, steps, t, default_steps=100)
    n, count = len(start), len(log.t)
    require_memory(6 * count * len(model.outputs) * n, f"the sensitivities of {count:,} samples")
    if model.is_continuous:
        model = replace(model, method="rk4", substeps=None)
    s = model.stepper(slopes=True)
    fine = _sensitivities(s, start.copy(), log, 4)
    coarse = _sensitivities(s, start * (1 - _NUDGE * np.sqrt(np.arange(1, n + 1))), log, 2)
    # What a part of the run reveals, the whole does. But in an unstable run the later samples,
    # which all point one way, drown the earlier ones.
    lengths = [count] + [4**k for k in range(20, 0, -1) if 4**k < count]
    usable = [k for k in lengths if np.abs(np.array([fine[:k], coarse[:k]])).max() < 1e150]
    if not usable:
        raise ConvergenceError("the sensitivities overflow within four steps; shorten the step")
    results = [_analyse(fine[:k], fine[:k] - coarse[:k]) for k in usable]
    if model.is_continuous and model.switches.intersection(model.state_names):
        with suppress(ConvergenceError):  # a neighbouring run may fail where this one did not
            near, far = (_secants(model, start, log, share) for share in _PROBES)
            results.append(_analyse(near, near - far))
    hidden, values = min(results, key=lambda result: len(result[0]))
    names = model.state_names
    directions = [Named({names[j]: float(row[j]) for j in np.flatnonzero(row)}) for row in hidden]
    return Observability(Named(zip(names, start.tolist(), strict=True)), (*directions,), values)


def _analyse(slopes: Array, errors: Array) -> tuple[Array, Array]:
    """The unseen directions as rows, and the singular values, from arrays of shape (T, n_y, n)."""
    sizes, n = np.linalg.norm(slopes, axis=0), slopes.shape[2]
    sizes[sizes <= 3 * np.linalg.norm(errors, axis=0)] = 0.0
    weights, units = _remove_units(sizes)
    scale = np.outer(weights, units) * (sizes > 0)
    slopes, errors = (slopes * scale).reshape(-1, n), (errors * scale).reshape(-1, n)
    _, values, vectors = np.linalg.svd(np.vstack([slopes, np.zeros((n, n))]), full_matrices=False)
    floors = 3 * np.linalg.norm(errors @ vectors.T, axis=0) + _WEAKEST
    seen = values > floors
    # How far the errors can have turned an unseen direction towards the others.
    doubt = min(floors[~seen].max(initial=0) / values[seen].min(initial=1), 1e-2)
    hidden = _separate(vectors[~seen], doubt) * units
    first = hidden[np.arange(len(hidden)), np.argmax(hidden != 0, axis=1)]
    return hidden / first[:, None], values / (values[0] or 1)


def _remove_units(sizes: Array) -> tuple[Array, Array]:
    """Factors for the outputs and the states that bring the nonzero sizes nearest to 1."""
    outputs, n = sizes.shape
    i, j = np.nonzero(sizes)
    incidence = np.hstack([np.eye(outputs)[i], np.eye(n)[j]])
    logs = np.linalg.lstsq(incidence, -np.log(sizes[i, j]), rcond=None)[0]
    weights, units = np.exp(logs[:outputs]), np.exp(logs[outputs:])
    for _ in range(10):  # then equal lengths, so that no tiny entry sets a scale
        rows = np.linalg.norm(sizes * np.outer(weights, units), axis=1)
        weights = weights / np.where(rows > 0, rows, 1)
        columns = np.linalg.norm(sizes * np.outer(weights, units), axis=0)
        units = units / np.where(columns > 0, columns, 1)
    return weights, units


def _separate(basis: Array, doubt: float) -> Array:
    """Gauss-Jordan elimination, after which unrelated directions share no state."""
    for k in range(len(basis)):
        reach = np.abs(basis[k:]).max(axis=0)
        j = np.argmax(reach > 0.1 * reach.max())
        i = k + int(np.argmax(np.abs(basis[k:, j])))
        basis[[k, i]] = basis[[i, k]]
        pivot = basis[k] / basis[k, j]
        basis -= np.outer(basis[:, j], pivot)
        basis[k] = pivot
    return np.where(np.abs(basis) > doubt, basis, 0.0)


def _secants(model: Model, x0: Array, log: Log, share: float) -> Array:
    """Like ``_sensitivities``, by differences, which see that a state can move a jump."""
    run = partial(model.simulate, u=log.u if model.inputs else None, t=log.t)
    sizes = np.abs(run(x0).states).max(axis=0)
    probes = share * np.where(sizes, sizes, 1.0)
    changes = [run(x0 + step).outputs - run(x0 - step).outputs for step in np.diag(probes)]
    return np.stack([wrapped(each, model.output_angles) for each in changes], 2) / (2 * probes)


def _sensitivities(s: Stepper, x: Array, log: Log, refinement: int) -> Array:
    """The derivative of each sample's outputs by the first state."""
    slopes, tangent = np.zeros((len(log.t), log.y.shape[1], s.n)), np.eye(s.n)
    loop = partial(_run, s, refinement, x, tangent, log.u, log.t, log.dt, slopes)
    k, failure = run_to_end(loop, len(slopes), 10_000, "testing observability")
    if failure:
        raise ConvergenceError(f"the run failed at sample {k}: {FAILURES[failure]}", slopes[:k])
    return slopes


@jit
def _run(
    s: Stepper,
    refinement: int,
    x: Array,
    tangent: Array,
    u: Array,
    t: Array,
    dt: Array,
    slopes: Array,
    first: int,
    last: int,
) -> tuple[int, int]:
    """Carry x and its tangent towards last. Returns the next sample, and its failure or 0."""
    work, A, y, C = 0, np.empty((s.n, s.n)), np.empty(slopes.shape[1]), np.empty(slopes.shape[1:])
    for k in range(first, last):
        if work > PAUSE:
            return k, 0
        if k:
            step = x.copy(), u[k - 1], t[k - 1], dt[k - 1], x, A
            count = advance_by(s, s.substeps, *step)
            count = advance_by(s, refinement * count, *step) if count > 0 else count
            if count < 0:
                return k, count
            work += count * s.n
            np.dot(A, tangent.copy(), tangent)
        if not observe(s, x, u[k], t[k], y, C):
            return k, NOT_FINITE
        np.dot(C, tangent, slopes[k])
    return last, 0
