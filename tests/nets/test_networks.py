import numpy as np
import pytest
import torch
from helpers import Identity, random_generator
from scipy import ndimage
from torch.nn import functional as F

from ugac.ggd import Estimate
from ugac.nets.cascade import Bilinear, CascadeSettings
from ugac.nets.discriminators import MultiScaleSettings, PatchGAN, PatchGANSettings
from ugac.nets.generator import Slab
from ugac.nets.layers import Blur, Enlarge, ImageNorm, LayerNorm
from ugac.nets.local import LocalSettings
from ugac.nets.resnet import ResNetSettings, UnitSettings

RGB = Slab(3)


def count(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def test_the_full_networks_have_the_papers_sizes():
    with torch.device("meta"):
        cascade = CascadeSettings().build(RGB, RGB, heads=True)
        plain = CascadeSettings().build(RGB, RGB, heads=False)
        discriminator = PatchGAN(RGB, PatchGANSettings(norm="batch"))
        assert discriminator(torch.zeros(2, 3, 256, 256))[0].shape == (2, 1, 30, 30)
    assert count(cascade.corrections[0]) == 32_986_563
    assert count(plain) == 65_973_126
    assert count(cascade) == 65_990_024
    assert count(discriminator) == 2_765_633


@pytest.mark.parametrize(
    "settings",
    [
        LocalSettings(widths=(4,), blocks=(1,)),
        LocalSettings(widths=(4, 4, 8), blocks=(1, 0, 2)),
        CascadeSettings(width=2, length=1),
        CascadeSettings(width=2, levels=1),
        CascadeSettings(width=2, length=3, transposed=True),
        ResNetSettings(width=2, blocks=1),
        ResNetSettings(width=2, blocks=6, antialiased=True),
        ResNetSettings(width=2, levels=1, blocks=2),
        UnitSettings(width=2, blocks=1),
    ],
)
def test_slabs_map_to_slabs_with_one_alpha_and_beta_a_slice(settings):
    x = torch.rand(2, 6, 32, 48)
    full, plain = (settings.build(Slab(2, 3), Slab(5, 3), heads=heads) for heads in (True, False))
    assert plain(x)[1:] == (None, None)
    assert [tap.shape[1] for tap in plain.taps(x)] == plain.tap_widths
    estimate = full(x)
    assert [tuple(x.shape) for x in estimate] == [(2, 15, 32, 48), (2, 3, 32, 48), (2, 3, 32, 48)]


@pytest.mark.parametrize("antialiased", [False, True])
def test_resnet_9_has_the_official_size(antialiased):
    with torch.device("meta"):
        resnet = ResNetSettings(antialiased=antialiased).build(RGB, RGB, heads=False)
    assert count(resnet) == 11_378_179


def test_cut_taps_the_official_layers():
    with torch.device("meta"):
        resnet = ResNetSettings(antialiased=True).build(RGB, RGB, heads=False)
        shapes = [tuple(tap.shape[1:3]) for tap in resnet.taps(torch.zeros(1, 3, 256, 256))]
    assert resnet.tapped == [0, 4, 8, 12, 16]
    assert shapes == [(3, 262), (128, 256), (256, 128), (256, 64), (256, 64)]


@pytest.mark.parametrize(("side", "sides"), [(256, [16, 8, 4]), (64, [4, 2, 1]), (48, [3, 1])])
def test_units_discriminator_has_the_scales_that_fit(side, sides):
    maps = MultiScaleSettings(width=2).build(RGB, side)(torch.rand(1, 3, side, side))
    assert [scores.shape[2] for scores in maps] == sides


def test_resampling_and_normalization_equal_the_libraries():
    x = torch.rand(2, 3, 6, 10)
    kernel = (torch.tensor([[1.0, 2, 1]]).T * torch.tensor([1.0, 2, 1]) / 16)[None, None]
    blurred = torch.tensor(ndimage.correlate(x, kernel, mode="mirror"))
    torch.testing.assert_close(Blur(2)(x), blurred[..., ::2, ::2])
    enlarged = F.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(Blur(1)(Enlarge()(x)), enlarged)
    assert torch.equal(torch.export.export(Enlarge(), (x,)).module()(x), Enlarge()(x))
    torch.testing.assert_close(ImageNorm()(x), F.instance_norm(x))
    torch.testing.assert_close(LayerNorm(3)(x), F.group_norm(x, 1))


def test_a_slices_channels_share_its_alpha():
    mean = torch.tensor([1.0, 1, 4, 4]).view(1, 4, 1, 1)
    estimate = Estimate(mean, torch.tensor([1.0, 2]).view(1, 2, 1, 1), torch.ones(1, 2, 1, 1))
    losses = 1, 2 + torch.tensor(2.0).log().item()
    assert estimate.loss(0 * mean).item() == pytest.approx(sum(losses) / 2)
    assert estimate.loss(0 * mean, balanced=True).item() == pytest.approx(losses[0] / 2 + losses[1])


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 5, 8)])
def test_bilinear_equals_pytorchs_with_aligned_corners(shape):
    x = torch.rand(shape)
    expected = torch.nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)(x)
    torch.testing.assert_close(Bilinear()(x), expected)


def test_the_cascade_feeds_the_sum():
    cascade = CascadeSettings(width=2).build(RGB, RGB, heads=True).eval()
    seen, x = [], torch.rand(1, 3, 16, 16)
    cascade.last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    cascade(x)
    assert torch.equal(seen[0], cascade.corrections[0](x) + x)


@pytest.mark.parametrize("blocks", [(0,), (1, 2), (1, 1, 3)])
def test_reach_covers_the_receptive_field(blocks):
    generator = random_generator(LocalSettings(widths=(4,) * len(blocks), blocks=blocks)).double()
    x = torch.rand(1, 1, 16, 256, dtype=torch.float64, requires_grad=True)
    farthest = 0
    for column in range(128, 128 + generator.stride):
        (gradient,) = torch.autograd.grad(generator(x).mean[..., column].sum(), x)
        farthest = max(farthest, (gradient.nonzero()[:, 3] - column).abs().max().item())
    assert generator.reach - generator.stride <= farthest <= generator.reach


@pytest.mark.parametrize(("layers", "patch"), [(1, 16), (2, 34), (3, 70)])
def test_a_patchgans_score_sees_a_patch_of_the_published_size(layers, patch):
    discriminator = PatchGAN(Slab(1), PatchGANSettings(width=4, layers=layers, norm="none"))
    x = torch.rand(1, 1, 96, 96, requires_grad=True)
    (scores,) = discriminator(x)
    (gradient,) = torch.autograd.grad(scores[0, 0, scores.shape[2] // 2].sum(), x)
    assert gradient.any(3).sum() == patch


@pytest.mark.parametrize("shape", [(48, 72), (32, 40)])  # on its grid, and off it
def test_a_shrunken_generator_averages_blocks_and_enlarges_bilinearly(shape):
    generator, x = (
        ResNetSettings(width=2, shrink=3).build(RGB, RGB, heads=False),
        torch.rand(1, 3, *shape),
    )
    generator.network = Identity(lambda x: x, 1)
    padded = np.pad(x[0], [(0, 0), *((0, -side % 12) for side in shape)], "edge")
    blocks = padded.reshape(3, -1, 3, padded.shape[2] // 3, 3).mean((2, 4))
    expected = ndimage.zoom(blocks, (1, 3, 3), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(generator(x).mean[0], expected[:, : shape[0], : shape[1]], atol=1e-5)


def test_the_discriminators_losses_are_least_squares():
    discriminator = PatchGAN(Slab(1), PatchGANSettings(width=2))
    discriminator.layers = torch.nn.Identity()  # scores are then 2x − 1
    real, fake = torch.full((2, 1, 4, 4), 0.9), torch.full((2, 1, 4, 4), 0.65)
    assert discriminator.loss(fake, 1).item() == pytest.approx(0.7**2)
    assert discriminator.discriminator_loss(real, fake).item() == pytest.approx(0.2**2 + 0.3**2)
