"""The web server: who may reach it, the requests that the page makes, and its life."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import compare_digest, token_urlsafe
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.inference.jobs import Job
from ugac.inference.translator import Translator
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display
from ugac.viewer.scene import describe_model, encode_frame
from ugac.viewer.session import MAX_UPLOADED_BYTES, FileList, Session, TooLarge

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

_STATIC = Path(__file__).with_name("static")
# Spelled out, since Windows' registry may call a script plain text.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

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


def application(file_list: FileList, session: Session, token: str) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    for routes in (_page(), _files(file_list), _results(file_list, session)):
        app.include_router(routes, prefix=f"/{token}")

    @app.exception_handler(UgacError)
    def refuse(request: Request, error: UgacError) -> Response:
        return JSONResponse({"error": _text(error)}, 413 if isinstance(error, TooLarge) else 400)

    @app.exception_handler(ClientDisconnect)
    def drop_it(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    return app


def _page() -> APIRouter:
    routes = APIRouter()
    assets = {path.name: path for path in _STATIC.iterdir() if path.suffix in _MEDIA_TYPES}

    @routes.get("/")
    def page() -> Response:
        return FileResponse(_STATIC / "index.html", media_type="text/html")

    @routes.get("/static/{name}")
    def asset(name: str) -> Response:
        if name not in assets:
            return Response(status_code=404)
        return FileResponse(assets[name], media_type=_MEDIA_TYPES[assets[name].suffix])

    return routes


def _files(file_list: FileList) -> APIRouter:
    routes = APIRouter()

    @routes.get("/files")
    def files() -> dict[str, Any]:
        names = [_text(job.name.as_posix()) for job in file_list.jobs]
        return {"names": names, "most_uploaded_bytes": MAX_UPLOADED_BYTES}

    @routes.put("/drops/{drop}")
    async def upload(
        drop: int, name: str, request: Request, content_length: Annotated[int, Header()] = 0
    ) -> None:
        await file_list.receive(drop, name, request.stream(), content_length)

    @routes.post("/drops/{drop}")
    def add_drop(drop: int) -> dict[str, int]:
        return {"first": file_list.add_drop(drop)}

    return routes


def _results(file_list: FileList, session: Session) -> APIRouter:
    routes = APIRouter()

    def listed(index: int) -> Job:
        if index not in range(len(file_list.jobs)):
            raise UgacError(f"there is no file {index}. Reload the page.")
        return file_list.jobs[index]

    @routes.get("/model")
    def model() -> dict[str, Any]:
        return describe_model(session.translator.card)

    @routes.get("/files/{index}/frame")
    def frame(
        job: Annotated[Job, Depends(listed)],
        reverse: bool = False,
        z: int | None = None,
        top: int | None = None,
        left: int | None = None,
        kind: str = "gaussian",
        level: Annotated[int, Query(ge=0, le=LEVELS[-1])] = 0,
    ) -> Response:
        if kind not in PERTURBATIONS:
            raise UgacError(f"damage cannot be {kind!r}. Use {', '.join(PERTURBATIONS)}.")
        with session.scene(job, reverse=reverse) as scene:
            viewport = replace(scene.viewport(z, top, left), kind=kind, level=level)
            return Response(encode_frame(scene, viewport), media_type="application/octet-stream")

    # In two steps: the page can show an error, and the browser can stream the file to disk.
    @routes.post("/files/{index}/result")
    def prepare(job: Annotated[Job, Depends(listed)], reverse: bool = False) -> None:
        session.archive(job, reverse=reverse)

    @routes.get("/files/{index}/result")
    def download(job: Annotated[Job, Depends(listed)], reverse: bool = False) -> Response:
        name = f"{_text(job.stem.name)}-{'b-to-a' if reverse else 'a-to-b'}.zip"
        archive = session.archive(job, reverse=reverse)
        return FileResponse(archive, media_type="application/zip", filename=name)

    return routes


def _text(value: object) -> str:
    """Return text that JSON can carry, which a file's name need not be."""
    return str(value).encode(errors="replace").decode()


@contextmanager
def serving(
    translator: Translator, inputs: Sequence[Path], port: int, display: Display
) -> Iterator[Keys]:
    """Serve the page from a thread, which leaves a notebook's own event loop alone."""
    with (
        _listening(port) as listener,
        TemporaryDirectory(prefix="ugac-view-", ignore_cleanup_errors=True) as folder,
    ):
        file_list = FileList(Path(folder, "dropped"), display)
        file_list.add(inputs)
        keys = Keys(listener.getsockname()[1])
        app = Guard(application(file_list, Session(translator, Path(folder)), keys.token), keys)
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
