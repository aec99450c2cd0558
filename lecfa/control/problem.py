"""An optimal control problem: a model, its costs, a horizon and bounds on the inputs."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from lecfa.approximation.tables import read_bounds, read_points
from lecfa.arrays import Array, as_count, as_number, require_memory
from lecfa.compiled import jit_in_place
from lecfa.control.trajectory import Trajectory
from lecfa.dynamics.logs import read_state
from lecfa.dynamics.model import Model, point_of, require_model
from lecfa.dynamics.stepping import DISCRETE, FAILURES, NOT_FINITE, Stepper, advance, wrap, wrapped
from lecfa.progress import progress
from lecfa.symbolic.kernel import Kernel, call_kernel, compile_kernel
from lecfa.symbolic.names import as_expressions, quoted, variables_in


class ControlProblem:
    """Minimise the sum of ``discount**k * stage_cost``, and then ``terminal_cost`` (``ocp``).

    Parameters
    ----------
    stage_cost, terminal_cost
        SymPy expressions in the model's states, inputs (not at the end), parameters and ``time``,
        which is k dt for a continuous model. The stage cost is paid once a step, whatever dt is.
        Costs see each angle wrapped to between -π and π.
    horizon
        The number of stages N; or None for no end, which needs a discount below 1.
    bounds
        ``{u: (lower, upper)}``, with None for no limit.

    Examples
    --------
    >>> x, u = sp.symbols("x u")
    >>> model = Model.discrete({x: x + u}, inputs=[u])
    >>> problem = ControlProblem(model, x**2 + u**2, terminal_cost=10 * x**2, horizon=2)
    >>> problem.simulate([3], [-1, -1]).cost
    25.0
    """

    def __init__(
        self,
        model: Model,
        stage_cost: Any,
        *,
        terminal_cost: Any = 0,
        horizon: int | None,
        bounds: Any = None,
        discount: float = 1,
    ) -> None:
        if not require_model(model).inputs or model.dt is None:
            raise ValueError("model needs inputs to choose and a time step; give it inputs and dt")
        self.model, self.dt, self.wraps = model, model.dt, model.state_angles
        self.state_names, self.input_names = model.state_names, model.input_names
        self.horizon, self.discount = read_horizon(horizon, discount)
        remedy = "; to limit a state, add a penalty to the cost"
        self.lower, self.upper = read_bounds(bounds, self.input_names, "inputs", remedy)
        self.stage_cost = _read_cost(model, stage_cost, "stage_cost", model.inputs)
        self.terminal_cost = _read_cost(model, terminal_cost, "terminal_cost", ())
        self.varies = model.time in variables_in([self.stage_cost, *model.dynamics]).values()
        if self.horizon is None and (self.varies or not self.terminal_cost.is_zero):
            raise ValueError("a terminal cost, or anything that depends on time, needs a horizon")
        for cost, name in [(self.stage_cost, "stage_cost"), (self.terminal_cost, "terminal_cost")]:
            self._require_goal_off_the_seam(cost, name)

    def __repr__(self) -> str:
        limits = zip(self.input_names, self.lower.tolist(), self.upper.tolist(), strict=True)
        bounds = {name: (low, high) for name, low, high in limits if min(-low, high) < math.inf}
        return (
            f"ControlProblem(stage_cost={self.stage_cost}, terminal_cost={self.terminal_cost}, "
            f"horizon={self.horizon}, bounds={bounds}, discount={self.discount:g})"
        )

    def kernel(self, cost: sp.Expr | list[sp.Expr], slopes: bool = False) -> Kernel:
        """A cost, or several, as machine code at points (x, u, t). Slopes are by x and u."""
        point = point_of(self.model)
        return compile_kernel(cost, point, self.model.parameters, wrt=point[:-1] * slopes)

    def step(self, x: Any, u: Any, k: int = 0) -> tuple[Array, Array]:
        """The stage costs, (r,), and successors, (r, n), of r states and inputs at stage k."""
        x, u = read_points(x, self.state_names, "x")[0], read_points(u, self.input_names, "u")[0]
        if len(x) != len(u):
            raise ValueError(f"x has {len(x)} rows, but u has {len(u)}")
        return self.advance(x, u, as_count(k, "k"))

    def advance(self, x: Array, u: Array, k: int) -> tuple[Array, Array]:
        """``step`` for float64 arrays that are known to have the right shapes."""
        stepper, (r, n) = self.model.stepper(), x.shape
        if (n, u.shape) != (stepper.n, (r, stepper.m)):
            raise ValueError(f"x and u have shapes {x.shape} and {u.shape}; step explains more")
        costs, after, points = np.empty(r), np.empty((r, n)), np.empty((r, n + stepper.m + 1))
        problem = self._stage_kernel.address, self.wraps, k * self.dt, self.dt
        x, u = np.ascontiguousarray(x, float), np.ascontiguousarray(u, float)
        row, status = _step(stepper, problem, x, u, points, costs, after, np.empty((n, 0)))
        if row < r:
            reason = FAILURES.get(status, "stage_cost is not finite; a penalty must be a number")
            raise ValueError(f"at stage {k}, with x = {x[row]} and u = {u[row]}, {reason}")
        return costs, after

    def terminal(self, x: Any) -> Array:
        """The terminal costs, (r,), of r states."""
        x = read_points(x, self.state_names, "x")[0]
        costs = self._costs(self.terminal_cost, self.wrapped(x), self.horizon or 0)
        if not np.isfinite(costs).all():
            raise ValueError(f"terminal_cost is not finite at x = {x[~np.isfinite(costs)][0]}")
        return costs

    def simulate(self, x0: Any, inputs: Any) -> Trajectory:
        """Apply a sequence of inputs. The terminal cost is paid if they reach the horizon."""
        inputs, start = self.read_inputs(inputs, "inputs"), read_state(self.model, x0)[None]
        states, _, cost = run_forward(self, start, lambda _, k: inputs[k], len(inputs))
        names = {"state_names": self.state_names, "input_names": self.input_names}
        return Trajectory(states[:, 0], inputs, cost.item(), **names)

    def read_inputs(self, inputs: Any, name: str) -> Array:
        """Inputs with a row for each of the first stages, within their bounds."""
        inputs = read_points(inputs, self.input_names, name)[0]
        if self.horizon and len(inputs) > self.horizon:
            raise ValueError(f"{name} has {len(inputs)} rows, but the horizon is {self.horizon}")
        for k, j in np.argwhere((inputs < self.lower) | (inputs > self.upper))[:1]:
            raise ValueError(
                f"{name} has {self.input_names[j]} = {inputs[k, j]} at stage {k}, outside its "
                f"bounds, {self.lower[j]:g} to {self.upper[j]:g}"
            )
        return inputs

    def wrapped(self, x: Array) -> Array:
        """The states, with each angle between -π and π."""
        return wrapped(x, self.wraps)

    @cached_property
    def _stage_kernel(self) -> Kernel:
        return self.kernel(self.stage_cost)

    def _costs(self, cost: sp.Expr, x: Array, k: int) -> Array:
        """A cost at some states, with the inputs as near to zero as they can be."""
        if cost.is_Number:
            return np.full(len(x), float(cost))
        rest = np.tile([*np.clip(0, self.lower, self.upper), k * self.dt], (len(x), 1))
        return self.kernel(cost)(np.hstack([x, rest]), [*self.model.params.values()])[0][:, 0]

    def _require_goal_off_the_seam(self, cost: sp.Expr, name: str) -> None:
        """(q - π)² is least on one side of the place where q wraps, and greatest on the other."""
        for j in np.flatnonzero(self.wraps):
            circle = np.zeros((65, len(self.wraps)))
            circle[:, j] = np.linspace(-math.pi, math.pi, 65)
            costs = self._costs(cost, circle, self.horizon or 0)
            ends = costs[[0, -1]]
            least_at_seam = np.isfinite(costs).all() and ends.min() < costs[1:-1].min()
            if least_at_seam and np.ptp(ends) > 0.1 * np.ptp(costs):
                q = self.state_names[j]
                raise ValueError(
                    f"{name} is least at {q} = ±π, and jumps there as {q} wraps; write it with "
                    f"1 - cos({q} - goal), or leave {q} out of the model's angles"
                )


def require_problem(problem: Any) -> ControlProblem:
    """The argument, which must be a problem."""
    if not isinstance(problem, ControlProblem):
        raise TypeError(f"problem must be a lecfa.ControlProblem, but is {problem!r}")
    return problem


def run_forward(
    problem: ControlProblem, starts: Array, act: Callable[[Array, int], Array], steps: int
) -> tuple[Array, Array, Array]:
    """The states, inputs and costs of runs from r ``starts``, under the inputs ``act(x, k)``."""
    (r, n), m = starts.shape, len(problem.input_names)
    require_memory((steps + 1) * r * (n + m), f"{steps:,} steps from {r:,} states")
    states, inputs, cost = np.empty((steps + 1, r, n)), np.empty((steps, r, m)), np.zeros(r)
    states[0] = starts
    for k in progress(range(steps), "running"):
        inputs[k] = act(states[k], k)
        paid, states[k + 1] = problem.advance(states[k], inputs[k], k)
        cost += problem.discount**k * paid
    if steps == problem.horizon:
        cost += problem.discount**steps * problem.terminal(states[-1])
    return states, inputs, cost


def read_horizon(horizon: Any, discount: Any) -> tuple[int | None, float]:
    """A number of stages or None, and a discount that makes the sum of costs finite."""
    discount = as_number(discount, "discount")
    if not 0 < discount <= 1:
        raise ValueError(f"discount must be above 0 and at most 1, but is {discount:g}")
    if horizon is None and discount == 1:
        raise ValueError("with no horizon, costs add up for ever; give a discount below 1")
    return None if horizon is None else as_count(horizon, "horizon", 1), discount


def _read_cost(model: Model, cost: Any, name: str, inputs: tuple) -> sp.Expr:
    expressions = as_expressions(cost, name)
    if len(expressions) != 1:
        raise ValueError(f"{name} must be one expression, but has {len(expressions)}; add them up")
    known = variables_in([*model.states, *inputs, *model.parameters, model.time or sp.S.Zero])
    if unknown := [
        key for key in variables_in([*expressions, *known.values()]) if key not in known
    ]:
        raise ValueError(
            f"{name} uses {quoted(unknown)}, but may use only {quoted(known)}; declare a constant "
            "in the model's params, and the stage as its time"
        )
    return expressions[0]


@jit_in_place
def _step(
    s: Stepper,
    problem: tuple,
    x: Array,
    u: Array,
    points: Array,
    costs: Array,
    after: Array,
    nothing: Array,
) -> tuple[int, int]:
    """Cost and step each state and input. Returns the first row that failed, and why."""
    stage_cost, wraps, t, dt = problem
    for j in range(s.n):
        for i in range(len(x)):
            points[i, j] = wrap(x[i, j]) if wraps[j] else x[i, j]
    for j in range(s.m + 1):
        for i in range(len(x)):
            points[i, s.n + j] = u[i, j] if j < s.m else t
    call_kernel(stage_cost, len(points), points, s.params, costs, nothing)
    at_once = s.method == DISCRETE and s.moving == s.n  # there is nothing to integrate
    if at_once:
        call_kernel(s.dynamics, len(points), points, s.params, after, nothing)
    for i in range(len(points)):
        status = 0 if at_once else advance(s, points[i][: s.n], u[i], t, dt, after[i], nothing)
        for j in range(s.n):
            status = status if status < 0 or math.isfinite(after[i, j]) else NOT_FINITE
            after[i, j] = wrap(after[i, j]) if wraps[j] else after[i, j]
        if status < 0 or not math.isfinite(costs[i]):
            return i, status
    return len(points), 0
