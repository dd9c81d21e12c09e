"""`ugac.calibrate`: make σ and intervals tell the true error, from a few aligned pairs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ugac.calibration.checks import (
    independent_groups,
    only_pairs,
    report_errors,
    require_aligned,
    require_familiar,
    require_sound,
    require_unseen,
    too_few,
)
from ugac.calibration.fit import (
    class_exponent,
    collect_samples,
    fit_error_model,
    needed_coverage,
    sigma_factor,
)
from ugac.data.layout import find_sources, oriented
from ugac.evaluation.answers import Directed
from ugac.evaluation.eval_set import Case, EvalSet
from ugac.evaluation.held_out import HeldOut
from ugac.evaluation.protocol import announce_eval_set
from ugac.inference.model_file import MODEL_NAME, Calibration, model_path, read_model
from ugac.inference.translator import Translator, load
from ugac.io.paths import AnyPath, as_path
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
    subject: str | None = None,
    passes: int | None = None,
    unchecked: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> Translator:
    """Return the model, calibrated in all its directions on aligned pairs that it never saw.

    `a` and `b` come in the order that `train` was given. The translations stay as they are. `out`
    gets the new model file. `unchecked` takes pairs that do not look aligned, or not like the
    training images. With too few subjects to promise `coverage`, σ is only rescaled, and there
    are no intervals.
    """
    if not _COVERAGES[0] <= coverage <= _COVERAGES[1]:
        raise UgacError(
            f"coverage cannot be {coverage:g}. Give a share from {_COVERAGES[0]} to "
            f"{_COVERAGES[1]}, such as 0.9."
        )
    display, given = Display(quiet), load(model, device=device)
    if out is not None:
        _require_free(as_path(out), model)
    card = given.card.model_copy(update={"calibration": None})
    passes = given.tta.passes if passes is None else passes
    plain = Translator(replace(given.model, card=card, error_models={}), given.device.type, passes)
    plain.show_warnings(display)

    sources = oriented(find_sources(as_path(a), as_path(b)), card.swapped)
    files = only_pairs(HeldOut.read(sources, display, subject), display)
    eval_set = EvalSet.of(files, plain.domains(), paired=True)
    announce_eval_set(eval_set, display, "Calibrating")
    require_sound(eval_set)
    require_unseen(eval_set, plain.model, display)
    if not unchecked:
        require_aligned(eval_set)
        require_familiar(eval_set, plain.model)

    subjects = independent_groups(eval_set, display)
    samples = {}
    with display.bar("Calibrating", len(eval_set.pairs) * len(card.directions)) as advance:
        for direction in card.directions:
            reverse = direction == "b_to_a"
            groups = _reversed(subjects, eval_set.swapped()) if reverse else subjects
            samples[direction] = collect_samples(Directed(plain, reverse), groups, advance)
            names = [group[0].input.name for group in groups]
            if not card.domains(direction)[1].palette:
                report_errors(dict(zip(names, samples[direction], strict=True)), direction, display)

    record = Calibration(coverage=coverage, subjects=len(subjects), passes=plain.tta.passes)
    # A class has no interval around it; only its probability of being wrong is corrected.
    factors = {d: class_exponent(own) for d, own in samples.items() if card.domains(d)[1].palette}
    graded = {name: own for name, own in samples.items() if name not in factors}
    error_models = {}
    if shortfall := too_few(len(subjects), len(eval_set.pairs), coverage):
        factors |= {name: sigma_factor(own) for name, own in graded.items()}
        record = record.model_copy(update={"coverage": None})
        display.warn(f"σ is only rescaled, so there are no intervals. {shortfall}")
    else:
        error_models = {name: fit_error_model(own, coverage) for name, own in graded.items()}
        display.say(
            f"Calibrated on {len(subjects)} subjects, for {100 * coverage:g}% coverage. The "
            "intervals include a safety margin for this number of subjects, so expect them to "
            f"cover about {needed_coverage(coverage, len(subjects)):.0%}."
        )
    if factors:
        each = tuple(factors.get(name, 1.0) for name in samples)
        record = record.model_copy(update={"sigma_factors": each})
    images = [*(case.input for case in eval_set.pairs), *eval_set.targets]
    used = torch.cat([image.fingerprints for image in images])
    calibrated = replace(
        plain.model,
        card=card.model_copy(update={"calibration": record}),
        error_models=error_models,
        fingerprints={**plain.model.fingerprints, "calibration": used},
    )
    translator = Translator(calibrated, plain.device.type)
    if out is not None:
        translator.save(out)
        display.say(f"Wrote {out}.")
    return translator


def _reversed(subjects: Sequence[Sequence[Case]], swapped: EvalSet) -> list[list[Case]]:
    """Return the same groups, of the pairs with their sides exchanged."""
    require_sound(swapped)
    by_target = {case.target.path: case for case in swapped.pairs if case.target}
    return [[by_target[case.input.path] for case in group] for group in subjects]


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
    is_input = not isinstance(model, Translator) and out.samefile(model_path(as_path(model)))
    if is_input or not replaceable:
        raise UgacError(f"{out}: exists, and would be lost. Choose another --out.")
