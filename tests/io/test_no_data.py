"""Pixels that hold no data are found however a file marks them, and are marked again."""

import tracemalloc

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import tifffile
from scans import ct_head, dicom, save_dicom, save_nifti

from ugac.io.arrays import Frames, whole
from ugac.io.files import read_image
from ugac.io.image import Output

ABSENT = np.arange(20 * 24).reshape(20, 24) % 24 < 7
COLOURS = np.random.default_rng(0).integers(1, 255, (20, 24, 3), np.uint8)


def rewritten(path, pixels=None, content="translation"):
    image = read_image(path)
    output = Output(content, no_data=image.no_data)
    image.writer.write(
        path.parent / content / "a", image.pixels if pixels is None else pixels, output
    )
    return next((path.parent / content).iterdir())


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_transparent_pixels(tmp_path, either_storage, suffix):
    path, rgba = tmp_path / f"a{suffix}", np.dstack([COLOURS, np.uint8(255 * ~ABSENT)])
    PIL.Image.fromarray(rgba).save(path, lossless=True, exact=True)
    image = read_image(path)
    assert (image.colour, image.pixels.shape[3], image.warnings) == (True, 3, ())
    np.testing.assert_array_equal(whole(image.no_data)[0, ..., 0], ABSENT)
    np.testing.assert_array_equal(PIL.Image.open(rewritten(path)), rgba)
    sigma = rewritten(path, np.ones((1, 20, 24, 1), np.float32), "calibrated sigma")
    np.testing.assert_array_equal(tifffile.imread(sigma), np.where(ABSENT, np.nan, 1))


def test_partly_transparent_pixels_keep_their_colour(tmp_path):
    PIL.Image.new("RGBA", (2, 2), (200, 100, 50, 51)).save(tmp_path / "a.png")
    premultiplied = np.full((2, 2, 4), (40, 20, 10, 51), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", premultiplied, extrasamples=["assocalpha"])
    for image in map(read_image, tmp_path.iterdir()):
        assert (image.pixels[0, 0, 0].tolist(), image.no_data) == ([200, 100, 50], None)
        assert "partly transparent" in image.warnings[0]


@pytest.mark.parametrize(
    ("fourth", "channels"),
    [
        (60 * ABSENT, 4),
        (255 * ABSENT, 4),
        (0 * ABSENT, 4),
        (COLOURS[..., 0], 4),
        (255 + 0 * ABSENT, 3),
    ],
)
def test_a_fourth_channel_that_tifffile_calls_opacity_is_kept(tmp_path, fourth, channels):
    values = np.dstack([COLOURS, np.uint8(fourth)])
    tifffile.imwrite(tmp_path / "a.tif", values)
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.pixels[0], values[..., :channels])
    assert (image.colour, image.no_data) == (channels == 3, None)


def test_a_cut_out_from_tifffile_is_transparent(tmp_path):
    rgba = np.dstack([COLOURS, np.full(ABSENT.shape, 255, np.uint8)]) * ~ABSENT[..., None]
    tifffile.imwrite(tmp_path / "a.tif", rgba)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").no_data[0, ..., 0], ABSENT)


@pytest.mark.parametrize(
    ("name", "save", "load"),
    [
        ("a.nii", save_nifti, lambda path: nibabel.load(path).get_fdata()),
        ("a.npy", np.save, np.load),
        ("a.tif", tifffile.imwrite, tifffile.imread),
    ],
)
def test_nan_comes_back_also_for_an_integer_target(tmp_path, either_storage, name, save, load):
    values = np.float32(np.where(ABSENT, np.nan, COLOURS[..., 0]))
    save(tmp_path / name, values)
    pixels = whole(read_image(tmp_path / name).pixels)
    assert pixels.sum() == np.nansum(values)
    np.testing.assert_array_equal(load(rewritten(tmp_path / name, np.int16(pixels))), values)


def test_a_tiffs_own_value_for_no_data(tmp_path):
    values = np.int16(np.where(ABSENT, -9999, np.int16(COLOURS[..., 0])))
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_array_equal(np.isnan(tifffile.imread(rewritten(tmp_path / "a.tif"))), ABSENT)


def test_each_volume_of_a_series_has_its_own_gaps(tmp_path):
    values = np.ones((4, 5, 6, 3), np.float32)
    values[0, 0, 0, 0] = values[1, :, :, 2] = np.nan
    image = read_image(save_nifti(tmp_path / "a.nii", values))
    assert [frame.no_data.sum() for frame in image.frames()] == [1, 0, 30]
    assert whole(image.no_data).sum() == 31
    path = rewritten(tmp_path / "a.nii", Frames([frame.pixels for frame in image.frames()]))
    np.testing.assert_array_equal(nibabel.load(path).dataobj, values)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint8", "float32"])
@pytest.mark.parametrize(("kind", "padding"), [("SS", -2000), ("US", 2**16 - 2000)])
def test_dicom_padding(tmp_path, dtype, kind, padding):
    stored = ct_head(1)[0]
    stored[:2] = -2000
    file = dicom(stored)
    file.add_new("PixelPaddingValue", kind, padding)
    path = save_dicom(tmp_path / "a.dcm", file)
    np.testing.assert_array_equal(read_image(path).no_data[0, ..., 0], stored == -2000)
    values = stored.clip(0, 200).astype(dtype)
    written = pydicom.dcmread(rewritten(path, values[None, ..., None]))
    np.testing.assert_array_equal(written.pixel_array == written.PixelPaddingValue, stored == -2000)
    real = pydicom.pixels.apply_modality_lut(written.pixel_array, written)
    np.testing.assert_allclose(real[2:], values[2:], atol=0.002)


def test_a_padding_value_among_the_real_values_marks_nothing(tmp_path):
    file = dicom(ct_head(1)[0])
    file.add_new("PixelPaddingValue", "SS", 0)
    assert read_image(save_dicom(tmp_path / "a.dcm", file)).no_data is None


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_transparent_png_takes_no_more_than_its_pixels(tmp_path):
    picture = PIL.Image.new("P", (4000, 4000))
    picture.putpalette([0] * 6)
    picture.save(tmp_path / "a.png", bits=1, transparency=b"\x80\x80")
    _, peak = peak_bytes(lambda: read_image(tmp_path / "a.png"))
    assert peak < 5 * 4000**2


@pytest.mark.parametrize("repeated", [False, True])
def test_a_sparse_tiff_takes_no_room_for_the_tiles_that_it_lacks(tmp_path, monkeypatch, repeated):
    path, tile = tmp_path / "a.tif", imagecodecs.zlib_encode(bytes([7]) * 1024**2)
    pieces = iter([tile] + [b""] * (64**2 - 1))
    options = {"tile": (1024, 1024), "compression": "zlib", "metadata": None}
    tifffile.imwrite(path, pieces, shape=(2**16, 2**16), dtype="u1", **options)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name in ("TileOffsets", "TileByteCounts") if repeated else ():
            tag = file.pages[0].tags[name]
            tag.overwrite(tag.value[:1] * 64**2)
    monkeypatch.setattr("ugac.io.arrays._TemporaryFile", None)
    image, region = read_image(path), np.s_[:, 5:6, 1021:1027:2]
    assert image.pixels[region].ravel().tolist() == [7, 7, 7 * repeated]
    assert (
        image.no_data is None if repeated else image.no_data[region].ravel().tolist() == [0, 0, 1]
    )
