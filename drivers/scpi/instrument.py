"""Command and error queue handling that is common to SCPI instruments."""

import re

from lambwatch.drivers.link import Link, LinkSession

_ERROR_QUEUE_LENGTH = 32


def send_and_check_errors(session: LinkSession, *commands: str) -> None:
    """Send `commands` one at a time, and raise `InstrumentError` if the instrument reports an error.

    The error queue is drained after each command, so that the message names the command that failed.
    """
    for command in commands:
        if errors := _drain_error_queue(session, command):
            raise session.create_error(f"refused {command[:60]}: {'; '.join(dict.fromkeys(errors))}")


async def send_commands(link: Link, *commands: str) -> None:
    """Run `send_and_check_errors` as one transaction on `link`."""
    await link.run_transaction(lambda session: send_and_check_errors(session, *commands))


async def clear_error_queue(link: Link) -> None:
    """Discard the errors that earlier commands or other clients left in the error queue."""
    await link.run_transaction(_drain_error_queue)


def _drain_error_queue(session: LinkSession, *commands: str) -> list[str]:
    """Send `commands`, then drain the error queue and return its entries."""
    errors: list[str] = []
    reply = session.query(*commands, ":SYST:ERR?")
    while not re.match(r"[+-]?0+\s*(,|$)", reply) and len(errors) < _ERROR_QUEUE_LENGTH:
        errors.append(reply)
        reply = session.query(":SYST:ERR?")
    return errors
