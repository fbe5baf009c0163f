"""Receives scans by HTTP POST, and responds only after each is stored."""

import asyncio
import math

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lambwatch.daemon.acquisition.pause import PauseControl
from lambwatch.daemon.common.clock import Clock, Moment
from lambwatch.daemon.common.rate_limiter import RateLimiter
from lambwatch.daemon.config.ingest import HttpArrayConfig
from lambwatch.daemon.ingest.scan_recorder import ScanRecorder, ScanUpload, describe_size_limit
from lambwatch.daemon.web.access import has_token
from lambwatch.daemon.web.refusal import create_refusal

MAX_CONCURRENT_UPLOADS = 8
UPLOAD_TIMEOUT_S = 300.0

_PAUSED_RETRY_DELAY_S = 10
_USAGE = "send the waveform file as the body of a POST request to /scans or /scans/TIME"


class HttpScanReceiver:
    """Handles `POST /scans`, `/scans/TIME` and `/scans?time=TIME` from senders with the bearer `token`."""

    def __init__(
        self, config: HttpArrayConfig, token: str, recorder: ScanRecorder, pause: PauseControl, clock: Clock
    ) -> None:
        self._config, self._token, self._recorder = config, token, recorder
        self._pause, self._clock = pause, clock
        self._rate_limiter = RateLimiter(config.max_scans_per_s, clock)
        self._upload_slots = asyncio.Semaphore(MAX_CONCURRENT_UPLOADS)

    def create_application(self) -> Starlette:
        paths = ("/scans", "/scans/{time}")
        return Starlette(
            routes=[Route(path, self._post_scan, methods=["POST"]) for path in paths],
            exception_handlers={
                404: lambda *_: create_refusal(404, _USAGE),
                405: lambda *_: create_refusal(405, _USAGE, {"allow": "POST"}),
            },
        )

    async def _post_scan(self, request: Request) -> Response:
        if refusal := self._check_request(request):
            return refusal
        received_at = Moment.now(self._clock)
        async with self._upload_slots:
            payload = bytearray()
            try:
                async with asyncio.timeout(UPLOAD_TIMEOUT_S):
                    async for chunk in request.stream():
                        payload += chunk
                        if len(payload) > self._config.max_scan_bytes:
                            return create_refusal(413, describe_size_limit(self._config))
            except TimeoutError, ClientDisconnect:
                return create_refusal(408, f"the file did not arrive in full within {UPLOAD_TIMEOUT_S:g} s")
            upload = ScanUpload(bytes(payload), received_at, _get_time_text(request))
            reply = await self._recorder.store_upload(upload)
        return JSONResponse(reply.model_dump(mode="json"), 200 if reply.ok else 422)

    def _check_request(self, request: Request) -> Response | None:
        """Return a refusal that needs only the headers, or None."""
        if not has_token(request, self._token):
            reason = "send the token of array.token_file in the header `Authorization: Bearer TOKEN`"
            return create_refusal(401, reason, {"www-authenticate": "Bearer"})
        if int(request.headers.get("content-length", 0)) > self._config.max_scan_bytes:
            return create_refusal(413, describe_size_limit(self._config))
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            return create_refusal(415, "the body must be the waveform file itself, not a multipart form")
        if self._pause.is_requested:
            return create_refusal(503, "the daemon is paused", {"retry-after": str(_PAUSED_RETRY_DELAY_S)})
        if self._upload_slots.locked():
            reason = f"{MAX_CONCURRENT_UPLOADS} scans are already waiting to be stored"
            return create_refusal(429, reason, {"retry-after": "1"})
        if delay_s := self._rate_limiter.take_token():
            reason = f"the rate exceeds array.max_scans_per_s ({self._config.max_scans_per_s:g})"
            return create_refusal(429, reason, {"retry-after": str(math.ceil(delay_s))})
        return None


def _get_time_text(request: Request) -> str | None:
    """Return the scan's time as the URL states it, or None."""
    # Form decoding would turn the `+` of a UTC offset into a space.
    parameters = QueryParams(request.url.query.replace("+", "%2B"))
    return request.path_params.get("time", parameters.get("time"))
