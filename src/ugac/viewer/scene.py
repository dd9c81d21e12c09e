"""One open file: its layers, the work that a view of it needs, and what the page is told."""

import math
import time
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from ugac.data.foreground import content
from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.inference.jobs import Job
from ugac.inference.ood import is_flagged
from ugac.inference.translator import Translator
from ugac.io.arrays import Pixels, sample
from ugac.io.image import Image
from ugac.utils.errors import UgacError
from ugac.viewer.arrays import DAMAGED_SIDE, Corner, Mosaic
from ugac.viewer.opening import ends_of, open_input, open_target
from ugac.viewer.pictures import TILE_SIDE, Layer, Section, planes_of
from ugac.viewer.translation import Translation

MAX_UNASKED_BLOCKS = 400  # a view that lacks more waits until the user asks for it

_WORKING_SECONDS = 0.7  # between two pictures of the progress
_SIGMA_HEADROOM = 1.5  # the colours follow the undamaged σ, and leave it room to grow
_MEASURED_SIDE = 256
_SURVEYED_VALUES = 2**18
_MAX_EMPTY_CONTENT = 0.005  # of a view's pixels

Share = Annotated[float, Field(ge=0, le=1)]


class View(BaseModel):
    """What the page looks at. Its edges are shares of a slice's sides."""

    reverse: bool = False
    frame: NonNegativeInt = 0
    plane: str | None = None
    z: NonNegativeInt | None = None
    top: Share = 0
    bottom: Share = 1
    left: Share = 0
    right: Share = 1
    kind: Literal[*PERTURBATIONS] = "gaussian"  # type: ignore[valid-type]
    level: int = Field(0, ge=0, le=LEVELS[-1])
    unlimited: bool = False  # translate it, however large it is

    def spans(self, section: Section) -> list[slice]:
        """Return the rows and the columns in view; at least one of each."""
        edges, spans = [(self.top, self.bottom), (self.left, self.right)], []
        for (first, last), size in zip(edges, section.shape[1:], strict=True):
            start = min(int(first * size), size - 1)
            spans.append(slice(start, max(math.ceil(last * size), start + 1)))
        return spans


class Scene:
    def __init__(
        self, translator: Translator, job: Job, target: Job | None, *, reverse: bool, frame: int
    ) -> None:
        self._translator, self._reverse = translator, reverse
        self._source_domain, self._target_domain = translator.domains(reverse=reverse)
        self._opened = opened = open_input(job, self._source_domain, frame)
        self.image = opened.image
        self._warnings = [f"{job.name.name} {warning}" for warning in self.image.warnings]
        self._target: Image | None = None
        if target:
            try:
                self._target = open_target(target, self._target_domain, frame, self.image)
            except UgacError as error:
                self._warnings.append(f"The real target cannot be shown. {target.name}: {error}")

        self._clean = self._shown = Translation(translator, opened, reverse, "", 0)
        self._scores = {self._clean.key: translator.unfamiliarity(opened.scaled, reverse=reverse)}
        self._richest = self._richest_block()
        self._clean.translate(self._richest)
        if sigma := self._clean.maps.get("sigma"):
            values = sigma[self._clean.blocks.region(self._richest)]
            self._sigma_top = _SIGMA_HEADROOM * float(np.quantile(values, 0.99)) or 1

    def _richest_block(self) -> Corner:
        """Return the block with the most detail, which sets σ's colours for the whole file."""
        blocks, values = self._clean.blocks, sample(self._opened.scaled, _SURVEYED_VALUES)
        detail = np.abs(np.diff(values, axis=2, prepend=values[:, :, :1])).sum(axis=3)
        starts = []
        for axis, (size, side) in enumerate(zip(blocks.shape, blocks.sides, strict=False)):
            places = np.arange(values.shape[axis]) * size // values.shape[axis]
            own, firsts = np.unique(places - places % side, return_index=True)
            detail = np.add.reduceat(detail, firsts, axis)
            starts.append(own)
        best = np.unravel_index(detail.argmax(), detail.shape)
        return tuple(int(own[index]) for own, index in zip(starts, best, strict=True))

    def layers(self, key: str) -> dict[str, Layer] | None:
        """Return what can be shown of the translation with this key, if it is still held."""
        held = next((each for each in (self._clean, self._shown) if each.key == key), None)
        if not held:
            return None
        no_data, ends = self.image.no_data, ends_of(self._target_domain)

        def made(name: str) -> Mosaic:
            return held.maps.get(name) or Mosaic((*self.image.pixels.shape[:3], 1))

        given = made("input") if held.damage else self.image.pixels
        layers = {"input": Layer(given, self._opened.ends, no_data)}
        for name in self._clean.maps:
            layers[name] = Layer(made(name), ends, no_data)
        if "sigma" in layers:
            top = np.zeros(1, np.float32), np.full(1, self._sigma_top, np.float32)
            layers["sigma"] = Layer(made("sigma"), top, no_data, is_sigma=True)
        if self._target:
            layers["target"] = Layer(self._target.pixels, ends, self._target.no_data)
        return layers

    def look(self, view: View) -> dict[str, Any]:
        """Translate for a short while what a view lacks, and describe it."""
        shown = self._with_damage(view.kind, view.level)
        section = Section.of(self.image, view.plane or self._opened.own_plane, view.z)
        spans = view.spans(section)
        region = section.region(*spans)
        corners = shown.blocks.covering(region)
        missing = [corner for corner in corners if corner not in shown.done]
        paused = len(missing) > MAX_UNASKED_BLOCKS and not view.unlimited
        if not paused:
            middle = (np.array(corners[0]) + corners[-1]) / 2
            missing.sort(key=lambda corner: math.dist(corner, middle), reverse=True)
            end = time.monotonic() + _WORKING_SECONDS
            while missing and time.monotonic() < end:
                corner = missing.pop()
                self._clean.translate(corner)  # to compare with
                shown.translate(corner)

        layers, score = self.layers(shown.key) or {}, self._scores[shown.key]
        return {
            "key": shown.key,
            "format": self.image.format,
            "frames": self._opened.frames,
            "planes": list(planes_of(self.image)),
            "plane": section.plane,
            "shape": section.shape,
            "z": section.z,
            "aspect": section.aspect,
            "tile_side": TILE_SIDE,
            "ranges": {name: layer.range for name, layer in layers.items()},
            "translated": len(shown.done),
            "in_view": len(corners),
            "missing": len(missing),
            "paused": paused,
            "unfamiliarity": score,
            "flagged": is_flagged(score),
            "flagged_undamaged": is_flagged(self._scores[self._clean.key]),
            "warnings": self._warnings,
            "measures": None if missing else self._measures(shown, section, spans),
        }

    def _with_damage(self, kind: str, level: int) -> Translation:
        if not level:
            return self._clean
        if self._shown.damage != (kind, level):
            shown = Translation(self._translator, self._opened, self._reverse, kind, level)
            scored = shown.source
            if max(scored.shape[1:3]) > DAMAGED_SIDE:  # damaging all of it would take long
                scored = scored[shown.for_model(shown.blocks.region(self._richest))]
            self._scores[shown.key] = self._translator.unfamiliarity(scored, reverse=self._reverse)
            self._shown = shown
        return self._shown

    def _measures(self, shown: Translation, section: Section, spans: list[slice]) -> dict[str, Any]:
        """Measure an even sample of the pixels in view that hold data."""
        step = math.ceil(max(span.stop - span.start for span in spans) / _MEASURED_SIDE)
        spans = [slice(span.start, span.stop, step) for span in spans]
        clean = self.layers(self._clean.key) or {}
        given = section.read(clean["input"].pixels, *spans)
        kept = np.ones(given.shape[:2], bool)
        if self.image.no_data is not None:
            kept = ~section.read(self.image.no_data, *spans).any(axis=2)
        if not kept.any():
            return {"empty": True}

        def values(translation: Translation, name: str) -> Pixels:
            return section.read(translation.maps[name], *spans)[kept]

        filled = content(clean["input"].shares(given[kept]), self._source_domain.background_level)
        measures: dict[str, Any] = {"empty": bool(filled.mean() < _MAX_EMPTY_CONTENT)}
        if "sigma" in clean:
            measures["mean_sigma"] = float(values(shown, "sigma").mean())
            measures["clean_mean_sigma"] = float(values(self._clean, "sigma").mean())
        if shown.damage:
            after, before = (
                clean["image"].shares(values(t, "image")) for t in (shown, self._clean)
            )
            measures["moved"] = {
                "input": _rms(values(shown, "damage")),
                "image": _rms(after - before),
            }
        return measures


def _rms(values: Pixels) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
