"""A dynamic system, written once in SymPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from lecfa.arrays import Array, as_choice, as_count, as_nonnegative, as_number, as_positive
from lecfa.dynamics import simulation, stepping
from lecfa.dynamics.declaration import declare, find, is_shifted, listed, plain, read_params
from lecfa.dynamics.logs import read_state, read_vector
from lecfa.errors import ConvergenceError
from lecfa.symbolic.kernel import compile_kernel
from lecfa.symbolic.names import Named, name_of, variables_in
from lecfa.symbolic.printing import latex
from lecfa.symbolic.rules import JUMPS

_METHODS = {"rk4": stepping.RK4, "euler": stepping.EULER}
# Properties that no parameter changes, and that take longer to work out than a short run does.
_DERIVED = "state_names", "input_names", "state_angles", "output_angles", "feedthrough", "switches"


class Linearization(NamedTuple):
    """The Jacobians of the next state (A, B) and of the outputs (C, D), by state and input."""

    A: Array
    B: Array
    C: Array
    D: Array


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A dynamic system. Make one with :meth:`continuous` or :meth:`discrete`.

    Attributes
    ----------
    states, inputs, parameters
        The symbols, in order.
    dynamics
        Each state's rate of change, or its next value.
    outputs, params
        The measured expressions and the parameters' values, by name.
    augmented
        The last states, which :meth:`augment` made, with the values that they had as parameters.
    """

    states: tuple[sp.Expr, ...]
    dynamics: tuple[sp.Expr, ...]
    inputs: tuple[sp.Expr, ...]
    outputs: dict[str, sp.Expr]
    parameters: tuple[sp.Expr, ...]
    params: Named
    angles: tuple[str, ...]
    time: sp.Expr | None
    dt: float | None = 1.0
    substeps: int | None = 1
    method: str = "discrete"
    augmented: dict[str, float | None] = field(default_factory=dict)
    _compiled: dict[Any, tuple] = field(default_factory=dict)

    @classmethod
    def continuous(
        cls,
        rates: Mapping,
        *,
        inputs: Any = (),
        outputs: Any = None,
        params: Any = None,
        angles: Any = (),
        time: Any = None,
        dt: float | None = None,
        substeps: int | None = None,
        method: str = "rk4",
    ) -> "Model":
        """A system of differential equations, whose inputs are held between samples.

        Parameters
        ----------
        rates
            Each state's rate of change, keyed by its symbol. States keep this order. They may be
            functions of time, as in ``sympy.physics.mechanics``: x(t) and its derivative are then
            named ``x`` and ``x'``, and a derivative that is no state stands for its rate.
        inputs
            The symbols of the known inputs.
        outputs
            What is measured: a list of expressions, or a mapping from names to them. By default,
            the states.
        params
            The value of every other symbol.
        angles
            The states and outputs, in radians, that wrap at half a turn. An output that is such
            a state plus an offset wraps too.
        time
            The symbol for time, if the equations use it.
        dt
            The time between samples, for calls that are given no times.
        substeps
            How many equal parts each step is taken in. By default RK4 takes as many as keep its
            error near a millionth of each state's movement (a ten-thousandth where a rate
            jumps), and Euler's method takes one.
        method
            ``"rk4"`` or ``"euler"``.

        Examples
        --------
        >>> x, v, k, u = sp.symbols("x v k u")
        >>> spring = Model.continuous({x: v, v: -k * x + u}, inputs=[u], params={k: 4})
        >>> spring.simulate([1, 0], 0, t=[0, np.pi / 2, np.pi]).states[:, 0].round(4)
        array([ 1., -1.,  1.])
        """
        as_choice(method, "method", _METHODS)
        dt = None if dt is None else as_positive(dt, "dt")
        if substeps is not None:
            substeps = as_count(substeps, "substeps", 1)
            if substeps > stepping.MAX_SUBSTEPS:
                raise ValueError(
                    f"substeps is {substeps:,}, but the limit is {stepping.MAX_SUBSTEPS:,}"
                )
        elif method == "euler":
            substeps = 1
        fields = declare(rates, inputs, outputs, params, angles, time, rates=True)
        return cls(**fields, dt=dt, substeps=substeps, method=method)

    @classmethod
    def discrete(
        cls,
        updates: Mapping,
        *,
        inputs: Any = (),
        outputs: Any = None,
        params: Any = None,
        angles: Any = (),
        time: Any = None,
    ) -> "Model":
        """A system of difference equations: ``updates`` gives each state's next value.

        The other arguments are those of :meth:`continuous`, and ``time`` counts the stages.

        Examples
        --------
        >>> x, u = sp.symbols("x u")
        >>> Model.discrete({x: x / 2 + u}, inputs=[u]).simulate(8, [0, 1]).states.ravel()
        array([8., 4., 3.])
        """
        return cls(**declare(updates, inputs, outputs, params, angles, time, rates=False))

    @property
    def is_continuous(self) -> bool:
        """Whether the equations give rates of change."""
        return self.method != "discrete"

    @cached_property
    def state_names(self) -> tuple[str, ...]:
        """The states' names, in order."""
        return tuple(map(name_of, self.states))

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """The inputs' names, in order."""
        return tuple(map(name_of, self.inputs))

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        """The outputs' names, in order."""
        return tuple(self.outputs)

    @cached_property
    def state_angles(self) -> NDArray[np.bool_]:
        """For each state, whether it wraps."""
        return np.array([name in self.angles for name in self.state_names])

    @cached_property
    def output_angles(self) -> NDArray[np.bool_]:
        """For each output, whether it wraps: it was declared to, or is an angle plus an offset."""
        angles = [x for x in self.states if name_of(x) in self.angles]
        return np.array(
            [
                name in self.angles or any(is_shifted(output, x) for x in angles)
                for name, output in self.outputs.items()
            ]
        )

    @cached_property
    def feedthrough(self) -> NDArray[np.bool_]:
        """For each input, whether an output uses it."""
        used = variables_in(self.outputs.values())
        return np.array([name in used for name in self.input_names], bool)

    @cached_property
    def switches(self) -> frozenset[str]:
        """The names of the variables that may set off a jump in the dynamics."""
        return frozenset(variables_in(sp.Tuple(*self.dynamics).atoms(*JUMPS)))

    def with_params(self, params: Any = None, /, **named: float) -> "Model":
        """The same model with other values for some parameters. Nothing is compiled again."""
        values = read_params({} if params is None else params) | read_params(named)
        find(values, self.parameters, "params", "parameters")
        changed = replace(self, params=Named(self.params | values))
        vars(changed).update({name: getattr(self, name) for name in _DERIVED})
        return changed

    def augment(self, *unknowns: Any) -> "Model":
        """The model in which these parameters, or constant inputs, are the last states.

        They do not move (augmented-continuous), so a filter that estimates the state learns them.
        """
        keys = [key for each in unknowns for key in listed(each)]
        new = find(keys, self.parameters + self.inputs, "augment", "parameters and inputs")
        values = {name_of(symbol): self.params.get(symbol) for symbol in new}
        return replace(
            self,
            states=self.states + new,
            dynamics=self.dynamics + ((sp.S.Zero,) * len(new) if self.is_continuous else new),
            inputs=tuple(u for u in self.inputs if u not in new),
            parameters=tuple(p for p in self.parameters if p not in new),
            params=Named({k: v for k, v in self.params.items() if k not in values}),
            augmented=self.augmented | values,
            _compiled={},
        )

    def simulate(
        self,
        x0: Any,
        u: Any = None,
        *,
        steps: int | None = None,
        t: Any = None,
        process_cov: Any = None,
        process_density: Any = None,
        measurement_cov: Any = None,
        seed: Any = None,
    ) -> simulation.Simulation:
        """Run the model from ``x0``.

        Parameters
        ----------
        x0
            The first state: numbers in order, or by name.
        u
            A row of inputs for each step, or one set of inputs that is held throughout.
        steps, t
            The number of steps, or the time of each sample. Without either, every row of ``u``
            makes a step; but if the outputs use ``u``, or it has a time index, a sample.
        process_cov, process_density, measurement_cov
            Gaussian noise, given as for :func:`lecfa.ekf`. By default there is none.
        seed
            Makes the noise repeatable.
        """
        noise = process_cov, process_density, measurement_cov
        return simulation.simulate(self, x0, u, steps, t, noise, seed)

    def step(self, x: Any, u: Any = None, *, t: float = 0, dt: float | None = None) -> Array:
        """The state one step after ``x``, from the time or stage ``t``."""
        return stepping.wrapped(self._advance(self.stepper(), x, u, t, dt)[0], self.state_angles)

    def linearize(
        self, x: Any, u: Any = None, *, t: float = 0, dt: float | None = None
    ) -> Linearization:
        """A, B, C and D at a state and input. A and B belong to the step that is really taken.

        Automatic substeps make the slopes accurate too, so there may be more than in :meth:`step`.
        """
        s = self.stepper(slopes=True, by=self.inputs)
        _, jacobian, point = self._advance(s, x, u, t, dt)
        y, slopes = np.empty(len(self.outputs)), np.empty((len(self.outputs), s.columns))
        if not stepping.observe(s, *point, y, slopes):
            raise ValueError(
                "the outputs or their slopes are not finite at x; choose another point"
            )
        return Linearization(*np.hsplit(jacobian, [s.n]), *np.hsplit(slopes, [s.n]))

    def _advance(
        self, s: stepping.Stepper, x: Any, u: Any, t: Any, dt: Any
    ) -> tuple[Array, Array, tuple[Array, Array, float]]:
        if dt is not None and not self.is_continuous:
            raise ValueError("a discrete model has no dt; leave it out")
        if dt is None and self.dt is None:
            raise ValueError("the length of the step is unknown; pass dt, or give the model one")
        dt = self.dt if dt is None else as_nonnegative(dt, "dt")
        point = read_state(self, x, "x"), read_vector(u, self.input_names, "u"), as_number(t, "t")
        after, jacobian = np.empty(s.n), np.empty((s.n, s.columns))
        status = stepping.advance(s, *point, dt, after, jacobian)
        if status < 0:
            raise ConvergenceError(f"the step failed: {stepping.FAILURES[status]}", point[0])
        return after, jacobian, point

    def stepper(
        self, *, slopes: bool = False, by: Sequence = (), rows: int = 1
    ) -> stepping.Stepper:
        """The model as the package's compiled loops take it, with scratch space of its own.

        With ``slopes``, Jacobians have a column for each state, and then for each input or
        parameter in ``by``. Without, ``rows`` points can step together.
        """
        n, m, key = len(self.states), len(self.inputs), (slopes, tuple(by))
        moving = n - len(self.augmented)
        if slopes and rows != 1:
            raise ValueError("a stepper with slopes takes one point at a time")
        if key not in self._compiled:
            extra = find(by, self.inputs + self.parameters, "by", "inputs and parameters")
            wrt = self.states + extra if slopes else ()
            addresses = [
                compile_kernel(part, point_of(self), self.parameters, wrt=wrt).address
                for part in (self.dynamics[:moving], list(self.outputs.values()))
            ]
            used = [set(variables_in([rate]).values()) for rate in self.dynamics[:moving]]
            pattern = [(i, j) for i in range(moving) for j, x in enumerate(wrt) if x in used[i]]
            self._compiled[key] = *addresses, len(wrt), np.array(pattern, np.int64).reshape(-1, 2)
        dynamics, outputs, columns, pattern = self._compiled[key]
        method, substeps = _METHODS.get(self.method, stepping.DISCRETE), self.substeps or 0
        params = np.fromiter(self.params.values(), float, len(self.parameters))
        work = stepping.workspace(n, m, columns, rows)
        enough = stepping.ENOUGH_FOR_JUMPS if self.switches else stepping.MAX_SUBSTEPS + 1
        sizes = n, moving, m, columns, rows, method, substeps, enough
        return stepping.Stepper(dynamics, outputs, *sizes, params, pattern, work)

    def __getstate__(self) -> dict[str, Any]:
        # An address means nothing in another process.
        return self.__dict__ | {"_compiled": {}}

    def __repr__(self) -> str:
        timing = f"dt = {self.dt:g}, " if self.dt else ""
        timing += f"{self.method}, substeps: {self.substeps or 'automatic'}"
        left = "d({})/dt" if self.is_continuous else "next {}"
        lines = [f"Continuous model ({timing})" if self.is_continuous else "Discrete model"]
        for name, right in zip(self.state_names, self.dynamics, strict=True):
            lines.append(f"{left.format(name)} = {plain(right)}")
        texts = [(name, str(plain(output))) for name, output in self.outputs.items()]
        outputs = [name if name == text else f"{name} = {text}" for name, text in texts]
        params = [f"{name} = {value:.6g}" for name, value in self.params.items()]
        lists = {
            "inputs": self.input_names,
            "outputs": outputs,
            "params": params,
            "angles": self.angles,
        }
        lines += [f"{title}: {', '.join(items)}" for title, items in lists.items() if items]
        return "\n  ".join(lines)

    def _repr_latex_(self) -> str:
        left = r"\frac{{d}}{{dt}} {}" if self.is_continuous else "{{{}}}^{{+}}"
        names = [left.format(latex(plain(x))) for x in self.states]
        sides = [*zip(names, self.dynamics, strict=True)]
        for j, output in enumerate(self.outputs.values(), 1):
            sides.append((f"y_{{{j}}}" if len(self.outputs) > 1 else "y", output))
        sides += [(latex(plain(p)), sp.Float(self.params[p], 6)) for p in self.parameters]
        order = [*map(plain, self.parameters + self.states)]
        rows = r" \\[3pt] ".join(f"{name} &= {latex(plain(right), order)}" for name, right in sides)
        return rf"$\displaystyle \begin{{aligned}} {rows} \end{{aligned}}$"


def require_model(model: Any) -> Model:
    """Refuse anything but a model."""
    if not isinstance(model, Model):
        raise TypeError(
            "model must be a lecfa.Model, made by Model.continuous or Model.discrete, not "
            f"{type(model).__name__}"
        )
    return model


def point_of(model: Model) -> tuple[sp.Expr, ...]:
    """The symbols (x, u, t), in the order in which compiled loops hand them to a kernel."""
    return *model.states, *model.inputs, model.time or sp.Symbol("(time)")
