"""σ's parts."""

import numpy as np
import pytest
import torch
from helpers import (
    GREY8,
    GREY16,
    blobs,
    identity_translator,
    random_translator,
    with_card,
)
from scipy.stats import gennorm

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.inference.tiling import TiledPredictor
from ugac.inference.tta import TestTimeAugmentation
from ugac.nets.cascade import CascadeSettings
from ugac.nets.layers import ChannelDropout, seeded_dropout

FLOAT = Domain(channels=1, dtype="float32", low=0, high=2)
TWO_VIEWS = {"flip_axes": (2, 3)}
SCAN = blobs(0, (32, 32), top=65535, dtype=np.uint16)


@pytest.mark.parametrize("settings", [None, CascadeSettings(width=2)])
def test_the_variances_add_up(settings):
    result = ugac.load(random_translator(GREY16, FLOAT, settings), passes=2)(SCAN)
    np.testing.assert_allclose(result.aleatoric, gennorm.std(result.beta, 0, result.alpha), 1e-4)
    assert result.epistemic.mean() > 0
    np.testing.assert_allclose(result.sigma, np.hypot(result.aleatoric, result.epistemic), 1e-5)
    assert (result.calibrated, result.lower, result.flagged) == (False, None, None)


def test_the_epistemic_part_is_the_deviation_over_dropout_passes():
    translator = ugac.load(random_translator(GREY16, FLOAT, CascadeSettings(width=2)), passes=7)
    net, source = translator.model.generators["a_to_b"], torch.tensor(SCAN / 65535).float()
    outputs = []
    with torch.no_grad():
        for seed in range(7):
            with seeded_dropout(seed):
                outputs.append(2 * net(source[None, None]).mean[0, 0].numpy())
        plain = 2 * net(source[None, None]).mean[0, 0].numpy()
    result = translator(SCAN)
    np.testing.assert_allclose(result.epistemic, np.std(outputs, axis=0), atol=1e-5)
    np.testing.assert_allclose(result.image, plain, atol=1e-5)


def test_seeded_dropout_drops_whole_channels_at_its_rate_and_keeps_the_mean():
    layer, ones = ChannelDropout(0.25).eval(), torch.ones(2, 4000, 2, 2)
    with seeded_dropout(0):
        dropped = layer(ones)
    assert (dropped == dropped[:1, :, :1, :1]).all()
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert torch.equal(layer(ones), ones)


@pytest.mark.parametrize(
    ("card", "passes", "expected"),
    [({}, None, 1), ({}, 6, 6), (TWO_VIEWS, None, 2), (TWO_VIEWS, 6, 6)],
)
def test_a_translation_costs_its_passes_and_no_more(card, passes, expected):
    seen = []
    translator = with_card(
        identity_translator(GREY16, change=lambda x: seen.append(x) or x), **card
    )
    assert (ugac.load(translator, passes=passes)(SCAN).epistemic is None) == (expected == 1)
    assert len({x.numpy().tobytes() for x in seen}) == len(seen) == expected


def test_a_photos_second_view_feeds_sigma_and_leaves_the_image_sharp():
    ramp = torch.linspace(0, 0.2, 32)
    result = ugac.load(identity_translator(GREY16, FLOAT, change=lambda x: x + ramp), passes=2)(
        SCAN
    )
    np.testing.assert_allclose(result.image, 2 * (SCAN / 65535 + ramp.numpy()), atol=1e-5)
    np.testing.assert_allclose(result.epistemic[0], (ramp - ramp.flip(0)).abs(), atol=1e-5)


@pytest.mark.parametrize("passes", [1, 0, 1001, 2.5, "8"])
def test_useless_numbers_of_passes_are_refused(passes):
    with pytest.raises(UgacError, match="from 2 to 1,000"):
        ugac.load(with_card(random_translator(), **TWO_VIEWS), passes=passes)


def test_each_domains_gain_deviation_grows_with_its_brightness():
    translator = with_card(identity_translator(GREY8), gain_deviation=(0.1, 0.2))
    pixels = np.uint8([[0, 255]])
    np.testing.assert_allclose(translator(pixels).sigma, [255 * np.hypot(0.1, [0, 0.2])], 1e-5)
    back = translator(pixels, reverse=True)
    np.testing.assert_allclose(back.sigma, [255 * np.hypot(0.1, [0, 0.1])], 1e-5)


def test_slices_vote_across_batches(monkeypatch):
    offsets = torch.tensor([0.3, 0.0, 0.6]).view(3, 1, 1)
    generator = identity_translator(GREY8, change=lambda x: x + offsets, slices=3).model.generators
    volume = np.random.default_rng(0).random((5, 4, 4, 1), np.float32)
    expected = volume + np.reshape([0.15, 0.3, 0.3, 0.3, 0.3], (5, 1, 1, 1))
    for slices_in_a_batch in (1, 2, 5):
        monkeypatch.setattr("ugac.inference.tiling.PIXELS_IN_A_BATCH", 16 * slices_in_a_batch)
        voted = TiledPredictor(generator["a_to_b"], TestTimeAugmentation(slices=3))(volume).image
        np.testing.assert_allclose(voted, expected, atol=1e-6)
