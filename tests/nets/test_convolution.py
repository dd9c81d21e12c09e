from unittest.mock import Mock

import pytest
import torch
from torch import nn

from ugac.nets import convolution


@pytest.fixture(autouse=True)
def always_banded(monkeypatch):
    limits = {"SLOW_KERNEL": True, "MIN_VALUES": 0, "MIN_CHANNELS": 0}
    for name, value in (limits | {"PATCHES_IN_A_BAND": 30}).items():
        monkeypatch.setattr(convolution, f"_{name}", value)


def assert_like_pytorch(ours, *arguments, layout=torch.channels_last, **options):
    torch.manual_seed(0)
    stock = nn.Conv2d(*arguments, **options)
    stock.load_state_dict(ours.state_dict())
    x = torch.randn(2, 5, 13, 10).contiguous(memory_format=layout).requires_grad_()
    results = []
    for layer in (ours, stock):
        y = layer(x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"padding_mode": "reflect"}])
@pytest.mark.parametrize("geometry", [(3, 1, 0), (3, 1, 1), (3, 2, 1), (4, 2, 1), (4, 1, 1)])
def test_values_and_gradients_are_pytorchs(monkeypatch, geometry, options, layout):
    spy = Mock(wraps=convolution._weight_gradient)
    monkeypatch.setattr(convolution, "_weight_gradient", spy)
    ours = convolution.Conv(5, 7, *geometry, **options)
    assert_like_pytorch(ours, 5, 7, *geometry, layout=layout, **options)
    assert spy.call_count == 1


def test_it_traces_whole():
    ours = convolution.Conv(5, 7, 3, 2, 1)
    ours.compile(fullgraph=True, backend="aot_eager")
    assert_like_pytorch(ours, 5, 7, 3, 2, 1)
