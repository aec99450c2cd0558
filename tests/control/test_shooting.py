import numpy as np
import pandas as pd
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from lecfa import (
    ControlProblem,
    ConvergenceError,
    Model,
    Trajectory,
    lqr,
    optimize_trajectory,
    systems,
)
from lecfa.control.newton import Descent
from lecfa.control.shot import Course, Shot

x, v, u, w, k, q, omega = sp.symbols("x v u w k q omega")
INTEGRATOR = Model.discrete({x: x + u}, inputs=[u])


def linear_quadratic(A, B, C, terminal, horizon, **options):
    """The cost is (x, u)'C(x, u). All numbers are parameters, so each size compiles once."""
    (n, m), params, matrices = B.shape, {}, []
    for name, numbers in zip("ABCT", (A, B, C, terminal), strict=True):
        symbols = sp.symarray(name, numbers.shape)
        params |= dict(zip(symbols.flat, numbers.flat, strict=True))
        matrices.append(symbols)
    A, B, C, terminal = matrices
    xs, us = sp.symarray("x", n), sp.symarray("u", m)
    updates, both = dict(zip(xs, A @ xs + B @ us, strict=True)), np.concatenate([xs, us])
    model = Model.discrete(updates, inputs=list(us), params=params)
    return ControlProblem(
        model, both @ C @ both, terminal_cost=xs @ terminal @ xs, horizon=horizon, **options
    )


def random_matrices(seed, n=3, m=2):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(n + m, n + m + 2))
    return rng.normal(size=(n, n)) * 0.7, rng.normal(size=(n, m)), root @ root.T, rng.normal(size=n)


@settings(max_examples=10)
@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 30]),
    st.tuples(*[st.sampled_from([1, 1e-9, 1e9])] * 3),
)
def test_reproduces_lqr_in_any_units(seed, horizon, units):
    (A, B, C, x0), (state, force, money) = random_matrices(seed), units
    lq = lqr(A, B, C[:3, :3], C[3:, 3:], cross=C[:3, 3:], horizon=horizon, terminal=1)
    scales = np.repeat([state, force], [3, 2])
    weights = money * C / np.outer(scales, scales), money * np.eye(3) / state**2
    plan = optimize_trajectory(
        linear_quadratic(A, B * state / force, *weights, horizon), state * x0
    )
    exact = lq.simulate(x0)
    assert_allclose(plan.cost / money, exact.cost, rtol=1e-11)
    assert_allclose(plan.inputs / force, exact.inputs, atol=1e-5)
    assert_allclose(plan.states / state, exact.states, atol=1e-5)
    slope = 2 * lq.P[0] @ x0
    assert_allclose(plan.costates[0] * state / money, slope, atol=1e-5 * abs(slope).max())


def test_a_discount_shrinks_the_system():
    A, B, C, x0 = random_matrices(0)
    plan = optimize_trajectory(linear_quadratic(A, B, C, np.eye(3), 8, discount=0.64), x0)
    lq = lqr(0.8 * A, 0.8 * B, C[:3, :3], C[3:, 3:], cross=C[:3, 3:], horizon=8, terminal=1)
    assert_allclose(plan.cost, x0 @ lq.P[0] @ x0, rtol=1e-11)
    assert_allclose(plan.inputs, -np.einsum("kij,kj->ki", lq.K, plan.states[:-1]), atol=1e-5)


def test_an_unstable_system_over_a_long_horizon():
    A, B, C = np.array([[1.1, 0.2], [-0.1, 1.1]]), np.array([[0], [0.2]]), np.eye(3)
    plan = optimize_trajectory(linear_quadratic(A, B, C, np.eye(2), 500), [1, 0])
    assert_allclose(plan.cost, lqr(A, B, 1, 1).P[0, 0], rtol=1e-10)


def test_bounds_agree_with_bounded_least_squares():
    problem = ControlProblem(
        INTEGRATOR, x**2 + u**2, terminal_cost=x**2, horizon=8, bounds={u: (-0.7, -0.1)}
    )
    rows = np.vstack([np.tri(8), np.eye(8)])
    exact = optimize.lsq_linear(rows, np.repeat([-3, 0], 8), (-0.7, -0.1), method="bvls")
    plan = optimize_trajectory(problem, 3)
    assert_allclose(plan.inputs[:, 0], exact.x, atol=1e-6)
    assert_allclose(plan.cost, 9 + 2 * exact.cost, rtol=1e-12)
    assert (plan.inputs[0], plan.inputs[-1]) == (-0.7, -0.1)


def test_costs_may_depend_on_the_stage():
    model = Model.discrete({x: x + u}, inputs=[u], time=k)
    problem = ControlProblem(model, (x - k**2) ** 2, terminal_cost=(x + k) ** 2, horizon=4)
    assert_allclose(optimize_trajectory(problem, 0).states[:, 0], [0, 1, 4, 9, -4], atol=1e-6)


@pytest.mark.parametrize("feedback", [0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_equals_the_complex_step(seed, feedback):
    updates = {x: x + sp.sin(v) * w, v: v / 2 + sp.tanh(x * u) + k * w / 9}
    costs = x**2 * sp.cos(u) + k * v * w + u**2, x * v**2
    model = Model.discrete(updates, inputs=[u, w], time=k)
    problem = ControlProblem(
        model, costs[0], terminal_cost=costs[1], horizon=7, discount=0.9, bounds={w: (-1, 0.5)}
    )
    rng = np.random.default_rng(seed)
    x0, offsets = rng.normal(size=2), rng.normal(size=(7, 2))
    gains, reference = feedback * rng.normal(size=(7, 2, 2)), rng.normal(size=(8, 2))
    stage = sp.lambdify([x, v, u, w, k], [costs[0], *updates.values()])

    def total(unknowns):
        state, cost = unknowns[:2], 0
        for i, offset in enumerate(unknowns[2:].reshape(7, 2)):
            push, turn = offset - gains[i] @ (state - reference[i])
            turn = turn if -1 < turn.real < 0.5 else np.clip(turn.real, -1, 0.5)
            paid, *state = stage(*state, push, turn, i)
            cost += 0.9**i * paid
        return cost + 0.9**7 * state[0] * state[1] ** 2

    shot = Shot(Course.of(problem, x0, 7), offsets, gains, reference)
    point = np.concatenate([x0, offsets.ravel()])
    assert_allclose(shot.cost, total(point), rtol=1e-13)
    costates, gradient = shot.adjoint()
    expected = [total(point + 1e-30j * unit).imag * 1e30 for unit in np.eye(16)]
    assert_allclose([*costates[0], *gradient.flat], expected, rtol=1e-10, atol=1e-13)


@pytest.fixture(scope="module")
def swing_up():
    cost, end = 1 - sp.cos(q) + omega**2 / 100 + u**2 / 20, 10 * (1 - sp.cos(q)) + omega**2
    return ControlProblem(
        systems.pendulum(), cost, terminal_cost=end, horizon=80, bounds={u: (-2, 2)}
    )


@pytest.fixture(scope="module", params=range(2))
def plan(swing_up, request):
    return optimize_trajectory(swing_up, [np.pi, 0], seed=request.param)


def test_swings_up_from_hanging_at_rest(swing_up, plan):
    assert_allclose(plan.states[-1], 0, atol=0.01)
    assert abs(plan.inputs).max() == 2
    assert_allclose(plan.cost, swing_up.simulate([np.pi, 0], plan.inputs).cost, rtol=1e-5)
    assert_allclose(plan.cost, 82.23418, rtol=1e-6)  # test_grid.py finds that none is better


def test_a_stationary_guess_does_not_stall(swing_up):
    guess = np.zeros((80, 1))
    plan = optimize_trajectory(swing_up, [np.pi, 0], guess=guess)
    assert_allclose(plan.states[-1], 0, atol=0.05)
    assert not guess.any()


@pytest.mark.parametrize("speed", [-0.05, 0.05])
def test_an_earlier_plan_is_followed_from_a_new_start(swing_up, plan, speed):
    """Its inputs alone would drop the pendulum. The costate predicts the new cost."""
    again = optimize_trajectory(swing_up, [np.pi, speed], guess=plan)
    assert again.states[0, 1] == speed
    assert_allclose(again.cost - plan.cost, speed * plan.costates[0, 1], rtol=0.2)


def test_a_guess_chooses_the_local_minimum():
    problem = ControlProblem(INTEGRATOR, 0, terminal_cost=(x**2 - 1) ** 2 + x / 10 + 1, horizon=1)
    low, _, high = np.sort(np.roots([4, 0, -4, 0.1]))
    assert_allclose(optimize_trajectory(problem, 0, guess=[1]).inputs, high, rtol=1e-6)
    table = pd.DataFrame({"other": [5], "u": [-1]})
    assert_allclose(optimize_trajectory(problem, {"x": 0}, guess=table).inputs, low, rtol=1e-6)
    assert_allclose(optimize_trajectory(problem, 0).inputs, low, rtol=1e-6)


def test_the_seed_chooses_between_equal_minima():
    problem = ControlProblem(INTEGRATOR, 0, terminal_cost=(x**2 - 1) ** 2, horizon=2)
    plans = [optimize_trajectory(problem, 0, seed=seed).inputs for seed in (5, 5, 6)]
    assert_array_equal(plans[0], plans[1])
    assert not np.allclose(plans[0], plans[2])


def test_a_start_at_the_goal_stays_there():
    plan = optimize_trajectory(ControlProblem(INTEGRATOR, x**2 + u**2, horizon=5), 0)
    assert plan.cost == 0
    assert not plan.inputs.any()


@pytest.mark.parametrize(
    ("bounds", "rest"),
    [((-1, 3), 0), ((0, 3), 1.5), ((-3, -1), -2), ((2, None), 2), ((None, -2), -2), ((None, 0), 0)],
)
def test_an_input_that_does_nothing_is_left_at_rest(bounds, rest):
    problem = ControlProblem(INTEGRATOR, 0, horizon=2, bounds={u: bounds})
    assert_array_equal(optimize_trajectory(problem, 0).inputs, rest)


def test_a_cost_that_can_reach_zero():
    plan = optimize_trajectory(ControlProblem(INTEGRATOR, 0, terminal_cost=x**2, horizon=3), 2)
    assert_allclose(plan.inputs.sum(), -2, rtol=1e-8)


def test_a_linear_cost_goes_to_the_bounds():
    problem = ControlProblem(INTEGRATOR, x - 2.5 * u, horizon=5, bounds={u: (0, 1)})
    assert_array_equal(optimize_trajectory(problem, 0).inputs[:, 0], [0, 0, 1, 1, 1])


def test_a_cost_with_a_limited_domain():
    """Eating a cake: with logarithmic utility, the portions fall as the discount does."""
    model = Model.discrete({x: x - u}, inputs=[u])
    problem = ControlProblem(model, -sp.log(u), terminal_cost=-sp.log(x), horizon=3, discount=0.5)
    plan = optimize_trajectory(problem, 15, guess=[1, 1, 1])
    assert_allclose(plan.inputs[:, 0], [8, 4, 2], rtol=1e-6)
    with pytest.raises(ConvergenceError, match="not finite at stage 0; give a guess"):
        optimize_trajectory(problem, 15)


@pytest.mark.parametrize("cost", [x - 2.5 * u, -(u**2)])
def test_a_cost_without_a_minimum_is_refused(cost):
    with pytest.raises(ConvergenceError, match="bounded below") as error:
        optimize_trajectory(ControlProblem(INTEGRATOR, cost, horizon=5), 0)
    assert error.value.partial.cost < -1e6


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"horizon": None, "discount": 0.9}, {}, "needs a horizon"),
        ({"horizon": 10**10}, {}, "GiB"),
        ({}, {"x0": np.nan}, "x0"),
        ({}, {"x0": [1, 2]}, "x0"),
        ({}, {"guess": [0, 0]}, "guess has 2 rows, but the horizon is 3"),
        ({}, {"guess": Trajectory(np.zeros((2, 1)), np.zeros((3, 1)), 0)}, "2 states, but needs 4"),
        ({}, {"guess": [0, np.inf, 0]}, "guess must be finite"),
        ({"bounds": {u: (0, 1)}}, {"guess": [0, 2, 0]}, "outside its bounds"),
        ({}, {"problem": INTEGRATOR}, "ControlProblem"),
    ],
)
def test_bad_input_is_explained(options, arguments, message):
    problem = ControlProblem(INTEGRATOR, x**2 + u**2, **{"horizon": 3} | options)
    with pytest.raises((ValueError, TypeError), match=message):
        optimize_trajectory(**{"problem": problem, "x0": 1} | arguments)


def test_curvatures_are_those_of_the_hamiltonian():
    updates, stage, end = [x + sp.sin(v) * u, v / 2 + x * u**2], x**2 * sp.cos(u) + v, x * v**3
    model = Model.discrete(dict(zip([x, v], updates, strict=True)), inputs=[u])
    problem = ControlProblem(model, stage, terminal_cost=end, horizon=3, discount=0.5)
    rng = np.random.default_rng(0)
    costates, offsets = rng.normal(size=(4, 2)), rng.normal(size=(3, 1))
    shot = Shot(Course.of(problem, np.array([0.3, 1]), 3), offsets, np.zeros((3, 1, 2)), costates)
    terms = [0.5**i * stage + costates[i + 1] @ updates for i in range(3)] + [0.5**3 * end]
    for term, point, found in zip(terms, shot.points, shot.curvatures(costates), strict=True):
        exact = sp.lambdify([x, v, u], sp.hessian(term, [x, v, u]))(*point[:3])
        assert_allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_one_step_solves_a_stage_with_coupled_bounded_inputs(seed):
    A, B, C, x0 = random_matrices(seed, 2, 4)
    bounds = dict.fromkeys(sp.symarray("u", 4), (-0.3, 0.2))
    problem = linear_quadratic(A, B, C, np.eye(2), 1, bounds=bounds)
    rows = np.vstack([np.linalg.cholesky(C).T, np.hstack([A, B])])
    exact = optimize.lsq_linear(rows[:, 2:], -rows[:, :2] @ x0, (-0.3, 0.2), method="bvls")
    start = np.random.default_rng(seed).choice([-0.3, 0.2], (1, 4))
    descent = Descent(Shot(Course.of(problem, x0, 1), start, np.zeros((1, 4, 2)), np.zeros((2, 2))))
    descent.step(0)
    assert_allclose(descent.shot.inputs[0], exact.x, atol=1e-4)


def test_one_step_solves_an_lq_problem_and_finds_its_gains():
    A, B, C, x0 = random_matrices(1)
    course = Course.of(linear_quadratic(A, B, C, np.eye(3), 4), x0, 4)
    descent = Descent(Shot(course, np.ones((4, 2)), np.zeros((4, 2, 3)), np.zeros((5, 3))))
    descent.damping = 0
    descent.step(0)
    lq = lqr(A, B, C[:3, :3], C[3:, 3:], cross=C[:3, 3:], horizon=4, terminal=1)
    assert_allclose(descent.shot.inputs, lq.simulate(x0).inputs, atol=1e-6)
    assert_allclose(descent.shot.gains, lq.K, atol=1e-6)


def test_a_cost_with_corners_agrees_with_linear_programming():
    """Inputs u and excesses s ≥ |u|, t ≥ x and t ≥ -3x are the unknowns of the program."""
    model = Model.discrete({x: x + v / 2, v: v + u / 2}, inputs=[u])
    miss = sp.Max(x, -3 * x)
    problem = ControlProblem(
        model, abs(u) + miss, terminal_cost=miss, horizon=10, bounds={u: (-1, 1)}
    )
    effect = np.maximum(np.arange(10)[:, None] - np.arange(10), 0) / 4
    one, zero = np.eye(10), np.zeros((10, 10))
    rows = [[one, -one, zero], [-one, -one, zero], [effect, zero, -one], [-3 * effect, zero, -one]]
    exact = optimize.linprog(
        np.repeat([0, 1, 1], 10),
        np.block(rows),
        np.repeat([0, 0, -2, 6], 10),
        bounds=[(-1, 1)] * 10 + [(0, None)] * 20,
    )
    assert_allclose(optimize_trajectory(problem, [2, 0]).cost, 2 + exact.fun, rtol=1e-5)


def test_a_tank_that_runs_dry():
    """With no inflow, the root of the level falls by half the time."""
    tank = Model.continuous({x: u - sp.sqrt(sp.Max(x, 0))}, inputs=[u], dt=0.4)
    plan = optimize_trajectory(ControlProblem(tank, x**2 + u**2, horizon=7, bounds={u: (0, 2)}), 1)
    assert_allclose(plan.cost, np.sum(np.linspace(1, 0, 6) ** 4), rtol=1e-5)


def test_a_state_that_sticks_is_refused():
    model = Model.continuous({x: v, v: u + 0.1 - sp.sign(v)}, inputs=[u], dt=0.1)
    with pytest.raises(ConvergenceError, match="rests on a jump"):
        optimize_trajectory(ControlProblem(model, (x - 1) ** 2 + u**2, horizon=3), [0, 0])


def test_a_corner_in_the_model():
    """An actuator that saturates is one with bounds, since asking for more only costs."""
    costs = {"stage_cost": x**2 + u**2 / 10, "terminal_cost": x**2, "horizon": 6}
    saturating = Model.discrete({x: x + sp.Min(sp.Max(u, -0.7), 1)}, inputs=[u])
    bounded = optimize_trajectory(ControlProblem(INTEGRATOR, bounds={u: (-0.7, 1)}, **costs), 3)
    plan = optimize_trajectory(ControlProblem(saturating, **costs), 3)
    assert_allclose(plan.cost, bounded.cost, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_nonlinear_problem_from_rest_in_any_units(unit):
    def cost(unit):
        model = Model.discrete(
            {x: x + v, v: v - w * sp.sin(x / w) / 4 + u}, inputs=[u], params={w: unit}
        )
        paid = (x / w - 2) ** 2 + (u / w) ** 4
        return optimize_trajectory(ControlProblem(model, paid, horizon=12), [0, 0]).cost

    assert_allclose(cost(unit), cost(1), rtol=1e-10)


def test_a_reactor_that_runs_away_under_most_inputs():
    burning = 7.2e10 * sp.exp(-8750 / v) * x
    rates = {x: 1 - x - burning, v: 350 - v + 209.2 * burning + 2.092 * (u - v)}
    model = Model.continuous(rates, inputs=[u], dt=0.05)
    cost = (v - 350) ** 2 / 10 + (u - 300) ** 2 / 100
    problem = ControlProblem(model, cost, horizon=40, bounds={u: (250, 350)})
    # Ipopt's least cost, with the states as unknowns and 40 Runge-Kutta substeps.
    assert_allclose(optimize_trajectory(problem, [0.88, 324.5]).cost, 248.47608, rtol=1e-7)
