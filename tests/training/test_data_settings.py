"""What a run keeps to: its flips, its window, its earlier domains and its log."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import log_rows, train_tiny
from scans import ct_head, save_nifti

import ugac
from ugac import UgacError
from ugac.training.run_folder import Log

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("flips", [False, True])
def test_nothing_is_mirrored_with_both_flips_off(data, run, monkeypatch, flips):
    flipped, original = [], torch.Tensor.flip

    def flip(tensor, *axes):
        result = original(tensor, *axes)
        flipped.append(tensor.ndim == 4 and not torch.equal(result, tensor))
        return result

    monkeypatch.setattr(torch.Tensor, "flip", flip)
    settings = {"data.flip_horizontal": flips, "data.flip_vertical": flips}
    translator = train_tiny(data, out=run, steps=1, settings=settings)
    translator(torch.rand(32, 32) * 255)
    assert (any(flipped), bool(translator.card.flip_axes)) == (flips, flips)


def test_a_window_reaches_the_model(tmp_path, volumes, run):
    scans = save_nifti(tmp_path / "ct" / "a.nii", ct_head().T).parent
    options = {"out": run, "steps": 1, "method": "cut"}
    with pytest.raises(UgacError, match=r"data\.window_a cannot be \[240, -160]"):
        train_tiny(scans, volumes[0], settings={"data.window_a": [240, -160]}, **options)
    train_tiny(scans, volumes[0], settings={"data.window_a": [-160, 240]}, **options)
    assert "ct: grey, int16, CT, clipped and scaled from -160 to 240 HU" in ugac.inspect(run)


def test_a_run_of_an_earlier_format_keeps_its_domains(run):
    shutil.copytree(STORED / "format-1/cut", run)
    before = ugac.load(run).card
    after = ugac.train(STORED / "data", out=run, config=run / "config.yaml", device="cpu").card
    assert (after.a, after.b, after.steps_done) == (before.a, before.b, 4)


def test_damaged_lines_of_a_log_are_dropped(tmp_path):
    lines = [b'{"step": 1}', b"5", b"{}", b'{"step": "x"}', b"\0\xff", b"[" * 9999, b'{"step": 9}']
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(lines))
    Log(tmp_path / "log.jsonl").rewind(5)
    assert log_rows(tmp_path) == [{"step": 1}]
