"""The requests that the page makes."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.requests import ClientDisconnect

from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.errors import UgacError
from ugac.inference.naming import Job
from ugac.viewer.library import MOST_UPLOADED_BYTES, Library, TooLarge
from ugac.viewer.messages import describe_model, encode_frame
from ugac.viewer.workbench import Workbench

_STATIC = Path(__file__).with_name("static")
# Spelled out, since Windows' registry may call a script plain text.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def application(library: Library, workbench: Workbench, token: str) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    for routes in (_page(), _files(library), _results(library, workbench)):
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


def _files(library: Library) -> APIRouter:
    routes = APIRouter()

    @routes.get("/files")
    def files() -> dict[str, Any]:
        names = [_text(job.name.as_posix()) for job in library.jobs]
        return {"names": names, "most_uploaded_bytes": MOST_UPLOADED_BYTES}

    @routes.put("/drops/{drop}")
    async def upload(
        drop: int, name: str, request: Request, content_length: Annotated[int, Header()] = 0
    ) -> None:
        await library.receive(drop, name, request.stream(), content_length)

    @routes.post("/drops/{drop}")
    def add_drop(drop: int) -> dict[str, int]:
        return {"first": library.add_drop(drop)}

    return routes


def _results(library: Library, workbench: Workbench) -> APIRouter:
    routes = APIRouter()

    def listed(index: int) -> Job:
        if index not in range(len(library.jobs)):
            raise UgacError(f"there is no file {index}. Reload the page.")
        return library.jobs[index]

    @routes.get("/model")
    def model() -> dict[str, Any]:
        return describe_model(workbench.translator.card)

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
        with workbench.scene(job, reverse=reverse) as scene:
            shot = replace(scene.aim(z, top, left), kind=kind, level=level)
            return Response(encode_frame(scene, shot), media_type="application/octet-stream")

    # In two steps: the page can show an error, and the browser can stream the file to disk.
    @routes.post("/files/{index}/result")
    def prepare(job: Annotated[Job, Depends(listed)], reverse: bool = False) -> None:
        workbench.archive(job, reverse=reverse)

    @routes.get("/files/{index}/result")
    def download(job: Annotated[Job, Depends(listed)], reverse: bool = False) -> Response:
        name = f"{_text(job.stem.name)}-{'b-to-a' if reverse else 'a-to-b'}.zip"
        archive = workbench.archive(job, reverse=reverse)
        return FileResponse(archive, media_type="application/zip", filename=name)

    return routes


def _text(value: object) -> str:
    """Return text that JSON can carry, which a file's name need not be."""
    return str(value).encode(errors="replace").decode()
