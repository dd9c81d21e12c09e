"""Turning an image into a domain's pixels, and a translation back onto the image's grid."""

from dataclasses import dataclass, replace

import numpy as np

from ugac.data.channels import SeveralInputs
from ugac.data.foreground import measured_values, with_background
from ugac.data.normalization import Converter, Domain
from ugac.data.planes import require_cut, turned
from ugac.data.resampling import MAX_RESAMPLING, resize_slices
from ugac.io.arrays import Array, Converted, Pixels, rearranged, sample, stored
from ugac.io.geometry import Axes
from ugac.io.image import Image
from ugac.utils.errors import UgacError

_DISTINCT = {"CT", "MR", "PT"}
_SAME_SPACING = 1.1  # pixel sizes within this ratio are left as they are
_MIN_DEPTH = 0.2  # of a typical volume's; a thinner slab does not tell its gain


@dataclass(frozen=True)
class InDomain:
    """An image in a domain's channels, units, plane and pixel size, with background for no data."""

    pixels: Array
    domain: Domain
    convert: Converter  # from the file's channels and units
    axes: Axes | None  # from the file's plane, if that is another
    size: tuple[int, ...]  # of a slice before resampling

    @property
    def scaled(self) -> Array:
        """Return the pixels in the networks' range."""
        return Converted(self.pixels, self.domain.scale)

    def back(self, values: Array, *, labels: bool = False) -> Array:
        """Bring any map of `pixels` to the image's own grid; `labels` without new values."""
        values = resize_slices(values, self.size, labels=labels)
        return rearranged(stored(values), self.axes.to_file) if self.axes else values


def to_domain(
    image: Image,
    domain: Domain,
    *,
    convert: Converter | None = None,
    resample: bool = True,
    checked: bool = True,
) -> InDomain:
    """Bring an image into a domain, or say why it does not belong there.

    `convert` is another image's, whose gain this one is to share. Without `resample`, it keeps its
    pixel size. Unless it is `checked`, its values are taken to be of the domain's kind.
    """
    axes = _axes(image, domain)
    image = _turned(image, axes)
    if convert is None:
        values = measured_values(image)
        if checked:
            _require_kind(image, values, domain)
        convert = domain.converter(values, checked=checked)
    pixels = with_background(
        Converted(image.pixels, convert), image.no_data, domain.background_value
    )
    if resample:
        size = size_in_domain(image, domain)
        pixels = resize_slices(pixels, size, labels=domain.holds_labels)
    return InDomain(pixels, domain, convert, axes, image.pixels.shape[1:3])


def array_to_domain(pixels: Pixels, domain: Domain) -> Array:
    """Return D×H×W×C values in a domain's channels and units. What is not finite is no data."""
    no_data = None
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        pixels, no_data = np.where(finite, pixels, 0), ~finite
    converted = Converted(pixels, domain.converter(sample(pixels)))
    return with_background(converted, no_data, domain.background_value)


def in_plane(image: Image, domain: Domain) -> Image:
    """Return a scan cut in a domain's plane, or say why its voxels do not allow that."""
    return _turned(image, _axes(image, domain))


def _axes(image: Image, domain: Domain) -> Axes | None:
    if not image.grid or not domain.plane or image.grid.plane == domain.plane:
        return None
    require_cut(image.grid, image.pixels.shape, domain)
    return turned(image.grid, image.pixels.shape, domain.plane)


def _turned(image: Image, axes: Axes | None) -> Image:
    if not axes:
        return image

    def cut(array: Array) -> Array:
        return rearranged(stored(array), axes.to_patient)

    no_data = None if image.no_data is None else cut(image.no_data)
    return replace(image, pixels=cut(image.pixels), no_data=no_data, grid=axes.grid)


def _require_kind(image: Image, values: Pixels, domain: Domain) -> None:
    if image.modality != domain.modality and {image.modality, domain.modality} <= _DISTINCT:
        raise UgacError(
            f"is {image.modality}, but the training files were {domain.modality}. "
            "Check the direction."
        )
    trained = domain.name.split("+")
    for name, words in zip(
        trained, image.words if isinstance(image, SeveralInputs) else (), strict=False
    ):
        if name not in words and (others := words & {*trained} - {""}):
            raise UgacError(
                f"has {min(others)} in place of {name}, but training had {' + '.join(trained)}. "
                "Give the inputs in that order."
            )
    eight_bits = (domain.dtype, domain.scaling) == ("uint8", "fitted")
    if image.modality is not None and eight_bits and values.max() > 256:
        raise UgacError(
            "is a scan with values above 255, but the training files had 8 bits. Rescale it."
        )
    if domain.scaling != "per_image" or not domain.volumes:
        return
    slices = image.pixels.shape[0]
    depth_mm = slices * image.grid.spacing_mm[0] if image.grid else np.inf
    if slices == 1 or depth_mm < _MIN_DEPTH * (domain.depth_mm or 0):
        raise UgacError(
            f"holds only {slices} slice(s), too few to normalize its intensity as the training "
            "volumes were. Give the whole series, or train on scans this thin."
        )


def size_in_domain(image: Image, domain: Domain) -> tuple[int, ...]:
    """Return the rows and columns that a slice has at the domain's pixel size."""
    size = image.pixels.shape[1:3]
    own, usual, unit = image.pixel_size_um, domain.pixel_size_um, "µm"
    if image.grid:
        own, usual, unit = image.grid.spacing_mm[1:], domain.spacing_mm, "mm"
    if not own or not usual:
        return size
    ratios = np.divide(own, usual)
    if np.abs(np.log(ratios)).max() > np.log(MAX_RESAMPLING):
        raise UgacError(
            f"has pixels of {own[0]:g}×{own[1]:g} {unit}, but the training files' were "
            f"{usual[0]:g}×{usual[1]:g} {unit}. Check its header's units."
        )
    ratios[np.abs(np.log(ratios)) <= np.log(_SAME_SPACING)] = 1
    return tuple(np.rint(size * ratios).clip(1).astype(int).tolist())
