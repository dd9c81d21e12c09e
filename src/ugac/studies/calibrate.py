"""`ugac.calibrate`: make σ and intervals tell the true error, from a few aligned pairs."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch

from ugac.data.holding_out import named_subject
from ugac.data.layout import oriented, pair_files
from ugac.errors import UgacError, listing
from ugac.evaluation import calibration
from ugac.evaluation.cases import Cases
from ugac.evaluation.leaks import prints_of, seen_files
from ugac.inference.model_file import MODEL_NAME, Calibration, model_path, read_model
from ugac.inference.translator import Translator, load
from ugac.metrics.conformal import fewest_subjects, needed_coverage
from ugac.metrics.fingerprints import among
from ugac.progress import Display
from ugac.training.run import AnyPath

_COVERAGES = 0.5, 0.999
_FEWEST_TO_FIT = 5


def calibrate(
    model: Translator | AnyPath,
    a: AnyPath,
    b: AnyPath,
    *,
    out: AnyPath | None = None,
    coverage: float = 0.9,
    passes: int | None = None,
    paired: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> Translator:
    """Return the model, calibrated in all its directions on aligned pairs that it never saw.

    `a` and `b` come in the order that `train` was given. The translations stay as they are. `out`
    gets the new model file. `paired` skips the test of whether the files look aligned.
    """
    if not _COVERAGES[0] <= coverage <= _COVERAGES[1]:
        raise UgacError(
            f"coverage cannot be {coverage:g}. Give a share from {_COVERAGES[0]} to "
            f"{_COVERAGES[1]}, such as 0.9."
        )
    display, given = Display(quiet), load(model, device=device)
    if out is not None:
        _require_free(Path(out), model)
    card = given.card.model_copy(update={"calibration": None})
    plain = Translator(replace(given.model, card=card, error_models={}), given.device.type, passes)
    plain.caution(display)

    sources = oriented(pair_files(Path(a), Path(b)), card.swapped)
    cases = Cases.read(sources, plain.domains(), display, paired or None)
    if cases.problems:
        raise UgacError(listing(cases.problems))
    if cases.pairs < len(cases.inputs):
        raise UgacError(f"{a} and {b} are not all aligned pairs. {' '.join(cases.notes)}")
    known = plain.model.fingerprints.get("training")
    if seen := seen_files(cases, known):
        raise UgacError(
            f"the model was trained on {len(seen)} of these pairs, such as {seen[0]}, so their "
            "errors are too small. Calibrate on other pairs."
        )
    if known is None:
        display.say("Warning: this model keeps no record of its training images. Use none here.")
    subjects = _subjects(cases)
    _require_enough(len(subjects), cases.pairs, coverage)

    error_models = {}
    with display.bar("Calibrating", cases.pairs * len(card.directions)) as advance:
        for direction, own in zip(card.directions, (cases, cases.swapped()), strict=False):
            samples = calibration.collect(plain, own, subjects, direction == "b_to_a", advance)
            error_models[direction] = calibration.fit(samples, coverage)
    record = Calibration(coverage=coverage, subjects=len(subjects), passes=plain.views.passes)
    used = torch.cat([prints_of(cases.inputs), prints_of(cases.targets)])
    calibrated = replace(
        plain.model,
        card=card.model_copy(update={"calibration": record}),
        error_models=error_models,
        fingerprints={**plain.model.fingerprints, "calibration": used},
    )
    translator = Translator(calibrated, plain.device.type)
    display.say(
        f"Calibrated on {len(subjects)} independent pairs. To promise {100 * coverage:g}% of a new "
        f"image's foreground, the intervals cover {needed_coverage(coverage, len(subjects)):.1%} "
        "of theirs; more pairs narrow that gap."
    )
    if out is not None:
        translator.save(out)
        display.say(f"Wrote {out}.")
    return translator


def _require_free(out: Path, model: Translator | AnyPath) -> None:
    """Allow `out` to replace an earlier calibrated model, and nothing else."""
    if not out.exists():
        return
    if out.is_dir():
        raise UgacError(
            f"{out}: is a folder. Name a file, such as {out / f'calibrated-{MODEL_NAME}'}."
        )
    try:
        replaceable = read_model(out).card.calibration is not None
    except UgacError:
        replaceable = False
    is_input = not isinstance(model, Translator) and out.samefile(model_path(Path(model)))
    if is_input or not replaceable:
        raise UgacError(f"{out}: exists, and would be lost. Choose another --out.")


def _subjects(cases: Cases) -> list[list[int]]:
    """Group the pairs that are not independent: of one file, of one named subject, or copies."""
    groups: dict[str, list[int]] = defaultdict(list)
    owners: list[str] = []  # of the slices so far
    prints = prints_of(cases.inputs)
    for name, own in cases.inputs.files().items():
        twins = among(prints[: len(owners)], prints[own]).nonzero()[0]
        subject = owners[twins[0]] if 2 * len(twins) > len(own) else named_subject(name) or name
        groups[subject] += own
        owners += [subject] * len(own)
    return list(groups.values())


def _require_enough(subjects: int, pairs: int, coverage: float) -> None:
    fewest = max(fewest_subjects(coverage), _FEWEST_TO_FIT)
    if subjects >= fewest:
        return
    grouped = " A volume, a named subject's images, or copies of one image count once."
    lower = f", or ask for --coverage {int(100 * (1 - 1 / subjects)) / 100}"
    raise UgacError(
        f"a coverage of {100 * coverage:g}% needs at least {fewest} independent pairs, and "
        f"{2 * fewest} for useful intervals, but there are {subjects}."
        f"{grouped * (pairs > subjects)} Add pairs{lower * (subjects >= _FEWEST_TO_FIT)}."
    )
