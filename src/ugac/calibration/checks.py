"""Checking the pairs that a calibration will rest on. Wrong ones would give wrong intervals."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean, median

import torch

from ugac.calibration.fit import Sample, min_subjects
from ugac.data.fingerprints import among
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.evaluation.eval_set import Case, EvalSet, are_unrelated, blank_files
from ugac.evaluation.held_out import HeldOut
from ugac.inference.model_file import Model
from ugac.inference.ood import is_flagged
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display, plural

_MIN_TO_FIT = 5
_ROUNDING_ERROR = 0.003  # of the range, and more than 8 bits leave
_OUTLYING = 2  # times the median pair's error


def only_pairs(files: HeldOut, display: Display) -> HeldOut:
    """Leave out the files that have no partner, and count them."""
    if not (pairs := files.namesakes):
        folders = files.inputs.source.folder, files.targets.source.folder
        raise UgacError(
            f"{folders[0]} and {folders[1]} share no file name and no subject. Name the pairs "
            "alike, or pass --subject with a regular expression for what their names share."
        )
    lone = [
        *sorted(files.inputs.files.keys() - pairs.keys()),
        *sorted(files.targets.files.keys() - pairs.values()),
    ]
    if lone:
        display.warn(f"{len(lone)} file(s), such as {lone[0]}, have no partner, and are left out.")
    inputs, targets = files.inputs.only(pairs), files.targets.only({*pairs.values()})
    return replace(files, inputs=inputs, targets=targets)


def require_sound(eval_set: EvalSet) -> None:
    blank = blank_files(eval_set.files.inputs) | blank_files(eval_set.files.targets)
    images = [*(case.input for case in eval_set.cases), *eval_set.targets]
    problems = [
        *eval_set.problems,
        *(
            f"{x.path}: is blank, but its partner is not. Remove both."
            for x in images
            if x.path in blank
        ),
    ]
    if problems:
        raise UgacError(listing(problems))


def require_aligned(eval_set: EvalSet) -> None:
    if 2 * len(eval_set.misaligned) > len(eval_set.pairs) or are_unrelated(eval_set.pairs):
        raise UgacError(
            "the folders are not all aligned pairs: images of one name must show the same edges "
            "in the same place. Register them or, if they are aligned, pass --unchecked."
        )


def require_unseen(eval_set: EvalSet, model: Model, display: Display) -> None:
    known = model.fingerprints.get("training")
    if known is None:
        display.warn(
            "This model keeps no record of its training images. Make sure that none of these "
            "pairs is among them."
        )
    if seen := eval_set.seen_files(known):
        raise UgacError(
            f"the model was trained on {len(seen)} of these pairs, such as {seen[0]}, so their "
            "errors are too small. Calibrate on other pairs."
        )


def require_familiar(eval_set: EvalSet, model: Model) -> None:
    sides = [case.input for case in eval_set.cases], eval_set.targets
    sources = eval_set.files.inputs.source, eval_set.files.targets.source
    for direction, side, source in zip(DIRECTIONS, sides, sources, strict=True):
        if not (detector := model.ood_detectors.get(direction)):
            continue
        values = (detector.unfamiliarity(image.for_network()) for image in side)
        if (share := fmean(bool(is_flagged(value)) for value in values)) > 0.5:
            raise UgacError(
                f"{source.folder}: {share:.0%} of its images are unlike the training images of "
                "that domain. Check the folders' order and units. To calibrate for such images "
                "on purpose, such as another scanner's, pass --unchecked."
            )


def report_errors(samples: Mapping[str, Sample], direction: Direction, display: Display) -> None:
    """Tell how large the subjects' errors are, and name those that stand out."""
    errors = {
        name: s.errors[s.counted].square().mean().sqrt().item() for name, s in samples.items()
    }
    usual, way = median(errors.values()), direction.upper().replace("_TO_", " to ")
    if usual < _ROUNDING_ERROR:
        raise UgacError("the truths equal the model's own translations. Give real images.")
    display.say(f"From {way}, the median error is {usual:.1%} of the range (RMS).")
    if odd := [name for name, error in errors.items() if error > _OUTLYING * usual]:
        display.warn(
            f"{len(odd)} subject(s) have over twice the median error, which widens all intervals: "
            f"{', '.join(odd[:5])}. Check that they are aligned."
        )


def independent_groups(eval_set: EvalSet, display: Display) -> list[list[Case]]:
    """Group the pairs that are not independent: those of one subject, and copies."""
    groups: dict[str, list[Case]] = defaultdict(list)
    owners: list[str] = []  # of the slices so far
    prints = torch.cat([case.input.fingerprints for case in eval_set.pairs])
    for case in eval_set.pairs:
        own = case.input.fingerprints
        twins = among(prints[: len(owners)], own).nonzero()[0]
        owner = owners[twins[0]] if 2 * len(twins) > len(own) else case.input.subject
        groups[owner].append(case)
        owners += [owner] * len(own)
    if copies := eval_set.subjects.count - len(groups):
        display.warn(
            f"The images of {plural(copies, 'subject')} are copies, which count only once."
        )
    return list(groups.values())


def too_few(subjects: int, pairs: int, coverage: float) -> str | None:
    """Say what it would take, if these subjects allow no promise of `coverage`."""
    needed = max(min_subjects(coverage), _MIN_TO_FIT)
    if subjects >= needed:
        return None
    remedies = ["Add pairs of other subjects"]
    if subjects >= _MIN_TO_FIT:
        remedies.append(f"ask for --coverage {int(100 * (1 - 1 / subjects)) / 100}")
    if pairs >= needed:
        remedies.append("pass --subject if the subjects were miscounted")
    return (
        f"A coverage of {100 * coverage:g}% needs at least {needed} subjects, and {2 * needed} "
        f"for useful intervals, but there {'is' if subjects == 1 else 'are'} {subjects}. "
        f"{', or '.join(remedies)}."
    )
