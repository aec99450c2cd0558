"""Trajectory optimisation by shooting: the inputs are the unknowns, and the states follow."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lecfa.approximation.tables import read_points
from lecfa.arrays import Array
from lecfa.control.corners import Corners
from lecfa.control.newton import Descent
from lecfa.control.problem import ControlProblem, require_problem
from lecfa.control.shot import Course, Shot
from lecfa.control.trajectory import Plan, Trajectory
from lecfa.dynamics.logs import read_state
from lecfa.errors import ConvergenceError
from lecfa.progress import progress

# A random start is first improved under a discount that sees only this share of the horizon. That
# finds the plans that act early, which a long horizon hides behind many local minima.
SIGHTS = (1 / 32, 1 / 16, 1 / 12, 1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, math.inf)
WAVES = 8  # the frequencies in a random start
WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # of corners, which are rounded ever more finely
RESTARTS = 8
ROUNDS = 100
ITERATIONS = 25  # in one round, after which the substeps are chosen again
SETTLED = 1e-13  # the share of the cost that a last step may promise
AGREED = 1e-7  # the share by which two descents to the same minimum may differ


@np.errstate(all="ignore")  # trial steps may overflow, and are then rejected
def optimize_trajectory(
    problem: ControlProblem, x0: Any, *, guess: Any = None, seed: Any = 0
) -> Plan:
    """Find the inputs that cost least from ``x0``, by Newton's method on adjoint gradients.

    The minimum is a local one. It is accepted once a descent from slightly shaken inputs returns
    to the same cost, so a stationary point such as a pendulum hanging at rest does not pass.
    On an unstable system, follow the plan with feedback: replayed alone, its inputs drift off.

    Parameters
    ----------
    guess
        Inputs to start from, shape (N, m); or an earlier plan, whose states are then followed by
        feedback although ``x0`` or the model has changed. By default the best of several random
        starts is kept.
    seed
        Of the random starts and shakes.

    Raises
    ------
    ConvergenceError
        If no minimum is confirmed. ``partial`` is the best plan so far.

    Examples
    --------
    >>> import sympy as sp, lecfa
    >>> x, u = sp.symbols("x u")
    >>> model = lecfa.Model.discrete({x: x + u}, inputs=[u])
    >>> problem = lecfa.ControlProblem(model, u**2, terminal_cost=x**2, horizon=2)
    >>> plan = optimize_trajectory(problem, [3])
    >>> plan.inputs.round(6).tolist(), round(plan.cost, 6)
    ([[-1.0], [-1.0]], 3.0)
    """
    horizon = require_problem(problem).horizon
    if horizon is None:
        raise ValueError("a trajectory needs a horizon; give the problem one")
    course = Course.of(problem, read_state(problem.model, x0), horizon)
    states, rng = np.zeros((horizon + 1, len(course.x0))), np.random.default_rng(seed)
    gains = np.zeros((horizon, len(problem.lower), len(course.x0)))
    if guess is None:
        start = np.tile([*map(_resting, problem.lower, problem.upper)], (horizon, 1))
    else:
        start = problem.read_inputs(
            guess.inputs if isinstance(guess, Trajectory) else guess, "guess"
        )
        if len(start) != horizon:
            raise ValueError(f"guess has {len(start)} rows, but the horizon is {horizon}")
    if isinstance(guess, Trajectory):
        states = read_points(guess.states, problem.state_names, "guess.states")[0]
        if len(states) != horizon + 1:
            raise ValueError(f"guess has {len(states)} states, but needs {horizon + 1}")
        earlier = Shot(course, start, gains, states, pinned=True)
        gains = Descent(earlier).feedback() if earlier.cost < math.inf else gains
    shot = Shot(course, start, gains, states)
    if shot.cost == math.inf:
        raise ConvergenceError(
            f"under the starting inputs, the state, the cost or its slope is not finite at stage "
            f"{shot.reached}; give a guess that keeps them finite, or shorten the horizon"
        )
    is_steered = problem.model.switches & {*problem.state_names, *problem.input_names}
    if is_steered and (shot.substeps >= course.stepper.enough).any():
        raise ConvergenceError(
            "under the starting inputs the state rests on a jump, as in dry friction, where no "
            "slope shows the way. Round the jump off, with tanh for sign"
        )
    if not shot.sizes.all():
        shot = shot.again(course := replace(course, scales=_sized(shot)))

    best = _descend(_best_start(shot, rng) if guess is None else shot, course)
    if best.is_level or not (corners := Corners(problem)).gaps:
        return _plan(_confirm(best, course, rng).shot)
    for width in WIDTHS:
        rounded = Course.of(corners.at(best.shot.points, width), course.x0, horizon, course.scales)
        best = _descend(best.shot, rounded)
    best = _confirm(best, rounded, rng)
    exact = _descend(best.shot, course, rough=True)
    # The exact slope may be infinite where the plan goes, as it is in a tank that runs dry.
    return _plan((exact if _cost(exact) < math.inf else best).shot)


def _best_start(shot: Shot, rng: np.random.Generator) -> Shot:
    """The best of some rough descents, from this run and from random ones around it."""
    course, first = shot.course, Descent(shot)
    first.shot = Shot(course, shot.inputs, first.feedback(), shot.states)
    ends, elapsed = [_descend(shot, course, rough=True)], np.linspace(0, 1, len(course.weights))
    for sight in progress(SIGHTS, "starts"):
        hasty = replace(course, weights=course.weights * np.exp(-elapsed / sight))
        start = _descend(_shaken(first, 0.3, rng), hasty, rough=True).shot
        ends.append(_descend(start, course, rough=True))
    return min(ends, key=_cost).shot


def _confirm(best: Descent, course: Course, rng: np.random.Generator) -> Descent:
    """Shake the inputs and descend again, until that leads to the same cost."""
    for _ in range(RESTARTS):
        again = _descend(_shaken(best, 1e-6 if best.is_level else 1e-2, rng), course)
        gap, best = abs(_cost(again) - _cost(best)), min(best, again, key=_cost)
        if gap <= AGREED * best.size < math.inf:
            return best
    raise ConvergenceError(
        f"after {RESTARTS} restarts, descents to a cost of {_cost(best):.6g} still differ by "
        f"{gap:.2g}. Check that the cost is bounded below, and round off any jump in it or in the "
        "model (sign, Heaviside, Piecewise), or use dynamic programming",
        _plan(best.shot),
    )


def _resting(lower: float, upper: float) -> float:
    """No input; or if that is not strictly allowed, the middle of the bounds, or the only one."""
    if lower < 0 < upper or upper - lower == math.inf:
        return min(max(0.0, lower), upper)
    return (lower + upper) / 2


def _cost(descent: Descent) -> float:
    return descent.shot.cost


def _plan(shot: Shot) -> Plan:
    problem = shot.course.problem
    names = {"state_names": problem.state_names, "input_names": problem.input_names}
    return Plan(shot.states.copy(), shot.inputs.copy(), shot.cost, shot.adjoint()[0], **names)


def _sized(shot: Shot) -> Array:
    """Scales for a run that shows none, from the inputs that it takes to change its cost."""
    offsets, change = shot.inputs.copy(), 1e-2 * float(shot.course.weights @ np.abs(shot.costs))
    for push in np.eye(offsets.shape[1]) if change else ():
        offsets += _pushed(shot, np.ones((len(offsets), 1)) * push, change).inputs - shot.inputs
    return shot.again(shot.course, offsets).scales


def _shaken(descent: Descent, share: float, rng: np.random.Generator) -> Shot:
    """A run with a random wave added to its inputs, which changes the cost by about this share."""
    shot, change = descent.shot, share * descent.size
    stages, m = shot.inputs.shape
    waves = np.cos(np.linspace(0, math.pi, stages)[:, None] * np.arange(WAVES))
    widths = shot.course.problem.upper - shot.course.problem.lower
    reach = np.minimum(np.sqrt(change / np.abs(descent.stiffness).sum(axis=0)), widths)
    return _pushed(shot, waves @ rng.normal(size=(WAVES, m)) * reach / math.sqrt(WAVES), change)


def _pushed(shot: Shot, push: Array, change: float) -> Shot:
    """A run whose inputs have moved by the multiple of ``push`` that changes its cost this much."""
    course, pushed = replace(shot.course, substeps=shot.substeps), shot
    widths = course.problem.upper - course.problem.lower
    for _ in range(20):
        trial = shot.again(course, shot.inputs + push)
        ratio = abs(trial.cost - shot.cost) / change
        pushed = trial if ratio < 10 else pushed
        if 0.1 < ratio < 10 or (ratio < 10 and (np.abs(push) >= widths).any()):
            break
        push = push / math.sqrt(min(max(ratio, 1e-6), 1e3))
    return pushed


def _descend(shot: Shot, course: Course, rough: bool = False) -> Descent:
    """Move a run downhill until no step gains anything."""
    descent, substeps, more, sound = Descent(shot), shot.course.substeps, True, None
    for _ in range(ROUNDS // 10 if rough else ROUNDS):
        accurate = descent.shot if descent.shot.course is course else descent.shot.again(course)
        if accurate.cost == math.inf:
            descent.shot, descent.is_level = sound or accurate, False
            break
        if not more and (accurate.substeps <= substeps).all():
            break
        if not course.substeps.all():  # counts that changed during a round would make the cost jump
            substeps = np.maximum(accurate.substeps, np.minimum(substeps, 2 * accurate.substeps))
            accurate.course = replace(course, substeps=substeps)
            accurate = accurate.again(accurate.course)
        descent.shot, sound, substeps = accurate, accurate, accurate.substeps
        more = all(descent.step(SETTLED) for _ in range(ITERATIONS))
        if descent.shot.cost < -1e100:
            raise ConvergenceError(
                "the cost is not bounded below: it falls without end. Charge for the inputs, or "
                "give them bounds",
                _plan(descent.shot),
            )
    return descent
