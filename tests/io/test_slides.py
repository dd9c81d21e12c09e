"""Slides and microscopes' TIFF dialects, against OpenSlide and tifffile."""

from importlib.metadata import version

import imagecodecs
import numpy as np
import openslide
import PIL.Image
import pytest
import tifffile

from ugac import UgacError
from ugac.io.arrays import whole
from ugac.io.files import find_images, read_image
from ugac.io.formats import files_of
from ugac.io.image import Output
from ugac.io.tiff import reader

_y, _x = np.mgrid[:300, :520]
PINK = np.uint8(
    np.dstack([200 + 40 * np.sin(_x / 30), 90 + 60 * np.cos(_y / 25), 160 + 50 * np.sin(_x / 50)])
)
APERIO = "Aperio Image Library v10\n520x300|AppMag = 20|MPP = 0,4990"
TILED = {"tile": (256, 256), "metadata": None}


def svs(path, compression="jpeg"):
    with tifffile.TiffWriter(path) as file:
        file.write(PINK, compression=compression, description=APERIO, **TILED)
        file.write(PINK[::10, ::10], description=APERIO, metadata=None)
        file.write(PINK[::2, ::2], compression=compression, description=APERIO, **TILED)
    return path


def generic(path, compression="lzw"):
    with tifffile.TiffWriter(path) as file:
        scale = {"resolution": (1e4 / 0.499,) * 2, "resolutionunit": "CENTIMETER"}
        file.write(PINK, compression=compression, **scale, **TILED)
        file.write(PINK[::2, ::2], compression=compression, subfiletype=1, **TILED)
    return path


def ome(path, compression="zlib"):
    with tifffile.TiffWriter(path, ome=True) as file:
        options = {"tile": (256, 256), "compression": compression}
        scale = {"PhysicalSizeX": 0.499, "PhysicalSizeY": 0.499}
        file.write(PINK, subifds=1, metadata=scale, **options)
        file.write(PINK[::2, ::2], subfiletype=1, **options)
        file.write(PINK[:50, :40], metadata={"Name": "label image"})
        file.write(PINK[:50, :140], metadata={"Name": "macro image"})
    return path


def philips(path, compression="jpeg"):
    spacing = (
        '<DataObject ObjectType="PixelDataRepresentation">'
        '<Attribute Name="DICOM_PIXEL_SPACING">"{0}" "{0}"</Attribute></DataObject>'
    )
    levels = spacing.format(0.000499) + spacing.format(0.000998)
    body = f'<DataObject ObjectType="DPUfsImport"><Array>{levels}</Array></DataObject>'
    xml = f'<?xml version="1.0"?>{body}'
    with tifffile.TiffWriter(path) as file:
        file.write(
            PINK, compression=compression, description=xml, software="Philips DP v1", **TILED
        )
        file.write(PINK[::2, ::2], compression=compression, subfiletype=1, **TILED)
    return path


def in_openslide(path, level=0):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]), float)


@pytest.mark.parametrize(
    ("source", "compression", "written"),
    [
        (svs, "jpeg", 7),
        (svs, 33005, 33005),
        (generic, "lzw", 5),
        (generic, "webp", 8),
        (ome, "zlib", 8),
        (ome, "jpeg", 7),
        (philips, "jpeg", 7),
    ],
)
def test_a_slide_comes_back_as_a_pyramid_in_its_compression(tmp_path, source, compression, written):
    image = read_image(source(tmp_path / "in.tif", compression))
    assert (image.pixel_size_um, image.levels, image.colour) == ((0.499, 0.499), 2, True)
    image.writer.write(tmp_path / "out", PINK[None], Output(model="run"))
    path = tmp_path / "out.tif"
    with openslide.OpenSlide(path) as slide:
        assert slide.level_dimensions == ((520, 300), (130, 75))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.499)
        assert f"ugac {version('ugac')}, model run" in slide.properties["openslide.comment"]
    error = 1.5 if written in (7, 33005) else 0
    assert np.abs(in_openslide(path)[..., :3] - PINK).mean() <= error
    reduced = PIL.Image.fromarray(PINK).reduce(4)
    assert (
        np.abs(in_openslide(path, 1)[..., :3] - reduced).mean() <= 2 * error + 0.25
    )  # ties round differently
    with tifffile.TiffFile(path) as file:
        assert (file.pages[0].compression, len(file.series[0].levels)) == (written, 2)
    again = read_image(path)
    assert (again.pixel_size_um, again.levels) == ((0.499, 0.499), 2)
    assert np.abs(whole(again.pixels)[0] - PINK.astype(float)).mean() <= error

    image.writer.write(tmp_path / "lower", PINK[None], Output("lower bound"))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "lower.tif"), PINK)


@pytest.mark.parametrize("source", [svs, ome])
def test_sigma_is_exact_for_tifffile_and_shown_by_openslide(tmp_path, source):
    sigma = np.float32(PINK[..., 1] / 7)
    image = read_image(source(tmp_path / "in.tif"))
    image.writer.write(tmp_path / "out", sigma[None, ..., None], Output("calibrated sigma"))
    path = tmp_path / "out.tif"
    np.testing.assert_array_equal(tifffile.imread(path), sigma, strict=True)
    assert tifffile.imread(path, level=1).shape == in_openslide(path, 1).shape[:2] == (75, 130)
    np.testing.assert_allclose(in_openslide(path)[..., 0], 255 * sigma / sigma.max(), atol=0.51)
    assert f"255 for {sigma.max():.6g}" in tifffile.tiffcomment(path)
    assert read_image(path).pixel_size_um == (0.499, 0.499)


def test_a_fluorescence_slide_keeps_its_channels(tmp_path):
    values, path = np.moveaxis(np.uint16(PINK), 2, 0), tmp_path / "in.ome.tif"
    with tifffile.TiffWriter(path) as file:
        options = {"tile": (256, 256), "photometric": "minisblack"}
        file.write(values, subifds=1, metadata={"axes": "CYX"}, **options)
        file.write(values[:, ::2, ::2], subfiletype=1, **options)
    image = read_image(path)
    assert not image.colour
    image.writer.write(tmp_path / "out", image.pixels, Output())
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), values, strict=True)
    assert tifffile.imread(tmp_path / "out.tif", level=1).shape == (3, 75, 130)
    image.writer.write(tmp_path / "stained", PINK[None], Output())
    np.testing.assert_array_equal(in_openslide(tmp_path / "stained.tif")[..., :3], PINK)


@pytest.mark.parametrize("compression", ["jpeg", 33005])
@pytest.mark.parametrize("skipped", [0, 256, 5000])
def test_lossy_glass_stays_even_up_to_the_rim(tmp_path, compression, skipped):
    glass = np.full((1, 259, 4131, 3), (240, 235, 245), np.uint8)
    no_data = np.broadcast_to(np.arange(4131)[:, None] < skipped, (1, 259, 4131, 1))
    writer = read_image(svs(tmp_path / "in.svs", compression)).writer
    writer.write(tmp_path / "out", glass, Output(no_data=no_data))
    image = read_image(tmp_path / "out.tif")
    assert (image.levels, skipped == 0 or (image.no_data == no_data).all()) == (4, True)
    assert np.abs(image.pixels - np.int16(glass))[~no_data[..., 0]].max(initial=0) <= 2
    np.testing.assert_array_equal(
        in_openslide(tmp_path / "out.tif")[..., 3] == 0, no_data[0, ..., 0]
    )


@pytest.mark.parametrize("source", [svs, generic, ome, philips])
def test_a_level_has_its_own_pixel_size(tmp_path, source):
    image = read_image(source(tmp_path / "in.tif"), level=1)
    assert (image.pixels.shape, image.pixel_size_um) == ((1, 150, 260, 3), (0.998, 0.998))
    image.writer.write(tmp_path / "out", image.pixels, Output())
    assert read_image(tmp_path / "out.tif").pixel_size_um == (0.998, 0.998)
    with pytest.raises(UgacError, match="has levels 0 to 1"):
        read_image(tmp_path / "in.tif", level=2)


@pytest.mark.parametrize(("dpi", "size"), [(72, None), (1200, None), (50_800, (0.5, 0.5))])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_printers_resolution_is_no_pixel_size(tmp_path, name, dpi, size):
    PIL.Image.fromarray(PINK[:9, :9]).save(tmp_path / name, dpi=(dpi, dpi))
    assert read_image(tmp_path / name).pixel_size_um == (size and pytest.approx(size))


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_tiles_that_were_not_scanned_stay_transparent(tmp_path, compression):
    pieces = iter([PINK[:256, :256], None, None, PINK[256:, :256], None, None])
    options = {"shape": PINK.shape, "dtype": "u1", "description": APERIO, **TILED}
    tifffile.imwrite(tmp_path / "in.svs", pieces, compression=compression, **options)
    image = read_image(tmp_path / "in.svs")
    np.testing.assert_array_equal(image.no_data[0, ..., 0], _x >= 256)
    image.writer.write(tmp_path / "out", PINK[None], Output(no_data=image.no_data))
    np.testing.assert_array_equal(in_openslide(tmp_path / "out.tif")[..., 3] == 0, _x >= 256)
    np.testing.assert_array_equal(read_image(tmp_path / "out.tif").no_data, image.no_data)
    sigma = np.ones((1, 300, 520, 1), np.float32)
    image.writer.write(tmp_path / "s", sigma, Output("calibrated sigma", no_data=image.no_data))
    np.testing.assert_array_equal(np.isnan(tifffile.imread(tmp_path / "s.tif")), _x >= 256)
    np.testing.assert_array_equal(in_openslide(tmp_path / "s.tif")[..., 3] == 0, _x >= 256)


@pytest.mark.parametrize(
    ("compression", "tags", "stored"),
    [
        (33003, {"description": APERIO}, "YCbCr"),
        (33004, {"software": False}, "YCbCr"),  # libvips
        (34712, {"photometric": "ycbcr"}, "YCbCr"),
        (33005, {"description": APERIO}, "RGB"),
        (33003, {"software": "OME Bio-Formats 8.0"}, "RGB"),
        (33004, {}, "RGB"),
    ],
)
def test_jpeg_2000_colours(tmp_path, compression, tags, stored):
    rgb, path = PINK[:256, :256], tmp_path / "a.tif"
    values = np.asarray(PIL.Image.fromarray(rgb).convert(stored))
    tile = imagecodecs.jpeg2k_encode(values, codecformat="j2k", mct=False)
    options = {"shape": rgb.shape, "dtype": "u1", "photometric": "rgb", **TILED} | tags
    tifffile.imwrite(path, iter([tile]), compression=compression, **options)
    expected = in_openslide(path)[..., :3] if "description" in tags else rgb.astype(float)
    image = read_image(path)
    np.testing.assert_allclose(image.pixels[0], expected, atol=3)
    if "description" in tags:
        image.writer.write(tmp_path / "out", image.pixels, Output())
        assert np.abs(in_openslide(tmp_path / "out.tif")[..., :3] - expected).mean() < 2
        with tifffile.TiffFile(tmp_path / "out.tif") as file:
            assert file.pages[0].compression == compression


@pytest.mark.parametrize("holder", ["a0.ome.tif", "b1.ome.tif", "set.companion.ome"])
def test_an_ome_set_whose_metadata_is_in_one_file(tmp_path, holder):
    root = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'  # noqa: E501
    sizes = 'SizeX="20" SizeY="8" SizeZ="1" SizeC="2" SizeT="1" DimensionOrder="XYCZT"'
    link = '<TiffData FirstC="{1}" IFD="0"><UUID FileName="{0}{1}.ome.tif">{0}{1}</UUID></TiffData>'
    full = "".join(
        f'<Image><Pixels {sizes} Type="uint8" PhysicalSizeX="0.3" PhysicalSizeY="0.4">'
        f"{link.format(field, 0)}{link.format(field, 1)}</Pixels></Image>"
        for field in "ab"
    )
    (tmp_path / holder).write_text(root.format("set", full))
    for value, name in enumerate(("a0", "a1", "b0", "b1")):
        body = full if holder.startswith(name) else f'<BinaryOnly MetadataFile="{holder}"/>'
        plane, xml = np.full((8, 20), value, np.uint8), root.format(name, body)
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", plane, description=xml, metadata=None)
    found = find_images(tmp_path).images
    assert [[p.name[:2] for p in files_of(path)] for path in found] == [["a0", "a1"], ["b0", "b1"]]
    images = [read_image(path) for path in found]
    assert [image.pixels[0, 0, 0].tolist() for image in images] == [[0, 1], [2, 3]]
    assert images[0].pixel_size_um == (0.4, 0.3)
    (tmp_path / holder).unlink()
    with pytest.raises(UgacError, match=f"has its metadata in {holder}"):
        read_image(tmp_path / "b0.ome.tif")


@pytest.mark.parametrize("unit", ["um", "micron", r"\u00B5m"])
def test_imagejs_microns(tmp_path, unit):
    options = {"imagej": True, "resolution": (2, 4), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", PINK[..., 0], **options)
    assert read_image(tmp_path / "a.tif").pixel_size_um == (0.25, 0.5)


def test_imagejs_signed_16_bits(tmp_path):
    values = np.int16([[[-32768, -1000, 0, 32767]] * 5] * 2)
    line = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    stored = np.uint16(values + 32768.0)
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata={"axes": "ZYX", **line})
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.pixels[..., 0], values, strict=True)
    image.writer.write(tmp_path / "out", image.pixels, Output())
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        np.testing.assert_array_equal(file.asarray(), stored, strict=True)
        assert file.imagej_metadata.items() >= line.items()


@pytest.mark.parametrize("source", [svs, generic, ome])
def test_tiles_that_are_decoded_on_demand_are_the_same(tmp_path, source):
    path = source(tmp_path / "slide.tif")
    for level in (0, 1):
        lazy, decoded = reader.read(path, level, lazy=True), read_image(path, level=level)
        region = np.s_[:, 100::7, 250:]
        np.testing.assert_array_equal(lazy.pixels[region], decoded.pixels[region])
