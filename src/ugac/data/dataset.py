"""The images of both domains, read and checked; what memory cannot hold waits on disk."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np

from ugac.data.framing import Framing
from ugac.data.layout import Source, Sources
from ugac.data.normalization import (
    Domain,
    ImageStats,
    Scaling,
    fit_domain,
    on_one_grid,
    to_domain,
    usual_plane,
)
from ugac.data.sampling import CropSampler, ImageSlices
from ugac.data.splits import Split, split_pictures, split_slab, split_subjects
from ugac.data.subjects import Subjects, find_subjects
from ugac.io.arrays import ALL, Array, Cache, Converted, allocate, bands, in_file_order
from ugac.io.files import read_image
from ugac.io.image import Image
from ugac.utils.errors import UgacError, about, listing
from ugac.utils.progress import Display
from ugac.utils.settings import Settings

_MAX_READERS = 8


class ReadSettings(Settings):
    """The settings that bear on how files are read. What is None follows from the files."""

    scaling_a: Scaling | None = None
    scaling_b: Scaling | None = None
    subject: str | None = None  # a regular expression that finds the subject in a relative path


@dataclass(frozen=True)
class LoadedImage:
    path: Path
    stats: ImageStats
    pixels: Array | None  # None if they were not kept

    def in_domain(self, domain: Domain) -> Array:
        assert self.pixels is not None
        with about(self.path):
            return to_domain(self.pixels, domain, self.stats.grid, self.stats.modality)


def read_all(
    sources: Sequence[Source], cache: Cache | None, display: Display
) -> tuple[list[dict[Path, LoadedImage]], list[str]]:
    """Return each source's readable images, and a message for each of the other files."""
    users = defaultdict(list)  # side-by-side files are read once for both domains
    for index, source in enumerate(sources):
        for path in source.files:
            users[path].append(index)

    def read(path: Path) -> list[LoadedImage] | str:
        try:
            image = read_image(path, sources[users[path][0]].series.get(path, ()))
            parts = [half_of(image, sources[index].half) for index in users[path]]
            return [
                LoadedImage(path, ImageStats.of(p), cache.keep(p.pixels) if cache else None)
                for p in parts
            ]
        except UgacError as error:
            return f"{path}: {error}"

    results = {}
    with ThreadPoolExecutor(_MAX_READERS) as pool, display.bar("Reading", len(users)) as advance:
        for path, result in zip(users, pool.map(read, users), strict=True):
            results[path] = result
            advance()
    read_ones = {path: result for path, result in results.items() if isinstance(result, list)}
    images = [
        {p: read_ones[p][users[p].index(index)] for p in source.files if p in read_ones}
        for index, source in enumerate(sources)
    ]
    return images, [result for result in results.values() if isinstance(result, str)]


def half_of(image: Image, half: int | None) -> Image:
    """Return the left (0) or right (1) image of a side-by-side file; None takes the whole."""
    if half is None:
        return image
    width = image.pixels.shape[2]
    if width % 2 or image.modality is not None:
        kind = f"{width} pixels wide" if image.modality is None else image.format
        raise UgacError(
            f"is {kind}, so it is not two images side by side. "
            "Remove it, or give the two domains' folders."
        )
    columns = slice(half * width // 2, (half + 1) * width // 2)
    return replace(image, pixels=image.pixels[ALL, ALL, columns])


@dataclass(frozen=True)
class DomainImages:
    """One domain's images, in its channels and units."""

    domain: Domain
    parts: list[ImageSlices]
    subjects: Subjects
    slice_gap_mm: float | None = None

    @property
    def images(self) -> list[Array]:
        return [part.image for part in self.parts]


@dataclass(frozen=True)
class Dataset:
    """Both domains, and true pairs of their images."""

    a: DomainImages
    b: DomainImages
    pairs: list[ImageSlices]  # A's and B's channels stacked, and already scaled
    settings: ReadSettings = field(default_factory=ReadSettings)

    @classmethod
    def read(
        cls,
        sources: Sources,
        pairs: Sources | None,
        display: Display,
        settings: ReadSettings = ReadSettings(),  # noqa: B008
    ) -> Self:
        cache = Cache()
        (a, b, *paired), problems = read_all([*sources, *(pairs or ())], cache, display)
        if problems:
            raise UgacError(listing(problems))
        all_stats = [{path: file.stats for path, file in files.items()} for files in (a, b)]
        scalings = settings.scaling_a, settings.scaling_b
        first, second = (
            fit_domain(source.folder, own, scaling)
            for source, own, scaling in zip(sources, all_stats, scalings, strict=True)
        )
        domains = on_one_grid(first, second)
        planes = [usual_plane(file.stats for file in files.values()) for files in (a, b)]
        if all(planes) and planes[0] != planes[1]:
            raise UgacError(
                f"{sources[0].folder} has {planes[0]} slices, and {sources[1].folder} {planes[1]} "
                "ones, so one cannot become the other. Reslice one of them."
            )
        subjects = find_subjects(sources, all_stats, settings.subject)
        matched = zip(*(images.values() for images in paired), strict=True)
        return cls(
            _collect(a, domains[0], subjects[0], cache),
            _collect(b, domains[1], subjects[1], cache),
            [_stack_pair(both, domains, cache) for both in matched],
            settings,
        )

    def splits(self, held_out_share: float) -> tuple[Split, Split]:
        a, b = self.a, self.b
        return self._split(a, b, held_out_share), self._split(b, a, held_out_share)

    def _split(self, side: DomainImages, other: DomainImages, share: float) -> Split:
        subjects = [*side.subjects.of.values()], [*other.subjects.of.values()]
        if side.domain.volumes:
            whole = split_subjects(side.parts, *subjects, share)
            return whole or split_slab(side.parts, *subjects, share)
        whole = split_subjects(side.parts, *subjects, share) if self.settings.subject else None
        return whole or split_pictures(side.parts, share)

    @cached_property
    def framing(self) -> Framing:
        return Framing.of([(side.parts, side.domain.scale) for side in (self.a, self.b)])

    def samplers(
        self, held_out_share: float, slices: int, side: int, centred: bool = False
    ) -> dict[str, CropSampler]:
        """Return samplers of windows by name: `a` and `b` to train on, any `pairs`, and
        `held_out_a` and `held_out_b`, which are training images where none can be spared."""
        found = {}
        for name, own, split in zip(
            "ab", (self.a, self.b), self.splits(held_out_share), strict=True
        ):
            for key, parts in (name, split.training), (f"held_out_{name}", split.held_out):
                found[key] = CropSampler(
                    parts or split.training, side, own.domain.scale, slices, centred
                )
        if self.pairs:
            found["pairs"] = CropSampler(self.pairs, side, context=slices, centred=centred)
        return found

    def views(
        self, held_out_share: float, slices: int, min_side: int = 0
    ) -> dict[str, CropSampler]:
        """Return such samplers of whole views."""
        framing = self.framing
        return self.samplers(held_out_share, slices, max(framing.side, min_side), framing.objects)

    def digest(self) -> str:
        """Identify the pixels and their order, wherever the files are."""
        digest = hashlib.sha256()
        for images in (self.a.images, self.b.images, [part.image for part in self.pairs]):
            kinds = [(*image.shape[image.shape[0] == 1 :], image.dtype.name) for image in images]
            digest.update(str(kinds).encode())
            for image in images:
                for band in in_file_order(image):
                    digest.update(np.ascontiguousarray(band).data)
        return digest.hexdigest()


def _collect(
    files: Mapping[Path, LoadedImage], domain: Domain, subjects: Subjects, cache: Cache
) -> DomainImages:
    parts = []
    for file in files.values():
        image = file.in_domain(domain)
        resampled = not isinstance(image, Converted)  # and so a copy, which needs a place
        parts.append(ImageSlices(cache.keep(image) if resampled else image, file.stats.filled))
    gaps = [file.stats.grid.spacing_mm[0] for file in files.values() if file.stats.grid]
    return DomainImages(domain, parts, subjects, median(gaps) if gaps else None)


def _stack_pair(
    files: tuple[LoadedImage, ...], domains: tuple[Domain, Domain], cache: Cache
) -> ImageSlices:
    a, b = (Converted(file.in_domain(d), d.scale) for file, d in zip(files, domains, strict=True))
    if a.shape[:3] != b.shape[:3] or not files[0].stats.overlays(files[1].stats):
        raise UgacError(
            f"{files[0].path} and {files[1].path} differ in size or place. Pairs must be aligned."
        )
    both = allocate((*a.shape[:3], a.shape[3] + b.shape[3]), np.float32)
    for region in bands(both.shape):
        both[region] = np.concatenate([a[region], b[region]], axis=3)
    return ImageSlices(cache.keep(both), files[0].stats.filled)
