"""From numbers as people hold them to float64 arrays, or to an error that names the cause."""

import math
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

EPSILON = float(np.finfo(float).eps)
MAX_BYTES = 8 * 2**30

_NOT_REAL = {"U": "text", "S": "text", "T": "text", "c": "complex numbers"}
_NOT_REAL |= {"M": "dates", "m": "durations", "V": "records"}


def as_floats(value: Any, name: str) -> Array:
    """Return a float64 copy of ``value``, with NaN for each masked or missing entry."""
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, as_floats(value.data, name))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths; pad gaps with NaN") from error
    found = _NOT_REAL.get(array.dtype.kind)
    if array.dtype.kind == "O" and hasattr(value, "isna"):
        array = np.where(value.isna(), np.nan, array)
    if array.dtype.kind in "OUT":
        texts = [(i, str(v)) for i, v in enumerate(array.flat) if isinstance(v, str | bytes)]
        # One stray word makes a whole column of a file text, so that is the entry to show.
        words = (each for each in texts if not re.fullmatch(r"[-+\d.eE]*\d\.?", each[1]))
        for i, text in [next(words, texts[0])] if texts else []:
            found = f"the text {text!r} at position {i}"
    if found:
        raise TypeError(f"{name} holds {found}; convert it to real numbers")
    try:
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from error


def as_finite(value: Any, name: str) -> Array:
    """Return a float64 copy of ``value``, which may have no gaps."""
    array = as_floats(value, name)
    require(np.isfinite(array), array, name, "finite")
    return array


def as_number(value: Any, name: str) -> float:
    """Return one real number, which may be infinite."""
    if not isinstance(value, float | int):
        value = as_floats(value, name)
        if value.ndim:
            raise ValueError(f"{name} must be one number, but has shape {value.shape}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, but is NaN or None")
    return float(value)


def as_finite_number(value: Any, name: str) -> float:
    """Return one finite number."""
    number = as_number(value, name)
    if math.isinf(number):
        raise ValueError(f"{name} must be finite, but is {number}")
    return number


def as_positive(value: Any, name: str) -> float:
    """Return one finite number above zero."""
    number = as_number(value, name)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, but is {number:g}")
    return number


def as_nonnegative(value: Any, name: str) -> float:
    """Return one finite number of at least zero."""
    number = as_number(value, name)
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be zero or more, and finite, but is {number:g}")
    return number


def as_level(level: Any) -> float:
    """Return the probability that a band or an interval is to have."""
    if not 0 < (level := as_number(level, "level")) < 1:
        raise ValueError(f"level is a probability between 0 and 1, such as 0.95, but is {level:g}")
    return level


def as_count(value: Any, name: str, least: int = 0) -> int:
    """Return a whole number of at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but is {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}")
    return operator.index(value)


def as_choice(value: Any, name: str, choices: Mapping[str, Any]) -> Any:
    """Look up an option by its name."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def require(valid: NDArray[np.bool_], array: Array, name: str, quality: str) -> None:
    """Raise for the first entry of ``array`` that is not ``valid``."""
    if np.count_nonzero(valid) < valid.size:  # for a small array, quicker than all()
        where = tuple(np.argwhere(~valid)[0].tolist())
        place = f" at position {', '.join(map(str, where))}" if where else ""
        raise ValueError(f"{name} must be {quality}, but is {array[where]:g}{place}")


def require_memory(floats: int, what: str) -> None:
    """Refuse at once a result that would exhaust the memory."""
    if 8 * floats > MAX_BYTES:
        raise ValueError(
            f"{what} would take {8 * floats / 2**30:,.0f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB; ask for less at a time"
        )
