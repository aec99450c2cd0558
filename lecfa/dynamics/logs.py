"""Reading states and logs: measurements, inputs and times, as arrays or pandas objects."""

import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lecfa.approximation.tables import (
    column,
    in_order,
    is_table,
    read_measurements,
    require_same_index,
)
from lecfa.arrays import Array, as_count, as_finite, as_floats, require, require_memory
from lecfa.symbolic.names import by_name, quoted

if TYPE_CHECKING:
    from lecfa.dynamics.model import Model


class Log(NamedTuple):
    """A checked record of T samples."""

    y: Array  # (T, outputs), NaN where missing
    u: Array  # (T, inputs), finite; zero where the last row is not needed
    t: Array  # (T,), what the model's time symbol sees
    dt: Array  # (T - 1,), zero where a time repeats
    labels: Any  # the rows' labels for a DataFrame: the caller's index or times, or t


def is_named(value: Any) -> bool:
    """Whether the entries have names. A pandas index of numbers or dates gives only an order."""
    is_pandas = hasattr(value, "iloc")
    return hasattr(value, "keys") and not (is_pandas and value.keys().dtype.kind in "iufMm")


def read_vector(value: Any, names: tuple[str, ...], what: str, defaults: Any = None) -> Array:
    """One finite number for each name, from a sequence, a mapping or a row of a DataFrame."""
    if is_named(value):
        named = (defaults or {}) | by_name(value, what)
        if named.keys() != set(names) and not (hasattr(value, "iloc") and named.keys() > {*names}):
            raise ValueError(f"{what} must name {quoted(names)}, but names {quoted(named)}")
        value = [named[name] for name in names]
    elif value is None and not names:
        value = ()
    vector, n = as_floats(value, what), len(names)
    if value is None or vector.size != n or vector.shape not in ((), (n,), (n, 1)):
        found = "is missing" if value is None else f"has shape {vector.shape}"
        raise ValueError(
            f"{what} {found}, but needs one number for each of: {quoted(names) or 'none'}"
        )
    require(np.isfinite(vector), vector, what, "finite")
    return vector.reshape(n)


def read_state(model: "Model", x: Any, what: str = "x0") -> Array:
    """A state. A mapping may leave out augmented parameters, which then keep their values."""
    defaults = {name: value for name, value in model.augmented.items() if value is not None}
    return read_vector(x, model.state_names, what, defaults)


def read_log(model: "Model", y: Any, u: Any = None, t: Any = None) -> Log:
    """Check a record of measurements against the model.

    The times are ``t``, which may name a column of ``y``; or a pandas index; or steps of dt.
    """
    t = _read_times(t, y if hasattr(y, "keys") else u)
    measured = read_measurements(_columns(y, model.output_names, "y"), len(model.outputs))
    if not len(measured):
        raise ValueError("y is empty, but needs at least one sample")
    inputs = _inputs(model, u)
    return _log(model, measured, inputs, t, _index(y, u if inputs.ndim == 2 else None))


def read_schedule(
    model: "Model", u: Any, steps: Any, t: Any, default_steps: int = 0
) -> tuple[Log, int]:
    """A log with nothing measured, for a simulation, and the number of rows that u covers."""
    inputs, t = _inputs(model, u), _read_times(t, u)
    index = _index(u) if inputs.ndim == 2 else None
    if steps is not None:
        count = as_count(steps, "steps") + 1
    elif t is not None:
        if np.ndim(t) != 1 or not len(t):
            raise ValueError(f"t has shape {np.shape(t)}, but needs the time of each sample")
        count = len(t)
    elif inputs.ndim == 2 or np.shape(u) == (1,):
        timed = index is not None and model.is_continuous and _is_time(model, index)
        count = max(len(inputs) + (not (timed or model.feedthrough.any())), 1)
    elif default_steps:
        count = default_steps + 1
    else:
        raise ValueError(
            "the length of the run is unknown; pass steps or t, or a row of u for each step"
        )
    size = len(model.states) + len(model.inputs) + len(model.outputs) + 2
    require_memory(count * size, f"{count:,} samples")
    log = _log(model, np.full((count, len(model.outputs)), np.nan), inputs, t, index)
    return log, len(inputs) if inputs.ndim == 2 else count


def _read_times(t: Any, table: Any) -> Any:
    if isinstance(t, str) and is_table(table):
        return column(table, t, "the log")
    _index(table, t)  # a column of times must belong to the same rows
    return t


def _log(model: "Model", y: Array, inputs: Array, t: Any, index: Any) -> Log:
    times, steps, labels = _times(model, t, index, len(y))
    return Log(
        y, _hold(model, inputs, steps), times, steps, labels if len(labels) == len(y) else times
    )


def _index(*parts: Any) -> Any:
    """The pandas index that the parts share, if any. Inputs may stop one row early."""
    parts = tuple(
        c for part in parts for c in (part.values() if isinstance(part, dict) else [part])
    )
    frames = [part for part in parts if hasattr(part, "iloc")]
    if len(frames) > 1:
        shared = min(map(len, frames))
        require_same_index([frame.iloc[:shared] for frame in frames])
    return max(frames, key=len).index if frames else None


def _columns(data: Any, names: tuple[str, ...], what: str) -> Any:
    if hasattr(data, "iloc") and data.ndim == 1 and data.name is not None:
        return as_floats(data, f"column {data.name!r} of {what}")
    return in_order(data, names, what) if is_named(data) else data


def _inputs(model: "Model", u: Any) -> Array:
    """Inputs with a row for each sample, or a vector of constants."""
    names, m = model.input_names, len(model.inputs)
    if not m:
        if u is not None and np.size(u):
            raise ValueError("u was given, but the model has no inputs; declare them in inputs")
        return np.empty(0)
    if u is None:
        raise ValueError(f"u is missing, but the model has the inputs {quoted(names)}")
    inputs = as_floats(_columns(u, names, "u"), "u")
    if is_table(u) and is_named(u) and not any(np.ndim(column(u, name, "u")) for name in names):
        return inputs[0]
    if hasattr(u, "iloc") and u.ndim == 1 and m > 1:
        return read_vector(u, names, "u")
    if inputs.size == m and inputs.ndim <= 1 and not hasattr(u, "iloc"):
        return inputs.reshape(m)
    if not (inputs.shape[1:] == (m,) or inputs.ndim == m == 1):
        raise ValueError(
            f"u has shape {inputs.shape}, but needs a column for each of {quoted(names)}"
        )
    return inputs.reshape(-1, m)


def _hold(model: "Model", inputs: Array, steps: Array) -> Array:
    """One row of inputs for each sample. A row that moves nothing may be missing."""
    count, needed = len(steps) + 1, model.feedthrough
    if inputs.ndim == 2 and len(inputs) != count and (len(inputs) != count - 1 or needed.any()):
        rule = "as an output uses it" if needed.any() else f"or {count - 1}"
        raise ValueError(f"u has {len(inputs)} rows, but {count} samples need {count}, {rule}")
    held = np.zeros((count, len(needed)))
    if held.size:
        held[: len(inputs) if inputs.ndim == 2 else count] = inputs
        if not np.isfinite(held).all():
            held[np.append(steps == 0, True)[:, None] & ~needed & np.isnan(held)] = 0.0
            require(np.isfinite(held), held, "u", "finite")
    return held


def _times(model: "Model", t: Any, index: Any, count: int) -> tuple[Any, Any, Any]:
    """The times, the steps between them and the rows' labels."""
    implied = t is None and index is not None and _is_time(model, index)
    if t is None and not implied:
        if model.dt is None and count > 1:
            raise ValueError("the sample times are unknown; pass t, or give the model a dt")
        dt = model.dt or 0.0
        times = np.arange(count) * dt
        return times, np.full(count - 1, dt), times if index is None else index
    given, what = (index, "the index") if implied else (t, "t")
    if getattr(given, "name", None) is not None and given.name != what:
        what += f" ({given.name!r})"
    times = as_finite(_seconds(given), what)
    if times.shape != (count,):
        raise ValueError(f"{what} has shape {times.shape}, but there are {count} samples")
    steps = times[1:] - times[:-1]
    if (steps < 0).any():
        k = int(np.argmax(steps < 0))
        raise ValueError(f"{what} decreases from sample {k} to {k + 1}; sort the log by time")
    if not model.is_continuous:
        # Months differ in length by less than this.
        if steps.any() and steps.max() > 1.2 * steps[steps > 0].min():
            raise ValueError(
                f"a discrete model takes one step a sample, but {what} is uneven; add a row of "
                "NaN for each missing sample, or pass plain arrays and no t"
            )
        steps = np.sign(steps)
        if implied or _is_clock(given):
            times = np.append(0.0, np.cumsum(steps))
    elif implied and model.dt and steps.any():
        usual = np.median(steps[steps > 0])
        if not 0.3 < usual / model.dt < 3:
            raise ValueError(
                f"the index steps by {usual:g} (seconds, if it holds dates), but the model's dt "
                f"is {model.dt:g}; pass t, in the model's unit of time"
            )
    return times, steps, index if index is not None else given if _is_clock(given) else times


def _is_time(model: "Model", index: Any) -> bool:
    """Whether the index says when the samples were taken. Whole numbers may merely count rows."""
    kind = index.dtype.kind
    if not model.is_continuous:
        if hasattr(index, "to_timestamp"):  # periods
            return True
        # A calendar rule, such as working days, counts as even.
        regular = getattr(index, "freq", None) is not None and index.is_monotonic_increasing
        return kind in "iufMm" and not regular
    if kind not in "iufMm":
        raise ValueError(
            f"the index holds {index.dtype}, not times; convert it to numbers or dates, or pass t"
        )
    if kind in "iu" and (np.diff(index) == 1).all():
        if index.name is not None and model.dt not in (None, 1) and len(index) > 1:
            raise ValueError(
                f"the index {index.name!r} steps by 1, but the model's dt is {model.dt:g}; if it "
                "holds times, pass it as t, and if it counts rows, use .reset_index(drop=True)"
            )
        return index.name is not None and model.dt in (None, 1)
    if kind in "iu" and index.name is None:
        raise ValueError(
            "the index skips numbers, so rows may have been dropped; pass their times as t, or "
            "use .reset_index(drop=True) if they are evenly spaced"
        )
    return True


def _is_clock(t: Any) -> bool:
    kind = (t if hasattr(t, "dtype") else np.asarray(t)).dtype.kind
    first = np.ravel(t)[0] if kind == "O" and np.size(t) else None
    return kind in "Mm" or isinstance(first, datetime.date | datetime.timedelta)


def _seconds(t: Any) -> Any:
    """Dates count from the first, and durations from zero."""
    if not _is_clock(t):
        return getattr(t, "asi8", t)  # periods are numbered
    zoned = getattr(getattr(t, "dtype", None), "tz", None)  # NumPy has no time zones
    clock = np.atleast_1d(t - t.min() if zoned else t)
    if clock.dtype.kind == "M":  # months and years have no fixed length
        clock = clock.astype(np.promote_types(clock.dtype, "M8[s]"))
    if clock.size and isinstance(clock[0], datetime.datetime) and clock[0].tzinfo:
        # Within one zone Python subtracts what the wall clock shows, summer time or not.
        clock = np.array([moment.astimezone(datetime.UTC) for moment in clock])
    if clock.size and isinstance(clock[0], np.datetime64 | datetime.date):
        clock = clock - clock[:1]
    return (clock.astype("m8[us]") if clock.dtype == object else clock) / np.timedelta64(1, "s")
