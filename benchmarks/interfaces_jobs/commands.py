"""Measures the commands that run to completion."""

from collections.abc import Iterator
from typing import NamedTuple

from interfaces_jobs import inputs
from interfaces_jobs.stores import write_long_store, write_short_store
from interfaces_jobs.workspace import SCALES, InputWriter, ResultRow, Workspace


class CommandJob(NamedTuple):
    name: str
    """The start of the command line, optionally followed by a remark in parentheses."""
    arguments: str = ""
    """The rest of the command line. `FIELDS` is replaced with the names of the input's CSV files."""
    write_input: InputWriter = inputs.write_no_files
    typical_size: str = ""
    """If empty, the job runs at one size only."""
    setup_command: str = ""
    """An untimed command that completes the input, by writing the file of its last argument."""
    cold_cache: bool = False


_LONG_STORE_SIZE = "100,000 inspections"
_DIC_FIELD_SIZE = "40,000 points"
_INDEX_TABLE_SIZE = "120 rows, 9 indices"
_FIT_COMMAND = "fit high.csv --low low.csv --out model.json"
_BAR_ARGUMENTS = "FIELDS --width-mm 50 --thickness-mm 24 --microstrain 1000"
_GEOMETRY_OPTIONS = "--geometry hole --width-mm 152.4 --hole-diameter-mm 12.7"
_CALIBRATION_OPTIONS = "--cheap cheap.csv --costly costly.csv --measured tests.csv --output y"

JOBS = (
    CommandJob("--help"),
    CommandJob("dic --help"),
    CommandJob("init", "OUT.toml"),
    CommandJob("schema", "state"),
    CommandJob("check", "rig.toml", write_short_store),
    CommandJob(
        "check (load sequence)",
        "rig.toml --sequence-plot OUT.png",
        inputs.write_load_sequence,
        "10,000 steps",
    ),
    CommandJob("dispersion --no-sites", "layout.toml", inputs.write_layout),
    CommandJob("commission", "data --plot OUT.png", write_long_store, _LONG_STORE_SIZE),
    CommandJob("backup", "data --out OUT", write_long_store, _LONG_STORE_SIZE),
    CommandJob("restore", "OUT backup", write_long_store, _LONG_STORE_SIZE, "backup data --out backup"),
    CommandJob("alarms", "rig.toml", write_long_store, _LONG_STORE_SIZE),
    CommandJob("history (state)", "data state", write_long_store, _LONG_STORE_SIZE),
    CommandJob("history (alerts)", "data alerts", write_long_store, _LONG_STORE_SIZE),
    CommandJob("report", "data --out OUT.html", write_long_store, _LONG_STORE_SIZE),
    CommandJob("export", "data --out OUT", write_long_store, _LONG_STORE_SIZE),
    CommandJob("export --format parquet", "data --out OUT", write_long_store, _LONG_STORE_SIZE),
    CommandJob("export --format hdf5", "data --out OUT", write_long_store, _LONG_STORE_SIZE),
    CommandJob("export --scans", "data --out OUT", write_short_store, "100 scans"),
    CommandJob("export --waveforms", "data --out OUT", write_short_store, "100 scans"),
    CommandJob("reprocess", "data --out OUT --set alarms.warning_mm=3", write_short_store, "100 scans"),
    CommandJob(
        "replay",
        "unlabelled-test.csv --calibration labelled.csv",
        inputs.write_scan_lists,
        "60 scans, 9 labels",
    ),
    CommandJob("evaluate (scans)", "labelled.csv", inputs.write_scan_lists, "9 labels"),
    CommandJob("indices", "test.csv --out OUT.csv", inputs.write_scan_lists, "60 scans"),
    CommandJob("inspect (waveforms)", "scan.csv", inputs.write_waveform, "9 x 4,000 samples"),
    CommandJob("inspect (TDMS)", "scan.tdms", inputs.write_lab_files, "9 x 4,000 samples"),
    CommandJob("inspect (workbook)", "scan.xlsx", inputs.write_lab_files, "9 x 4,000 samples"),
    CommandJob("inspect (frame export)", "frame.csv", inputs.write_lab_files, "100,000 rows"),
    CommandJob("inspect (DIC field)", "grid.csv", inputs.write_displacement_fields, _DIC_FIELD_SIZE),
    CommandJob("inspect (scan list)", "test.csv", inputs.write_scan_lists, "60 scans"),
    CommandJob("inspect (image)", "reference.tif", inputs.write_image_pair, "1 MP"),
    CommandJob("fit", "high.csv --low low.csv --out OUT.json", inputs.write_index_tables, _INDEX_TABLE_SIZE),
    CommandJob("fit --plot", "OUT.png high.csv --low low.csv --out OUT.json", inputs.write_index_tables),
    CommandJob("predict", "model.json new.csv", inputs.write_index_tables, "100 rows", _FIT_COMMAND),
    CommandJob("advise", "model.json", inputs.write_index_tables, _INDEX_TABLE_SIZE, _FIT_COMMAND),
    CommandJob("evaluate (table)", "high.csv --low low.csv", inputs.write_index_tables, _INDEX_TABLE_SIZE),
    CommandJob("paper", "--out OUT"),
    CommandJob("hidden-crack (cold cache)", _BAR_ARGUMENTS, inputs.write_strain_tables, cold_cache=True),
    CommandJob("hidden-crack (warm cache)", _BAR_ARGUMENTS, inputs.write_strain_tables, "6 fields"),
    CommandJob("hidden-crack-compare"),
    CommandJob(
        "dic (series)", "reference.tif deformed --out OUT", inputs.write_image_series, "2 images of 0.4 MP"
    ),
    CommandJob("dic (pair)", "reference.tif deformed --out OUT", inputs.write_image_pair, "1 MP"),
    CommandJob("dic-field (grid)", "grid.csv", inputs.write_displacement_fields, _DIC_FIELD_SIZE),
    CommandJob("dic-field (scattered)", "scattered.csv", inputs.write_displacement_fields, _DIC_FIELD_SIZE),
    CommandJob(
        "forecast",
        "growth.csv --limit-mm 18 --prior reference.csv",
        inputs.write_growth_tables,
        "10 specimens, 30 in the prior",
    ),
    CommandJob(
        "growth-rate (table)",
        f"reference.csv {_GEOMETRY_OPTIONS} --stress-range-mpa 50",
        inputs.write_growth_tables,
        "4,500 readings",
    ),
    CommandJob(
        "growth-rate (stored test)",
        "data --sizes labels --stress-range-mpa 50",
        write_long_store,
        _LONG_STORE_SIZE,
    ),
    CommandJob("pod", "pod.csv --threshold 0.2", inputs.write_pod_table, "300 inspections"),
    CommandJob("pod --hits", "pod.csv --threshold 0.2", inputs.write_pod_table, "300 inspections"),
    CommandJob("collocate", "a=uniform:1,3 b=normal:1,0.2 x=uniform:0,1 --out OUT.csv"),
    CommandJob("calibrate", _CALIBRATION_OPTIONS, inputs.write_model_runs, "82 runs, 16 measurements"),
    CommandJob("calibrate-waves", "labelled.csv --out OUT", inputs.write_scan_lists, "9 labels"),
)


def measure_rows(workspace: Workspace) -> Iterator[ResultRow]:
    """Yield a row for each selected command."""
    for job in JOBS:
        if not workspace.is_selected("commands", job.name):
            continue
        usages, warm_up_marker = [], workspace.scratch_directory / f"warmed up {job.name}"
        for scale in SCALES if job.typical_size else SCALES[:1]:
            directory = workspace.prepare_input(job.write_input, scale)
            if job.setup_command and not (directory / job.setup_command.split()[-1]).exists():
                workspace.measure_command(job.setup_command, directory)
            csv_names = " ".join(sorted(path.name for path in directory.glob("*.csv")))
            command_line = f"{job.name.partition('(')[0]} {job.arguments.replace('FIELDS', csv_names)}"
            # A job's first run populates the caches of bytecode, machine code and models.
            min_run_count = 1 if warm_up_marker.exists() else 2
            usages.append(
                workspace.measure_fastest_run(
                    command_line, directory, cold_cache=job.cold_cache, min_run_count=min_run_count
                )
            )
            warm_up_marker.touch()
        yield ResultRow(job.name, job.typical_size, *usages)
