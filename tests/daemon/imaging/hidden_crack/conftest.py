import pytest

from support.hidden_crack import fill_model_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    fill_model_cache(tmp_path / "cache", monkeypatch)
    return tmp_path / "cache"
