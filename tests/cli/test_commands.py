import os
import subprocess
import sys

import pytest
from helpers import fill, run_command, tiny_arguments
from typer.testing import CliRunner

from ugac.cli import app
from ugac.cli.options import METHOD_NAMES
from ugac.methods import METHODS


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_help_loads_no_heavy_library():
    code = "import sys, ugac.cli; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "command", ["demo", "train", "translate", "evaluate", "benchmark", "inspect"]
)
def test_help_has_an_example(command):
    assert f"Example: ugac {command}" in invoke(command, "--help").output


def test_help_names_every_method():
    assert METHOD_NAMES.split(", ") == list(METHODS)


def test_benchmark_then_evaluate(tmp_path, data):
    for domain in "AB":
        fill(data / f"val{domain}", 3, seed=3)
    study, thin = tmp_path / "study", ["--set", "generator.width=2"]
    compared = invoke("benchmark", data, "--out", study, "--methods", "gcgan", "--steps", 1, *thin)
    assert compared.exit_code == 0
    assert "No method is better than the" in compared.stdout
    arguments = ["evaluate", study / "runs/gcgan/seed-0", data / "valA", data / "valB", "--out"]
    assert "is no better than the" in invoke(*arguments, tmp_path / "report").stdout
    (data / "valA" / "0.png").write_bytes(b"broken")
    partial = invoke(*arguments, tmp_path / "report")
    assert partial.exit_code == 1
    assert "is no better than" in partial.stdout
    assert "0.png: is not a PNG" in partial.stderr
    refused = invoke(*arguments, tmp_path / "other", "--reverse")
    assert (refused.exit_code, len(refused.output.splitlines())) == (1, 1)
    assert not (tmp_path / "other").exists()


def test_train_then_translate(tmp_path, data, run):
    folders = data / "trainA", data / "trainB"
    trained = invoke("train", *folders, "--out", run, "--steps", 2, *tiny_arguments())
    assert trained.exit_code == 0
    assert "preset scan, size small, 2 steps" in trained.output
    written = {path.name for path in run.iterdir()}
    assert written >= {"model.safetensors", "config.yaml", "log.jsonl", "samples"}
    assert invoke("translate", run, folders[1], "--out", tmp_path / "o", "--reverse").exit_code == 0
    assert len(list((tmp_path / "o" / "images").iterdir())) == 12


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "data.bach=2"], "there is no setting data.bach"),
        (["--set", "data.batch"], "is not KEY=VALUE"),
        (["--steps", 1, "--minutes", 1], "Give one of them"),
        (["--device", "tpu"], "'tpu' is not available"),
        (["--config", "absent.yaml"], "absent.yaml: cannot be read"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(data, run, arguments, cause):
    result = invoke("train", data, "--out", run, *arguments)
    assert result.exit_code == 1
    assert len(result.output.splitlines()) == 1
    assert cause in result.output
    assert not run.exists()


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
def test_help_spells_out_what_the_encoding_lacks(encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    assert "Fit sigma and" in run_command("--help", env=environment, encoding=encoding).stdout


def test_world_size_without_torchrun_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    result = invoke("translate", "model", "in", "--out", tmp_path / "out")
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert "Unset WORLD_SIZE" in result.output
