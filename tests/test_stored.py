"""Runs and models that released versions stored must keep translating and resuming."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import discs, pixels_of

import ugac
from ugac.data.fingerprints import among, fingerprints

STORED = Path(__file__).parent / "stored"
every_run = pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*/*/")), ids=lambda p: f"{p.parent.name}-{p.name}"
)


@every_run
def test_the_model_translates_as_it_did(stored):
    result = ugac.load(stored, device="cpu")(pixels_of(STORED / "data/A/0.png")[..., 0])
    expected = np.load(stored.parent / f"expected-{stored.name}.npy")
    maps = [values for values in (result.image, result.aleatoric) if values is not None]
    np.testing.assert_allclose(maps, expected, atol=0.01)


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("format-*/*.safetensors")), ids=lambda p: p.stem
)
def test_a_model_file_gives_all_that_it_did(stored):
    result = ugac.load(stored, device="cpu")(pixels_of(STORED / "data/A/0.png")[..., 0])
    maps = {name: values for name, values in vars(result).items() if values is not None}
    with np.load(stored.with_name(f"expected-{stored.stem}.npz")) as expected:
        assert maps.keys() == set(expected)
        for name, values in maps.items():
            np.testing.assert_allclose(values, expected[name], atol=0.02, err_msg=name)


def test_a_model_still_knows_the_images_that_it_saw():
    known = ugac.load(STORED / "format-1/calibrated.safetensors").model.fingerprints
    prints = fingerprints(np.stack([discs(0), discs(100), discs(200)])[..., None], np.arange(3))
    assert among(prints, known["training"]).tolist() == [True, False, False]
    assert among(prints, known["calibration"]).tolist() == [False, True, False]


@every_run
def test_the_run_resumes(stored, run, capsys):
    shutil.copytree(stored, run)
    translator = ugac.train(STORED / "data", out=run, config=run / "config.yaml", device="cpu")
    assert "Resuming from step 2" in capsys.readouterr().err
    assert translator.card.steps_done == 4
