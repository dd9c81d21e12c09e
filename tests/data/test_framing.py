import numpy as np
import pytest
import torch
from helpers import blobs
from scipy.ndimage import gaussian_filter

from ugac.data.augmentation import paste_spots, random_windows, warp
from ugac.data.degradation import (
    gaussian_blur,
    missing_blur,
    noise_lines,
    noise_variance,
    signal_spectrum,
)
from ugac.data.framing import Framing
from ugac.data.sampling import CropSampler, ImageSlices
from ugac.tools.phantom import phantom


def parts(pictures):
    return [ImageSlices(np.float32(picture)[None, ..., None]) for picture in pictures]


def framing_of(pictures):
    return Framing.of([(parts(pictures), np.asarray)] * 2)


@pytest.fixture(scope="module")
def heads():
    """They fade towards the top, so only a horizontal flip leaves them plausible."""
    rng = np.random.default_rng(0)
    return (
        np.array([phantom(rng, 96)[0] / 65535 for _ in range(8)]) * np.linspace(0.3, 1, 96)[:, None]
    )


@pytest.mark.parametrize("shown", [lambda x: x, lambda x: 1 - x, lambda x: 0.3 + 0.01 * x])
def test_objects_are_found_on_any_background(heads, shown):
    assert framing_of(shown(heads)) == Framing(96, 64, True, flip_vertical=False)


def test_a_view_holds_the_whole_object_and_its_scale_follows_it(heads):
    assert framing_of(heads.mT) == Framing(96, 64, True, flip_horizontal=False)
    small = framing_of(np.pad(heads, [(0, 0), (50, 54), (20, 20)]))
    assert (small.side, small.objects) == (208, True)
    assert small.coarse_side > 100


@pytest.mark.parametrize(("shape", "side"), [((40, 70), 32), ((300, 300), 256), ((1100, 96), 96)])
def test_a_textures_view_is_a_sample_of_it(shape, side):
    framing = framing_of([blobs(seed, shape) / 255 for seed in range(2)])
    assert framing == Framing(side, min(side, 64), False)


def test_a_spread_covers_the_images_in_order_and_centres_small_ones():
    pictures = [np.pad(np.full((4, 6), n + 1), 2) for n in range(20)]
    views = torch.cat(list(CropSampler(parts(pictures), 32, centred=True).spread(64)))
    assert views.amax((1, 2, 3)).tolist() == list(range(1, 21))
    assert views[0, 0, 14:18, 13:19].sum() == views[0].sum() == 24


def test_aligned_images_share_their_windows_and_warps():
    torch.manual_seed(0)
    picture = torch.arange(32.0 * 32).view(1, 1, 32, 32).expand(8, 1, 32, 32)
    first, second = random_windows([picture, -picture], 8)
    assert torch.equal(first, -second)
    assert (first - first[..., :1, :1] == picture[..., :8, :8]).all()
    assert len(first[..., 0, 0].unique()) > 4
    a, b = warp(torch.cat([picture, -picture], 1), 1).unbind(1)
    assert torch.equal(a, -b)
    assert torch.isin(a, picture).all()
    assert len({image.numpy().tobytes() for image in a}) == 8


@pytest.mark.parametrize(("read", "shot"), [(1e-4, 0), (1e-4, 0.01), (0.003, 0.02)])
def test_noise_is_measured_beside_edges(read, shot):
    torch.manual_seed(0)
    clean = torch.linspace(0.1, 0.7, 256).expand(1, 1, 256, 256).clone()
    clean[..., 100:140, 60:90] += 0.3
    variance = read + shot * clean
    found = noise_variance(noise_lines(clean + variance.sqrt() * torch.randn_like(clean)), clean)
    assert (found / variance - 1).abs().median() < 0.1


@pytest.mark.parametrize("blur", [0, 1, 2])
def test_blur_is_measured_beside_noise_and_imitated(blur):
    torch.manual_seed(0)
    sharp, other = np.float32([blobs(n, (64, 64)) / 255 for n in range(64)]).reshape(
        2, 32, 1, 64, 64
    )
    blurred = torch.tensor(gaussian_filter(other, blur, mode="mirror", axes=(2, 3)))
    imitated = gaussian_blur(torch.tensor(other), torch.tensor(float(blur)))
    torch.testing.assert_close(imitated, blurred, atol=1e-3, rtol=0)
    noisy = blurred + 0.02 * torch.randn_like(blurred)
    first, second = (signal_spectrum(x).mean(0) for x in (torch.tensor(sharp), noisy))
    assert missing_blur(first, second) == pytest.approx(blur, abs=0.25)
    assert missing_blur(second, first) == 0


def test_spots_are_pasted_alike_into_aligned_images():
    torch.manual_seed(0)
    picture = torch.rand(8, 1, 64, 64)
    first, second = paste_spots([picture, -picture], 2, 0.05)
    assert torch.equal(first, -second)
    assert (first != picture).float().mean() == pytest.approx(0.05, abs=0.01)
