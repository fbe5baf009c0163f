"""Measures the lag and CPU use of `lambwatch fleet` when each simulated structure sends one state a second.

    python benchmarks/fleet.py [--structures 1000] [--seconds 20]

The command runs against Mosquitto on loopback, and its page is fetched once a second. In the last second
every structure becomes critical; the lag is the time until the page's data shows them all. The reference is a
minimal aiomqtt subscriber that only decodes the JSON.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psutil
from paho.mqtt.client import CallbackAPIVersion, Client
from simulated_fleet import encode_state, encode_status, run_fleet_broker

from lambwatch.daemon.messages.core import IntervalEstimate
from support.commands import LAMBWATCH_EXECUTABLE, start_lambwatch
from support.mosquitto import find_free_port, is_listening
from support.polling import wait_until_blocking

REFERENCE_SUBSCRIBER_SOURCE = """
import aiomqtt, asyncio, json, sys
async def main():
    async with aiomqtt.Client("127.0.0.1", int(sys.argv[1])) as client:
        await client.subscribe("lambwatch/#")
        print(flush=True)
        async for message in client.messages:
            json.loads(message.payload)
asyncio.run(main())
"""
TICKS_PER_S = 10
HTTP_OPENER = build_opener(ProxyHandler({}))


def get_cpu_time_s(process: subprocess.Popen) -> float:
    cpu_times = psutil.Process(process.pid).cpu_times()
    return cpu_times.user + cpu_times.system


def count_critical_structures(http_port: int) -> int:
    with HTTP_OPENER.open(f"http://127.0.0.1:{http_port}/fleet.json") as response:
        return sum(structure["level"] == "critical" for structure in json.load(response)["structures"])


def publish_states(client: Client, structure_count: int, duration_s: int, http_port: int) -> float:
    """Publish the states, spread evenly over each second. Return the monotonic time of the last one."""
    start_time_s = last_publish_time_s = time.monotonic()
    for tick in range(duration_s * TICKS_PER_S):
        seq = tick // TICKS_PER_S + 1
        state = "critical" if seq == duration_s else "healthy"
        crack_mm = IntervalEstimate(estimate=seq / 100, low=0, high=1)
        for structure_index in range(tick % TICKS_PER_S, structure_count, TICKS_PER_S):
            client.publish(*encode_state(structure_index, state, seq, crack_mm), retain=True)
        last_publish_time_s = time.monotonic()
        if tick % TICKS_PER_S == 0:
            HTTP_OPENER.open(f"http://127.0.0.1:{http_port}/now").close()
        time.sleep(max(start_time_s + tick / TICKS_PER_S - time.monotonic(), 0))
    return last_publish_time_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--structures", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=20)
    options = parser.parse_args()
    structure_count, http_port = options.structures, find_free_port()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(run_fleet_broker(directory))
        fleet_arguments = ["fleet", "--broker", broker.address]
        fleet_process = stack.enter_context(
            start_lambwatch(*fleet_arguments, "--http", f"127.0.0.1:{http_port}", stderr=subprocess.DEVNULL)
        )
        reference_command = [sys.executable, "-c", REFERENCE_SUBSCRIBER_SOURCE, str(broker.port)]
        reference_process = stack.enter_context(subprocess.Popen(reference_command, stdout=subprocess.PIPE))
        stack.callback(reference_process.kill)
        # It prints a line once it has subscribed.
        reference_process.stdout.readline()
        wait_until_blocking(lambda: is_listening(http_port))
        client = Client(CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        stack.callback(client.loop_stop)
        for structure_index in range(structure_count):
            client.publish(*encode_status(structure_index), retain=True)

        initial_fleet_cpu_s = get_cpu_time_s(fleet_process)
        initial_reference_cpu_s = get_cpu_time_s(reference_process)
        start_time_s = time.monotonic()
        last_publish_time_s = publish_states(client, structure_count, options.seconds, http_port)
        wait_until_blocking(lambda: count_critical_structures(http_port) == structure_count)
        end_time_s = time.monotonic()
        fleet_cpu_s = get_cpu_time_s(fleet_process) - initial_fleet_cpu_s
        reference_cpu_s = get_cpu_time_s(reference_process) - initial_reference_cpu_s
        memory_mb = psutil.Process(fleet_process.pid).memory_info().rss / 1e6
        snapshot_command = [LAMBWATCH_EXECUTABLE, *fleet_arguments, "--once", "--json"]
        retained_count = subprocess.check_output(snapshot_command).count(b"critical")

    elapsed_s = end_time_s - start_time_s
    print(
        f"{structure_count * options.seconds:,} states from {structure_count:,} simulated structures "
        f"in {last_publish_time_s - start_time_s:.1f} s"
    )
    print(f"lag until the page shows all as critical: {end_time_s - last_publish_time_s:.2f} s")
    print(f"fleet, including its page: {fleet_cpu_s / elapsed_s:.0%} of a core, {memory_mb:.0f} MB")
    print(
        f"reference subscriber: {reference_cpu_s / elapsed_s:.0%} of a core; "
        f"fleet / reference = {fleet_cpu_s / reference_cpu_s:.2f}"
    )
    print(f"critical states that a later `fleet --once` read from retained messages: {retained_count:,}")


if __name__ == "__main__":
    main()
