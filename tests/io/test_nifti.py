import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import identity_translator, random_translator
from hypothesis import given
from hypothesis import strategies as st
from scans import CT, MRI, OBLIQUE, PATIENT, ct_head, head, save_nifti

import ugac
from ugac import UgacError
from ugac.io.arrays import whole
from ugac.io.files import read_image

SAMPLES = Path(nibabel.__file__).parent / "tests" / "data"
orientations = st.tuples(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))


def translated(model, path):
    ugac.translate(model, path, out=path.parent / "out", quiet=True)
    return [
        nibabel.load(path.parent / "out" / folder / path.name) for folder in ("images", "sigma")
    ]


@pytest.mark.parametrize("name", ["scan.nii", "scan.v2.NII.GZ"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_an_oblique_scan_keeps_its_shape_and_both_affines(tmp_path, either_storage, name, kind):
    file = kind(ct_head().T, OBLIQUE)
    file.set_qform(OBLIQUE + np.eye(4, k=3), "scanner")
    file.header.set_xyzt_units("mm")
    file.header["descrip"] = file.header["aux_file"] = PATIENT["PatientID"]
    file.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, PATIENT["PatientID"].encode()))
    (tmp_path / name).write_bytes(
        gzip.compress(file.to_bytes()) if "GZ" in name else file.to_bytes()
    )
    image, sigma = translated(identity_translator(CT, slices=3), tmp_path / name)
    np.testing.assert_array_equal(image.dataobj, ct_head().T, strict=True)
    assert (sigma.shape, sigma.get_data_dtype()) == (image.shape, np.float32)
    np.testing.assert_allclose(sigma.dataobj, 0.1 * CT.span, rtol=1e-5)
    for output in (image, sigma):
        assert type(output) is kind
        for form in ("get_qform", "get_sform"):
            np.testing.assert_equal(*(getattr(f, form)(coded=True) for f in (output, file)))
        assert output.header.get_zooms() == pytest.approx((0.9, 0.9, 3))
        assert output.header.get_xyzt_units()[0] == "mm"
        assert PATIENT["PatientID"].encode() not in output.to_bytes()


@given(orientations, st.floats(0.01, 100))
def test_another_axis_order_and_gain_translate_the_same(tmp_path_factory, orientation, gain):
    folder, model = tmp_path_factory.mktemp("n"), random_translator(MRI, MRI, slices=3)
    first = nibabel.Nifti1Image(head(0, (14, 18, 6)), OBLIQUE)
    second = first.as_reoriented(np.transpose(orientation))
    paths = (
        save_nifti(folder / "a.nii", first.get_fdata(dtype="f4"), first.affine),
        save_nifti(folder / "b.nii", gain * second.get_fdata(dtype="f4"), second.affine),
    )
    assert read_image(paths[0]).grid.overlays(read_image(paths[1]).grid)
    for ours, theirs in zip(*(translated(model, path) for path in paths), strict=True):
        expected = ours.as_reoriented(np.transpose(orientation))
        np.testing.assert_allclose(theirs.affine, expected.affine, atol=1e-5)
        np.testing.assert_allclose(theirs.dataobj, expected.dataobj, atol=0.01)


@pytest.mark.parametrize(
    ("zooms", "shape"), [((1, 1, 1), (7, 6, 5)), ((1.2, 1, 1), (7, 6, 5)), ((4, 1, 1), (5, 7, 6))]
)
def test_slices_are_axial_unless_another_plane_is_thick(tmp_path, zooms, shape):
    values = np.zeros((5, 6, 7), np.uint8)
    values[-1, -1, -1] = 1  # on the patient's right, at the front, at the top
    pixels = read_image(save_nifti(tmp_path / "a.nii", values, np.diag([*zooms, 1]))).pixels
    assert pixels.shape[:3] == shape
    assert pixels[0 if zooms[0] == 4 else -1, 0, 0, 0] == 1


def test_a_flipped_bit_in_a_compressed_scan_is_noticed(tmp_path):
    path = save_nifti(tmp_path / "a.nii.gz", head(0))
    intact = path.read_bytes()
    for place in range(1000, len(intact), len(intact) // 6):
        path.write_bytes(intact[:place] + bytes([intact[place] ^ 1]) + intact[place + 1 :])
        with pytest.raises(UgacError, match="Replace"):
            read_image(path)


def test_normalized_scans_and_ct_are_refused_by_an_mri_model_but_noisy_ones_are_not(tmp_path):
    scan, model = head(0), identity_translator(MRI)
    inside = scan > 0
    masked = np.where(inside, (scan - scan[inside].mean()) / scan[inside].std(), 0)
    for values in ((scan - scan.mean()) / scan.std(), scan / 250 - 1, masked, ct_head().T):
        with pytest.raises(UgacError, match="many negative values"):
            translated(model, save_nifti(tmp_path / "a.nii", values))
    noisy = scan + np.random.default_rng(0).normal(0, 150, scan.shape)
    assert translated(model, save_nifti(tmp_path / "a.nii", noisy))[0].shape == scan.shape


def test_a_hot_voxel_does_not_dim_the_rest(tmp_path):
    clean, hot = head(0), head(0)
    hot[5:8, 20, 12] = 1e6
    model = identity_translator(MRI)
    first, second = (
        translated(model, save_nifti(tmp_path / f"{i}.nii", v))[0].get_fdata()[10:]
        for i, v in enumerate((clean, hot))
    )
    np.testing.assert_allclose(second, first, rtol=0.002)


@pytest.mark.parametrize(
    "shape", [(20, 24), (20, 1, 24), (20, 24, 3, 1), (8, 9, 4, 2), (8, 9, 4, 1, 2)]
)
def test_flat_scans_and_channels(tmp_path, either_storage, shape):
    values = np.random.default_rng(0).integers(-999, 999, shape).astype(np.int16)
    model = identity_translator(CT.model_copy(update={"channels": 2 if shape[-1] == 2 else 1}))
    image, _ = translated(model, save_nifti(tmp_path / "a.nii.gz", values))
    np.testing.assert_array_equal(image.dataobj, values, strict=True)


def test_finer_pixels_are_translated_at_the_models_size_and_come_back(tmp_path):
    seen = []
    domain = MRI.model_copy(update={"spacing_mm": (2, 1)})
    model = identity_translator(domain, change=lambda x: seen.append(x.shape[2:]) or x)
    image, sigma = translated(
        model, save_nifti(tmp_path / "a.nii", head(0), np.diag([0.95, 1, 1, 1]))
    )
    assert set(seen) == {(20, 36)}
    assert image.shape == sigma.shape == head(0).shape
    assert np.corrcoef(image.get_fdata().ravel(), head(0).ravel())[0, 1] > 0.99
    with pytest.raises(UgacError, match=r"pixels of 0\.001×0\.001 mm"):
        translated(model, save_nifti(tmp_path / "metres.nii", head(0), np.diag([1e-3] * 3 + [1])))


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.nii*")), ids=lambda path: path.name)
def test_nibabels_samples(path):
    if path.name == "row_major.dconn.nii":
        with pytest.raises(UgacError, match="CIFTI"):
            read_image(path)
        return
    image = read_image(path)
    stored = image.writer.axes.to_file(whole(image.pixels)).transpose(2, 1, 0, 3)
    expected = np.nan_to_num(nibabel.load(path).get_fdata())
    np.testing.assert_allclose(stored.reshape(expected.shape), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_cut_and_boasting_files_are_refused(tmp_path, name):
    path = save_nifti(tmp_path / name, head(0))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UgacError, match="cut short"):
        read_image(path)
    header = nibabel.Nifti1Header()
    for side, cause in ((30_000, "past the limit"), (3000, "cut short")):
        header.set_data_shape((side,) * 3)
        header["vox_offset"] = 352
        data = header.binaryblock + bytes(999)
        path.write_bytes(gzip.compress(data) if name.endswith("gz") else data)
        with pytest.raises(UgacError, match=cause):
            read_image(path)
