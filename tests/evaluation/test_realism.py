import numpy as np
import pytest
from scipy.linalg import sqrtm

from ugac.evaluation.realism import frechet_distance, kernel_distance


def test_the_frechet_distance_equals_its_formula():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 6)) @ rng.normal(size=(6, 6)), rng.normal(1, 2, (41, 6))
    first, second = np.cov(x.T), np.cov(y.T)
    spreads = np.trace(first + second - 2 * sqrtm(first @ second).real)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + spreads
    assert frechet_distance(x, y).value == pytest.approx(expected)
    assert frechet_distance(x[:4], x[:4] + 1).value == pytest.approx(6)  # fewer rows than columns


def test_the_kernel_distance_equals_its_sums():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(7, 4)), rng.normal(1, 1, (5, 4))

    def mean(p, q):
        pairs = [(u, v) for i, u in enumerate(p) for j, v in enumerate(q) if i != j]
        return np.mean([(u @ v / 4 + 1) ** 3 for u, v in pairs])

    assert kernel_distance(x, y).value == pytest.approx(mean(x, x) + mean(y, y) - 2 * mean(x, y))


def test_the_kernel_interval_covers_zero_for_halves_of_one_set_and_only_for_those():
    rng = np.random.default_rng(0)
    halves = rng.normal(size=(100, 2, 120, 16)) @ rng.normal(size=(16, 16)) / 4
    same = [kernel_distance(x, y) for x, y in halves]
    assert np.mean([interval.low < 0 < interval.high for interval in same]) >= 0.95
    assert np.mean([kernel_distance(x, y + 0.5).low > 0 for x, y in halves]) >= 0.95


def test_both_intervals_match_the_spread_of_repeated_samples():
    samples = np.random.default_rng(0).normal(size=(60, 2, 100, 4))
    for distance in (kernel_distance, frechet_distance):
        intervals = [distance(x, y + 0.7) for x, y in samples]
        margin = np.mean([interval.high - interval.value for interval in intervals])
        assert margin == pytest.approx(2 * np.std([i.value for i in intervals]), rel=0.3)
