"""Multilayer perceptrons, with the protocol of ``Features``."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import sympy as sp

from lecfa.approximation import layers, tables
from lecfa.approximation.network_fit import NetworkFit, read_samples
from lecfa.approximation.training import Training
from lecfa.arrays import Array, as_choice, as_count, as_nonnegative, as_positive, require_memory
from lecfa.symbolic.kernel import compile_kernel
from lecfa.symbolic.names import as_expressions, variables_in

_z = sp.Symbol("z")

# The settings that mean nothing to each method.
_UNUSED = {
    "adam": (),
    "sgd": (),
    "gradient-descent": ("batch_size",),
    "levenberg-marquardt": ("batch_size", "step_size"),
}


@dataclass(frozen=True)
class Network:
    """A multilayer perceptron with a linear last layer, and the way to train it.

    It trains on data scaled to mean 0 and variance 1, so no setting depends on units.

    Parameters
    ----------
    hidden
        The number of units in each hidden layer.
    activation
        A SymPy expression in one symbol, or a function such as ``sympy.tanh``. The default is
        a smooth ramp, whose slope does not vanish for large inputs as that of tanh does.
    method
        ``"adam"``, ``"sgd"``, ``"gradient-descent"`` on all samples at once, or
        ``"levenberg-marquardt"``, the most accurate, for at most 600 weights.
    epochs
        Passes over the data. By default, enough for 5,000 steps and at least 20; or 200 for
        Levenberg-Marquardt. Training ends when they are spent, and not at a minimum.
    batch_size
        The most samples in one step, by default 32. An epoch is cut into equal batches.
    step_size
        By default 0.02 for Adam and 0.1 for plain steps, and less for layers wider than 32.
    anneal
        Whether the step size rises for the first twentieth of training and then falls to zero.
    weight_decay
        The ν of a penalty ν‖θ‖²/2 on the mean loss. By default it is zero if there are four
        samples for each weight, and otherwise chosen by cross-validation, which takes more fits.
    seed
        Decides the first weights and the order of the samples.

    Examples
    --------
    >>> x = np.linspace(0, 3, 100)
    >>> fit = Network(hidden=(16, 16)).fit(x, np.sin(x))
    >>> print(f"{fit.predict(1.0):.1f}, with slope {fit.gradient(2.0)[0]:.1f}")
    0.8, with slope -0.4
    """

    hidden: Sequence[int] = (32, 32)
    _: KW_ONLY
    activation: Any = _z * (1 + _z / sp.sqrt(1 + _z**2)) / 2
    method: str = "adam"
    epochs: int | None = None
    batch_size: int | None = None
    step_size: float | None = None
    anneal: bool = True
    weight_decay: float | None = None
    seed: Any = 0

    def __post_init__(self) -> None:
        settle = functools.partial(object.__setattr__, self)
        widths = self.hidden if np.iterable(self.hidden) else [self.hidden]
        settle("hidden", tuple(as_count(width, "each width in hidden", 1) for width in widths))
        if isinstance(self.activation, sp.FunctionClass | sp.Lambda):
            settle("activation", self.activation(_z))
        found = as_expressions(self.activation, "activation")
        if len(found) != 1 or len(variables_in(found)) != 1:
            raise ValueError(f"activation must be one expression in one symbol, not {found}")
        settle("activation", found[0])
        for name in as_choice(self.method, "method", _UNUSED):
            if getattr(self, name) is not None:
                raise ValueError(f"method {self.method!r} takes no {name}; leave it out")
        count = functools.partial(as_count, least=1)
        readers: dict[str, Any] = {"epochs": count, "batch_size": count}
        readers |= {"step_size": as_positive, "weight_decay": as_nonnegative}
        for name, read in readers.items():
            if getattr(self, name) is not None:
                settle(name, read(getattr(self, name), name))

    def fit(self, points: Any, y: Any, *, start: NetworkFit | None = None) -> NetworkFit:
        """Train on ``points``, (r, n), and targets ``y``, (r,) or (r, m). Either may be a table.

        NaN marks a missing target. With ``start``, an earlier fit, training begins from its
        weights, with its outputs shifted and stretched to suit the new targets.

        Raises
        ------
        ConvergenceError
            If training diverges. Its ``partial`` holds the losses so far.
        """
        if start is not None and not isinstance(start, NetworkFit):
            raise TypeError(
                f"start must be an earlier fit of a Network, not {type(start).__name__}"
            )
        x, targets, columns, outputs = read_samples(points, y, start)
        sizes = np.array([x.shape[1], *self.hidden, targets.shape[1]], float)
        require_memory(int(6 * (sizes[:-1] + 1) @ sizes[1:]), f"hidden layers of {self.hidden}")
        sizes, random = sizes.astype(np.int64), np.random.default_rng(self.seed)
        (x_mean, x_spread), (y_mean, y_spread) = _moments(x), _moments(targets)
        scaled_x = (x - x_mean) * _inverse(x_spread)
        scaled_y = (targets - y_mean) * _inverse(y_spread)
        variable = list(variables_in([self.activation]).values())
        kernel = compile_kernel(self.activation, variable, wrt=variable)

        if start is None:
            theta = _random_weights(sizes, random)
        elif start.sizes != tuple(sizes) or start._kernel.source != kernel.source:
            raise ValueError(
                f"start has layers of {start.sizes} and activation {start.network.activation}, but "
                f"this fit needs {tuple(sizes.tolist())} and {self.activation}; leave it out"
            )
        else:
            theta = start._theta.copy()
            _rescale(theta, sizes, x_spread, x_mean, *_line(start._evaluate(x), scaled_y))
        training = Training(self, kernel.address, sizes, theta, scaled_x, scaled_y, random)
        decay = training.choose_decay() if self.weight_decay is None else self.weight_decay
        theta, losses = training.run(decay)
        _rescale(theta, sizes, _inverse(x_spread), -x_mean * _inverse(x_spread), y_spread, y_mean)
        is_vector = tables.is_table(y) or np.ndim(y) == 2
        shape = tuple(sizes.tolist())
        return NetworkFit(self, shape, columns, outputs, losses, decay, theta, kernel, is_vector)


def _moments(data: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, which is zero if it varies only by rounding."""
    columns = np.ascontiguousarray(data.T)
    size = np.nanmax(np.abs(columns), axis=1) + 1e-300
    columns = columns / size[:, None]  # so that no square overflows
    spread = np.nanstd(columns, axis=1)
    return size * np.nanmean(columns, axis=1), size * np.where(spread > 1e-14, spread, 0.0)


def _inverse(spread: Array) -> Array:
    return 1 / np.where(spread > 0, spread, math.inf)


def _line(old: Array, new: Array) -> tuple[Array, Array]:
    """For each output, the slope and offset that best map old predictions to scaled targets."""
    mean, spread = _moments(np.where(np.isnan(new), np.nan, old))
    slope = np.nanmean((old - mean) * _inverse(spread) * new, axis=0) * _inverse(spread)
    return slope, -slope * mean


def _rescale(theta: Array, sizes: layers.Integers, a: Array, b: Array, c: Array, d: Array) -> None:
    """Turn the weights of h(x) into those of c h(a x + b) + d."""
    views = layers.split(theta, sizes)
    first, last = views[0], views[-1]
    first[-1] += b @ first[:-1]
    first[:-1] *= a[:, None]
    last *= c
    last[-1] += d


def _random_weights(sizes: layers.Integers, random: np.random.Generator) -> Array:
    """Weights that keep each layer's values about as large as its inputs, and the outputs small."""
    theta = random.standard_normal((sizes[:-1] + 1) @ sizes[1:])
    views = layers.split(theta, sizes)
    for layer in views:
        layer[:-1] /= math.sqrt(len(layer) - 1)
        layer[-1] *= 0.5
    views[-1] *= 0.1
    return theta
