import numpy as np
import pytest
import torch
from helpers import cells, discs
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr

from ugac.calibration.fit import conformal_factor, min_subjects, needed_coverage
from ugac.data.fingerprints import among, fingerprints
from ugac.data.perturbations import perturb
from ugac.evaluation.metrics import reliability, sparsification, spearman
from ugac.tools.phantom import phantom
from ugac.training.model_selection import PatchDistance, PolarityDistance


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


@pytest.mark.parametrize(("coverage", "fewest"), [(0.8, 5), (0.9, 10), (0.95, 20), (0.85, 6)])
def test_the_fewest_subjects_are_the_first_that_can_keep_the_promise(coverage, fewest):
    assert min_subjects(coverage) == fewest
    assert needed_coverage(coverage, fewest) < 1 <= needed_coverage(coverage, fewest - 1) + 1e-9


def test_coverage_holds_for_new_subjects_where_pooling_their_pixels_falls_short():
    rng, ours, pooled = np.random.default_rng(0), [], []
    for _ in range(1500):
        *known, new = rng.lognormal(0, 1.5, (13, 1)) * rng.uniform(0.9, 1.1, (13, 20))
        ours.append((new <= conformal_factor(known, 0.9)).mean())
        pooled.append((new <= np.quantile(known, 0.9)).mean())
    assert np.mean(pooled) < 0.88 < 0.9 <= np.mean(ours) < 0.95


def test_a_large_image_counts_no_more_than_a_small_one():
    scores = [np.ones(10_000), *[np.full(10, 5.0)] * 9]
    assert conformal_factor(scores, 0.5) == 5


def test_fingerprints_tell_copies_from_aligned_heads():
    rng = np.random.default_rng(0)
    heads = np.float32([phantom(rng)[0] for _ in range(60)])[..., None] / 65535
    known, every = fingerprints(heads[:30], np.arange(30)), np.arange(30)
    saved_anew = np.stack([perturb(head, "jpeg", 1, 0) for head in heads[:30]])
    for copies in (np.uint8(heads[:30] * 255), 3 * heads[:30] + 100, saved_anew):
        assert among(fingerprints(copies, every), known).all()
    assert not among(fingerprints(heads, every + 30), known).any()


@pytest.mark.parametrize("side", [128, 256])
def test_fingerprints_look_past_an_outline_that_all_share(side):
    disc = np.hypot(*np.indices((side, side)) - side / 2) < 0.45 * side
    eyes = (disc * np.random.default_rng(0).normal(0.6, 0.04, (40, side, side)))[..., None]
    prints = fingerprints(eyes, np.arange(40))
    assert not among(prints[:20], prints[20:]).any()


def windows(pictures):
    return torch.tensor(np.float32(pictures))[:, None] / 255


def test_patches_tell_another_domain_from_another_sample():
    first, second = (windows([discs(seed) for seed in range(n, n + 64)]) for n in (0, 64))
    distance = PatchDistance(first)
    assert distance(first) == 0
    assert distance(second) < 0.4 < 1 < distance(windows([cells(n, 200, 30) for n in range(64)]))


def test_polarity_minds_reversal_more_than_blur_and_gain():
    real, other = (np.float32([cells(s, 200, 30) for s in range(n, n + 64)]) for n in (0, 64))
    distance = PolarityDistance(windows(real))
    young = 0.7 * gaussian_filter(other, (0, 0.6, 0.6))
    assert distance(windows(young)) < 0.7 * distance(windows(230 - other))
