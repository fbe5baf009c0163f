"""The token that authorises dashboard commands.

The token exists only in the daemon's memory, and changes at each start.
"""

import hmac
import secrets
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.requests import Request

ADDRESS_HINT = "`lambwatch dashboard RIG.toml` (or DIR), run as the daemon's user or with sudo"
TOKEN_REQUIRED = (
    "View only: commands need the dashboard's token, which changes at each start. "
    f"Open the address that lambwatch printed when it started, or get it from {ADDRESS_HINT}."
)


def generate_token() -> str:
    """Return a random 128-bit token in hexadecimal."""
    return secrets.token_hex(16)


def has_token(request: Request, token: str) -> bool:
    """Return whether `request` has `token` in its `Authorization` header or its `token` query parameter."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    supplied_token = (
        credentials if scheme.lower() in ("bearer", "token") else request.query_params.get("token", "")
    )
    return hmac.compare_digest(supplied_token.encode(), token.encode())
