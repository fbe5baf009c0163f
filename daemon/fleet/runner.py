"""Runs `lambwatch fleet`: the subscription, the terminal output and the web page."""

import asyncio
import json
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from rich.console import Console
from rich.live import Live

from lambwatch.daemon.config.web import HttpConfig
from lambwatch.daemon.fleet.html_view import create_routes
from lambwatch.daemon.fleet.registry import FleetRegistry
from lambwatch.daemon.fleet.subscriber import FleetSubscriber
from lambwatch.daemon.fleet.text_view import format_ranking
from lambwatch.daemon.web.server import serve_routes

FLEET_PORT = 8770
"""It differs from the ports of a dashboard and of scan ingest, which may run on the same computer."""
_REFRESH_INTERVAL_S = 1.0


async def run_fleet_view(
    subscriber: FleetSubscriber,
    registry: FleetRegistry,
    http: HttpConfig | None,
    as_json: bool,
    notifications: AbstractAsyncContextManager[None] | None = None,
) -> None:
    """Display the ranking and serve its page until cancelled. If `http` is None, print it once.

    `notifications` is entered when the retained messages have arrived.
    """
    subscriber_task = asyncio.create_task(subscriber.run())
    display_task = asyncio.create_task(_display_ranking(subscriber, registry, http, as_json, notifications))
    try:
        finished_tasks, _ = await asyncio.wait(
            [subscriber_task, display_task], return_when=asyncio.FIRST_COMPLETED
        )
        finished_tasks.pop().result()
    finally:
        subscriber_task.cancel()
        display_task.cancel()
        await asyncio.gather(subscriber_task, display_task, return_exceptions=True)


async def _display_ranking(
    subscriber: FleetSubscriber,
    registry: FleetRegistry,
    http: HttpConfig | None,
    as_json: bool,
    notifications: AbstractAsyncContextManager[None] | None = None,
) -> None:
    await subscriber.wait_for_retained_messages()
    console = Console(highlight=False)
    if http is None and not as_json:
        console.print(format_ranking(registry), soft_wrap=True)
        return
    async with AsyncExitStack() as stack:
        if notifications:
            await stack.enter_async_context(notifications)
        if http:
            server = serve_routes(create_routes(registry, str(subscriber.address)), http, FLEET_PORT)
            print(f"The fleet's page: {await stack.enter_async_context(server)}", file=sys.stderr, flush=True)
        if console.is_terminal and not as_json:
            live = stack.enter_context(Live(console=console, auto_refresh=False))
            while True:
                live.update(format_ranking(registry, console.height - 2), refresh=True)
                await asyncio.sleep(_REFRESH_INTERVAL_S)
        printer = _ChangePrinter(registry, as_json)
        printer.print_changes()
        while http:
            await asyncio.sleep(_REFRESH_INTERVAL_S)
            printer.print_changes()


class _ChangePrinter:
    """Line output for scripts: each structure once, and again when its condition or fault changes."""

    def __init__(self, registry: FleetRegistry, as_json: bool) -> None:
        self._registry, self._as_json = registry, as_json
        self._printed_status_keys: set[tuple[object, ...]] = set()
        self._printed_warning_keys: set[str] = set()

    def print_changes(self) -> None:
        status_by_key = {
            (
                status.site,
                status.structure,
                status.condition,
                status.level,
                status.fault,
                status.simulated,
            ): status
            for status in self._registry.get_ranking()
        }
        for status in (
            status for key, status in status_by_key.items() if key not in self._printed_status_keys
        ):
            notes = "; ".join(("simulated", *status.notes) if status.simulated else status.notes)
            fields = [f"{status.site}/{status.structure}", status.condition, status.level, notes]
            print(json.dumps(status.to_dict()) if self._as_json else ": ".join(filter(None, fields)))
        sys.stdout.flush()
        warnings = self._registry.get_warnings_by_key()
        for key in sorted(warnings.keys() - self._printed_warning_keys):
            print(warnings[key], file=sys.stderr)
        self._printed_status_keys, self._printed_warning_keys = set(status_by_key), set(warnings)
