"""What files are found to hold, and how each kind comes into a domain and back."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import blobs, discs
from hypothesis import given
from hypothesis import strategies as st
from scans import MRI, ct_head, head
from scipy.ndimage import gaussian_filter

from ugac import UgacError
from ugac.data import resampling
from ugac.data.conversion import array_to_domain, to_domain
from ugac.data.fitting import ReadSettings, fit_domain, fit_domains
from ugac.data.image_stats import ImageStats
from ugac.data.layout import Source
from ugac.data.recognition import CT, as_ct
from ugac.io.arrays import whole
from ugac.io.geometry import Axes
from ugac.io.image import Image


def picture(pixels, **fields):
    return Image(np.atleast_3d(pixels)[None], "PNG", None, **fields)


def scan(values, mm=(1, 1, 1), origin=(0, 0, 0), **fields):
    """Lay x×y×z values along the patient's axes, as a reader does."""
    pixels = values.reshape(*values.shape[:3], -1)
    axes = Axes.of(np.float64(origin), np.diag(np.float64(mm)), pixels.shape)
    return Image(axes.to_patient(pixels), "NIfTI", None, axes.grid, modality="", **fields)


def stats_of(images):
    return {Path(str(index)): ImageStats.of(image) for index, image in enumerate(images)}


def fit(images, **options):
    return fit_domain(Path(), stats_of(images), **options)


def fit_both(a, b, **settings):
    sources = [Source(Path(), [])] * 2
    return fit_domains(sources, [stats_of(a), stats_of(b)], ReadSettings(**settings))


def seen(image, domain):
    return whole(to_domain(image, domain).scaled)


def assert_tensors_agree(image, domain):
    scaled = seen(image, domain)
    tensor = domain.scale_tensor(torch.from_numpy(np.float32(image.pixels)).permute(0, 3, 1, 2))
    np.testing.assert_allclose(tensor.permute(0, 2, 3, 1), scaled, atol=1e-5)
    back = domain.unscale_tensor(tensor).permute(0, 2, 3, 1)
    np.testing.assert_allclose(back, domain.unscale(scaled), atol=0.02)


@pytest.mark.parametrize(("dtype", "top"), [(np.uint16, 20000), (np.uint8, 250)])
def test_a_dim_channel_fills_its_own_range(dtype, top):
    images = [
        picture(dtype(blobs(s, channels=3, dtype=float) / 255 * top / [1, 50, 2])) for s in range(5)
    ]
    domain = fit(images)
    scaled = seen(images[0], domain)
    assert scaled.max(axis=(0, 1, 2)).tolist() == [1, 1, 1]
    np.testing.assert_array_equal(domain.quantize(domain.unscale(scaled)), images[0].pixels)
    assert_tensors_agree(images[0], domain)
    assert fit([replace(image, colour=True) for image in images]).channel_ranges is None


def test_each_sequence_of_a_scan_has_its_own_gain():
    both = np.stack([head(0), head(1) / 50], axis=3)
    domain = fit([scan(both)])
    other_gains = scan(both * np.float32([0.1, 7]))
    np.testing.assert_allclose(seen(other_gains, domain), seen(scan(both), domain), atol=1e-5)
    assert_tensors_agree(other_gains, domain)


def stained(seed, glass=243):
    tissue = blobs(seed, channels=3) // 2 + 40
    tissue[:, 12:] = glass + np.random.default_rng(seed).integers(-2, 3, (32, 20, 3))
    return tissue


@pytest.mark.parametrize("glass", [243, 8])
def test_what_is_transparent_counts_as_glass(glass):
    domain = fit([picture(stained(seed, glass), colour=True) for seed in range(4)])
    clear = np.zeros((1, 32, 32, 1), bool)
    clear[:, :, 20:] = True
    image = picture(stained(9, glass) * ~clear[0], colour=True, no_data=clear)
    expected = stained(9, glass)[None] / 255
    np.testing.assert_allclose(seen(image, domain), expected, atol=3.1 / 255)
    assert fit([image] * 3).background == pytest.approx([glass] * 3, abs=2)


@pytest.mark.parametrize("shift", [0, -250])  # magnitudes, and a normalized scan
def test_nan_outside_the_brain_equals_a_mask_of_zeros(shift):
    outside = head(0) == 0
    zeros, junk = (np.where(outside, np.float32(v), head(0) + shift) for v in (0, 1e6))
    marked = scan(junk, no_data=scan(outside).pixels)
    domain = fit([scan(zeros)])
    assert fit([marked]) == domain
    expected = seen(scan(zeros), domain)
    np.testing.assert_array_equal(seen(marked, domain), expected)
    array = np.where(marked.no_data, np.nan, marked.pixels).astype(np.float32)
    np.testing.assert_array_equal(domain.scale(whole(array_to_domain(array, domain))), expected)


def ct(bone, seed=0):
    """Air, then shells of bone and of tissue at 35 HU, around a noiseless 25 HU."""
    radius = np.linalg.norm(np.mgrid[-1:1:32j, -1:1:32j, -1:1:16j], axis=0)
    noise = np.random.default_rng(seed).normal(0, 8, radius.shape).round() * (radius > 0.3)
    shells = [radius < limit for limit in (0.3, 0.75, 0.9)]
    return np.int16(np.select(shells, [25, 35, bone], -1000) + noise).clip(-1024)


@pytest.mark.parametrize(
    ("store", "low", "high"),
    [
        (lambda hu: hu, -1024, 2048),
        (lambda hu: np.uint16(hu + 1024), -1024, 2048),
        (lambda hu: hu.clip(-160, 240), -160, 240),
        (lambda hu: hu.clip(0, 80), 0, 80),
    ],
)
def test_ct_has_one_fixed_scale_however_it_is_stored(store, low, high):
    domain = fit([scan(store(ct(900, seed))) for seed in range(2)])
    assert domain.scaling == "hounsfield"
    for bone in (400, 1200):
        for image in (scan(store(ct(bone))), scan(ct(bone)), scan(np.uint16(ct(bone) + 1024))):
            scaled = seen(image, domain)
            assert scaled[8, 16, 16, 0] == pytest.approx((25 - low) / (high - low))
        assert domain.unscale(scaled)[8, 16, 16, 0] == pytest.approx(store(np.int16(25)), abs=0.01)


def test_scans_that_do_not_reach_their_windows_top_share_it():
    domain = fit([scan(ct(bone).clip(-500, 1000)) for bone in (400, 600, 1200)])
    assert (domain.scaling, domain.low, domain.high) == ("hounsfield", -500, 1000)


def test_a_window_can_be_set_and_a_narrower_one_is_refused():
    image = scan(np.uint16(ct(900) + 1024))
    domain = fit([image], window=(-100, 150))
    scaled = seen(image, domain)
    assert (scaled.min(), scaled[8, 16, 16, 0], scaled.max()) == (0, 0.5, 1)
    assert_tensors_agree(image, domain)
    with pytest.raises(UgacError, match="clipped from 0 to 80 HU"):
        seen(scan(ct(900).clip(0, 80)), domain)


@given(st.integers(0, 99), st.floats(200, 4000))
def test_mri_of_any_gain_is_not_ct(seed, top):
    assert ImageStats.of(scan(head(seed, top=top).round())).scaling == "per_image"


def label_map(seed, classes):
    smooth = gaussian_filter(np.random.default_rng(seed).random((64, 64)), 9)
    ends = np.quantile(smooth, np.linspace(0, 1, len(classes) + 1)[1:-1])
    return np.uint8(classes)[np.digitize(smooth, ends)]


@pytest.mark.parametrize("classes", [(0, 1), (0, 255), (0, 1, 2, 4), (0, 1, 255), (0, 85, 170)])
def test_labels_fill_the_range_and_only_classes_come_out(classes):
    images = [picture(label_map(seed, classes)) for seed in range(4)]
    domain = fit([*images, picture(np.zeros((64, 64), np.uint8))])
    assert (domain.scaling, domain.classes) == ("labels", classes)
    assert np.unique(seen(images[0], domain)) == pytest.approx(np.linspace(0, 1, len(classes)))
    assert tuple(np.unique(domain.unscale(np.linspace(-1, 2, 300)[:, None]))) == classes
    assert_tensors_agree(images[0], domain)
    with pytest.raises(UgacError, match="holds 7, which is no class"):
        seen(picture(label_map(0, (0, 7))), domain)


@pytest.mark.parametrize(
    "make", [discs, blobs, lambda seed: np.uint8(np.random.default_rng(seed).poisson(2, (32, 32)))]
)
def test_plain_or_dark_pictures_are_no_labels(make):
    assert fit([picture(make(seed)) for seed in range(30)]).scaling == "fitted"


def test_slides_come_to_one_pixel_size_and_back():
    def slide(microns):
        centres = (np.arange(round(32 / microns)) + 0.5) * microns
        wave = 100 + 90 * np.sin(centres / 5) * np.cos(centres / 7)[:, None]
        return picture(np.uint8(wave.round()), pixel_size_um=(microns, microns))

    a, b = fit_both([slide(0.25)], [slide(0.5)])
    assert a.pixel_size_um == b.pixel_size_um == (0.5, 0.5)
    for microns in (0.25, 1):
        np.testing.assert_allclose(seen(slide(microns), a), seen(slide(0.5), b), atol=0.02)
        own = to_domain(slide(microns), a)
        np.testing.assert_allclose(own.back(own.pixels), slide(microns).pixels, atol=4)
    with pytest.raises(UgacError, match="has pixels of 8×8 µm"):
        seen(slide(8), a)
    with pytest.raises(UgacError, match="over 8 times apart"):
        fit_both([slide(0.25)], [slide(4)])
    assert fit_both([slide(0.25)], [slide(4)], pixel_size_um=1)[1].pixel_size_um == (1, 1)


@given(st.lists(st.integers(5, 40), min_size=4, max_size=4), st.booleans())
def test_resizing_in_pieces_equals_resizing_at_once(monkeypatch, sides, labels):
    monkeypatch.setattr(resampling, "_VALUES_AT_ONCE", 40)
    pixels = np.random.default_rng(0).random((1, *sides[:2], 2))
    size = (2 * sides[2] + 1, sides[3])
    expected = resampling.resize(pixels[0], size, labels=labels)
    got = resampling.resize_slices(pixels, size, labels=labels)[0]
    part = resampling.Resized(pixels, size, labels)[:, 2::3, 1:4][0]
    np.testing.assert_allclose(part, got[2::3, 1:4], rtol=1e-6)
    # A new pixel that lies exactly between two old ones may take either.
    assert np.isin(got, pixels).all() if labels else np.allclose(got, expected)
    assert np.isclose(got, expected).mean() > 0.5


@pytest.mark.parametrize(("axis", "plane"), [(0, "sagittal"), (1, "coronal"), (2, "axial")])
def test_an_isotropic_scan_is_cut_like_the_thick_ones_beside_it(axis, plane, either_storage):
    values, mm = head(0, (12, 16, 20)), np.where(np.arange(3) == axis, 4, 1)
    isotropic, thick = scan(values), scan(values, mm)
    a, b = fit_both([isotropic] * 3, [thick])
    assert (a.plane, b.plane, a.spacing_mm) == (plane, plane, (1, 1))
    own = to_domain(isotropic, a)
    np.testing.assert_allclose(whole(own.pixels), thick.pixels, rtol=1e-6)
    np.testing.assert_allclose(whole(own.back(own.pixels)), isotropic.pixels, rtol=1e-6)
    across = scan(values, np.roll(mm, 1))
    with pytest.raises(
        UgacError, match=f"lie 4 mm apart, which cannot be resliced into the {plane}"
    ):
        to_domain(across, a)
    assert seen(across, fit_both([isotropic], [thick], plane="any")[0]).shape == across.pixels.shape


def test_too_few_slices_for_a_gain_are_refused():
    domain = fit([scan(head(0))])
    for known, slices in (MRI, np.s_[19:20]), (domain, np.s_[17:21]):
        with pytest.raises(UgacError, match="too few to normalize its intensity"):
            to_domain(scan(head(0)[..., slices]), known)


@pytest.mark.parametrize("outside", [(), (-3024,) * 3000])
def test_ct_without_air_has_the_fixed_scale(outside):
    tissues = np.repeat([-90, 35, 900], [1000, 6000, 1000])
    values = np.append(tissues + np.random.default_rng(0).normal(0, 10, 8000), outside)
    assert as_ct(values) == CT()
    assert as_ct(np.abs(values[:8000])) is None  # as MRI with a noisy background might be


def test_a_difference_of_two_scans_is_no_ct():
    assert as_ct(np.random.default_rng(0).laplace(0, 60, 10_000)) is None


def test_mri_among_ct_and_normalized_ct_are_named():
    cts = [scan(ct_head(6).T) for _ in range(3)]
    with pytest.raises(UgacError, match="3: is not CT"):
        fit([*cts, scan(head(0))])
    with pytest.raises(UgacError, match="Undo its normalization"):
        to_domain(scan(np.float32(ct_head(6).T + 1024) / 3072), fit(cts))


@pytest.mark.parametrize(("end", "scaling"), [("T1map", "calibrated"), ("T1w", "per_image")])
def test_a_quantitative_map_keeps_its_gain(end, scaling):
    files = {Path(f"sub-01_{end}.nii"): ImageStats.of(scan(head(0)))}
    assert fit_domain(Path(), files).scaling == scaling
