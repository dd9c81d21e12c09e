"""What `evaluate` and `benchmark` share: their options, their notes and `metrics.json`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from ugac.evaluation.eval_set import SLICES_OF_A_VOLUME, EvalSet
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.labels import Labels, Segmenter
from ugac.evaluation.palette import Palette
from ugac.evaluation.realism import MIN_SAMPLES, Features
from ugac.evaluation.scores import MethodScores, key_of
from ugac.io.image import SOFTWARE
from ugac.io.outputs import claimed, marker, write_bytes, writing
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
    if not (wanted or (wanted is None and not eval_set.pairs and extras.installed("realism"))):
        return None
    if all(
        sum(len(x.chosen) for x in side) >= MIN_SAMPLES
        for side in (eval_set.cases, eval_set.targets)
    ):
        return Features(device, quiet=display.quiet)
    if wanted:
        raise UgacError(f"realism needs {MIN_SAMPLES} images of each domain. Give more.")
    return None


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
            count = len(pairs.pairs)
            training = f"{count} other pairs" if self.pairs else "the scored pairs themselves"
            segmenter = Segmenter(pairs, training, self.palette, device, evaluator.display)
        return replace(evaluator, labels=Labels(evaluator.eval_set, self.palette, segmenter))


def describe_count(eval_set: EvalSet) -> str:
    pairs, inputs = len(eval_set.pairs), plural(len(eval_set.cases), "input")
    if pairs == len(eval_set.cases):
        return plural(pairs, "aligned pair")
    if pairs:
        return f"{inputs}, {pairs} of them with a truth"
    return f"{inputs} and {plural(len(eval_set.targets), 'unpaired real image')}"


def protocol_facts(eval_set: EvalSet, folders: Sequence[str], letters: str) -> dict[str, str]:
    """Say what was scored and when. `letters` are the two domains', such as AB."""
    source, target = (
        f"domain {letter}{f' ({domain.name})' if domain.name else ''}, in {folder}"
        for letter, domain, folder in zip(letters, eval_set.domains, folders, strict=True)
    )
    masks = eval_set.files.masks
    return {
        "From": source,
        "To": target,
        **({"Masks": str(masks.given)} if masks else {}),
        "Images": f"{describe_count(eval_set)}, of {eval_set.subjects}",
        "Date": f"{datetime.now().astimezone():%Y-%m-%d}, with {SOFTWARE}",
    }


def protocol_notes(*evaluators: Evaluator) -> list[str]:
    """Say how the first evaluator measured, and what each one's label scores rest on."""
    evaluator, eval_set = evaluators[0], evaluators[0].eval_set
    source, target = eval_set.domains
    lines = [
        *filter(None, [eval_set.origin]),
        *eval_set.notes,
        *(f"Left out: {problem}" for problem in eval_set.problems),
        f"Inputs are {source}; targets are {target}. Scores take those ranges as 0 to 1.",
        "Files are scored whole, on the input's voxels, where input and truth hold data.",
        "The mean image is that of the real targets at one size, without the input's own truth. "
        "The matched histogram gives each input the real targets' distribution.",
    ]
    if eval_set.pairs:
        lines.append(
            "The colour map is a function of one pixel, and like the width of the Gaussian blur "
            "it is fitted to the scored pairs themselves."
        )
    if evaluator.kinds:
        clipped = "clipped" if evaluator.clip else "not clipped"
        lines.append(
            f"Damage is drawn with seed {evaluator.seed}, and is {clipped}. It is tried on up to "
            f"{SLICES_OF_A_VOLUME} slices of a volume."
        )
    lines += [other.labels.note for other in evaluators if other.labels]
    if not evaluator.features:
        first = "" if extras.installed("realism") else f" after {extras.install_command('realism')}"
        lines.append(f"Pass --realism to measure realism{first}.")
    return lines


def protocol_record(evaluator: Evaluator, trivial: Sequence[MethodScores]) -> dict[str, Any]:
    """Return the part of `metrics.json` that does not depend on a model."""
    eval_set, labels = evaluator.eval_set, evaluator.labels
    return {
        "trivial": {key_of(answer.title): answer.runs[0].model_dump() for answer in trivial},
        "data": {
            "inputs": len(eval_set.cases),
            "targets": len(eval_set.targets),
            "pairs": len(eval_set.pairs),
            "subjects": eval_set.subjects.count,
            "masked": eval_set.files.masks is not None,
            "problems": eval_set.problems,
            "palette": labels and dict(labels.palette.colours),
            "seed": evaluator.seed,
            "clip": evaluator.clip,
        },
    }


def announce_eval_set(eval_set: EvalSet, display: Display, verb: str = "Scoring") -> None:
    display.say(
        f"{verb} on {describe_count(eval_set)}, of {eval_set.subjects}. {eval_set.origin}".strip()
    )
    for sentence in [*eval_set.notes, *eval_set.misaligned]:
        display.warn(sentence)


@contextmanager
def claimed_folder(folder: Path, command: str, files: Iterable[str]) -> Iterator[None]:
    """Claim the folder, unless writing these files there would replace someone else's."""
    with claimed(folder, command, [METRICS, *files], ours=_author(folder) == f"ugac {command}"):
        yield
        with writing(folder):  # `metrics.json` now tells whose it is
            marker(folder, command).rmdir()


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
