"""Every example of the manual runs, page by page, on a few small images and for two steps."""

import re
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import nibabel
import numpy as np
import pytest
import torch
from checkpoints import Checkpoint
from helpers import discs, label_pairs, save
from typer.testing import CliRunner

import ugac
from ugac.cli import app
from ugac.training.config import merge_settings

ROOT = Path(__file__).parents[1]
MEASUREMENTS = "results.md"  # its commands name real data, and take hours
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.name != MEASUREMENTS and BLOCK.search(page.read_text(encoding="utf-8"))
]
SMALL_STUDY = ["--methods=ugac-plus", "--seeds=1", "--search=0", "--resize=32", "--limit=2"]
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
    for folder in ("IXI-T1", "IXI-T2", "new", "ixi/A", "ixi/B"):
        (root / folder).mkdir(parents=True)
        for subject in range(3):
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
    overrides = {
        key: value for key, value in merge_settings(*arguments).items() if key != "minutes"
    }
    tiny = {"generator.widths": [4], "generator.blocks": [0]}
    tiny = {"generator.width": 2} if overrides.get("preset") == "paper" else tiny
    return overrides | tiny | {"steps": 2, "size": "small", "discriminator.width": 2}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(users_files, tmp_path, monkeypatch, page):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "here"))
    for module in ("training.train", "benchmarking.benchmark"):
        monkeypatch.setattr(f"ugac.{module}.merge_settings", briefly)
    monkeypatch.setattr("ugac.evaluation.labels._MAX_STEPS", dict.fromkeys(("cpu", "gpu"), 2))
    monkeypatch.setattr("webbrowser.open", Mock(side_effect=KeyboardInterrupt))
    text, names, ran = page.read_text(encoding="utf-8"), {"ugac": ugac, "array": discs(0)}, 0
    if "--out run" not in text:
        ugac.train("t1", "t2", out="run", quiet=True)
    for language, block in BLOCK.findall(text):
        if language == "python":
            exec(block, names)
            continue
        for line in re.findall(r"\bugac (.*)", block):  # what follows torchrun runs alone here
            arguments = shlex.split(line, comments=True)
            volumes = "ixi" in arguments  # keep their grid
            small = [option for option in SMALL_STUDY if not (volumes and "resize" in option)]
            result = CliRunner().invoke(app, arguments + small * (arguments[0] == "benchmark"))
            assert result.exit_code == 0, (line, result.output, result.exception)
            ran += 1
    assert ran
