"""Checking the pairs that a calibration will rest on. Wrong ones would give wrong intervals."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean, median

from ugac.calibration.fit import Sample, min_subjects
from ugac.data.fingerprints import among
from ugac.data.layout import Sources
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.data.splits import subjects_of
from ugac.evaluation.eval_set import EvalSet, are_blank, fingerprints_of, seen_files
from ugac.inference.model_file import Model
from ugac.inference.ood import is_flagged
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display

_MIN_TO_FIT = 5
_ROUNDING_ERROR = 0.003  # of the range, and more than 8 bits leave
_OUTLYING = 2  # times the median pair's error


def require_sound(eval_set: EvalSet) -> None:
    if eval_set.problems:
        raise UgacError(listing(eval_set.problems))
    for side in (eval_set.inputs, eval_set.targets):
        blank = are_blank(side.images)
        if names := [name for name, own in side.files().items() if blank[own].all()]:
            raise UgacError(
                listing([f"{n}: is blank, but its partner is not. Remove both." for n in names])
            )
    if eval_set.pairs < len(eval_set.inputs):
        raise UgacError(
            "the folders are not all aligned pairs: images of one name must have one size, and "
            "show the same edges in the same place. If they are pairs, pass --unchecked."
        )


def require_unseen(eval_set: EvalSet, model: Model, display: Display) -> None:
    known = model.fingerprints.get("training")
    if known is None:
        display.say("Warning: this model keeps no record of its training images. Use none here.")
    if seen := seen_files(eval_set, known):
        raise UgacError(
            f"the model was trained on {len(seen)} of these pairs, such as {seen[0]}, so their "
            "errors are too small. Calibrate on other pairs."
        )


def require_familiar(eval_set: EvalSet, model: Model, sources: Sources) -> None:
    for direction, side, source in zip(DIRECTIONS, eval_set.whole, sources, strict=True):
        if not (detector := model.ood_detectors.get(direction)):
            continue
        values = (detector.unfamiliarity(side.slab(index, 1)) for index in range(len(side)))
        if (share := fmean(bool(is_flagged(value)) for value in values)) > 0.5:
            raise UgacError(
                f"{source.folder}: {share:.0%} of its images are unlike those that the model was "
                "trained on in its place. Check the folders' order and units. To calibrate for "
                "just such images, as from another scanner, pass --unchecked."
            )


def report_errors(samples: Mapping[str, Sample], direction: Direction, display: Display) -> None:
    """Tell how large the subjects' errors are, and name those that stand out."""
    errors = {
        name: s.errors[s.counted].square().mean().sqrt().item() for name, s in samples.items()
    }
    usual, way = median(errors.values()), direction.upper().replace("_TO_", " to ")
    if usual < _ROUNDING_ERROR:
        raise UgacError("the truths equal the model's own translations. Give real images.")
    display.say(f"From {way}, the usual pair's error is {usual:.1%} of the range (RMS).")
    if odd := [name for name, error in errors.items() if error > _OUTLYING * usual]:
        display.say(
            f"Warning: {len(odd)} pair(s) err over twice as much, and widen all intervals: "
            f"{', '.join(odd[:5])}. Check that they are aligned."
        )


def independent_groups(eval_set: EvalSet) -> list[list[int]]:
    """Group the pairs that are not independent: those of one subject, and copies."""
    groups: dict[str, list[int]] = defaultdict(list)
    owners: list[str] = []  # of the slices so far
    prints, files = fingerprints_of(eval_set.inputs), eval_set.inputs.files()
    (subjects,) = subjects_of([list(files)], [[eval_set.patients[name] for name in files]])
    for subject, own in zip(subjects, files.values(), strict=True):
        twins = among(prints[: len(owners)], prints[own]).nonzero()[0]
        owner = owners[twins[0]] if 2 * len(twins) > len(own) else subject
        groups[owner] += own
        owners += [owner] * len(own)
    return list(groups.values())


def require_enough(subjects: int, pairs: int, coverage: float) -> None:
    needed = max(min_subjects(coverage), _MIN_TO_FIT)
    if subjects >= needed:
        return
    grouped = lower = ""
    if pairs > subjects:
        grouped = " A volume counts once, as do copies, and all images of one patient or subfolder."
    if subjects >= _MIN_TO_FIT:
        lower = f", or ask for --coverage {int(100 * (1 - 1 / subjects)) / 100}"
    raise UgacError(
        f"a coverage of {100 * coverage:g}% needs at least {needed} independent pairs, and "
        f"{2 * needed} for useful intervals, but there are {subjects}."
        f"{grouped} Add pairs{lower}."
    )
