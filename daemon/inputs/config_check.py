"""Reads each input once, for `lambwatch check`."""

import asyncio

from lambwatch.daemon.common.check_result import NO_CREDENTIALS, CheckResult
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.mqtt import Address, is_credential_unavailable
from lambwatch.daemon.inputs.channel import InputChannel
from lambwatch.daemon.inputs.input_set import InputSet
from lambwatch.daemon.inputs.modbus_source import ModbusPoller
from lambwatch.daemon.mqtt.embedded_broker import LOOPBACK

MESSAGE_TIMEOUT_S = 5.0


async def probe_inputs(config: Config, clock: Clock, is_daemon_running: bool) -> list[CheckResult]:
    """Return one result for each input. Raises `InputError` if an input needs a missing package."""
    modbus_inputs = config.inputs.model_copy(
        update={name: None for name, entry in config.inputs.by_name.items() if entry.topic}
    )
    mqtt_inputs = config.inputs.model_copy(update=dict.fromkeys(modbus_inputs.by_name))
    pollers = InputSet(modbus_inputs, config.mqtt, clock).pollers
    result_lists = await asyncio.gather(
        _probe_topics(InputSet(mqtt_inputs, config.mqtt, clock), config, clock, is_daemon_running),
        *(_probe_endpoint(poller, clock, is_daemon_running) for poller in pollers),
    )
    return [result for results in result_lists for result in results]


async def _probe_endpoint(poller: ModbusPoller, clock: Clock, is_daemon_running: bool) -> list[CheckResult]:
    results: list[CheckResult] = []
    try:
        for channel in poller.channels:
            if is_daemon_running and channel.config.modbus and channel.config.modbus.serial_port:
                results.append(
                    CheckResult(channel.name, None, "not tried, since a daemon is using its serial port")
                )
                continue
            await poller.read_channel(channel)
            error = channel.source_error
            results.append(
                CheckResult(channel.name, False, error) if error else _describe_value(channel, clock)
            )
    finally:
        poller.close()
    return results


async def _probe_topics(
    inputs: InputSet, config: Config, clock: Clock, is_daemon_running: bool
) -> list[CheckResult]:
    mqtt, subscriber = config.mqtt, inputs.subscriber
    if subscriber is None:
        return []
    if is_credential_unavailable(mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file):
        return [CheckResult(name, None, NO_CREDENTIALS) for name in inputs.channels]
    if not (mqtt.address or (is_daemon_running and mqtt.embedded_port)):
        return [
            CheckResult(name, None, "not tried, since it uses the embedded broker")
            for name in inputs.channels
        ]
    timeout_s = min(MESSAGE_TIMEOUT_S, max(channel.config.stale_s for channel in inputs.channels.values()))
    task = asyncio.create_task(subscriber.run(mqtt.address or Address(LOOPBACK, mqtt.embedded_port)))
    await inputs.wait_for_first_samples(timeout_s)
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    results: list[CheckResult] = []
    for name, channel in inputs.channels.items():
        if channel.has_sample:
            results.append(_describe_value(channel, clock))
        elif subscriber.connection_error:
            results.append(CheckResult(name, False, subscriber.connection_error))
        else:
            # A source that publishes less often than the timeout may still be within its `stale_s`.
            is_ok = False if channel.config.stale_s <= timeout_s else None
            cause = f"; {channel.source_error}" if channel.source_error else ""
            results.append(
                CheckResult(
                    name, is_ok, f"no new message on {channel.config.topic} in {timeout_s:g} s{cause}"
                )
            )
    return results


def _describe_value(channel: InputChannel, clock: Clock) -> CheckResult:
    if (value := channel.find_value(clock.monotonic())) is None:
        return CheckResult(channel.name, False, channel.get_problem() or "it has no valid value")
    source = channel.config.modbus.endpoint if channel.config.modbus else channel.config.topic
    return CheckResult(channel.name, True, f"{value:.10g}, from {source}")
