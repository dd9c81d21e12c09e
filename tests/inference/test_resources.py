"""Translating with little memory, and in bfloat16."""

import numpy as np
import pytest
import torch
from helpers import GREY16, RGB8, blobs, random_translator

import ugac
from ugac.nets.resnet import ResNetSettings


@pytest.mark.parametrize("shape", [(1, 300, 310), (9, 60, 60)])
def test_inference_shrinks_its_tiles_until_they_fit(shape):
    translator, sizes = random_translator(), []
    volume = np.random.default_rng(0).integers(0, 65536, shape, np.uint16)
    roomy = translator.volume(volume)

    def small_card(_, inputs):
        sizes.append(inputs[0].numel())
        if sizes[-1] > 20_000:
            raise torch.OutOfMemoryError

    translator.model.generators["a_to_b"].register_forward_pre_hook(small_card)
    tight = translator.volume(volume)
    assert sizes[0] > 20_000
    np.testing.assert_allclose(tight.image, roomy.image, atol=1)
    np.testing.assert_allclose(tight.sigma, roomy.sigma, atol=1)


def test_the_statistics_sample_shrinks_too_and_the_last_failure_is_a_message():
    translator, most = random_translator(settings=ResNetSettings(width=2, blocks=1)), [300_000]

    def small_machine(_, inputs):
        if inputs[0].numel() > most[0]:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    translator.model.generators["a_to_b"].register_forward_pre_hook(small_machine)
    assert translator(blobs(0, (1000, 1000))).image.shape == (1000, 1000)
    most[0] = 0
    with pytest.raises(ugac.UgacError, match="does not fit in memory"):
        translator(blobs(0))


def test_bfloat16_is_asked_for_and_stays_near_float32():
    translator, pixels = random_translator(GREY16, RGB8), blobs(0)
    exact, quick = translator(pixels), ugac.load(translator, precision="bfloat16")(pixels)
    assert quick.image.dtype == quick.sigma.dtype == np.float32
    assert 0 < np.abs(quick.image - exact.image).mean() < 1
    with pytest.raises(ugac.UgacError, match="float32 or bfloat16"):
        ugac.load(translator, precision="half")
