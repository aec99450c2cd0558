"""Fitting the parameters and initial states of a dynamic model to measurements."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from lecfa.approximation.fit import summarize
from lecfa.approximation.multistart import best_fit
from lecfa.arrays import as_choice, as_count
from lecfa.dynamics.model import Model, require_model
from lecfa.estimation.experiments import Experiment, read_runs
from lecfa.estimation.model_fit import ModelFit
from lecfa.estimation.routes import MAX_ITERATIONS, Search

_METHODS = {
    "auto": Search.either,
    "shooting": Search.shooting,
    "transcription": Search.transcription,
}


def fit_model(
    model: Model,
    y: Any,
    u: Any = None,
    *,
    guess: Mapping[Any, float] | Sequence[Mapping[Any, float]],
    x0: Any = None,
    t: Any = None,
    t0: Any = None,
    sigma: Any = None,
    bounds: Mapping[Any, tuple[float | None, float | None]] | None = None,
    method: str = "auto",
    max_iterations: int = MAX_ITERATIONS,
    executor: Executor | None = None,
) -> ModelFit:
    """Fit a model's parameters and initial states to measurements, by least squares.

    The model is taken to be exact, with all the noise in the measurements. Unless it fixes its
    own ``substeps``, the integration is refined until that no longer moves the estimates. The
    minimum is a local one. Rates may have kinks, and jumps such as dry friction. Where a jump moves
    with the parameters, the last steps and the standard errors use differences of simulations.

    Parameters
    ----------
    model
        The system. Parameters that ``guess`` does not name keep their values.
    y, u
        Measurements, with NaN for each missing entry, and inputs: arrays with a row for each
        sample, or tables, whose columns are found by name. ``y`` may instead be a list of
        :class:`Experiment`; ``u``, ``x0``, ``t``, ``t0`` and ``sigma`` then serve those that do
        not give their own.
    guess
        A starting value for each parameter and initial state to fit, shared by all experiments.
        From a list of guesses, the best minimum is kept.
    x0
        The state at ``t0``. ``guess`` overrides it, and a mapping may leave those states out.
    t, t0
        The sample times, or the name of their column; by default a time index, or multiples of the
        model's ``dt``. ``x0`` holds at ``t0``, by default ``t[0]``, and the first input from then.
    sigma
        The standard deviation of the noise: one number, one for each row, output or entry, or the
        name of a column of ``y``. It is absolute. Without it, one common value is estimated from
        the residuals, so give it when outputs differ in their units.
    bounds
        ``(lower, upper)`` for anything that is fitted; None leaves a side open.
    method
        ``"shooting"`` simulates from ``x0``. ``"transcription"`` makes every state an unknown,
        which is slower, but copes with unstable and long oscillating records. ``"auto"`` shoots,
        and tries transcription too unless the residuals look like noise.
    max_iterations
        How many steps each run of the solver may try.
    executor
        Runs a list of guesses side by side.

    Raises
    ------
    ConvergenceError
        If no minimum is found. Its ``partial`` holds the ``iterates`` and ``costs`` so far.

    Examples
    --------
    >>> import sympy as sp
    >>> x, k = sp.symbols("x k")
    >>> decay = Model.continuous({x: -k * x}, params={k: 1})
    >>> fit = fit_model(decay, [8.1, 3.9, 2.1, 0.5], t=[0, 1, 2, 4], guess={k: 2, x: 5})
    >>> print(f"{fit.params[k]:.2f} +- {fit.stderr[k]:.2f}")
    0.70 +- 0.02

    The result holds the fitted model, and judges it on fresh data, here from an unknown start.

    >>> fresh = Experiment([4.0, 2.1, 1.0], t=[0, 1, 2], guess={x: 1})
    >>> print(f"{fit.rmse(fresh)[x]:.2f}, {fit.model.simulate(8, t=[0, 3]).states[1, 0]:.1f}")
    0.06, 1.0
    """
    if isinstance(guess, list | tuple):
        options: dict[str, Any] = {"x0": x0, "t": t, "t0": t0, "sigma": sigma, "bounds": bounds}
        options |= {"method": method, "max_iterations": max_iterations}
        return best_fit(functools.partial(_fit_from, model, y, u, options), guess, executor)
    require_model(model)
    route = as_choice(method, "method", _METHODS)
    listed = isinstance(y, list | tuple) and any(isinstance(each, Experiment) for each in y)
    given = y if listed else [y if isinstance(y, Experiment) else Experiment(y)]
    if not all(isinstance(each, Experiment) for each in given):
        raise TypeError("y mixes experiments with other things; wrap each in an Experiment")
    common = {"u": u, "x0": x0, "t": t, "t0": t0, "sigma": sigma}
    experiments = [
        replace(each, **{key: value for key, value in common.items() if getattr(each, key) is None})
        for each in given
    ]
    weighted = experiments[0].sigma is not None
    if any((each.sigma is not None) != weighted for each in experiments):
        raise ValueError("give sigma for every experiment, or for none")

    runs, names, theta, limits = read_runs(model, experiments, guess, bounds, {})
    search = Search(runs, names, limits, as_count(max_iterations, "max_iterations", least=1))
    end = route(search, theta)
    traces = tuple(run.trace() for run in runs)
    fields = summarize(search.solver, end, search.count, weighted)
    estimates = {name: value for name, value in fields["params"].items() if name in model.params}
    method = "transcription" if search.share else "shooting"
    return ModelFit(
        **fields, model=model.with_params(estimates), method=method, _traces=traces, _listed=listed
    )


def _fit_from(model: Model, y: Any, u: Any, options: dict[str, Any], guess: Any) -> ModelFit:
    return fit_model(model, y, u, guess=guess, **options)
