"""`ugac.calibrate`: make σ and intervals tell the true error, from a few aligned pairs."""

from dataclasses import replace
from pathlib import Path

import torch

from ugac.calibration.checks import (
    independent_groups,
    report_errors,
    require_enough,
    require_familiar,
    require_sound,
    require_unseen,
)
from ugac.calibration.fit import collect_samples, fit_error_model, needed_coverage
from ugac.data.layout import find_sources, oriented, pair_files
from ugac.evaluation.eval_set import EvalSet, fingerprints_of
from ugac.inference.model_file import MODEL_NAME, Calibration, model_path, read_model
from ugac.inference.translator import Translator, load
from ugac.io.paths import AnyPath
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

_COVERAGES = 0.5, 0.999


def calibrate(
    model: Translator | AnyPath,
    a: AnyPath,
    b: AnyPath,
    *,
    out: AnyPath | None = None,
    coverage: float = 0.9,
    passes: int | None = None,
    unchecked: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> Translator:
    """Return the model, calibrated in all its directions on aligned pairs that it never saw.

    `a` and `b` come in the order that `train` was given. The translations stay as they are. `out`
    gets the new model file. `unchecked` takes pairs that do not look aligned, or not like the
    training images.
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
    passes = given.tta.passes if passes is None else passes
    plain = Translator(replace(given.model, card=card, error_models={}), given.device.type, passes)
    plain.show_warnings(display)

    find_sources(Path(a), Path(b))  # refuses folders that overlap
    sources = oriented(pair_files(Path(a), Path(b)), card.swapped)
    eval_set = EvalSet.read(sources, plain.domains(), display, unchecked or None)
    require_sound(eval_set)
    require_unseen(eval_set, plain.model, display)
    subjects = independent_groups(eval_set)
    require_enough(len(subjects), eval_set.pairs, coverage)
    if not unchecked:
        require_familiar(eval_set, plain.model, sources)

    error_models = {}
    with display.bar("Calibrating", eval_set.pairs * len(card.directions)) as advance:
        for direction, own in zip(card.directions, (eval_set, eval_set.swapped()), strict=False):
            samples = collect_samples(plain, own, subjects, direction == "b_to_a", advance)
            names = [own.inputs.names[indices[0]] for indices in subjects]
            report_errors(dict(zip(names, samples, strict=True)), direction, display)
            error_models[direction] = fit_error_model(samples, coverage)
    record = Calibration(coverage=coverage, subjects=len(subjects), passes=plain.tta.passes)
    used = torch.cat([fingerprints_of(eval_set.inputs), fingerprints_of(eval_set.targets)])
    calibrated = replace(
        plain.model,
        card=card.model_copy(update={"calibration": record}),
        error_models=error_models,
        fingerprints={**plain.model.fingerprints, "calibration": used},
    )
    translator = Translator(calibrated, plain.device.type)
    display.say(
        f"Calibrated on {len(subjects)} independent pairs, for {100 * coverage:g}% coverage. "
        f"With the margin for their number, expect {needed_coverage(coverage, len(subjects)):.0%}."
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
