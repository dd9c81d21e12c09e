import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import blobs, pixels_of, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow
from PIL import ImageCms, ImageOps

from ugac import UgacError
from ugac.io.files import read_image
from ugac.io.image import Output
from ugac.io.paths import SUFFIXES
from ugac.io.pictures import PictureWriter

sides = st.integers(1, 9)
suffixes = st.sampled_from([".png", ".jpg", ".bmp", ".webp", ".pgm", ".ppm", ".gif"])
types = st.sampled_from(["uint8", "uint8", "uint16", "int16", "float32"])


@given(sides, sides, suffixes, types, st.sampled_from([1, 3, 5]))
def test_round_trip(tmp_path_factory, height, width, suffix, dtype, channels):
    pixels = np.random.default_rng(0).integers(0, 2**16, (height, width, channels)).astype(dtype)
    folder = tmp_path_factory.mktemp("round")
    PictureWriter(suffix).write(folder / "image", pixels[None], Output())
    np.testing.assert_array_equal(pixels_of(next(folder.iterdir())), pixels, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_format_and_resolution_survive(tmp_path, suffix):
    Pillow.fromarray(blobs(0)).save(tmp_path / f"in{suffix}", dpi=(254, 508))
    image = read_image(tmp_path / f"in{suffix}")
    image.writer.write(tmp_path / "out", image.pixels, Output())
    with Pillow.open(tmp_path / f"out{suffix}") as written:
        assert written.info["dpi"] == pytest.approx((254, 508), rel=1e-4)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"turned{suffix}", Pillow.Exif()
    exif[0x0112] = orientation
    Pillow.fromarray(blobs(0, (12, 20), 3)).save(path, exif=exif)
    with Pillow.open(path) as file:
        np.testing.assert_array_equal(pixels_of(path), ImageOps.exif_transpose(file))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, suffix) for mode in ("1", "P", "LA", "RGBA") for suffix in (".png", ".tif")),
        ("CMYK", ".jpg"),
        ("CMYK", ".tif"),
        ("RGBA", ".webp"),
        ("P", ".bmp"),
        ("P", ".gif"),
        ("1", ".pbm"),
    ],
)
def test_picture_modes_read_as_shown(tmp_path, mode, suffix):
    path = tmp_path / f"picture{suffix}"
    Pillow.fromarray(blobs(0, channels=3)).convert(mode).save(path)
    with Pillow.open(path) as file:
        expected = np.asarray(file.convert("RGB"))
    np.testing.assert_array_equal(np.broadcast_to(pixels_of(path), expected.shape), expected)


def press_profile():
    """The smallest ICC profile of a press: a table of Lab colours for none and all of each ink."""
    inks = np.array(list(np.ndindex(2, 2, 2, 2)))
    change = [[-40, -25, -30], [-45, 45, -5], [-10, -5, 55], [-150, 0, 0]]
    table = np.uint8((inks @ change + [255, 128, 128]).clip(20, 255)).tobytes()
    matrix, curve = np.eye(3).ravel() * 2**16, bytes(range(256))
    lut = struct.pack(">4s4x3Bx9i", b"mft1", 4, 3, 2, *map(int, matrix))
    lut += 4 * curve + table + 3 * curve
    start = struct.pack(">I4xI12s12x4s88x", 144 + len(lut), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return start + struct.pack(">I4sII", 1, b"A2B0", 144, len(lut)) + lut


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "16.tif"])
def test_cmyk_is_read_through_its_profile(tmp_path, name):
    path, profile = tmp_path / name, press_profile()
    inks = np.dstack([blobs(seed) // 2 for seed in range(4)])
    if name == "16.tif":
        tifffile.imwrite(path, inks * np.uint16(257), photometric="separated", iccprofile=profile)
    else:
        Pillow.fromarray(inks, "CMYK").save(path, icc_profile=profile)
    with Pillow.open(path) as file:
        srgb = ImageCms.createProfile("sRGB")
        shown = np.float32(ImageCms.profileToProfile(file, io.BytesIO(profile), srgb, 0, "RGB"))
        assert np.abs(shown - file.convert("RGB")).mean() > 10
    read = pixels_of(path) / (257 if name == "16.tif" else 1)
    np.testing.assert_allclose(read, shown, atol=2)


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
    np.testing.assert_array_equal(pixels_of(tmp_path / "image.tif"), pixels, strict=True)


def test_white_is_zero(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.uint8([[0, 55]]), photometric="miniswhite")
    assert pixels_of(tmp_path / "film.tif").ravel().tolist() == [255, 200]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".bmp", ".npy"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_files_are_refused(tmp_path, suffix, kept):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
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


def test_real_files_match_pillow_or_are_refused_with_a_reason(real_data):
    refusals = {
        "multipage.tiff": "pages of different sizes",
        "hopper.Lab.tif": "CIELAB",
    }
    paths = [p for p in (real_data / "formats").rglob("*") if p.suffix in SUFFIXES]
    assert len(paths) > 30
    for path in paths:
        if path.name in refusals:
            with pytest.raises(UgacError, match=refusals[path.name]):
                read_image(path)
            continue
        pixels = pixels_of(path)
        with Pillow.open(path) as file:
            shown = ImageOps.exif_transpose(file)
        if shown.mode.startswith(("I", "F")):
            np.testing.assert_array_equal(pixels[..., 0], shown, err_msg=path.name)
            continue
        expected, no_data = np.asarray(shown.convert("RGBA")), read_image(path).no_data
        clear = expected[..., 3] == 0
        assert (clear == (False if no_data is None else no_data[0, ..., 0])).all(), path.name
        levels = pixels / (257 if pixels.dtype == np.uint16 else 1)
        assert np.abs(levels - expected[..., :3])[~clear].max() <= 2, path.name
