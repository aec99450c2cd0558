"""Feedback policies that minimise a Q-function, however that was computed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from lecfa.approximation.tables import is_table, read_points, require_same_index
from lecfa.arrays import Array, as_choice, as_count
from lecfa.control.problem import ControlProblem, require_problem, run_forward
from lecfa.control.trajectory import Rollout, read_steps
from lecfa.symbolic.names import quoted


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy(ABC):
    """Feedback from a Q-function: ``policy(x, k)`` is the best input in state x at stage k.

    ``x`` is one state, an (r, n) batch, or a mapping or DataFrame with a column for each state.
    A stationary policy needs no ``k``. Costs from stage k on are discounted to stage k.

    Attributes
    ----------
    horizon
        The number of stages N, or None for a stationary policy.
    region
        Shape (2, n): the corners of the box of states on which the policy was computed.
    residuals
        For each stage, the root mean square by which the stored function misses its targets.
    problem
        The problem that was solved, or None if the policy was learned without a model.
    """

    state_names: tuple[str, ...]
    input_names: tuple[str, ...]
    horizon: int | None
    discount: float
    region: Array
    residuals: Array
    problem: ControlProblem | None = None

    @abstractmethod
    def _q(self, x: Array, u: Array, k: int) -> Array:
        """Q_k at r pairs of a state and an input."""

    @abstractmethod
    def _minimise(self, x: Array, k: int) -> tuple[Array, Array]:
        """The inputs that minimise Q_k at r states, and the minima."""

    def _terminal(self, x: Array) -> Array:
        return np.zeros(len(x)) if self.problem is None else self.problem.terminal(x)

    def _known_states(self, x: Any, name: str) -> tuple[Array, bool]:
        """States whose cost the policy can predict, and whether it was a single one."""
        return _read(x, self.state_names, name)

    def __call__(self, x: Any, k: int | None = None) -> Array:
        """The best input (``dp-policy``): shape (m,), or (r, m) for a batch."""
        states, single = _read(x, self.state_names, "x")
        inputs = self._minimise(states, self._stage(k))[0]
        return inputs[0] if single else inputs

    def value(self, x: Any, k: int | None = None) -> Any:
        """V_k, the least cost from x on: a float, or shape (r,). V_N is the terminal cost."""
        (states, single), k = self._known_states(x, "x"), self._stage(k, may_end=True)
        values = self._terminal(states) if k == self.horizon else self._minimise(states, k)[1]
        return float(values[0]) if single else values

    def q(self, x: Any, u: Any, k: int | None = None) -> Any:
        """Q_k, the least cost from x on if the first input is u (``q-definition``).

        A single state serves a whole batch of inputs, and a single input a batch of states.
        """
        states, one_state = self._known_states(x, "x")
        inputs, one_input = _read(u, self.input_names, "u")
        if one_state:
            states = states.repeat(len(inputs), axis=0)
        elif one_input:
            inputs = inputs.repeat(len(states), axis=0)
        elif len(states) != len(inputs):
            raise ValueError(f"x has {len(states)} rows, but u has {len(inputs)}")
        else:
            require_same_index([x, u])
        values = self._q(states, inputs, self._stage(k))
        return float(values[0]) if one_state and one_input else values

    def rollout(
        self, x0: Any, problem: ControlProblem | None = None, *, steps: int | None = None
    ) -> Rollout:
        """Close the loop from one state or a batch, and compare the cost with its prediction.

        Parameters
        ----------
        problem
            Supplies the dynamics, the costs, the discount and the bounds at which inputs
            saturate; by default it is the policy's own. States and inputs are matched by name,
            or by position if the two have no name in common. ``x0`` and the result follow it.
        steps
            By default the horizon, or with none, until the discount has fallen to 1e-6. The
            terminal cost is paid only by a run that reaches the problem's horizon.
        """
        if problem is None and self.problem is None:
            raise TypeError(
                "this policy was learned without a model; give rollout a ControlProblem"
            )
        problem = require_problem(self.problem if problem is None else problem)
        seen = positions(self.state_names, problem.state_names, "states")
        applied = positions(problem.input_names, self.input_names, "inputs")
        start, single = _read(x0, problem.state_names, "x0")
        steps, predicted = self._steps(steps, problem), self.value(start[:, seen], 0)

        def act(x: Array, k: int) -> Array:
            asked = self._minimise(x.take(seen, axis=1), self._stage(k))[0]
            return asked[:, applied].clip(problem.lower, problem.upper)

        states, inputs, cost = run_forward(problem, start, act, steps)
        runs: Any = states, inputs, cost, predicted
        if single:
            runs = states[:, 0], inputs[:, 0], cost.item(), predicted.item()
        return Rollout(*runs, state_names=problem.state_names, input_names=problem.input_names)

    def plot(self, k: int = 0, ax: Any = None, *, show: str = "input", at: Any = None) -> Any:
        """Draw the policy at stage k over one or two states. Returns the axes.

        ``show`` is "input" (the first), an input's name, or "value". ``at`` maps states to the
        values at which they are held; the first two others are drawn, and the rest held midway.
        """
        from lecfa.control.plots import plot_policy

        columns = {name: j for j, name in enumerate(self.input_names)}
        column = as_choice(show, "show", columns | {"input": 0, "value": None})
        return plot_policy(ax, self, k, column, {} if at is None else at)

    def __repr__(self) -> str:
        stages = "stationary" if self.horizon is None else f"{self.horizon} stages"
        discount = f", discount {self.discount:g}" if self.discount < 1 else ""
        residual = self.residuals[-1] if self.horizon is None else self.residuals.max()
        return (
            f"{type(self).__name__} from ({', '.join(self.state_names)}) to "
            f"({', '.join(self.input_names)}): {stages}{discount}, residual {residual:.2g}"
        )

    def _stage(self, k: int | None, may_end: bool = False) -> int:
        if self.horizon is None:
            return 0
        last = self.horizon if may_end else self.horizon - 1
        if k is None or as_count(k, "k") > last:
            raise ValueError(
                f"k must be a stage from 0 to {last}, but is {k}; a policy for all times comes "
                "from horizon=None and a discount"
            )
        return int(k)

    def _steps(self, steps: int | None, problem: ControlProblem) -> int:
        horizon = min(filter(None, [self.horizon, problem.horizon]), default=None)
        if steps is None and horizon is None:
            return int(1 + math.log(1e-6, problem.discount))
        return read_steps(steps, horizon)


def _read(points: Any, names: tuple[str, ...], what: str) -> tuple[Array, bool]:
    """Rows, and whether there was a single point. A vector of one entry is such a point."""
    rows, single = read_points(points, names, what)
    return rows, single or (rows.size == 1 and not is_table(points) and np.ndim(points) == 1)


def positions(wanted: tuple[str, ...], offered: tuple[str, ...], what: str) -> list[int]:
    """Where each wanted name is found among those offered."""
    if set(wanted) == set(offered):
        return [offered.index(name) for name in wanted]
    if len(wanted) != len(offered) or set(wanted) & set(offered):
        raise ValueError(f"the {what} do not match: {quoted(wanted)} against {quoted(offered)}")
    return list(range(len(wanted)))
