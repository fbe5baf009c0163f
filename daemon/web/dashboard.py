"""The dashboard of a running daemon: its live pages, commands, metrics and health check."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from math import inf
from uuid import uuid4

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from lambwatch.daemon.common.background_task import run_background_task
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.common.log_setup import is_log_private
from lambwatch.daemon.config.web import HTTP_PORT
from lambwatch.daemon.errors import DaemonError, StoreError
from lambwatch.daemon.messages.commands import MAX_COMMAND_BYTES
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.settings import STORE_ID
from lambwatch.daemon.web.access import ADDRESS_HINT, TOKEN_REQUIRED, generate_token, has_token
from lambwatch.daemon.web.listen_socket import CannotListenError
from lambwatch.daemon.web.metrics import MetricsCollector
from lambwatch.daemon.web.pages import Pages
from lambwatch.daemon.web.refusal import create_refusal
from lambwatch.daemon.web.render_cache import RenderCache
from lambwatch.daemon.web.server import get_public_url, serve_routes
from lambwatch.daemon.web.sizing_view import ModelSnapshot
from lambwatch.daemon.web.status_view import Status, StoredSummary, sort_alarms

log = logging.getLogger(__name__)

_FIRST_RESULT_TIMEOUT_S = 1.0
_LONG_POLL_TIMEOUT_S = 1.0
# The status must not wait longer for the disk or the pipeline, because it has to report that they are stuck.
_READ_TIMEOUT_S = 0.5
_SHUTDOWN_READ_TIMEOUT_S = 2.0
_PAGE_IDLE_TIMEOUT_S = 5.0
_FINAL_UPDATE_DELAY_S = 2.5


@asynccontextmanager
async def serve_dashboard(
    monitor: Monitor, store: Store, clock: Clock, default_port: int = HTTP_PORT, *, require_port: bool = False
) -> AsyncIterator[str | None]:
    """Serve the dashboard, and yield its URL (with the token if commands need one) or None.

    An address that is in use activates an alarm, or raises `CannotListenError` if `require_port` is true.
    On exit, open pages receive the final state.
    """
    config, address, listen_error = monitor.config.http, None, None

    async with AsyncExitStack() as stack:
        if config.enabled:
            # A password already authenticates every request.
            token = generate_token() if config.commands and not config.password_file else None
            store_id = await asyncio.to_thread(store.get_setting, STORE_ID)
            pages = _LivePages(monitor, store, clock, store_id, token)
            stack.push_async_callback(pages.wait_until_idle)
            try:
                base_url = await stack.enter_async_context(
                    serve_routes(pages.create_routes(), config, default_port)
                )
            except CannotListenError as error:
                if require_port:
                    raise
                listen_error = str(error)
            else:
                await stack.enter_async_context(run_background_task(pages.index_history()))
                stack.push_async_callback(pages.send_final_update)
                address = f"{base_url}?token={token}" if token else base_url
                monitor.commands.register_dashboard_address(address)
                monitor.status.set_dashboard_url(get_public_url(base_url, config))
                logged_address = address if is_log_private() else base_url
                log.info("the dashboard is at %s", logged_address)
                if logged_address != address:
                    log.info("other users may read this log, so get its token from %s", ADDRESS_HINT)
        monitor.status.set_alarm("equipment", "dashboard", listen_error)
        yield address


class _LivePages(Pages):
    """The request handlers of one monitor's dashboard."""

    def __init__(
        self, monitor: Monitor, store: Store, clock: Clock, store_id: str | None, token: str | None
    ) -> None:
        reader = ReadOnlyStore(store.data_directory) if store.data_directory else store
        super().__init__(reader, store_id, monitor.config, monitor.config.http.commands)
        self._monitor, self._clock, self._token = monitor, clock, token
        self._summary, self._summary_cache = StoredSummary(), RenderCache[StoredSummary]()
        self._summary_task: asyncio.Task[None] | None = None
        self._model: ModelSnapshot | None = None
        self._model_job: asyncio.Future[ModelSnapshot | None] | None = None
        self._last_poll_s, self._has_stopped = -inf, asyncio.Event()
        self._inspection_count, self._has_result = 0, asyncio.Event()
        monitor.inspections.add_result_listener(self._count_result)

    def create_routes(self) -> list[Route]:
        return [
            *super().create_routes(),
            Route("/commands", self._guard_handler(self._post_command), methods=["POST"]),
            Route("/metrics", self._get_metrics),
            Route("/healthz", self._get_health),
        ]

    async def send_final_update(self) -> None:
        """Tell any open page that the daemon has stopped, and give it time to fetch the last results."""
        if time.monotonic() - self._last_poll_s > _PAGE_IDLE_TIMEOUT_S:
            return
        with suppress(TimeoutError, DaemonError):
            async with asyncio.timeout(_SHUTDOWN_READ_TIMEOUT_S):
                # Jobs run in order, so the end of the test is stored when this one has run.
                await self._monitor.jobs.run_job(lambda _: None)
                self._summary_cache.clear()
                await self._read_summary()
        self._clear_caches()
        self._has_stopped.set()
        await asyncio.sleep(_FINAL_UPDATE_DELAY_S)

    async def wait_until_idle(self) -> None:
        await super().wait_until_idle()
        await self._summary_cache.wait_until_idle()

    async def _read_summary(self) -> None:
        with suppress(StoreError):
            read = partial(StoredSummary.from_store, self._store)
            self._summary = await self._summary_cache.get_or_render(None, read)

    async def _get_status(self) -> Status:
        if self._summary_task is None or self._summary_task.done():
            self._summary_task = asyncio.create_task(self._read_summary())
        await asyncio.wait([self._summary_task], timeout=_READ_TIMEOUT_S)
        snapshot = self._monitor.get_snapshot()
        status = Status(self._summary, sort_alarms(snapshot.alarms), self._clock.utc(), snapshot)
        if not self._has_stopped.is_set():
            return status
        summary = replace(self._summary, last_state=status.last_result, forecast=status.forecast)
        return replace(status, stored=summary, snapshot=None)

    async def _get_model(self) -> ModelSnapshot | None:
        if self._model_job is None or self._model_job.done():
            last_result, previous = self._monitor.get_snapshot().last_result, self._model
            load_kn = last_result.load_kn if last_result else None
            self._model_job = self._monitor.jobs.run_job(
                lambda pipeline: ModelSnapshot.from_assessor(pipeline.model.assessor, load_kn, previous)
            )
        with suppress(TimeoutError):
            self._model = await asyncio.wait_for(asyncio.shield(self._model_job), _READ_TIMEOUT_S)
        return self._model

    def _get_notices(self, request: Request) -> dict[str, object]:
        return {
            "mode": "stopped" if self._has_stopped.is_set() else "live",
            "is_simulated": self._monitor.get_snapshot().status.simulated,
            # A page request has no token: the script adds it to the later requests.
            "access_note": None
            if self._is_authorized(request) or request.url.path != "/now"
            else TOKEN_REQUIRED,
        }

    async def _get_status_update(self, request: Request) -> Response:
        """With `wait`, this is a long poll, so that even a background tab has a request open at the end."""
        self._last_poll_s = time.monotonic()
        if "wait" in request.query_params:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_stopped.wait(), _LONG_POLL_TIMEOUT_S)
        return await super()._get_status_update(request)

    def _count_result(self, _: object) -> None:
        self._inspection_count += 1
        self._has_result.set()

    def _is_authorized(self, request: Request) -> bool:
        return self._token is None or has_token(request, self._token)

    async def _get_metrics(self, _: Request) -> Response:
        text = generate_latest(MetricsCollector(self._monitor.get_snapshot(), self._inspection_count))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _get_health(self, _: Request) -> Response:
        # A probe at start-up waits briefly for the first inspection, to avoid a spurious 503.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_result.wait(), _FIRST_RESULT_TIMEOUT_S)
        snapshot = self._monitor.get_snapshot()
        suffix = _format_simulated_suffix(snapshot.status.simulated)
        if snapshot.state == "unknown":
            return PlainTextResponse(f"unknown: {snapshot.reason}{suffix}\n", 503)
        return PlainTextResponse(f"receiving scans; the state is {snapshot.state}{suffix}\n")

    async def _post_command(self, request: Request) -> Response:
        if not self._is_authorized(request):
            return create_refusal(403, TOKEN_REQUIRED)
        body = b""
        try:
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_COMMAND_BYTES:
                    return create_refusal(413, f"the command exceeds the limit of {MAX_COMMAND_BYTES} bytes")
            command_fields = json.loads(body)
            name = command_fields["command"]
        except ValueError, LookupError, TypeError, RecursionError, ClientDisconnect:
            return create_refusal(400, 'the body must be a JSON object with a "command"')
        if name not in self._config.http.commands:
            return create_refusal(403, "the command is not among http.commands")
        # Use the daemon's clock, because a browser's clock may be wrong by hours.
        expires = (self._clock.utc() + timedelta(minutes=1)).isoformat()
        payload = json.dumps({"id": str(uuid4()), "expires": expires, "by": "dashboard", **command_fields})
        reply = await self._monitor.commands.handle_command(payload.encode(), origin="http")
        self._clear_caches()
        return JSONResponse(reply.model_dump(mode="json"), 200 if reply.ok else 422)


def _format_simulated_suffix(is_simulated: bool) -> str:
    return " (simulated)" if is_simulated else ""
