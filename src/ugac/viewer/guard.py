"""Keeping other web pages, and the machine's other users, away from the images."""

import re
from dataclasses import dataclass, field
from secrets import compare_digest, token_urlsafe

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"

# Any port, since an SSH tunnel may change it. A foreign name that resolves to loopback is refused.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Keys:
    port: int
    token: str = field(default_factory=token_urlsafe)
    ticket: str = field(default_factory=token_urlsafe)

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/{self.token}/"

    @property
    def single_use_address(self) -> str:
        """Return an address for a browser's command line, which every user can read."""
        return f"http://{LOOPBACK}:{self.port}/{self.ticket}/"


class Guard:
    """Passes on only requests that name this machine and hold the token."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys, self._ticket_used = app, keys, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._responder(scope)(scope, receive, send_guarded)

    def _responder(self, scope: Scope) -> ASGIApp:
        key = scope["path"][1:].partition("/")[0].encode(errors="replace")
        if _HOST.fullmatch(Headers(scope=scope).get("host", "")):
            if compare_digest(key, self._keys.token.encode()):
                return self._app
            if compare_digest(key, self._keys.ticket.encode()) and not self._ticket_used:
                self._ticket_used = True
                return RedirectResponse(f"/{self._keys.token}/")
        return PlainTextResponse("Open the whole address that ugac view printed.", 403)
