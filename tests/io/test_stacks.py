"""TIFF and .npy files through an identity network, in memory and streamed."""

import numpy as np
import pytest
import tifffile
from helpers import identity_translator
from hypothesis import given
from hypothesis import strategies as st

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.io.arrays import whole
from ugac.io.files import find_images, read_image

pytestmark = pytest.mark.usefixtures("either_storage")


def noise(shape, dtype="uint16"):
    return np.random.default_rng(0).integers(0, 200, shape).astype(dtype)


def through_identity(path, channels, dtype="uint16"):
    model = identity_translator(Domain(channels=channels, dtype=dtype, low=0, high=256))
    ugac.translate(model, path, out=path.parent / "out", quiet=True)
    return (path.parent / "out" / folder / path.name for folder in ("images", "sigma"))


@given(
    st.sampled_from(["YX", "YXS", "SYX", "CYX", "ZYX", "ZYXS", "ZCYX", "CZYX", "TZCYX", "ZCTYX"]),
    st.sampled_from(["uint8", "uint16", "int16", "float32"]),
    st.sampled_from([{}, {"compression": "zlib"}, {"tile": (16, 16)}, {"byteorder": ">"}]),
    st.sampled_from([{}, {"ome": True}, {"bigtiff": True}]),
    st.integers(2, 5),
)
def test_a_tiff_comes_back_with_its_axes(tmp_path_factory, axes, dtype, storage, dialect, channels):
    sizes = {"T": 2, "Z": 3, "C": channels, "S": channels, "Y": 19, "X": 37}
    values, path = noise([sizes[a] for a in axes], dtype), tmp_path_factory.mktemp("t") / "a.tif"
    layout = ("separate" if axes == "SYX" else "contig") if "S" in axes else None
    options = {"photometric": "minisblack", "planarconfig": layout, "metadata": {"axes": axes}}
    tifffile.imwrite(path, values, **options, **storage, **dialect)
    image, sigma = through_identity(path, channels if {"C", "S"} & set(axes) else 1, dtype)
    with tifffile.TiffFile(image) as file:
        assert (file.series[0].axes, file.pages[0].is_tiled) == (axes, "tile" in storage)
        np.testing.assert_array_equal(file.asarray(), values, strict=True)
    assert tifffile.imread(sigma).shape == tuple(sizes[a] for a in axes if a not in "CS")


def test_channels_and_slices_are_told_apart(tmp_path):
    values = noise((4, 2, 8, 20))
    for name, axes, stored in (("a", "ZCYX", values), ("b", "CZYX", values.swapaxes(0, 1))):
        tifffile.imwrite(
            tmp_path / f"{name}.tif",
            stored,
            ome=True,
            metadata={"axes": axes},
            photometric="minisblack",
        )
        read = whole(read_image(tmp_path / f"{name}.tif").pixels)
        np.testing.assert_array_equal(read, np.moveaxis(values, 1, 3))


def test_unlabelled_arrays_as_tifffile_saves_them(tmp_path):
    eval_set = {
        (30, 40, 5): (1, 30, 40, 5),
        (30, 40, 4): (1, 30, 40, 4),
        (5, 30, 40): (5, 30, 40, 1),
        (5, 30, 40, 2): (5, 30, 40, 2),
        (5, 2, 30, 40): (10, 30, 40, 1),
    }
    for shape, expected in eval_set.items():
        tifffile.imwrite(tmp_path / "a.tif", noise(shape))
        read = whole(read_image(tmp_path / "a.tif").pixels)
        np.testing.assert_array_equal(read, noise(shape).reshape(expected))
        image, _ = through_identity(tmp_path / "a.tif", expected[3])
        np.testing.assert_array_equal(tifffile.imread(image), noise(shape))
    for page in noise((3, 8, 20)):
        tifffile.imwrite(tmp_path / "b.tif", page, append=True)
    read = whole(read_image(tmp_path / "b.tif").pixels)
    np.testing.assert_array_equal(read[..., 0], noise((3, 8, 20)))


def test_an_ome_set_of_several_files_is_one_volume(tmp_path):
    values = noise((3, 8, 20))
    link = '<TiffData FirstZ="{0}" IFD="0"><UUID FileName="{0}.ome.tif">u{0}</UUID></TiffData>'
    sizes = 'SizeX="20" SizeY="8" SizeZ="3" SizeC="1" SizeT="1" DimensionOrder="XYZCT"'
    image = f'<Image><Pixels {sizes} Type="uint16">{"".join(map(link.format, range(3)))}</Pixels>'
    for z, plane in enumerate(values):
        ome = f'<?xml version="1.0"?><OME UUID="u{z}">{image}</Image></OME>'
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", plane, description=ome, metadata=None)
    (first,) = find_images(tmp_path).images
    np.testing.assert_array_equal(whole(read_image(first).pixels)[..., 0], values)


def test_an_imagej_hyperstack_keeps_its_voxel_size(tmp_path):
    scale = {"unit": "um", "spacing": 1.5, "finterval": 0.25}
    values, path = noise((2, 3, 3, 8, 20)), tmp_path / "cells.tif"
    metadata = {"axes": "TZCYX", "Info": "of the experiment", **scale}
    tifffile.imwrite(path, values, imagej=True, resolution=(2, 4), metadata=metadata)
    for output, axes in zip(through_identity(path, 3), ("TZCYX", "TZYX"), strict=True):
        with tifffile.TiffFile(output) as file:
            assert (file.series[0].axes, file.pages[0].resolution) == (axes, (2, 4))
            assert file.imagej_metadata.items() >= scale.items()
            assert "Info" not in file.imagej_metadata


def test_a_pyramid_gives_its_full_size_and_keeps_its_pixel_size(tmp_path):
    values, path = noise((40, 300)), tmp_path / "slide.ome.tif"
    scale = {"PhysicalSizeX": 250.0, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(path) as file:
        file.write(values, subifds=1, tile=(16, 16), metadata=scale)
        file.write(values[::2, ::2], subfiletype=1, tile=(16, 16))
    image, sigma = through_identity(path, 1)
    np.testing.assert_array_equal(tifffile.imread(image), values)
    for output in (image, sigma):
        stated = tifffile.xml2dict(tifffile.tiffcomment(output))["OME"]["Image"]["Pixels"]
        assert stated.items() >= scale.items()


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"metadata": None, "compression": "zlib"}]
)
@pytest.mark.parametrize("kept", [0.3, 0.6])
def test_a_stack_that_is_cut_short_is_not_read_as_a_shorter_one(tmp_path, options, kept):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, noise((9, 30, 40)), **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UgacError, match="cut short"):
        read_image(path)


@pytest.mark.parametrize(
    ("shape", "channels", "sigma_shape"),
    [
        ((20, 30), 1, (20, 30)),
        ((20, 30, 5), 5, (20, 30)),
        ((3, 20, 30), 3, (20, 30)),
        ((6, 20, 30), 1, (6, 20, 30)),
        ((6, 20, 30, 2), 2, (6, 20, 30)),
    ],
)
def test_npy_comes_back_in_its_shape(tmp_path, shape, channels, sigma_shape):
    np.save(tmp_path / "a.npy", np.asfortranarray(noise(shape, ">u2")))
    image, sigma = map(np.load, through_identity(tmp_path / "a.npy", channels))
    np.testing.assert_array_equal(image, noise(shape), strict=True)
    assert (sigma.shape, sigma.dtype) == (sigma_shape, np.float32)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(5), "has the shape"),
        (np.zeros((2, 4, 4, 65)), "limit of 64 channels"),
        (np.zeros((4, 4), complex), "Save real numbers"),
        (np.array([[{}]]), "cannot be read"),
    ],
)
def test_other_arrays_are_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UgacError, match=cause):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize(("side", "cause"), [(2**19, "past the limit"), (2**17, "cut short")])
@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "zlib"}])
def test_a_header_that_claims_too_much_is_refused_at_once(tmp_path, side, cause, options):
    tifffile.imwrite(tmp_path / "a.tif", noise((32, 32)), metadata=None, **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(side)
    with pytest.raises(UgacError, match=cause):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("axes", "channels"), [({}, 1), ({"axes": "CYX"}, 2)])
def test_two_unnamed_planes_are_pointed_out(tmp_path, axes, channels):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((2, 20, 20), np.uint16), metadata=axes)
    image = read_image(tmp_path / "a.tif")
    assert (image.pixels.shape[3], bool(image.warnings)) == (channels, not axes)
