"""Measures start-up times, and the resources that a mostly idle daemon uses."""

import json
import subprocess
import time
from statistics import median

import psutil

from support.commands import LAMBWATCH_EXECUTABLE, run_lambwatch, start_lambwatch
from support.polling import wait_until_blocking

IDLE_DURATION_S = 125
IDLE_CONFIG = """
data_dir = "data"
array = { backend = "simulator", points = 8000 }
programme.interval_s = 60.0
mqtt.embedded_port = 0
"""


def measure_startup(_):
    # The first demo fills the caches.
    time_first_estimate()
    help_s = median(time_help() for _ in range(5))
    estimate_s = median(time_first_estimate() for _ in range(3))
    yield help_s < 0.3, f"`lambwatch --help` takes {help_s:.2f} s"
    yield estimate_s < 5, f"the default demo's first estimate comes after {estimate_s:.1f} s"


def measure_idle_usage(directory):
    config_path = directory / "rig.toml"
    config_path.write_text(IDLE_CONFIG)
    with start_lambwatch("run", config_path, stderr=subprocess.DEVNULL) as daemon:
        wait_until_blocking(lambda: run_lambwatch("history", config_path, "state").stdout)
        process = psutil.Process(daemon.pid)
        initial_cpu_s = get_cpu_time_s(process)
        time.sleep(IDLE_DURATION_S)
        core_fraction = (get_cpu_time_s(process) - initial_cpu_s) / IDLE_DURATION_S
        memory_mb = process.memory_info().rss / 1e6
        scan_count = len(run_lambwatch("history", config_path, "state").stdout.splitlines()) - 1
    usage = f"{core_fraction:.2%} of a core, and {memory_mb:.0f} MB"
    yield core_fraction < 0.01, f"{scan_count} scans in {IDLE_DURATION_S} s take {usage}"


def get_cpu_time_s(parent):
    cpu_times = [process.cpu_times() for process in (parent, *parent.children(recursive=True))]
    return sum(times.user + times.system for times in cpu_times)


def time_help():
    start_time_s = time.perf_counter()
    run_lambwatch("--help")
    return time.perf_counter() - start_time_s


def time_first_estimate():
    start_time_s = time.perf_counter()
    command = [LAMBWATCH_EXECUTABLE, "demo", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as demo:
        next(line for line in demo.stdout if json.loads(line)["crack_mm"])
        elapsed_s = time.perf_counter() - start_time_s
        demo.terminate()
    return elapsed_s
