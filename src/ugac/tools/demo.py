"""`ugac demo`: generate phantoms, train without pairs, and score against the known truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ugac.evaluation.metrics import psnr
from ugac.io.arrays import Pixels
from ugac.io.outputs import claimed
from ugac.io.paths import AnyPath, as_path
from ugac.io.pictures import write_png
from ugac.io.sheet import heat, write_sheet
from ugac.tools.phantom import phantom
from ugac.training.train import train
from ugac.utils.progress import Display

_TRAINING_HEADS = 100  # for each domain
_TEST_HEADS = 16
_SHOWN = 2
_MINUTES = 2.5
_INPUT_NOISE = 0.2
_FULL_ERROR = 0.25
_RANGE = 65535


@dataclass(frozen=True)
class DemoResult:
    """PSNR in dB against the true T2 of heads that training never saw."""

    clean: float
    noisy: float
    mean_image: float
    copied_input: float
    picture: Path

    def __str__(self) -> str:
        return (
            f"PSNR against the true T2, on {_TEST_HEADS} unseen phantoms:\n"
            f"  ugac                      {self.clean:5.1f} dB\n"
            f"  ugac, input noise of {_INPUT_NOISE}  {self.noisy:5.1f} dB\n"
            f"  the mean image            {self.mean_image:5.1f} dB\n"
            f"  the input, copied         {self.copied_input:5.1f} dB\n"
            f"Picture: {self.picture}"
        )


def demo(
    out: AnyPath = "ugac-demo",
    *,
    steps: int | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> DemoResult:
    """Write `data/`, `run/` and `demo.png` into `out`. The same call, made again, resumes."""
    folder = as_path(out)
    with claimed(folder, "demo"):
        return _run(folder, steps, device, quiet)


def _run(folder: Path, steps: int | None, device: str, quiet: bool) -> DemoResult:
    Display(quiet).say(f"Generating T1 and T2 phantoms in {folder / 'data'}.")
    rng = np.random.default_rng(0)
    heads = np.array([phantom(rng) for _ in range(2 * _TRAINING_HEADS + _TEST_HEADS)])
    only_t1, only_t2, test = np.split(heads, [_TRAINING_HEADS, 2 * _TRAINING_HEADS])
    sets = {
        "trainA": only_t1[:, 0],
        "trainB": only_t2[:, 1],
        "valA": test[:, 0],
        "valB": test[:, 1],
    }
    for name, images in sets.items():
        for index, image in enumerate(images):
            write_png(folder / "data" / name / f"{index:03d}.png", image)

    translator = train(
        folder / "data",
        out=folder / "run",
        size="small",
        steps=steps,
        minutes=None if steps else _MINUTES,
        device=device,
        quiet=quiet,
    )

    def translated(images: Pixels) -> tuple[Pixels, Pixels]:
        results = [translator(image) for image in images]
        return np.array([r.image for r in results]), np.array([r.sigma for r in results])

    inputs, truth = sets["valA"], sets["valB"]
    noisy = inputs + rng.normal(0, _INPUT_NOISE * _RANGE, inputs.shape)
    (from_clean, _), (from_noisy, sigma) = translated(inputs), translated(noisy)
    greys = {
        "T1 input": inputs,
        "translation": from_clean,
        "true T2": truth,
        "noisy input": noisy,
        "its translation": from_noisy,
    }
    errors = {"its sigma": sigma, "its error": np.abs(from_noisy - truth)}
    columns = [(title, x[:_SHOWN, ..., None] / _RANGE) for title, x in greys.items()]
    columns += [(t, heat(x[:_SHOWN, ..., None] / _RANGE / _FULL_ERROR)) for t, x in errors.items()]
    write_sheet(folder / "demo.png", columns)

    answers = (from_clean, from_noisy, sets["trainB"].mean(axis=0), inputs)
    clean, under_noise, mean_image, copied = (
        psnr(answer, truth, _RANGE).mean() for answer in answers
    )
    return DemoResult(clean, under_noise, mean_image, copied, folder / "demo.png")
