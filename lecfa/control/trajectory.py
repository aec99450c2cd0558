"""The states and inputs of one run of a controlled system, and what they cost."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from lecfa.arrays import Array, as_count


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """``states``, shape (N + 1, n), the ``inputs`` that move them, (N, m), and their ``cost``."""

    states: Array
    inputs: Array
    cost: Any
    _: KW_ONLY
    state_names: tuple[str, ...] = ()
    input_names: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.inputs)} steps, {self._costs()})"

    def _costs(self) -> str:
        return f"cost {np.mean(self.cost):.6g}"

    def plot(self, ax: Any = None) -> Any:
        """Draw the states, and the inputs as steps, against the stage. Returns the axes."""
        from lecfa.control.plots import plot_trajectory

        return plot_trajectory(ax, self)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Trajectory):
    """A locally optimal trajectory.

    Attributes
    ----------
    costates
        Shape (N + 1, n). Row k is the gradient of ``cost`` by the state at stage k, with the
        inputs held fixed.
    """

    costates: Array


@dataclass(frozen=True, eq=False, repr=False)
class Rollout(Trajectory):
    """A run under a policy. For r starts, the axis of length r comes after that of time.

    Attributes
    ----------
    predicted_cost
        What the policy's value function promised at the start. A good policy pays about that
        ``cost``, provided that the run lasts for its horizon.
    """

    predicted_cost: Any

    def _costs(self) -> str:
        runs = f", on average over {len(self.cost)} starts" if np.ndim(self.cost) else ""
        return f"{super()._costs()}, predicted {np.mean(self.predicted_cost):.6g}{runs}"


def read_steps(steps: Any, horizon: int | None) -> int:
    """The length of a run: by default the horizon, and never more."""
    steps = as_count(horizon if steps is None else steps, "steps")
    if horizon is not None and steps > horizon:
        raise ValueError(f"steps is {steps}, but the horizon is {horizon}")
    return steps
