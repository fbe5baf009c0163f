"""Measures the long-running commands, their pages, and the operator commands that they receive."""

import json
import logging
import secrets
import shutil
import subprocess
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from paho.mqtt import publish
from simulated_fleet import encode_state, encode_status, run_fleet_broker

from interfaces_jobs.stores import write_long_store, write_rig_config
from interfaces_jobs.workspace import SCALES, ResourceUsage, ResultRow, Workspace
from lambwatch.daemon.messages.core import IntervalEstimate
from lambwatch.daemon.store.queries import read_history
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.simulators import Specimen, WaveSimulator
from support.commands import start_lambwatch
from support.mosquitto import find_free_port
from support.polling import wait_until_blocking

type NamedUsages = Iterator[tuple[str, ResourceUsage]]

# The store has evidence of a larger crack, so `label` and `rebaseline` need `--sure`.
_ARGUMENTS_BY_OPERATOR_COMMAND = {
    "acknowledge": "",
    "shelve": "crack",
    "unshelve": "crack",
    "pause": "",
    "resume": "",
    "note": "Regripped",
    "label": "0.5 --sure",
    "withdraw": "LABEL_ID",
    "rebaseline": "--reason Patched --sure",
}
_STORED_PAGES = (
    "/",
    "/now",
    "/charts",
    "/history",
    "/history?axis=inspection&from=5000&to=20000",
    "/baseline",
    "/labels",
    "/alerts",
    "/inspections/8",
    "/inspections?time=2100-01-01",
)
_DASHBOARD_PAGES = (*_STORED_PAGES, "/metrics", "/healthz")
_HTTP_ARRAY_CONFIG = """
data_dir = "data"
mqtt.embedded_port = 0
http.address = "127.0.0.1:{http_port}"
array = {{ backend = "http", address = "127.0.0.1:{scan_port}", token_file = "token" }}
"""
_VIEW_STARTUP_ROW = "view (until it responds)"
_VIEW_INDEXING_ROW = "view (until the whole history is read)"
_UPLOAD_ROW = "POST /scans"
_WARM_UP_UPLOAD_COUNT, _TIMED_UPLOAD_COUNT = 10, 20
_IDLE_INTERVAL_S, _MAX_IDLE_CPU_S = 0.5, 0.015
_FLEET_PAGES = ("/", "/now", "/fleet.json")
_OFFLINE_NOTE_ROW = "note (no daemon)"
_STARTUP_ROW = "run (until /healthz responds)"
_PAGE_MEASUREMENT_S = 0.5


def measure_rows(workspace: Workspace) -> Iterator[ResultRow]:
    """Yield the selected rows. A server starts only if one of its rows is selected."""
    daemon_commands = [
        _OFFLINE_NOTE_ROW,
        _STARTUP_ROW,
        "status",
        "dashboard",
        *_ARGUMENTS_BY_OPERATOR_COMMAND,
    ]
    for measure_server, typical_size, command_names, page_names in (
        (_measure_simulator, "", ["simulate", "stop"], []),
        (
            _measure_daemon,
            "100,000 inspections",
            daemon_commands,
            [f"GET {page}" for page in _DASHBOARD_PAGES],
        ),
        (
            _measure_viewer,
            "100,000 inspections",
            [_VIEW_STARTUP_ROW, _VIEW_INDEXING_ROW],
            [f"view: GET {page}" for page in _STORED_PAGES],
        ),
        (_measure_uploads, "9 x 4,000 samples", [], [_UPLOAD_ROW]),
        (_measure_fleet, "100 structures", ["fleet"], [f"GET {page} (fleet)" for page in _FLEET_PAGES]),
    ):
        if not any(_is_row_selected(workspace, name) for name in (*command_names, *page_names)):
            continue
        usages_by_scale = []
        for scale in SCALES if typical_size else SCALES[:1]:
            with workspace.create_temporary_directory() as directory:
                usages_by_scale.append(dict(measure_server(workspace, directory, scale)))
        for name in usages_by_scale[0]:
            if _is_row_selected(workspace, name):
                yield ResultRow(name, typical_size, *(usages[name] for usages in usages_by_scale))


def _is_row_selected(workspace: Workspace, name: str) -> bool:
    return workspace.is_selected("pages" if " /" in name.partition("(")[0] else "commands", name)


class _ServerProbe:
    """Requests a server's pages and reads its process's resource usage."""

    def __init__(self, pid: int, http_port: int, start_time_s: float) -> None:
        self._process = psutil.Process(pid)
        self._http_port = http_port
        self._start_time_s = start_time_s
        self._opener = build_opener(ProxyHandler({}))

    def send_request(self, request: Request) -> bytes:
        with self._opener.open(request) as response:
            return response.read()

    def fetch_page(self, page: str) -> bytes:
        return self.send_request(Request(f"http://127.0.0.1:{self._http_port}{page}"))

    def is_page_available(self, page: str) -> bool:
        try:
            return bool(self.fetch_page(page))
        except OSError:
            return False

    def get_total_usage(self) -> ResourceUsage:
        """Return the wall and CPU time since the server started, and its current resident memory."""
        cpu_times, resident_mb = self._process.cpu_times(), self._process.memory_info().rss / 1e6
        wall_s = time.perf_counter() - self._start_time_s
        return ResourceUsage(wall_s, cpu_times.user + cpu_times.system, resident_mb)

    def wait_until_idle(self) -> ResourceUsage:
        """Return the total usage at the start of the first interval in which the server is idle."""
        while True:
            usage = self.get_total_usage()
            time.sleep(_IDLE_INTERVAL_S)
            if self.get_total_usage().cpu_s - usage.cpu_s < _MAX_IDLE_CPU_S:
                return usage

    def get_mean_usage(self, initial_usage: ResourceUsage, request_count: int) -> ResourceUsage:
        """Return the usage since `initial_usage`, for each of `request_count` requests."""
        final_usage = self.get_total_usage()
        return ResourceUsage(
            (final_usage.wall_s - initial_usage.wall_s) / request_count,
            (final_usage.cpu_s - initial_usage.cpu_s) / request_count,
            final_usage.peak_mb,
        )

    def measure_page(self, page: str, duration_s: float = _PAGE_MEASUREMENT_S) -> ResourceUsage:
        """Return the mean of the requests in `duration_s`, since CPU time has a resolution of 10 ms."""
        initial_usage, request_count = self.get_total_usage(), 0
        deadline_s = time.perf_counter() + duration_s
        while request_count == 0 or time.perf_counter() < deadline_s:
            self.fetch_page(page)
            request_count += 1
        return self.get_mean_usage(initial_usage, request_count)


@contextmanager
def _run_server(
    workspace: Workspace, command_line: str, directory: Path, http_port: int = 0
) -> Generator[_ServerProbe]:
    start_time_s = time.perf_counter()
    arguments = command_line.split()
    with start_lambwatch(
        *arguments, cwd=directory, env=workspace.environment, stderr=subprocess.DEVNULL
    ) as process:
        yield _ServerProbe(process.pid, http_port, start_time_s)


def _measure_simulator(workspace: Workspace, directory: Path, scale: int) -> NamedUsages:
    with _run_server(workspace, "simulate --write-config rig.toml", directory) as server:
        wait_until_blocking((directory / "rig.toml").exists)
        yield "simulate (until it listens)", server.get_total_usage()
        yield "stop", workspace.measure_fastest_run("stop rig.toml", directory)
        yield "stop --force", workspace.measure_fastest_run("stop rig.toml --force", directory)


def _measure_daemon(workspace: Workspace, directory: Path, scale: int) -> NamedUsages:
    shutil.copytree(workspace.prepare_input(write_long_store, scale) / "data", directory / "data")
    http_port = find_free_port()
    write_rig_config(directory, http_port)
    yield _OFFLINE_NOTE_ROW, workspace.measure_fastest_run("note rig.toml Regripped", directory)
    with _run_server(workspace, "run rig.toml", directory, http_port) as server:
        wait_until_blocking(lambda: server.is_page_available("/healthz"))
        yield _STARTUP_ROW, server.get_total_usage()
        yield "GET /charts (first request)", server.measure_page("/charts", 0)
        server.wait_until_idle()
        for page in _DASHBOARD_PAGES:
            yield f"GET {page}", server.measure_page(page)
        for name in ("status", "dashboard"):
            yield name, workspace.measure_fastest_run(f"{name} rig.toml", directory)
        for name, argument_template in _ARGUMENTS_BY_OPERATOR_COMMAND.items():
            *_, last_label = read_history(directory / "data", "labels")
            arguments = argument_template.replace("LABEL_ID", json.loads(last_label)["id"])
            yield name, workspace.measure_command(f"{name} rig.toml {arguments}", directory)


def _measure_viewer(workspace: Workspace, directory: Path, scale: int) -> NamedUsages:
    """Measure the first request of each page, which no cache can answer."""
    input_directory, http_port = workspace.prepare_input(write_long_store, scale), find_free_port()
    command_line = f"view data --http 127.0.0.1:{http_port}"
    with _run_server(workspace, command_line, input_directory, http_port) as server:
        wait_until_blocking(lambda: server.is_page_available("/style.css"))
        yield _VIEW_STARTUP_ROW, server.get_total_usage()
        yield _VIEW_INDEXING_ROW, server.wait_until_idle()
        for page in _STORED_PAGES:
            yield f"view: GET {page}", server.measure_page(page, 0)


def _measure_uploads(workspace: Workspace, directory: Path, scale: int) -> NamedUsages:
    """Measure an upload, from its receipt until it is classified and stored."""
    http_port, scan_port, token = find_free_port(), find_free_port(), secrets.token_hex()
    (directory / "token").write_text(token)
    (directory / "rig.toml").write_text(_HTTP_ARRAY_CONFIG.format(http_port=http_port, scan_port=scan_port))
    simulator, requests = WaveSimulator(Specimen(), samples=4000 * scale), []
    for _ in range(_WARM_UP_UPLOAD_COUNT + _TIMED_UPLOAD_COUNT):
        write_acellent(directory / "scan.mat", simulator.scan())
        payload, headers = (directory / "scan.mat").read_bytes(), {"Authorization": f"Bearer {token}"}
        requests.append(Request(f"http://127.0.0.1:{scan_port}/scans", payload, headers))
    with _run_server(workspace, "run rig.toml", directory, http_port) as server:
        wait_until_blocking(lambda: server.is_page_available("/now"))
        server.wait_until_idle()
        for request in requests[:_WARM_UP_UPLOAD_COUNT]:
            server.send_request(request)
        initial_usage = server.wait_until_idle()
        for request in requests[_WARM_UP_UPLOAD_COUNT:]:
            server.send_request(request)
        yield _UPLOAD_ROW, server.get_mean_usage(initial_usage, _TIMED_UPLOAD_COUNT)


def _measure_fleet(workspace: Workspace, directory: Path, scale: int) -> NamedUsages:
    messages = []
    for index in range(100 * scale):
        crack_mm = IntervalEstimate(estimate=index % 9, low=0, high=10)
        for topic, payload in (encode_status(index), encode_state(index, "warning", index, crack_mm)):
            messages.append({"topic": topic, "payload": payload, "qos": 1, "retain": True})
    # paho logs its own clean disconnection as an error.
    logging.getLogger("paho").setLevel("CRITICAL")
    with run_fleet_broker(directory) as broker:
        publish.multiple(messages, "127.0.0.1", broker.port)
        command_line, http_port = f"fleet --broker {broker.address}", find_free_port()
        yield "fleet --once", workspace.measure_fastest_run(f"{command_line} --once", directory)
        command_line += f" --http 127.0.0.1:{http_port}"
        with _run_server(workspace, command_line, directory, http_port) as server:
            wait_until_blocking(lambda: server.is_page_available("/now"))
            for page in _FLEET_PAGES:
                yield f"GET {page} (fleet)", server.measure_page(page)
