import subprocess
import sys

import pytest

from lambwatch.daemon.errors import InputError, StoreError
from lambwatch.daemon.safety.stop_target import resolve_stop_target


def test_stop_target_malformed_config_gives_data_directory(tmp_path):
    config_path = tmp_path / "rig.toml"
    config_path.write_bytes(b"\xef\xbb\xbfdata_dir = 'd' # 20 \xb0C\r\n[frame\r\n")
    assert resolve_stop_target(config_path) == (tmp_path / "d", None, None)


@pytest.mark.parametrize("text", ['data_dir = "d\n', 'data_dir = "a"\ndata_dir = "b"\n', "data_dir = 3\n["])
def test_stop_target_invalid_data_dir_reports_nothing_sent(tmp_path, text):
    config_path = tmp_path / "rig.toml"
    config_path.write_text(text)
    with pytest.raises(InputError, match="Nothing was sent"):
        resolve_stop_target(config_path)


def test_stop_target_directory_without_store_requires_marker(tmp_path):
    with pytest.raises(StoreError, match="not a lambwatch data"):
        resolve_stop_target(tmp_path)
    (tmp_path / "armed.json").touch()
    assert resolve_stop_target(tmp_path) == (tmp_path, None, None)


def test_stop_modules_on_import_load_no_simulator_or_image_library():
    modules = "lambwatch.daemon.safety.external_stop, lambwatch.daemon.safety.stop_target"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"PIL", "ftfy", "lambwatch.simulators"} & set(loaded_modules)
