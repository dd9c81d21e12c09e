"""Damage to test with: the paper's three noises, and six kinds that users meet.

Each takes one H×W×C image, nominally in [0, 1], and leaves its result unclipped.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import imagecodecs
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from ugac.io.arrays import Pixels
from ugac.utils.errors import UgacError

LEVELS = (1, 2, 3)  # the paper's NL1 to NL3; NL0 is the clean image
LEVEL_NAMES = ("clean", "mild", "medium", "strong")


def _normal(image: Pixels, rng: Generator) -> Pixels:
    return rng.standard_normal(image.shape, np.float32)


def _gaussian(image: Pixels, deviation: float, rng: Generator) -> Pixels:
    return image + deviation * _normal(image, rng)


def _uniform(image: Pixels, width: float, rng: Generator) -> Pixels:
    return image + width * rng.random(image.shape, np.float32)


def _impulse(image: Pixels, chance: float, rng: Generator) -> Pixels:
    hit = rng.random((*image.shape[:2], 1), np.float32) < chance
    return np.where(hit, rng.random(image.shape, np.float32), image)


def _rician(image: Pixels, deviation: float, rng: Generator) -> Pixels:
    """The magnitude of a complex signal with Gaussian noise, as in MRI."""
    return np.hypot(_gaussian(image, deviation, rng), deviation * _normal(image, rng))


def _bias(image: Pixels, log_gain: float, rng: Generator) -> Pixels:
    """A smooth gain between exp(−log_gain) and exp(log_gain): uneven coils or lighting."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in image.shape[:2]), indexing="ij")
    terms = np.stack([x, y, x * y, x * x - 1 / 3, y * y - 1 / 3], axis=-1)
    field = terms @ rng.standard_normal((5, 1))
    return image * np.exp(log_gain * field / np.abs(field).max())


def _blur(image: Pixels, deviation: float, rng: Generator) -> Pixels:
    return gaussian_filter(image, deviation, axes=(0, 1))


def _jpeg(image: Pixels, quality_lost: float, rng: Generator) -> Pixels:
    low, high = min(float(image.min()), 0), max(float(image.max()), 1)
    levels = np.rint((image - low) * (255 / (high - low))).astype(np.uint8)
    pictures = [levels] if image.shape[2] == 3 else np.moveaxis(levels, 2, 0)
    files = [
        imagecodecs.jpeg8_encode(picture.copy(), level=round(100 - quality_lost))
        for picture in pictures
    ]
    return np.dstack([imagecodecs.jpeg8_decode(file) for file in files]) * (high - low) / 255 + low


def _ghosting(image: Pixels, share: float, rng: Generator) -> Pixels:
    """Part of the signal lands half the field of view away, as in MRI's N/2 ghost."""
    axis = int(rng.integers(2))
    return (1 - share) * image + share * np.roll(image, image.shape[axis] // 2, axis)


def _stripes(image: Pixels, amplitude: float, rng: Generator) -> Pixels:
    """A wave of any direction with a period of 4 to 16 pixels: a k-space spike, or banding."""
    angle, phase = rng.uniform(0, 2 * np.pi, 2)
    y, x = np.indices((*image.shape[:2], 1), sparse=True)[:2]
    along = (x * np.cos(angle) + y * np.sin(angle)) / rng.uniform(4, 16)
    return image + amplitude * np.sin(2 * np.pi * along + phase)


@dataclass(frozen=True)
class Perturbation:
    title: str
    apply: Callable[[Pixels, float, Generator], Pixels]
    measure: str  # what the strengths are
    strengths: tuple[float, float, float]


PERTURBATIONS = {
    "gaussian": Perturbation("Gaussian noise", _gaussian, "deviation", (0.1, 0.2, 0.3)),
    "uniform": Perturbation("Uniform noise", _uniform, "width", (0.2, 0.4, 0.6)),
    "impulse": Perturbation("Impulse noise", _impulse, "share of pixels", (0.15, 0.3, 0.45)),
    "rician": Perturbation("Rician noise", _rician, "deviation", (0.05, 0.1, 0.15)),
    "bias": Perturbation("Bias field", _bias, "largest log gain", (0.2, 0.4, 0.6)),
    "blur": Perturbation("Blur", _blur, "deviation in pixels", (0.5, 1.0, 1.5)),
    "jpeg": Perturbation("JPEG", _jpeg, "100 − quality", (30, 60, 90)),
    "ghosting": Perturbation("Ghosting", _ghosting, "share of the signal", (0.1, 0.2, 0.3)),
    "stripes": Perturbation("Stripes", _stripes, "amplitude", (0.1, 0.2, 0.3)),
}
PAPER_NOISES = ("gaussian", "uniform", "impulse")


def kinds_named(damage: str | Iterable[str]) -> list[str]:
    """Return the kinds of `none`, `paper`, `all` and kinds' own names, listed or with commas."""
    sets = {"none": (), "paper": PAPER_NOISES, "all": tuple(PERTURBATIONS)}
    chosen: set[str] = set()
    for name in map(str.strip, damage.split(",") if isinstance(damage, str) else damage):
        if name not in sets and name not in PERTURBATIONS:
            raise UgacError(
                f"there is no damage {name!r}. Give none, paper, all, or some of: "
                f"{', '.join(PERTURBATIONS)}."
            )
        chosen.update(sets.get(name, [name]))
    return [kind for kind in PERTURBATIONS if kind in chosen]


def perturb(image: Pixels, kind: str, level: int, seed: int = 0) -> Pixels:
    """Return the float32 image at a level from 0 to 3.

    The draws follow from the seed, the kind and the pixels. So every model meets the same damage,
    whatever the file is called, and the levels differ in strength alone.
    """
    image = np.ascontiguousarray(image, np.float32)
    if level == 0:
        return image
    rng = np.random.default_rng([seed, zlib.crc32(kind.encode()), zlib.crc32(image.data)])
    perturbation = PERTURBATIONS[kind]
    damaged = perturbation.apply(image, perturbation.strengths[level - 1], rng)
    return damaged.astype(np.float32, copy=False)
