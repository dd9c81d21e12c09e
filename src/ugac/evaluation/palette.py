"""The colours of label images, each pixel's class, and which domain holds the labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ugac.data.label_maps import NEAR, Colour, common_colours, exact_colours, thinned
from ugac.data.normalization import Domain
from ugac.evaluation.eval_set import EvalImage, EvalSet, some
from ugac.io.arrays import Pixels, sample
from ugac.io.image import MAX_CHANNELS, with_channels
from ugac.io.paths import as_path
from ugac.io.yaml_file import read_yaml
from ugac.utils.errors import UgacError

IGNORED = "ignore"  # no score counts a class whose name starts with this
CLUSTERED = "maps"  # the palette that is taken from the data

_MAX_CLUSTERS = 20

KNOWN: dict[str, dict[str, Colour]] = {
    "facades": {
        "background": (0, 0, 222),
        "facade": (0, 48, 255),
        "window": (0, 128, 255),
        "door": (1, 207, 255),
        "cornice": (32, 255, 224),
        "sill": (112, 254, 142),
        "balcony": (192, 255, 63),
        "blind": (255, 240, 1),
        "deco": (255, 159, 0),
        "molding": (255, 80, 0),
        "pillar": (254, 0, 0),
        "shop": (174, 0, 1),
    },
    "cityscapes": {
        "road": (128, 64, 128),
        "sidewalk": (244, 35, 232),
        "building": (70, 70, 70),
        "wall": (102, 102, 156),
        "fence": (190, 153, 153),
        "pole": (153, 153, 153),
        "light": (250, 170, 30),
        "sign": (220, 220, 0),
        "vegetation": (107, 142, 35),
        "terrain": (152, 251, 152),
        "sky": (70, 130, 180),
        "person": (220, 20, 60),
        "rider": (255, 0, 0),
        "car": (0, 0, 142),
        "truck": (0, 0, 70),
        "bus": (0, 60, 100),
        "train": (0, 80, 100),
        "motorcycle": (0, 0, 230),
        "bicycle": (119, 11, 32),
        "ignore void": (0, 0, 0),
        "ignore dynamic": (111, 74, 0),
        "ignore ground": (81, 0, 81),
        "ignore parking": (250, 170, 160),
        "ignore rail track": (230, 150, 140),
        "ignore guard rail": (180, 165, 180),
        "ignore bridge": (150, 100, 100),
        "ignore tunnel": (150, 120, 90),
        "ignore caravan": (0, 0, 90),
        "ignore trailer": (0, 0, 110),
    },
}

SAMPLED_IMAGES = 100
_MIN_FIT = 0.5


@dataclass(frozen=True)
class Palette:
    """Classes by name. Its methods take grey or RGB images in [0, 1], channels last."""

    colours: Mapping[str, Colour]

    @classmethod
    def named(cls, name: str) -> Self:
        """Return a known palette, or that of a YAML or JSON file."""
        if name in KNOWN:
            return cls(KNOWN[name])
        if not as_path(name).is_file():
            choices = ", ".join([*KNOWN, CLUSTERED])
            raise UgacError(f"there is no palette {name!r}. Give a file, or one of: {choices}.")
        entries = read_yaml(as_path(name))
        entries = dict(enumerate(entries)) if isinstance(entries, list) else entries
        if not isinstance(entries, dict) or not 2 <= len(entries) <= MAX_CHANNELS:
            raise UgacError(
                f"{name}: is not a palette. Write 2 to {MAX_CHANNELS} lines of YAML, "
                "such as 'road: [128, 64, 128]'."
            )
        colours = {str(key): _colour(name, key, value) for key, value in entries.items()}
        if len(set(colours.values())) < len(entries):
            raise UgacError(f"{name}: two classes have the same colour. Keep one of them.")
        return cls(colours)

    @classmethod
    def exact(cls, images: Iterable[Pixels]) -> Self | None:
        """Take every colour of images that have only a few, as losslessly saved labels do."""
        colours = exact_colours(map(_levels, images), _MAX_CLUSTERS)
        return None if colours is None else cls._of(colours)

    @classmethod
    def clustered(cls, images: Sequence[Pixels]) -> Self:
        """Take the commonest colours of flat regions, each standing for those close to it."""
        return cls.exact(images) or cls._of(common_colours([*map(_levels, images)], _MAX_CLUSTERS))

    @classmethod
    def _of(cls, colours: Iterable[Colour]) -> Self:
        return cls({f"#{bytes(colour).hex()}": colour for colour in colours})

    def classes(self, images: Pixels) -> Pixels:
        """Return the index of each pixel's nearest colour, by the sum of absolute differences."""
        return self._nearest(images)[0]

    def classes_in(self, images: Pixels, domain: Domain) -> Pixels:
        """Return `classes` of images in a domain's networks' range."""
        return self.classes(as_colours(images, domain))

    def values_in(self, domain: Domain) -> Pixels:
        """Return each class as a pixel in a domain's networks' range."""
        colours = with_channels(np.array(list(self.colours.values()), np.float32), domain.channels)
        return domain.scale(colours) if domain.scaling == "labels" else colours / 255

    def fit(self, images: Iterable[Pixels]) -> float:
        """Return the share of pixels that have one of the colours."""
        pixels = np.concatenate([thinned(image.reshape(-1, image.shape[2])) for image in images])
        return float((self._nearest(pixels)[1] <= NEAR).mean())

    def _nearest(self, images: Pixels) -> tuple[Pixels, Pixels]:
        planes = np.ascontiguousarray(np.moveaxis(_rgb(images), -1, 0))
        best = np.zeros(planes.shape[1:], np.uint8)
        least = np.full(best.shape, np.inf, np.float32)
        for index, colour in enumerate(self.colours.values()):
            distance = sum(np.abs(plane - c) for plane, c in zip(planes, colour, strict=True))
            best[distance < least] = index
            np.minimum(least, distance, out=least)
        return best, least


def as_colours(images: Pixels, domain: Domain) -> Pixels:
    """Return images of the networks' range as a palette takes them: a class number is a grey."""
    return domain.to_units(images) / 255 if domain.scaling == "labels" else images


def _rgb(images: Pixels) -> Pixels:
    return np.broadcast_to(images * np.float32(255), (*images.shape[:-1], 3))


def _levels(image: Pixels) -> Pixels:
    return np.rint(_rgb(image)).clip(0, 255).astype(np.int16)


def _colour(file: str, name: object, value: Any) -> Colour:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    if text.isdecimal():  # a grey level
        text = ", ".join([text] * 3)
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        text = ", ".join(map(str, bytes.fromhex(text[1:])))
    if match := re.fullmatch(r"\(?{0}[, ]+{0}[, ]+{0}\)?".format(r"(\d{1,3})(?:\.0)?"), text):
        red, green, blue = map(int, match.groups())
        if max(red, green, blue) <= 255:
            return red, green, blue
    raise UgacError(
        f"{file}: {name} has no colour. Write three whole numbers from 0 to 255, as in "
        '[128, 64, 128], or "#804080" with its quotes.'
    )


def find_labels(name: str, eval_set: EvalSet) -> tuple[Palette, bool]:
    """Return the palette, and whether the targets, rather than the inputs, have its colours."""
    given = None if name == CLUSTERED else Palette.named(name)
    inputs, candidates = [case.input for case in eval_set.cases], []
    for side, domain in zip((inputs, eval_set.targets), eval_set.domains, strict=True):
        if domain.channels in (1, 3):
            sample = [_picture(image) for image in some(side, SAMPLED_IMAGES)]
            found = Palette.clustered(sample)
            if len((palette := given or found).colours) > 1:
                rank = round(palette.fit(sample), 2), -len(found.colours), side is not inputs
                candidates.append((rank, palette, sample))
    if not candidates or max(rank for rank, _, _ in candidates)[0] < _MIN_FIT:
        raise UgacError(
            f"palette {name}: most pixels of both domains have other colours. "
            "Give the palette of these label images, or leave out --palette."
        )
    (_, _, in_targets), palette, sample = max(candidates, key=lambda candidate: candidate[0])
    _require_all_classes(name, palette, sample)
    return palette, in_targets


def _picture(image: EvalImage) -> Pixels:
    values = sample(image.scaled)
    return as_colours(values[len(values) // 2], image.domain)


def _require_all_classes(name: str, palette: Palette, labels: Sequence[Pixels]) -> None:
    """A background alone fits well, and a forgotten class would merge into its neighbour."""
    exact = Palette.exact(labels)
    colours = list((exact or Palette.clustered(labels)).colours.values())
    own = np.array(list(palette.colours.values()))
    classes = palette.classes(np.array(colours).reshape(-1, 3) / 255)
    distances = np.abs(np.array(colours).reshape(-1, 3) - own[classes]).sum(axis=1)
    for colour, index, distance in zip(colours, classes, distances, strict=True):
        # In JPEG files, several common colours may stand for one class.
        second_best = exact and distance > distances[classes == index].min()
        if second_best or not palette.fit([np.array([[colour]]) / 255]):
            raise UgacError(
                f"palette {name}: has no class for the labels' colour {list(colour)}. "
                "Add it, as red, green and blue from 0 to 255."
            )
