"""Running a model forward, with or without noise."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lecfa.arrays import Array
from lecfa.compiled import jit_in_place, jit_inner
from lecfa.dynamics.covariances import read_process_noise, read_roots, step_noise
from lecfa.dynamics.logs import read_schedule, read_state
from lecfa.dynamics.stepping import FAILURES, NOT_FINITE, PAUSE, Stepper, advance, observe, wrap
from lecfa.errors import ConvergenceError
from lecfa.lanes import keep_scalar
from lecfa.progress import run_to_end

if TYPE_CHECKING:
    from lecfa.dynamics.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A model's run over T samples. Angles are wrapped, but ``states[0]`` is x0 as it was given.

    Attributes
    ----------
    t
        The times, or the stages, shape (T,).
    states
        The true states, (T, n).
    inputs
        The inputs, (T, m), or (T - 1, m) if no input was given for the last sample.
    outputs
        The measurements, with their noise, (T, n_y).
    """

    t: Array
    states: Array
    inputs: Array
    outputs: Array
    model: "Model"
    _labels: Any = field(default=None)

    def __repr__(self) -> str:
        end = zip(self.model.state_names, self.states[-1] if len(self.t) else (), strict=False)
        last = "".join(f"\n  {name} ends at {value:.6g}" for name, value in end)
        return f"Simulation of {len(self.t):,} samples{last}"

    def to_frame(self) -> Any:
        """A DataFrame of outputs, inputs and states, which any estimator takes as y and as u.

        A state that shares its name with an output is called ``true <name>``.
        """
        import pandas as pd

        model, gap = self.model, len(self.t) - len(self.inputs)
        names = list(model.output_names)
        for name in model.input_names + model.state_names:
            names.append(f"true {name}" if name in names else name)
        inputs = np.pad(self.inputs, [(0, gap), (0, 0)], constant_values=np.nan)
        index = pd.Index(self._labels)
        if model.is_continuous and index.dtype.kind not in "fMm":  # row numbers are not times
            index = pd.Index(self.t)
        index = index if index.name else index.rename("t" if model.is_continuous else "k")
        return pd.DataFrame(np.hstack([self.outputs, inputs, self.states]), index, names)

    def plot(self, ax: Any = None) -> Any:
        """Draw the states as lines and the measurements as dots, and return the axes."""
        from lecfa.dynamics.plots import plot_simulation

        return plot_simulation(self, ax)


def simulate(
    model: "Model", x0: Any, u: Any, steps: Any, t: Any, noise: tuple[Any, Any, Any], seed: Any
) -> Simulation:
    """The work of :meth:`lecfa.Model.simulate`."""
    process_cov, process_density, measurement_cov = noise
    x0, (log, given) = read_state(model, x0), read_schedule(model, u, steps, t)
    count, n = len(log.t), len(x0)
    states, outputs = np.zeros((count, n)), np.zeros((count, len(model.outputs)))
    process: Array = np.empty((0, n, n))
    measurement: Array = process
    is_density = False
    rng = np.random.default_rng(seed) if any(each is not None for each in noise) else None
    # The loop finds each sample's standard normal draws where its result is to go.
    if rng and measurement_cov is not None:
        measurement = read_roots(measurement_cov, model.output_names, "measurement_cov", (count,))
        rng.standard_normal(out=outputs)
    if rng and (process_cov is not None or process_density is not None):
        process, is_density = read_process_noise(model, process_cov, process_density, count)
        rng.standard_normal(out=states)
    states[0] = x0
    steppers = model.stepper(), model.stepper(slopes=True) if is_density else None
    arrays: list[Any] = [process, measurement, log.u, log.t, log.dt]
    arrays += [model.state_angles, model.output_angles, states, outputs]
    arrays += [np.empty(n), np.empty(outputs.shape[1]), np.zeros((n, n))]
    end, failure = run_to_end(partial(_run, *steppers, *arrays), count, 50_000, "simulating")
    parts = log.t[:end], states[:end], log.u[: min(given, end)], outputs[:end]
    run = Simulation(*parts, model, log.labels[:end])
    if failure:
        where = f"at sample {end} (t = {log.t[end]:g})"
        raise ConvergenceError(f"the simulation failed {where}: {FAILURES[failure]}", run)
    return run


@jit_in_place
def _run(
    s: Stepper,
    with_slopes: Stepper | None,
    process: Array,
    measurement: Array,
    u: Array,
    t: Array,
    dt: Array,
    state_angles: NDArray[np.bool_],
    output_angles: NDArray[np.bool_],
    states: Array,
    outputs: Array,
    x: Array,
    y: Array,
    root: Array,
    first: int,
    last: int,
) -> tuple[int, int]:
    """Fill in samples from first towards last. Returns the next sample, and its failure or 0.

    ``with_slopes`` is given if the process noise is a density. x, y and root are scratch space.
    """
    no_slopes, work = root[:0], 0
    for k in range(first, last):
        if work > PAUSE:
            return k, 0
        if k:
            status = advance(s, states[k - 1], u[k - 1], t[k - 1], dt[k - 1], x, no_slopes)
            if len(process) and dt[k - 1] > 0 and status > 0:
                given = process[k - 1 if len(process) > 1 else 0]
                if with_slopes is not None:
                    status = step_noise(
                        with_slopes, states[k - 1], u[k - 1], t[k - 1], dt[k - 1], given, root
                    )
                    given = root
                _add_noise(x, given, states[k])
            if status < 0:
                return k, status
            work += status * s.n
            _store(x, state_angles, states[k])
        if not observe(s, states[k], u[k], t[k], y, no_slopes):
            return k, NOT_FINITE
        if len(measurement):
            _add_noise(y, measurement[k if len(measurement) > 1 else 0], outputs[k])
        _store(y, output_angles, outputs[k])
    return last, 0


@jit_inner
def _store(values: Array, angles: NDArray[np.bool_], row: Array) -> None:
    for i in range(len(values)):
        keep_scalar()
        row[i] = wrap(values[i]) if angles[i] else values[i]


@jit_inner
def _add_noise(mean: Array, root: Array, draws: Array) -> None:
    for i in range(len(mean)):
        for j in range(i, len(mean)):
            keep_scalar()
            mean[j] += draws[i] * root[i, j]
