"""NIfTI, Analyze, MGH, MetaImage and NRRD, against ITK, nibabel and hand-written headers."""

from importlib.metadata import version

import nibabel
import numpy as np
import pytest
import SimpleITK
from scans import OBLIQUE, ct_head, save_nifti

from ugac import UgacError
from ugac.io.arrays import Frames, whole
from ugac.io.files import find_images, read_image
from ugac.io.formats import files_of
from ugac.io.image import Output

STAMP = f"ugac {version('ugac')}, model run 1a2b".encode()


def copied(path, change=lambda pixels: pixels, content="translation"):
    """Write a file's volumes again, and return the new file."""
    image, out = read_image(path), path.parent / "out"
    parts = [change(whole(frame.pixels)) for frame in image.frames()]
    pixels = Frames(parts) if len(parts) > 1 else parts[0]
    image.writer.write(out / "a", pixels, Output(content, None, "run 1a2b", image.no_data))
    (written,) = find_images(out).images
    return written


def assert_same_in_itk(first, second):
    first, second = map(SimpleITK.ReadImage, (first, second))
    for name in ("GetOrigin", "GetSpacing", "GetDirection", "GetSize", "GetPixelID"):
        assert getattr(first, name)() == pytest.approx(getattr(second, name)(), abs=1e-4), name
    np.testing.assert_array_equal(*map(SimpleITK.GetArrayFromImage, (first, second)))


@pytest.mark.parametrize("suffix", [".nii.gz", ".hdr", ".mha", ".mhd", ".nrrd", ".nhdr"])
def test_each_format_gives_the_same_scan_and_gets_it_back(tmp_path, either_storage, suffix):
    twin = save_nifti(tmp_path / "twin.nii", ct_head().T, OBLIQUE)
    path = tmp_path / "in" / f"scan{suffix}"
    path.parent.mkdir()
    SimpleITK.WriteImage(SimpleITK.ReadImage(twin), path)
    assert find_images(path.parent).images == [path]
    assert set(files_of(path)) == set(path.parent.iterdir())
    image, expected = read_image(path), read_image(twin)
    np.testing.assert_array_equal(whole(image.pixels), whole(expected.pixels), strict=True)
    assert image.grid.corners_mm == pytest.approx(expected.grid.corners_mm, abs=1e-3)
    written = copied(path)
    assert_same_in_itk(written, path)
    assert suffix.endswith("gz") or STAMP in written.read_bytes()


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.mha",
            "NDims = 3\nDimSize = 36 32 6\nElementSpacing = 1 2 3\nOffset = 5 6 7\n"
            "TransformMatrix = 0 1 0 -1 0 0 0 0 1\nElementType = MET_SHORT\n"
            "ElementDataFile = LOCAL\n",
        ),
        (
            "a.nrrd",
            "NRRD0004\ntype: short\ndimension: 3\nsizes: 36 32 6\nendian: little\nencoding: raw\n"
            "space: right-anterior-superior\nspace directions: (0,-1,0) (2,0,0) (0,0,3)\n"
            "space origin: (-5,-6,7)\n\n",
        ),
    ],
)
def test_hand_written_headers(tmp_path, name, header):
    data = header.encode() + ct_head().astype("<i2").tobytes()
    (tmp_path / name).write_bytes(data)
    image = read_image(tmp_path / name)
    assert (image.grid.spacing_mm, image.grid.corners_mm[:3]) == ((3, 1, 2), (5 - 62, 6, 7))
    np.testing.assert_array_equal(image.pixels[..., 0], ct_head().swapaxes(1, 2)[:, :, ::-1])
    (tmp_path / name).write_bytes(data[:-999])
    with pytest.raises(UgacError, match="Replace or remove it"):
        read_image(tmp_path / name)
    (tmp_path / name).write_bytes(data.replace(b"36 32 6", b"9999 9999 99"))
    with pytest.raises(UgacError, match="past the limit"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd", ".nhdr"])
def test_damaged_compressed_voxels_are_noticed(tmp_path, suffix):
    path, values = tmp_path / f"a{suffix}", np.random.default_rng(0).integers(0, 999, (9, 9, 9))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.int16(values)), path, useCompression=True)
    np.testing.assert_array_equal(read_image(path).pixels[..., 0], values)
    data = files_of(path)[-1]
    intact = data.read_bytes()
    for damaged in (intact[:-300], intact[:-300] + bytes([intact[-300] ^ 1]) + intact[-299:]):
        data.write_bytes(damaged)
        with pytest.raises(UgacError, match="Replace or remove it"):
            read_image(path)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr", ".hdr"])
def test_a_header_without_its_voxels_names_their_file(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(ct_head()), path)
    files_of(path)[1].unlink()
    with pytest.raises(UgacError, match=r"lacks its other file, a\.(raw|img)"):
        read_image(path)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.MGHImage, "a.mgz"),
        (nibabel.MGHImage, "a.mgh"),
        (nibabel.Nifti1Pair, "a.img"),
        (nibabel.AnalyzeImage, "a.hdr"),
        (nibabel.Spm2AnalyzeImage, "a.hdr"),
    ],
)
@pytest.mark.parametrize("dtype", ["uint16", "float64"])
def test_nibabels_other_formats_keep_their_affine(tmp_path, kind, name, dtype):
    kind(ct_head().T, OBLIQUE).to_filename(tmp_path / name)
    source = nibabel.load(tmp_path / name)
    written = nibabel.load(
        copied(tmp_path / name, lambda pixels: (pixels + 40_000.0).astype(dtype))
    )
    assert type(written) is type(source)
    np.testing.assert_allclose(written.affine, source.affine, atol=1e-5)
    np.testing.assert_array_equal(written.dataobj, ct_head().T + 40_000.0)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_vectors_stay_vectors(tmp_path, name, dtype):
    values = np.random.default_rng(0).integers(0, 255, (4, 5, 6, 3)).astype(dtype)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(values, isVector=True), tmp_path / name)
    image = read_image(tmp_path / name)
    np.testing.assert_array_equal(whole(image.pixels), values)
    assert image.colour == (dtype == "uint8")
    assert_same_in_itk(copied(tmp_path / name), tmp_path / name)


@pytest.mark.parametrize("bands", ["RGB", "RGBA"])
def test_colour_nifti_stays_colour(tmp_path, bands):
    values = np.zeros((6, 5, 4), [(band, "u1") for band in bands])
    values["R"], values[bands[-1]][1:] = 200, 255
    path = save_nifti(tmp_path / "a.nii", values)
    assert (read_image(path).colour, read_image(path).pixels.shape[3]) == (True, 3)
    assert_same_in_itk(copied(path), path)
    sigma = copied(path, lambda pixels: np.float32(pixels[..., :1]), "calibrated sigma")
    assert nibabel.load(sigma).shape == (6, 5, 4)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
def test_a_long_series_is_read_and_written_frame_by_frame(tmp_path, either_storage, name):
    values = np.random.default_rng(0).random((70, 2, 3, 4), np.float32)
    file = SimpleITK.GetImageFromArray(values, isVector=False)
    file.SetSpacing((1, 1, 1, 2.5))
    SimpleITK.WriteImage(file, tmp_path / name)
    frames = read_image(tmp_path / name).frames()
    np.testing.assert_array_equal([whole(frame.pixels)[..., 0] for frame in frames], values)
    assert_same_in_itk(copied(tmp_path / name), tmp_path / name)


def test_a_series_of_several_channels_gets_a_fifth_axis(tmp_path):
    values = np.random.default_rng(0).random((4, 3, 2, 5), np.float32)
    path = copied(save_nifti(tmp_path / "a.nii", values), lambda x: np.concatenate([x, -x], 3))
    np.testing.assert_array_equal(nibabel.load(path).dataobj, np.stack([values, -values], 4))
