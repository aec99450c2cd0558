"""Moving horizon estimation, over a log or one sample at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lecfa.approximation.tables import read_bounds
from lecfa.arrays import Array, as_count
from lecfa.dynamics.logs import read_log
from lecfa.dynamics.model import Model, require_model
from lecfa.estimation.arguments import Assumptions, read_assumptions
from lecfa.estimation.edges import round_off
from lecfa.estimation.estimate import Estimate
from lecfa.estimation.filters import conclude, over_log
from lecfa.estimation.online import Filter
from lecfa.estimation.window import allocate
from lecfa.estimation.window_sliding import Sliding, slide
from lecfa.estimation.window_solver import FAILURES

Bounds = Mapping[Any, tuple[float | None, float | None]] | None


def mhe(
    model: Model,
    y: Any,
    u: Any = None,
    *,
    x0: Any,
    P0: Any,
    process_cov: Any = None,
    measurement_cov: Any,
    t: Any = None,
    process_density: Any = None,
    window: int = 10,
    bounds: Bounds = None,
) -> Estimate:
    """Estimate each state by fitting the model to the latest samples, within bounds.

    Older samples are summed up in an arrival cost, which looks after itself. On a linear model
    without bounds the result is the Kalman filter's, whatever the window.

    The arguments are those of :func:`ekf`, except that ``measurement_cov`` may not be singular,
    and these two.

    Parameters
    ----------
    window
        How many samples each fit covers. A sample's cost grows in proportion.
    bounds
        ``{state: (lower, upper)}``, with None for no limit. To bound a parameter, augment the
        model with it. ``x0`` may lie outside. An angle takes two bounds, and is reported
        between them. A root that vanishes on a bound, like a tank's outflow, is rounded off
        within a hundredth of the state's noise of it. RK4 needs its automatic substeps there.

    Returns
    -------
    Estimate
        Its covariances, innovations and log-likelihood are those of the model linearised along
        each window's optimum, and take no account of the bounds.

    Raises
    ------
    ConvergenceError
        If a window has no solution. It names the sample, and ``partial`` is the estimate so far.

    Examples
    --------
    >>> import sympy as sp
    >>> x = sp.Symbol("x")
    >>> walk, noise = Model.discrete({x: x}), dict(P0=1, process_cov=1, measurement_cov=1)
    >>> mhe(walk, [1, -3, 2], x0=0, **noise)[x].round(3)
    array([ 0.5  , -1.6  ,  0.615])
    >>> mhe(walk, [1, -3, 2], x0=0, **noise, bounds={x: (0, None)})[x].round(3)
    array([0.5, 0. , 1. ])
    """
    log = read_log(require_model(model), y, u, t)
    given = read_assumptions(model, log.y, x0, P0, process_cov, process_density, measurement_cov)
    (count, p), n = log.y.shape, len(model.states)
    window = min(as_count(window, "window", 1), count)
    _require_noise(given.measurement, log.y)
    sliding = _begin(model, given, window, _read_bounds(model, bounds))
    batch = 1 + 10**9 // (window * (n + p + 20) ** 3)
    status, record, log_likelihood = over_log(slide, sliding, log, n, batch)
    return conclude(model, log, record, log_likelihood, FAILURES.get(status))


class MovingHorizon(Filter):
    """Moving horizon estimation, given its samples as they arrive.

    The arguments and the results are those of :func:`mhe`, and the methods those of
    :class:`Filter`. A prediction and the update that follows it make one sample of the window.

    Examples
    --------
    >>> import sympy as sp
    >>> x = sp.Symbol("x")
    >>> walk, noise = Model.discrete({x: x}), dict(P0=1, process_cov=1, measurement_cov=1)
    >>> estimator = MovingHorizon(walk, x0=0, **noise, bounds={x: (0, None)})
    >>> estimator.step(1).round(3), estimator.step(-3).round(3)
    (array([0.5]), array([0.]))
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
        window: int = 10,
        bounds: Bounds = None,
    ) -> None:
        self.model = require_model(model)
        given = read_assumptions(model, None, x0, P0, process_cov, process_density, measurement_cov)
        _require_noise(given.measurement, np.zeros((1, len(model.outputs))))
        self._definition: Any = given, as_count(window, "window", 1), _read_bounds(model, bounds)
        self._start()

    def _begin(self) -> tuple[Any, Any]:
        return slide, _begin(self.model, *self._definition)

    def _explain(self, status: int) -> str:
        return FAILURES[status]

    def _memory(self) -> list[Array]:
        return [*self._running.win, *self._running.out, self._held, *self._out]


def _begin(model: Model, given: Assumptions, window: int, limits: Array) -> Sliding:
    win, out = allocate(model, window + 1)
    win.prior[:], win.spread[0], win.limits[:] = given.x0, given.prior, limits
    stepper = round_off(model, given, limits).stepper(slopes=True)
    return Sliding(win._replace(held=win.u.copy()), out, stepper, *given[2:])


def _read_bounds(model: Model, bounds: Bounds) -> Array:
    remedy = "; to estimate a parameter, pass model.augment(...)"
    limits = read_bounds(bounds, model.state_names, "states", remedy)
    for j in np.flatnonzero(model.state_angles & (np.isinf(limits).sum(axis=0) == 1)):
        name = model.state_names[j]
        raise ValueError(f"{name!r} is an angle, which wraps, so give it both bounds or none")
    return limits


def _require_noise(roots: Array, y: Array) -> None:
    """Errors are divided by their deviations, so what is measured needs some noise of its own."""
    lengths = np.sqrt((roots**2).sum(axis=1))
    if (roots.diagonal(axis1=1, axis2=2) > 1e-7 * lengths).all():
        return
    seen = ~np.isnan(y)
    units = roots / np.where(lengths > 0, lengths, 1.0)[:, None] * seen[:, None]
    singular = np.linalg.matrix_rank(units, tol=1e-7) < seen.sum(axis=1)
    if singular.any():
        raise ValueError(
            f"measurement_cov is singular at sample {singular.argmax()}, and moving horizon "
            "estimation needs some noise on every measurement; add a little, or use ekf"
        )
