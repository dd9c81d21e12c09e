from functools import partial

import numpy as np
import pytest
from PIL import Image

import ugac
from ugac.tools.phantom import TISSUES, phantom, tissue_map


def test_phantoms_have_the_contrasts_of_t1_and_t2():
    labels = tissue_map(np.random.default_rng(3))
    t1, t2 = (
        [
            np.median(image[labels == list(TISSUES).index(name)])
            for name in ("white", "grey", "fluid")
        ]
        for image in phantom(np.random.default_rng(3))
    )
    assert t1 == sorted(t1, reverse=True)
    assert t2 == sorted(t2)


def test_the_demo_learns_and_draws(tmp_path, monkeypatch):
    monkeypatch.setattr("ugac.tools.demo.phantom", partial(phantom, side=64))
    monkeypatch.setattr("ugac.tools.demo._TRAINING_HEADS", 24)
    result = ugac.demo(tmp_path / "demo", steps=100, quiet=True)
    assert result.clean - 3 > result.mean_image > result.copied_input
    with Image.open(result.picture) as picture:
        assert picture.width > 7 * 128


def test_the_demo_leaves_a_folder_in_use_alone(data):
    with pytest.raises(ugac.UgacError, match="ugac demo did not write it"):
        ugac.demo(data)
