"""Who may ask: the token, Host and Origin checks, size limits and security headers.

A model holds people's rows, and any web page that the user visits can send requests to their own
machine. So a request needs the token, must name this server as its Host (against DNS rebinding),
and must not come from another origin (against cross-site request forgery).
"""

import secrets
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlencode

from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_UPLOAD_BYTES = 2**31
MOST_API_BYTES = 2**25

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    b"content-security-policy": _POLICY,
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
}
_NO_TOKEN = (
    "This needs the token. Open the address that `nearkin serve` printed, "
    "or send the header 'Authorization: Bearer TOKEN'."
)


class Access:
    """The credentials and host names that a server accepts.

    Parameters
    ----------
    token : str
    hosts : iterable of str
        Names for this server, besides ``localhost`` and loopback addresses.
    exposed : bool
        Whether the server listens beyond this machine. Any IP address is then a valid Host, as DNS
        rebinding needs a name.

    Attributes
    ----------
    launch_token : str or None
        Works once, for the browser that the command opens: other users of the machine can read
        that browser's command line.
    session : str
        The cookie's value. Browsers send a cookie to every port of a host, so it is not the token,
        which may outlive this server.
    """

    def __init__(self, token: str, hosts: Iterable[str] = (), exposed: bool = False) -> None:
        self.token, self.exposed = token, exposed
        self.hosts = {"localhost", *(host.lower() for host in hosts)}
        self.launch_token: str | None = secrets.token_urlsafe(24)
        self.session = secrets.token_urlsafe(32)

    def knows_host(self, header: str) -> bool:
        """Say whether a Host header names this server."""
        try:
            name = URL(f"//{header}").hostname or ""
            return name in self.hosts or ip_address(name).is_loopback or self.exposed
        except ValueError:
            return False

    def redeem(self, given: str) -> bool:
        """Say whether a token from an address is valid, and use up the launch token."""
        if self.launch_token and _equal(given, self.launch_token):
            self.launch_token = None
            return True
        return _equal(given, self.token)


class AccessMiddleware:
    """Refuses what `Access` does not allow, and puts the security headers on every response."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        is_api = scope["path"].startswith("/api/")
        limit, received = MOST_API_BYTES if is_api else MOST_UPLOAD_BYTES, 0

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                extra = [header for header in _HEADERS.items() if header[0] not in own]
                message["headers"] = [*message["headers"], *extra]
            await send(message)

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:  # a body that did not declare its length
                raise HTTPException(413, too_large(limit))
            return message

        try:
            handler = self._check(Request(scope), is_api, limit) or self.app
        except HTTPException as refusal:
            handler = (
                JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
                if is_api
                else PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
            )
        await handler(scope, receive_within_limit, send_with_headers)

    def _check(self, request: Request, is_api: bool, limit: int) -> Response | None:
        """Raise for a request to refuse. Return the redirect that signs a browser in, or None."""
        headers, access = request.headers, self.access
        host, origin = headers.get("host", ""), headers.get("origin")
        if not access.knows_host(host):
            raise HTTPException(403, "The Host is not this server's. See --allow-host.")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Requests from other sites are refused.")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if not (scheme.lower() == "bearer" and _equal(bearer.strip(), access.token)):
            cookie = f"nearkin-{request.scope['server'][1]}"
            signed_in = _equal(request.cookies.get(cookie, ""), access.session)
            given = request.query_params.get("token")
            if not ((given is not None and access.redeem(given)) or signed_in):
                raise HTTPException(401, _NO_TOKEN, {"www-authenticate": "Bearer"})
            if given is not None and request.method == "GET" and not is_api:
                redirect = RedirectResponse(_without_token(request), 303)
                redirect.set_cookie(cookie, access.session, httponly=True, samesite="lax")
                return redirect
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            raise HTTPException(413, too_large(limit))
        return None


def too_large(limit: int) -> str:
    """Return the message for a request that is over a limit of bytes."""
    return f"This is larger than the limit of {limit // 2**20:,} MB. The command line has none."


def _equal(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def _without_token(request: Request) -> str:
    """Return the request's address without the token. One slash leads, so it stays on this site."""
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return "/" + request.url.path.lstrip("/\\") + (f"?{query}" if query else "")
