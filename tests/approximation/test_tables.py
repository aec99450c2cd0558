"""Data as people hold it."""

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from lecfa import fit_curve

a, b, x = sp.symbols("a b x")
GOOD = {"expr": a + b * x, "data": {x: [0, 1, 2, 3]}, "y": [1, 3, np.nan, 8], "guess": {a: 0, b: 1}}
table = pd.DataFrame({"note": list("abcd"), "level": [1, 3, None, 8], "x": [0, 1, 2, 3], "s": 1})


@pytest.mark.parametrize(
    "change",
    [
        {"y": [1, 3, None, 8]},
        {"y": np.array([[1], [3], [np.nan], [8]], np.float32)},
        {"y": np.ma.array([1, 3, -999, 8], mask=[0, 0, 1, 0])},
        {"y": pd.Series([1, 3, pd.NA, 8], dtype="Int64")},
        {"y": pd.Series([1, 3, pd.NA, 8])},
        {"data": {"x": np.arange(4, dtype=np.uint8)}},
        {"data": {x: [0, 1, np.nan, 3]}, "sigma": [1, 1, np.nan, 1]},
        {"data": table, "y": "level", "sigma": "s"},
        {"data": table, "y": table[["level"]]},
        {"data": table, "y": table, "expr": {"level": a + b * x}},
        {"guess": pd.Series({"a": 0, "b": 1})},
        {"guess": {sp.Symbol("a", positive=True): sp.Rational(1, 2), "b": np.int8(1)}},
    ],
    ids=str,
)
def test_gives_the_same_result_as_clean_arrays(change):
    assert fit_curve(**GOOD | change).params == pytest.approx({"a": 6 / 7, "b": 33 / 14})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"expr": "a + b * x"}, "SymPy symbols"),
        ({"expr": a + b * x + sp.Symbol("c")}, "no column 'c'.*or a guess"),
        ({"expr": a + b * x + sp.Symbol("b", real=True)}, "two different symbols are called 'b'"),
        ({"expr": a + b * sp.log(x)}, "the model is -inf on row 0"),
        ({"expr": sp.sqrt(a) + b * x}, "slope in 'a' is inf"),
        ({"expr": a * x}, "guess names 'b'"),
        ({"data": [0, 1, 2, 3]}, "mapping or DataFrame"),
        ({"data": {x: [0, 1, 2]}}, "column 'x'.*4 rows"),
        ({"data": {x: [0, np.nan, 2, 3]}}, "column 'x'.*nan at position 1"),
        ({"data": {x: pd.Series(["0", "1", "2", "3"])}}, "column 'x'.*text"),
        ({"data": {x: pd.date_range("2020", periods=4)}}, "dates"),
        ({"data": {x: [0, 1, 2, 3], "x": [3, 2, 1, 0]}}, "more than one column"),
        ({"data": table, "y": table.level[::-1]}, "different indexes"),
        ({"y": [1, 3, np.inf, 8]}, "inf at position 2"),
        ({"y": [1j, 3, 5, 8]}, "complex"),
        ({"y": [[1, 3, 5, 8]]}, "a row for each sample"),
        ({"y": [[1], [3, 4], [5], [8]]}, "different lengths"),
        ({"y": [np.nan] * 4}, "0 measurement"),
        ({"data": {x: []}, "y": []}, "0 measurement"),
        ({"guess": {}}, "guess is empty"),
        ({"guess": [0, 1]}, "must map symbols"),
        ({"guess": {a: np.nan, b: 1}}, "guess for 'a'"),
        ({"guess": {a: 0, "a": 1, b: 1}}, "more than once"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": np.eye(4)}, "sigma has shape"),
        ({"bounds": {x: (0, 1)}}, "bounds names 'x'"),
        ({"bounds": {a: (1, 2)}}, "outside its bounds"),
        ({"bounds": {a: (0, 0)}}, "leave a value that is fixed out"),
        ({"bounds": {a: 0}}, r"\(lower, upper\)"),
        ({"loss": "l1"}, "'huber'"),
        ({"method": "gradient-descent"}, "step_size"),
        ({"expr": [a, b * x], "data": {x: [1, 2]}, "y": np.eye(2), "sigma": [1, 2]}, "one a row"),
    ],
    ids=str,
)
def test_bad_input_is_explained(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_curve(**GOOD | change)


def test_the_fit_and_the_callers_arrays_are_independent():
    y = np.array([1.0, 3, 4, 8])
    fit = fit_curve(**GOOD | {"y": y})
    assert_array_equal(y, [1, 3, 4, 8])
    before, y[:] = fit.residuals, 0
    assert_array_equal(fit.residuals, before)


@pytest.mark.parametrize("data", [{x: [0, 14]}, [0, 14], [[0], [14]], pd.Series([0, 14])], ids=str)
def test_predictions(data):
    assert_allclose(fit_curve(**GOOD).predict(data), [6 / 7, 6 / 7 + 33])


def test_a_prediction_band_needs_the_noise_of_the_new_rows():
    fit = fit_curve(**GOOD, sigma=[1, 2, 3, 4])
    with pytest.raises(ValueError, match="new rows"):
        fit.prediction_band({x: 0})
    low, high = fit.prediction_band({x: 0}, sigma=2)
    assert high - low == pytest.approx(2 * 1.959964 * np.hypot(2, fit.stderr[a]))


def test_names_stay_text_in_reports_and_plots():
    odd, price = sp.Symbol("<b>"), sp.Symbol(r"$\oops$")
    outputs = {r"$\bad$": odd * price, "_low": -odd * price}
    fit = fit_curve(outputs, {price: [1, 2, 3]}, [[1, -1], [2, -2], [4, -3]], {odd: 1})
    assert "&lt;b&gt;" in fit._repr_html_()
    ax = Figure().subplots()
    assert fit.plot(ax) is ax
    ax.figure.draw_without_rendering()
    labels = [ax.get_xlabel()] + [t.get_text() for t in ax.get_legend().texts]
    assert labels == [r"\$\oops\$", r"\$\bad\$", "_low"]  # Matplotlib draws \$ as a dollar sign
    assert_allclose(ax.lines[0].get_ydata(), fit.predict(ax.lines[0].get_xdata())[:, 0])


def test_several_columns_are_plotted_against_the_fitted_values():
    data = {x: [0, 1, 2, 3], b: [1, 0, 0, 1]}
    fit = fit_curve(a * x + b, data, [1, 2, 4, 8], {a: 1})
    assert_allclose(fit.plot(Figure().subplots()).lines[0].get_xdata(), fit.predict(data))


@pytest.mark.parametrize(("data", "shape"), [({"x": 3}, ()), ({"x": [3, 4]}, (2,))])
def test_a_constant_predicts_once_for_each_row(data, shape):
    assert np.shape(fit_curve(a, {}, [1, 3], {a: 0}).predict(data)) == shape
