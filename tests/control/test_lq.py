import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are

from lecfa import lqr

CART = {"A": [[1, 0.1], [0, 1]], "B": [0.005, 0.1], "S": np.eye(2), "R": 0.1}
problems = st.tuples(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3))


def random_problem(seed, n, m, stages=()):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(*stages, n + m, n + m))
    C = root @ np.swapaxes(root, -1, -2)
    A, B = rng.normal(size=(*stages, n, n)) / np.sqrt(n), rng.normal(size=(*stages, n, m))
    return A, B, C[..., :n, :n], C[..., n:, n:], C[..., :n, n:]


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize("horizon", [None, 5])
def test_singular_input_weight(horizon):
    lq = lqr(2, 1, 1, 0, horizon=horizon)
    assert_allclose(lq.P, 1)
    assert_allclose(lq.K, 2)


def test_cross_term():
    lq = lqr(1, 1, 2, 1, cross=1)
    assert_allclose([lq.P, lq.K], 1)


def test_a_long_horizon_reaches_the_stationary_solution():
    system = ([[1.1, 0.2], [-0.1, 1.1]], [0, 0.2], np.eye(2), 1)
    finite, stationary = lqr(*system, horizon=2000), lqr(*system)
    assert_allclose(finite.P[0], stationary.P, rtol=1e-13)
    assert (finite.P.shape, finite.K.shape, stationary.K.shape) == (
        (2001, 2, 2),
        (2000, 1, 2),
        (1, 2),
    )


def test_not_stabilisable():
    system = (np.diag([2, 0.5]), [0, 1], np.eye(2), 1)
    with pytest.raises(ValueError, match="cannot move the mode at 2"):
        lqr(*system)
    assert lqr(*system, horizon=3).P[0, 0, 0] == 85
    with pytest.raises(ValueError, match=r"stage \d+.*overflows"):
        lqr(*system, horizon=1000)


@pytest.mark.parametrize(("mode", "shown"), [(2, "2"), (1, "1"), (-1.01, "-1.01")])
@pytest.mark.parametrize("angle", [0.3, 0.7, 1.1])
def test_an_unreachable_mode_in_other_coordinates(mode, shown, angle):
    turn = rotation(angle)
    with pytest.raises(ValueError, match=f"cannot move the mode at {shown}"):
        lqr(turn @ np.diag([mode, 0.5]) @ turn.T, turn[:, 1], 1, 1)


@pytest.mark.parametrize("S", [0, [0, 1]])
def test_a_free_mode_on_the_unit_circle(S):
    with pytest.raises(ValueError, match="mode at 1 is on the unit circle"):
        lqr(**CART | {"S": S})


def test_an_unseen_unstable_mode_is_still_stabilised():
    lq = lqr(2, 1, 0, 1)
    assert_allclose([lq.P.item(), lq.poles.item()], [3, 0.5])


def test_a_stable_system_that_costs_nothing_is_left_alone():
    assert not lqr(0.5, 1, 0, 1).K.any()
    for seed in range(20):
        A, B, *_ = random_problem(seed, 4, 2)
        assert not lqr(0.9 * A / np.abs(np.linalg.eigvals(A)).max(), B, 0, 1).K.any()


@pytest.mark.parametrize("angle", np.arange(1, 12) / 8)
def test_rounding_does_not_hide_a_free_mode_on_the_unit_circle(angle):
    turn = rotation(angle)
    A, S = (turn @ np.diag(diagonal) @ turn.T for diagonal in ([1, 0.5], [0, 1]))
    with pytest.raises(ValueError, match="mode at 1 is on the unit circle"):
        lqr(A, turn @ [1, 1], S, 1)


@pytest.mark.parametrize("h", [1e-2, 1e-5, 1e-8])
def test_a_slow_pole_is_not_taken_for_one_on_the_unit_circle(h):
    assert_allclose(lqr(1, h, 1, 1).P, (1 + np.sqrt(1 + 4 / h**2)) / 2, rtol=1e-15 / h)


@given(problems)
def test_no_horizon_agrees_with_scipy(problem):
    A, B, S, R, cross = random_problem(*problem)
    P = solve_discrete_are(A, B, S, R, s=cross)
    assert_allclose(lqr(A, B, S, R, cross=cross).P, P, atol=1e-9 * np.abs(P).max())


@given(problems)
def test_time_varying_problems_equal_one_stacked_programme(problem):
    (_, n, m), N = problem, 6
    A, B, S, R, cross = random_problem(*problem, (N,))
    state, hessian = np.eye(n, n + N * m), 0  # both in terms of (x_0, u_0, ..., u_{N-1})
    for k in range(N):
        u = np.eye(m, n + N * m, n + k * m)
        mixed = state.T @ cross[k] @ u
        hessian += state.T @ S[k] @ state + u.T @ R[k] @ u + mixed + mixed.T
        state = A[k] @ state + B[k] @ u
    hessian += 3 * state.T @ state
    plan = -np.linalg.solve(hessian[n:, n:], hessian[n:, :n])
    lq = lqr(A, B, S, R, horizon=N, terminal=3, cross=cross)
    assert_allclose(lq.P[0], hessian[:n, :n] + hessian[:n, n:] @ plan, atol=1e-8)
    assert_allclose(lq.simulate(np.ones(n)).inputs.ravel(), plan.sum(axis=1), atol=1e-8)


@given(problems, st.sampled_from([None, 30]))
def test_units_change_nothing(problem, horizon):
    A, B, S, R, cross = random_problem(*problem)
    rng = np.random.default_rng(problem[0])
    x, u, cost = (10.0 ** rng.integers(-9, 10, size) for size in (*B.shape, None))
    plain = lqr(A, B, S, R, cross=cross, horizon=horizon)
    weights = [
        cost * w * np.outer(*pair) for w, pair in ((S, (x, x)), (R, (u, u)), (cross, (x, u)))
    ]
    scaled = lqr(
        A * x / x[:, None], B * u / x[:, None], *weights[:2], cross=weights[2], horizon=horizon
    )
    assert_allclose(scaled.P / np.outer(x, x) / cost, plain.P, rtol=1e-8)
    assert_allclose(scaled.K * u[:, None] / x, plain.K, rtol=1e-8)


def test_an_input_that_cannot_help_yet_is_left_at_zero():
    lq = lqr([[1, 1], [0, 1]], [0, 1], [1, 0], 0, horizon=3)
    assert_allclose(lq.K[:, 0], [[1, 2], [1, 2], [0, 0]])


@pytest.mark.parametrize("horizon", [None, 4])
def test_two_free_inputs_that_do_the_same(horizon):
    B = np.array([[0.1, 0.3]])
    lq = lqr(2, B, 1, 0, horizon=horizon)
    assert_allclose(lq.P, 1)
    assert_allclose(B @ lq.K, 2)


def test_a_huge_terminal_weight_is_accurate_or_refused():
    assert_allclose(*(lqr(**CART, horizon=20, terminal=w).K[0] for w in (1e9, 1e12)), rtol=1e-6)
    with pytest.raises(ValueError, match="rounding"):
        lqr(**CART, horizon=20, terminal=1e20)


@pytest.mark.parametrize(
    "change",
    [
        {"S": 1},
        {"S": [1, 1]},
        {"S": [[1, 3], [-3, 1]]},
        {"B": [[0.005], [0.1]]},
        {"R": np.full((20, 1, 1), 0.1)},
        {"terminal": 1},
    ],
    ids=str,
)
def test_short_forms(change):
    assert_allclose(lqr(**CART | change, horizon=20).K[0], [[2.4302, 3.3910]], atol=5e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"B": [[0.005, 0.1]]}, r"B has shape \(1, 2\)"),
        ({"A": [[1, np.nan], [0, 1]]}, "A must be finite"),
        ({"A": np.ones((3, 2, 2)), "horizon": 4}, r"\(4, 2, 2\)"),
        ({"A": np.ones((3, 2, 2))}, "over a horizon"),
        ({"S": [1, 2], "horizon": 2}, "diagonal or one for each stage"),
        ({"terminal": 1}, "needs a horizon"),
        ({"horizon": 2.5}, "integer"),
        ({"horizon": -1}, "at least 0"),
        ({"horizon": 10**12}, "GiB"),
        ({"R": -1, "horizon": 5}, "at stage 4, the cost has no minimum"),
        ({"R": 0, "terminal": 0, "cross": [1, 0], "horizon": 5}, "no minimum"),
        ({"R": -1}, "no minimum"),
    ],
    ids=str,
)
def test_bad_input_is_explained(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lqr(**CART | change)
