"""Reading the images of sources; what memory cannot hold waits on disk."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ugac.data.alignment import on_grid_of
from ugac.data.channels import Channels, SeveralInputs
from ugac.data.foreground import either_lacks_data
from ugac.data.image_stats import ImageStats
from ugac.data.layout import Source, sequence_of
from ugac.io.arrays import ALL, Cache
from ugac.io.files import read_image
from ugac.io.image import Image
from ugac.utils.errors import UgacError, about
from ugac.utils.progress import Display

_MAX_READERS = 8


@dataclass(frozen=True)
class LoadedImage:
    path: Path
    stats: ImageStats
    image: Image | None  # None if it was not kept


def read_source(source: Source, path: Path, level: int = 0) -> Image:
    """Read one of a source's images, with those of further inputs as further channels.

    The error's message leaves the path to the caller.
    """
    images = [read_image(path, source.series.get(path, ()), level)]
    for other in source.further.get(path, ()):
        with about(f"its input {other}"):
            image = read_image(other, source.series.get(other, ()), level)
            labels = ImageStats.of(image).scaling == "labels"
            images.append(on_grid_of(image, images[0], labels=labels))
    if len(images) == 1:
        return images[0]
    words = tuple({sequence_of(each), *each.parts} for each in (path, *source.further[path]))
    return SeveralInputs(**vars(_stacked(images)), words=words)


def _stacked(images: Sequence[Image]) -> Image:
    modalities = {image.modality for image in images}
    return replace(
        images[0],
        pixels=Channels([image.pixels for image in images]),
        no_data=either_lacks_data(images),
        modality=modalities.pop() if len(modalities) == 1 else "",
        colour=False,
        warnings=tuple(dict.fromkeys(text for image in images for text in image.warnings)),
    )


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
            image = read_source(sources[users[path][0]], path)
            parts = [half_of(image, sources[index].half) for index in users[path]]
            return [
                LoadedImage(path, ImageStats.of(p), kept(p, cache) if cache else None)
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


def kept(image: Image, cache: Cache) -> Image:
    no_data = None if image.no_data is None else cache.keep(image.no_data)
    return replace(image, pixels=cache.keep(image.pixels), no_data=no_data)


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
    no_data = None if image.no_data is None else image.no_data[ALL, ALL, columns]
    return replace(image, pixels=image.pixels[ALL, ALL, columns], no_data=no_data)
