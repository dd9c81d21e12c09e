"""The images that a model is judged on."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ugac.arrays import slices, spread
from ugac.arrays.disk import Cache
from ugac.data.layout import Sources, partners
from ugac.data.reading import Loaded, read_all
from ugac.data.sampling import Part
from ugac.domain import Domain
from ugac.errors import UgacError, listing
from ugac.evaluation.pairing import Pairing
from ugac.evaluation.slicing import case_name, chosen_slices, sliced
from ugac.image import Pixels
from ugac.progress import Display

_MOST_PIXELS = 2**26


@dataclass(frozen=True)
class Side:
    """One domain's slices. Indexing hands one out as H×W×C, in the networks' range."""

    domain: Domain
    images: list[Pixels]  # each S×H×W×C: a picture alone, or a slice among its neighbours
    names: list[str]  # relative paths, with # and the number of a volume's slice

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Pixels:
        return self.slab(index, 1)[0]

    def slab(self, index: int, context: int) -> Pixels:
        """Return a slice with so many around it, itself included."""
        image = self.images[index]
        start = len(image) // 2 - context // 2
        return self.domain.scale(slices(image, start, start + context))

    def files(self) -> dict[str, list[int]]:
        """Return the indices of each file's slices."""
        files = defaultdict(list)
        for index, (name, image) in enumerate(zip(self.names, self.images, strict=True)):
            files[name.rpartition("#")[0] if len(image) > 1 else name].append(index)
        return files

    def subset(self, indices: Sequence[int]) -> "Side":
        images, names = [self.images[i] for i in indices], [self.names[i] for i in indices]
        return Side(self.domain, images, names)


@dataclass(frozen=True)
class Cases:
    """Inputs, and real images of the target domain. The first `pairs` of each are aligned."""

    inputs: Side
    targets: Side
    whole: tuple[Side, Side]  # both, before any were set aside
    pairs: int
    notes: list[str] = field(default_factory=list)  # how the files were understood
    problems: list[str] = field(default_factory=list)  # files that had to be left out
    patients: dict[str, str | None] = field(default_factory=dict)  # of the inputs' files, in DICOM

    @classmethod
    def read(
        cls,
        sources: Sources,
        domains: tuple[Domain, Domain],
        display: Display,
        paired: bool | None = None,
    ) -> Self:
        """Read inputs and targets. `paired` overrules the test of whether namesakes are pairs."""
        files, problems = read_all(sources, Cache(), display)
        a, b = (_admitted(*side, problems) for side in zip(files, domains, strict=True))
        if not a or not b:
            raise UgacError(listing(problems))
        named = {} if paired is False else partners(*sources)
        named = {p: q for p, q in named.items() if p in a and q in b}
        apart = [
            p for p, q in named.items() if not files[0][p].profile.overlays(files[1][q].profile)
        ]
        named = {p: q for p, q in named.items() if paired or p not in apart}
        first, second, named = sliced(a, b, named)
        run = max(len(chosen_slices(part)) for part in a.values())
        pairing = Pairing(first, second, named, paired, run)
        if paired and not pairing.pairs:
            raise UgacError(
                f"{sources[0].folder} and {sources[1].folder} hold no two images of one name and "
                "size. Rename the pairs, or leave out --paired."
            )
        sides = []
        for source, domain, images, leading in zip(
            sources,
            domains,
            (pairing.first, pairing.second),
            (pairing.pairs, pairing.pairs.values()),
            strict=True,
        ):
            order = list(dict.fromkeys([*leading, *images]))
            names = [case_name(path, source.folder) for path in order]
            sides.append(Side(domain, [images[path] for path in order], names))
        notes = pairing.notes + [source.note for source in sources if source.note]
        if apart and not paired:
            notes.append(
                f"{len(apart)} scan(s), such as {apart[0].name}, do not overlay their namesakes."
            )
        problems = list(dict.fromkeys(problems + pairing.problems))
        patients = {case_name(p, sources[0].folder): f.profile.subject for p, f in files[0].items()}
        both = sides[0], sides[1]
        return cls(*both, both, len(pairing.pairs), notes, problems, patients)

    def truth(self, index: int) -> Pixels | None:
        return self.targets[index] if index < self.pairs else None

    def swapped(self) -> Self:
        return replace(self, inputs=self.targets, targets=self.inputs, whole=self.whole[::-1])

    def exchanged(self) -> Self:
        """Return the cases as if each folder had been given as the other domain."""
        inputs = replace(self.targets, domain=self.inputs.domain)
        targets = replace(self.inputs, domain=self.targets.domain)
        return replace(self, inputs=inputs, targets=targets, whole=(inputs, targets))

    def thinned(self, most: int | None) -> Self:
        """Keep at most so many cases, spread evenly."""
        total = max(len(self.inputs), len(self.targets))
        if most is None or most >= total:
            return self
        pool = max(self.pairs or min(len(self.inputs), len(self.targets)), most)
        kept = set(spread(pool, most).tolist())
        return self.where([index in kept for index in range(total)])

    def where(self, wanted: Sequence[bool]) -> Self:
        """Keep the inputs and targets of the wanted indices; `wanted` covers the longer side."""
        inputs, targets = (
            side.subset([i for i in range(len(side)) if wanted[i]])
            for side in (self.inputs, self.targets)
        )
        return replace(self, inputs=inputs, targets=targets, pairs=sum(wanted[: self.pairs]))


def _admitted(
    files: Mapping[Path, Loaded], domain: Domain, problems: list[str]
) -> dict[Path, Part]:
    parts = {}
    for path, file in files.items():
        try:
            if math.prod(file.profile.shape[1:3]) > _MOST_PIXELS:
                raise UgacError(
                    f"{path}: is past the limit of {_MOST_PIXELS:,} pixels for scoring. Crop it."
                )
            parts[path] = Part(file.admitted(domain), file.profile.filled)
        except UgacError as error:
            problems.append(str(error))
    return parts
