"""Reading the arguments that all estimators share."""

from typing import Any, NamedTuple

import numpy as np

from lecfa.arrays import Array, as_floats
from lecfa.dynamics.covariances import read_process_noise, read_roots
from lecfa.dynamics.logs import read_state
from lecfa.dynamics.model import Model


class Assumptions(NamedTuple):
    """The prior and the noise. Covariances are upper triangular roots S, with S'S = Σ."""

    x0: Array
    prior: Array  # (n, n)
    process: Array  # (1, n, n), or one for each step
    density: bool  # whether ``process`` is per unit of time
    measurement: Array  # (1, outputs, outputs), or one for each sample


def read_assumptions(
    model: Model,
    y: Array | None,
    x0: Any,
    P0: Any,
    process_cov: Any,
    process_density: Any,
    measurement_cov: Any,
) -> Assumptions:
    """Check them for the measurements ``y`` of a log, or with None for one sample at a time."""
    count = 1 if y is None else len(y)
    if y is not None and measurement_cov is not None and not hasattr(measurement_cov, "keys"):
        measurement_cov = _fill_unused(as_floats(measurement_cov, "measurement_cov"), y)
    return Assumptions(
        read_state(model, x0),
        read_roots(P0, model.state_names, "P0")[0],
        *read_process_noise(model, process_cov, process_density, count),
        read_roots(measurement_cov, model.output_names, "measurement_cov", (count,)),
    )


def _fill_unused(cov: Array, y: Array) -> Array:
    """A measurement that is missing needs no variance."""
    count, m = y.shape
    if cov.shape[:1] != (count,) or np.isfinite(cov).all():
        return cov
    missing = np.isnan(y)
    unused = {
        (count,): missing.all(axis=1),
        (count, m): missing & (count != m or m == 1),
        (count, m, m): missing[:, :, None] | missing[:, None, :],
    }
    return np.where(unused.get(cov.shape, False), 0.0, cov)
