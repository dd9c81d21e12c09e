"""The optimizer, the pool and the average."""

import copy

import numpy as np
import pytest
import torch
from helpers import assert_same_tensors, snapshot
from scipy.linalg import polar
from torch import nn

from ugac.nets.local import HiddenConv
from ugac.training.optimizer import Optimizer, OptimizerSettings
from ugac.training.step import EMA, ImagePool

ONE = torch.tensor(1.0)


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), HiddenConv(4, 4, 3), HiddenConv(4, 2, 1), HiddenConv(2, 4, 3)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("decay", [0, 0.1])
def test_adam_matches_pytorchs(decay):
    ours = network()
    theirs = copy.deepcopy(ours)
    settings = OptimizerSettings(rate=0.02, betas=(0.6, 0.9), weight_decay=decay)
    optimizer = Optimizer(ours, settings, torch.float32)
    oracle = torch.optim.Adam(theirs.parameters(), 0.01, (0.6, 0.9), weight_decay=decay)
    for x in torch.randn(10, 3, 2, 8, 8):
        optimizer.minimize(ours(x).square().mean(), ONE / 2)
        oracle.zero_grad()
        theirs(x).square().mean().backward()
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_muon_steps_along_each_gradients_orthogonal_factor():
    net = network()
    optimizer = Optimizer(net, OptimizerSettings(muon_rate=0.1), torch.float32)
    weights = [layer.weight for layer in net[1:]]
    before, gradients = [w.detach().clone() for w in weights], list(map(torch.randn_like, weights))
    optimizer.minimize(sum((w * g).sum() for w, g in zip(weights, gradients, strict=True)), ONE)
    for old, new, gradient in zip(before, weights, gradients, strict=True):
        step, factor = (old - new.detach()).flatten(1).numpy(), polar(gradient.flatten(1))[0]
        assert np.linalg.norm(step / 0.1 - factor, 2) < 0.35  # five iterations come this close


@pytest.mark.parametrize("poison", [float("nan"), float("inf"), 1e30])
def test_a_non_finite_update_changes_nothing(poison):
    net, x = network(), torch.randn(3, 2, 8, 8)
    optimizer = Optimizer(net, OptimizerSettings(muon_rate=0.1), torch.float32)
    for _ in range(2):  # as the first update, and as a later one
        before = snapshot(optimizer.state() | net.state_dict())
        assert not optimizer.minimize(net(x).mean() * poison, ONE)
        assert_same_tensors(optimizer.state() | net.state_dict(), before)
        assert optimizer.minimize(net(x).mean(), ONE)


def test_the_schedule_warms_up_and_follows_a_cosine():
    factors = [OptimizerSettings().rate_factor(step, 2000) for step in (0, 49, 1000, 1999)]
    assert factors == pytest.approx([0.01, 0.5, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("schedule", "factors"), [("linear", [1, 1, 0.5, 0]), ("halving", [1, 0.25, 0.125, 0.125])]
)
def test_the_baselines_schedules(schedule, factors):
    settings = OptimizerSettings(schedule=schedule, warmup_steps=0)
    found = [settings.rate_factor(step, 400_000) for step in (0, 200_000, 300_000, 399_999)]
    assert found == pytest.approx(factors, abs=1e-4)


@pytest.mark.parametrize(("size", "batch"), [(6, 4), (2, 4), (20, 1)])
def test_the_pool_fills_then_swaps_half_and_loses_nothing(size, batch):
    torch.manual_seed(0)
    pool, fakes = ImagePool(size, (1, 1, 1), torch.device("cpu")), torch.arange(1.0, 801)
    shown = torch.cat([pool.mix(part.view(-1, 1, 1, 1)).flatten() for part in fakes.split(batch)])
    assert torch.equal(shown[:size], fakes[:size])
    assert (shown != fakes).float().mean().item() == pytest.approx(0.5, abs=0.06)
    assert set(shown.tolist()) | set(pool.images.flatten().tolist()) == set(fakes.tolist())


def test_the_average_weights_recent_values_and_forgets_the_start():
    weight = torch.tensor([100.0])
    average = EMA({"weight": weight})
    for value in (1.0, 4.0):
        weight.fill_(value)
        average.update(torch.tensor(0.5))
    assert average.values()["weight"].item() == pytest.approx((0.5 * 1 + 4) / 1.5)
