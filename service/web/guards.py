"""Who may ask: the Host check, the token, and the headers that keep other sites' pages out."""

import hashlib
import ipaddress
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...common.errors import InputError
from ..viewer.page import served_page

HEALTH_PATH = "/healthz"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::\d*)?")
_TOKEN = re.compile(r"[\w.~-]{8,}", re.ASCII)
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (
        b"content-security-policy",
        b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'",
    ),
]


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _as_address(host)
    return address.is_loopback if address else host == "localhost"


@dataclass(frozen=True)
class Access:
    token: str | None = None
    public: bool = False  # bound to an address that other machines can reach
    hosts: frozenset[str] = frozenset()  # further names that the Host header may give

    @classmethod
    def for_host(
        cls, host: str, token: str | None = None, no_token: bool = False, allowed_hosts: Iterable[str] = ()
    ) -> "Access":
        """The rules for a server bound to `host`. Beyond loopback a token is made unless one is given or refused."""
        if token and no_token:
            raise InputError("PENULT_TOKEN is set and --no-token is given: drop one of them.")
        if token and not _TOKEN.fullmatch(token):
            raise InputError("A token needs 8 or more letters, digits or any of ._~- and nothing else: choose another.")
        public, hosts = not is_loopback(host), frozenset(name.lower() for name in allowed_hosts)
        # A further name means a proxy in front, through which other machines reach even a loopback server.
        if (public or hosts) and not token and not no_token:
            token = secrets.token_urlsafe(24)
        return cls(token or None, public, hosts | {host.lower()} if public else hosts)

    def allows_host(self, header: str) -> bool:
        """A page whose own name was pointed at this server (DNS rebinding) still sends that name."""
        if not (match := _HOST.fullmatch(header.lower())):
            return False
        host = match[1] or match[2]
        return is_loopback(host) or host in self.hosts or (self.public and bool(self.token or _as_address(host)))

    def accepts(self, token: str | None) -> bool:
        return secrets.compare_digest((token or "").encode(errors="replace"), (self.token or "").encode())


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        # Cookies ignore ports, so each token has its own.
        self._cookie = "penult-" + hashlib.sha256((access.token or "").encode()).hexdigest()[:4]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        intercepted = self._intercept(Request(scope)) if scope["type"] == "http" else None
        await (intercepted or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        access, path = self._access, request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        if not access.allows_host(request.headers.get("host", "")):
            return _refusal(400, "This server does not answer to that host name: start it with --allow-host NAME.")
        if request.method not in ("GET", "HEAD"):
            return _refusal(405, "This service is read-only: use GET.", {"Allow": "GET"})
        if path.startswith("/api") and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return _refusal(403, "Other sites' pages may not use this API.")
        if not access.token or path == HEALTH_PATH or path.startswith("/static/"):
            return None
        if path == "/" and access.accepts(request.query_params.get("token")):
            # The token moves into a cookie, and out of the address bar.
            response = RedirectResponse("./", 303)
            secure = request.scope["scheme"] == "https"
            response.set_cookie(self._cookie, access.token, httponly=True, samesite="lax", secure=secure)
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if access.accepts(bearer if scheme.lower() == "bearer" else request.cookies.get(self._cookie)):
            return None
        if path in ("/", "/docs") and "text/html" in request.headers.get("accept", ""):
            # The page holds no data, and asks for the token once the API has refused it.
            return HTMLResponse(served_page(), 401, {"WWW-Authenticate": "Bearer"})
        remedy = "open /?token=TOKEN in a browser, or send the header 'Authorization: Bearer TOKEN'"
        return _refusal(401, f"This service needs its token: {remedy}.", {"WWW-Authenticate": "Bearer"})


def _refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)
