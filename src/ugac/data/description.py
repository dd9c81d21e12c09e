"""What training tells of its data: on the screen, and in a table of subjects."""

import re
from collections import Counter
from collections.abc import Iterator

from ugac.data.dataset import Dataset, DomainImages
from ugac.data.image_stats import AllStats
from ugac.data.layout import Source, Sources, sequence_of
from ugac.data.splits import Split
from ugac.data.subjects import some_of
from ugac.io.files import relative_name
from ugac.io.outputs import file_cell
from ugac.io.paths import suffix_of
from ugac.utils.progress import Display, plural

_SEQUENCE = re.compile(r"t[12]\w*|pdw?|flair|dwi|adc|bold|c?b?ct|mri?|pet|seg|mask", re.IGNORECASE)


def describe_data(sources: Sources, dataset: Dataset, share: float, display: Display) -> None:
    sides = zip("AB", sources, (dataset.a, dataset.b), dataset.splits(share), strict=True)
    for name, source, side, split in sides:
        half = "" if source.half is None else f" ({('left', 'right')[source.half]} halves)"
        found = plural(len(side.parts), "volume" if side.domain.volumes else "image")
        display.say(f"{name}: {found} in {source}{half}; {side.domain}. {source.note}".rstrip())
        display.say(f"   {side.subjects}. Held out: {held_out(side, split)}.")
        if pooled := pooled_sequences(source, side.stats):
            display.warn(f"{source}: {pooled}")
    for note in dataset.notes:
        display.say(note)
    if dataset.pairs:
        display.say(f"Training on {plural(len(dataset.training_pairs(share)), 'true pair')}.")


def pooled_sequences(source: Source, files: AllStats) -> str | None:
    """Say if a source's scans are of several kinds, by their modality or the end of their names."""
    scans = {path: stats for path, stats in files.items() if stats.modality is not None}
    words = {path: sequence_of(path) for path in scans}
    # A word that ends only one name is more likely its subject's, unless it is a known sequence.
    counts = Counter(words.values())
    kinds = [w for w, n in counts.most_common() if w and (n > 1 or _SEQUENCE.fullmatch(w))]
    if len(kinds) > 1:
        example = next(path for path, word in words.items() if word == kinds[0])
        ending = f"*{kinds[0]}{suffix_of(example)}"
        found = some_of([f"{counts[kind]} {kind}" for kind in kinds])
        return (
            f"mixes several sequences ({found}), which would be learned as one domain. Pick one "
            f"with a pattern, such as '{source.folder / '**' / ending}'."
        )
    modalities = sorted({stats.modality for stats in scans.values() if stats.modality})
    if len(modalities) > 1:
        return f"mixes {' and '.join(modalities)}. Pick one with a pattern or a list of paths."
    return None


def held_out(side: DomainImages, split: Split) -> str:
    """Say which images of a domain are not trained on."""
    subjects = list(side.subjects.of.values())
    if split.held_slabs:
        count = sum(len(part.slices) for part in split.held_out)
        return f"{count} slices from the middle of {subjects[split.held_slabs[0]]}"
    if not split.held_whole:
        return "none"
    found = plural(len(split.held_whole), "volume" if side.domain.volumes else "image")
    return f"{found}, of {some_of([subjects[index] for index in split.held_whole])}"


def subject_table(sources: Sources, dataset: Dataset, share: float) -> list[tuple[str, ...]]:
    """Return a heading, and a row for each file."""
    sides = zip("AB", sources, (dataset.a, dataset.b), dataset.splits(share), strict=True)
    return [
        ("domain", "file", "subject", "held_out"),
        *(
            (name, file_cell(relative_name(path, source.folder).as_posix()), file_cell(who), held)
            for name, source, side, split in sides
            for (path, who), held in zip(side.subjects.of.items(), _held(side, split), strict=True)
        ),
    ]


def _held(side: DomainImages, split: Split) -> Iterator[str]:
    slabs = dict(zip(split.held_slabs, split.held_out, strict=False))
    for index in range(len(side.parts)):
        if index in slabs:
            yield f"slices {slabs[index].slices[0]} to {slabs[index].slices[-1]}"
        else:
            yield "yes" if index in split.held_whole else "no"
