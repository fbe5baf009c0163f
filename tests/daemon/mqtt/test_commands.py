"""Tests of commands that arrive over MQTT."""

import asyncio
import json

import pytest

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.runtime.control_socket import SOCKET_NAME, send_request
from support.monitors import (
    FakeClock,
    create_command_json,
    get_cracked_record,
    read_stored_history,
    run_test_monitor,
)
from support.polling import wait_until

COMMAND_TOPIC = "lambwatch/lab/coupon-1/commands"
MQTT_CONFIG = {
    "commands": ["acknowledge", "shelve", "label", "withdraw", "note", "rebaseline", "pause", "stop"]
}


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def send_command(mosquitto):
    subscriber = mosquitto.subscribe()

    async def send_command(payload, *options):
        reply_count = len(subscriber.get_messages("replies"))
        mosquitto.publish(COMMAND_TOPIC, payload, *options)
        return (await wait_until(lambda: subscriber.get_messages("replies")[reply_count:]))[0]

    send_command.subscriber = subscriber
    return send_command


def record_control_calls(monitor):
    calls = []
    for name in ("pause", "resume", "stop"):

        async def record_call(name=name):
            calls.append(name)

        monitor.commands.register_handler(name, record_call)
    return calls


async def test_command_valid_is_applied_answered_and_recorded(tmp_path, clock, mosquitto, send_command):
    async with run_test_monitor(
        tmp_path / "d", clock, mosquitto, MQTT_CONFIG, alarms={"confirm": 1}
    ) as monitor:
        calls = record_control_calls(monitor)
        await monitor.inspections.process_inspection(get_cracked_record())
        await monitor.publisher.flush(30)
        commands = [
            create_command_json(clock, "acknowledge", by="night shift"),
            create_command_json(clock, "shelve", alarm="crack", hours=2),
            create_command_json(clock, "label", crack_mm=6, sd_mm=0.2),
            create_command_json(clock, "withdraw", label="7"),
            create_command_json(clock, "note", text="new grips, 'Ø 12'"),
            create_command_json(clock, "rebaseline", reason="repaired", sure=True),
            create_command_json(clock, "pause"),
            create_command_json(clock, "stop"),
        ]
        replies = [await send_command(payload) for payload in commands]
        assert [(reply["command_id"], reply["ok"]) for reply in replies] == [
            (json.loads(payload)["id"], True) for payload in commands
        ]
        assert (calls, (await monitor.inspections.process_inspection(get_cracked_record())).state.state) == (
            ["pause", "stop"],
            "learning",
        )
        (alarm,) = send_command.subscriber.get_messages("alarms")[-1]["active"]
        assert alarm["acknowledged"]
        assert alarm["shelved_until"] == "2030-01-01T02:00:00.000Z"
    assert [entry["reply"] for entry in read_stored_history(tmp_path / "d", "commands")] == replies
    assert [entry["action"] for entry in read_stored_history(tmp_path / "d", "actions")] == MQTT_CONFIG[
        "commands"
    ][:6]


async def test_command_retained_repeated_or_expired_has_no_effect(tmp_path, clock, mosquitto, send_command):
    note = create_command_json(clock, "note", text="once")
    mosquitto.publish(COMMAND_TOPIC, create_command_json(clock, "note", text="left there"), "-r")
    async with run_test_monitor(tmp_path / "d", clock, mosquitto, MQTT_CONFIG) as monitor:
        calls = record_control_calls(monitor)
        assert (
            "retained"
            in (await wait_until(lambda: send_command.subscriber.get_messages("replies")))[0]["detail"]
        )
        assert "retained" in (await send_command(create_command_json(clock, "stop"), "-r"))["detail"]
        mosquitto.publish(COMMAND_TOPIC, "", "-r")
        assert (
            "expired"
            in (await send_command(expired := create_command_json(clock, "stop", time_to_live_s=-1)))[
                "detail"
            ]
        )
        assert (
            "an hour ahead"
            in (await send_command(create_command_json(clock, "stop", time_to_live_s=4000)))["detail"]
        )
        assert [(await send_command(note))["repeat"] for _ in range(2)] == [False, True]
    clock.wall_clock_offset_s = -30
    async with run_test_monitor(tmp_path / "d", clock, mosquitto, MQTT_CONFIG) as monitor:
        calls_after_restart = record_control_calls(monitor)
        await monitor.publisher.flush(30)
        assert (await send_command(note))["repeat"]
        assert not (await send_command(expired))["ok"]
    assert calls == calls_after_restart == []
    assert [entry["detail"]["text"] for entry in read_stored_history(tmp_path / "d", "actions")] == ["once"]


async def test_command_not_configured_is_rejected_and_resume_is_local_only(
    tmp_path, clock, mosquitto, send_command
):
    data_directory = tmp_path / ("deep" * 30)
    async with run_test_monitor(data_directory, clock, mosquitto, {"commands": ["pause"]}) as monitor:
        calls = record_control_calls(monitor)
        await monitor.publisher.flush(30)
        assert "own computer" in (await send_command(create_command_json(clock, "resume")))["detail"]
        assert (
            "not among"
            in (await send_command(create_command_json(clock, "rebaseline", reason="x")))["detail"]
        )
        assert (calls, (data_directory / SOCKET_NAME).stat().st_mode & 0o777) == ([], 0o600)
        assert json.loads(
            await asyncio.to_thread(
                send_request, data_directory, create_command_json(clock, "resume").encode()
            )
        )["ok"]
        assert calls == ["resume"]
    assert send_request(data_directory, b"{}") is None


async def test_commands_by_default_are_disabled(tmp_path, clock, mosquitto, send_command):
    async with run_test_monitor(tmp_path / "d", clock, mosquitto) as monitor:
        await monitor.publisher.flush(30)
        mosquitto.publish(COMMAND_TOPIC, create_command_json(clock, "note", text="anyone?"))
        await wait_until(lambda: send_command.subscriber.get_messages("commands"))
        await monitor.inspections.process_inspection(get_cracked_record())
        await wait_until(lambda: send_command.subscriber.get_messages("state"))
    assert (
        read_stored_history(tmp_path / "d", "commands")
        == send_command.subscriber.get_messages("replies")
        == []
    )


async def test_command_invalid_is_explained_and_flood_does_not_block_stop(
    tmp_path, clock, mosquitto, send_command
):
    async with run_test_monitor(tmp_path / "d", clock, mosquitto, MQTT_CONFIG) as monitor:
        await monitor.publisher.flush(30)

        async def reject_stop():
            raise InputError("no frame is armed")

        monitor.commands.register_handler("stop", reject_stop)
        for payload, cause in {
            "stop": "not valid JSON",
            "[" * 5000: "not valid JSON",
            create_command_json(clock, "note", text="x" * 20_000): "16384 bytes",
            '{"command": "stop"}': "stop requires the field 'expires'",
            create_command_json(clock, "label", crack_mm=-1): "crack_mm",
            create_command_json(clock, "label", crack_mm=1, seq=99): "no inspection 99",
            create_command_json(clock, "acknowledge", alarm="crak"): "not an active alarm",
        }.items():
            reply = await send_command(payload)
            assert (reply["ok"], cause in reply["detail"]) == (False, True), reply
        for _ in range(60):
            monitor.publisher.on_command(create_command_json(clock, "note", text="again").encode(), False)
        replies = await wait_until(
            lambda: (
                len(received_replies := send_command.subscriber.get_messages("replies")) == 67
                and received_replies
            )
        )
        assert sum("in a minute" in reply["detail"] for reply in replies) == 2
        assert (await send_command(create_command_json(clock, "stop")))["detail"] == "no frame is armed"
