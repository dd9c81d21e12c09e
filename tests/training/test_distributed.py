"""Several processes under torchrun, on this machine's CPU."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import (
    blobs,
    fill,
    log_rows,
    random_translator,
    run_command,
    tiny_arguments,
    tiny_config,
    train_tiny,
)

import ugac
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.training.loader import BatchLoader
from ugac.training.presets import resolve_config
from ugac.utils.distributed import Ranks
from ugac.utils.progress import Display

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback and signals")

# The command, with each process noting its weights and its batch after every step. The second gets
# one batch of NaN, and fails if it writes.
SPY = """
import hashlib, json, os, sys
from ugac.cli import app
from ugac.training.loader import BatchLoader
from ugac.training.step import TrainStep

rank, original, notes = os.environ["RANK"], TrainStep.__call__, sys.argv.pop(1)
if rank != "0":
    import pathlib
    pathlib.Path.mkdir = pathlib.Path.replace = pathlib.Path.unlink = None


def digest(tensors):
    return hashlib.sha1(b"".join(t.detach().numpy().tobytes() for t in tensors)).hexdigest()


def load(loader, step, steps, original=BatchLoader.inputs):
    global number
    number = step
    return original(loader, step, steps)


def call(step, inputs):
    if rank == "1" and number == 7:
        inputs.a.fill_(float("nan"))
    report = original(step, inputs)
    note = {"step": number, "weights": digest(step.method.parameters()), "pid": os.getpid()}
    with open(f"{notes}/{rank}.jsonl", "a") as file:
        print(json.dumps(note | {"batch": digest([inputs.b])}), file=file)
    return report


TrainStep.__call__, BatchLoader.inputs = call, load
app(prog_name="ugac")
"""


def torchrun(*arguments, processes=2):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [*launcher, *local, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def spied(tmp_path, data, run):
    (tmp_path / "spy.py").write_text(SPY)

    def start(*options):
        arguments = "train", data, "--out", run, *options, *tiny_arguments()
        return torchrun(tmp_path / "spy.py", tmp_path, *arguments)

    def notes(rank):
        return list(map(json.loads, (tmp_path / f"{rank}.jsonl").read_text().splitlines()))

    return start, notes


def test_two_processes_keep_equal_weights_on_different_samples(run, spied):
    start, notes = spied
    with start("--minutes", 0.05, "--set=loss.mapping=reversed") as process:
        said = process.communicate()[1]
    assert process.returncode == 0, said
    assert said.count("steps with batches of 8 crops") == said.count("2 processes") == 1
    first, second = notes(0), notes(1)
    assert [note["weights"] for note in first] == [note["weights"] for note in second]
    assert len({note["weights"] for note in first}) > len(first) / 2
    assert all(a["batch"] != b["batch"] for a, b in zip(first, second, strict=True))
    steps = [row["step"] for row in log_rows(run)]
    assert steps == sorted(set(steps))
    assert sum(row["skipped"] for row in log_rows(run)) == (steps[-1] > 7)
    assert np.isfinite(ugac.load(run)(blobs(0)).image).all()


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_run_resumes_in_one_process_after_one_of_two_is_killed(data, run, spied, capsys, name):
    start, notes = spied
    with start("--steps", 100) as process:
        while not (run / "model.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        os.kill(notes(1)[0]["pid"], getattr(signal, name))
        said = process.communicate(timeout=60)[1]
    assert process.returncode != 0
    if name == "SIGTERM":
        assert "and saved" in said
        assert ugac.load(run).card.steps_done == notes(1)[-1]["step"] + 1
    assert train_tiny(data, out=run, steps=100, quiet=False).card.steps_done == 100
    assert "Resuming from step" in capsys.readouterr().err
    assert [row["step"] for row in log_rows(run)] == list(range(5, 101, 5))


def test_two_processes_resume_the_run_of_one(data, run, spied, at_step):
    start, notes = spied
    at_step([9], lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data, out=run, steps=20)
    with start("--steps", 20) as process:
        said = process.communicate()[1]
    assert (process.returncode, "20 steps with batches of 4 crops" in said) == (0, True)
    assert [note["step"] for note in notes(1)[1:]] == list(range(10, 20))
    assert [note["weights"] for note in notes(0)] == [note["weights"] for note in notes(1)]


def test_the_processes_shares_make_up_the_batch_of_one(data):
    dataset, cpu = Dataset.read(find_sources(data), None, Display(quiet=True)), torch.device("cpu")
    whole = BatchLoader(dataset, tiny_config(), cpu).inputs(3, 10)
    shares = [
        BatchLoader(dataset, tiny_config(), cpu, Ranks(rank, 2)).inputs(3, 10) for rank in (0, 1)
    ]
    assert torch.equal(torch.cat([share.b for share in shares]), whole.b)
    assert len(BatchLoader(dataset, tiny_config(), cpu, Ranks(2, 3)).inputs(3, 10).a) == 2
    batches = [
        resolve_config(overrides, dataset, cpu, 3).data.batch
        for overrides in ({}, {"data.batch": 6})
    ]
    assert batches == [12, 6]


def test_two_processes_translate_like_one(tmp_path):
    model, folder = tmp_path / "model", fill(tmp_path / "in", 5)
    random_translator().save(model)
    (folder / "1.png").write_bytes(b"junk")
    assert run_command("translate", model, folder, "--out", tmp_path / "one").returncode == 1
    with torchrun("-m", "ugac", "translate", model, folder, "--out", tmp_path / "two") as process:
        said = process.communicate()[1]
    assert (process.returncode, said.count("Translated 4 of 5")) == (1, 1)
    one, two = (
        list(csv.DictReader((tmp_path / name / "summary.csv").read_text().splitlines()))
        for name in ("one", "two")
    )
    assert [(row["file"], row["status"]) for row in one] == [(r["file"], r["status"]) for r in two]
    for first, second in zip(one, two, strict=True):
        assert float(second["mean_sigma"] or 0) == pytest.approx(float(first["mean_sigma"] or 0))
    assert len(list((tmp_path / "two" / "images").iterdir())) == 4


def test_a_script_trains_and_then_translates_together(tmp_path, data, run):
    (tmp_path / "script.py").write_text(
        "import sys, ugac\n"
        "data, run, out = sys.argv[1:]\n"
        "model = ugac.train(data, out=run, steps=2, device='cpu', distributed=True)\n"
        "assert len(ugac.translate(model, data + '/trainA', out=out, distributed=True)) == 12\n"
    )
    with torchrun(tmp_path / "script.py", data, run, tmp_path / "out") as process:
        said = process.communicate(timeout=120)[1]
    assert process.returncode == 0, said


def test_other_commands_refuse_torchrun(tmp_path):
    environment = os.environ | {"TORCHELASTIC_RUN_ID": "none"}
    result = run_command("demo", "--out", tmp_path / "demo", env=environment)
    assert (result.returncode, "Leave out torchrun" in result.stderr) == (1, True)
