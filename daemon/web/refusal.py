"""The response to an HTTP request that is refused."""

from starlette.responses import JSONResponse, Response


def create_refusal(status_code: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    """Return an error in the form of a command's reply."""
    return JSONResponse({"ok": False, "detail": reason}, status_code, headers)
