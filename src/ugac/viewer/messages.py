"""What the page is told about the model and about each frame."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from ugac.data.perturbations import PERTURBATIONS
from ugac.image import Pixels
from ugac.inference.familiarity import is_flagged
from ugac.inference.model_file import ModelCard
from ugac.io.sheet import displayed, heat
from ugac.viewer.scene import Scene, Shot

_SIGMA_HEADROOM = 1.5  # the colours follow the undamaged σ, and leave it room to grow


def describe_model(card: ModelCard) -> dict[str, Any]:
    return {
        "method": card.method,
        "domains": [str(card.a), str(card.b)],
        "two_way": "b_to_a" in card.directions,
        "has_sigma": card.has_sigma,
        "coverage": card.calibration.coverage if card.calibration else None,
        "cautions": card.cautions,
        "damage": {
            kind: {"title": each.title, "measure": each.measure, "strengths": each.strengths}
            for kind, each in PERTURBATIONS.items()
        },
        "heat": displayed(heat(np.linspace(0, 1, 256)[:, None])).tolist(),
    }


def encode_frame(scene: Scene, shot: Shot) -> bytes:
    """Return a JSON header's length, the header, and the H×W×C maps that it lists, as float32.

    The page colours the maps itself, so its readout needs no further request.
    """
    clean, frame = scene.frame(shot.undamaged).maps, scene.frame(shot)
    maps, grid = frame.maps, scene.image.grid
    ranges = {"input": scene.input_range, "image": (scene.target.low, scene.target.high)}
    header = asdict(shot) | {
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
