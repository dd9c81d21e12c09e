import numpy as np
import pytest
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ugac.evaluation.metrics import Batch, Reference, averages, detail, psnr


def scores(images, truth, counted=None):
    counted = np.ones(truth.shape[:2], bool) if counted is None else counted
    return averages(Reference(truth, counted).sums(Batch(images)))


def test_psnr_is_the_mean_of_scikit_images():
    images, truths = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8), np.uint8)
    images[0] = truths[0] ^ 1
    expected = np.mean([peak_signal_noise_ratio(t, i) for t, i in zip(truths, images, strict=True)])
    assert psnr(images, truths, 255).mean() == pytest.approx(expected)
    assert psnr(truths, truths, 255).tolist() == [100] * 3


@given(st.integers(11, 40), st.integers(11, 40), st.integers(1, 4), st.floats(0, 0.5))
def test_ssim_is_scikit_images(height, width, channels, noise):
    rng = np.random.default_rng(height)
    truth = np.atleast_3d(blobs(width, (height, width), channels, 1, np.float64))
    images = truth + noise * rng.standard_normal((2, *truth.shape))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    expected = [structural_similarity(x, truth, data_range=1, **options) for x in images]
    np.testing.assert_allclose(scores(images, truth)["ssim"], expected, atol=1e-4)


def test_ssim_takes_images_smaller_than_its_window():
    tiny = np.random.default_rng(0).random((1, 3, 1, 1))
    assert scores(tiny, tiny[0])["ssim"] == pytest.approx(1)
    assert scores(1 - tiny, tiny[0])["ssim"] < 0


@given(st.integers(0, 99))
def test_scores_within_a_mask_average_only_its_pixels(seed):
    rng = np.random.default_rng(seed)
    image, truth = rng.random((2, 24, 30, 2))
    mask, options = rng.random((24, 30)) < 0.4, {"use_sample_covariance": False, "full": True}
    _, similarities = structural_similarity(
        image, truth, data_range=1, gaussian_weights=True, channel_axis=2, **options
    )
    found = scores(image[None], truth, mask)
    assert found["ssim"] == pytest.approx(
        similarities[5:-5, 5:-5][mask[5:-5, 5:-5]].mean(), abs=1e-4
    )
    assert found["mae"] == pytest.approx(np.abs(image - truth)[mask].mean(), rel=1e-4)
    assert found["psnr"] == pytest.approx(
        peak_signal_noise_ratio(truth[mask], image[mask]), rel=1e-4
    )


@given(st.integers(1, 3), st.integers(5, 40), st.integers(5, 40), st.sampled_from([1, 3]))
def test_detail_is_the_correlation_after_scipys_band_pass(depth, height, width, channels):
    rng = np.random.default_rng(height)
    truth, noise = rng.random((2, depth, height, width, channels))
    mask = rng.random(truth.shape[:3]) < 0.7

    def band(image):
        narrow, wide = (gaussian_filter(image.mean(3), side, axes=(1, 2)) for side in (1, 4))
        return (narrow - wide)[mask]

    expected = np.corrcoef(band(truth + noise), band(truth))[0, 1]
    assert detail(truth + noise, truth, mask) == pytest.approx(expected, abs=1e-4)
    assert detail(np.full_like(truth, 0.7), truth) == 0
