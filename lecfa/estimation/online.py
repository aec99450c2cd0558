"""The filters one sample at a time, for use in a loop."""

import math
from typing import Any

import numpy as np

from lecfa.approximation.tables import column
from lecfa.arrays import Array, as_finite_number, as_floats, as_nonnegative, require
from lecfa.dynamics.logs import read_vector
from lecfa.dynamics.model import Model, require_model
from lecfa.errors import ConvergenceError
from lecfa.estimation.arguments import read_assumptions
from lecfa.estimation.binding import bind
from lecfa.estimation.recursion import begin, explain, forward, new_record
from lecfa.symbolic.names import quoted


class Filter:
    """A filter that is given its samples as they arrive, and keeps only its latest belief.

    The arguments are those of :func:`ekf`, or with ``method="ukf"`` of :func:`ukf`, and so are the
    results. In a control loop call :meth:`update`, choose the input, and call :meth:`predict`.
    Where the input is known with the measurement, :meth:`step` does both. Each returns the mean.

    Examples
    --------
    >>> import sympy as sp
    >>> x, u = sp.symbols("x u")
    >>> model = Model.discrete({x: x + u}, inputs=[u])
    >>> kf = Filter(model, x0=0, P0=1, process_cov=0, measurement_cov=1)
    >>> kf.update(2).round(3), kf.predict(1).round(3), kf.update(5).round(3)
    (array([1.]), array([2.]), array([3.]))
    """

    def __init__(
        self,
        model: Model,
        *,
        x0: Any,
        P0: Any,
        process_cov: Any = None,
        measurement_cov: Any,
        process_density: Any = None,
        method: str = "ekf",
        alpha: float = 1.0,
        beta: float | None = None,
        kappa: float | None = None,
    ) -> None:
        self.model = require_model(model)
        given = read_assumptions(model, None, x0, P0, process_cov, process_density, measurement_cov)
        self._definition = given, method, False, alpha, beta, kappa
        self._start()

    def _begin(self) -> tuple[Any, Any]:
        """The compiled loop, and what it works on."""
        return forward, begin(self.model, *self._definition)

    def _explain(self, status: int) -> str:
        return explain(self._running, status)

    def _start(self) -> None:
        self._log_likelihood, self._time, self._measured = 0.0, 0.0, False
        self._failure: str | None = None
        self._connect()
        self._y.fill(math.nan)
        self._run(0.0)

    def _connect(self) -> None:
        """Set up a log of two rows, for the previous sample and this one."""
        model, m = self.model, len(self.model.outputs)
        (loop, self._running), self._out = self._begin(), new_record(2, len(model.states), m)
        y, u = np.zeros((2, m)), np.zeros((2, len(model.inputs)))
        t, dt, self._y, self._held, self._u = np.zeros(2), np.zeros(1), y[1], *u
        self._t: Any = t.data  # a memoryview is quicker to write to
        self._dt: Any = dt.data
        self._mean, self._needs_u = self._out.mean[1], bool(model.feedthrough.any())
        self._forward = bind(loop, self._running, y, u, t, dt, self._out, 1, 2)

    @property
    def mean(self) -> Array:
        """The latest estimate, shape (n,)."""
        return self._mean.copy()

    @property
    def cov(self) -> Array:
        """Its covariance, shape (n, n)."""
        return self._out.cov[1].copy()

    @property
    def standardized(self) -> Array:
        """The latest call's innovations, in standard deviations; NaN where it had none."""
        return self._out.standardized[1].copy()

    @property
    def log_likelihood(self) -> float:
        """Of all the measurements so far."""
        return self._log_likelihood

    def update(self, y: Any, u: Any = None) -> Array:
        """Use a measurement of the present state. Give ``u`` if an output uses it."""
        _read(self._y, y, self.model.output_names, "y")
        if self._needs_u or u is not None:
            _read(self._u, u, self.model.input_names, "u")
        self._held[:] = math.nan if u is None else self._u
        self._measured = True
        return self._run(0.0)

    def predict(self, u: Any = None, *, dt: float | None = None) -> Array:
        """Move on by one step, or by the time ``dt``, under the input ``u``."""
        interval = self._interval(dt, "dt")
        _read(self._held, u, self.model.input_names, "u")
        self._y.fill(math.nan)
        self._measured = False
        return self._run(interval)

    def step(self, y: Any, u: Any = None, *, t: float | None = None) -> Array:
        """Take the next row of a log: predict with the row before's ``u``, then use ``y``."""
        _read(self._y, y, self.model.output_names, "y")
        driven, interval = u is not None or len(self._u), 0.0
        if driven:
            _read(self._u, u, self.model.input_names, "u")
        t = None if t is None else as_finite_number(t, "t")
        if t is None:
            interval = self._interval(None, "t") if self._measured else 0.0
        elif self._measured:
            interval = self._interval(t - self._time, "the time since the last sample")
        elif self._time and not math.isclose(t, self._time):
            raise ValueError(f"t is {t:g}, but predict has moved the filter to {self._time:g}")
        if driven and interval and math.isnan(self._held[0]):
            raise ValueError("the input since the last update is unknown; call predict(u) first")
        self._measured = True
        mean = self._run(interval, t)
        if driven:
            self._held[...] = self._u
        return mean

    def _interval(self, dt: Any, name: str) -> float:
        if dt is None:
            if self.model.dt is None:
                raise ValueError(
                    f"the step's length is unknown; pass {name}, or give the model a dt"
                )
            return self.model.dt
        dt = as_nonnegative(dt, name)
        if not self.model.is_continuous and dt not in (0, 1):
            raise ValueError(f"a discrete model moves one stage at a time, but {name} is {dt:g}")
        return dt

    def _run(self, interval: float, t: float | None = None) -> Array:
        if self._failure is None:
            now = self._time + interval if t is None else t
            self._t[0], self._t[1], self._dt[0] = self._time, now, interval
            status, _, evidence = self._forward()
            if not status:
                self._time, self._log_likelihood = now, self._log_likelihood + evidence
                return self._mean.copy()
            self._failure = f"at time {now:g}, {self._explain(status)}"
        raise ConvergenceError(f"{self._failure}. This filter cannot go on", self.mean)

    def __repr__(self) -> str:
        pairs = zip(self.model.state_names, self._mean, self.cov.diagonal(), strict=True)
        states = ", ".join(f"{x} = {mean:.6g} ± {variance**0.5:.3g}" for x, mean, variance in pairs)
        return f"{type(self).__name__}({states})"

    def _memory(self) -> list[Array]:
        f = self._running
        return [f.mean, f.work, f.largest, self._held, *self._out]

    def __getstate__(self) -> tuple[dict[str, Any], list[Array]]:
        # Compiled code and views of arrays do not survive a copy.
        names = ["model", "_definition", "_log_likelihood", "_time", "_measured", "_failure"]
        return {name: getattr(self, name) for name in names}, self._memory()

    def __setstate__(self, state: tuple[dict[str, Any], list[Array]]) -> None:
        self.__dict__.update(state[0])
        self._connect()
        for array, saved in zip(self._memory(), state[1], strict=True):
            array[...] = saved


def _read(row: Array, value: Any, names: tuple[str, ...], what: str) -> None:
    """Check one sample into its row; only ``y`` may have gaps."""
    if type(value) is np.ndarray and value.dtype is row.dtype and value.shape == row.shape:
        if math.isfinite(sum(value.tolist())):
            row[...] = value
            return
    elif isinstance(value, float) and len(names) == 1 and math.isfinite(value):
        row[0] = value
        return
    if what == "y":
        row[:] = read_sample(value, names)
    elif names or value is not None:
        row[:] = read_vector(value, names, what)


def read_sample(y: Any, names: tuple[str, ...]) -> Array:
    """One row of measurements, in order or by name. NaN marks a missing entry, and None all."""
    if hasattr(y, "keys") and not (hasattr(y, "iloc") and y.index.dtype.kind == "i"):
        y = [column(y, name, "y") for name in names]
    row = as_floats([math.nan] * len(names) if y is None else y, "y")
    if row.size != len(names) or row.shape not in ((), (len(names),), (len(names), 1)):
        raise ValueError(
            f"y has shape {row.shape}, but needs one number for each of {quoted(names)}"
        )
    require(~np.isinf(row), row, "y", "finite, or NaN where it is missing")
    return row.reshape(-1)
