import os

import pytest

from lambwatch.daemon.export.output_directory import stage_output_directory


@pytest.mark.parametrize(
    ("file_name", "is_old", "expected_removed"),
    [
        (".lambwatch-0123456789abcdef.partial/output", False, True),
        (".lambwatch-0123456789abcdef.partial/notes.txt", True, False),
        (".0123456789abcdef.partial/state.csv", True, True),
        (".0123456789abcdef.partial/state.csv", False, False),
        (".0123456789abcdef.partial/notes.txt", True, False),
        (".results.partial/state.csv", True, False),
    ],
)
def test_stage_output_directory_leftover_files_removes_only_abandoned_output(
    tmp_path, file_name, is_old, expected_removed
):
    path = tmp_path / file_name
    path.parent.mkdir()
    path.touch()
    os.utime(path.parent, (0, 0))
    if is_old:
        os.utime(path, (0, 0))
    with stage_output_directory(tmp_path / "out"):
        pass
    assert path.parent.exists() != expected_removed
