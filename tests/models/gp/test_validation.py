"""Rejection of invalid arrays, settings and hyperparameters."""

import numpy as np
import pandas as pd
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.gp import Hyperparameters, MultiFidelityGP, Settings

X, Y = [0.0, 1.0, 2.0], [0.0, 0.4, 1.0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ((X, Y, X, [0, np.nan, 1]), "y_high .* NaN or infinite in row 1"),
        (([0, 1, np.inf], Y, X, Y), "x_low .* NaN or infinite in row 2"),
        ((X, Y, X, [0, 1e200, 1]), "y_high .* too large"),
        ((X, Y, X, Y[:2]), r"x_high has 3 row\(s\) but y_high has 2"),
        ((X, np.ones((3, 2)), X, np.ones((3, 4))), r"y_high has shape \(3, 4\).* 2 column"),
        ((np.ones((3, 2)), Y, X, Y), "x_high has shape"),
        ((X, None, X, Y), "given together"),
        ((X, [], X, Y), "y_low is empty"),
        ((None, None, [], []), "both levels are empty"),
        ((X, Y, X, ["a", "b", "c"]), "real numbers"),
        ((X, Y, X, [1j, 2, 3]), "real numbers"),
        ((X, Y, [[0], [1, 2], [3]], Y), "not a rectangular"),
        ((None, None, np.ones((3, 1, 1)), Y), "one or two axes"),
        ((None, None, np.ones((3, 50)), Y), "x is too large"),
        ((None, None, X, np.ones((3, 5000))), "y is too large"),
    ],
)
def test_fit_invalid_rows_raises_with_cause(rows, message):
    with pytest.raises(DataError, match=message):
        MultiFidelityGP.fit(*rows)


@pytest.mark.parametrize("method", ["add", "add_low", "remove"])
@pytest.mark.parametrize(
    ("x", "y"), [([1], [np.nan]), ([np.nan], [1]), ([1, 2], [1]), ([], []), ([1], [[1, 2]])]
)
def test_update_invalid_rows_leaves_model_unchanged(method, x, y):
    model = MultiFidelityGP.fit(X, Y, X, Y)
    expected = model.to_dict()
    with pytest.raises(DataError):
        getattr(model, method)(x, y)
    assert model.to_dict() == expected


@pytest.mark.parametrize("x", [[np.nan], [], np.ones((2, 2)), None])
def test_predict_invalid_inputs_raises(x):
    with pytest.raises(DataError, match=r"^x "):
        MultiFidelityGP.fit(X, Y, X, Y).predict(x)


@pytest.mark.parametrize(
    "invalid_fields",
    [{"kernel": "cubic"}, {"noise_floor_factor": -1}, {"noise_floor_factor": np.nan}, {"max_states": 1}],
)
def test_settings_invalid_value_raises_with_field_name(invalid_fields):
    with pytest.raises(DataError, match=next(iter(invalid_fields))):
        Settings(**invalid_fields)


@pytest.mark.parametrize(
    "invalid_fields", [{"high_noise": 0}, {"delta_variance": -1}, {"rho": [1, 2]}, {"sigma": 1}]
)
def test_hyperparameters_invalid_value_raises_with_field_name(invalid_fields):
    with pytest.raises(DataError, match=next(iter(invalid_fields))):
        Hyperparameters.create(**{"delta_variance": 1, "delta_length": 1, "high_noise": 1} | invalid_fields)


def test_adopt_wrong_path_count_raises():
    with pytest.raises(DataError, match="1 path"):
        MultiFidelityGP.fit(X, Y, X, Y).adopt(Hyperparameters.create(paths=2, delta_length=1, high_noise=1))


def test_fit_data_frame_accepts_only_numeric_columns_in_order():
    table = pd.DataFrame({"a": Y, "b": [3, 1, 0]}).convert_dtypes()
    mean, _ = MultiFidelityGP.fit(None, None, pd.Series(X), table).predict(X)
    assert np.array_equal(mean, MultiFidelityGP.fit(None, None, X, table.to_numpy(float)).predict(X)[0])
    with pytest.raises(DataError, match="column 'a' at different indices"):
        MultiFidelityGP.fit(X, table, X, table[["b", "a"]])
    with pytest.raises(DataError, match="real numbers"):
        MultiFidelityGP.fit(None, None, X, table.assign(b="1"))


def test_model_reordered_frame_columns_are_refused_after_saving_and_refitting():
    x = pd.DataFrame({"crack_mm": [0, 1, 2], "load_kn": [5, 3, 4]})
    y = pd.DataFrame({"a": [0, 1, 2], "b": [1, 0, 2]})
    model = MultiFidelityGP.from_dict(MultiFidelityGP.fit(None, None, x, y).to_dict()).refit()
    np.testing.assert_allclose(model.predict(x), model.predict(x.to_numpy()))
    with pytest.raises(DataError, match="x has the columns"):
        model.predict(x[["load_kn", "crack_mm"]])
    with pytest.raises(DataError, match="y has the columns"):
        model.add(x, y[["b", "a"]])
