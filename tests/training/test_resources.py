"""A small card, and a slow disk."""

import json
import time
import weakref

import pytest
import torch
from helpers import fill, train_tiny
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.data.sampling import CropSampler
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
    config = resolve_config({"data.crop": 256}, dataset, torch.device("cuda"))
    assert (config.size, config.data.crop) == ("full", 256)
    with FakeTensorMode(), Peak() as peak:
        step = TrainStep(build_method(config, dataset), config, torch.float32)
        images = torch.rand(config.data.batch, channels, 256, 256)
        step(StepInputs(images, images, torch.empty(0), torch.ones(3)))
        training, peak.most = peak.most, 0
        with torch.no_grad():  # a sheet's six windows; a captured step keeps its memory meanwhile
            step.shipped["a_to_b"](torch.rand(6, channels, 256, 256))
    assert GIB < training + peak.most < 6 * GIB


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
