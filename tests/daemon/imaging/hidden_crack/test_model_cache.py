"""Tests of the on-disk cache of a bar's model."""

from unittest.mock import patch

import numpy as np
import pytest

from lambwatch.daemon.analysis.hidden_crack.method_comparison import BAR
from lambwatch.daemon.imaging.hidden_crack.model_cache import get_cache_path, load_bar_model
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.reduced_basis import CrackFamily
from support.hidden_crack import get_crack_family


@pytest.fixture
def build_mock():
    with patch.object(CrackFamily, "build", return_value=get_crack_family()) as mock:
        yield mock


def test_model_cache_cached_bar_is_not_rebuilt(build_mock):
    assert np.array_equal(
        load_bar_model(Bar(50.0, 24.0)).grid_coefficients, get_crack_family().grid_coefficients
    )
    assert not build_mock.called
    assert len({get_cache_path(bar) for bar in (BAR, Bar(50, 24, 0.33), Bar(24, 50))}) == 3


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda content: b"",
        lambda content: content[:5000],
        lambda content: content[:9000] + bytes(8) + content[9008:],
        lambda content: b"text",
    ],
    ids=["empty", "truncated", "zeroed inside", "no archive"],
)
def test_model_cache_corrupt_file_is_rebuilt_once(build_mock, corrupt_bytes):
    get_cache_path(BAR).write_bytes(corrupt_bytes(get_cache_path(BAR).read_bytes()))
    for _ in range(2):
        assert np.array_equal(load_bar_model(BAR).basis, get_crack_family().basis)
    assert build_mock.call_count == 1


def test_model_cache_unwritable_directory_only_logs_warning(build_mock, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "file" / "cache"))
    assert load_bar_model(BAR) is get_crack_family()
    assert "cannot be cached" in caplog.text
