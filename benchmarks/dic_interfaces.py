"""Measures the CPU time and peak resident memory of each interface that measures a crack in images.

    python benchmarks/dic_interfaces.py [--side-px PX] [--images N]

Each interface runs in a new process, so start-up is included. It gets a reference and N simulated images of a
plate with a crack at a hole. The first run after an installation also compiles the kernels.
"""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FIELD_OF_VIEW_MM = 50
CRACK_MM, LOAD_KN = 6.0, 11.0
REFERENCE_NAME = "reference.tif"

# The jobs import their libraries themselves, because a child's peak memory is at least that of its parent.


async def render_images(directory: Path, side_px: int, image_count: int) -> None:
    from PIL import Image

    from lambwatch.simulators import SimulatedCamera, Specimen

    specimen = Specimen(0)
    camera = SimulatedCamera(specimen, shape=(side_px, side_px), mm_per_px=FIELD_OF_VIEW_MM / side_px)
    await camera.connect()
    Image.fromarray((await camera.capture()).pixels).save(directory / REFERENCE_NAME)
    specimen.load_kn, specimen.crack_mm = LOAD_KN, CRACK_MM
    Image.fromarray((await camera.capture()).pixels).save(directory / "0.tif")
    for index in range(1, image_count):
        shutil.copy(directory / "0.tif", directory / f"{index}.tif")


async def run_crack_gauge(directory: Path, side_px: int, image_count: int) -> None:
    from lambwatch.drivers.images import read_image
    from lambwatch.models.dic import CrackGauge

    gauge = CrackGauge(read_image(directory / REFERENCE_NAME), FIELD_OF_VIEW_MM / side_px)
    for index in range(image_count):
        print(f"crack {gauge.measure(read_image(directory / f'{index}.tif')).cracks[0].length_mm:.2f} mm")


async def run_daemon_worker(directory: Path, side_px: int, image_count: int) -> None:
    from lambwatch.daemon.config.dic import DicConfig
    from lambwatch.daemon.imaging.dic_worker_client import DicWorkerClient
    from lambwatch.drivers.camera import Image
    from lambwatch.drivers.images import read_image

    mm_per_px, client = FIELD_OF_VIEW_MM / side_px, DicWorkerClient(DicConfig())
    reference = Image(read_image(directory / REFERENCE_NAME), mm_per_px)
    try:
        for index in range(image_count):
            response = await client.measure_image(
                reference, Image(read_image(directory / f"{index}.tif"), mm_per_px)
            )
            print(f"crack {response.result.crack.length_mm:.2f} mm")
    finally:
        await client.process.close()


JOBS = {job.__name__: job for job in (render_images, run_crack_gauge, run_daemon_worker)}


def report_process(name: str, command: list[str]) -> None:
    """Run `command`, and print its CPU time and the peak memory of it or its largest child."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed with the wait status {status}")
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(
        f"{name:20} {cpu_s:5.1f} s {peak_mb:5.0f} MB   {output.splitlines()[-1].split('; ')[-1]}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side-px", type=int, default=3200)
    parser.add_argument("--images", type=int, default=2)
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        job_name, directory = options.job
        asyncio.run(JOBS[job_name](Path(directory), options.side_px, options.images))
        return
    with tempfile.TemporaryDirectory() as directory:
        job_command = [sys.executable, __file__, *sys.argv[1:], "--job"]
        subprocess.run([*job_command, render_images.__name__, directory], check=True)
        print(f"{options.images} images of {options.side_px**2 / 1e6:.1f} MP with a crack of {CRACK_MM} mm")
        command = [
            str(Path(sys.executable).with_name("lambwatch")),
            "dic",
            f"{directory}/{REFERENCE_NAME}",
            directory,
        ]
        scale = f"--mm-per-px={FIELD_OF_VIEW_MM / options.side_px}"
        report_process("lambwatch dic", [*command, scale, f"--out={directory}/results"])
        report_process("CrackGauge", [*job_command, run_crack_gauge.__name__, directory])
        report_process("daemon's DIC worker", [*job_command, run_daemon_worker.__name__, directory])


if __name__ == "__main__":
    main()
