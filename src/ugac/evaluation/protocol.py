"""What `evaluate` and `benchmark` share: their options, their notes and `metrics.json`."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.evaluator import Evaluator, model_predictor
from ugac.evaluation.labels import Labels, Segmenter
from ugac.evaluation.palette import Palette
from ugac.evaluation.realism import MIN_SAMPLES, Features
from ugac.evaluation.scores import MethodScores, Scores
from ugac.inference.translator import Translator
from ugac.io.outputs import require_own, write_bytes, writing
from ugac.methods import METHODS
from ugac.utils import extras
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display, plural

METRICS = "metrics.json"


def require_count(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise UgacError(f"{name} cannot be {value}. Give a number from {low} to {high:,}.")


def realism_features(
    wanted: bool | None, eval_set: EvalSet, device: torch.device, display: Display
) -> Features | None:
    """Load DINOv2 if asked to; by default, where it is installed and no pairs tell quality."""
    enough = min(len(eval_set.inputs), len(eval_set.targets)) >= MIN_SAMPLES
    if wanted and not enough:
        raise UgacError(f"realism needs {MIN_SAMPLES} images of each domain. Give more.")
    by_default = enough and not eval_set.pairs and extras.installed("realism")
    return (
        Features(device, quiet=display.quiet)
        if (by_default if wanted is None else wanted)
        else None
    )


@dataclass(frozen=True)
class LabelTask:
    """A palette, which side has its colours, and any pairs for a scorer to learn from."""

    palette: Palette
    in_targets: bool
    pairs: EvalSet | None

    def swapped(self) -> LabelTask:
        return LabelTask(self.palette, not self.in_targets, self.pairs and self.pairs.swapped())

    def attach(self, evaluator: Evaluator, device: torch.device) -> Evaluator:
        """Return an evaluator that also takes the label scores of its direction."""
        if not evaluator.eval_set.pairs:
            raise UgacError("the label scores need aligned pairs. Give some, or omit --palette.")
        segmenter = None
        if not self.in_targets:
            pairs = self.pairs or evaluator.eval_set
            training = f"{pairs.pairs} other pairs" if self.pairs else "the scored pairs themselves"
            segmenter = Segmenter(pairs, training, self.palette, device, evaluator.display)
        return replace(evaluator, labels=Labels(evaluator.eval_set, self.palette, segmenter))


def score_model(evaluator: Evaluator, model: Translator, *, reverse: bool = False) -> Scores:
    method = METHODS.get(model.card.method)
    imitated = method.imitates if method else ()
    return evaluator.score(model_predictor(model, reverse=reverse), imitated, model.card.slices)


def trivial_method_scores(scores: Mapping[str, Scores]) -> list[MethodScores]:
    return [MethodScores(title, [run], trivial=True) for title, run in scores.items()]


def describe_count(eval_set: EvalSet) -> str:
    if eval_set.pairs == len(eval_set.inputs):
        return plural(eval_set.pairs, "aligned pair")
    inputs = f"{len(eval_set.inputs)} inputs"
    if eval_set.pairs:
        return f"{inputs}, {eval_set.pairs} of them with a truth"
    return f"{inputs} and {len(eval_set.targets)} unpaired real images"


def protocol_notes(*evaluators: Evaluator) -> list[str]:
    """Say how the first evaluator measured, and what each one's label scores rest on."""
    evaluator, eval_set = evaluators[0], evaluators[0].eval_set
    clipped = "clipped" if evaluator.clip else "not clipped"
    lines = [
        *eval_set.notes,
        *(f"Left out: {problem}" for problem in eval_set.problems),
        f"Inputs are {eval_set.inputs.domain}; targets are {eval_set.targets.domain}. "
        "Damage and scores take those ranges as 0 to 1.",
        f"Damage is drawn with seed {evaluator.seed}, and is {clipped}.",
        "The mean image is that of the real targets at one size, less the input's own truth.",
        *(other.labels.note for other in evaluators if other.labels),
    ]
    if not evaluator.features:
        first = "" if extras.installed("realism") else f" after {extras.install_command('realism')}"
        lines.append(f"Pass --realism to measure realism{first}.")
    return lines


def protocol_record(evaluator: Evaluator, trivial: Mapping[str, Scores]) -> dict[str, Any]:
    """Return the part of `metrics.json` that does not depend on a model."""
    eval_set, labels = evaluator.eval_set, evaluator.labels
    return {
        "trivial": {
            name.replace(" ", "_"): scores.model_dump() for name, scores in trivial.items()
        },
        "data": {
            "inputs": len(eval_set.inputs),
            "targets": len(eval_set.targets),
            "pairs": eval_set.pairs,
            "problems": eval_set.problems,
            "palette": labels and dict(labels.palette.colours),
            "seed": evaluator.seed,
            "clip": evaluator.clip,
        },
    }


def announce_eval_set(eval_set: EvalSet, display: Display) -> None:
    display.say(" ".join([f"Scoring on {describe_count(eval_set)}.", *eval_set.notes]))


def create_output_folder(folder: Path, command: str, files: Iterable[str]) -> None:
    """Create the folder, unless writing these files there would replace someone else's."""
    outputs = [folder / name for name in (METRICS, *files)]
    require_own(outputs, command, marked=_author(folder) == f"ugac {command}")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_metrics(folder: Path, command: str, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Write the file, and return what a reader of it gets."""
    text = json.dumps({"written_by": f"ugac {command}", **metrics}, indent=1, allow_nan=False)
    write_bytes(folder / METRICS, text.encode())
    return json.loads(text)


def _author(folder: Path) -> object:
    try:
        return json.loads((folder / METRICS).read_bytes())["written_by"]
    except OSError, ValueError, KeyError, TypeError:
        return None
