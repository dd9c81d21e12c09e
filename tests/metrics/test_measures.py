import math

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio

from ugac.metrics.information import mutual_information
from ugac.metrics.quality import psnr


def test_psnr_is_the_mean_of_scikit_images():
    images, truths = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8), np.uint8)
    images[0] = truths[0] ^ 1
    expected = np.mean([peak_signal_noise_ratio(t, i) for t, i in zip(truths, images, strict=True)])
    assert psnr(images, truths, 255) == pytest.approx(expected)


def test_mutual_information_sees_structure_whatever_the_contrast():
    halves = (torch.arange(16) < 8).float().expand(1, 1, 16, 16)
    assert mutual_information(halves, halves).item() == pytest.approx(math.log(2), abs=1e-3)
    assert mutual_information(halves, 1 - halves).item() == pytest.approx(math.log(2), abs=1e-3)
    assert mutual_information(halves, halves.mT).item() == pytest.approx(0, abs=1e-3)
