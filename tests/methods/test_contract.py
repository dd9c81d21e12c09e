"""What the trainer and its users rely on, for every method."""

import csv
from itertools import product

import pytest
import torch
from helpers import TINY, blobs, log_rows, save, tiny_config, tiny_method, train_tiny

import ugac
from ugac import UgacError
from ugac.methods import METHODS
from ugac.methods.base import Batch
from ugac.nets.generator import Slab

every_method = pytest.mark.parametrize("name", METHODS)
WITH_HEADS = ("ugac-plus", "ugac")
ONE_WAY = ("gcgan", "cut", "fastcut")


def fill_channels(tmp_path, a, b):
    folders = tmp_path / "a", tmp_path / "b"
    for folder, channels in zip(folders, (a, b), strict=True):
        for index in range(4):
            save(folder / f"{index}.npy", blobs(index, channels=channels))
    return folders


@every_method
def test_gradients_reach_only_the_intended_networks(name):
    method = tiny_method(tiny_config(name), Slab(2, 3), Slab(2, 3))
    images = Batch(*torch.rand(2, 2, 6, 32, 32), torch.tensor(0.5))
    out = method.generate(images)
    detached = {key: value.detach() for key, value in out.items()}
    sum(method.discriminator_losses(images, detached).values()).backward()
    assert all(p.grad is None for p in method.generators.parameters())
    assert all(p.grad.abs().sum() > 0 for p in method.discriminators.parameters())
    sum(method.generator_losses(images, out).values()).backward()
    assert all(p.grad.isfinite().all() for p in method.generators.parameters())
    for network in method.generators.values():
        assert any(p.grad.any() for p in network.parameters())


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [*product(METHODS, (1, 3), [3]), ("ugac-plus", 5, 3), ("cut", 5, 3)],  # grey trains everywhere
)
def test_any_channels_train(tmp_path, name, a, b):
    folders = fill_channels(tmp_path, a, b)
    translator = train_tiny(*folders, out=tmp_path / "run", method=name, steps=1)
    assert translator(blobs(0, channels=a)).image.shape == (32, 32, b)
    assert [row["skipped"] for row in log_rows(tmp_path / "run")] == [0]


@every_method
def test_only_heads_write_sigma_and_only_two_way_methods_reverse(tmp_path, data, run, name):
    translator, out = train_tiny(data, out=run, method=name, steps=1), tmp_path / "out"
    ugac.translate(run, data / "trainA", out=out, quiet=True)
    rows = list(csv.DictReader((out / "summary.csv").read_text().splitlines()))
    written = (out / "sigma").exists(), bool(rows[0]["mean_sigma"])
    assert {*written, translator(blobs(0)).sigma is not None} == {name in WITH_HEADS}
    if name in ONE_WAY:
        with pytest.raises(UgacError, match=f"{name} model translates only from A to B.*--swap"):
            ugac.translate(run, data / "trainB", out=tmp_path / "back", reverse=True)
        assert not (tmp_path / "back").exists()
    else:
        assert translator(blobs(0), reverse=True).image.shape == (32, 32)


def test_a_baselines_translations_do_not_inherit_another_models_sigma(tmp_path, data):
    for name in ("ugac-plus", "gcgan"):
        translator = train_tiny(data, out=tmp_path / name, method=name, steps=1)
        ugac.translate(translator, data / "trainA", out=tmp_path / "out", quiet=True)
    assert list((tmp_path / "out" / "sigma").iterdir()) == []


@pytest.mark.parametrize("name", ["guess-cyclegan", "distancegan", "gcgan", "cut"])
@pytest.mark.parametrize(
    "generator", [{"kind": "cascade", "width": 2, "length": 1}, {"kind": "local", "widths": [4, 4]}]
)
def test_a_baseline_takes_the_other_generators(data, run, name, generator):
    settings = {"generator": generator, "discriminator.width": 4}
    ugac.train(data, out=run, method=name, steps=1, settings=settings, device="cpu", quiet=True)
    assert ugac.load(run).card.generator.kind == generator["kind"]
    assert log_rows(run)[0]["skipped"] == 0


def test_batch_norm_ships_with_the_statistics_of_its_own_source(tmp_path, run):
    for folder, (least, top) in {"a": (0, 40), "b": (200, 40)}.items():
        for index in range(6):
            save(tmp_path / folder / f"{index}.png", least + blobs(index, top=top))
    settings = TINY["ugac"] | {"generator.kind": "cascade"}
    ugac.train(tmp_path, out=run, method="cyclegan", steps=2, settings=settings, quiet=True)
    convolution, norm, _ = (
        ugac.load(run, device="cpu").model.generators["a_to_b"].last.down[0].bypass
    )
    source = torch.tensor(blobs(0, top=40) / 255).float()[None, None]
    torch.testing.assert_close(
        norm.running_mean, convolution(source).mean((0, 2, 3)), atol=0.02, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("cyclegan", {"loss.identity_weight": 5}, "needs equal channels, but A has 1 and B has 3"),
        ("gcgan", {"loss.identity_weight": 5}, "needs equal channels"),
        ("distancegan", {"data.batch": 1}, "Raise data.batch"),
        ("unit", {"generator.kind": "resnet"}, "cannot take generator.kind resnet"),
    ],
)
def test_settings_that_a_method_cannot_follow_are_refused(tmp_path, run, name, settings, cause):
    with pytest.raises(UgacError, match=cause):
        train_tiny(*fill_channels(tmp_path, 1, 3), out=run, method=name, settings=settings)
    assert not (run / "run.json").exists()
