"""The folder layouts of data sets."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from os.path import abspath, lexists
from pathlib import Path

from ugac.io.files import Series, find_images, names_many
from ugac.io.paths import as_path, without_suffix
from ugac.io.summary import IMAGES, holds_translations
from ugac.utils.errors import UgacError

SPLITS = ("test", "val", "pairs")  # the first that a data set has is scored

RUN_RECORD = "run.json"
LABEL = re.compile(r"IXI\d+|(?<![A-Za-z])sub-[A-Za-z0-9]+")  # of a subject, in IXI and in BIDS

_OTHER_SPLIT = re.compile(
    r"(val|valid|validation|test|testing|pairs)([-_ ]?(a|b|set|data|images|\d+))*", re.IGNORECASE
)
_SESSION = re.compile(r"ses-[A-Za-z0-9]+")
_PLUS = " + "  # between the inputs of one domain
_WILDCARDS = re.compile(r"[*?]|\[.*?]")
_LAST_WORD = re.compile(r"(?<![^-_ ])([A-Za-z]+|[TtRr][12][A-Za-z]*)$")
_TAG = re.compile(r"(?<=[^/])[-_][A-Za-z][A-Za-z0-9]{0,4}$")


@dataclass(frozen=True)
class Source:
    """Where one domain's images are. `half` is 0 (left) or 1 (right) for side-by-side files."""

    folder: Path
    files: list[Path]
    half: int | None = None
    note: str = ""
    series: Series = field(default_factory=dict)
    given: Path | None = None  # the pattern or list that names the files, if no folder does
    further: Mapping[Path, tuple[Path, ...]] = field(default_factory=dict)  # inputs, by file
    name: str = ""  # a short one for the domain, such as T1w

    def __str__(self) -> str:
        return str(self.given or self.folder)


def sequence_of(path: Path) -> str:
    """Return the word that a file's name ends in, such as T1w or flair; else nothing."""
    match = _LAST_WORD.search(without_suffix(path).name) if path.name else None
    return match[0] if match else ""


Sources = tuple[Source, Source]  # the domains A and B


def oriented(sources: Sources, swap: bool) -> Sources:
    return (sources[1], sources[0]) if swap else sources


def find_sources(first: Path, second: Path | None = None) -> Sources:
    """Return the domains A and B of two folders, or of one data set's folder."""
    if second is not None:
        a, b = source_in(first), source_in(second)
        if _resolved(a) & _resolved(b):
            raise UgacError(f"{first} and {second} overlap. Give each domain its own images.")
        return a, b
    if found := find_split(first, "train"):
        return found
    raise UgacError(
        f"{first}: holds neither trainA/ and trainB/, nor A/ and B/, nor side-by-side images "
        "in train/. Give the two domains' folders, or two quoted patterns such as "
        f"'{first}/**/*T1w.nii.gz' and '{first}/**/*T2w.nii.gz'."
    )


def _resolved(source: Source) -> set[Path]:
    folder = source.folder.resolve()
    return {folder / path.relative_to(source.folder) for path in source.files}


def find_split(dataset: Path, split: str) -> Sources | None:
    """Return the domains of a data set's `train`, `val`, `test` or `pairs` part, if it has it."""
    if not dataset.is_dir():
        raise UgacError(f"{dataset}: is not a folder. Give a data set's folder, or two folders.")
    layouts = [(f"{split}a", f"{split}b"), (f"{split}/a", f"{split}/b")]
    # Training takes A/ and B/ whole, less the other splits, and before side-by-side images.
    layouts.append(("a", "b") if split == "train" else (f"a/{split}", f"b/{split}"))
    training = split == "train"
    for first, second in layouts:
        a, b = _subfolder(dataset, first), _subfolder(dataset, second)
        if a and b:
            return source_in(a, training), source_in(b, training)
    if folder := _subfolder(dataset, split):
        both = source_in(folder, training)
        return replace(both, half=0, name="left"), replace(both, half=1, name="right", note="")
    return None


def partners(first: Source, second: Source) -> dict[Path, Path]:
    """Match two sources' files by `plain_names`, and the rest by their session or their folder."""
    a, b = _by_name(first), _by_name(second)
    found = {path: b[name] for name, path in a.items() if name in b}
    for key in (_session, _folder):
        ours, theirs = ({p: k for n, p in side.items() if (k := key(n))} for side in (a, b))
        found = match_keys(ours, theirs, found)
    return {p: found[p] for p in first.files if p in found and may_share_subject(p, found[p])}


def may_share_subject(*paths: Path) -> bool:
    """Tell whether no two paths bear different subjects' labels."""
    return len({labels[-1] for path in paths if (labels := LABEL.findall(path.as_posix()))}) <= 1


def _session(name: str) -> tuple[str, ...]:
    subject = LABEL.search(name)
    return (subject[0], *_SESSION.findall(name)[:1]) if subject else ()


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def match_keys(
    first: Mapping[Path, Hashable], second: Mapping[Path, Hashable], found: Mapping[Path, Path]
) -> dict[Path, Path]:
    """Add to the pairs that were `found` those that are alone with their key on both sides."""
    ours, theirs, taken = Counter(first.values()), Counter(second.values()), set(found.values())
    free = {key: path for path, key in second.items() if theirs[key] == 1 and path not in taken}
    return {p: free[key] for p, key in first.items() if ours[key] == 1 and key in free} | {**found}


def plain_names(source: Source) -> list[str]:
    """Return relative paths without the extension, or a tag that most end in, as _A or -T1."""
    paths = (path.relative_to(source.folder) for path in source.files)
    names = [without_suffix(path).as_posix() if path.name else "." for path in paths]
    tags = Counter(match[0] for name in names if (match := _TAG.search(name)))
    tag, count = max(tags.items(), key=lambda item: item[1], default=("", 0))
    return [name.removesuffix(tag) for name in names] if 2 * count > len(names) else names


def _by_name(source: Source) -> dict[str, Path]:
    names = plain_names(source)
    named: dict[str, Path] = {}
    for name, path in zip(names, source.files, strict=True):
        # macOS decomposes accents.
        twin = named.setdefault(unicodedata.normalize("NFC", name), path)
        if twin != path:
            raise UgacError(f"{twin} and {path} have the same name. Keep one of them.")
    return named


def is_collection(given: Path) -> bool:
    """Tell what `source_in` lists from a single image."""
    return names_many(given) or len(_inputs(given)) > 1


def source_in(given: Path, without_splits: bool = False) -> Source:
    """List the images of a folder, a pattern or a text file of paths, less what ugac wrote.

    Several of those, joined by " + ", are the inputs of one domain. Their images are matched as
    pairs are, and read as the channels of one.
    """
    if len(inputs := _inputs(given)) == 1:
        return _listed(inputs[0], without_splits)
    first, *others = (
        _listed(each, without_splits)
        if names_many(each) or not each.exists()
        else Source(each.parent, [each], name=sequence_of(each))
        for each in inputs
    )
    matches = [partners(first, other) for other in others]
    further = {
        path: tuple(found[path] for found in matches)
        for path in first.files
        if all(path in found for found in matches)
    }
    files = [path for each in (first, *others) for path in each.files]
    if len(files) == 1 + len(others) and may_share_subject(*files):
        further = {files[0]: tuple(files[1:])}
    if not further:
        raise UgacError(
            f"{given}: no image has a partner in every input. Name each subject's files alike, "
            "or keep them in a folder for each subject."
        )
    notes = [each.note for each in (first, *others)]
    if lone := [path for path in first.files if path not in further]:
        notes.append(f"Left out {len(lone)} image(s) that lack an input, such as {lone[0]}.")
    return Source(
        first.folder,
        list(further),
        note=" ".join(filter(None, dict.fromkeys(notes))),
        series={path: parts for each in (first, *others) for path, parts in each.series.items()},
        given=given,
        further=further,
        name="+".join(each.name for each in (first, *others)),
    )


def _inputs(given: Path) -> list[Path]:
    return [given] if lexists(given) else [as_path(part) for part in str(given).split(_PLUS)]


def _listed(given: Path, without_splits: bool) -> Source:
    # pix2pix keeps its splits inside the domains: A/train, A/val.
    children = sorted(given.iterdir()) if without_splits else []
    splits = [path for path in children if _OTHER_SPLIT.fullmatch(path.name) and path.is_dir()]
    found = find_images(given, lambda folder: folder in splits or (folder / RUN_RECORD).is_file())
    files, notes = found.images, [found.skipped_note()]
    if splits:
        notes.append(f"Left out as other splits: {', '.join(path.name for path in splits)}.")
    if holds_translations(found.root):
        own = [path for path in files if not path.is_relative_to(found.root / IMAGES)]
        if 0 < len(own) < len(files):
            notes.append(f"Left out {len(files) - len(own)} translation(s) in {IMAGES}/.")
            files = own
    note = " ".join(filter(None, notes))
    named_by = None if given.is_dir() else given
    return Source(found.root, files, None, note, found.series, named_by, {}, _name(given, files))


def _name(given: Path, files: list[Path]) -> str:
    """Name a domain after the word that all its files end in, or else after what was given."""
    words = set(map(sequence_of, files))
    if len(words) == 1 and "" not in words and (len(files) > 1 or LABEL.search(files[0].name)):
        return words.pop()
    whole = Path(abspath(given))  # noqa: PTH100
    whole = whole.parent if files == [given] else whole  # an image's name may be a patient's
    parts = [whole.stem] if whole.is_file() else without_suffix(whole).parts
    return next(filter(None, (_WILDCARDS.sub("", p).strip("_-. ") for p in reversed(parts))))


def _subfolder(folder: Path, relative: str) -> Path | None:
    """Find a lower-case relative path below `folder`, whatever its case on disk."""
    for name in relative.split("/"):
        matches = [p for p in sorted(folder.iterdir()) if p.name.lower() == name and p.is_dir()]
        if not matches:
            return None
        folder = matches[0]
    return folder


def require_outside(out: Path, sources: Iterable[Source]) -> None:
    """Refuse an output folder whose pictures a later run would take for data."""
    for source in sources:
        for given in _inputs(source.given or source.folder):
            if given.is_dir() and out.resolve().is_relative_to(given.resolve()):
                raise UgacError(f"{out}: lies among the images of {given}. Choose another --out.")


def held_out_splits(dataset: Path) -> dict[str, Sources]:
    return {split: found for split in SPLITS if (found := find_split(dataset, split))}


def scored_split(path: Path) -> Sources:
    """Return a data set's split for scoring, or the split that `path` itself is."""
    if found := held_out_splits(path):
        return next(iter(found.values()))
    folder = Path(abspath(path))  # noqa: PTH100
    if folder.name.lower() in SPLITS and (own := find_split(folder.parent, folder.name.lower())):
        return own
    raise UgacError(
        f"{path}: holds neither testA/ and testB/, nor valA/ and valB/, nor side-by-side images "
        "in test/ or val/. Give held-out images of A and of B as two folders."
    )
