"""The scale at which the published methods see whole objects."""

import numpy as np
import pytest
import torch
from helpers import random_generator, read_dataset, save, train_tiny

import ugac
from ugac.inference.tiling import TiledPredictor
from ugac.methods import METHODS
from ugac.nets.cascade import CascadeSettings
from ugac.nets.resnet import ResNetSettings
from ugac.training.config import flatten
from ugac.training.loader import BatchLoader
from ugac.training.presets import resolve_config
from ugac.training.trainer import build_method

CPU = torch.device("cpu")


def ellipse(seed):
    """An object on 192×192 pixels that is symmetric from left to right only."""
    y, x = np.indices((192, 192)) - 95.5
    return np.uint8(((y / 70) ** 2 + (x / (45 + seed)) ** 2 < 1) * (150 + y))


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    for index in range(6):
        save(root / "AB"[index % 2] / f"{index}.png", ellipse(index))
    return root


def test_each_baseline_gets_whole_objects_unless_the_user_chose_a_crop(objects):
    dataset = read_dataset(objects)
    for name in METHODS.keys() - {"ugac-plus"}:
        options = {}, {"size": "full"}, {"data.crop": 96}
        small, full, cropped = (resolve_config({"method": name} | o, dataset, CPU) for o in options)
        scales = [(c.generator.shrink, c.data.crop) for c in (small, full, cropped)]
        assert scales == [(3, 64), (1, 192), (1, 96)]
        assert (small.data.flip_horizontal, small.data.flip_vertical) == (True, False)
        for weight in METHODS[name].searched:  # the published ones, in both
            assert getattr(cropped.loss, weight) == getattr(full.loss, weight)


@pytest.mark.parametrize(("horizontal", "axis"), [(True, 3), (False, 2)])
def test_fastcut_mirrors_along_an_axis_that_training_flips(objects, horizontal, axis):
    dataset, flips = read_dataset(objects), {"flip_horizontal": horizontal, "flip_vertical": True}
    config = resolve_config(flatten({"method": "fastcut", "data": flips}), dataset, CPU)
    assert build_method(config, dataset).mirror_axis == axis


def test_the_batches_hold_whole_shrunken_images(objects):
    dataset = read_dataset(objects)
    config = resolve_config({"method": "gcgan"}, dataset, CPU)
    (drawn,) = BatchLoader(dataset, config, CPU).inputs(0, 1).a[:, 0].numpy()
    scaled = [dataset.a.domain.scale(ellipse(seed)[..., None]) for seed in (0, 2, 4)]
    shrunken = [image.reshape(64, 3, 64, 3).mean((1, 3)) for image in scaled]
    assert any(np.allclose(drawn, image, atol=1e-5) for image in shrunken)


@pytest.mark.parametrize("name", ["ugac", "distancegan", "cut"])
def test_a_shrunken_model_translates_at_full_size_and_can_be_continued(objects, tmp_path, name):
    first = train_tiny(objects, out=tmp_path / "first", method=name, steps=1)
    assert first.card.generator.shrink == 3
    still = {"optimizer.rate": 1e-12, "discriminator.width": 2}
    second = ugac.train(
        objects, out=tmp_path / "second", init=first, steps=1, settings=still, quiet=True
    )
    before, after = (ugac.load(m, passes=1)(ellipse(9)[:101]).image for m in (first, second))
    assert before.shape == (101, 192)
    np.testing.assert_allclose(after, before, atol=1)


@pytest.mark.parametrize(
    "settings",
    [ResNetSettings(width=4, blocks=1, shrink=3), CascadeSettings(width=2, length=1, shrink=2)],
)
def test_a_shrunken_generators_tiles_equal_the_whole(settings):
    generator, tiles = random_generator(settings), []
    pixels = np.random.default_rng(0).random((1, 48, 4224, 1), np.float32)
    pixels[:, :, :1500] = 0
    whole = TiledPredictor(generator, tile_side=8192)(pixels).image
    generator.network.register_forward_hook(lambda *_: tiles.append(1))
    tiled = TiledPredictor(generator, tile_side=16)(pixels).image
    assert len(tiles) > 1
    np.testing.assert_allclose(tiled, whole, atol=1 / 255)
