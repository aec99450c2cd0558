"""Rounding off the corners of ``Abs``, ``Min`` and ``Max``, on which Newton's method gets stuck."""

import copy
import functools
from dataclasses import replace

import numpy as np
import sympy as sp

from lecfa.arrays import Array
from lecfa.control.problem import ControlProblem
from lecfa.symbolic.names import Named


class Corners:
    """A problem in which each corner has a width, and |z| has become √(z² + width²).

    ``gaps`` holds the z of each corner.
    """

    def __init__(self, problem: ControlProblem) -> None:
        self.gaps: dict[sp.Expr, sp.Symbol] = {}
        self.problem, model = copy.copy(problem), problem.model
        parts = sp.Tuple(problem.stage_cost, problem.terminal_cost, *model.dynamics).replace(
            lambda node: isinstance(node, sp.Abs | sp.Min | sp.Max), self._rounded
        )
        self.problem.stage_cost, self.problem.terminal_cost = parts[:2]
        widths = tuple(self.gaps.values())
        self.problem.model = replace(
            model,
            dynamics=tuple(parts[2:]),
            parameters=model.parameters + widths,
            params=Named(model.params | {width.name: 1e-100 for width in widths}),
            _compiled={},
        )

    def at(self, points: Array, share: float) -> ControlProblem:
        """The problem in which each width is this share of the largest |z| at the points."""
        problem, model = copy.copy(self.problem), self.problem.model
        gaps = problem.kernel([*self.gaps])(points, [*model.params.values()])[0]
        sizes = np.abs(gaps).max(axis=0, where=np.isfinite(gaps), initial=1e-100)
        problem.model = model.with_params(dict(zip(self.gaps.values(), share * sizes, strict=True)))
        return problem

    def _rounded(self, corner: sp.Expr) -> sp.Expr:
        if isinstance(corner, sp.Abs):
            return corner + self._excess(corner.args[0])
        half = sp.S.Half if isinstance(corner, sp.Max) else -sp.S.Half
        return functools.reduce(
            lambda a, b: corner.func(a, b, evaluate=False) + half * self._excess(a - b), corner.args
        )

    def _excess(self, gap: sp.Expr) -> sp.Expr:
        """√(z² + width²) - |z|, in a form that does not cancel."""
        width = self.gaps.setdefault(gap, sp.Symbol(f"(width {len(self.gaps)})"))
        return width**2 / (sp.sqrt(gap**2 + width**2) + sp.Abs(gap, evaluate=False))
