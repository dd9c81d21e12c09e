"""Small generated data and networks that the tests share."""

import json
import subprocess
import sys
from dataclasses import replace

import imagecodecs
import numpy as np
import torch
from safetensors.torch import load_file
from scipy.ndimage import gaussian_filter

import ugac
from ugac.data.dataset import Dataset
from ugac.data.framing import Framing
from ugac.data.layout import find_sources
from ugac.data.normalization import DIRECTIONS, Domain
from ugac.ggd import Estimate
from ugac.inference.model_file import Model, ModelCard
from ugac.io.arrays import whole
from ugac.io.files import read_image
from ugac.methods import METHODS
from ugac.methods.base import NetworkSpec
from ugac.nets.generator import Generator, Slab
from ugac.nets.local import LocalSettings
from ugac.training.config import RunConfig, flatten
from ugac.training.step import StepInputs, TrainStep
from ugac.utils.progress import Display

COMMAND = [sys.executable, "-m", "ugac"]
GREY8 = Domain(channels=1, dtype="uint8", low=0, high=255)
GREY16 = Domain(channels=1, dtype="uint16", low=0, high=65535)
RGB8 = Domain(channels=3, dtype="uint8", low=0, high=255)
_THIN = {"generator.width": 2, "discriminator.width": 4}
TINY = {name: _THIN | {"generator.blocks": 1} for name in METHODS} | {
    "ugac-plus": {"generator.widths": [8, 8], "generator.blocks": [1, 1], "discriminator.width": 4},
    "ugac": _THIN | {"generator.length": 1},
}


def run_command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def blobs(seed, shape=(32, 32), channels=1, top=255, dtype=np.uint8):
    """A blocky random picture that reaches 0 and `top`."""
    coarse = np.random.default_rng(seed).random((shape[0] // 4 + 1, shape[1] // 4 + 1, channels))
    coarse[0, :2] = [[0], [1]]
    pixels = (coarse.repeat(4, 0).repeat(4, 1)[: shape[0], : shape[1]] * top).astype(dtype)
    return pixels[..., 0] if channels == 1 else pixels


def discs(seed):
    """Five discs on 32×32 pixels. Unlike those of `blobs`, their edges follow no grid."""
    picture, (y, x) = np.zeros((32, 32), np.uint8), np.indices((32, 32))
    for row, column, radius, grey in np.random.default_rng(seed).random((5, 4)):
        picture[np.hypot(y - 32 * row, x - 32 * column) < 3 + 5 * radius] = 60 + 195 * grey
    return picture


def cells(seed, inside, outside):
    """Round cells that cover about 42% of 32×32 pixels, so that their share hardly tells them."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((32, 32))
    mask = np.zeros((32, 32))
    while mask.mean() < 0.4:
        row, column = rng.uniform(0, 32, 2)
        mask[np.hypot(y - row, x - column) < rng.uniform(2.5, 4.5)] = 1
    grey = outside + (inside - outside) * gaussian_filter(mask, 0.6)
    return np.uint8((grey + rng.normal(0, 4, mask.shape)).clip(0, 255))


def to_photo(labels):
    return 0.8 - labels / 2


def to_labels(photo):
    return 1.6 - 2 * photo


def label_pairs(data, split, count, colours=((0, 48, 255), (254, 0, 0), (192, 255, 63))):
    """Add side-by-side files with a photo on the left, and three classes; by default Facade's."""
    colours = np.uint8(colours)
    for index in range(count):
        labels = colours[np.digitize(discs(index + 99 * len(split)), [1, 160])]
        photo = np.rint(255 * to_photo(labels / 255)).astype(np.uint8)
        save(data / split / f"{index}.png", np.hstack([photo, labels]))
    return data


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    (np.save if path.suffix == ".npy" else imagecodecs.imwrite)(path, pixels.copy())
    return path


def pixels_of(path):
    """A picture's H×W×C pixels, as ugac reads them."""
    (pixels,) = whole(read_image(path).pixels)
    return pixels


def fill(folder, count=12, seed=0, suffix=".png", **options):
    for index in range(count):
        save(folder / f"{index}{suffix}", blobs(seed * 1000 + index, **options))
    return folder


def train_tiny(*data, out, method="ugac-plus", settings=None, **options):
    options = {"steps": 4, "device": "cpu", "quiet": True} | options
    return ugac.train(
        *data, out=out, method=method, settings=TINY[method] | (settings or {}), **options
    )


def trained_model(*data, out):
    """A model that knows its data, for tests that do not mind how it was trained."""
    return train_tiny(*data, out=out, method="ugac", steps=1, settings={"generator.dropout": 0})


def tiny_arguments(method="ugac-plus"):
    settings = [f"--set={key}={value}" for key, value in TINY[method].items()]
    return ["--method", method, "--device", "cpu", *settings]


def tiny_config(method="ugac-plus", **settings):
    base = {"method": method, "preset": "scan", "size": "small", "steps": 10, "data.crop": 32}
    defaults = flatten(METHODS[method].defaults("scan", "small"))
    return RunConfig.from_flat(base | defaults | TINY[method] | settings)


def tiny_method(config, a=Slab(1), b=Slab(1), kind=None):  # noqa: B008
    torch.manual_seed(0)
    spec = NetworkSpec(a, b, config.generator, config.discriminator, 32, 4, Framing(32, 32, False))
    return (kind or METHODS[config.method])(spec, config.loss)


def tiny_step(config, device="cpu", **options):
    method = tiny_method(config, **options).to(device, memory_format=torch.channels_last)
    return TrainStep(method, config, torch.float32)


def step_inputs(seed, a=1, b=1):
    generator = torch.Generator().manual_seed(seed)
    images = [torch.rand(4, planes, 32, 32, generator=generator) for planes in (a, b)]
    return StepInputs(*images, torch.empty(0), torch.tensor([0.5, 1.0, 0.9]))


def snapshot(state):
    return {name: tensor.clone() for name, tensor in state.items()}


def assert_same_tensors(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def assert_same_run(first, second):
    for pattern in ("model.safetensors", "checkpoints/step-*"):
        assert_same_tensors(*(load_file(max(run.glob(pattern))) for run in (first, second)))
    assert log_rows(first) == log_rows(second)


def log_rows(run):
    """The log, without its timings."""
    rows = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [{key: v for key, v in row.items() if "second" not in key} for row in rows]


class Identity(Generator):
    """Returns its input, as a Gaussian with a standard deviation of 0.1 of the range."""

    stride, reach = 4, 4

    def __init__(self, change, slices):
        super().__init__()
        self.change, self.slices = change, slices
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        ones = torch.ones_like(x[:, : self.slices])
        return Estimate(self.change(x), ones * 0.1 * 2**0.5, ones * 2)


def _translator(a, b, generator, slices, generators):
    card = ModelCard(
        method="ugac-plus",
        generator=generator,
        directions=DIRECTIONS,
        a=a,
        b=b,
        slices=slices,
        steps_done=1,
        steps_planned=1,
    )
    return ugac.Translator(Model(card, generators), "cpu")


def with_card(translator, **changes):
    card = translator.card.model_copy(update=changes)
    return ugac.Translator(replace(translator.model, card=card), "cpu")


def identity_translator(a, b=None, change=lambda x: x, slices=1):
    """Translates by `change`, a function of N×C×H×W tensors."""
    generators = {direction: Identity(change, slices) for direction in DIRECTIONS}
    return _translator(a, b or a, LocalSettings(), slices, generators)


def random_generator(settings, source=Slab(1), target=Slab(1)):  # noqa: B008
    """A generator in which every layer matters; fresh blocks would pass their input through."""
    torch.manual_seed(0)
    generator = settings.build(source, target, heads=True).eval()
    with torch.no_grad():
        for parameter in generator.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return generator


def random_translator(a=GREY16, b=GREY16, settings=None, slices=1):
    settings = settings or LocalSettings(widths=(8, 8))
    slabs = Slab(a.channels, slices), Slab(b.channels, slices)
    generators = {
        "a_to_b": random_generator(settings, *slabs),
        "b_to_a": random_generator(settings, *slabs[::-1]),
    }
    return _translator(a, b, settings, slices, generators)


def read_dataset(*folders):
    return Dataset.read(find_sources(*folders), None, Display(quiet=True))
