"""Multilinear interpolation on a grid, and the step of dynamic programming that uses it.

The strides of a table come as a tuple. Numba then knows the dimension, compiles once for each,
and a cell's corners are written out.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import float64, uint64
from numba.extending import intrinsic

from lecfa.arrays import Array
from lecfa.compiled import jit_in_place
from lecfa.dynamics.stepping import wrap
from lecfa.lanes import spread


class Moves(NamedTuple):
    """What each input (column) costs in each state (row), and where on the grid it leads.

    ``cells`` and ``fractions`` have a row for each entry of ``costs``.
    """

    costs: Array
    cells: Any
    fractions: Array


@dataclass(frozen=True, eq=False)
class Grid:
    """The product of increasing axes. A table has one value for each node, in C order."""

    axes: tuple[Array, ...]
    wraps: Any
    knots: Array  # the axes, as the rows of one array
    sizes: Any
    strides: tuple[int, ...]
    limits: Array

    @classmethod
    def of(cls, axes: list[Array], wraps: Any) -> "Grid":
        """An axis that goes round the circle is closed by repeating its first node a turn on."""
        axes = [_closed(axis) if wrap else axis for axis, wrap in zip(axes, wraps, strict=True)]
        sizes = [len(axis) for axis in axes]
        knots = np.array([np.pad(axis, (0, max(sizes) - len(axis))) for axis in axes])
        strides = tuple(math.prod(sizes[j + 1 :]) for j in range(len(axes)))
        limits = np.where(
            wraps, [[-math.inf], [math.inf]], np.transpose([a[[0, -1]] for a in axes])
        )
        return cls(tuple(axes), wraps, knots, np.array(sizes), strides, limits)

    def locate(self, points: Array, out: Sequence | None = None) -> Sequence:
        """Each point's cell, its fractions of the way across that, and whether it lay outside."""
        r = len(points)
        found = out or (np.zeros(r, np.uint32), np.empty(points.shape), np.zeros(r, np.bool_))
        _locate(self.knots, self.sizes, self.wraps, points, *found)
        return found

    def nearest(self, points: Array) -> Array:
        """The points, moved on to the grid if they lie beyond it. Angles may be any turn."""
        return np.minimum(np.maximum(points, self.limits[0]), self.limits[1])

    def interpolate(self, table: Array, points: Array) -> Array:
        """The table's values between the nodes. Beyond an edge, the value on that edge."""
        return self.backup(table, 1.0, self.moves_to(points))[0]

    def moves_to(self, points: Array) -> Moves:
        """One free move to each point."""
        return Moves(np.zeros((len(points), 1)), *self.locate(points)[:2])

    def backup(
        self, later: Array, discount: float, moves: Moves, out: Array | None = None
    ) -> tuple[Array, Any]:
        """``dp-recursion``: the least of cost + discount * later(successor), and its column."""
        r = len(moves.costs)
        values, choices = np.empty(r) if out is None else out, np.empty(r, np.intp)
        _backup(self.strides, later, discount, *moves, values, choices)
        return values, choices


def _closed(axis: Array) -> Array:
    gap = axis[0] + math.tau - axis[-1]
    return np.append(axis, axis[0] + math.tau) if 1e-6 < gap < 1.5 * np.diff(axis).max() else axis


@jit_in_place
def _locate(
    knots: Array, sizes: Any, wraps: Any, points: Array, cells: Any, fractions: Array, outside: Any
) -> None:
    for j in range(len(sizes)):
        size, cell = sizes[j], 0
        first, last = knots[j, 0], knots[j, size - 1]
        middle, slack = (first + last) / 2, 1e-7 * (last - first)
        for i in range(len(points)):
            x = points[i, j]
            if wraps[j] and abs(x - middle) > math.pi:
                x = middle + wrap(x - middle)
            outside[i] |= not first - slack <= x <= last + slack
            x = min(max(x, first), last)
            if not knots[j, cell] <= x <= knots[j, cell + 1]:  # neighbours often share a cell
                cell, width = 0, size - 1
                while width > 1:
                    half = width // 2
                    cell += half if knots[j, cell + half] <= x else 0
                    width -= half
            cells[i] = cells[i] * size + cell
            fraction = (x - knots[j, cell]) / (knots[j, cell + 1] - knots[j, cell])
            # A point that misses a node by rounding must not feel a huge penalty on the next.
            fractions[i, j] = 0.0 if fraction < 1e-11 else 1.0 if fraction > 1 - 1e-11 else fraction


@intrinsic
def _blend(typing: Any, strides: Any, table: Any, node: Any, fractions: Any, row: Any) -> Any:
    """Interpolate in a cell: on two opposite faces, and then between them.

    Reading the table takes most of the time. Neighbours along the last axis lie side by side, so
    they are read and blended as a pair.
    """
    n, pair, fused = len(strides), ir.VectorType(ir.DoubleType(), 2), ("contract",)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        values, shares = (
            context.make_array(signature.args[i])(context, b, args[i]) for i in (1, 3)
        )
        start, lanes = b.mul(args[4], args[4].type(n)), [ir.IntType(32)(lane) for lane in (0, 1)]
        share = [b.load(b.gep(shares.data, [b.add(start, start.type(j))])) for j in range(n)]

        def mix(near: Any, far: Any, s: Any) -> Any:
            """near - s near + s far, which is exact at both ends."""
            rest = b.fsub(near, b.fmul(s, near, flags=fused), flags=fused)
            return b.fadd(rest, b.fmul(s, far, flags=fused), flags=fused)

        def face(axis: int, corner: Any) -> Any:
            if axis == n - 1:
                address = b.bitcast(b.gep(values.data, [corner]), pair.as_pointer())
                return b.load(address, align=8, typ=pair)
            opposite, both = (
                b.add(corner, b.extract_value(args[0], axis)),
                spread(b, share[axis], 2),
            )
            return mix(face(axis + 1, corner), face(axis + 1, opposite), both)

        edge = face(0, args[2])
        near, far = (b.extract_element(edge, lane) for lane in lanes)
        return mix(near, far, share[-1])

    return float64(strides, table, uint64, fractions, uint64), emit


@functools.partial(jit_in_place, fastmath={"contract"})
def _backup(
    strides: tuple,
    later: Array,
    discount: float,
    costs: Array,
    cells: Any,
    fractions: Array,
    values: Array,
    choices: Any,
) -> None:
    def q(i: int, a: int) -> float:
        pair = uint64(i * costs.shape[1] + a)  # unsigned, so that no index is tested for its sign
        return costs[i, a] + discount * _blend(strides, later, cells[pair], fractions, pair)

    for i in range(len(costs)):
        least, choice = q(i, 0), 0
        for a in range(1, costs.shape[1]):
            total = q(i, a)
            if total < least:
                least, choice = total, a
        values[i], choices[i] = least, choice
