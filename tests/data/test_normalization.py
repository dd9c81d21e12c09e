import numpy as np
import pytest
from helpers import GREY16, RGB8, blobs
from hypothesis import given
from hypothesis import strategies as st

from ugac import UgacError
from ugac.data.fitting import fit_domain
from ugac.data.image_stats import ImageStats
from ugac.data.normalization import Domain
from ugac.io.image import Image

GREY8 = Domain(channels=1, dtype="uint8", low=0, high=255)
TWELVE_BITS = Domain(channels=1, dtype="uint16", low=0, high=4095)
UNIT_FLOAT = Domain(channels=1, dtype="float32", low=0, high=1)


def fit_range(images):
    all_stats = {
        i: ImageStats.of(Image(image[None], "PNG", None)) for i, image in enumerate(images)
    }
    domain = fit_domain("folder", all_stats)
    return domain.low, domain.high


def admit(domain, pixels):
    return domain.converter(pixels)(pixels)


def scans(top, dtype=np.uint16):
    return [blobs(seed, (128, 128), top=top, dtype=dtype)[..., None] for seed in range(40)]


@given(st.sampled_from(["uint8", "uint16", "int16"]), st.integers(0, 2**16))
def test_scaling_returns_every_integer(dtype, seed):
    limits = np.iinfo(dtype)
    pixels = np.random.default_rng(seed).integers(limits.min, limits.max + 1, (9, 9, 1), dtype)
    low, high = fit_range([pixels])
    domain = Domain(channels=1, dtype=dtype, low=low, high=high)
    np.testing.assert_array_equal(domain.quantize(domain.unscale(domain.scale(pixels))), pixels)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "uint32"])
def test_output_past_the_type_saturates(dtype):
    domain = Domain(channels=1, dtype=dtype, low=0, high=100)
    least, most = domain.quantize(domain.unscale(np.float32([[[-1e9], [1e9]]]))).ravel()
    assert least == np.iinfo(dtype).min
    assert most == pytest.approx(np.iinfo(dtype).max, rel=1e-6)


def test_twelve_bits_in_sixteen_fill_the_range():
    assert fit_range(scans(4095)) == (0, 4095)


def test_hot_pixels_and_one_bright_image_do_not_stretch_the_range():
    images = scans(1000)
    for image in images:
        image[5, 5] = 65535
    images[0] = scans(60000)[0]
    assert fit_range(images) == pytest.approx((0, 1000), abs=5)


def test_blank_images_do_not_shrink_the_range():
    assert fit_range(scans(4095)[:1] + scans(0)) == (0, 4095)


def test_eight_and_sixteen_bit_copies_scale_alike():
    pixels = blobs(0)[..., None]
    for domain in (GREY8, GREY16):
        for copy in (pixels, pixels.astype(np.uint16) * 257):
            np.testing.assert_allclose(domain.scale(admit(domain, copy)), pixels / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("domain", "pixels"),
    [
        (GREY16, blobs(0, top=1, dtype=np.float32)),
        (GREY8, blobs(0, top=1, dtype=np.float64)),
        (GREY8, blobs(0, top=4095, dtype=np.uint16)),
        (GREY16, blobs(0, dtype=np.float32)),
        (GREY16, blobs(0, dtype=np.int64)),
        (TWELVE_BITS, blobs(0)),
        (TWELVE_BITS, blobs(0, top=65535, dtype=np.uint16)),
        (UNIT_FLOAT, blobs(0)),
        (UNIT_FLOAT, blobs(0, top=4095, dtype=np.float32)),
    ],
)
def test_foreign_units_are_refused(domain, pixels):
    with pytest.raises(UgacError, match="Rescale"):
        admit(domain, pixels[..., None])


def test_noise_past_the_range_is_not_clipped():
    noisy = np.random.default_rng(0).normal(30000, 30000, (8, 8, 1))
    np.testing.assert_allclose(GREY16.scale(admit(GREY16, noisy)), noisy / 65535, rtol=1e-6)


def test_grey_passes_as_colour_but_colour_not_as_grey():
    grey = blobs(0)[..., None]
    np.testing.assert_array_equal(admit(GREY8, admit(RGB8, grey)), grey)
    with pytest.raises(UgacError, match="3 channel"):
        admit(GREY8, blobs(0, channels=3))
