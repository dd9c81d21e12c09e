"""A small card, and a slow disk."""

import json
import time
import weakref

import numpy as np
import pytest
import torch
from helpers import GREY16, RGB8, blobs, fill, random_translator, train_tiny
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ugac
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.data.sampling import CropSampler
from ugac.nets.resnet import ResNetSettings
from ugac.training.presets import resolve_config
from ugac.training.step import StepInputs, TrainStep
from ugac.training.trainer import build_method
from ugac.utils.progress import Display

GIB = 2**30


class Peak(TorchDispatchMode):
    """Counts the bytes of the live tensors that kernels return."""

    def __init__(self):
        super().__init__()
        self.live, self.most = {}, 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        result = kernel(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage = tensor.untyped_storage()
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        self.most = max(self.most, sum(self.live.values()))
        return result


@pytest.mark.parametrize("channels", [1, 3])
def test_the_default_recipe_leaves_room_on_an_8_gb_card(tmp_path, channels):
    """In eager float32, the worst case. The rest is for the driver and cuDNN's workspace."""
    folders = [fill(tmp_path / name, 2, shape=(256, 256), channels=channels) for name in "AB"]
    dataset = Dataset.read(find_sources(*folders), None, Display(quiet=True))
    config = resolve_config({}, dataset, torch.device("cuda"))
    assert (config.size, config.data.crop) == ("full", 256)
    with FakeTensorMode(), Peak() as peak:
        step = TrainStep(build_method(config, dataset), config, torch.float32)
        images = torch.rand(config.data.batch, channels, 256, 256)
        step(StepInputs(images, images, torch.empty(0), torch.ones(3)))
        training, peak.most = peak.most, 0
        with torch.no_grad():  # a sheet's six windows; a captured step keeps its memory meanwhile
            step.shipped["a_to_b"](torch.rand(6, channels, 256, 256))
    assert GIB < training + peak.most < 6 * GIB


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


def test_the_log_shows_the_wait_for_a_slow_disk(data, run, monkeypatch):
    original = CropSampler.random

    def slowly(windows, *arguments):
        time.sleep(0.5 * (len(arguments) == 3))  # only a step's batch has a share
        return original(windows, *arguments)

    monkeypatch.setattr(CropSampler, "random", slowly)
    train_tiny(data, out=run, steps=6)
    rows = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    assert sum(row["data_seconds"] for row in rows) > 0.2
    assert all(row["images_per_second"] > 0 for row in rows)
