"""Approximators that are linear in their weights."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from sympy.utilities.iterables import iterable

from lecfa.approximation import tables
from lecfa.approximation.design import Design, Terms
from lecfa.approximation.families import Bumps, Written
from lecfa.approximation.regression import Regression
from lecfa.arrays import (
    Array,
    as_count,
    as_finite,
    as_nonnegative,
    as_positive,
    require,
    require_memory,
)
from lecfa.symbolic.kernel import compile_kernel
from lecfa.symbolic.names import as_expressions, name_of, require_distinct

MAX_EXPRESSIONS = 5000


class Features:
    """Fixed functions of some variables, to be combined with fitted weights.

    Calling it on points gives the matrix with a row for each point and a column for each feature.
    Points are an (r, n) array, or a mapping or DataFrame with a column for each variable.
    ``first + second`` joins two sets, and ``first * second`` holds every product of one from each,
    with the variables of ``first`` first.

    Examples
    --------
    >>> x, v = sp.symbols("x v")
    >>> Features([x**2, v**2, 2 * x * v], [x, v])([[1, 2], [3, 0]])
    array([[1., 4., 4.],
           [9., 0., 0.]])
    """

    def __init__(self, expressions: Any, variables: Any) -> None:
        self.variables = as_expressions(variables, "variables")
        self.terms: Terms = [
            (_written(as_expressions(expressions, "expressions"), self.variables),)
        ]

    @classmethod
    def polynomial(cls, variables: Any, degree: int, *, min_degree: int = 0) -> "Features":
        """Every monomial whose total degree is from ``min_degree`` to ``degree``."""
        variables = as_expressions(variables, "variables")
        min_degree = as_count(min_degree, "min_degree")
        degree, n = as_count(degree, "degree", least=min_degree), len(variables)
        _require_few(math.comb(n + degree, n) - math.comb(n + min_degree - 1, n))
        degrees = range(min_degree, degree + 1)
        terms = (t for d in degrees for t in itertools.combinations_with_replacement(variables, d))
        return cls([sp.Mul(*term) for term in terms], variables)

    @classmethod
    def radial(cls, variables: Any, centers: Any, width: Any) -> "Features":
        """A Gaussian bump (``rbf-basis``) at each of the ``centers``, shape (k, n).

        ``width`` is their standard deviation: one number, or one for each variable.
        """
        variables = as_expressions(variables, "variables")
        n = len(variables)
        centers, _ = tables.read_points(centers, [name_of(v) for v in variables], "centers")
        width = as_finite(width, "width")
        if width.shape not in ((), (n,)) or not len(centers):
            raise ValueError(
                f"need at least one center, and one width or {n}, but found {len(centers)} "
                f"centers and widths of shape {width.shape}"
            )
        require(width > 0, width, "width", "positive")
        # One bump is compiled, with its center and width as parameters, however many there are.
        middles, widths = (sp.symbols(f"_{name}:{n}", cls=sp.Dummy) for name in ("center", "width"))
        distances = (
            (x - c) ** 2 / w**2 for x, c, w in zip(variables, middles, widths, strict=True)
        )
        settings = np.hstack([centers, np.broadcast_to(width, centers.shape)])
        bump = _written((sp.exp(-sum(distances) / 2),), variables, middles + widths, settings)
        return cls._of(variables, [(bump,)])

    @classmethod
    def grid(cls, centers: Any, *, angles: Any = (), width: float = 1.0) -> "Features":
        """Gaussian bumps on a grid, divided by their sum so that they add up to 1 everywhere.

        Parameters
        ----------
        centers
            Maps each variable to its evenly spaced centers.
        angles
            The variables that wrap. Each may have a count in place of its centers, which then go
            once round the circle from 0.
        width
            The standard deviation of a bump, in spacings.

        Examples
        --------
        >>> q, w, u = sp.symbols("q w u")
        >>> bumps = Features.grid({q: 12, w: np.linspace(-8, 8, 9)}, angles=[q])
        >>> bumps * Features.polynomial(u, 2)
        Features(324 functions, [q, w, u])
        """
        if not hasattr(centers, "items"):
            raise TypeError(f"centers must map symbols to their centers, not {centers!r}")
        variables = as_expressions(list(centers), "the keys of centers")
        names, width = [name_of(v) for v in variables], as_positive(width, "width")
        require_distinct(names, "centers")
        angles = {name_of(a) for a in (angles if iterable(angles) else [angles])}
        if unknown := angles - set(names):
            raise ValueError(f"angles names {unknown.pop()!r}, which has no centers")
        axes = (Bumps.on(v, centers[v], width, name_of(v) in angles) for v in variables)
        return cls._of(variables, [tuple(axes)])

    @classmethod
    def _of(cls, variables: tuple[sp.Expr, ...], terms: Terms) -> "Features":
        features = cls.__new__(cls)
        features.variables, features.terms = variables, terms
        return features

    @property
    def names(self) -> list[str]:
        """The names of the variables."""
        return [name_of(variable) for variable in self.variables]

    @property
    def expressions(self) -> list[sp.Expr]:
        """The features, written out."""
        return [
            sp.Mul(*factors)
            for term in self.terms
            for factors in itertools.product(*(family.expressions for family in term))
        ]

    def degrees(self, variables: Any) -> Array:
        """A bound on each feature's degree in some variables, infinite for no polynomial."""
        names = {name_of(variable) for variable in variables}
        parts = [[np.array(f.degrees(names), float) for f in term] for term in self.terms]
        return np.concatenate([functools.reduce(np.add.outer, part).ravel() for part in parts])

    def __len__(self) -> int:
        return sum(math.prod(map(len, term)) for term in self.terms)

    def __repr__(self) -> str:
        shown = self.expressions if len(self) <= 12 else f"{len(self)} functions"
        return f"Features({shown}, {list(self.variables)})"

    def __add__(self, other: "Features") -> "Features":
        if not isinstance(other, Features):
            return NotImplemented
        return self._of(self._variables_with(other), [*self.terms, *other.terms])

    def __mul__(self, other: "Features") -> "Features":
        if not isinstance(other, Features):
            return NotImplemented
        terms = [first + second for first in self.terms for second in other.terms]
        return self._of(self._variables_with(other), terms)

    def __call__(self, points: Any) -> Array:
        points, single = tables.read_points(points, self.names, "points")
        require_memory(len(points) * len(self), f"{len(self)} features at {len(points)} points")
        matrix = self.design(points).rows(0, len(points))
        return matrix[0] if single else matrix

    def fit(self, points: Any, y: Any, *, ridge: float = 0.0) -> "FeatureFit":
        """Find the weights w that minimise ‖y − Φw‖² + ridge ‖w‖², by QR.

        ``y`` has shape (r,), or (r, m) for several outputs; NaN marks a missing entry. Samples
        that cannot tell the features apart are refused, with the rank.
        """
        ridge = as_nonnegative(ridge, "ridge")
        tables.require_same_index([points, y])
        is_vector = np.ndim(y) == 2
        y = tables.read_measurements(y, np.shape(y)[1] if is_vector else 1)
        points, _ = tables.read_points(points, self.names, "points", y)
        known = ~np.isnan(y)
        weights = np.empty((len(self), y.shape[1]))
        for j, rows in enumerate(known.T):
            if not rows.any():
                raise ValueError(f"y has no measurement{f' of output {j}' if is_vector else ''}")
            if j == 0 or (rows != known[:, j - 1]).any():
                regression = Regression.of(self.design(points[rows]))
                regression = regression.penalised(np.full(len(self), math.sqrt(ridge)))
            weights[:, j] = regression.solve(y[rows, j])[0]
        return FeatureFit(self, weights if is_vector else weights[:, 0])

    def design(self, points: Array) -> Design:
        """The matrix of features at (r, n) points, in the compact form that fits use."""
        return Design.of(self.terms, dict(zip(self.names, points.T, strict=True)))

    def _variables_with(self, other: "Features") -> tuple[sp.Expr, ...]:
        variables = tuple(dict.fromkeys(self.variables + other.variables))
        require_distinct([name_of(variable) for variable in variables], "the variables")
        return variables


@dataclass(frozen=True, eq=False)
class FeatureFit:
    """Features with their fitted ``weights``, shape (k,), or (k, m) for several outputs."""

    features: Features
    weights: Array

    def predict(self, points: Any) -> Array:
        """The weighted sum of the features at each point."""
        points, single = tables.read_points(points, self.features.names, "points")
        values = np.apply_along_axis(self.features.design(points).times, 0, self.weights)
        return values[0] if single else values

    @property
    def expression(self) -> sp.Expr:
        """The weighted sum, written out."""
        sums = sp.ImmutableMatrix(self.weights).T * sp.ImmutableMatrix(self.features.expressions)
        return sums[0] if self.weights.ndim == 1 else sums


def _written(
    expressions: tuple, variables: tuple, parameters: tuple = (), settings: Array | None = None
) -> Written:
    _require_few(len(expressions))
    kernel = compile_kernel(expressions, variables, parameters)
    return Written(kernel, np.empty((1, 0)) if settings is None else settings)


def _require_few(count: int) -> None:
    if count > MAX_EXPRESSIONS:
        raise ValueError(
            f"{count:,} symbolic features are too many; the limit is {MAX_EXPRESSIONS:,}"
        )
