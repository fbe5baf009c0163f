"""Runs `lambwatch run` or `lambwatch demo` with a Mosquitto subscriber, and records what it receives."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config.layout import LayoutConfig
from lambwatch.daemon.config.layout_writer import format_layout
from lambwatch.daemon.config.loader import load_config
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.rig.simulator_config import LAYOUT, write_prior
from lambwatch.daemon.store import Store
from lambwatch.simulators import Plate
from speed_jobs.prepared_array import simulate_scans
from support.commands import LAMBWATCH_EXECUTABLE
from support.mosquitto import Mosquitto, find_executable

DATA_DIRECTORY_NAME = "data"
DELIVERY_DELAY_S = 0.3
CRACK_SITE = {
    "name": "hole",
    "start_mm": [Plate.hole_mm[0] + Plate.hole_diameter_mm / 2, Plate.hole_mm[1]],
    "direction_deg": 0,
}


class ReceivedMessage(NamedTuple):
    unix_time_s: float
    payload: dict


def record_daemon_run(directory, scans_per_s, duration_s, *, has_wave_model=False):
    """Run the daemon on prepared scans, with a prior so that each is sized. Return the messages by topic.

    With `has_wave_model`, the layout has a crack site, and the daemon starts with its baseline and model.
    """
    metadata_directory = directory / "prepared_array-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: prepared-array\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[lambwatch.pzt_arrays]\nprepared = speed_jobs.prepared_array:PreparedArray\n"
    )
    config_path = directory / "rig.toml"
    prior_path = write_prior(config_path, 0)
    python_path = os.pathsep.join(map(str, [directory, Path(__file__).parents[1]]))
    layout = LAYOUT | {"material": "aluminium-6061", "crack_sites": [CRACK_SITE]} if has_wave_model else {}

    def create_arguments(broker_address):
        config_path.write_text(f"""
data_dir = "{DATA_DIRECTORY_NAME}"
model.prior = "{prior_path.relative_to(directory)}"
mqtt.broker = "{broker_address}"
# The array sets the pace.
programme.interval_s = 0.0001

[array]
backend = "plugin"
name = "prepared"
points = 8000
options = {{ scans_per_s = {scans_per_s}, scan_count = {scans_per_s * duration_s} }}

{format_layout(LayoutConfig.model_validate(layout))}
""")
        if has_wave_model:
            store_wave_model(load_config(config_path))
        return ["run", config_path]

    return record_command(directory, create_arguments, {"PYTHONPATH": python_path})


def store_wave_model(config):
    """Train the baseline and build the wave model, which takes longer than a measured run."""
    with closing(Store(config.data_dir, "run", create=True)) as store:
        pipeline = Pipeline(config, store, SystemClock(), simulated=False)
        for scan in simulate_scans(itertools.repeat(0.0), config.array.points, seed=1):
            if job := pipeline.create_wave_model_job():
                pipeline.wave_model.apply_model(job.build_model())
            pipeline.process_and_commit(InspectionRecord((scan,)))
            if job:
                return


def record_demo_run(directory, scans_per_s, duration_s):
    """Run the demo, and return the messages by topic."""
    options = f"--scans-per-s {scans_per_s} --duration {duration_s} --data-dir {DATA_DIRECTORY_NAME}".split()
    return record_command(
        directory, lambda broker_address: ["demo", *options, "--broker", broker_address], {}
    )


def record_command(directory, create_arguments, environment):
    broker, log_path = Mosquitto(directory), directory / "subscriber.log"
    broker.start()
    subscriber_options = ["-h", "127.0.0.1", "-p", str(broker.port), "-t", "lambwatch/#", "-q", "1"]
    subscriber_command = [find_executable("mosquitto_sub"), *subscriber_options, "-F", "%U %t %p"]
    with log_path.open("w") as log_file, subprocess.Popen(subscriber_command, stdout=log_file) as subscriber:
        try:
            command = [LAMBWATCH_EXECUTABLE, *create_arguments(broker.address)]
            result = subprocess.run(
                command,
                cwd=directory,
                env=os.environ | environment,
                capture_output=True,
                text=True,
                check=False,
            )
            time.sleep(DELIVERY_DELAY_S)
        finally:
            subscriber.terminate()
            broker.stop()
    if result.returncode:
        sys.exit(f"lambwatch exited with status {result.returncode}:\n{result.stderr}")
    messages_by_topic = defaultdict(list)
    for line in log_path.read_text().splitlines():
        unix_time, topic, payload = line.split(" ", 2)
        messages_by_topic[topic.rsplit("/", 1)[1]].append(
            ReceivedMessage(float(unix_time), json.loads(payload))
        )
    return messages_by_topic
