"""Time `translate` and `evaluate` as whole commands, each beside the least that it must do.

python benchmarks/commands.py MODEL INPUTS TARGETS

INPUTS and TARGETS are folders of aligned PNG pictures of one size that suit the model. It runs on
the CPU.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from speed import apart, command, seconds_of

import ugac
from ugac.cli import keep_freed_memory
from ugac.data.perturbations import PERTURBATIONS
from ugac.io.files import read_image

REPEATS = 3
PASSES = 1 + sum(len(kind.strengths) for kind in PERTURBATIONS.values())


def ours(*arguments):
    with tempfile.TemporaryDirectory() as scratch:
        return command(
            "-m", "ugac", *arguments, "--out", Path(scratch) / "out", "--quiet", "--device=cpu"
        )


def compare(work, first, baseline, second):
    """Print the medians of alternating readings."""
    readings = [(first(), second()) for _ in range(REPEATS)]
    own, other = map(median, zip(*readings, strict=True))
    print(f"{work}: {own:.1f} s, {own / other:.2f}× {baseline} ({other:.1f} s)", flush=True)


def bare_passes(model, files):
    """Return the seconds that the generator alone takes for the clean and all damaged inputs."""
    keep_freed_memory()
    predictor = ugac.load(model, device="cpu").predictor(reverse=False)
    _, height, width, channels = read_image(files[0]).pixels.shape
    image = torch.rand(1, channels, height, width).contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        seconds = seconds_of(lambda: predictor.tta.translation(predictor.generator, image, (0, 0)))
    return PASSES * len(files) * seconds


def main(model, inputs, targets):
    files = sorted(Path(inputs).glob("*.png"))
    compare(
        "translate, one file",
        lambda: ours("translate", model, files[0]),
        "import torch",
        lambda: command("-c", "import torch"),
    )
    compare(
        "evaluate --damage none",
        lambda: ours("evaluate", model, inputs, targets, "--damage", "none"),
        "translate",
        lambda: ours("translate", model, inputs),
    )
    compare(
        "evaluate",
        lambda: ours("evaluate", model, inputs, targets),
        f"its {PASSES} passes",
        lambda: apart(bare_passes, model, files),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
