"""The requests that the page makes."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.requests import ClientDisconnect

from ugac.data.perturbations import LEVEL_NAMES, PERTURBATIONS
from ugac.inference.jobs import Job
from ugac.io.sheet import displayed, heat
from ugac.utils.errors import UgacError
from ugac.viewer.file_list import MAX_UPLOADED_BYTES, FileList, TooLarge
from ugac.viewer.pictures import Layer, Section, readout, tile
from ugac.viewer.scene import View
from ugac.viewer.session import Session

_STATIC = Path(__file__).with_name("static")
# Spelled out, since Windows' registry may call a script plain text.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

Index = Annotated[int, Query(ge=0)]
Shown = tuple[dict[str, Layer], Section]


def application(file_list: FileList, session: Session, token: str) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    for routes in (_page(), _files(file_list), _results(file_list, session), _pictures(session)):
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
    assets = {path.name: path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES}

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

    @routes.post("/drops")
    def new_drop() -> dict[str, int]:
        return {"drop": file_list.new_drop()}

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
    routes, card = APIRouter(), session.translator.card

    def listed(index: int) -> Job:
        if index not in range(len(file_list.jobs)):
            raise UgacError(f"There is no file {index}. Reload the page.")
        return file_list.jobs[index]

    @routes.get("/model")
    def model() -> dict[str, Any]:
        return {
            "name": session.translator.name,
            "domains": [
                {"name": _text(each.name), "holds": str(each)} for each in (card.a, card.b)
            ],
            "two_way": "b_to_a" in card.directions,
            "reverse": session.reverse,
            "has_sigma": card.has_sigma,
            "calibrated": card.calibration is not None,
            "coverage": card.calibration.coverage if card.calibration else None,
            "cautions": card.warnings,
            "damage": {
                kind: {"title": each.title, "measure": each.measure, "strengths": each.strengths}
                for kind, each in PERTURBATIONS.items()
            },
            "levels": LEVEL_NAMES,
            "heat": displayed(heat(np.linspace(0, 1, 16)[:, None])).tolist(),
        }

    @routes.get("/files/{index}/view")
    def look(job: Annotated[Job, Depends(listed)], view: Annotated[View, Query()]) -> Any:
        answer, target = session.look(job, view), session.target_of(job, view.reverse)
        return answer | {
            "warnings": list(map(_text, answer["warnings"])),
            "target": target and _text(target.name.as_posix()),
        }

    # In two steps: the page can show an error, and the browser can stream the file to disk.
    @routes.post("/files/{index}/result")
    def prepare(job: Annotated[Job, Depends(listed)], stamp: str, reverse: bool = False) -> None:
        session.archive(job, reverse, stamp)

    @routes.get("/files/{index}/result")
    def download(
        job: Annotated[Job, Depends(listed)], stamp: str, reverse: bool = False
    ) -> Response:
        name = _text("_".join(job.stem.parts)) + ("-b-to-a.zip" if reverse else "-a-to-b.zip")
        archive = session.archive(job, reverse, stamp)
        return FileResponse(archive, media_type="application/zip", filename=name)

    return routes


def _pictures(session: Session) -> APIRouter:
    routes = APIRouter(prefix="/pictures/{key}")

    def shown(key: str, plane: str, z: Index) -> Shown:
        image, layers = session.layers(key)
        return layers, Section.of(image, plane, z)

    @routes.get("/tile")
    def one_tile(
        pictures: Annotated[Shown, Depends(shown)],
        layer: str,
        shrink: Annotated[int, Query(ge=1)],
        x: Index,
        y: Index,
        low: float = 0,
        high: float = 1,
    ) -> Response:
        layers, section = pictures
        if layer not in layers or not low < high:
            return Response(status_code=404)
        png = tile(layers[layer], section, shrink, x, y, (low, high))
        return Response(png, media_type="image/png")

    @routes.get("/values")
    def values(pictures: Annotated[Shown, Depends(shown)], row: Index, column: Index) -> Any:
        layers, section = pictures
        return {name: readout(layer, section, row, column) for name, layer in layers.items()}

    return routes


def _text(value: object) -> str:
    """Return text that JSON can carry, which a file's name need not be."""
    return str(value).encode(errors="replace").decode()
