"""Tests of `backup`, `restore` and `status`."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from lambwatch.daemon import service
from lambwatch.daemon.config import Config, MonitorConfig
from lambwatch.daemon.errors import DaemonError, InputError, StoreError
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.stored_alarms import read_active_alarms
from lambwatch.daemon.restore import restore_backup
from lambwatch.daemon.store import DATABASE_FILE_NAME, Store
from lambwatch.daemon.store.acquisition_progress import StoredCycleCount
from lambwatch.daemon.store.backup import create_backup
from lambwatch.daemon.store.read_only import ReadOnlyStore
from support.commands import run_lambwatch, run_lambwatch_expecting_error
from support.monitors import (
    FakeClock,
    create_trained_pipeline,
    get_cached_records,
    get_cracked_record,
    get_undamaged_record,
    read_stored_history,
    run_test_monitor,
)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """`backup.sqlite` ends at inspection 6. `data` continues to a crack alarm at inspection 9."""
    directory = tmp_path_factory.mktemp("restore")
    with closing(Store(directory / "data", "run", create=True)) as store:
        pipeline = create_trained_pipeline(store, FakeClock())
        create_backup(directory / "data", directory / "backup.sqlite")
        pipeline.unit_of_work.stage_settings(StoredCycleCount(cycle=5000).settings)
        for _ in range(3):
            pipeline.process_and_commit(get_cracked_record())
    (directory / "rig.toml").write_text('data_dir = "data"\n[array]\nbackend = "simulator"\n')
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "rig")


def restore_directory(directory, structure_name="lab/coupon-1"):
    return restore_backup(directory / "backup.sqlite", directory / "data", structure_name, FakeClock())


def list_alarm_names(data_directory):
    return sorted(alarm.alarm for alarm in read_active_alarms(ReadOnlyStore(data_directory)))


async def test_backup_of_a_writing_daemon_is_consistent(tmp_path):
    async with run_test_monitor(tmp_path / "data", FakeClock()) as monitor:
        for index in range(3):
            backup = asyncio.ensure_future(
                asyncio.to_thread(create_backup, tmp_path / "data", tmp_path / f"{index}")
            )
            while not backup.done():
                await monitor.inspections.process_inspection(get_undamaged_record())
            with closing(sqlite3.connect(tmp_path / f"{index}")) as copy:
                sql = "SELECT (SELECT count(*) FROM inspections), (SELECT count(DISTINCT seq) FROM raws)"
                assert copy.execute(sql).fetchone() == (backup.result().last_seq,) * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "2", "data"]


def test_backup_existing_file_or_corrupt_store_writes_nothing(directory):
    store_path = directory / "data" / DATABASE_FILE_NAME
    with pytest.raises(StoreError, match="was not overwritten"):
        create_backup(directory / "data", store_path)
    with pytest.raises(StoreError, match="missing: No such file"):
        create_backup(directory / "data", directory / "missing" / "new")
    with store_path.open("r+b") as file:
        file.seek(8192)
        file.write(b"\xff" * 65_536)
    with pytest.raises(StoreError):
        create_backup(directory / "data", directory / "new")
    assert sorted(path.name for path in directory.iterdir()) == ["backup.sqlite", "data", "rig.toml"]


def test_restore_keeps_the_previous_store_its_crack_alarm_cycles_and_seq(directory):
    data_directory = directory / "data"
    previous_states = read_stored_history(data_directory, "state")
    (data_directory / "arm-once").touch()
    result = restore_directory(directory)
    assert read_stored_history(result.replaced_directory, "state") == previous_states
    assert read_stored_history(data_directory, "state") == previous_states[:6]
    assert list_alarm_names(data_directory) == ["crack", "data:store"]
    assert not (data_directory / "arm-once").exists()
    with closing(Store(data_directory, "run", create=True)) as store:
        assert StoredCycleCount.from_store(store).cycle == 5000
        state = create_trained_pipeline(store, FakeClock()).process_and_commit(get_undamaged_record()).state
    assert (state.seq, state.state, state.alarm) == (10, "healthy", "detected")


def write_files(directory, contents):
    for relative_path, content in contents.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(content)


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


@pytest.mark.parametrize("has_previous_store", [True, False])
def test_restore_backup_with_sweeps_writes_their_files_and_deletes_none(directory, has_previous_store):
    data_directory, sweep_directory = directory / "data", directory / "data" / "sweeps"
    saved_files = {"0001/1.mat": "first", "0001/scans.csv": "list", "0002/1.mat": "second"}
    write_files(sweep_directory, saved_files | {"0002/.temporary": ""})
    (directory / "backup.sqlite").unlink()
    create_backup(data_directory, directory / "backup.sqlite")
    shutil.rmtree(sweep_directory if has_previous_store else data_directory)
    write_files(sweep_directory, {"0002/1.mat": "edited", "0003/1.mat": "later"})

    result = restore_directory(directory)

    assert read_files(sweep_directory) == saved_files | {"0003/1.mat": "later"}
    assert read_files(result.replaced_directory / "sweeps") == {"0002/1.mat": "edited"}
    assert not ReadOnlyStore(data_directory).query("SELECT 1 FROM sqlite_schema WHERE name = 'sweep_files'")


def test_restore_sweep_path_outside_sweep_directory_is_refused(directory):
    with closing(sqlite3.connect(directory / "backup.sqlite")) as backup:
        backup.executescript(
            "INSERT INTO sweep_files VALUES ('../../extra', x'00'); PRAGMA application_id = 0"
        )
    with pytest.raises(StoreError, match="is outside sweeps/"):
        restore_directory(directory)
    assert not list(directory.rglob("extra"))


@pytest.mark.parametrize(("baseline_count", "expected_state"), [(1, "unknown"), (3, "detected")])
def test_restore_backup_from_baseline_training_does_not_train_on_later_crack(
    tmp_path, baseline_count, expected_state
):
    with closing(Store(tmp_path / "data", "run", create=True)) as store:
        pipeline = Pipeline(MonitorConfig(), store, FakeClock())
        for record in get_cached_records(0.0)[:baseline_count]:
            pipeline.process_and_commit(record)
        create_backup(tmp_path / "data", tmp_path / "backup.sqlite")
    restore_directory(tmp_path)
    with closing(Store(tmp_path / "data", "run", create=True)) as store:
        pipeline = Pipeline(MonitorConfig(), store, FakeClock())
        state = pipeline.process_and_commit(get_cracked_record()).state
    assert state.state == expected_state
    assert state.change is not None
    assert len(read_stored_history(tmp_path / "data", "labels")) == baseline_count


@pytest.mark.parametrize("loss", ["directory", "content"])
def test_restore_after_a_lost_store_resumes_with_the_baseline(directory, loss):
    if loss == "directory":
        shutil.rmtree(directory / "data")
    else:
        (directory / "data" / DATABASE_FILE_NAME).write_bytes(b"garbage")
    restore_directory(directory)
    with closing(Store(directory / "data", "run", create=True)) as store:
        pipeline = create_trained_pipeline(store, FakeClock())
        assert pipeline.process_and_commit(get_cracked_record()).state.state == "detected"


@pytest.mark.parametrize(
    ("corrupt", "expected_text"),
    [
        (lambda data: data[: len(data) // 2], "not a usable store"),
        (lambda data: b"", "not a usable store"),
        (lambda data: b"seq,state\n" * 100, "not a usable store"),
        (lambda data: data.replace(b'"learning"', b'"critical"', 1), "checksum is wrong"),
    ],
)
def test_restore_damaged_backup_changes_nothing(directory, corrupt, expected_text):
    backup_path, store_path = directory / "backup.sqlite", directory / "data" / DATABASE_FILE_NAME
    backup_path.write_bytes(corrupt(backup_path.read_bytes()))
    content = store_path.read_bytes()
    with pytest.raises(StoreError, match=rf"backup\.sqlite: .*{expected_text}"):
        restore_directory(directory)
    assert store_path.read_bytes() == content
    assert not any(path.is_dir() for path in store_path.parent.iterdir())


def test_restore_open_store_armed_frame_or_other_structure_is_refused(directory):
    with (
        closing(Store(directory / "data", "run", create=True)),
        pytest.raises(DaemonError, match="another lambwatch"),
    ):
        restore_directory(directory)
    with pytest.raises(InputError, match="backup of lab/coupon-1, not of lab/tank"):
        restore_directory(directory, "lab/tank")
    (directory / "data" / "armed.json").touch()
    with pytest.raises(InputError, match="lambwatch stop"):
        restore_directory(directory)
    assert len(read_stored_history(directory / "data", "state")) == 9


async def test_run_daemon_after_restore_refuses_to_arm(directory, monkeypatch):
    restore_directory(directory)
    monkeypatch.setattr(Config, "list_arm_rejection_reasons", lambda _: [])
    config = Config(data_dir=directory / "data", array={"backend": "simulator"})
    with pytest.raises(InputError, match="not armed: the store was restored"):
        await service.run_daemon(config, FakeClock(), arm=True)


def test_backup_and_restore_commands_round_trip(directory):
    config_path, backup_path = directory / "rig.toml", directory / "new.sqlite"
    assert "up to inspection 9" in run_lambwatch("backup", config_path, "--out", backup_path).stdout
    assert "replaced-1" in run_lambwatch("restore", config_path, backup_path).stdout
    assert "No such file" in run_lambwatch_expecting_error("restore", config_path, directory / "missing")


async def test_status_command_shows_the_state_only_while_the_daemon_runs(directory):
    async with run_test_monitor(directory / "data", FakeClock()) as monitor:
        await monitor.inspections.process_inspection(get_undamaged_record())
        result = await asyncio.to_thread(run_lambwatch, "status", directory / "rig.toml", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["online"], report["state"]) == (0, True, "healthy")
    assert [alarm["alarm"] for alarm in report["alarms"]] == ["crack"]
    result = run_lambwatch("status", directory / "rig.toml")
    assert result.returncode == 1
    assert "unknown: no daemon is running" in result.stdout
