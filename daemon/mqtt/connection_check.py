"""Checks the configured broker for `lambwatch check`.

The check uses its own client id and no last will, and publishes one message on `replies`, so it affects
neither a running daemon nor the retained messages.
"""

import asyncio
import secrets
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from aiomqtt import MqttError

from lambwatch.daemon.common.check_result import NO_CREDENTIALS, CheckResult
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.mqtt import Address, is_credential_unavailable
from lambwatch.daemon.messages.core import Reply, StatusMessage
from lambwatch.daemon.mqtt.connection import Connection, Connector, RefusedError, describe_connection_error

_CONNECT_TIMEOUT_S = 5.0
_ECHO_TIMEOUT_S = 2.0


async def probe_broker(config: MonitorConfig, is_daemon_running: bool) -> list[CheckResult]:
    """Check reachability, login and ACL. `is_daemon_running` refers to the daemon of `config`."""
    mqtt, address = config.mqtt, config.mqtt.address
    assert address
    if is_credential_unavailable(mqtt.password_file, mqtt.ca_file, mqtt.cert_file, mqtt.key_file):
        return [
            await asyncio.to_thread(_check_reachability, address, None),
            CheckResult("broker login", None, NO_CREDENTIALS),
        ]
    connector = Connector(mqtt, address, f"lambwatchcheck{secrets.token_hex(4)}")
    if not (reachability := await asyncio.to_thread(_check_reachability, address, connector.tls)).ok:
        return [reachability]
    try:
        async with connector(None) as client:
            return [reachability, *await _check_permissions(client, config, is_daemon_running)]
    except MqttError as error:
        return [reachability, CheckResult("broker login", False, str(error))]


def describe_certificate_expiry(certificate: dict[str, Any] | None) -> str:
    """Describe the expiry date of `certificate`, a result of `SSLSocket.getpeercert`."""
    expiry = datetime.fromtimestamp(ssl.cert_time_to_seconds((certificate or {})["notAfter"]), UTC)
    return f"its certificate expires on {expiry:%Y-%m-%d}"


def _check_reachability(address: Address, tls: ssl.SSLContext | None) -> CheckResult:
    try:
        tcp_socket = socket.create_connection((address.host, address.port), timeout=_CONNECT_TIMEOUT_S)
    except OSError as error:
        return CheckResult("broker", False, f"{address} cannot be reached: {error.strerror or error}")
    with tcp_socket:
        if tls is None:
            return CheckResult("broker", True, f"{address} accepts connections")
        try:
            with tls.wrap_socket(tcp_socket, server_hostname=address.host) as tls_socket:
                return CheckResult(
                    "broker",
                    True,
                    f"{address} accepts TLS; {describe_certificate_expiry(tls_socket.getpeercert())}",
                )
        except OSError as error:
            return CheckResult(
                "broker", False, f"TLS with {address} fails: {describe_connection_error(error)}"
            )


async def _check_permissions(
    client: Connection, config: MonitorConfig, is_daemon_running: bool
) -> list[CheckResult]:
    mqtt, prefix = config.mqtt, config.topic_prefix
    header: dict[str, Any] = {"site": config.site, "structure": config.structure, "time": datetime.now(UTC)}
    reply = Reply(
        **header, command_id=None, command=None, ok=True, detail="a test message from `lambwatch check`"
    )
    results = [CheckResult("broker login", True, f"as {mqtt.username}")] if mqtt.username else []
    for name in ("status", "replies", "commands") if mqtt.commands else ("status", "replies"):
        (reason_code,) = await client.subscribe(f"{prefix}/{name}", qos=0)
        if name == "commands" and getattr(reason_code, "value", reason_code) != 0:
            return [*results, CheckResult("broker ACL", False, f"it refuses to send {prefix}/commands")]
    try:
        await client.publish_checked(f"{prefix}/replies", reply.model_dump_json(), qos=1, retain=False)
    except RefusedError as error:
        return [*results, CheckResult("broker ACL", False, f"it {error}")]
    is_echoed, is_online = await _wait_for_echo(client, reply.id)
    # Mosquitto grants any subscription and then sends nothing, and MQTT 3.1.1 acknowledges any message.
    if is_echoed or (client.is_version_5 and not mqtt.commands):
        access = "write and read" if is_echoed else "write"
        results.append(CheckResult("broker ACL", True, f"may {access} under {prefix}/"))
    else:
        consequence = "commands may not arrive" if client.is_version_5 else "it may have been dropped"
        results.append(
            CheckResult(
                "broker ACL", None, f"a message to {prefix}/replies was not received back, so {consequence}"
            )
        )
    if is_online and not is_daemon_running:
        conflict = f"another daemon is online as {prefix}, or was when the broker last stopped"
        results.append(CheckResult("structure", False, f"{conflict}; each needs a unique name"))
    return results


async def _wait_for_echo(client: Connection, reply_id: str) -> tuple[bool, bool]:
    """Return whether the reply was received, and whether the status before it was `online`."""
    is_online = False
    with suppress(TimeoutError):
        async with asyncio.timeout(_ECHO_TIMEOUT_S):
            async for message in client.messages:
                if reply_id.encode() in (payload := bytes(message.payload)):
                    return True, is_online
                if message.topic.value.endswith("/status"):
                    with suppress(ValueError):
                        is_online = StatusMessage.model_validate_json(payload).online
    return False, is_online
