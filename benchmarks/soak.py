"""Tests endurance: a long run of scans, a restart on the resulting store, and SIGKILLs at random times.

    python benchmarks/soak.py           20 kills and 30,000 scans
    python benchmarks/soak.py --full    200 kills and 1,000,000 scans

All scans are simulated. The long run passes every scan through the whole pipeline, with raw storage and
publishing, but its records are short (one path of 256 samples, no drive signal), it has no sizing model, and
retention limits the store to 700 bytes per scan. The restart is `lambwatch run` on that store, with 3,000
labels added. The kill test uses nine paths of 4,000 samples. The script needs Linux and Mosquitto, and exits
with status 1 if a target is missed.
"""

import argparse
import logging
import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from soak_jobs.crash_recovery import check_crash_recovery
from soak_jobs.long_run import MIN_SCAN_COUNT, check_long_run, check_restart

from support.mosquitto import Mosquitto


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--kills", type=int)
    parser.add_argument("--scans", type=int)
    options = parser.parse_args()
    scan_count = options.scans or (1_000_000 if options.full else 30_000)
    kill_count = options.kills or (200 if options.full else 20)
    if scan_count < MIN_SCAN_COUNT:
        parser.error(f"--scans must be at least {MIN_SCAN_COUNT}, got {scan_count}")
    logging.basicConfig(level="ERROR")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        broker = Mosquitto(directory)
        broker.start()
        try:
            results = [
                check_long_run(directory / "long", broker, scan_count),
                check_restart(directory / "long", broker),
                check_crash_recovery(directory / "killed", broker, kill_count),
            ]
        finally:
            broker.stop()
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
