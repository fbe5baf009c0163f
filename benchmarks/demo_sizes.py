"""Compares the demo's crack sizes with the simulated truth. The results do not depend on the machine's speed.

python benchmarks/demo_sizes.py [--seeds 10] [--first 0] [--duration 60] [--no-labels]

The demo runs on a virtual clock, so `--duration` sets only the number of images. With `--no-labels` the
camera is disconnected, and the sizes come from the low-fidelity prior alone.
"""

import argparse
import asyncio
import itertools
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from lambwatch.daemon.imaging.dic_stage import DicStage
from support.demo import collect_demo_updates


def measure_demo(seed, duration_s):
    """Return `(error, is_covered, width)` for each size, and `(error, sd)` for each label, in mm."""
    updates = asyncio.run(collect_demo_updates(duration_s, seed))
    transitions = [
        f"{state} {next(group).true_crack_mm:.1f}"
        for state, group in itertools.groupby(updates, lambda update: update.result.state.state)
    ]
    alarms = dict.fromkeys(alert.alarm for update in updates for alert in update.result.alerts)
    print(f"seed {seed}: {', '.join(transitions[1:])}; alarms {', '.join(alarms)}", flush=True)
    sizes = [
        (size.estimate - true_mm, size.low <= true_mm <= size.high, size.high - size.low)
        for update in updates
        if (true_mm := update.true_crack_mm) > 0 and (size := update.result.state.crack_mm)
    ]
    true_mm_by_seq = {update.result.state.seq: update.true_crack_mm for update in updates}
    labels_by_seq = {
        message.seq: (message.crack.length_mm - true_mm_by_seq[message.seq], message.crack.sd_mm)
        for update in updates
        if (message := update.dic_message) and message.label
    }
    return sizes, list(labels_by_seq.values())


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--duration", type=float, default=60)
    parser.add_argument("--no-labels", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    with patch.object(DicStage, "submit_inspection") if options.no_labels else nullcontext():
        runs = [measure_demo(seed, options.duration) for seed in seeds]
    errors, is_covered, widths = np.concatenate([sizes for sizes, _ in runs]).T
    print(
        f"{len(errors)} sizes: RMS error {compute_rms(errors):.3f} mm, coverage {is_covered.mean():.1%}, "
        f"mean width {widths.mean():.2f} mm"
    )
    if labels := [label for _, run_labels in runs for label in run_labels]:
        errors, sds = np.transpose(labels)
        print(
            f"{len(errors)} labels: RMS error {compute_rms(errors):.3f} mm, "
            f"largest {abs(errors).max():.2f} mm, coverage {np.mean(abs(errors) <= 1.96 * sds):.1%}"
        )


if __name__ == "__main__":
    main()
