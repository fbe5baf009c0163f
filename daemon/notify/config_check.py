"""Checks the notification URLs for `lambwatch check`."""

import asyncio

from lambwatch.daemon.common.check_result import NO_CREDENTIALS, CheckResult
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.mqtt import is_credential_unavailable
from lambwatch.daemon.notify.destination import Destination, load_destinations
from lambwatch.daemon.notify.events import SEVERITIES, Notification


async def probe_notifications(config: Config, *, send_test: bool) -> list[CheckResult]:
    """Validate each URL. With `send_test`, also send a test message to each."""
    if config.notify is None:
        return [CheckResult("notify", False, "the config has no [notify] section")] if send_test else []
    if is_credential_unavailable(config.notify.urls_file):
        return [CheckResult("notify", False if send_test else None, NO_CREDENTIALS)]
    notification = Notification(
        f"{config.site}/{config.structure}: test notification",
        "This is a test from `lambwatch check --notify`. It says nothing about the structure's state.",
    )

    async def probe_destination(destination: Destination) -> CheckResult:
        description = f"{destination.name}, from severity {SEVERITIES[destination.min_rank]}"
        if not send_test:
            return CheckResult("notify", None, f"{description}: valid, but not tried; --notify sends a test")
        failure = await destination.send_notification(notification)
        return CheckResult(
            "notify", failure is None, f"{description}: {failure.reason if failure else 'a test was sent'}"
        )

    destinations = await asyncio.to_thread(load_destinations, config.notify)
    return await asyncio.gather(*map(probe_destination, destinations))
