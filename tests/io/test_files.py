import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import blobs, fill, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow
from PIL import ImageOps

from ugac import UgacError
from ugac.image import Image
from ugac.io import SUFFIXES, read_image, write_image
from ugac.io.folders import find_images

sides = st.integers(1, 9)
kinds = st.one_of(
    st.tuples(st.just(".png"), st.sampled_from(["uint8", "uint16"]), st.sampled_from([1, 3])),
    st.tuples(st.just(".tif"), st.sampled_from(["uint8", "int16", "float32"]), st.integers(1, 5)),
)


@given(sides, sides, kinds)
def test_round_trip(tmp_path_factory, height, width, kind):
    suffix, dtype, channels = kind
    pixels = np.random.default_rng(0).integers(0, 2**16, (height, width, channels)).astype(dtype)
    path = tmp_path_factory.mktemp("round") / f"image{suffix}"
    write_image(path, Image(pixels))
    np.testing.assert_array_equal(read_image(path).pixels, pixels, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_resolution_survives(tmp_path, suffix):
    Pillow.fromarray(blobs(0)).save(tmp_path / f"in{suffix}", dpi=(254, 508))
    write_image(tmp_path / f"out{suffix}", read_image(tmp_path / f"in{suffix}"))
    with Pillow.open(tmp_path / f"out{suffix}") as written:
        assert written.info["dpi"] == pytest.approx((254, 508))


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}},
        {"imagej": True, "resolution": (20000, 20000), "metadata": {"unit": "cm"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}},
    ],
)
def test_a_microscopes_pixel_size_survives(tmp_path, options):
    tifffile.imwrite(tmp_path / "cells.tif", blobs(0), **options)
    image = read_image(tmp_path / "cells.tif")
    assert (image.resolution, image.resolution_unit) == ((20000, 20000), 3)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"turned{suffix}", Pillow.Exif()
    exif[0x0112] = orientation
    Pillow.fromarray(blobs(0, (12, 20), 3)).save(path, exif=exif)
    with Pillow.open(path) as file:
        np.testing.assert_array_equal(read_image(path).pixels, ImageOps.exif_transpose(file))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, suffix) for mode in ("1", "P", "LA", "RGBA") for suffix in (".png", ".tif")),
        ("CMYK", ".jpg"),
    ],
)
def test_picture_modes_read_as_shown(tmp_path, mode, suffix):
    path = tmp_path / f"picture{suffix}"
    Pillow.fromarray(blobs(0, channels=3)).convert(mode).save(path)
    with Pillow.open(path) as file:
        expected = np.asarray(file.convert("RGB"))
    np.testing.assert_array_equal(
        np.broadcast_to(read_image(path).pixels, expected.shape), expected
    )


def test_transparent_pixels_become_black(tmp_path):
    path = save(tmp_path / "cutout.png", np.uint8([[[200, 100, 50, 255], [200, 100, 50, 0]]]))
    assert read_image(path).pixels.tolist() == [[[200, 100, 50], [0, 0, 0]]]


@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"compression": "lzw"},
        {"tile": (16, 16)},
        {"bigtiff": True},
        {"planarconfig": "separate"},
    ],
)
def test_tiff_variants_hold_the_same_pixels(tmp_path, options):
    pixels = blobs(0, (20, 36), 3, 65535, np.uint16)
    stored = np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "image.tif", stored, photometric="rgb", **options)
    np.testing.assert_array_equal(read_image(tmp_path / "image.tif").pixels, pixels, strict=True)


def test_white_is_zero(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.uint8([[0, 55]]), photometric="miniswhite")
    assert read_image(tmp_path / "film.tif").pixels.ravel().tolist() == [255, 200]


def test_a_stack_is_not_cut_to_its_first_page(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 8, 8), np.uint8))
    with pytest.raises(UgacError, match="5 pages"):
        read_image(tmp_path / "stack.tif")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_files_are_refused(tmp_path, suffix, kept):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    path = save(tmp_path / f"cut{suffix}", noise)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UgacError, match="remove it"):
        read_image(path)


def test_a_huge_header_is_refused_before_decoding(tmp_path):
    path = save(tmp_path / "huge.png", blobs(0))
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 10**6, 10**6)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(UgacError, match="past the limit"):
        read_image(path)


def test_listing_skips_strays_and_survives_a_link_loop(tmp_path):
    fill(tmp_path / "deep", 1)
    (tmp_path / "deep" / "0.png").rename(tmp_path / "deep" / "A.PNG")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    for stray in ("._A.png", ".DS_Store", "notes.txt"):
        (tmp_path / stray).write_text("x")
    found = find_images(tmp_path)
    assert (found.images, found.skipped) == ([tmp_path / "deep/A.PNG"], [tmp_path / "notes.txt"])


def test_real_files_match_pillow_or_are_refused_with_a_reason(real_data):
    refusals = {
        "multipage.tiff": "3 pages",
        "hopper.Lab.tif": "CIELAB",
        "tiff_strip_cmyk_jpeg.tif": "CMYK",
    }
    paths = [p for p in (real_data / "formats").rglob("*") if p.suffix in SUFFIXES]
    assert len(paths) > 30
    for path in paths:
        if path.name in refusals:
            with pytest.raises(UgacError, match=refusals[path.name]):
                read_image(path)
            continue
        pixels = read_image(path).pixels
        with Pillow.open(path) as file:
            shown = ImageOps.exif_transpose(file)
        if shown.mode.startswith(("I", "F")):
            np.testing.assert_array_equal(pixels[..., 0], shown, err_msg=path.name)
            continue
        black = Pillow.new("RGBA", shown.size, "black")
        expected = np.asarray(Pillow.alpha_composite(black, shown.convert("RGBA")))[..., :3]
        levels = pixels / (257 if pixels.dtype == np.uint16 else 1)
        assert np.abs(levels - expected).max() <= 2, path.name
