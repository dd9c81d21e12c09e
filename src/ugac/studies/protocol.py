"""What `evaluate` and `benchmark` have in common: their options, their judges and their notes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from ugac import extras
from ugac.errors import UgacError
from ugac.evaluation.answers import model_answer
from ugac.evaluation.cases import Cases
from ugac.evaluation.judge import Judge
from ugac.evaluation.labels import Labels
from ugac.evaluation.scores import Contestant, Scores
from ugac.evaluation.segmenter import Segmenter
from ugac.inference.translator import Translator
from ugac.methods import METHODS
from ugac.metrics.distances import FEWEST_SAMPLES
from ugac.metrics.features import Features
from ugac.metrics.palette import Palette
from ugac.progress import Display


def require_count(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise UgacError(f"{name} cannot be {value}. Give a number from {least} to {most:,}.")


def realism_features(
    wanted: bool | None, cases: Cases, device: torch.device, display: Display
) -> Features | None:
    """Load DINOv2 if asked to; by default, where it is installed and no pairs tell quality."""
    enough = min(len(cases.inputs), len(cases.targets)) >= FEWEST_SAMPLES
    if wanted and not enough:
        raise UgacError(f"realism needs {FEWEST_SAMPLES} images of each domain. Give more.")
    by_default = enough and not cases.pairs and extras.installed("realism")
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
    pairs: Cases | None

    def swapped(self) -> "LabelTask":
        return LabelTask(self.palette, not self.in_targets, self.pairs and self.pairs.swapped())

    def attach(self, judge: Judge, device: torch.device) -> Judge:
        """Return a judge that also takes the label scores of its direction."""
        if not judge.cases.pairs:
            raise UgacError("the label scores need aligned pairs. Give some, or omit --palette.")
        segmenter = None
        if not self.in_targets:
            pairs = self.pairs or judge.cases
            training = f"{pairs.pairs} other pairs" if self.pairs else "the scored pairs themselves"
            segmenter = Segmenter(pairs, training, self.palette, device, judge.display)
        return replace(judge, labels=Labels(judge.cases, self.palette, segmenter))


def score_model(judge: Judge, model: Translator, *, reverse: bool = False) -> Scores:
    method = METHODS.get(model.card.method)
    imitated = method.imitates if method else ()
    return judge.score(model_answer(model, reverse=reverse), imitated, model.card.slices)


def trivial_contestants(scores: Mapping[str, Scores]) -> list[Contestant]:
    return [Contestant(title, [run], trivial=True) for title, run in scores.items()]


def counted(cases: Cases) -> str:
    if cases.pairs == len(cases.inputs):
        return f"{cases.pairs} aligned pair{'s' * (cases.pairs > 1)}"
    inputs = f"{len(cases.inputs)} inputs"
    if cases.pairs:
        return f"{inputs}, {cases.pairs} of them with a truth"
    return f"{inputs} and {len(cases.targets)} unpaired real images"


def notes(*judges: Judge) -> list[str]:
    """Say how the first judge measured, and what each one's label scores rest on."""
    judge = judges[0]
    lines = [
        *judge.cases.notes,
        *(f"Left out: {problem}" for problem in judge.cases.problems),
        f"Inputs are {judge.cases.inputs.domain}; targets are {judge.cases.targets.domain}. "
        "Damage and scores take those ranges as 0 to 1.",
        f"Damage is drawn with seed {judge.seed}, and is {'' if judge.clip else 'not '}clipped.",
        "The mean image is that of the real targets at one size, less the input's own truth.",
        *(other.labels.note for other in judges if other.labels),
    ]
    if not judge.features:
        first = "" if extras.installed("realism") else f" after {extras.install_command('realism')}"
        lines.append(f"Pass --realism to measure realism{first}.")
    return lines


def record(judge: Judge, trivial: Mapping[str, Scores]) -> dict[str, Any]:
    """Return the part of `metrics.json` that does not depend on a model."""
    cases, labels = judge.cases, judge.labels
    return {
        "trivial": {
            name.replace(" ", "_"): scores.model_dump() for name, scores in trivial.items()
        },
        "data": {
            "inputs": len(cases.inputs),
            "targets": len(cases.targets),
            "pairs": cases.pairs,
            "problems": cases.problems,
            "palette": labels and dict(labels.palette.colours),
            "seed": judge.seed,
            "clip": judge.clip,
        },
    }


def announce(cases: Cases, display: Display) -> None:
    display.say(" ".join([f"Scoring on {counted(cases)}.", *cases.notes]))
