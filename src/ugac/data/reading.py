"""Reading many image files at once."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ugac.arrays import ALL, Array
from ugac.arrays.disk import Cache
from ugac.data.layout import Source
from ugac.data.profile import Profile
from ugac.domain import Domain
from ugac.errors import UgacError, about
from ugac.image import Image
from ugac.io import read_image
from ugac.progress import Display
from ugac.resampling import admit

_MOST_READERS = 8


@dataclass(frozen=True)
class Loaded:
    path: Path
    profile: Profile
    pixels: Array | None  # None if they were not kept

    def admitted(self, domain: Domain) -> Array:
        assert self.pixels is not None
        with about(self.path):
            return admit(self.pixels, domain, self.profile.grid, self.profile.modality)


def read_all(
    sources: Sequence[Source], cache: Cache | None, display: Display
) -> tuple[list[dict[Path, Loaded]], list[str]]:
    """Return each source's readable images, and a message for each of the other files."""
    users = defaultdict(list)  # side-by-side files are read once for both domains
    for index, source in enumerate(sources):
        for path in source.files:
            users[path].append(index)

    def read(path: Path) -> list[Loaded] | str:
        try:
            image = read_image(path, sources[users[path][0]].series.get(path, ()))
            parts = [half_of(image, sources[index].half) for index in users[path]]
            return [
                Loaded(path, Profile.of(p), cache.keep(p.pixels) if cache else None) for p in parts
            ]
        except UgacError as error:
            return f"{path}: {error}"

    results = {}
    with ThreadPoolExecutor(_MOST_READERS) as pool, display.bar("Reading", len(users)) as advance:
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
