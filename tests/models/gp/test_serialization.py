"""Saving and loading a `MultiFidelityGP`."""

import json

import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.gp import MultiFidelityGP, Settings

X, Y = [0.0, 1.0, 2.0], [0.0, 0.4, 1.0]


@pytest.mark.parametrize(
    "options",
    [{"low_state_count": 0}, {"high_state_count": 0}, {"dimension_count": 2}, {"high_state_count": 40}],
)
def test_from_dict_saved_model_round_trips(make_case, options):
    case = make_case(**options)
    model = MultiFidelityGP.fit(*case.rows, settings=Settings(max_states=16))
    loaded_model = MultiFidelityGP.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    for instance in (model, loaded_model):
        instance.add(case.grid[:1], case.expected[:1])
    assert loaded_model.to_dict() == model.to_dict()
    np.testing.assert_array_equal(loaded_model.predict(case.grid), model.predict(case.grid))


@pytest.mark.parametrize(
    "invalid_value", [None, "text", [], [[1], [1, 2]], {}, -1.5, [float("nan")] * 3, [[[1.0]]]]
)
def test_from_dict_invalid_value_in_any_field_raises(invalid_value):
    saved_model = MultiFidelityGP.fit(X, Y, X, Y, settings=Settings.paper()).to_dict()
    corrupt_models = [invalid_value, *(saved_model | {key: invalid_value} for key in saved_model)]
    for key, section in saved_model.items():
        if isinstance(section, dict) and not (key == "settings" and invalid_value is None):
            corrupt_models += [saved_model | {key: section | {field: invalid_value}} for field in section]
    for data in corrupt_models:
        with pytest.raises(DataError):
            MultiFidelityGP.from_dict(data)


def test_from_dict_later_version_raises_with_version():
    with pytest.raises(DataError, match="version 2"):
        MultiFidelityGP.from_dict(MultiFidelityGP.fit(X, Y, X, Y).to_dict() | {"version": 2})
