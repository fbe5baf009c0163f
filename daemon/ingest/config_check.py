"""Checks the settings of a network `[array]`, without receiving a scan."""

import socket

from lambwatch.daemon.common.check_result import NO_CREDENTIALS, CheckResult
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.credentials import read_password
from lambwatch.daemon.config.ingest import HttpArrayConfig, NetworkArrayConfig
from lambwatch.daemon.config.mqtt import is_credential_unavailable, resolve_credential_path
from lambwatch.daemon.web.config_check import check_certificate
from lambwatch.daemon.web.listen_socket import open_listen_socket


def read_token(array: HttpArrayConfig) -> str:
    """Return the bearer token. Raises `InputError` if `array.token_file` does not hold one."""
    return read_password(resolve_credential_path(array.token_file), "array.token_file")


def open_ingest_socket(array: HttpArrayConfig) -> socket.socket:
    """Return a socket that listens on `array.address`, or raise `InputError`."""
    return open_listen_socket(array.listen_address, "scans cannot be received")


def probe_ingest(array: NetworkArrayConfig, config: MonitorConfig, is_daemon_running: bool) -> CheckResult:
    """Describe where scans are received. It blocks, and raises `InputError` for an unusable setting."""
    limits = f"up to {array.max_scan_mb:g} MB each and {array.max_scans_per_s:g} a second"
    if not isinstance(array, HttpArrayConfig):
        detail = f"receives scans on {config.topic_prefix}/scans, {limits}"
        if config.mqtt.address:
            return CheckResult("array", True, detail)
        return CheckResult(
            "array", None, f"{detail}; the embedded broker accepts them only from this computer"
        )
    if not is_daemon_running:
        open_ingest_socket(array).close()
    if is_credential_unavailable(array.token_file, array.cert_file, array.key_file):
        return CheckResult("array", None, f"its secrets are {NO_CREDENTIALS}")
    read_token(array)
    detail = (
        f"receives scans at {'https' if array.cert_file else 'http'}://{array.listen_address}/scans, {limits}"
    )
    if array.cert_file:
        detail += f"; {check_certificate(array.cert_file, array.key_file, 'array')}"
    return CheckResult("array", True, detail)
