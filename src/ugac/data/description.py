"""What training tells of its data: on the screen, and in a table of subjects."""

from collections.abc import Iterator

from ugac.data.dataset import Dataset, DomainImages
from ugac.data.layout import Sources
from ugac.data.splits import Split
from ugac.data.subjects import some_of
from ugac.io.files import relative_name
from ugac.io.outputs import file_cell
from ugac.utils.progress import Display, plural


def describe_data(sources: Sources, dataset: Dataset, share: float, display: Display) -> None:
    sides = zip("AB", sources, (dataset.a, dataset.b), dataset.splits(share), strict=True)
    for name, source, side, split in sides:
        half = "" if source.half is None else f" ({('left', 'right')[source.half]} halves)"
        found = plural(len(side.parts), "volume" if side.domain.volumes else "image")
        display.say(f"{name}: {found} in {source}{half}; {side.domain}. {source.note}".rstrip())
        display.say(f"   {side.subjects}. Held out: {held_out(side, split)}.")
    if dataset.pairs:
        display.say(f"True pairs: {len(dataset.pairs)}.")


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
