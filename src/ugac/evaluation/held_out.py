"""Reading held-out files, and matching each input with its truth, its mask and its outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ugac.data.fitting import fit_domain
from ugac.data.image_stats import ImageStats
from ugac.data.layout import Source, Sources, source_in
from ugac.data.normalization import Domain, Scaling
from ugac.data.pairs import match_pairs
from ugac.data.reading import LoadedImage, read_all
from ugac.data.subjects import Subjects, find_subjects
from ugac.io.arrays import Cache
from ugac.io.files import names_many, relative_name
from ugac.io.image import Image
from ugac.io.results import translations_in
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display

Files = dict[Path, LoadedImage]


def stats_of(files: Mapping[Path, LoadedImage]) -> dict[Path, ImageStats]:
    return {path: file.stats for path, file in files.items()}


def image_of(file: LoadedImage) -> Image:
    assert file.image
    return file.image


@dataclass(frozen=True)
class Side:
    """One domain's files."""

    source: Source
    files: Files
    subjects: Subjects

    def name(self, path: Path) -> str:
        return relative_name(path, self.source.folder).as_posix()

    def fitted_domain(self, scaling: Scaling | None = None) -> Domain:
        """Describe the files where no model does. The domain takes any plane and pixel size."""
        domain = fit_domain(self.source, stats_of(self.files), scaling, plane="any")
        return domain.model_copy(
            update={"name": self.source.name, "spacing_mm": None, "pixel_size_um": None}
        )

    def only(self, paths: Collection[Path]) -> Side:
        return replace(self, files={p: file for p, file in self.files.items() if p in paths})


@dataclass(frozen=True)
class Companions:
    """Files of which every input needs one, such as masks."""

    given: Path
    of: Files  # by the input's path


@dataclass(frozen=True)
class HeldOut:
    inputs: Side
    targets: Side
    namesakes: dict[Path, Path]  # the target of each input that has one
    masks: Companions | None
    outputs: list[Companions]
    problems: list[str]  # files that cannot be read
    cache: Cache

    @classmethod
    def read(
        cls,
        sources: Sources,
        display: Display,
        subject: str | None = None,
        masks: Path | None = None,
        outputs: Sequence[Path] = (),
    ) -> Self:
        cache = Cache()
        both, problems = read_all(sources, cache, display)
        if not all(both):
            raise UgacError(listing(problems))
        all_stats = [stats_of(files) for files in both]
        subjects = find_subjects(sources, all_stats, subject)
        inputs, targets = map(Side, sources, both, subjects, strict=True)

        def companions(given: Path) -> Companions:
            source = source_in(given)
            (files,), unreadable = read_all([source], cache, display)
            problems.extend(unreadable)
            matched = _matched(inputs, source, files, subject, display) if files else {}
            if given == masks and not names_many(given):  # one for all, as in an atlas's space
                matched = dict.fromkeys(inputs.files, given) if files else {}
            if not matched:
                raise UgacError(listing(unreadable) or _no_match(given, inputs, source))
            return Companions(given, {path: files[own] for path, own in matched.items()})

        return cls(
            inputs,
            targets,
            match_pairs(sources, all_stats, subject).pairs,
            companions(masks) if masks else None,
            [companions(folder) for folder in outputs],
            problems,
            cache,
        )

    def fitted_domains(self) -> tuple[Domain, Domain]:
        return self.inputs.fitted_domain(), self.targets.fitted_domain()

    def swapped(self) -> Self:
        """Return the files with the targets as inputs, which have no masks or outputs."""
        namesakes = {target: path for path, target in self.namesakes.items()}
        return replace(
            self,
            inputs=self.targets,
            targets=self.inputs,
            namesakes=namesakes,
            masks=None,
            outputs=[],
        )


def _matched(
    inputs: Side, source: Source, files: Files, subject: str | None, display: Display
) -> dict[Path, Path]:
    """Go by the record of `translate`, which may rename its outputs, or else as for pairs."""
    made, listed = translations_in(source.folder), {path.resolve(): path for path in files}
    recorded, models = {}, set()
    for path in inputs.files:
        if not (outcome := made.get(path.resolve())):
            continue
        if output := listed.get((source.folder / str(outcome.output)).resolve()):
            recorded[path] = output
            models.add(str(outcome.model))
            if (
                path.is_file()
                and output.is_file()
                and path.stat().st_mtime > output.stat().st_mtime
            ):
                display.warn(f"{path} was changed after {output} was made. Translate it again.")
    if len(models) > 1:
        raise UgacError(
            f"{source}: holds the results of several models ({', '.join(sorted(models))}). "
            "Translate all inputs again with one of them."
        )
    all_stats = [stats_of(inputs.files), stats_of(files)]
    return recorded or match_pairs((inputs.source, source), all_stats, subject).pairs


def _no_match(given: Path, inputs: Side, source: Source) -> str:
    first, other = inputs.name(next(iter(inputs.files))), source.files[0].name
    return (
        f"{given}: no file there matches an input (the first are {other} and {first}). Name them "
        "as the inputs, pick one for each with a quoted pattern, or pass --subject with a regular "
        "expression for what the names share."
    )
