import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gennorm

from ugac import ggd
from ugac.ggd import bounded_estimate

alphas, betas = st.floats(1e-3, 10), st.floats(0.3, 5)


def tensors(*values, dtype=torch.float64):
    return [torch.tensor(value, dtype=dtype) for value in values]


@pytest.mark.parametrize(
    ("residual", "alpha", "beta", "loss", "variance"),
    [(0.1, 1, 1, 0.1, 2), (0.1, 0.2, 2, -1.480220, 0.02), (0.1, 0.05, 0.5, -0.888372, 0.3)],
)
def test_known_values(residual, alpha, beta, loss, variance):
    arguments = tensors(residual, alpha, beta, dtype=torch.float32)
    assert ggd.negative_log_likelihood(*arguments).item() == pytest.approx(loss, abs=1e-5)
    assert ggd.variance(*arguments[1:]).item() == pytest.approx(variance, rel=1e-5)


def test_beta_is_a_true_exponent():
    residual, zero, alpha, beta = tensors(0.5, 0.0, 1.0, 2.0)
    losses = [ggd.negative_log_likelihood(r, alpha, beta).item() for r in (residual, zero)]
    assert losses[0] - losses[1] == pytest.approx(0.25)
    assert ggd.variance(alpha, beta).sqrt().item() == pytest.approx(0.7071, abs=1e-4)


@given(st.floats(1e-4, 3), st.sampled_from([-1, 1]), alphas, betas)
def test_likelihood_and_variance_match_scipy(size, sign, alpha, beta):
    loss = ggd.negative_log_likelihood(*tensors(sign * size, alpha, beta)).item() + math.log(2)
    assert loss == pytest.approx(-gennorm.logpdf(size, beta, scale=alpha), rel=1e-8, abs=1e-8)
    variance = ggd.variance(*tensors(alpha, beta)).item()
    assert variance == pytest.approx(gennorm.var(beta, scale=alpha), rel=1e-8)


@given(st.floats(1e-6, 1 - 1e-6), alphas, betas)
def test_quantile_inverts_scipys_distribution(probability, alpha, beta):
    point = ggd.quantile(probability, *tensors(alpha, beta, dtype=torch.float32)).item()
    assert gennorm.cdf(point, beta, scale=alpha) == pytest.approx(probability, rel=1e-3)


def test_quantile_broadcasts():
    levels = torch.tensor([0.05, 0.5, 0.95])[:, None]
    points = ggd.quantile(levels, torch.tensor([1.0, 2.0]) * 2**0.5, torch.tensor(2.0))
    np.testing.assert_allclose(points, np.outer([-1.64485, 0, 1.64485], [1, 2]), atol=1e-4)


@pytest.mark.parametrize(("draw", "beta"), [("normal", 2), ("laplace", 1)])
def test_a_fit_through_the_heads_recovers_the_shape(draw, beta):
    samples = getattr(np.random.default_rng(0), draw)(0, 0.1, (1, 1, 100, 200))
    target, raw = torch.tensor(samples).float(), torch.zeros(2, 1, 1, 1, 1, requires_grad=True)
    optimizer = torch.optim.Adam([raw], 0.05)
    for _ in range(300):
        estimate = bounded_estimate(torch.zeros_like(target), raw.unbind())
        optimizer.zero_grad()
        estimate.loss(target).backward()
        optimizer.step()
    assert estimate.beta.item() == pytest.approx(beta, rel=0.05)
    sigma = ggd.variance(estimate.alpha, estimate.beta).sqrt().item()
    assert sigma == pytest.approx(samples.std(), rel=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_extreme_heads_give_finite_losses_gradients_and_sigma(dtype):
    extremes = torch.tensor([-1e4, -20, 0, 20, 1e4])
    grid = torch.cartesian_prod(torch.tensor([0.0, 1e-7, 0.5, 10]), extremes, extremes)
    raw = grid.T.reshape(3, 1, 1, 1, -1).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        estimate = bounded_estimate(raw[0].to(dtype), raw[1:].to(dtype).unbind())
        loss = estimate.loss(torch.zeros(1))
    gradients = torch.autograd.grad(loss, estimate)
    assert loss.dtype == torch.float32
    variance = ggd.variance(estimate.alpha, estimate.beta)
    assert all(x.isfinite().all() for x in (loss, variance, *gradients))
    assert (variance > 0).all()


def test_half_precision_is_widened():
    alpha, beta = tensors(1.0, 0.125, dtype=torch.float16)
    assert ggd.variance(alpha, beta).item() == pytest.approx(gennorm.var(0.125), rel=1e-4)
