"""Conformal risk control, with a subject as the unit."""

import numpy as np
import pytest

from ugac.calibration.fit import conformal_factor, min_subjects, needed_coverage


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
