"""Adjacent entries of a matrix row, held and computed as one value.

Loops over a model's states are so short that a compiler's own vector loops spend their time
starting and stopping: a step of a small model runs about three times slower. Rows padded to a whole
number of lanes need neither. LLVM maps the operations here to the processor's vector instructions.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES, FEW_LANES = 8, 4  # for a filter's rows, and for the rows of a step's Jacobian

# A sum that is this much smaller than its terms holds nothing but their rounding errors.
CANCELLED = 1e-13

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(numba.types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    entry = cgutils.get_item_pointer(
        context, builder, kind, array, [row, column], boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(entry, _VECTOR.as_pointer())


def spread(builder: Any, number: Any, lanes: int = LANES) -> Any:
    """Emit the vector that has this number in every lane."""
    empty = ir.VectorType(number.type, lanes)(None)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, _, args: emit(builder, *args)


@intrinsic
def keep_scalar(typing: Any) -> Any:
    """Do nothing, in a way that stops the enclosing loop from being vectorised."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return numba.void(), emit


@intrinsic
def combine(typing: Any, work: Any, out: Any, base: Any, factor: Any, term: Any, at: Any) -> Any:
    """``out = base + factor * term`` for ``FEW_LANES`` entries from ``at``, as offsets in work."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(work)(context, builder, args[0]).data
        factors = spread(builder, args[3], FEW_LANES)
        places = (builder.gep(data, [builder.add(args[i], args[5])]) for i in (1, 2, 4))
        target, *sources = (builder.bitcast(place, factors.type.as_pointer()) for place in places)
        first, second = (builder.load(source, align=8, typ=factors.type) for source in sources)
        builder.store(builder.fadd(first, builder.fmul(factors, second)), target, align=8)

    offset = numba.int64
    return numba.void(work, offset, offset, numba.float64, offset, offset), emit


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column : column + LANES]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, matrix, *args), align=8)

    return _lanes(matrix, numba.intp, numba.intp), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """``matrix[row, column : column + LANES] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, matrix, *args[:3]), align=8)

    return numba.void(matrix, numba.intp, numba.intp, _lanes), emit


@intrinsic
def zeros(typing: Any) -> Any:
    """Zero in every lane."""
    return _operation(_lanes(), lambda builder: _VECTOR(None))


@intrinsic
def times(typing: Any, number: Any, value: Any) -> Any:
    """``number * value``."""
    return _operation(
        _lanes(numba.float64, _lanes),
        lambda builder, a, b: builder.fmul(spread(builder, a), b, flags=["contract"]),
    )


@intrinsic
def plus(typing: Any, left: Any, right: Any) -> Any:
    """``left + right``."""
    return _operation(
        _lanes(_lanes, _lanes), lambda builder, a, b: builder.fadd(a, b, flags=["contract"])
    )


def _absolute(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    fabs = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f64")
    return builder.call(fabs, [value])


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    """``abs(value)``."""
    return _operation(_lanes(_lanes), _absolute)


@intrinsic
def unless_cancelled(typing: Any, total: Any, size: Any) -> Any:
    """``total``, or zero where it is only the rounding error of terms as large as ``size``."""

    def emit(builder: Any, total: Any, size: Any) -> Any:
        floor = builder.fmul(_absolute(builder, size), _VECTOR([CANCELLED] * LANES))
        noise = builder.fcmp_ordered("<", _absolute(builder, total), floor)
        return builder.select(noise, _VECTOR(None), total)

    return _operation(_lanes(_lanes, _lanes), emit)
