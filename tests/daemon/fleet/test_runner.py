"""Tests of `lambwatch fleet` and its subscriber against Mosquitto."""

import asyncio
import getpass
import subprocess

import pytest

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config.mqtt import MqttConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.fleet.registry import FleetRegistry
from lambwatch.daemon.fleet.runner import _ChangePrinter
from lambwatch.daemon.fleet.subscriber import FleetSubscriber
from support.commands import run_lambwatch, run_lambwatch_json
from support.fleets import build_messages, build_mixed_fleet_messages
from support.monitors import FakeClock, get_cracked_record, get_undamaged_record, run_test_monitor
from support.mosquitto import Mosquitto, find_executable
from support.polling import wait_until


def test_fleet_once_prints_ranking_with_names_as_text(mosquitto):
    for topic, payload in [*build_mixed_fleet_messages(), ("lambwatch/lab/wing-4/forecast", "no JSON")]:
        mosquitto.publish(topic, payload, "-r")
    result = run_lambwatch("fleet", "--broker", mosquitto.address, "--once")
    lines = result.stdout.splitlines()
    assert lines[:2] == [
        "2 cracked, 0 safety alarm, 1 silent, 1 sensor fault, 1 unknown, 1 healthy",
        "Messages that could not be read: 1.",
    ]
    names = ["<script>", "=1-1", "pier-2", "deck-7", "mast-1", "wing-4"]
    assert [line.split()[0] for line in lines[3:]] == [f"lab/{name}" for name in names]
    assert lines[3].endswith("[red] [2J")


def test_fleet_expect_lists_daemon_that_never_connected(mosquitto):
    options = ["fleet", "--broker", mosquitto.address, "--once", "--expect"]
    (status,) = run_lambwatch_json(*options, "lab/pier-3")
    assert (status["structure"], status["condition"]) == ("pier-3", "unknown")
    for invalid_options in (["pier-3"], ["lab/pier-3", "--site", "bay"]):
        result = run_lambwatch(*options, *invalid_options)
        assert (result.returncode, result.stderr[:19]) == (2, "lambwatch: --expect")


async def test_subscriber_tracks_daemon_through_outage(mosquitto, tmp_path):
    clock = FakeClock()
    registry = FleetRegistry(clock, 100)
    subscriber_task = asyncio.create_task(
        FleetSubscriber(MqttConfig(broker=mosquitto.address), registry).run()
    )

    def wait_for_condition(condition):
        return wait_until(lambda: [status.condition for status in registry.get_ranking()] == [condition])

    try:
        async with run_test_monitor(tmp_path / "d", clock, mosquitto) as monitor:
            await monitor.inspections.process_inspection(get_undamaged_record())
            await wait_for_condition("healthy")
            mosquitto.stop()
            await wait_for_condition("unknown")
            assert "The broker is unreachable" in registry.get_warnings()[0]
            await asyncio.to_thread(mosquitto.start)
            await wait_for_condition("healthy")
            await monitor.inspections.process_inspection(get_cracked_record())
            await wait_for_condition("cracked")
        await wait_until(lambda: "silent: its daemon is offline" in registry.get_ranking()[0].notes)
    finally:
        subscriber_task.cancel()
        await asyncio.wait([subscriber_task])


@pytest.fixture
def secure_broker(tmp_path):
    broker, certificate, key = Mosquitto(tmp_path), tmp_path / "ca.pem", tmp_path / "key"
    openssl_arguments = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker -addext"
    )
    file_arguments = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(
        [find_executable("openssl"), *openssl_arguments.split(), *file_arguments],
        check=True,
        capture_output=True,
    )
    (tmp_path / "password").write_text("right\n")
    (tmp_path / "users").write_text("viewer:right\n")
    subprocess.run(
        [find_executable("mosquitto_passwd"), "-U", tmp_path / "users"], check=True, capture_output=True
    )
    broker.config.write_text(
        f"listener {broker.port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n"
        f"password_file {tmp_path / 'users'}\nuser {getpass.getuser()}\n"
    )
    broker.start()
    yield broker
    broker.stop()


def test_fleet_over_tls_logs_in_or_reports_refusal(secure_broker, tmp_path):
    certificate, password = tmp_path / "ca.pem", tmp_path / "password"
    for message in build_mixed_fleet_messages()[:2]:
        secure_broker.publish(*message, "-r", "--cafile", certificate, "-u", "viewer", "-P", "right")
    login_options = ["--username", "viewer", "--password-file", password, "--ca-file", certificate]
    (status,) = run_lambwatch_json("fleet", "--broker", secure_broker.address, "--once", *login_options)
    assert (status["structure"], status["condition"], status["crack_mm"]["estimate"]) == (
        "wing-4",
        "healthy",
        0.1,
    )

    password.write_text("wrong\n")
    for tls_options, expected_error in [
        ({"ca_file": certificate}, "Not authorized"),
        ({"tls": True}, "the CA file must"),
    ]:
        config = MqttConfig(
            broker=secure_broker.address, username="viewer", password_file=password, **tls_options
        )
        with pytest.raises(InputError, match=expected_error):
            asyncio.run(FleetSubscriber(config, FleetRegistry(SystemClock(), 100)).run())


def test_print_changes_cracked_structure_going_offline_is_printed(capsys):
    registry = FleetRegistry(SystemClock(), 3600)
    printer = _ChangePrinter(registry, as_json=False)
    for is_online in (True, True, False):
        for topic, payload in build_messages("tank-3", "detected", online=is_online):
            registry.handle_message(topic, payload.encode() if isinstance(payload, str) else payload)
        printer.print_changes()
    assert ["offline" in line for line in capsys.readouterr().out.splitlines()] == [False, True]
