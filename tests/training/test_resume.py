"""Runs that are killed, starved of disk, damaged or restarted with other settings."""

import errno
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
import yaml
from filelock import FileLock
from helpers import (
    COMMAND,
    assert_same_run,
    blobs,
    fill,
    log_rows,
    save,
    tiny_arguments,
    train_tiny,
)

import ugac
from ugac import UgacError
from ugac.methods import METHODS
from ugac.utils.errors import Stopped

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def stop_after(step, at_step, data, run, steps=20, **options):
    at_step([step - 1], lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped, match=f"at step {step} of {steps}, and saved"):
        train_tiny(data, out=run, steps=steps, **options)
    at_step([], None)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, data, run, at_step, method):
    options = {"method": method, "steps": 6, "settings": {"pool": 2}}  # full before the stop
    train_tiny(data, out=tmp_path / "whole", **options)
    stop_after(3, at_step, data, run, **options)
    assert ugac.load(run).card.steps_done == 3
    train_tiny(data, out=run, **options)
    assert_same_run(run, tmp_path / "whole")
    assert len(list((run / "checkpoints").iterdir())) == 2


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_killed_command_resumes_exactly(tmp_path, data, run, capsys, name):
    number = getattr(signal, name)
    command = [*COMMAND, "train", data, "--out", run, "--steps", "80", *tiny_arguments()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (run / "model.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(0.15)  # into the steps that follow the checkpoint
        process.send_signal(number)
        message = process.communicate()[1]
    assert process.returncode == (-number if name == "SIGKILL" else 128 + number)
    assert name == "SIGKILL" or "Run the same command to resume" in message
    train_tiny(data, out=run, steps=80, quiet=False)
    assert "Resuming from step" in capsys.readouterr().err
    train_tiny(data, out=tmp_path / "whole", steps=80)
    assert_same_run(run, tmp_path / "whole")


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, data, run, at_step, capsys):
    train_tiny(data, out=tmp_path / "whole", steps=20)
    stop_after(11, at_step, data, run)
    newest = max((run / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    with (run / "log.jsonl").open("a") as log:
        log.write('{"step": 12, "ra')
    train_tiny(data, out=run, steps=20, quiet=False)
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert_same_run(run, tmp_path / "whole")


@pytest.mark.parametrize("fate", ["damaged", "gone"])
def test_a_run_without_a_usable_checkpoint_never_restarts(data, run, at_step, fate):
    stop_after(10, at_step, data, run)
    for path in (run / "checkpoints").iterdir():
        path.unlink() if fate == "gone" else path.write_bytes(b"")
    before = contents(run)
    with pytest.raises(UgacError, match=fate):
        train_tiny(data, out=run, steps=20)
    assert contents(run) == before


def test_a_full_disk_loses_nothing(tmp_path, data, run, at_step, monkeypatch):
    train_tiny(data, out=tmp_path / "whole", steps=20)
    stop_after(10, at_step, data, run)
    before = contents(run / "checkpoints")

    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        at_step([11], lambda _: patch.setattr(os, "fsync", no_space))
        with pytest.raises(UgacError, match=r"step-.*No space left on device"):
            train_tiny(data, out=run, steps=20)
    at_step([], None)
    assert contents(run / "checkpoints") == before
    train_tiny(data, out=run, steps=20)
    assert_same_run(run, tmp_path / "whole")


def test_one_bad_step_is_skipped_and_logged(data, run, at_step):
    at_step([5], lambda inputs: inputs.a.fill_(torch.nan))
    translator = train_tiny(data, out=run, steps=10)
    assert [row["step"] for row in log_rows(run) if row["skipped"]] == [6]
    assert np.isfinite(translator(blobs(0)).sigma).all()


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(data, run, at_step):
    stop_after(10, at_step, data, run)
    before = contents(run / "checkpoints"), (run / "model.safetensors").read_bytes()
    at_step(range(10, 20), lambda inputs: inputs.a.fill_(torch.nan))
    with pytest.raises(UgacError, match="diverged"):
        train_tiny(data, out=run, steps=20, settings={"runtime.checkpoint_seconds": 0})
    assert (contents(run / "checkpoints"), (run / "model.safetensors").read_bytes()) == before


def test_an_unreadable_file_is_named_and_the_checkpoint_survives(data, run, at_step):
    stop_after(10, at_step, data, run)
    before = contents(run)
    (data / "trainB" / "broken.png").write_bytes(b"no picture")
    with pytest.raises(UgacError, match=r"broken\.png: "):
        train_tiny(data, out=run, steps=20)
    assert contents(run) == before


@pytest.mark.parametrize("method", METHODS)
def test_blank_images_keep_the_losses_finite(data, run, method):
    for domain in ("trainA", "trainB"):
        fill(data / domain, 11, top=0)
    train_tiny(data, out=run, method=method, steps=4)
    assert all(
        not row["skipped"] and np.isfinite(list(row.values())).all() for row in log_rows(run)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 2}, "seed was 1, not 2"),
        ({"seed": None}, "seed was 1, not 0"),
        ({"steps": 8}, "steps was 4, not 8"),
        ({"method": "ugac"}, "method was ugac-plus, not ugac"),
        ({"settings": {"loss.pair_weight": 1}}, "loss.pair_weight was 40.0, not 1.0"),
    ],
)
def test_other_settings_are_refused(data, run, options, cause):
    train_tiny(data, out=run, seed=1)
    before = contents(run)
    with pytest.raises(UgacError, match=cause):
        train_tiny(data, out=run, **({"seed": 1} | options))
    assert contents(run) == before


def test_moved_data_resumes_but_changed_data_does_not(tmp_path, data, run):
    train_tiny(data, out=run)
    before, moved = contents(run), shutil.move(data, tmp_path / "moved")
    train_tiny(moved, out=run)
    save(moved / "trainA" / "0.png", blobs(77))
    with pytest.raises(UgacError, match="images were different"):
        train_tiny(moved, out=run)
    assert contents(run) == before


def test_a_run_keeps_its_settings_when_the_defaults_change(
    tmp_path, data, run, at_step, monkeypatch
):
    train_tiny(data, out=tmp_path / "whole", steps=20)
    stop_after(10, at_step, data, run)
    defaults = METHODS["ugac-plus"].defaults("scan", "small") | {"pool": 3}
    monkeypatch.setattr(METHODS["ugac-plus"], "defaults", lambda *_: defaults)
    train_tiny(data, out=run, steps=20)
    assert_same_run(run, tmp_path / "whole")


def test_an_edited_config_is_not_ignored(data, run):
    train_tiny(data, out=run)
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"steps": 8}))
    with pytest.raises(UgacError, match="was edited"):
        train_tiny(data, out=run)


def test_a_lost_model_comes_back_from_the_checkpoint(data, run):
    before = train_tiny(data, out=run)(blobs(0)).image
    (run / "model.safetensors").unlink()
    np.testing.assert_array_equal(train_tiny(data, out=run)(blobs(0)).image, before)


def test_folders_in_use_are_left_alone(data, run):
    with pytest.raises(UgacError, match="ugac train did not write it"):
        train_tiny(data, out=data)
    with pytest.raises(UgacError, match="among the images"):
        train_tiny(data, out=data / "trainA" / "run")
    with FileLock(run / ".lock"), pytest.raises(UgacError, match="another process"):
        train_tiny(data, out=run)
