"""Saving and loading table models."""

import json

import numpy as np
import pytest

from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import estimate_states
from lambwatch.daemon.analysis.index_tables.serialization import load_model, save_model
from lambwatch.daemon.errors import InputError
from support.index_families import TableFamily, generate_tables


def iterate_json_paths(node, parent_path=()):
    """Yield the key path of every value below `node`. Only the first item of a list is visited."""
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node[:1]):
            yield (*parent_path, key)
            yield from iterate_json_paths(child, (*parent_path, key))


def save_small_model(path, kind):
    """Save a model to `path`, and return a table with one test row."""
    family = TableFamily(index_count=2, state_count=3, simulation_count=3, replicate_count=2)
    training_table, test_table = generate_tables(family, 0, 1)
    save_model(path, TableModel.fit(training_table, FitOptions(kind)))
    return test_table


@pytest.mark.parametrize("options", [FitOptions(), FitOptions("paper"), FitOptions(target="load_kn")])
def test_save_model_many_replicates_gives_small_file_and_same_estimates(tmp_path, options):
    family = TableFamily(
        index_count=3,
        state_count=4,
        simulation_count=3,
        replicate_count=100,
        load_sensitivity=0.3,
        missing_fraction=0.1,
    )
    training_table, test_table = generate_tables(family, 0, 3)
    model, path = TableModel.fit(training_table, options), tmp_path / "model.json"
    save_model(path, model)
    assert path.stat().st_size < 15_000
    for expected, actual in zip(
        estimate_states(model, test_table), estimate_states(load_model(path), test_table), strict=True
    ):
        assert vars(actual.state) == pytest.approx(vars(expected.state))


@pytest.mark.parametrize("kind", ["joint", "paper"])
def test_load_model_corrupt_field_raises_with_path_or_still_predicts(tmp_path, kind):
    path = tmp_path / "model.json"
    test_table = save_small_model(path, kind)
    text, error_messages = path.read_text(), []
    for *parent_keys, key in iterate_json_paths(json.loads(text)):
        for invalid_value in (None, -1, float("nan"), []):
            node = document = json.loads(text)
            for parent_key in parent_keys:
                node = node[parent_key]
            node[key] = invalid_value
            path.write_text(json.dumps(document))
            try:
                assert np.isfinite(next(estimate_states(load_model(path), test_table)).state.estimate)
            except InputError as error:
                error_messages.append(str(error))
    assert len(error_messages) > 100
    assert all(message.startswith(str(path)) for message in error_messages)


@pytest.mark.parametrize("kind", ["joint", "paper"])
def test_load_model_truncated_file_or_newer_version_raises(tmp_path, kind):
    path = tmp_path / "model.json"
    save_small_model(path, kind)
    text = path.read_text()
    for content, expected_message in (
        (text[:99], "not a model"),
        (text.replace('"version":1', '"version":2'), "version 2"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=expected_message):
            load_model(path)
