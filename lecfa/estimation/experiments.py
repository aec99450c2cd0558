"""Experiments, and the least-squares problem that they pose together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from lecfa.approximation import tables
from lecfa.arrays import Array, as_finite
from lecfa.dynamics.logs import Log, read_log, read_state
from lecfa.dynamics.model import Model
from lecfa.dynamics.stepping import wrapped
from lecfa.errors import ConvergenceError
from lecfa.estimation.sensitivities import Record, add_record, measure
from lecfa.symbolic.names import by_name, quoted


@dataclass(frozen=True, eq=False)
class Experiment:
    """One run of a system, for :func:`fit_model`, which describes the other arguments.

    Parameters
    ----------
    params
        Known values that hold in this run alone, such as a dose.
    guess
        Starting values for states or parameters that are fitted to this run alone. The fit calls
        ``x`` of the first experiment ``"x[0]"``.
    """

    y: Any
    u: Any = None
    _: KW_ONLY
    x0: Any = None
    t: Any = None
    t0: Any = None
    params: Mapping[Any, float] | None = None
    sigma: Any = None
    guess: Mapping[Any, float] | None = None


class Trace(NamedTuple):
    """What a model did in an experiment. All before ``y`` begin ``lead`` rows early, at t0."""

    model: Model
    lead: int
    t: Array
    u: Array
    states: Array
    outputs: Array
    y: Array
    errors: Array


class Run:
    """A checked experiment. ``slots`` says which entry of theta each fitted name takes."""

    def __init__(
        self,
        model: Model,
        experiment: Experiment,
        slots: dict[str, int],
        by: Sequence[str],
        defaults: dict[str, float],
    ) -> None:
        self.model = model.with_params(experiment.params) if experiment.params else model
        log = read_log(model, experiment.y, experiment.u, experiment.t)
        self.lead = _lead(model, log, experiment.t0)
        self.stepper = self.model.stepper(slopes=True, by=by)
        states, params, n = model.state_names, list(model.params), len(model.states)
        self._starts = [(states.index(k), slot) for k, slot in slots.items() if k in states]
        self._params = [(params.index(k), slot) for k, slot in slots.items() if k in params]
        unknowns = [(slot, [*states, *by].index(name)) for name, slot in slots.items()]

        y, u, t, dt, weights = *log[:4], np.ones(log.y.shape)
        if experiment.sigma is not None:
            weights /= tables.read_sigma(_by_output(model, experiment.sigma, experiment.y), y)
        if rows := len(self.lead):  # samples from t0 on, at which nothing was measured
            y = np.concatenate([np.full((rows, y.shape[1]), math.nan), y])
            u, weights = (np.concatenate([a[[0] * rows], a]) for a in (u, weights))
            dt = np.concatenate([np.diff([*self.lead, t[0]]), dt])
            t = np.concatenate([self.lead, t])
            dt = dt if model.is_continuous else np.sign(dt)
        y, u, t, dt, weights = (np.ascontiguousarray(a, float) for a in (y, u, t, dt, weights))
        self.record = Record(
            *(y, u, t, dt, weights),
            np.concatenate([model.state_angles, model.output_angles]),
            np.array(unknowns, np.int64).reshape(-1, 2),
            np.full(len(dt), model.substeps or 0, np.int64),
            np.zeros((len(y), n)),
            np.full(y.shape, math.nan),
            np.zeros((n, len(unknowns) + 1)),
        )
        self.may_jump = model.substeps is None and not model.switches.isdisjoint([*states, *by])
        self.count, self.norm, self.spread = measure(self.record.y, self.record.weights)
        x0 = {} if experiment.x0 is None else experiment.x0
        if isinstance(x0, Mapping):
            x0 = defaults | {states[i]: 0.0 for i, _ in self._starts} | by_name(x0, "x0")
            if absent := [name for name in states if name not in x0 | model.augmented]:
                raise ValueError(
                    f"x0 gives no value for {quoted(absent)}; give one, or name it in guess"
                )
        self.x0 = read_state(model, x0)

    def load(self, theta: Array) -> None:
        """Give the fitted parameters and initial states these values."""
        for i, slot in self._starts:
            self.x0[i] = theta[slot]
        for i, slot in self._params:
            self.stepper.params[i] = theta[slot]
        self.record.states[0] = self.x0

    def shoot(self, factor: Array) -> float:
        """Simulate, extend the factor of [D e] by this run's rows, and return their cost."""
        return add_record(factor, self.stepper, self.record)[0]

    def shoot_afresh(self) -> bool:
        """Simulate accurately, and return whether that worked. States not reached are NaN."""
        record = self.record
        record.states[1:], record.substeps[:] = math.nan, self.model.substeps or 0
        size = record.unknowns[:, 0].max(initial=0) + 2
        return self.shoot(np.zeros((size, size))) < math.inf

    def errors_at(self, theta: Array) -> Array:
        """The weighted errors of an accurate simulation with no slopes, or NaN if that fails."""
        self.load(theta)
        record = self.record._replace(
            unknowns=self.record.unknowns[:0],
            substeps=0 * self.record.substeps,
            slopes=np.zeros((len(self.x0), 1)),
        )
        stepper = self.model.stepper()._replace(params=self.stepper.params)
        failed = add_record(np.zeros((1, 1)), stepper, record)[0] == math.inf
        errors = (self.errors() * record.weights)[~np.isnan(record.y)]
        return errors * math.nan if failed else errors

    def errors(self) -> Array:
        """The measurements less the latest outputs, from t0 on."""
        return wrapped(self.record.y - self.record.outputs, self.model.output_angles)

    def current_model(self) -> Model:
        """The model with the parameters that were loaded last."""
        values = self.stepper.params.tolist()
        return self.model.with_params(dict(zip(self.model.params, values, strict=True)))

    def simulate(self, theta: Array, when: str) -> None:
        """Shoot once, or say where that fails."""
        self.load(theta)
        if not self.shoot_afresh():
            reached = self.record.t[~np.isnan(self.record.states[:, 0])][-1]
            raise ConvergenceError(
                f"{when}, the simulation or its slopes are not finite by t = {reached:g}; "
                "check x0 and the parameters, and start where the model is defined",
                self.record.states,
            )

    def trace(self) -> Trace:
        """The latest states and outputs."""
        record, lead, model = self.record, len(self.lead), self.model
        states = wrapped(record.states, model.state_angles)
        outputs = wrapped(record.outputs, model.output_angles)
        paths = record.t, record.u, states, outputs, record.y[lead:], self.errors()[lead:]
        return Trace(self.current_model(), lead, *paths)


def read_runs(
    model: Model,
    experiments: Sequence[Experiment],
    guess: Any,
    bounds: Any,
    defaults: dict[str, float],
) -> tuple[list[Run], tuple[str, ...], Array, Array]:
    """The runs, and the names, starting values and limits of all that is fitted.

    ``defaults`` holds initial states for experiments that give none.
    """
    shared = by_name(guess, "guess")
    start, limits = dict(shared), {} if bounds is None else by_name(bounds, "bounds")
    slots = []
    for i, experiment in enumerate(experiments):
        known = by_name(experiment.params or {}, "params")
        slots.append({name: j for j, name in enumerate(shared) if name not in known})
        for name, value in by_name(experiment.guess or {}, "an experiment's guess").items():
            slots[i][name], start[f"{name}[{i}]"] = len(start), value
            if name in limits:
                limits.setdefault(f"{name}[{i}]", limits[name])
    fitted, allowed = {name for own in slots for name in own}, [*model.params, *model.state_names]
    if strangers := sorted(fitted.difference(allowed)):
        raise ValueError(
            f"guess names {quoted(strangers)}, but the model's parameters and states are "
            f"{quoted(allowed)}"
        )
    if idle := [k for j, k in enumerate(shared) if all(own.get(k) != j for own in slots)]:
        raise ValueError(f"guess names {quoted(idle)}, but every experiment has its own value")
    limits = {name: pair for name, pair in limits.items() if name in start or name not in fitted}

    runs, by = [], [name for name in model.params if name in fitted]
    for i, experiment in enumerate(experiments):
        try:
            runs.append(Run(model, experiment, slots[i], by, defaults))
        except (TypeError, ValueError) as error:
            if len(experiments) > 1:
                error.args = (f"in experiment {i}, {error}",)
            raise
    return runs, tuple(start), *tables.read_guess(start, limits)


def _by_output(model: Model, sigma: Any, y: Any) -> Any:
    if isinstance(sigma, str) and tables.is_table(y):
        return tables.column(y, sigma, "y")
    if hasattr(sigma, "iloc") and sigma.ndim == 1 and set(model.output_names) <= set(sigma.index):
        sigma = dict(sigma)  # such as the result of DataFrame.std()
    tables.require_same_index([y, sigma])
    return tables.in_order(sigma, model.output_names, "sigma")


def _lead(model: Model, log: Log, t0: Any) -> Array:
    """The times from t0 up to the first sample at which a step begins."""
    if t0 is None:
        return log.t[:0]
    labels = getattr(log.labels, "array", log.labels)
    try:
        gap = labels[0] - t0
        gap = gap / np.timedelta64(1, "s") if np.asarray(gap).dtype.kind in "mO" else gap
    except TypeError:
        raise TypeError(f"t0 is {t0!r}, but must be a time like t[0], {labels[0]!r}") from None
    if (gap := as_finite(gap, "t0")).ndim or gap < 0:
        raise ValueError(f"t0 must be one time, not after t[0] = {labels[0]}, but is {t0}")
    steps = float(gap > 0)
    if not model.is_continuous:
        steps = float(gap / (np.diff(log.t).max(initial=0) or 1))
        if abs(steps - round(steps)) > 1e-6 or steps > 1e6 or labels[0] != log.t[0]:
            raise ValueError(f"t0 must be a whole number of steps before t[0], but is {t0}")
    return np.linspace(log.t[0] - gap, log.t[0], round(steps), endpoint=False)
