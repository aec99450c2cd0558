"""A trained network: its predictions, slopes and costates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lecfa.approximation import layers, tables
from lecfa.approximation.chain import Adjoint
from lecfa.arrays import Array, as_floats, require, require_memory
from lecfa.symbolic.kernel import Kernel
from lecfa.symbolic.names import is_variable, name_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lecfa.approximation.network import Network


@dataclass(frozen=True, repr=False, eq=False)
class NetworkFit:
    """The result of :meth:`Network.fit`.

    Attributes
    ----------
    sizes
        The number of inputs, of units in each hidden layer, and of outputs.
    columns, outputs
        The names of the inputs and of the outputs, where they came in a table.
    losses
        Half the mean squared error of the standardised targets, during each epoch and then at the
        end. A constant scores 0.5 for each output. Rejected steps of the solver are left out.
    weight_decay
        The one that was given, or else chosen.
    """

    network: "Network"
    sizes: tuple[int, ...]
    columns: tuple[Any, ...] | None
    outputs: tuple[Any, ...] | None
    losses: Array
    weight_decay: float
    _theta: Array
    _kernel: Kernel
    _is_vector: bool

    def __repr__(self) -> str:
        return (
            f"NetworkFit(layers {'-'.join(map(str, self.sizes))}, {len(self._theta):,} weights, "
            f"loss {self.losses[-1]:.2g} after {len(self.losses) - 1:,} epochs of "
            f"{self.network.method})"
        )

    @property
    def weights(self) -> list[tuple[Array, Array]]:
        """Each layer's (W, b), in the units of the data."""
        return self._pairs(self._theta.copy())

    def predict(self, points: Any) -> Array:
        """The network at each point: shape (r,), or (r, m) if the targets had columns."""
        x, single = _read_points(points, self.columns, self.sizes[0])
        return tables.shaped(self._evaluate(x), self._is_vector, single)

    def gradient(self, points: Any) -> Array:
        """The slopes of :meth:`predict` by the inputs: shape (r, n), or (r, m, n)."""
        x, single = _read_points(points, self.columns, self.sizes[0])
        require_memory(x.size * self.sizes[-1], f"the slopes at {len(x)} points")
        slopes = np.empty((len(x), self.sizes[-1], self.sizes[0]))
        for first in range(0, len(x), 256):
            block = x[first : first + 256]
            for output, unit in enumerate(np.eye(self.sizes[-1])):
                _, costates, _, _ = layers.sweep(*self._code, block, np.tile(unit, (len(block), 1)))
                slopes[first : first + 256, output] = costates[0].T
        require(np.isfinite(slopes), slopes, "the network's slope at these points", "finite")
        return tables.shaped(slopes, self._is_vector, single)

    def backpropagate(self, points: Any, y: Any) -> Adjoint:
        """Both passes for half the mean squared error on these samples, in the data's units.

        The states and costates have a row for each sample that has a target, and the gradient has
        the form of ``weights``.
        """
        x, y, _, _ = read_samples(points, y, self)
        require_memory(3 * len(x) * sum(self.sizes), f"the costates of {len(x)} samples")
        errors = np.where(np.isnan(y), 0.0, y - self._evaluate(x))
        values, costates, _, gradient = layers.sweep(*self._code, x, -errors / len(x))
        states, costates = [each[:-1].T for each in values], [each.T for each in costates]
        return Adjoint(np.sum(errors**2) / (2 * len(x)), states, costates, self._pairs(gradient))

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the loss against the epoch, and return the axes. ``style`` goes to the line."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots()[1]
        ax.plot(self.losses, **style)
        ax.set(xlabel="epoch", ylabel="loss", yscale="log" if self.losses.any() else "linear")
        return ax

    @property
    def _code(self) -> tuple[int, layers.Integers, Array]:
        return self._kernel.address, np.array(self.sizes, np.int64), self._theta

    def _evaluate(self, x: Array) -> Array:
        require_memory(len(x) * self.sizes[-1], f"the outputs at {len(x)} points")
        outputs = layers.predict(*self._code, x)
        require(np.isfinite(outputs), outputs, "the network at these points", "finite")
        return outputs

    def _pairs(self, theta: Array) -> list[tuple[Array, Array]]:
        return [(layer[:-1].T, layer[-1]) for layer in layers.split(theta, self._code[1])]


def read_samples(points: Any, y: Any, earlier: NetworkFit | None) -> tuple[Array, Array, Any, Any]:
    """The points and targets of the rows that have a target, and the names of their columns."""
    tables.require_same_index([points, y])
    columns, n = (earlier.columns, earlier.sizes[0]) if earlier else _layout(points, "points")
    outputs, m = (earlier.outputs, earlier.sizes[-1]) if earlier else _layout(y, "y")
    y = tables.in_order(y, outputs, "y") if outputs else y
    if not n * m:
        raise ValueError(f"a network needs inputs and outputs, but has {n} and {m}")
    y = tables.read_measurements(y, m)
    known = ~np.isnan(y)
    if not known.any(axis=0).all():
        raise ValueError(f"each output needs a target, but y has {known.sum(axis=0).tolist()}")
    x, used = _read_points(points, columns, n, y)[0], known.any(axis=1)
    return x[used], y[used], columns, outputs


def _layout(data: Any, what: str) -> tuple[Any, int]:
    """The names of the columns, if they have any, and their number."""
    if tables.is_table(data):
        names = tuple(name_of(key) if is_variable(key) else key for key in data)
        return names, len(names)
    shape = as_floats(data, what).shape
    return None, shape[1] if len(shape) == 2 else 1


def _read_points(points: Any, columns: Any, n: int, y: Array | None = None) -> tuple[Array, bool]:
    if columns is None and tables.is_table(points):
        raise ValueError("the network was fitted to an array, so points must be one, not a table")
    return tables.read_points(points, columns or [f"input {j}" for j in range(n)], "points", y)
