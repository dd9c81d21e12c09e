"""What `ugac-plus` finds out before its first step: the mapping, the teachers and the noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ugac.data.degradation import gaussian_blur, missing_blur, noise_lines, signal_spectrum
from ugac.data.framing import Framing, shrink
from ugac.data.sampling import middle_slice
from ugac.methods.base import NetworkSpec, Preparation, Tensors
from ugac.methods.ugac_plus.correspondence import (
    Coarse,
    Mapping,
    block_moments,
    choose_mapping,
    differ_in_texture,
    match_domains,
)
from ugac.methods.ugac_plus.teacher import TeacherFit, ToneCurves, fit_teachers

SIDES = ("a", "b"), ("b", "a")  # each direction's source and target

_VIEWS = 256  # of each domain, that matching and the teachers look at
_FULL_VIEWS = 64  # that are looked at in full size
_TEACHER_STEPS_FOR_A_STEP = 3
_ROUNDS = 2  # of matching and fitting; a third feeds the teachers' own errors back
_MIN_ROUND_STEPS = 300  # and all that matches by brightness get; more steps only fit their errors
_EXPLANATIONS: dict[Mapping, str] = {
    "same": "The domains show the same contrast, so the model learns only noise and sharpness.",
    "structure": "The domains show the same shapes, so patches are matched by edges and position.",
    "kept": "Bright structures of one domain look bright in the other.",
    "reversed": "Bright structures of one domain look dark in the other.",
}


class DomainModel(nn.Module):
    """A domain's teacher, and the noise that its real images have beyond the other teacher's."""

    def __init__(self, channels: int, other: int, framing: Framing, quantitative: bool) -> None:
        super().__init__()
        self.teacher = ToneCurves(
            channels, other, framing.coarse_side, quantitative
        ).requires_grad_(False)
        self.noise = nn.Buffer(torch.zeros(_FULL_VIEWS, channels, 2))
        self.blur = nn.Buffer(torch.zeros(()))  # in pixels

    @torch.no_grad()
    def teach(self, views: Tensor, *, same_contrast: bool = False) -> Tensor:
        """Translate views of this domain. Where the contrast stays, that is only a blur."""
        return gaussian_blur(views, self.blur) if same_contrast else self.teacher(views)


class Findings(NamedTuple):
    mapping: Mapping
    in_doubt: bool
    differ_in_texture: bool


@dataclass(frozen=True)
class DomainFitter:
    """Fits both `domains` in place."""

    given: Preparation
    spec: NetworkSpec
    domains: dict[str, DomainModel]

    def fit(self, mapping: Literal["auto"] | Mapping, max_teacher_steps: int) -> Findings:
        framing = self.spec.framing
        # The teachers learn at twice the coarse size, where a discriminator sees some texture.
        halfway = partial(shrink, side=min(2 * framing.coarse_side, framing.side))
        views = {name: self._sample(name, halfway, _VIEWS) for name in "ab"}
        a, b = (Coarse.of(self._coarse(views[name]), framing) for name in "ab")
        pairs = {}
        if "pairs" in self.given.samplers:
            both = self._sample("pairs", halfway, _VIEWS)
            pairs = dict(zip("ab", both.tensor_split([self.spec.a.channels], 1), strict=True))

        in_doubt = False
        if mapping == "auto":
            first, second = (self._sample(name, block_moments) for name in "ab")
            aligned = (self._coarse(pairs["a"]), self._coarse(pairs["b"])) if pairs else None
            mapping, in_doubt = choose_mapping(a, b, (first, second), framing, aligned)
        self.given.display.say(f"Mapping: {mapping}. {_EXPLANATIONS[mapping]}")
        findings = Findings(mapping, in_doubt, mapping == "structure" and differ_in_texture(a, b))

        for source, target in SIDES:
            self.domains[source].teacher.adapt(views[source], views[target])
        if mapping == "same":
            self._measure_blur()
        else:
            self._fit_teachers(mapping, max_teacher_steps, (a, b), views, pairs)
        self._measure_noise(same_contrast=mapping == "same")
        return findings

    def _sample(
        self, name: str, reduce: Callable[[Tensor], Tensor], limit: int = _FULL_VIEWS
    ) -> Tensor:
        slices, device = self.spec.a.slices, self.domains["a"].blur.device
        return self.given.sample(name, limit, lambda x: reduce(middle_slice(x, slices).to(device)))

    def _coarse(self, views: Tensor) -> Tensor:
        return shrink(views, self.spec.framing.coarse_side)

    def _fit_teachers(
        self,
        mapping: Mapping,
        max_steps: int,
        coarse: tuple[Coarse, Coarse],
        views: Tensors,
        pairs: Tensors,
    ) -> None:
        """Match patches and fit the teachers to the matches; by structure, in several rounds."""
        given, framing, by_structure = self.given, self.spec.framing, mapping == "structure"
        total = min(max_steps, _TEACHER_STEPS_FOR_A_STEP * given.steps)
        total = total if by_structure else min(total, _MIN_ROUND_STEPS)
        rounds = min(max(total // _MIN_ROUND_STEPS, 1), _ROUNDS)
        steps, made = total // rounds, None
        with given.display.bar(
            "Matching patches between the domains", 2 * rounds * steps
        ) as advance:
            for done in range(rounds):
                given.display.milestone(
                    f"Matching patches between the domains, round {done + 1} of {rounds}."
                )
                if done:
                    made = self._coarse_taught("a", views), self._coarse_taught("b", views)
                matches = match_domains(*coarse, framing, mapping, made)
                fits = []
                for (source, target), matched in zip(SIDES, matches, strict=True):
                    examples = [(views[source], matched)]
                    if pairs:
                        examples.append((pairs[source], self._coarse(pairs[target])))
                    teacher, real = self.domains[source].teacher, views[target]
                    fits.append(
                        TeacherFit(
                            teacher, examples, real, framing, steps, by_structure, given.dtype
                        )
                    )
                fit_teachers(fits, steps, advance)

    def _coarse_taught(self, name: str, views: Tensors) -> Tensor:
        parts = map(self.domains[name].teach, views[name].split(16))
        return torch.cat([self._coarse(part) for part in parts])

    def _measure_blur(self) -> None:
        spectra = {name: self._sample(name, signal_spectrum).mean(0) for name in "ab"}
        for source, target in SIDES:
            self.domains[source].blur.fill_(missing_blur(spectra[source], spectra[target]))

    def _measure_noise(self, *, same_contrast: bool) -> None:
        def of_translations(source: str, images: Tensor) -> Tensor:
            return noise_lines(self.domains[source].teach(images, same_contrast=same_contrast))

        for source, target in SIDES:
            made = self._sample(source, partial(of_translations, source)).median(0).values
            excess = self._sample(target, noise_lines) - made
            self.domains[target].noise.copy_(excess[torch.arange(_FULL_VIEWS) % len(excess)])
