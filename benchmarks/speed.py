"""Measures every speed target, and exits 1 if one is missed. It needs Mosquitto and an idle machine.

    python benchmarks/speed.py [--duration S] [PART...]

All scans are simulated, with nine paths of 8,000 samples. All parts together take about ten minutes.

    start          the time of `--help`, and of the demo's first estimate
    rate           scans per second of `lambwatch run`, with sizing and raw scans, beside bare SQLite
    latency        from a scan to the subscriber, for `lambwatch run` at 100 scans per second
    layout-rate    as `rate`, with a crack site in `[layout]`, so that the wave model sizes each scan
    layout-latency as `latency`, likewise
    demo-rate      as `rate`, for the demo, which also simulates its scans and measures images
    demo-latency   as `latency`, for the demo, also during image correlation and refits
    crappy         throughput compared with Crappy
    idle           CPU and memory of a daemon that scans once a minute
    interfaces     the time of every command, Python entry point and page
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import interfaces
from speed_jobs import crappy_comparison, scan_throughput, startup_and_idle
from speed_jobs.recorded_runs import record_daemon_run, record_demo_run

STATUS_LABELS = {True: "met", False: "MISSED", None: ""}


def measure_interfaces(_):
    interfaces.report_interfaces()
    return ()


def create_parts(duration_s):
    """Each part takes a temporary directory and yields `(is_target_met, description)`; None is no target."""
    record_layout_run = partial(record_daemon_run, has_wave_model=True)
    return {
        "start": startup_and_idle.measure_startup,
        "rate": partial(scan_throughput.measure_rate, record_daemon_run, duration_s),
        "latency": partial(scan_throughput.measure_latency, record_daemon_run, duration_s),
        "layout-rate": partial(scan_throughput.measure_rate, record_layout_run, duration_s),
        "layout-latency": partial(scan_throughput.measure_latency, record_layout_run, duration_s),
        "demo-rate": partial(scan_throughput.measure_rate, record_demo_run, duration_s),
        "demo-latency": partial(scan_throughput.measure_latency, record_demo_run, duration_s),
        "crappy": crappy_comparison.compare_with_crappy,
        "idle": startup_and_idle.measure_idle_usage,
        "interfaces": measure_interfaces,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--duration", type=int, default=10, help="seconds of each rate and latency run")
    options = parser.parse_args()
    parts = create_parts(options.duration)
    if unknown_names := set(options.parts) - set(parts):
        parser.error(f"unknown part {unknown_names.pop()}; the parts are {', '.join(parts)}")
    has_missed_target = False
    for name in options.parts or parts:
        # The system's temporary directory may be in memory, which would hide the cost of commits.
        with tempfile.TemporaryDirectory(prefix=".speed-", dir=".") as directory:
            for is_target_met, description in parts[name](Path(directory).absolute()):
                print(f"{STATUS_LABELS[is_target_met]:7}{name}: {description}", flush=True)
                has_missed_target |= is_target_met is False
    sys.exit(has_missed_target)


if __name__ == "__main__":
    main()
