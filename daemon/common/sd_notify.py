"""The client side of systemd's notify protocol."""

import logging
import os
import socket

log = logging.getLogger(__name__)


def notify_systemd(*lines: str) -> None:
    """Send `KEY=value` lines in one datagram, without blocking. Does nothing unless run by systemd."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    datagram = "\n".join(" ".join(line.split()) for line in lines).encode(errors="replace")
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(datagram, "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        log.debug("systemd cannot be notified at %s: %s", address, error)


def get_watchdog_timeout_s() -> float | None:
    """Return the time without a ping after which systemd kills this process, or None if there is none."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    is_this_process = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return (
        int(microseconds) / 1e6
        if is_this_process and microseconds.isdecimal() and int(microseconds)
        else None
    )
