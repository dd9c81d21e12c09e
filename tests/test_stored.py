"""Runs and models that released versions stored must keep translating and resuming."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_tensors, discs, log_rows, pixels_of, snapshot
from safetensors.torch import load_file

import ugac
from ugac.data.fingerprints import among, fingerprints
from ugac.io.tensors import read_tensors, write_tensors
from ugac.training.step import TrainStep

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
def test_the_run_goes_on_from_its_checkpoint(stored, run, monkeypatch):
    original, states = TrainStep.__call__, {}

    def call(step, inputs):
        states[round(4 * float(inputs.schedule[0]))] = snapshot(step.state())
        return original(step, inputs)

    monkeypatch.setattr(TrainStep, "__call__", call)
    shutil.copytree(stored, run)
    translator = ugac.train(STORED / "data", out=run, config=run / "config.yaml", device="cpu")
    assert (translator.card.steps_done, list(states)) == (4, [4, 2, 3])  # after a trial step
    checkpoint = load_file(max(stored.glob("checkpoints/*")))
    restored = {name: tensor for name, tensor in states[2].items() if name in checkpoint}
    assert_same_tensors(restored, {name: checkpoint[name] for name in restored})
    assert all(
        name in restored for name in states[2] if "generators." in name or "average." in name
    )
    if translator.card.method != "ugac-plus" or stored.parent.name != "format-1":
        assert not states[2].pop("method.samples_texture", False)  # which none of them had
        assert restored.keys() == states[2].keys()
    assert log_rows(run)[:2] == log_rows(stored)
    assert [row["skipped"] for row in log_rows(run)] == [0] * 4


def test_a_header_may_leave_out_what_format_1_made_optional(tmp_path):
    stored = STORED / "format-1/ugac/model.safetensors"
    tensors, header = read_tensors(stored)
    optional = {"heads", "slices", "turned_view", "dither", "swapped", "gain_doubt"}
    write_tensors(tmp_path / "model", tensors, {k: header[k] for k in header.keys() - optional})
    assert ugac.load(tmp_path / "model").card == ugac.load(stored).card
