"""Reading what a fit is given: columns by name, measurements, their noise, guesses and bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lecfa.arrays import Array, as_finite_number, as_floats, as_number, require
from lecfa.symbolic.names import by_name, is_variable, name_of, quoted


def is_table(data: Any) -> bool:
    """Whether ``data`` has named columns, as a mapping or a DataFrame does."""
    return hasattr(data, "keys") and getattr(data, "ndim", 2) == 2


def column(table: Any, name: str, what: str) -> Any:
    """The column with this name, whether its key is the name or a symbol."""
    available = table.keys()
    keys = [key for key in available if (name_of(key) if is_variable(key) else key) == name]
    if not keys:
        raise ValueError(f"{what} has no column {name!r}, only {quoted(map(str, available))}")
    if len(keys) > 1:
        raise ValueError(f"{what} has more than one column called {name!r}")
    return table[keys[0]]


def require_same_index(parts: Sequence[Any]) -> None:
    """Rows are paired by position, so pandas objects must agree on what each position is."""
    indexes = [part.index for part in parts if hasattr(part, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise ValueError(
            "the pandas columns have different indexes, so their rows may not belong together; "
            "align them, or pass .to_numpy() to pair rows by position"
        )


def stack(
    columns: Sequence[Any], names: Sequence[str], what: str, rows: int | None = None
) -> Array:
    """Columns side by side, shape (rows, n). A single number serves every row."""
    require_same_index(columns)
    labels = [f"column {name!r} of {what}" for name in names]
    arrays = [as_floats(values, label) for values, label in zip(columns, labels, strict=True)]
    if rows is None:
        rows = next((len(array) for array in arrays if array.ndim), 1)
    table = np.empty((rows, len(arrays)))
    for j, (array, label) in enumerate(zip(arrays, labels, strict=True)):
        if array.shape not in ((), (rows,), (rows, 1)):
            raise ValueError(f"{label} has shape {array.shape}, but there are {rows} rows")
        table[:, j] = array.reshape(-1)
    return table


def in_order(data: Any, names: Sequence[str], what: str) -> Any:
    """A table's columns with these names, side by side. Anything else is left as it is."""
    if not is_table(data):
        return data
    return stack([column(data, name, what) for name in names], names, what)


def read_points(
    data: Any, names: Sequence[str], what: str, y: Array | None = None
) -> tuple[Array, bool]:
    """Finite points, shape (r, n), from a table or an array, and whether it was a single point.

    With measurements ``y``, there must be a point for each row.
    """
    if hasattr(data, "iloc") and data.ndim == 1 and set(names) <= set(data.index):
        data = dict(data)  # one row of a DataFrame
    if is_table(data):
        columns = [column(data, name, what) for name in names]
        single = all(np.ndim(values) == 0 for values in columns or [data[k] for k in data])
        rows = None if names else max((np.size(data[key]) for key in data), default=1)
        points = stack(columns, names, what, rows)
    else:
        points, n = as_floats(data, what), len(names)
        single = points.shape == (() if n == 1 else (n,))
        if not (single or points.shape[1:] == (n,) or points.ndim == n == 1):
            raise ValueError(
                f"{what} has shape {points.shape}, but needs a column for each of {quoted(names)}"
            )
        points = points.reshape(-1, n)
    if y is not None and len(y) != len(points):
        raise ValueError(f"y has {len(y)} rows, but {what} has {len(points)}")
    require_finite_columns(points, names, what, y)
    return points, single


def shaped(values: Array, is_vector: bool, single: bool) -> Any:
    """Results of shape (r, m, ...), less the axes that the user's outputs and points lacked."""
    values = values if is_vector else values[:, 0]
    return values[0] if single else values


def require_finite_columns(points: Array, names: Sequence[str], what: str, y: Any = None) -> None:
    """Refuse gaps in the points, except on rows where nothing of ``y`` was measured."""
    finite = np.isfinite(points)
    if np.count_nonzero(finite) < finite.size:
        if y is not None:
            finite |= np.isnan(y).all(axis=1, keepdims=True)
        for j, name in enumerate(names):
            require(finite[:, j], points[:, j], f"column {name!r} of {what}", "finite")


def read_measurements(y: Any, outputs: int) -> Array:
    """Measurements, shape (r, m), with NaN for each missing entry."""
    y = as_floats(y, "y")
    if not (y.shape[1:] == (outputs,) or y.ndim == outputs == 1):
        raise ValueError(
            f"y has shape {y.shape}, but needs a row for each sample and {outputs} column(s), "
            "one for each output"
        )
    require(~np.isinf(y), y, "y", "finite, or NaN where it is missing")
    return y.reshape(-1, outputs)


def spread_sigma(sigma: Any, shape: tuple[int, ...]) -> Array:
    """Standard deviations, spread over measurements of shape (r, m)."""
    sigma, (rows, outputs) = as_floats(sigma, "sigma"), shape
    if sigma.shape == (rows,):
        if rows == outputs > 1:
            raise ValueError(
                f"sigma has {rows} entries, which could be one a row or one an output; "
                f"give it shape ({rows}, 1) or (1, {rows})"
            )
        sigma = sigma[:, None]
    if sigma.shape not in ((), (outputs,), (1, outputs), (rows, 1), shape):
        raise ValueError(
            f"sigma has shape {sigma.shape}, but must be one standard deviation, or one for each "
            f"row, output or entry of {rows} rows and {outputs} output(s)"
        )
    return np.broadcast_to(sigma, shape)


def read_sigma(sigma: Any, y: Array) -> Array:
    """The standard deviation of each measurement; anything goes where one is missing."""
    sigma = np.ascontiguousarray(np.where(np.isnan(y), 1.0, spread_sigma(sigma, y.shape)))
    require((sigma > 0) & (sigma < math.inf), sigma, "sigma", "positive and finite")
    return sigma


def read_bounds(bounds: Any, names: Sequence[str], kind: str, remedy: str = "") -> Array:
    """A row of lower and a row of upper bounds for these names, which are all of one ``kind``."""
    limits = np.empty((2, len(names)))
    limits[0], limits[1] = -math.inf, math.inf
    for name, pair in ({} if bounds is None else by_name(bounds, "bounds")).items():
        if name not in names:
            raise ValueError(f"bounds names {name!r}, but the {kind} are {quoted(names)}{remedy}")
        if np.shape(pair) != (2,):
            raise ValueError(f"the bounds of {name!r} must be (lower, upper), not {pair!r}")
        lower, upper = (
            default if bound is None else as_number(bound, f"a bound of {name!r}")
            for bound, default in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if lower >= upper:
            raise ValueError(
                f"the lower bound of {name!r}, {lower:g}, must be below the upper, {upper:g}; "
                f"leave a value that is fixed out of the {kind}"
            )
        limits[:, names.index(name)] = lower, upper
    return limits


def read_guess(guess: dict[str, Any], bounds: Any) -> tuple[Array, Array]:
    """The starting values, and their limits: a row of lower and a row of upper bounds."""
    start = [as_finite_number(value, f"the guess for {name!r}") for name, value in guess.items()]
    limits = read_bounds(bounds, list(guess), "fitted values")
    for name, value, lower, upper in zip(guess, start, *limits.tolist(), strict=True):
        if not lower <= value <= upper:
            raise ValueError(
                f"the guess for {name!r}, {value:g}, is outside its bounds, {lower:g} to {upper:g}"
            )
    return np.array(start), limits
