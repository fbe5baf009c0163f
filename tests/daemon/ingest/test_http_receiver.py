"""Tests scan ingest over HTTP, and the settings of both network backends."""

import asyncio
import http.client
import json
import socket
import ssl
import subprocess
from contextlib import closing
from unittest.mock import patch

import pytest
from pydantic import ValidationError

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.common.rate_limiter import RateLimiter
from lambwatch.daemon.config import Config
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.preflight import check_rig
from lambwatch.daemon.report.builder import build_report
from support.edge import compute_digest, create_scan_file, run_test_daemon
from support.monitors import FakeClock, create_command_json
from support.mosquitto import find_executable, find_free_port

AUTHORIZATION = {"Authorization": "Bearer edge-token"}


@pytest.fixture
def array(tmp_path):
    (token_path := tmp_path / "token").write_text("edge-token\n")
    return {"backend": "http", "address": f"127.0.0.1:{find_free_port()}", "token_file": token_path}


async def post_scan(array, body, path="/scans", headers=AUTHORIZATION):
    """Return the response's status, its JSON body and its Retry-After header."""

    def send_request():
        connection = http.client.HTTPConnection(array["address"], timeout=60)
        if "cert_file" in array:
            context = ssl.create_default_context(cafile=array["cert_file"])
            connection = http.client.HTTPSConnection(array["address"], timeout=60, context=context)
        with closing(connection):
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            return response.status, json.load(response), response.getheader("retry-after")

    return await asyncio.to_thread(send_request)


async def test_post_scan_concurrent_repeats_and_restart_store_it_once(tmp_path, mosquitto, array):
    payload = create_scan_file(0)
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array) as daemon:
        path = "/scans/2026-03-01T12:00:00+01:00"
        responses = await asyncio.gather(*(post_scan(array, payload, path) for _ in range(4)))
        assert [state["time"] for state in daemon.read_inspections()] == ["2026-03-01T11:00:00.000Z"]
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array) as daemon:
        responses.append(await post_scan(array, payload))
    assert {(status, reply["command_id"]) for status, reply, _ in responses} == {
        (200, compute_digest(payload))
    }
    assert sorted(reply["repeat"] for _, reply, _ in responses) == [False, True, True, True, True]
    assert len(daemon.read_inspections()) == 1


async def test_post_scan_invalid_requests_are_refused_with_their_cause(tmp_path, mosquitto, array):
    array["max_scan_mb"] = 0.001
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array) as daemon:
        for headers in ({}, {"Authorization": "Bearer other"}):
            assert (await post_scan(array, b"x", headers=headers))[0] == 401
        status, reply, _ = await post_scan(array, b"x", "/scan")
        assert (status, "POST request to /scans" in reply["detail"]) == (404, True)
        # An iterator is sent in chunks, with no Content-Length.
        for body in (b"0" * 1001, iter([b"0" * 1001])):
            status, reply, _ = await post_scan(array, body)
            assert (status, "max_scan_mb" in reply["detail"]) == (413, True)
        form_headers = AUTHORIZATION | {"Content-Type": "multipart/form-data; boundary=x"}
        assert (await post_scan(array, b"x", headers=form_headers))[0] == 415
        await daemon.monitor.commands.handle_command(
            create_command_json(SystemClock(), "pause").encode(), origin="local"
        )
        assert (await post_scan(array, b"x"))[0] == 503
    assert daemon.read_inspections() == []


async def test_post_scan_time_in_path_or_query_is_stored(tmp_path, mosquitto, array):
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array) as daemon:
        suffixes = ("/2025-01-06T02:00:00+02:00", "?time=1736121600", "?time=2025-01-06T02:00:00+02:00")
        for index, suffix in enumerate(suffixes):
            assert (await post_scan(array, create_scan_file(index), f"/scans{suffix}"))[0] == 200
    assert [state["time"] for state in daemon.read_inspections()] == 3 * ["2025-01-06T00:00:00.000Z"]


async def test_report_of_dated_backlog_lists_only_the_real_pause(tmp_path, mosquitto, array):
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array):
        for index, hour in enumerate((0, 1, 2, 20)):
            await post_scan(array, create_scan_file(index), f"/scans/2025-01-06T{hour:02}:00:00Z")
    html = build_report(tmp_path / "d", SystemClock().utc())
    assert "or the clock was set forward" not in html
    assert html.count("a pause between inspections") == 1


async def test_post_scan_above_rate_is_refused_with_retry_delay(tmp_path, mosquitto, array):
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array | {"max_scans_per_s": 0.001}) as daemon:
        status, reply, _ = await post_scan(array, b"time,1-4\n0,x\n")
        assert (status, reply["ok"]) == (422, False)
        status, _, retry_delay_s = await post_scan(array, create_scan_file(0))
        assert (status, 0 < int(retry_delay_s) <= 1000) == (429, True)
    assert [state["reason"] for state in daemon.read_inspections()] == [reply["detail"]]


async def test_post_scan_pipeline_exception_rejects_only_that_scan_until_it_succeeds(
    tmp_path, mosquitto, array
):
    process_inspection = Pipeline.process_inspection

    def fail_on_scans(pipeline, record, *arguments):
        if record.scans:
            raise ZeroDivisionError
        return process_inspection(pipeline, record, *arguments)

    async with run_test_daemon(tmp_path / "d", mosquitto, array=array):
        with patch.object(Pipeline, "process_inspection", fail_on_scans):
            status, reply, _ = await post_scan(array, create_scan_file(0))
        assert (status, "ZeroDivisionError" in reply["detail"]) == (422, True)
        assert (await post_scan(array, create_scan_file(1)))[0] == 200
        for is_repeat in (False, True):
            _, reply, _ = await post_scan(array, create_scan_file(0))
            assert (reply["detail"], reply["repeat"]) == ("stored as inspection 4", is_repeat)


async def test_post_scan_with_certificate_is_served_over_tls(tmp_path, mosquitto, array):
    array |= {"cert_file": tmp_path / "cert.pem", "key_file": tmp_path / "key.pem"}
    options = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    options += ["-addext", "subjectAltName=IP:127.0.0.1"]
    command = [find_executable("openssl"), *options, "-out", array["cert_file"], "-keyout", array["key_file"]]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    async with run_test_daemon(tmp_path / "d", mosquitto, array=array):
        assert (await post_scan(array, create_scan_file(0)))[0] == 200


async def test_http_port_in_use_fails_check_and_run(tmp_path, mosquitto, array):
    config = Config(data_dir=tmp_path / "d", array=array, mqtt={"embedded_port": 0})

    async def check_array():
        return next(result for result in await check_rig(config, SystemClock()) if result.name == "array")

    assert (await check_array()).ok
    with socket.create_server(("127.0.0.1", config.array.listen_address.port)):
        assert (await check_array()).ok is False
        with pytest.raises(InputError, match="scans cannot be received at"):
            async with run_test_daemon(tmp_path / "d", mosquitto, array=array):
                pass


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"array": {"backend": "http"}}, "token_file"),
        ({"array": {"backend": "http", "token_file": "t", "address": "edge.example"}}, "unencrypted"),
        ({"frame": {"backend": "export", "file": "f.csv"}}, "inputs.load_kn"),
        ({"programme": {"repeats": 3}}, "one inspection"),
    ],
)
def test_config_invalid_network_array_names_the_cause(sections, message):
    with pytest.raises(ValidationError, match=message):
        Config(data_dir="d", **{"array": {"backend": "mqtt"}} | sections)


def test_take_token_after_burst_allows_only_the_sustained_rate():
    clock = FakeClock()
    limiter = RateLimiter(4, clock)
    clock.now_s += 1000
    assert [limiter.take_token() for _ in range(9)] == [0] * 8 + [0.25]
    clock.now_s += 0.25
    assert [limiter.take_token() for _ in range(2)] == [0, 0.25]
