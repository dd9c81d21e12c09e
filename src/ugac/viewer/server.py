"""The web server: who may reach it, and its life."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from secrets import compare_digest, token_urlsafe
from tempfile import TemporaryDirectory
from threading import Thread

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ugac.inference.translator import Translator
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display
from ugac.viewer.file_list import FileList
from ugac.viewer.routes import application
from ugac.viewer.session import Session

LOOPBACK = "127.0.0.1"

# Any port, since an SSH tunnel may change it. A foreign name that resolves to loopback is refused.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_OPENSEADRAGON_STYLE = "'sha256-9xTiqzfwFaL2SGb1rmr8gysEwVVjIvqWAgmZgqFqpEE='"  # that it injects
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_OPENSEADRAGON_STYLE}; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_SHUTDOWN_SECONDS = 2  # with requests that are under way at the end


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


@contextmanager
def serving(
    translator: Translator,
    inputs: Sequence[Path],
    targets: Sequence[Path],
    reverse: bool,
    port: int,
    display: Display,
) -> Iterator[Keys]:
    """Serve the page from a thread, which leaves a notebook's own event loop alone."""
    with (
        _listening(port) as listener,
        TemporaryDirectory(prefix="ugac-view-", ignore_cleanup_errors=True) as folder,
    ):
        file_list = FileList(inputs, targets, Path(folder, "dropped"), display)
        session = Session(translator, file_list.targets, reverse, Path(folder))
        keys = Keys(listener.getsockname()[1])
        app = Guard(application(file_list, session, keys.token), keys)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield keys
        finally:
            session.close()
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_SECONDS)


def _listening(port: int) -> socket.socket:
    if port not in range(2**16):
        raise UgacError(f"port cannot be {port}. Give a number up to 65535, or 0 for any free one.")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UgacError(f"port {port}: cannot be used ({cause}). Choose another --port.") from error
