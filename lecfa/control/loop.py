"""A plant, an observer and a controller, run together."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lecfa.arrays import Array, require_memory
from lecfa.control.policy import Policy, positions
from lecfa.control.problem import ControlProblem, require_problem
from lecfa.control.trajectory import Trajectory, read_steps
from lecfa.dynamics.logs import read_state, read_vector
from lecfa.errors import ConvergenceError
from lecfa.progress import progress
from lecfa.symbolic.names import Named


@dataclass(frozen=True, eq=False, repr=False)
class LoopRun(Trajectory):
    """The result of :func:`closed_loop`: what the plant did, and what the controller was told.

    Attributes
    ----------
    t, outputs
        The times and the noisy measurements, shapes (N + 1,) and (N + 1, n_y).
    estimates
        For each of the observer's states, its estimate at each time.
    """

    t: Array
    outputs: Array
    estimates: dict[str, Array]


def closed_loop(
    plant: ControlProblem,
    controller: Callable[[Named, int], Any],
    x0: Any,
    *,
    observer: Any = None,
    steps: int | None = None,
    process_cov: Any = None,
    process_density: Any = None,
    measurement_cov: Any = None,
    seed: Any = None,
) -> LoopRun:
    """At each stage: measure, update the estimate, choose an input, and let the plant move.

    Parameters
    ----------
    plant
        The true system, with the costs to count and the bounds at which inputs saturate. It
        need not be the model that the controller or the observer was made from.
    controller
        A policy, or any function ``controller(x, k)`` of the estimates by name and the stage.
    observer
        A :class:`Filter` or :class:`MovingHorizon`, of which a copy is run. Its model's outputs
        and inputs are matched to the plant's by name, or by position if they share no name.
        Without one, the controller is given the true state.
    steps
        By default the plant's horizon. Only a run that reaches it pays the terminal cost.
    process_cov, process_density, measurement_cov, seed
        The plant's noise, as for :meth:`Model.simulate`. An output that uses an input is
        measured just before that input changes.

    Raises
    ------
    ConvergenceError
        If the plant or the observer diverges. ``partial`` is the run so far.

    Examples
    --------
    >>> import sympy as sp
    >>> from lecfa import Filter, Model
    >>> x, u = sp.symbols("x u")
    >>> model = Model.discrete({x: x + u}, inputs=[u])
    >>> observer = Filter(model, x0=0, P0=1, process_cov=0, measurement_cov=1)
    >>> plant = ControlProblem(model, x**2, horizon=2)
    >>> closed_loop(plant, lambda state, k: -state[x], 6, observer=observer).states.round(6).T
    array([[6., 3., 2.]])
    """
    model, dt = require_problem(plant).model, plant.dt
    if not callable(controller):
        raise TypeError(f"controller must be a policy or a function, not {controller!r}")
    if not (observer is None or hasattr(observer, "predict")):
        raise TypeError(
            f"observer must be a Filter or MovingHorizon, not {type(observer).__name__}"
        )
    steps = read_steps(steps, plant.horizon)
    believed = model if observer is None else observer.model
    seen = positions(believed.output_names, model.output_names, "outputs")
    told = positions(believed.input_names, model.input_names, "inputs")
    chosen = controller.input_names if isinstance(controller, Policy) else model.input_names
    applied = positions(model.input_names, chosen, "inputs")
    widths = [len(each) for each in (model.states, model.inputs, model.outputs, believed.states)]
    require_memory(steps * sum(widths), f"{steps:,} steps")
    states, inputs, outputs, means = (np.empty((steps + 1, width)) for width in widths)
    t: Array = dt * np.arange(steps + 1.0)
    observer, cost = copy.deepcopy(observer), 0.0
    noise = {"process_cov": process_cov, "process_density": process_density}
    noise |= {"measurement_cov": measurement_cov, "seed": np.random.default_rng(seed)}

    def arrive(k: int, x: Array, u: Array) -> None:
        run = model.simulate(
            x, dict(zip(model.input_names, u, strict=True)), t=t[: k + 1][-2:], **noise
        )
        states[k], outputs[k] = run.states[-1], run.outputs[-1]
        if observer and k:
            observer.predict(u[told], dt=dt if believed.is_continuous else None)
        means[k] = observer.update(outputs[k, seen], u[told]) if observer else states[k]

    def result(end: int) -> LoopRun:
        estimates = dict(zip(believed.state_names, means[: end + 1].T, strict=True))
        parts = states[: end + 1], inputs[:end], cost, t[: end + 1], outputs[: end + 1], estimates
        return LoopRun(*parts, state_names=model.state_names, input_names=model.input_names)

    arrive(0, read_state(model, x0), np.clip(0.0, plant.lower, plant.upper))
    for k in progress(range(steps), "closed loop"):
        asked = controller(Named(zip(believed.state_names, means[k].tolist(), strict=True)), k)
        asked = read_vector(asked, chosen, f"the controller's input at stage {k}")
        inputs[k] = asked[applied].clip(plant.lower, plant.upper)
        try:
            arrive(k + 1, states[k], inputs[k])
        except ConvergenceError as error:
            raise ConvergenceError(f"the loop failed at stage {k}: {error}", result(k)) from error
        cost += plant.discount**k * plant.advance(states[k : k + 1], inputs[k : k + 1], k)[0].item()
    if steps == plant.horizon:
        cost += plant.discount**steps * plant.terminal(states[-1:]).item()
    return result(steps)
