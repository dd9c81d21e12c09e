import numpy as np
import pytest
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ugac.evaluation.metrics import mae, psnr, ssim


def test_psnr_is_the_mean_of_scikit_images():
    images, truths = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8), np.uint8)
    images[0] = truths[0] ^ 1
    expected = np.mean([peak_signal_noise_ratio(t, i) for t, i in zip(truths, images, strict=True)])
    assert psnr(images, truths, 255).mean() == pytest.approx(expected)
    assert mae(images, truths)[0] == 1
    assert psnr(truths, truths, 255).tolist() == [100] * 3


@given(st.integers(11, 40), st.integers(11, 40), st.integers(1, 4), st.floats(0, 0.5))
def test_ssim_is_scikit_images(height, width, channels, noise):
    rng = np.random.default_rng(height)
    truth = np.atleast_3d(blobs(width, (height, width), channels, 1, np.float64))
    images = truth + noise * rng.standard_normal((2, *truth.shape))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    expected = [structural_similarity(x, truth, data_range=1, **options) for x in images]
    np.testing.assert_allclose(ssim(images, truth[None]), expected, atol=1e-4)


def test_ssim_takes_images_smaller_than_its_window():
    tiny = np.random.default_rng(0).random((1, 3, 1, 1))
    assert ssim(tiny, tiny) == pytest.approx(1)
    assert ssim(1 - tiny, tiny) < 0
