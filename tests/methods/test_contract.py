"""What the trainer relies on, for every method."""

import math

import numpy as np
import pytest
import torch
from helpers import blobs, log_rows, tiny_config, tiny_method, train_tiny

from ugac.image import Image
from ugac.io import write_image
from ugac.methods import METHODS
from ugac.methods.base import Batch
from ugac.nets.generator import Estimate, Slab

every_method = pytest.mark.parametrize("name", METHODS)


def batch(a=1, b=1):
    return Batch(torch.rand(2, a, 32, 32), torch.rand(2, b, 32, 32), *torch.tensor([5000, 0.5]))


@every_method
def test_gradients_reach_only_the_intended_networks(name):
    method, images = tiny_method(tiny_config(name), Slab(1, 3), Slab(2, 3)), batch(3, 6)
    out = method.generate(images)
    detached = {key: value.detach() for key, value in out.items()}
    sum(method.discriminator_losses(images, detached).values()).backward()
    assert all(p.grad is None for p in method.generators.parameters())
    assert all(p.grad.abs().sum() > 0 for p in method.discriminators.parameters())
    sum(method.generator_losses(images, out).values()).backward()
    assert all(p.grad.isfinite().all() for p in method.generators.parameters())


@every_method
@pytest.mark.parametrize(("a", "b"), [(1, 1), (1, 3), (5, 3)])
def test_any_channels_train(tmp_path, name, a, b):
    folders = tmp_path / "a", tmp_path / "b"
    for folder, channels in zip(folders, (a, b), strict=True):
        for index in range(4):
            pixels = np.atleast_3d(blobs(index, channels=channels))
            write_image(folder / f"{index}.tif", Image(pixels))
    translator = train_tiny(*folders, out=tmp_path / "run", method=name, steps=2)
    assert translator(blobs(0, channels=a)).image.shape == ((32, 32, 3) if b == 3 else (32, 32))
    assert [row["skipped"] for row in log_rows(tmp_path / "run")] == [0, 0]


class Brighten(torch.nn.Module):
    """Adds 0.05, with α = 0.2 and β = 2, so that a round trip is off by 0.1."""

    def forward(self, x):
        return Estimate(x + 0.05, torch.full_like(x, 0.2), torch.full_like(x, 2))


@pytest.mark.parametrize(
    ("name", "settings", "cycle", "adversarial"),
    [
        ("ugac", {}, 10 * 2 * -1.480220, 2 * 2 * 0.25),
        ("ugac-plus", {"loss.noise": 0, "loss.corrupted_share": 0}, 20 * 2 * 0.2 * -1.480220, 0.5),
    ],
)
def test_losses_equal_values_computed_by_hand(name, settings, cycle, adversarial):
    method = tiny_method(tiny_config(name, **settings))
    method.generators.update({"a_to_b": Brighten(), "b_to_a": Brighten()})
    for discriminator in method.discriminators.values():  # every score becomes 0.5
        torch.nn.init.zeros_(discriminator.layers[-1].weight)
        torch.nn.init.constant_(discriminator.layers[-1].bias, 0.5)
    images = batch()
    out = method.generate(images)
    losses = method.generator_losses(images, out) | method.discriminator_losses(images, out)
    assert losses["cycle"].item() == pytest.approx(cycle, rel=1e-5)
    assert losses["adversarial"].item() == pytest.approx(adversarial)
    assert losses["discriminator_a"].item() == losses["discriminator_b"].item() == 0.5


def test_the_structure_term_starts_late():
    method = tiny_method(tiny_config(**{"loss.structure_weight": 3}))
    halves = (torch.arange(32) < 16).float().expand(2, 1, 32, 32)
    out = {"fake_a": 1 - halves, "fake_b": 1 - halves}
    early, late = (
        method.generator_losses(Batch(halves, halves, *torch.tensor([step, 0.5])), out)["structure"]
        for step in (499, 500)
    )
    assert early == 0
    assert late.item() == pytest.approx(-3 * 2 * math.log(2), abs=0.01)


@pytest.mark.parametrize(
    ("step", "score", "learns"), [(0, 0.1, 1), (1000, 0.1, 0), (1000, 0.45, 1)]
)
def test_a_winning_discriminator_waits(monkeypatch, step, score, learns):
    method, loss = tiny_method(tiny_config()), torch.tensor(score, requires_grad=True)
    monkeypatch.setattr(method.discriminators["a"], "judging_loss", lambda *_: loss)
    images = batch()._replace(step=torch.tensor(step))
    term = method.discriminator_losses(images, method.generate(images))["discriminator_a"]
    assert term == loss
    assert torch.autograd.grad(term, loss)[0] == learns
