"""Opening an input for a model, and its real target; a slide without reading all of it."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import tifffile

from ugac.data.alignment import on_grid_of
from ugac.data.conversion import InDomain, in_plane, size_in_domain, to_domain
from ugac.data.foreground import measured_values
from ugac.data.normalization import Domain
from ugac.data.resampling import Resized
from ugac.inference.images import frames_for, shared_gain
from ugac.inference.jobs import Job
from ugac.io.arrays import Array, Converted, Pixels, spread
from ugac.io.formats import kind_of
from ugac.io.image import Image
from ugac.io.tiff import reader as tiff
from ugac.viewer.arrays import Pyramid

Ends = tuple[Pixels, Pixels]  # each channel's values that a network sees as 0 and as 1

_FITTED_VALUES = 2**16


@dataclass(frozen=True)
class OpenImage:
    image: Image  # in the file's units, cut in the model's plane
    scaled: Array  # as the model gets it
    ends: Ends  # in the file's units
    own_plane: str | None  # of the file's slices
    frames: int  # of the 4-D series that it is one of


def open_input(job: Job, domain: Domain, frame: int) -> OpenImage:
    frames = frames_for(_read(job, domain), domain)
    chosen = frames[min(frame, len(frames) - 1)]
    image = in_plane(chosen, domain)
    lazy = isinstance(image.pixels, Pyramid)
    in_domain = to_domain(image, domain, convert=shared_gain(frames, domain), resample=not lazy)
    scaled = in_domain.scaled
    if lazy and (size := size_in_domain(image, domain)) != scaled.shape[1:3]:
        scaled = Pyramid(Resized(scaled, size, domain.scaling == "labels"), [scaled])
    plane = chosen.grid.plane if chosen.grid else None
    return OpenImage(image, scaled, _ends_in_file(image, in_domain), plane, len(frames))


def open_target(job: Job, domain: Domain, frame: int, reference: Image) -> Image:
    """Return a real image of the target domain on an input's grid, in a translation's units."""
    frames = frames_for(_read(job, domain), domain)
    image = frames[min(frame, len(frames) - 1)]
    any_plane = domain.model_copy(update={"plane": None})
    gain = shared_gain(frames, any_plane) or to_domain(image, any_plane, resample=False).convert
    moved = on_grid_of(image, reference, labels=domain.scaling == "labels")
    return replace(moved, pixels=Converted(moved.pixels, gain))


def ends_of(domain: Domain) -> Ends:
    lows, highs = (np.atleast_1d(np.asarray(end, np.float32)) for end in domain.ends)
    return lows, highs


def _read(job: Job, domain: Domain) -> Image:
    """Read a file as `translate` does, but leave a pyramid's tiles until they are looked at."""
    # An image's own gain needs its finest pixels, and NaN must be searched for.
    if not job.further and domain.scaling != "per_image" and kind_of(job.source) == "tiff":
        with suppress(Exception):  # reading it whole will say why
            with tifffile.TiffFile(job.source) as file:
                is_tiled = file.pages.first.is_tiled
            full = tiff.read(job.source, lazy=True) if is_tiled else None
            if full and full.levels > 1 and full.pixels.dtype.kind != "f":
                coarser = (tiff.read(job.source, n, lazy=True) for n in range(1, full.levels))
                return _with_levels(full, [full, *coarser])
    return job.read()


def _with_levels(full: Image, levels: list[Image]) -> Image:
    pixels = [each.pixels for each in levels if each.pixels.shape[::3] == full.pixels.shape[::3]]
    masks = [each.no_data for each in levels if each.no_data is not None]
    no_data = None if full.no_data is None else Pyramid(full.no_data, masks)
    return replace(full, pixels=Pyramid(full.pixels, pixels), no_data=no_data)


def _ends_in_file(image: Image, in_domain: InDomain) -> Ends:
    """Undo the file's gain, offset or bit depth, by a line through two values of each channel."""
    domain, channels = in_domain.domain, image.pixels.shape[3]
    values = measured_values(image).reshape(-1, channels)
    values = values[spread(len(values), _FITTED_VALUES)]
    scaled = domain.scale(in_domain.convert(values))
    lows, highs = (np.resize(end, channels) for end in ends_of(domain))
    for channel in range(0 if domain.classes else channels):
        seen = scaled[:, channel % domain.channels]
        unclipped = (seen > 0) & (seen < 1)
        seen, own = seen[unclipped].astype(float), values[unclipped, channel].astype(float)
        if len(own) and np.ptp(seen):
            span = np.ptp(own) / np.ptp(seen)
            low = own.min() - span * seen.min()
            digits = 4 - int(np.log10(span))  # the rest is float32's rounding
            lows[channel], highs[channel] = round(low, digits), round(low + span, digits)
    return lows, highs
