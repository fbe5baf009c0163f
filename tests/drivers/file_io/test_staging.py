import subprocess
import sys

from lambwatch.drivers.file_io.files import write_atomically
from lambwatch.drivers.file_io.staging import remove_abandoned_output, stage_output

WRITER_SCRIPT = """
import pathlib, sys
from lambwatch.drivers.file_io.staging import stage_output
with stage_output(pathlib.Path(sys.argv[1])) as path:
    path.write_text("incomplete")
    print(flush=True)
    sys.stdin.read()
"""


def test_staged_output_is_removed_only_after_its_process_is_killed(tmp_path):
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        remove_abandoned_output(tmp_path)
        assert [path.read_text() for path in tmp_path.glob("*/output")] == ["incomplete"]
        writer.kill()
    write_atomically(tmp_path / "result", b"complete")
    assert list(tmp_path.iterdir()) == [tmp_path / "result"]


def test_staged_output_of_the_same_process_is_kept(tmp_path):
    with stage_output(tmp_path) as path:
        path.touch()
        remove_abandoned_output(tmp_path)
        assert path.exists()
    assert not list(tmp_path.iterdir())
