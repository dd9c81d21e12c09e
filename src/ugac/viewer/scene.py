"""One file, translated a slice and a window at a time, and what the page is told of it."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ugac.data.conversion import in_plane, to_domain
from ugac.data.perturbations import PERTURBATIONS, perturb
from ugac.data.resampling import resize
from ugac.inference.images import frames_for
from ugac.inference.maps import Maps
from ugac.inference.model_file import ModelCard
from ugac.inference.ood import is_flagged
from ugac.inference.tiling import Area
from ugac.inference.translator import Translator, as_written, holds_labels
from ugac.io.arrays import Pixels, sample, slices
from ugac.io.image import Image
from ugac.io.sheet import displayed, heat

WINDOW_SIDE = 1024  # with up to three channels; more share as many values
# A window is read with a margin that starts on this grid, where the networks' strides and the
# noise pattern of the passes lie as they do over the whole image.
_MARGIN = 256

_SIGMA_HEADROOM = 1.5  # the colours follow the undamaged σ, and leave it room to grow


@dataclass(frozen=True)
class Viewport:
    """What to look at: a slice, a window's corner in the file's pixels, and the damage."""

    z: int
    top: int = 0
    left: int = 0
    kind: str = "gaussian"
    level: int = 0

    @property
    def undamaged(self) -> Viewport:
        return Viewport(self.z, self.top, self.left)


@dataclass(frozen=True)
class Frame:
    """H×W×C pixels in the files' units."""

    input: Pixels
    maps: Maps[Pixels]  # those that `translate` writes
    unfamiliarity: float | None  # of the whole file or, with damage, of the damaged part


class Scene:
    def __init__(self, translator: Translator, image: Image, *, reverse: bool) -> None:
        self.source, self.target = source, target = translator.domains(reverse=reverse)
        self.image = image = in_plane(frames_for(image, source)[0], source)
        self._predictor, self._context = translator.predictor(reverse=reverse), translator.context
        # Converted whole, since a slice does not tell its volume's brightness.
        in_domain = to_domain(image, source)
        self._scaled = in_domain.scaled
        self._detector = detector = translator.ood_detector(reverse=reverse)
        self._unfamiliarity = detector.unfamiliarity(self._scaled) if detector else None
        self._undamaged: tuple[Viewport, Frame] | None = None

        values = sample(image.pixels)
        peak = float(values.max())
        gain = float(in_domain.convert(values).max()) / peak if peak > 0 else 1.0
        self.input_range = source.low / gain, source.high / gain  # in this file's units

        _, height, width, channels = image.pixels.shape
        self._ratios = self._scaled.shape[1] / height, self._scaled.shape[2] / width
        side = WINDOW_SIDE * math.sqrt(3 / max(3, channels, source.channels, target.channels))
        down, across = (int(side / max(ratio, 1)) for ratio in self._ratios)
        self.window = min(height, down), min(width, across)

    def viewport(self, z: int | None, top: int | None, left: int | None) -> Viewport:
        """Return the nearest viewport within the image; what is not given is centred."""
        depth, height, width, _ = self.image.pixels.shape
        lasts = depth - 1, height - self.window[0], width - self.window[1]
        z, top, left = (
            (last + 1) // 2 if wanted is None else min(max(wanted, 0), last)
            for wanted, last in zip((z, top, left), lasts, strict=True)
        )
        return Viewport(z, top, left)

    def frame(self, viewport: Viewport) -> Frame:
        if viewport.level:
            return self._translated(viewport)
        # Kept, since each damaged frame is compared with it.
        if not self._undamaged or self._undamaged[0] != viewport.undamaged:
            self._undamaged = viewport.undamaged, self._translated(viewport)
        return self._undamaged[1]

    def _translated(self, viewport: Viewport) -> Frame:
        window = (
            slice(viewport.top, viewport.top + self.window[0]),
            slice(viewport.left, viewport.left + self.window[1]),
        )
        read, keep = self._areas(window)
        # The slab ends where the volume does: repeated end slices would cast extra votes.
        reach, depth = self._context // 2, self._scaled.shape[0]
        first = max(viewport.z - reach, 0)
        clean = slices(self._scaled, first, min(viewport.z + reach + 1, depth), *read)
        slab = np.stack([perturb(plane, viewport.kind, viewport.level) for plane in clean])
        shown = (viewport.z - first, *keep)
        written = as_written(self._predictor(slab).apply(lambda values: values[shown]), self.target)
        maps = written.apply_named(
            lambda name, values: resize(values, self.window, labels=holds_labels(name, self.target))
        )

        given = slices(self.image.pixels, viewport.z, viewport.z + 1, *window)[0]
        if not viewport.level:
            return Frame(given, maps, self._unfamiliarity)
        low, high = self.input_range
        damage = resize(slab[shown] - clean[shown], self.window) * (high - low)
        unfamiliarity = self._detector.unfamiliarity(slab) if self._detector else None
        return Frame(given + damage, maps, unfamiliarity)

    def _areas(self, window: Area) -> tuple[Area, Area]:
        """Return what to read of the converted image, and the window's place in that."""
        stride, margin = self._predictor.generator.stride, min(self._predictor.reach, _MARGIN)
        read, keep = [], []
        for span, ratio, size in zip(window, self._ratios, self._scaled.shape[1:3], strict=True):
            start, stop = round(span.start * ratio), round(span.stop * ratio)
            first = max(start - margin, 0) // _MARGIN * _MARGIN
            last = math.ceil((stop + margin) / stride) * stride
            read.append(slice(first, min(last, size)))
            keep.append(slice(start - first, stop - first))
        return (read[0], read[1]), (keep[0], keep[1])


def describe_model(card: ModelCard) -> dict[str, Any]:
    return {
        "method": card.method,
        "domains": [str(card.a), str(card.b)],
        "two_way": "b_to_a" in card.directions,
        "has_sigma": card.has_sigma,
        "coverage": card.calibration.coverage if card.calibration else None,
        "cautions": card.warnings,
        "damage": {
            kind: {"title": each.title, "measure": each.measure, "strengths": each.strengths}
            for kind, each in PERTURBATIONS.items()
        },
        "heat": displayed(heat(np.linspace(0, 1, 256)[:, None])).tolist(),
    }


def encode_frame(scene: Scene, viewport: Viewport) -> bytes:
    """Return a JSON header's length, the header, and the H×W×C maps that it lists, as float32.

    The page colours the maps itself, so its readout needs no further request.
    """
    undamaged, frame, grid = (
        scene.frame(viewport.undamaged),
        scene.frame(viewport),
        scene.image.grid,
    )
    clean, maps = (each.maps.present() | {"input": each.input} for each in (undamaged, frame))
    ranges = {"input": scene.input_range, "image": (scene.target.low, scene.target.high)}
    header = asdict(viewport) | {
        "shape": scene.image.pixels.shape[:3],
        "window": scene.window,
        "format": scene.image.format,
        "aspect": grid.spacing_mm[1] / grid.spacing_mm[2] if grid else 1,
        "channels": {name: values.shape[2] for name, values in maps.items()},
        "moved": {k: _rms(maps[k], clean[k]) / (high - low) for k, (low, high) in ranges.items()},
        "unfamiliarity": frame.unfamiliarity,
        "flagged": is_flagged(frame.unfamiliarity),
    }
    if "sigma" in maps:
        ranges["sigma"] = 0, _SIGMA_HEADROOM * float(np.quantile(clean["sigma"], 0.99)) or 1
        header["mean_sigma"] = float(maps["sigma"].mean())
        header["clean_mean_sigma"] = float(clean["sigma"].mean())
    text = json.dumps(header | {"ranges": ranges}).encode()
    text += b" " * (-len(text) % 4)  # a Float32Array must start on a multiple of four
    planes = (values.astype("<f4").tobytes() for values in maps.values())
    return b"".join([len(text).to_bytes(4, "little"), text, *planes])


def _rms(first: Pixels, second: Pixels) -> float:
    return float(np.sqrt(np.square(np.subtract(first, second, dtype=np.float64)).mean()))
