import csv
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from helpers import RGB8, identity_translator, random_translator
from pydicom import uid
from pydicom.encaps import encapsulate
from scans import (
    CT,
    MRI,
    PATIENT,
    ct_head,
    dicom,
    head,
    load_series,
    save_dicom,
    save_nifti,
    save_series,
)

import ugac
from ugac import UgacError
from ugac.io.arrays import whole
from ugac.io.files import find_images, read_image
from ugac.io.image import Output

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("name", ["IM{}", "1.2.840.{}", "slice{}.DCM"])
def test_a_shuffled_ct_series_keeps_its_values_and_place(tmp_path, either_storage, out, name):
    folder = save_series(tmp_path / "in" / "ct", ct_head(), name=name, WindowCenter=40)
    (outcome,) = ugac.translate(identity_translator(CT, slices=3), tmp_path / "in", out=out)
    assert outcome.file == "ct"
    sources, (derived, values) = load_series(folder)[0], load_series(out / "images" / "ct")
    np.testing.assert_array_equal(values, ct_head())
    assert len({file.SeriesInstanceUID for file in sources + derived}) == 2
    assert len({file.SOPInstanceUID for file in sources + derived}) == 2 * len(sources)
    kept = "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "FrameOfReferenceUID"
    for source, file in zip(sources, derived, strict=True):
        assert all(file[key] == source[key] for key in (*kept, "StudyInstanceUID", *PATIENT))
        assert (file.ImageType[:2], file.SyntheticData) == (["DERIVED", "SECONDARY"], "YES")
        assert (file.Modality, file.file_meta.MediaStorageSOPClassUID) == ("CT", uid.CTImageStorage)
        assert file.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert "WindowCenter" not in file
    sigmas, sigma = load_series(out / "sigma" / "ct")
    np.testing.assert_allclose(sigma, 0.1 * CT.span, rtol=1e-5)
    assert [f.ImagePositionPatient for f in sigmas] == [f.ImagePositionPatient for f in sources]


def test_a_series_its_files_and_its_nifti_twin_translate_the_same(tmp_path, out):
    values = np.rint(head(0, (6, 20, 24))).astype(np.int16)
    folder = save_series(tmp_path / "mr", values, "MR", intercept=0)
    save_nifti(tmp_path / "twin.nii", values.T, np.diag([-0.8, -0.7, 2.5, 1]))
    model = random_translator(MRI, MRI, slices=3)
    ugac.translate(model, [folder, tmp_path / "twin.nii"], out=out)
    ugac.translate(model, folder.iterdir(), out=tmp_path / "globbed")
    expected = nibabel.load(out / "images" / "twin.nii").get_fdata().T
    for result in (out, tmp_path / "globbed"):
        files, found = load_series(result / "images" / "mr")
        np.testing.assert_allclose(found, expected, atol=np.ptp(expected) / 60_000)
        assert files[0].Modality == "MR"


def test_a_folder_of_several_series_and_strays(tmp_path):
    save_series(tmp_path, ct_head(4), name="a{}")
    for echo in "bc":
        save_series(tmp_path, ct_head(3), name=echo + "{}", SeriesInstanceUID="1.9")
    save_series(tmp_path, ct_head(1), name="scout", ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    (tmp_path / "plan").write_bytes((SAMPLES / "rtplan.dcm").read_bytes())
    (tmp_path / "notes").write_text("not DICOM")
    found = find_images(tmp_path)
    volumes = {path.name: [part.name[0] for part in parts] for path, parts in found.series.items()}
    assert volumes == {"a0": ["a"] * 4, "b0": ["b"] * 3, "c0": ["c"] * 3}
    assert [path.name for path in found.images] == ["a0", "b0", "c0", "scout"]
    assert {path.name for path in found.skipped} == {"plan", "notes"}


def test_a_multi_frame_file_comes_back_frame_for_frame(tmp_path, out):
    def group(**attributes):
        item = pydicom.Dataset()
        item.update(attributes)
        return [item]

    values, heights = ct_head(4), [6, 0, 4, 2]
    own = [
        group(
            PlanePositionSequence=group(ImagePositionPatient=[0, 0, z]),
            PixelValueTransformationSequence=group(RescaleSlope=1, RescaleIntercept=-1024 - z),
        )[0]
        for z in heights
    ]
    shared = group(
        PlaneOrientationSequence=group(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=group(PixelSpacing=[1, 1], SliceThickness=2),
    )
    stored = np.uint16(values + 1024 + np.reshape(heights, (4, 1, 1)))
    file = dicom(
        stored, PerFrameFunctionalGroupsSequence=own, SharedFunctionalGroupsSequence=shared
    )
    path = save_dicom(tmp_path / "volume.dcm", file)
    np.testing.assert_array_equal(read_image(path).pixels[..., 0], values[np.argsort(heights)])
    ugac.translate(identity_translator(CT), path, out=out)
    derived = pydicom.dcmread(out / "images" / "volume.dcm")
    np.testing.assert_array_equal(derived.pixel_array + float(derived.RescaleIntercept), values)
    positions = [g.PlanePositionSequence[0] for g in derived.PerFrameFunctionalGroupsSequence]
    assert [position.ImagePositionPatient[2] for position in positions] == heights
    assert pydicom.dcmread(out / "sigma" / "volume.dcm").pixel_array.shape == (4, 32, 36)

    own[0].PlanePositionSequence = own[1].PlanePositionSequence  # as with a second echo
    ugac.translate(identity_translator(CT), save_dicom(path, file), out=out)
    assert (out / "sigma" / "volume.tif").exists()


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=16),
        ),
        (uid.JPEG2000Lossless, lambda x: imagecodecs.jpeg2k_encode(x, codecformat="j2k", level=0)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_compressed_ct(tmp_path, syntax, encode):
    stored = np.uint16(ct_head()[0] + 1024)
    file = dicom(stored, RescaleIntercept=-1024, PixelData=encapsulate([bytes(encode(stored))]))
    file.file_meta.TransferSyntaxUID = syntax
    pixels = read_image(save_dicom(tmp_path / "a.dcm", file)).pixels
    np.testing.assert_array_equal(pixels[0, ..., 0], ct_head()[0], strict=True)


def test_a_radiograph_with_white_as_zero_becomes_a_colour_picture(tmp_path, out):
    file = dicom(np.uint8([[0, 55]]), "CR", PhotometricInterpretation="MONOCHROME1")
    ugac.translate(identity_translator(RGB8), save_dicom(tmp_path / "xray", file), out=out)
    assert pydicom.dcmread(out / "images" / "xray").pixel_array.tolist() == [[[255] * 3, [200] * 3]]
    assert (out / "sigma" / "xray.tif").exists()


@pytest.mark.parametrize("kept", [200, 700, -100])
def test_a_cut_slice_is_named_and_other_series_complete(tmp_path, out, kept):
    for name in ("bad", "good"):
        save_series(tmp_path / "in" / name, ct_head())
    cut = tmp_path / "in" / "bad" / "IM3"
    cut.write_bytes(cut.read_bytes()[:kept])
    with pytest.raises(UgacError, match="IM3") as caught:
        ugac.translate(identity_translator(CT), tmp_path / "in", out=out)
    assert len(list((out / "images" / "good").iterdir())) == 6
    summary = (out / "summary.csv").read_text()
    assert {row["file"]: row["status"] for row in csv.DictReader(summary.splitlines())}[
        "good"
    ] == "ok"
    assert not any(value in summary + str(caught.value) for value in PATIENT.values())


def test_another_modality_is_refused(tmp_path, out):
    folder = save_series(tmp_path / "mr", np.int16(head(0, (4, 20, 20))), "MR", 0)
    with pytest.raises(UgacError, match="is MR, but the training files were CT"):
        ugac.translate(identity_translator(CT), folder, out=out)


def test_rounding_copies_and_by_products_do_not_disturb_a_series(tmp_path):
    for z in range(4):
        for time in range(2):
            cosine = 0.995 + (-1) ** z * 1e-6
            sine = round((1 - cosine**2) ** 0.5, 8)
            placed = {
                "ImageOrientationPatient": [round(cosine, 8), sine, 0, -sine, round(cosine, 8), 0],
                "ImagePositionPatient": [0, 0, 2 * z + 0.01 * time],
                "InstanceNumber": 4 * time + z,
                "SeriesInstanceUID": "1.7",
            }
            save_dicom(tmp_path / "a" / f"t{time}z{z}", dicom(np.uint16(ct_head()[z]), **placed))
    series = save_series(tmp_path / "b", ct_head())
    (series / "IM3 (1)").write_bytes((series / "IM3").read_bytes())
    save_series(series, ct_head(2), name="scout{}", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    capture = dicom(np.uint8([[0, 9]]), SOPClassUID=uid.SecondaryCaptureImageStorage)
    save_dicom(series / "dose", capture)
    found = find_images(tmp_path)
    assert found.images == [tmp_path / "a/t0z0", tmp_path / "a/t1z0", series]
    assert [len(found.series[name]) for name in found.images] == [4, 4, 6]
    assert {path.name for path in found.skipped} == {"IM3 (1)", "scout0", "scout1", "dose"}


def test_ct_without_its_intercept_comes_to_hounsfield_units(tmp_path, out):
    folder = save_series(tmp_path / "raw", ct_head() + 1024, intercept=0)
    ugac.translate(identity_translator(CT), folder, out=out)
    np.testing.assert_array_equal(load_series(out / "images" / "raw")[1], ct_head())


NIBABELS = Path(nibabel.__file__).parent / "nicom" / "tests" / "data"
REFUSED = {
    "MR_truncated.dcm": "cut short",
    "badVR.dcm": "cannot be read",
    "JPEG2000-embedded-sequence-delimiter.dcm": "cannot be read",
    **dict.fromkeys(("0.dcm", "1.dcm", "csa_slice_norm.dcm"), "mosaic"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path", sorted([*SAMPLES.glob("*.dcm"), *NIBABELS.glob("*.dcm")]), ids=lambda p: p.name
)
def test_pydicoms_and_nibabels_samples(tmp_path, path):
    file = pydicom.dcmread(path, force=True)
    if path.name in REFUSED or not ("Rows" in file and "BitsAllocated" in file):
        with pytest.raises(UgacError, match=REFUSED.get(path.name, "holds no image|lacks")):
            read_image(path)
        return
    image = read_image(path)
    pixels = whole(image.pixels)
    stored = image.writer.axes.to_file(pixels)
    expected = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        expected = pydicom.pixels.apply_color_lut(expected, file) >> 8
    expected = pydicom.pixels.apply_modality_lut(expected, file) * float(
        file.get("DoseGridScaling", 1)
    )
    np.testing.assert_allclose(stored.reshape(expected.shape), expected, rtol=1e-6)

    image.writer.write(tmp_path / "image" / "a", pixels, Output(modality=image.modality))
    sigma = np.abs(np.float32(pixels[..., :1]))
    image.writer.write(tmp_path / "sigma" / "a", sigma, Output("calibrated sigma"))
    (written,) = (tmp_path / "image").iterdir()
    step = np.ptp(pixels) / 60_000 if pixels.dtype.itemsize > 2 else 0
    np.testing.assert_allclose(whole(read_image(written).pixels), pixels, atol=step)
    assert read_image(next((tmp_path / "sigma").iterdir())).pixels.shape[:3] == pixels.shape[:3]


def test_a_mosaic_is_refused(tmp_path, out):
    kind = ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]
    folder = save_series(tmp_path / "mr", np.int16(head(0, (2, 20, 20))), "MR", 0, ImageType=kind)
    with pytest.raises(UgacError, match="dcm2niix"):
        ugac.translate(identity_translator(CT), folder, out=out)
