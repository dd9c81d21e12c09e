"""Every example of the manual does what it says, on a few small images and for two steps."""

import ast
import csv
import html
import json
import re
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import nibabel
import numpy as np
import onnxruntime
import pytest
import torch
from checkpoints import Checkpoint
from helpers import TINY, discs, label_pairs, save
from typer.testing import CliRunner

import ugac
from ugac.cli import app
from ugac.io.arrays import whole
from ugac.io.files import read_image
from ugac.training.config import merge_settings

ROOT = Path(__file__).parents[1]
MEASUREMENTS = "results.md"  # its commands name real data, and take hours
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.name != MEASUREMENTS and BLOCK.search(page.read_text(encoding="utf-8"))
]
SMALL_STUDY = ["--methods=cyclegan", "--seeds=1", "--search=0", "--resize=32", "--limit=2"]
SMALL_STUDY += ["--set=generator.width=2", "--set=discriminator.width=2"]
GREY = {  # each pair of folders, and its images' seeds
    ("t1", "t2"): range(12),
    ("pairs_t1", "pairs_t2"): range(20, 30),
    ("test_t1", "test_t2"): range(40, 43),
    ("new_t1", "new_t2"): range(50, 52),
    ("data/trainA", "data/trainB"): range(6),
    ("data/testA", "data/testB"): range(40, 43),
}
COLOUR = {
    ("photos/trainA", "photos/trainB"): range(4),
    ("photos/testA", "photos/testB"): range(40, 42),
    ("stain_a", "stain_b"): range(4),
}


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("user")
    for (a, b), seeds in (GREY | COLOUR).items():
        for seed in seeds:
            image = (
                discs(seed) if (a, b) in GREY else np.dstack([discs(seed) // n for n in (1, 2, 3)])
            )
            save(root / a / f"{seed}.png", image)
            save(root / b / f"{seed}.png", 255 - image)
    shutil.copy(root / "new_t1/50.png", root / "extra.png")
    save(root / "slide.tif", np.tile(image, (3, 3, 1)))
    # So few subjects spare none for a benchmark, so it gets further splits.
    splits = {"ixi/valA": [3], "ixi/valB": [3], "ixi/testA": [4], "ixi/testB": [4]}
    usual = dict.fromkeys(("IXI-T1", "IXI-T2", "new", "ixi/A", "ixi/B"), range(3))
    for folder, subjects in (usual | splits).items():
        (root / folder).mkdir(parents=True)
        for subject in subjects:
            volume = np.dstack([np.int16(discs(9 * subject + z)) * 4 for z in range(4)])
            nibabel.save(
                nibabel.Nifti1Image(volume, np.eye(4)), root / folder / f"IXI00{subject}.nii"
            )
    streets = {"colours": [(128, 64, 128), (70, 130, 180), (220, 220, 0)]}
    for name, options in (("facades", {}), ("maps", {}), ("cityscapes", streets)):
        for split in ("train", "test"):
            label_pairs(root / name, split, 2, **options)
    checkpoint = Checkpoint("instance")
    checkpoint.resnet(torch.rand(1, 3, 16, 16), 3, blocks=6)
    for name in "AB":
        torch.save(checkpoint.state, root / f"latest_net_G_{name}.pth")
    return root


def briefly(*arguments):
    overrides = {k: v for k, v in merge_settings(*arguments).items() if k != "minutes"}
    return overrides | {"steps": 2, "size": "small"}


def briefly_and_tiny(*arguments):
    overrides = briefly(*arguments)
    in_benchmark = "generator.width" in overrides
    return overrides if in_benchmark else overrides | TINY["ugac-plus"]


def check_outputs(command, out, printed):
    """Check that a command wrote what the manual says, in a form that can be read."""
    if command == "inspect":
        assert "Scaling" in printed
    elif command == "view":
        assert re.search(r"^http://127\.0\.0\.1:\d+/\S+/$", printed, re.MULTILINE)
    elif command == "export":
        outputs = onnxruntime.InferenceSession(out).get_outputs()
        assert [output.name for output in outputs][:2] == ["image", "sigma"]
    elif command == "translate":
        rows = list(csv.DictReader((out / "summary.csv").read_text().splitlines()))
        assert {row["status"] for row in rows} == {"ok"}
        folders = ["images", "sigma"] if rows[0]["mean_sigma"] else ["images"]
        for folder in folders + (["lower", "upper"] if rows[0]["calibrated"] == "true" else []):
            written = [whole(read_image(path).pixels) for path in (out / folder).iterdir()]
            assert len(written) == len(rows)
            assert folder != "images" or all(np.ptp(pixels) > 0 for pixels in written)
    elif command in ("evaluate", "benchmark"):
        verdict = json.loads((out / "metrics.json").read_text())["verdict"][0]["headline"]
        assert verdict in printed
        assert verdict in html.unescape((out / "report.html").read_text(encoding="utf-8"))
    else:
        card = ugac.load(out).card
        assert card.steps_done == {"train": 2, "calibrate": 2, "import": 0}[command]
        assert bool(card.calibration) == (command == "calibrate")


def run_python(block, names):
    """Run a block. A bare expression shows a value to the reader, so it must have one."""
    for statement in ast.parse(block).body:
        shown = isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Call)
        code = ast.unparse(statement)
        if not shown:
            exec(code, names)
            continue
        values = eval(code, names)
        for value in values if isinstance(values, tuple) else [values]:
            assert torch.as_tensor(value).isfinite().all(), code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(users_files, tmp_path, monkeypatch, page):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "here"))
    monkeypatch.setattr("ugac.benchmarking.benchmark.merge_settings", briefly)
    monkeypatch.setattr("ugac.training.train.merge_settings", briefly_and_tiny)
    monkeypatch.setattr("ugac.evaluation.labels._MAX_STEPS", dict.fromkeys(("cpu", "gpu"), 2))
    monkeypatch.setattr("webbrowser.open", Mock(side_effect=KeyboardInterrupt))
    text, names, ran = page.read_text(encoding="utf-8"), {"ugac": ugac, "array": discs(0)}, 0
    if "--out run" not in text:
        ugac.train("t1", "t2", out="run", quiet=True)
    for language, block in BLOCK.findall(text):
        if language == "python":
            run_python(block, names)
            continue
        for line in re.findall(r"\bugac (.*)", block):  # what follows torchrun runs alone here
            arguments = shlex.split(line, comments=True)
            volumes = "ixi" in arguments  # keep their grid
            small = [option for option in SMALL_STUDY if not (volumes and "resize" in option)]
            result = CliRunner().invoke(
                app, arguments + (small if arguments[0] == "benchmark" else [])
            )
            assert result.exit_code == 0, (line, result.output, result.exception)
            out = Path(arguments[arguments.index("--out") + 1]) if "--out" in arguments else None
            check_outputs(arguments[0], out, result.stdout)
            ran += 1
    assert ran
