from functools import partial

import numpy as np
import pytest
import torch
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage.filters import gaussian

from ugac.data.augmentation import corrupt
from ugac.data.perturbations import LEVELS, PERTURBATIONS, perturb
from ugac.methods import METHODS

FLAT = np.full((100, 100, 3), 0.5, np.float32)
PICTURE = blobs(0, (48, 64), 3, 1, np.float32)
every_kind = pytest.mark.parametrize("kind", PERTURBATIONS)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("kind", "distribution"),
    [
        ("gaussian", lambda level: stats.norm(0.5, 0.1 * level)),
        ("uniform", lambda level: stats.uniform(0.5, 0.2 * level)),
        ("rician", lambda level: stats.rice(0.5 / (0.05 * level), scale=0.05 * level)),
    ],
)
def test_noise_has_its_distribution_unclipped(kind, distribution, level):
    assert (
        stats.kstest(perturb(FLAT, kind, level).ravel(), distribution(level).cdf).statistic < 0.015
    )


@pytest.mark.parametrize("level", LEVELS)
def test_an_impulse_replaces_all_of_a_pixels_channels(level):
    damaged = perturb(FLAT, "impulse", level)
    hit = damaged != 0.5
    assert (hit.all(axis=2) == hit.any(axis=2)).all()
    assert hit.mean() == pytest.approx(0.15 * level, abs=0.015)
    assert stats.kstest(damaged[hit], "uniform").statistic < 0.03
    assert (damaged[..., 0] != damaged[..., 1]).mean() == pytest.approx(hit.mean())


def test_the_other_kinds_have_their_stated_strengths():
    expected = gaussian(PICTURE, 1.0, mode="reflect", channel_axis=2)
    np.testing.assert_allclose(perturb(PICTURE, "blur", 2), expected, atol=1e-6)
    assert np.abs(np.log(perturb(FLAT, "bias", 2) / 0.5)).max() == pytest.approx(0.4, rel=1e-4)
    assert np.abs(perturb(FLAT, "stripes", 2) - 0.5).max() == pytest.approx(0.2, rel=0.01)
    dot = np.zeros((8, 8, 1), np.float32)
    dot[0, 0] = 1
    ghost = perturb(dot, "ghosting", 2)[..., 0]
    assert (ghost[0, 0], ghost[0, 4] + ghost[4, 0]) == pytest.approx((0.8, 0.2))


@every_kind
def test_damage_starts_at_nothing_and_grows(kind):
    changes = [np.square(perturb(PICTURE, kind, n) - PICTURE).mean() for n in (0, *LEVELS)]
    assert 0 == changes[0] < changes[1] < changes[2] < changes[3]


@every_kind
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 5))
def test_any_image_is_damaged_repeatably_and_left_as_it_was(kind, height, width, channels):
    image = np.random.default_rng(0).uniform(-0.2, 1.5, (height, width, channels)).astype("f4")
    original, damaged = image.copy(), perturb(image, kind, 3, seed=1)
    assert (damaged.shape, damaged.dtype) == (image.shape, np.float32)
    assert np.isfinite(damaged).all()
    np.testing.assert_array_equal(image, original)
    np.testing.assert_array_equal(perturb(np.asfortranarray(image), kind, 3, seed=1), damaged)


def test_seeds_and_images_get_different_draws():
    noise = perturb(FLAT, "gaussian", 1) - FLAT
    for other in (perturb(FLAT, "gaussian", 1, seed=1) - FLAT, perturb(0 * FLAT, "gaussian", 1)):
        assert abs(np.corrcoef(noise.ravel(), other.ravel())[0, 1]) < 0.03


def mixes_pixels_or_is_periodic(damage):
    """Blur, JPEG and ghosting move signal between pixels, and stripes have one frequency."""
    flat = np.full((128, 128, 1), 0.5, np.float32)
    spot = flat.copy()
    spot[60, 60] = 1
    others = np.delete((damage(spot) - damage(flat)).ravel(), 60 * 128 + 60)
    power = np.abs(np.fft.fft2((damage(flat) - damage(flat).mean())[..., 0])) ** 2
    fine = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2)) > 1 / 20
    return np.abs(others).max() > 1e-5 or power[fine].max() > 0.05 * power.sum() + 1e-6


def test_training_imitates_none_of_the_damage_that_is_reported_as_unseen():
    def perturbed(each, image):
        return each.apply(image, each.strengths[1], np.random.default_rng(0))

    def corrupted(seed, image):
        torch.manual_seed(seed)
        return corrupt(torch.from_numpy(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy()

    imitated = {kind for method in METHODS.values() for kind in method.imitates}
    assert imitated < PERTURBATIONS.keys()
    for kind, each in PERTURBATIONS.items():
        assert mixes_pixels_or_is_periodic(partial(perturbed, each)) == (kind not in imitated), kind
    assert not any(mixes_pixels_or_is_periodic(partial(corrupted, seed)) for seed in range(40))
