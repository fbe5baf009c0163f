"""Checks the dashboard's password file, certificate and address without starting the server."""

import ssl
from contextlib import suppress
from pathlib import Path

from lambwatch.daemon.common.check_result import NO_CREDENTIALS, CheckResult
from lambwatch.daemon.config.credentials import load_certificate, read_password
from lambwatch.daemon.config.mqtt import Address, is_credential_unavailable, resolve_credential_path
from lambwatch.daemon.config.web import HTTP_PORT, HttpConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.mqtt.connection import describe_connection_error
from lambwatch.daemon.mqtt.connection_check import describe_certificate_expiry
from lambwatch.daemon.web.listen_socket import open_listen_socket


def probe_dashboard(config: HttpConfig, is_daemon_running: bool) -> list[CheckResult]:
    """Check `config`, and return no result if the dashboard is disabled or has default settings.

    This function blocks. It raises `InputError` for a setting that cannot be used.
    """
    if not (config.enabled and (config.address or config.password_file or config.cert_file)):
        return []
    details = (
        [_check_address(Address.parse(config.address, HTTP_PORT), is_daemon_running)]
        if config.address
        else []
    )
    if is_credential_unavailable(config.password_file, config.cert_file, config.key_file):
        return [CheckResult("dashboard", None, f"its secrets are {NO_CREDENTIALS}")]
    if config.password_file:
        read_password(resolve_credential_path(config.password_file), "http.password_file")
        details.append("it has a password")
    if config.cert_file:
        details.append(check_certificate(config.cert_file, config.key_file, "http"))
    return [CheckResult("dashboard", True, "; ".join(details))]


def _check_address(address: Address, is_daemon_running: bool) -> str:
    if not is_daemon_running:
        open_listen_socket(address).close()
    return f"at {address}"


def check_certificate(cert_file: Path, key_file: Path | None, section: str) -> str:
    """Describe the expiry date, or raise an `InputError` that names the config section `section`."""
    # `ssl` exposes the date only after a handshake, so one is done in memory.
    server_context, client_context = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    load_certificate(server_context, cert_file, key_file, section)
    client_context.load_verify_locations(resolve_credential_path(cert_file))
    client_context.check_hostname = False
    client_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = (
        client_context.wrap_bio(to_client, to_server),
        server_context.wrap_bio(to_server, to_client, server_side=True),
    )
    try:
        for endpoint in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                endpoint.do_handshake()
    except ssl.SSLError as error:
        raise InputError(
            f"{resolve_credential_path(cert_file)}: {section}.cert_file cannot be used: "
            f"{describe_connection_error(error)}"
        ) from None
    return describe_certificate_expiry(client.getpeercert())
