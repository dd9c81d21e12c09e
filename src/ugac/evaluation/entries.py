"""What `evaluate` is asked to score: models, functions, and folders of another tool's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from glob import has_magic
from itertools import count
from os.path import abspath
from pathlib import Path

from ugac.data.layout import RUN_RECORD
from ugac.data.normalization import Domain
from ugac.evaluation.answers import Answer, Directed, model_answer, stored_answer
from ugac.evaluation.callable_model import Function, as_translator
from ugac.evaluation.held_out import HeldOut
from ugac.inference.model_file import MODEL_NAME, on_hub
from ugac.inference.translator import Translator, load
from ugac.io.files import names_many
from ugac.io.paths import AnyPath, as_path
from ugac.utils.errors import UgacError

Scorable = Translator | AnyPath | Function


@dataclass(frozen=True)
class Entry:
    title: str
    path: Path | None = None
    model: Directed | None = None
    function: Function | None = None  # becomes a model once the files are read

    @property
    def is_folder(self) -> bool:
        return not self.model and not self.function

    @property
    def description(self) -> str:
        if not self.model or self.function:
            return "a Python function" if self.function else f"the images in {self.path}"
        steps = self.model.translator.card.steps_done
        trained = f", after {steps:,} training steps" if steps else ""
        return self.model.translator.name + trained + (f", from {self.path}" if self.path else "")


def open_entries(
    given: Sequence[Scorable], reverse: bool, device: str, passes: int | None
) -> tuple[list[Entry], bool]:
    """Load the models. Also tell whether the second folder holds the inputs.

    `reverse` is of the first model. Any that was trained the other way round runs the other way.
    """
    entries = [_entry(each, device, passes) for each in given]
    swapped = [entry.model.translator.card.swapped for entry in entries if entry.model]
    from_second = reverse != (swapped or [False])[0]
    titles = [entry.title for entry in entries]
    for index, entry in enumerate(entries):
        if titles.count(entry.title) > 1:
            entry = replace(entry, title=f"{entry.title} ({index + 1})")
        if entry.model:
            card = entry.model.translator.card
            model = entry.model._replace(reverse=from_second != card.swapped)
            model.translator.domains(reverse=model.reverse)  # a one-way model refuses at once
            entry = replace(entry, model=model, title=entry.title if titles[1:] else card.method)
        entries[index] = entry
    return entries, from_second


def _entry(given: Scorable, device: str, passes: int | None) -> Entry:
    if isinstance(given, Translator):
        return Entry(given.card.method, model=Directed(load(given, passes=passes)))
    if callable(given):
        return Entry(getattr(given, "__name__", type(given).__name__), function=given)
    path = as_path(given)
    is_run = any((path / name).exists() for name in (MODEL_NAME, RUN_RECORD))
    if names_many(path) and not (is_run or on_hub(path)):
        return Entry(_short(path), path)
    return Entry(_short(path), path, Directed(load(path, device=device, passes=passes)))


def _short(path: Path) -> str:
    """Return the last part of a path that a user would have chosen."""
    parts = Path(abspath(path)).parts  # noqa: PTH100
    chosen = (part for part in reversed(parts) if part != MODEL_NAME and not has_magic(part))
    return next(chosen).removesuffix(".safetensors")


def with_functions_as_models(entries: Sequence[Entry], files: HeldOut) -> list[Entry]:
    return [
        replace(entry, model=Directed(as_translator(entry.function, files)))
        if entry.function
        else entry
        for entry in entries
    ]


def common_domains(entries: Sequence[Entry], files: HeldOut) -> tuple[Domain, Domain]:
    """Return the source and the target that all are scored in: the first model's, if any."""
    models = {entry.title: entry.model.domains for entry in entries if entry.model}
    if not models:
        return files.fitted_domains()
    (first, domains), *others = models.items()
    for title, own in others:
        if [d.channels for d in own] != [d.channels for d in domains]:
            cause = "other numbers of channels"
        elif own[0].plane and domains[0].plane and own[0].plane != domains[0].plane:
            cause = f"{own[0].plane} slices, not {domains[0].plane} ones"
        else:
            continue
        raise UgacError(
            f"{title} cannot be compared with {first}: it works on {cause}. Evaluate it by itself."
        )
    return domains


def answers_of(entries: Sequence[Entry], scored: Domain) -> list[Answer]:
    """Return each entry's answer. The folders were read in their order."""
    folders = count()
    return [
        model_answer(e.title, e.model, scored) if e.model else stored_answer(e.title, next(folders))
        for e in entries
    ]
