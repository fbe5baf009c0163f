"""The routes of the pages that a running daemon and `lambwatch view` both serve."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store.chart_queries import find_adjacent_seqs, find_seq_at_time
from lambwatch.daemon.store.listings import MAX_SEQ
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.web.inspection_view import load_inspection_view
from lambwatch.daemon.web.page_renderer import ROWS_PER_PAGE, HistoryRange, PageRenderer, ScanSelection
from lambwatch.daemon.web.refusal import create_refusal
from lambwatch.daemon.web.render_cache import RenderCache
from lambwatch.daemon.web.sizing_view import ModelSnapshot
from lambwatch.daemon.web.status_view import Status
from lambwatch.daemon.web.templating import render_fragments, render_template

type Handler = Callable[[Request], Awaitable[Response]]
type Fragments = dict[str, Markup]

_LIST_NAMES = ("labels", "alerts")
_SEQS_PER_INDEXING_STEP = 10_000


class Pages(ABC):
    """The request handlers for one store. A subclass supplies the present status and model."""

    def __init__(
        self,
        store: StoreReader,
        store_id: str | None,
        config: MonitorConfig,
        allowed_commands: Collection[str],
    ) -> None:
        self._store, self._store_id, self._config = store, store_id, config
        self._allowed_commands = allowed_commands
        self._renderer = PageRenderer(store, config, allowed_commands)
        self._history_cache, self._fragment_cache = RenderCache[str](), RenderCache[Fragments]()
        self._baseline_cache = RenderCache[dict[str, object]]()

    @abstractmethod
    async def _get_status(self) -> Status: ...

    @abstractmethod
    async def _get_model(self) -> ModelSnapshot | None: ...

    @abstractmethod
    def _get_notices(self, request: Request) -> dict[str, object]:
        """Return the values of `mode`, `is_simulated` and `access_note` for `status.html`."""

    def create_routes(self) -> list[Route]:
        handlers: dict[str, Handler] = {
            "/": self._get_overview_page,
            "/now": self._get_status_update,
            "/charts": self._get_overview_fragments,
            "/history": self._get_history,
            "/baseline": self._get_baseline_page,
            "/inspections": self._find_inspection,
            "/inspections/{seq:int}": self._get_inspection_page,
            "/inspections/{seq:int}/charts": self._get_inspection_fragments,
        }
        for name in _LIST_NAMES:
            handlers[f"/{name}"] = partial(self._get_list_page, name)
            handlers[f"/{name}/rows"] = partial(self._get_list_fragments, name)
        return [Route(path, self._guard_handler(handler)) for path, handler in handlers.items()]

    async def index_history(self) -> None:
        """Read the history in short steps, until which its chart is only a preview."""
        index = self._renderer.get_history_index(self._list_specimens()[-1])
        # A request for the chart reports the error.
        with suppress(StoreError):
            while await asyncio.to_thread(index.read_new_inspections, _SEQS_PER_INDEXING_STEP):
                pass

    async def wait_until_idle(self) -> None:
        """Wait until any rendering in progress has finished."""
        for cache in (self._history_cache, self._fragment_cache, self._baseline_cache):
            await cache.wait_until_idle()

    def _clear_caches(self) -> None:
        for cache in (self._history_cache, self._fragment_cache, self._baseline_cache):
            cache.clear()

    def _guard_handler(self, handler: Handler) -> Handler:
        """Report store errors, and reject another store's page, which may outlive its daemon."""

        async def check_and_handle(request: Request) -> Response:
            if request.headers.get("lambwatch-source", self._store_id) != self._store_id:
                return create_refusal(409, "another test or structure is served here now; reload the page")
            try:
                return await handler(request)
            except StoreError as error:
                return PlainTextResponse(f"{error}\n", 503)

        return check_and_handle

    async def _render_status(self, request: Request) -> Fragments:
        status = await self._get_status()
        context = {"status": status, "config": self._config, "commands": self._allowed_commands}
        return render_fragments("status.html", root="./", **context, **self._get_notices(request))

    async def _render_page(
        self, request: Request, template_name: str, status_code: int = 200, **context: object
    ) -> Response:
        html = render_template(
            template_name,
            config=self._config,
            commands=self._allowed_commands,
            store_id=self._store_id,
            status=await self._render_status(request),
            **context,
        )
        return HTMLResponse(html, status_code)

    async def _get_status_update(self, request: Request) -> Response:
        return JSONResponse(await self._render_status(request))

    def _list_specimens(self) -> list[str | None]:
        """Only a replayed store has named specimens."""
        return [None]

    async def _get_overview_page(self, request: Request) -> Response:
        return await self._render_page(
            request,
            "overview.html",
            root="./",
            specimens=self._list_specimens(),
            specimen=request.query_params.get("specimen"),
        )

    async def _get_overview_fragments(self, request: Request) -> Response:
        selection = _parse_scan_selection(request)
        render = partial(self._renderer.render_overview, selection, await self._get_model())
        return JSONResponse(await self._fragment_cache.get_or_render(selection, render))

    async def _get_history(self, request: Request) -> Response:
        selection = HistoryRange(
            request.query_params.get("specimen"),
            request.query_params.get("axis"),
            _parse_number(request, "from", -math.inf),
            _parse_number(request, "to", math.inf),
        )
        render = partial(self._renderer.render_history, selection, (await self._get_status()).forecast)
        figure_json = await self._history_cache.get_or_render(selection, render)
        return Response(figure_json, media_type="application/json")

    async def _get_baseline_page(self, request: Request) -> Response:
        context = await self._baseline_cache.get_or_render(None, self._renderer.load_baseline_context)
        return await self._render_page(request, "baseline.html", 200, root="./", **context)

    async def _find_inspection(self, request: Request) -> Response:
        """Redirect to the last inspection at the ISO 8601 `time`, or to the latest one."""
        if time_text := request.query_params.get("time"):
            try:
                time = datetime.fromisoformat(time_text)
            except ValueError:
                raise HTTPException(400, "time must be in ISO 8601, such as 2027-01-02T10:00:00Z") from None
            seq = await asyncio.to_thread(
                find_seq_at_time, self._store, time.replace(tzinfo=time.tzinfo or UTC)
            )
        else:
            seq = await asyncio.to_thread(self._store.get_last_seq)
        return RedirectResponse(f"inspections/{seq or 1}")

    async def _render_inspection(self, request: Request) -> Fragments:
        """The result is empty if the inspection is not stored."""
        seq, selection = _parse_seq(request), _parse_scan_selection(request)

        def render() -> Fragments:
            view = load_inspection_view(self._store, self._config, seq)
            return self._renderer.render_inspection(view, selection) if view else {}

        return await self._fragment_cache.get_or_render((seq, selection), render)

    async def _get_inspection_page(self, request: Request) -> Response:
        seq, fragments = _parse_seq(request), await self._render_inspection(request)
        previous_seq, next_seq = await asyncio.to_thread(find_adjacent_seqs, self._store, seq)
        return await self._render_page(
            request,
            "inspection.html",
            200 if fragments else 404,
            root="../",
            seq=seq,
            previous_seq=previous_seq,
            next_seq=next_seq,
            fragments=fragments,
        )

    async def _get_inspection_fragments(self, request: Request) -> Response:
        return JSONResponse(await self._render_inspection(request))

    async def _render_list(self, name: str, request: Request) -> Fragments:
        page_number = int(min(max(_parse_number(request, "page", 1), 1), MAX_SEQ // ROWS_PER_PAGE))
        render = partial(self._renderer.render_list, name, page_number)
        return await self._fragment_cache.get_or_render((name, page_number), render)

    async def _get_list_page(self, name: str, request: Request) -> Response:
        fragments = await self._render_list(name, request)
        return await self._render_page(request, "list.html", root="./", name=name, fragments=fragments)

    async def _get_list_fragments(self, name: str, request: Request) -> Response:
        return JSONResponse(await self._render_list(name, request))


def _parse_number(request: Request, name: str, default: float) -> float:
    if not (text := request.query_params.get(name)):
        return default
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise HTTPException(400, f"the query parameter {name} must be a number")


def _parse_seq(request: Request) -> int:
    return min(int(request.path_params["seq"]), MAX_SEQ)


def _parse_scan_selection(request: Request) -> ScanSelection:
    return ScanSelection(request.query_params.get("path", ""), _parse_number(request, "frequency", 0) or None)
