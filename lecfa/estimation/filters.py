"""The extended and the unscented Kalman filter, and the smoother, over a whole log."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lecfa.arrays import require_memory
from lecfa.dynamics.logs import Log, read_log
from lecfa.dynamics.model import Model, require_model
from lecfa.errors import ConvergenceError
from lecfa.estimation.arguments import read_assumptions
from lecfa.estimation.estimate import Estimate
from lecfa.estimation.kalman import ROOT
from lecfa.estimation.recursion import (
    Record,
    Running,
    backward,
    begin,
    explain,
    forward,
    new_record,
)
from lecfa.progress import batches, run_to_end


def ekf(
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
) -> Estimate:
    """Estimate each state from the measurements up to its time, by the extended Kalman filter.

    Parameters
    ----------
    model
        To estimate parameters too, pass ``model.augment(...)``.
    y
        The measurements, shape (T, outputs), or a table with the outputs' names. NaN marks a
        missing entry.
    u
        The inputs, likewise; row k moves the state from sample k to k + 1. The last row may be
        left out unless an output uses it.
    x0, P0
        The mean and covariance of the first state, before the first measurement. A covariance
        is one variance, a diagonal, a matrix or a mapping from names, and may be singular.
    process_cov, process_density
        The noise that each step adds, or for a continuous model each unit of time. Give one of
        them. A single variance leaves augmented parameters constant.
    measurement_cov
        The noise on the measurements. Like the process noise, it may be given for each sample.
    t
        The sample times, in place of the model's ``dt``. Where one repeats, nothing moves.

    Raises
    ------
    ConvergenceError
        If the filter cannot go on. It names the sample, and ``partial`` is the estimate so far.

    Examples
    --------
    >>> import sympy as sp
    >>> x = sp.Symbol("x")
    >>> walk = Model.discrete({x: x})
    >>> ekf(walk, [1, 3, 2], x0=0, P0=1, process_cov=1, measurement_cov=1)[x].round(3)
    array([0.5, 2. , 2. ])
    """
    log = read_log(require_model(model), y, u, t)
    given = read_assumptions(model, log.y, x0, P0, process_cov, process_density, measurement_cov)
    return run(model, log, begin(model, given, "ekf"))


def ukf(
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
    alpha: float = 1.0,
    beta: float | None = None,
    kappa: float | None = None,
) -> Estimate:
    """Like :func:`ekf`, but carry the belief through the model by 2n + 1 sigma points.

    Parameters
    ----------
    alpha, kappa
        The points lie alpha √(n + kappa) standard deviations from the mean. By default kappa is
        3 - n, which matches a Gaussian's fourth moment along each axis.
    beta
        The centre weighs 1 - alpha² + beta more in the covariance than in the mean. By default
        beta is (2 - alpha² kappa) / n, which is exact for a standard normal's squared length.

    Examples
    --------
    >>> import sympy as sp
    >>> x = sp.Symbol("x")
    >>> square, nothing = Model.discrete({x: x**2}), [None, None]
    >>> est = ukf(square, nothing, x0=1, P0=0.25, process_cov=0, measurement_cov=1)
    >>> est.mean[1].round(9), est.cov[1].round(9)
    (array([1.25]), array([[1.125]]))
    """
    log = read_log(require_model(model), y, u, t)
    given = read_assumptions(model, log.y, x0, P0, process_cov, process_density, measurement_cov)
    return run(model, log, begin(model, given, "ukf", False, alpha, beta, kappa))


def smooth(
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
    method: str = "ekf",
    alpha: float = 1.0,
    beta: float | None = None,
    kappa: float | None = None,
) -> Estimate:
    """Estimate each state from all the measurements, by a filter and a sweep back.

    This is the Rauch-Tung-Striebel smoother. The arguments are those of :func:`ekf`, or with
    ``method="ukf"`` of :func:`ukf`. The innovations and the log-likelihood are the filter's.

    Examples
    --------
    >>> import sympy as sp
    >>> x = sp.Symbol("x")
    >>> walk = Model.discrete({x: x})
    >>> smooth(walk, [1, 3, 2], x0=0, P0=1, process_cov=1, measurement_cov=1)[x].round(3)
    array([1., 2., 2.])
    """
    log = read_log(require_model(model), y, u, t)
    given = read_assumptions(model, log.y, x0, P0, process_cov, process_density, measurement_cov)
    return run(model, log, begin(model, given, method, True, alpha, beta, kappa))


def run(model: Model, log: Log, running: Running) -> Estimate:
    """Filter a checked log, and smooth it if the filter was begun for that."""
    n, m = len(model.states), len(model.outputs)
    smoothing = len(running.mean) > n
    batch = 1 + 10**8 // (n + m + 20) ** 3
    status, out, log_likelihood = over_log(forward, running, log, n, batch, smoothing)
    if smoothing:
        sources, count = np.zeros((2, n)), len(out.mean)
        running.work[ROOT, :n] = np.eye(n, running.work.shape[2])
        for first, last in batches(count, batch, "smoothing"):
            backward(running.work, sources, model.state_angles, out, count - last, count - first)
    return conclude(model, log, out, log_likelihood, explain(running, status) if status else None)


def over_log(
    loop: Callable[..., Any], running: Any, log: Log, n: int, batch: int, smoothing: bool = False
) -> tuple[int, Record, float]:
    """Run a loop like ``forward``, in batches between which Ctrl-C is heard.

    Returns a failure or 0, and the results and the log-likelihood of the samples before that.
    """
    count, m = log.y.shape
    floats = n * (n + 1 + smoothing * (2 * n + 1)) + m * (m + 2)
    require_memory(count * floats, f"the estimates at {count:,} samples")
    out, evidence = new_record(count, n, m, smoothing), []

    def part(first: int, last: int) -> tuple[int, int]:
        status, reached, log_likelihood = loop(running, *log[:4], out, first, last)
        evidence.append(log_likelihood)
        return reached, status

    reached, status = run_to_end(part, count, batch, "estimating")
    return status, Record(*[results[:reached] for results in out]), sum(evidence)


def conclude(
    model: Model, log: Log, out: Record, log_likelihood: float, failure: str | None
) -> Estimate:
    """The estimate, or after a failure an error that carries it."""
    labels = log.labels[: len(out.mean)] if failure else log.labels
    estimate = Estimate(out.mean, out.cov, log_likelihood, *out[2:5], model, labels)
    if failure:
        raise ConvergenceError(f"at sample {len(out.mean)}, {failure}", estimate)
    return estimate
