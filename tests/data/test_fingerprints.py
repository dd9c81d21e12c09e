"""Recognizing an image again."""

import numpy as np
import pytest

from ugac.data.fingerprints import among, fingerprints
from ugac.data.perturbations import perturb
from ugac.tools.phantom import phantom


def test_fingerprints_tell_copies_from_aligned_heads():
    rng = np.random.default_rng(0)
    heads = np.float32([phantom(rng, 64)[0] for _ in range(60)])[..., None] / 65535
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
