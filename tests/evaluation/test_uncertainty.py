import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from ugac.evaluation.metrics import reliability, sparsification, spearman


@given(st.integers(0, 999))
def test_spearman_matches_scipy_with_ties(seed):
    first, noise = np.random.default_rng(seed).integers(0, 6, (2, 50))
    assert spearman(first, first + noise) == pytest.approx(spearmanr(first, first + noise)[0])


def test_sparsification_equals_removing_pixels_one_by_one():
    sigma, errors = np.random.default_rng(0).random((2, 200))
    left = [errors[sigma.argsort()[: 200 - 10 * step]].mean() for step in range(20)]
    np.testing.assert_allclose(sparsification(sigma, errors), left / errors.mean())
    np.testing.assert_allclose(sparsification(np.ones(200), np.sort(errors)), 1)


def test_a_true_sigma_lies_on_the_diagonal():
    rng = np.random.default_rng(0)
    sigma = rng.uniform(1, 5, 50_000)
    told, found = np.transpose(reliability(sigma, rng.normal(0, sigma)))
    assert len(told) == 10
    np.testing.assert_allclose(found, told, rtol=0.04)
