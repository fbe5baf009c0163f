"""The model of the paper's bar, computed once and shared by all tests."""

from contextlib import nullcontext
from functools import cache
from unittest.mock import patch

import numpy as np

from lambwatch.daemon.analysis.hidden_crack.method_comparison import BAR, X_MM
from lambwatch.daemon.imaging.hidden_crack.model_cache import load_bar_model
from lambwatch.models.hidden_crack.bar import Mesh
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.estimator import HiddenCrackEstimator
from lambwatch.models.hidden_crack.reduced_basis import CrackFamily

BAR_OPTIONS = ("--width-mm", 50, "--thickness-mm", 24, "--microstrain", 1000)


@cache
def get_condensed_bar():
    return condense_bar(Mesh.from_bar(BAR))


@cache
def get_crack_family():
    return CrackFamily.from_model(get_condensed_bar())


@cache
def get_estimator():
    return HiddenCrackEstimator(get_crack_family())


def fill_model_cache(cache_directory, monkeypatch):
    """Store the shared family in a model cache in `cache_directory`, so that tests do not rebuild it."""
    monkeypatch.setenv("CACHE_DIRECTORY", str(cache_directory))
    with patch.object(CrackFamily, "build", return_value=get_crack_family()):
        load_bar_model(BAR, nullcontext)


def load_reference_strain(data, name="24x9.8_at_25"):
    """Load the strain change on the paper's cells, computed with an independent mesh of 0.5 mm bricks."""
    return np.loadtxt(data / "hidden_crack" / f"{name}.csv", delimiter=",", skiprows=1)[:, 2].reshape(
        X_MM.shape
    )


def contains_value(interval, value):
    return interval.low <= value <= interval.high
