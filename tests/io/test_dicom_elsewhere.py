"""DICOM as other programs see it: ITK, dciodvfy, DCMTK and dcm2niix."""

import shutil
import subprocess
from importlib.metadata import version

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from scans import ct_head, dicom, load_series, save_dicom, save_series

from ugac.io.dicom.headers import dataset
from ugac.io.files import find_images, read_image
from ugac.io.image import Output

AXIAL = [1, 0, 0, 0, 1, 0]
TILTED = [1, 0, 0, 0, 0.948324, -0.317305]


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace")


def read(path):
    found = find_images(path) if path.is_dir() else None
    return read_image(path, found.series[path] if found else ())


def in_itk(path):
    if path.is_dir():
        return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    return SimpleITK.ReadImage(path)


def series(path):
    return save_series(path, ct_head(3), ImageOrientationPatient=[0.8, 0.6, 0, -0.6, 0.8, 0])


def enhanced(path, heights=(1, 4, 7)):
    own = [
        {"PlanePositionSequence": [dataset({"ImagePositionPatient": [-20, -30, z]})]}
        for z in heights
    ]
    shared = {
        "PlaneOrientationSequence": [dataset({"ImageOrientationPatient": AXIAL})],
        "PixelMeasuresSequence": [dataset({"PixelSpacing": [0.8, 1.2], "SliceThickness": 2})],
    }
    file = dicom(
        np.uint16(ct_head(3) + 1000),
        "MR",
        SOPClassUID=uid.EnhancedMRImageStorage,
        SharedFunctionalGroupsSequence=[dataset(shared)],
        PerFrameFunctionalGroupsSequence=[*map(dataset, own)],
    )
    return save_dicom(path, file)


def enhanced_downwards(path):
    return enhanced(path, (7, 4, 1))


def spect(path):
    place = {"ImagePositionPatient": [-100, -90, 300], "ImageOrientationPatient": AXIAL}
    file = dicom(
        np.uint16(ct_head(3) + 1000),
        "NM",
        SOPClassUID=uid.NuclearMedicineImageStorage,
        ImageType=["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"],
        PixelSpacing=[4.4, 4.4],
        SpacingBetweenSlices=-4.4,
        SliceVector=[1, 2, 3],
        DetectorInformationSequence=[dataset(place)],
    )
    return save_dicom(path, file)


def radiograph(path):
    tags = {"ImageLaterality": "L", "PixelAspectRatio": [4, 3], "LossyImageCompression": "01"}
    return save_dicom(path, dicom(np.uint16(ct_head(1)[0] + 1000), "MG", **tags))


def film(path):
    return save_dicom(path, dicom(np.uint16(ct_head(3) + 1000), "US", PixelSpacing=[1, 2]))


def corners(image):
    """Return the place and the value of a voxel in each slice, whichever way they are stacked."""
    indices = [(11, 9, z) for z in range(image.GetDepth())]
    return sorted([*image.TransformIndexToPhysicalPoint(i), image[i]] for i in indices)


@pytest.mark.parametrize("source", [series, enhanced, enhanced_downwards, spect])
@pytest.mark.parametrize("modality", ["CT", "MR", "PT"])
@pytest.mark.parametrize("content", ["translation", "calibrated sigma"])
def test_itk_finds_the_values_in_their_place(tmp_path, source, modality, content):
    image = read(source(tmp_path / "in"))
    pixels = image.pixels if content == "translation" else np.float32(image.pixels / 100 + 11)
    image.writer.write(tmp_path / "out", pixels, Output(content, modality))
    theirs, ours = in_itk(tmp_path / "in"), in_itk(tmp_path / "out")
    expected = np.array(corners(theirs))
    if source is enhanced_downwards:  # by the file's own positions
        expected = np.array([[-6.8, -22.8, z, v] for z, v in ((1, 2200), (4, 1000), (7, 1000))])
    if content != "translation":
        expected[:, 3] = expected[:, 3] / 100 + 11
    assert ours.GetSize() == theirs.GetSize()
    np.testing.assert_allclose(corners(ours), expected, atol=1e-3)


@pytest.mark.parametrize("source", [series, enhanced, spect, radiograph, film])
@pytest.mark.parametrize(
    ("content", "modality", "dtype", "channels"),
    [
        ("translation", "CT", "int16", 1),
        ("translation", "MR", "uint16", 1),
        ("translation", None, "uint8", 1),
        ("translation", None, "uint8", 3),
        ("lower bound", "PT", "float32", 1),
        ("calibrated sigma", "CT", "float32", 1),
    ],
)
def test_dciodvfy_finds_no_error(tmp_path, source, content, modality, dtype, channels):
    image = read(source(tmp_path / "in"))
    pixels = image.pixels.astype(dtype).repeat(channels, axis=3)
    no_data = image.pixels == image.pixels.min() if modality == "CT" else None
    image.writer.write(tmp_path / "out" / "a", pixels, Output(content, modality, "run", no_data))
    path = next(path for path in (tmp_path / "out").rglob("*") if path.is_file())
    if path.suffix == ".tif":
        assert source in (radiograph, film) and content.endswith("sigma")
        return
    lines = run("dciodvfy", path).stderr.splitlines()
    # SyntheticData (0008,001C) is newer than Debian's dciodvfy.
    assert [x for x in lines if x.startswith(("Error", "Abort")) and "0x001c" not in x] == []
    assert f"ugac {version('ugac')}, model run" in pydicom.dcmread(path).DerivationDescription


def test_dcmtk_shows_sigma(tmp_path):
    image = read(series(tmp_path / "in"))
    sigma = np.float32(image.pixels + 1000) / 100
    image.writer.write(tmp_path / "out", sigma, Output("calibrated sigma", "MR"))
    run("dcm2pnm", "+Wm", tmp_path / "out" / "IM0", tmp_path / "shown.pgm")
    shown = np.asarray(PIL.Image.open(tmp_path / "shown.pgm"))
    np.testing.assert_allclose(shown[[0, 20, 8], [0, 20, 8]], [0, 255 * 10 / 22, 255], atol=1)


def test_a_tilted_series_overlays_its_source_after_dcm2niix(tmp_path):
    tags = {"ImageOrientationPatient": TILTED, "GantryDetectorTilt": 18.5}
    image = read(save_series(tmp_path / "in", ct_head(), **tags))
    assert image.grid.corners_mm[:6] == pytest.approx((-12.5, -20, -4, -12.5, -20, 8.5))
    image.writer.write(tmp_path / "out", image.pixels, Output(modality="MR"))
    for name in ("in", "out"):
        run("dcm2niix", "-b", "n", "-f", name, "-o", tmp_path, tmp_path / name)
    theirs, ours = (nibabel.load(tmp_path / f"{name}.nii").affine for name in ("in", "out"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_white_is_zero_after_a_modality_lut_as_in_dcmtk(tmp_path):
    table = dataset({"ModalityLUTType": "US"})
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "OW", (np.arange(256, dtype="<u2") ** 2).tobytes())
    tags = {"PhotometricInterpretation": "MONOCHROME1", "ModalityLUTSequence": [table]}
    path = save_dicom(tmp_path / "a", dicom(np.uint16([[0, 100, 200, 255]]), "CR", **tags))
    run("dcm2pnm", "+Wm", path, tmp_path / "shown.pgm")
    ours = read_image(path).pixels[0, ..., 0].astype(float)
    shown = np.asarray(PIL.Image.open(tmp_path / "shown.pgm"))
    np.testing.assert_allclose(255 * (ours - ours.min()) / np.ptp(ours), shown, atol=1)


def test_a_mammogram_keeps_its_side_its_aspect_and_its_lossy_flag(tmp_path):
    image = read_image(radiograph(tmp_path / "in"))
    image.writer.write(tmp_path / "out", image.pixels, Output())
    file = pydicom.dcmread(tmp_path / "out")
    kept = file.ImageLaterality, file.PixelAspectRatio, file.LossyImageCompression
    assert kept == ("L", [4, 3], "01")


def retag(path, **tags):
    file = pydicom.dcmread(path)
    file.update(tags)
    file.save_as(path)


def test_an_image_type_that_changes_along_a_series_does_not_split_it(tmp_path):
    save_series(tmp_path, ct_head(), ImageType=["ORIGINAL", "PRIMARY", "AXIAL"])
    for path in find_images(tmp_path).series[tmp_path][:3]:
        retag(path, ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "ADD"])
    save_series(tmp_path, ct_head(1), name="summary", SOPClassUID=uid.SecondaryCaptureImageStorage)
    found = find_images(tmp_path)
    assert (found.images, len(found.series[tmp_path])) == ([tmp_path], 6)
    assert list(found.skipped) == [tmp_path / "summary"]


def test_magnitude_and_phase_stay_apart_where_one_lacks_a_slice(tmp_path):
    for kind in "MP":
        tags = {"ImageType": ["ORIGINAL", "PRIMARY", kind], "SeriesInstanceUID": "1.9"}
        save_series(tmp_path, ct_head(4), name=kind + "{}", **tags)
    (tmp_path / "M2").unlink()
    volumes = find_images(tmp_path).series.values()
    assert sorted("".join(path.name[0] for path in parts) for parts in volumes) == ["MMM", "PPPP"]


@pytest.mark.parametrize(
    ("heights", "warning"),
    [
        ((0, 2.5, 5.1, 7.5), None),
        ((0, 2, 8, 10, 14), "lacks 3 of 8 slices, the first after slice 2"),
        ((0, 2, 4, 7, 10), "unevenly spaced, by 2 to 3 mm"),
    ],
)
def test_missing_slices_are_named(tmp_path, heights, warning):
    paths = sorted(save_series(tmp_path, ct_head(len(heights))).iterdir())
    for path, height in zip(paths, heights, strict=True):
        retag(path, ImagePositionPatient=[0, 0, height])
    assert [warning in text for text in read(tmp_path).warnings] == ([True] if warning else [])


def test_slices_beyond_a_gap_keep_their_place(tmp_path):
    paths = find_images(save_series(tmp_path / "in", ct_head())).series[tmp_path / "in"]
    complete = read(tmp_path / "in")
    for path in paths[2:4]:
        path.unlink()
    image = read(tmp_path / "in")
    assert image.grid == complete.grid
    np.testing.assert_array_equal(image.pixels[..., 0], ct_head()[[0, 1, 1, 4, 4, 5]])
    image.writer.write(tmp_path / "out", image.pixels, Output(modality="CT"))
    np.testing.assert_array_equal(load_series(tmp_path / "out")[1], ct_head()[[0, 1, 4, 5]])
