"""Runs that released versions stored must keep translating and resuming."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import pixels_of

import ugac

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


@every_run
def test_the_run_resumes(stored, run, capsys):
    shutil.copytree(stored, run)
    translator = ugac.train(STORED / "data", out=run, config=run / "config.yaml", device="cpu")
    assert "Resuming from step 2" in capsys.readouterr().err
    assert translator.card.steps_done == 4
