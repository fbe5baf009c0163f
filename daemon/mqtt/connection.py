"""Broker connections: TLS, login, and a client that detects refused messages."""

import asyncio
import logging
import re
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, overload

from aiomqtt import Client, MqttCodeError, MqttError, ProtocolVersion, Will
from paho.mqtt.client import MQTT_ERR_SUCCESS, MQTTv5
from paho.mqtt.reasoncodes import ReasonCode

from lambwatch.daemon.config.credentials import load_certificate, read_password
from lambwatch.daemon.config.mqtt import Address, MqttConfig, resolve_credential_path
from lambwatch.daemon.errors import InputError

log = logging.getLogger(__name__)

_MIN_TIMEOUT_S, _MAX_TIMEOUT_S = 5, 30
_MAX_QUEUED_MESSAGES = 100
_DEFAULT_RECEIVE_MAXIMUM = 65_535
# A broker that uses Nagle's algorithm, as Mosquitto does by default, holds back its second PUBACK until TCP
# has acknowledged the first. That takes 40 ms without this option, which only Linux has.
_TCP_QUICKACK: int | None = getattr(socket, "TCP_QUICKACK", None)
# By OpenSSL's X509_V_ERR_* code.
_CERTIFICATE_ADVICE = {
    9: "set this computer's clock",
    10: "renew it, or set this computer's clock",
    **dict.fromkeys((62, 64), "name the broker as its certificate does"),
}
_UNTRUSTED_ADVICE = "the CA file must hold the authority that signed the broker's certificate"
_PLAIN_TEXT_REASONS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
_NO_TLS_DESCRIPTION = (
    "the port does not answer with TLS, which is the default for a password. Name the broker's TLS port "
    "or, to send the password unencrypted, set `tls = false` in [mqtt]"
)
# By MQTT 5 reason code, to which paho also converts the return codes of 3.1.1.
_UNSUPPORTED_VERSION_CODE = 132
_LOGIN_ADVICE = {
    _UNSUPPORTED_VERSION_CODE: "check mqtt.protocol; commands need a broker that supports MQTT 5",
    134: "check the user name and the password",
    135: (
        "check the user name and the password or, on another daemon's embedded broker, "
        "that site and structure differ from those of every other daemon"
    ),
}
# paho logs every failed attempt during an outage, whereas the callers log the outage once.
_PAHO_LOG = logging.getLogger("paho.lambwatch")
_PAHO_LOG.addFilter(lambda record: bool(record.exc_info))


class RefusedError(MqttError):
    """The broker acknowledged a message with a failure reason code."""


class OutgoingMessage(NamedTuple):
    topic: str
    payload: str | bytes
    qos: int = 0
    retain: bool = False


class Connection(Client):
    """An aiomqtt client that checks the reason code of each acknowledgement.

    aiomqtt treats any acknowledgement as success, so a wrong ACL would lose alerts undetected.
    """

    _acknowledgements: Mapping[int, asyncio.Future[ReasonCode]] = {}

    max_in_flight = 1
    """The number of messages that may await their acknowledgement together."""

    fall_back: Callable[[], None] | None = None
    """Initializes the client again for MQTT 3.1.1. It is called if the broker refuses version 5."""

    @property
    def is_version_5(self) -> bool:
        """Whether the connection uses MQTT 5."""
        return self._client.protocol == MQTTv5

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except MqttError as error:
            is_version_refused = isinstance(error, MqttCodeError) and error.rc == _UNSUPPORTED_VERSION_CODE
            if not (is_version_refused and self.fall_back and self.is_version_5):
                raise MqttError(describe_connection_error(error)) from None
        self._client.on_disconnect = None
        self.fall_back()
        return await self.__aenter__()

    async def publish_checked(self, topic: str, payload: str | bytes, *, qos: int, retain: bool) -> None:
        """Publish, and raise `RefusedError` if the broker refuses. Calls must not overlap."""
        if refusal := (await self.publish_messages([OutgoingMessage(topic, payload, qos, retain)]))[0]:
            raise refusal

    async def publish_messages(self, messages: Sequence[OutgoingMessage]) -> list[RefusedError | None]:
        """Publish `messages` with one write, and return each one's refusal, if any. Calls must not overlap.

        It waits only for those with QoS 1, of which there must be at most `max_in_flight`.
        """
        packets, previous_length = self._client._out_packet, len(self._client._out_packet)
        message_ids = []
        for message in messages:
            info = self._client.publish(*message)
            if info.rc != MQTT_ERR_SUCCESS:
                raise MqttCodeError(info.rc, "Could not publish message")
            message_ids.append(info.mid)
        # Merge the packets: paho would make a system call for each, and at QoS 0 a synthetic acknowledgement.
        new_packets = [packets.pop() for _ in range(len(packets) - previous_length)][::-1]
        if new_packets:
            merged_bytes = b"".join(packet["packet"] for packet in new_packets)
            packets.append(new_packets[0] | {"packet": merged_bytes, "to_process": len(merged_bytes)})
        self._acknowledgements = acknowledgements = {
            message_id: self._loop.create_future()
            for message_id, message in zip(message_ids, messages, strict=True)
            if message.qos
        }
        refusals = {}
        for message_id, message in zip(message_ids, messages, strict=True):
            if future := acknowledgements.get(message_id):
                reason_code = future.result() if future.done() else await self._wait_for(future, None)
                if reason_code.is_failure:
                    refusals[message_id] = RefusedError(f"refuses {message.topic}: {reason_code}")
        return [refusals.get(message_id) for message_id in message_ids]

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None
    ) -> None:
        if _TCP_QUICKACK:
            self.max_in_flight = getattr(properties, "ReceiveMaximum", _DEFAULT_RECEIVE_MAXIMUM)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """Write first, and poll the socket only if it is full, which saves several system calls."""
        wait_until_writable = partial(super()._on_socket_register_write, client, userdata, sock)

        def write_packets() -> None:
            try:
                client.loop_write()
                # Linux may clear the option at each write.
                if _TCP_QUICKACK and len(self._acknowledgements) > 1 and client.socket() is sock:
                    sock.setsockopt(socket.IPPROTO_TCP, _TCP_QUICKACK, 1)
            except Exception as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)
            if client.want_write() and client.socket() is sock:
                wait_until_writable()

        # Until then, paho calls this from the thread that connects.
        if self._connected.done():
            self._loop.call_soon(write_packets)
        else:
            wait_until_writable()

    def _on_disconnect(self, *arguments: Any, **keyword_arguments: Any) -> None:
        """Fail a pending connection attempt at once; aiomqtt would wait and report a timeout."""
        if not self._connected.done():
            reason = "it closed the connection; it may require TLS, a client certificate or another protocol"
            self._connected.set_exception(MqttError(reason))
        super()._on_disconnect(*arguments, **keyword_arguments)

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any) -> None:
        if (acknowledgement := self._acknowledgements.get(mid)) and not acknowledgement.done():
            acknowledgement.set_result(reason_code)
        super()._on_publish(client, userdata, mid, reason_code, properties)


class _TlsSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        """Close the socket if the handshake fails, because paho leaves it open."""
        try:
            super().do_handshake(block)
        except OSError as error:
            self.close()
            # A broker without TLS closes the connection, or answers in plain text.
            if isinstance(error, ssl.SSLEOFError | ConnectionResetError) or (
                isinstance(error, ssl.SSLError) and error.reason in _PLAIN_TEXT_REASONS
            ):
                raise ConnectionError(_NO_TLS_DESCRIPTION) from error
            raise


class Connector:
    """A connection factory. It reads the secrets once, and no other object holds them."""

    def __init__(self, config: MqttConfig, address: Address, identifier: str) -> None:
        self.address, self._config, self._identifier = address, config, identifier
        self._password = (
            read_password(resolve_credential_path(config.password_file)) if config.password_file else None
        )
        self.tls = _create_tls_context(config) if config.uses_tls else None
        self._has_logged_fallback = False

    @overload
    def __call__(self, will: Will | None) -> Connection: ...

    @overload
    def __call__[T: Connection](self, will: Will | None, connection_class: type[T]) -> T: ...

    def __call__(self, will: Will | None, connection_class: type[Connection] = Connection) -> Connection:
        """Create a client, which connects when it is entered as a context manager."""
        options: dict[str, Any] = {
            "hostname": self.address.host,
            "port": self.address.port,
            # A constant id makes a new connection close the old one, whose will could otherwise come later.
            "identifier": self._identifier,
            "username": self._config.username,
            "password": self._password,
            "tls_context": self.tls,
            "logger": _PAHO_LOG,
            "will": will,
            "keepalive": self._config.keepalive_s,
            "timeout": min(max(self._config.keepalive_s, _MIN_TIMEOUT_S), _MAX_TIMEOUT_S),
            "max_queued_incoming_messages": _MAX_QUEUED_MESSAGES,
            "socket_options": [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        }
        protocol = ProtocolVersion.V5 if self._config.uses_version_5 else ProtocolVersion.V311
        connection = connection_class(protocol=protocol, **options)

        def fall_back() -> None:
            if not self._has_logged_fallback:
                self._has_logged_fallback = True
                log.warning(
                    "the broker at %s refuses MQTT 5; with 3.1.1 it cannot report that it drops an alert",
                    self.address,
                )
            connection_class.__init__(connection, protocol=ProtocolVersion.V311, **options)

        if self._config.allows_version_fallback:
            connection.fall_back = fall_back
        return connection


def describe_connection_error(error: Exception) -> str:
    """Return the cause of a connection failure, with the usual remedy if one is known."""
    text = re.sub(r"\[(SSL: \w+|code:\d+)\] |\.? \(_ssl\.c:\d+\)", "", str(error))
    # aiomqtt raises an MqttError with only the text of the OSError that it is handling.
    match error.__context__ if type(error) is MqttError else error:
        case ssl.SSLCertVerificationError(verify_code=code):
            return f"{text}; {_CERTIFICATE_ADVICE.get(code, _UNTRUSTED_ADVICE)}"
        case MqttCodeError(rc=ReasonCode(value=code)) if code in _LOGIN_ADVICE:
            return f"{text}; {_LOGIN_ADVICE[code]}"
    return text


def _create_tls_context(config: MqttConfig) -> ssl.SSLContext:
    """Create a context that always verifies the broker's certificate and host name."""
    ca_path = config.ca_file and resolve_credential_path(config.ca_file)
    try:
        context = ssl.create_default_context(cafile=ca_path)
    except OSError as error:
        raise InputError(f"{ca_path}: mqtt.ca_file cannot be used: {error.strerror}") from None
    if config.cert_file:
        load_certificate(context, config.cert_file, config.key_file, "mqtt")
    context.sslsocket_class = _TlsSocket
    return context
