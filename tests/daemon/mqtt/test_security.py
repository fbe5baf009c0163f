"""Tests of TLS, login and ACLs, with the example Mosquitto config and generated credentials."""

import getpass
import json
import socket
import subprocess
from pathlib import Path

import pytest
from pydantic import ValidationError

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.mqtt import MqttConfig
from lambwatch.daemon.config.web import HttpConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.mqtt.connection_check import probe_broker
from lambwatch.daemon.web.config_check import probe_dashboard
from lambwatch.drivers.errors import FormatError
from support.monitors import (
    FakeClock,
    advance_clock,
    create_command_json,
    read_stored_history,
    run_test_monitor,
)
from support.mosquitto import Mosquitto, find_executable, find_free_port
from support.polling import wait_until

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples" / "mosquitto"
PASSWORD = "s3cret pass-word"
TOPIC_PREFIX = "lambwatch/lab/coupon-1"


@pytest.fixture(scope="module")
def key_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    openssl_command = [
        find_executable("openssl"),
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
    ]
    signing_options = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, options in {
        "ca": ["-addext", "keyUsage=keyCertSign"],
        "other": [],
        "broker": [*signing_options, "-addext", "subjectAltName=IP:127.0.0.1"],
        "coupon-1": signing_options,
    }.items():
        file_options = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            [*openssl_command, *file_options, *options], cwd=directory, check=True, capture_output=True
        )
    (directory / "passwords").write_text(
        "".join(f"{user}:{PASSWORD}\n" for user in ("coupon-1", "operator", "viewer"))
    )
    subprocess.run(
        [find_executable("mosquitto_passwd"), "-U", directory / "passwords"], check=True, capture_output=True
    )
    (directory / "lambwatch.acl").write_text((EXAMPLE_DIRECTORY / "lambwatch.acl").read_text())
    (directory / "password").write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    return directory


@pytest.fixture
def broker(request, key_directory, tmp_path):
    broker, text = Mosquitto(tmp_path), (EXAMPLE_DIRECTORY / "lambwatch.conf").read_text()
    text = text.replace("8883", f"{broker.port} 127.0.0.1").replace(
        "/etc/mosquitto/lambwatch", str(key_directory)
    )
    if getattr(request, "param", None) == "certificates":
        text = text.replace("#require", "require").replace("#use_", "use_")
    broker.config.write_text(f"{text}user {getpass.getuser()}\npersistence_location {tmp_path}/\n")
    broker.start()
    yield broker
    broker.stop()


def build_login(key_directory, **overrides):
    return {
        "username": "coupon-1",
        "password_file": key_directory / "password",
        "ca_file": key_directory / "ca.pem",
    } | overrides


def run_client(name, broker, key_directory, user, *options):
    connection_options = [
        "-h",
        "127.0.0.1",
        "-p",
        str(broker.port),
        "-V",
        "5",
        "-q",
        "1",
        "--cafile",
        key_directory / "ca.pem",
    ]
    login_options = ["-u", user, "-P", PASSWORD] if user else []
    result = subprocess.run(
        [find_executable(name), *connection_options, *login_options, *options],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    return result.stdout + result.stderr


async def test_example_acl_limits_each_user_and_password_is_not_stored(
    tmp_path, broker, key_directory, monkeypatch, caplog
):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(key_directory))
    clock, mqtt = (
        FakeClock(),
        build_login(key_directory, password_file="$CREDENTIALS_DIRECTORY/password", commands=["note"]),
    )

    def publish_note(user, topic, text):
        return run_client(
            "mosquitto_pub",
            broker,
            key_directory,
            user,
            "-t",
            topic,
            "-m",
            create_command_json(clock, "note", text=text),
        )

    async with run_test_monitor(tmp_path / "d", clock, broker, mqtt) as monitor:
        assert await monitor.publisher.flush(30)
        for user, topic in [
            (None, f"{TOPIC_PREFIX}/commands"),
            ("viewer", f"{TOPIC_PREFIX}/commands"),
            ("operator", f"{TOPIC_PREFIX}/state"),
            ("coupon-1", "lambwatch/lab/coupon-2/state"),
        ]:
            assert "not authorized" in publish_note(user, topic, "refused").lower()
        assert publish_note("operator", f"{TOPIC_PREFIX}/commands", "allowed") == ""
        (action,) = await wait_until(lambda: read_stored_history(tmp_path / "d", "actions"))
        assert action["detail"]["text"] == "allowed"
        assert json.loads(
            run_client(
                "mosquitto_sub", broker, key_directory, "viewer", "-t", f"{TOPIC_PREFIX}/status", "-C", "1"
            )
        )["online"]
    assert PASSWORD not in caplog.text
    assert not any(PASSWORD.encode() in file.read_bytes() for file in (tmp_path / "d").iterdir())


@pytest.mark.parametrize("broker", ["certificates"], indirect=True)
async def test_publisher_with_client_certificate_connects(tmp_path, broker, key_directory):
    mqtt = {
        "ca_file": key_directory / "ca.pem",
        "cert_file": key_directory / "coupon-1.pem",
        "key_file": key_directory / "coupon-1.key",
    }
    async with run_test_monitor(tmp_path / "d", FakeClock(), broker, mqtt) as monitor:
        assert await monitor.publisher.flush(60), monitor.publisher.trouble
        assert monitor.publisher.is_connected
        assert monitor.publisher.delivery_error is None
        assert not monitor.store.outbox.has_undelivered_alerts


@pytest.mark.parametrize("misconfiguration", ["authority", "name", "password", "plain", "acl"])
async def test_publisher_untrusted_or_refusing_broker_queues_alerts_and_logs_cause(
    tmp_path, broker, key_directory, caplog, misconfiguration
):
    (tmp_path / "password").write_text("another")
    overrides, cause = {
        "authority": ({"ca_file": key_directory / "other.pem"}, "the CA file must hold the authority"),
        "name": ({"broker": f"localhost:{broker.port}"}, "name the broker as its certificate does"),
        "password": ({"password_file": tmp_path / "password"}, "Not authorized; check the user name"),
        "plain": ({"ca_file": None}, "it may require TLS"),
        "acl": ({"username": "viewer"}, "alerts: Not authorized"),
    }[misconfiguration]
    async with run_test_monitor(
        tmp_path / "d", clock := FakeClock(), broker, build_login(key_directory, **overrides)
    ) as monitor:
        for problem in ("unplugged", None):
            monitor.status.report_instrument_health("camera", problem)
        await monitor.inspections.wait_until_idle()
        await wait_until(lambda: cause in caplog.text)
        assert not monitor.status.active_alarms
        await advance_clock(monitor, clock, 0)
        await advance_clock(monitor, clock, 61)
        assert [alarm.alarm for alarm in monitor.status.active_alarms] == ["equipment:broker"]
    assert monitor.store.outbox.has_undelivered_alerts
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.slow
async def test_broker_alarm_activates_after_delay_and_clears(tmp_path, mosquitto):
    async with run_test_monitor(tmp_path / "d", clock := FakeClock(), mosquitto) as monitor:
        mosquitto.stop()
        await wait_until(lambda: monitor.publisher.delivery_error)
        for seconds, alarm_count in [(0, 0), (59, 0), (2, 1)]:
            await advance_clock(monitor, clock, seconds)
            assert len(monitor.status.active_alarms) == alarm_count
        mosquitto.start()
        await wait_until(lambda: not monitor.publisher.delivery_error)
        await advance_clock(monitor, clock, 1)
        assert not monitor.status.active_alarms


def build_config(broker, key_directory, /, **overrides):
    return MonitorConfig(
        mqtt=MqttConfig(**{"broker": broker.address} | build_login(key_directory, **overrides))
    )


async def test_probe_broker_passes_without_affecting_daemon_or_retained_messages(
    tmp_path, broker, key_directory, caplog
):
    def read_retained():
        return run_client(
            "mosquitto_sub", broker, key_directory, "viewer", "-t", "#", "-v", "--retained-only", "-W", "1"
        )

    config = build_config(broker, key_directory, commands=["note"])
    async with run_test_monitor(tmp_path / "d", FakeClock(), broker, build_login(key_directory)) as monitor:
        assert await monitor.publisher.flush(30)
        retained_before = read_retained()
        results = await probe_broker(config, is_daemon_running=True)
        assert [(result.name, result.ok) for result in results] == [
            ("broker", True),
            ("broker login", True),
            ("broker ACL", True),
        ]
        assert "expires on 20" in results[0].detail
        # For a config with another data directory, the running daemon is a name conflict.
        *_, conflict = await probe_broker(config, is_daemon_running=False)
        assert (conflict.name, conflict.ok) == ("structure", False)
        assert '"online":true' in retained_before
        assert read_retained() == retained_before
    assert "no broker" not in caplog.text
    assert all(result.ok for result in await probe_broker(config, is_daemon_running=False))


async def test_probe_broker_misconfiguration_reports_cause(tmp_path, broker, key_directory, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    (tmp_path / "password").write_text("another")
    for overrides, name, ok, cause in [
        ({"broker": f"127.0.0.1:{find_free_port()}"}, "broker", False, "cannot be reached"),
        ({"ca_file": key_directory / "other.pem"}, "broker", False, "the CA file must hold"),
        ({"broker": f"localhost:{broker.port}"}, "broker", False, "not valid for 'localhost'"),
        ({"ca_file": None}, "broker login", False, "it may require TLS"),
        ({"password_file": tmp_path / "password"}, "broker login", False, "check the user name"),
        ({"password_file": "$CREDENTIALS_DIRECTORY/x"}, "broker login", None, "not tried"),
        ({"username": "viewer"}, "broker ACL", False, "refuses lambwatch/lab/coupon-1/replies"),
        ({"username": "viewer", "protocol": "3.1.1"}, "broker ACL", None, "may have been dropped"),
    ]:
        *_, last_result = await probe_broker(
            build_config(broker, key_directory, **overrides), is_daemon_running=False
        )
        assert (last_result.name, last_result.ok) == (name, ok)
        assert cause in last_result.detail


def test_probe_dashboard_checks_secrets_and_address(tmp_path, key_directory, monkeypatch):
    def run_probe(is_daemon_running=False, **overrides):
        file_options = {"password_file": "password", "cert_file": "broker.pem", "key_file": "broker.key"}
        config = HttpConfig(**{key: key_directory / name for key, name in file_options.items()} | overrides)
        return probe_dashboard(config, is_daemon_running)

    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    (result,) = run_probe()
    assert result.ok
    assert "it has a password; its certificate expires on 20" in result.detail
    assert run_probe(key_file="$CREDENTIALS_DIRECTORY/key")[0].ok is None
    assert probe_dashboard(HttpConfig(), False) == run_probe(enabled=False, key_file="nowhere") == []
    expired_options = [
        "x509",
        "-in",
        key_directory / "other.pem",
        "-key",
        key_directory / "other.key",
        "-days",
        "-1",
    ]
    subprocess.run(
        [find_executable("openssl"), *expired_options, "-out", tmp_path / "old.pem"],
        check=True,
        capture_output=True,
    )
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        assert run_probe(is_daemon_running=True, address=address)[0].ok
        for overrides, cause in [
            ({"address": address}, "cannot be served"),
            ({"password_file": key_directory / "passwords"}, "http.password_file must hold"),
            ({"key_file": key_directory / "lost.key"}, "lost.key: no such file"),
            ({"key_file": key_directory / "other.key"}, "http.key_file cannot be used"),
            ({"cert_file": tmp_path / "old.pem", "key_file": key_directory / "other.key"}, "has expired"),
        ]:
            with pytest.raises((InputError, FormatError), match=cause):
                run_probe(**overrides)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"password_file": "$CREDENTIALS_DIRECTORY/x"}, "LoadCredential"),
        ({"ca_file": "nowhere.pem"}, "mqtt.ca_file cannot be used"),
        ({"cert_file": __file__}, "mqtt.cert_file cannot be used"),
    ],
)
async def test_daemon_unusable_secret_fails_at_start_with_cause(
    tmp_path, broker, key_directory, overrides, cause
):
    with pytest.raises(InputError, match=cause):
        async with run_test_monitor(
            tmp_path / "d", FakeClock(), broker, build_login(key_directory, **overrides)
        ):
            pass


def test_mqtt_config_remote_password_defaults_to_tls():
    secret = {"username": "u", "password_file": "p"}
    assert str(MqttConfig(broker="broker.example", **secret).address) == "broker.example:8883"
    assert MqttConfig(broker="broker.example:1883", **secret).uses_tls
    assert not MqttConfig(broker="broker.example", tls=False, **secret).uses_tls
    assert not MqttConfig(broker="127.0.0.1", **secret).uses_tls


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"commands": ["stop"]}, "only with a broker"),
        ({"broker": "b", "commands": ["resume"]}, "can start motion"),
        ({"broker": "b", "commands": ["stop"], "protocol": "3.1.1"}, "need protocol"),
        ({"broker": "u:hunter2@b"}, "a login goes in"),
    ],
)
def test_mqtt_config_unsafe_setting_is_rejected(section, cause):
    with pytest.raises(ValidationError) as error_info:
        MqttConfig(**section)
    assert cause in error_info.value.errors()[0]["msg"]
    assert "hunter2" not in error_info.value.errors()[0]["msg"]
