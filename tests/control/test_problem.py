import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lecfa import ControlProblem, Model, systems

x, v, u, k, a = sp.symbols("x v u k a")
q, omega = sp.symbols("q omega")
CART = Model.discrete({x: x + v, v: a * v + u + k}, inputs=[u], params={a: 0.5}, time=k)
WHEEL = Model.discrete({q: q + u}, inputs=[u], angles=[q])


def cart(model=CART, **changes):
    arguments = {"terminal_cost": k * x, "horizon": 3, "bounds": {u: (-2, 3)}, "discount": 0.5}
    return ControlProblem(model, x**2 + k * v + a * u, **arguments | changes)


def test_a_run_by_hand():
    run = cart().simulate([1, 2], [2, -1, 0])
    assert_array_equal(run.states, [[1, 2], [3, 3], [6, 1.5], [7.5, 2.75]])
    assert_array_equal(run.inputs, [[2], [-1], [0]])
    assert run.cost == 2 + 11.5 / 2 + 39 / 4 + 22.5 / 8
    assert repr(run) == "Trajectory(3 steps, cost 20.3125)"


def test_a_run_that_stops_early_pays_no_terminal_cost():
    assert cart().simulate([1, 2], [2, -1]).cost == 2 + 11.5 / 2
    nothing = cart().simulate([1, 2], [])
    assert (nothing.cost, nothing.states.tolist()) == (0, [[1, 2]])


def test_costs_follow_the_parameters_of_the_model():
    costs, after = cart(CART.with_params(a=2)).step([1, 2], 3, k=1)
    assert (costs.tolist(), after.tolist()) == ([9], [[3, 8]])


def test_time_in_a_continuous_model_is_the_stage_times_dt():
    model = Model.continuous({x: u * k}, inputs=[u], time=k, dt=0.5)
    run = ControlProblem(model, k, terminal_cost=10 * k, horizon=3).simulate(0, [1, 1, 1])
    assert_allclose(run.states[:, 0], np.array([0, 0.5, 1, 1.5]) ** 2 / 2)
    assert run.cost == 0 + 0.5 + 1 + 15


def test_an_augmented_parameter_stays_as_it_is():
    costs, after = cart(CART.augment(a)).step([[1, 2, 2], [0, 1, -1]], [3, 0], k=1)
    assert (costs.tolist(), after.tolist()) == ([9, 1], [[3, 8, 2], [1, 0, -1]])


def test_costs_and_successors_see_angles_wrapped():
    problem = ControlProblem(WHEEL, q**2, terminal_cost=q**2, horizon=1)
    costs, after = problem.step([3 + 4 * np.pi, -1], [1, 0.5])
    assert_allclose(costs, [9, 1])
    assert_allclose(after[:, 0], [4 - 2 * np.pi, -0.5])
    assert_allclose(problem.terminal([2 * np.pi - 1, 2]), [1, 4])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_goal_on_the_seam_of_an_angle_is_refused(sign):
    with pytest.raises(ValueError, match=r"stage_cost is least at q = ±π.*1 - cos"):
        ControlProblem(WHEEL, (q - sign * sp.pi) ** 2, horizon=1)
    assert ControlProblem(WHEEL, 1 + sp.cos(q), horizon=1).step(np.pi, 0)[0] == 0


def test_steps_are_those_of_the_model():
    model, torques = systems.pendulum(), 2 * np.sin(np.arange(30))
    run = ControlProblem(model, omega**2, horizon=30).simulate([3, 0], torques)
    assert_allclose(run.states, model.simulate([3, 0], torques).states, rtol=1e-12)
    assert_allclose(run.cost, np.sum(run.states[:-1, 1] ** 2))


@given(
    st.integers(0, 4),
    st.sampled_from([1e-9, 1, 1e9]),
    st.sampled_from([np.float64, np.float32, np.int64]),
)
def test_any_batch_units_and_dtype(rows, unit, dtype):
    points = (unit * np.random.default_rng(rows).integers(-3, 4, (rows, 3))).astype(dtype)
    (xs, vs, us), before = points.astype(float).T, points.copy()
    table = pd.DataFrame(points, columns=["x", "v", "u"])[["u", "v", "x"]]
    for given_x, given_u in [(points[:, :2], points[:, 2]), (table, table)]:
        costs, after = cart().step(given_x, given_u, 2)
        assert_allclose(costs, xs**2 + 2 * vs + us / 2, rtol=1e-14)
        assert_allclose(after, np.column_stack([xs + vs, vs / 2 + us + 2]), rtol=1e-14)
    assert_array_equal(points, before)


def test_bounds_by_name_and_on_one_side():
    problem = cart(bounds={"u": (None, 4)})
    assert (problem.lower.tolist(), problem.upper.tolist()) == ([-np.inf], [4])
    assert "horizon=3, bounds={'u': (-inf, 4.0)}, discount=0.5" in repr(problem)
    assert "bounds={}" in repr(cart(bounds=None))


def test_a_terminal_cost_of_zero_needs_no_horizon():
    assert ControlProblem(WHEEL, u, terminal_cost=0.0, horizon=None, discount=0.9).horizon is None


def test_a_problem_survives_pickling():
    problem = cart()
    cost = problem.simulate([1, 2], [2, -1, 0]).cost
    assert pickle.loads(pickle.dumps(problem)).simulate([1, 2], [2, -1, 0]).cost == cost


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 2.5}, "horizon must be an integer"),
        ({"horizon": None, "discount": 1}, "discount below 1"),
        ({"horizon": None, "terminal_cost": 0}, "depends on time, needs a horizon"),
        ({"discount": 0}, "discount must be above 0"),
        ({"discount": 1.1}, "at most 1"),
        ({"discount": np.nan}, "discount must be a number"),
        ({"terminal_cost": u}, "terminal_cost uses 'u'"),
        ({"terminal_cost": sp.Symbol("c")}, "terminal_cost uses 'c'"),
        ({"terminal_cost": sp.Symbol("x", positive=True)}, "two different symbols"),
        ({"terminal_cost": "x**2"}, "SymPy symbols"),
        ({"terminal_cost": [x, v]}, "one expression"),
        ({"bounds": {x: (0, 1)}}, "add a penalty"),
        ({"bounds": {u: 2}}, r"\(lower, upper\)"),
        ({"bounds": {u: (1, -1)}}, "below the upper"),
        ({"bounds": {u: (np.nan, 1)}}, "NaN"),
        ({"bounds": (-1, 1)}, "bounds must map"),
        ({"model": "cart"}, "lecfa.Model"),
        ({"model": Model.discrete({x: x})}, "needs inputs"),
        ({"model": Model.continuous({x: u}, inputs=[u])}, "time step"),
    ],
)
def test_bad_problems_are_explained(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cart(**changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.simulate([1, 2], [0, 0, 0, 0]), "4 rows, but the horizon is 3"),
        (lambda p: p.simulate([1, 2], [0, 3.5]), "u = 3.5 at stage 1, outside its bounds"),
        (lambda p: p.simulate([1, 2], [-2.5]), "u = -2.5 at stage 0, outside its bounds"),
        (lambda p: p.simulate([1, 2], [0, np.nan]), "inputs must be finite"),
        (lambda p: p.simulate([1, np.inf], [0]), "x0"),
        (lambda p: p.simulate([1, 2, 3], [0]), "x0"),
        (lambda p: p.step([[1, 2]] * 2, [0] * 3), "x has 2 rows, but u has 3"),
        (lambda p: p.step([1, 2], 0, -1), "k must be at least 0"),
        (lambda p: p.step([[0, 0], [1e200, 0]], [0, 0], 1), r"stage 1.*1.e\+200.*stage_cost"),
        (lambda p: p.step([1e308, 1e308], 0), "blew up"),
        (lambda p: p.terminal([1e308, 0]), "terminal_cost is not finite"),
        (lambda p: p.advance(np.zeros((2, 1)), np.zeros((2, 1)), 0), "shapes"),
    ],
)
def test_bad_runs_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(cart())


def test_the_slopes_of_a_cost_are_by_state_and_input():
    problem = cart()
    value, slopes = problem.kernel(problem.stage_cost, slopes=True)([[3, 1, 2, 7]], [0.5])
    assert_array_equal([*value.flat, *slopes.flat], [17, 6, 7, 0.5])
