"""The default method: match patches, fit a teacher to the matches, and train generators from it.

1. `correspondence` finds what each domain's content is in the other, coarsely.
2. `teacher` fits local tone curves to that, which translate at full size.
3. The generators, with UGAC's generalized Gaussian heads, learn by regression to restore real
   images from their damaged translations (back-translation). The teacher makes those translations
   at first, and later the other generator makes a share of them.

No gradient passes through a round trip, because that would reward a copy.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ugac.data.augmentation import (
    corrupt,
    jitter_gain,
    paste_spots,
    per_image,
    pink_noise,
    places,
    random_windows,
    sample_at,
    warp_places,
    white_noise,
)
from ugac.data.degradation import (
    gaussian_blur,
    missing_blur,
    noise_lines,
    noise_variance,
    signal_spectrum,
)
from ugac.data.framing import Framing, shrink
from ugac.data.sampling import CROP_MULTIPLE, middle_slice
from ugac.methods.base import (
    Batch,
    BidirectionalMethod,
    NetworkSpec,
    Preparation,
    Preset,
    Size,
    Tensors,
)
from ugac.methods.ugac_plus.correspondence import (
    Coarse,
    Mapping,
    block_moments,
    choose_mapping,
    differ_in_texture,
    match_domains,
)
from ugac.methods.ugac_plus.teacher import ToneCurves, fit_teacher
from ugac.nets.dinov2 import DINOV2_SMALL
from ugac.utils.errors import UgacError
from ugac.utils.settings import Settings

_SIDES = ("a", "b"), ("b", "a")  # each direction's source and target
_VIEWS = 256  # of each domain, that the first two stages look at
_TEACHER_STEPS_FOR_A_STEP = 3
_FULL_VIEWS = 64  # that are looked at in full size
_ROUNDS = 2  # of matching and fitting; a third feeds the teachers' own errors back
_MIN_ROUND_STEPS = 300  # and all that matches by brightness get; more steps only fit their errors
_TONE_TEACHER_FACTOR = 4  # without a discriminator, back-translation overstates contrast
_TEXTURE_CELLS = 16  # across a view, in the coarsest octave
_RAMP = 0.1, 0.3  # the stretch of the run in which the generators start to teach each other
# By the number of levels: each one's width and residual blocks.
_NETWORKS = {
    "small": {
        2: ((32, 64), (1, 2)),
        3: ((24, 48, 64), (1, 1, 1)),
        4: ((16, 32, 48, 64), (0, 1, 1, 1)),
    },
    "full": {
        2: ((64, 128), (1, 2)),
        3: ((48, 96, 128), (1, 1, 2)),
        4: ((32, 64, 96, 128), (1, 1, 1, 2)),
    },
}
_EXPLANATIONS: dict[Mapping, str] = {
    "same": "The domains show the same contrast, so the model learns only noise and sharpness.",
    "structure": "The domains show the same shapes, so patches are matched by edges and position.",
    "kept": "Bright structures of one domain look bright in the other.",
    "reversed": "Bright structures of one domain look dark in the other.",
}

_MAPPING_IN_DOUBT = (
    "It is unclear from the images whether bright structures stay bright or turn dark, so they "
    "may be swapped. If the run's samples show that, train with --pairs, or --set "
    "loss.mapping=kept or reversed."
)


class UgacPlusLoss(Settings):
    mapping: Literal["auto"] | Mapping = "auto"
    """How patches of the two domains are matched. `auto` chooses from the images."""
    teacher_steps: PositiveInt = 2400
    """The most training steps of each teacher network. Short runs take fewer."""
    back_translation_weight: NonNegativeFloat = 20.0
    """The weight of restoring a real image from its translation."""
    teacher_weight: NonNegativeFloat = 5.0
    """The weight of staying close to the teacher's translation."""
    adversarial_weight: NonNegativeFloat = 0.05
    """The weight of the adversarial loss."""
    pair_weight: NonNegativeFloat = 40.0
    """The weight of the supervised loss on `--pairs`."""
    generator_share: float = Field(0.5, ge=0, le=1)
    """The share of back-translation inputs that the other generator makes, not the teacher."""
    corrupted_share: float = Field(0.3, ge=0, le=1)
    """The share of inputs that are corrupted with noise and dead pixels."""
    spot_share: float = Field(0.01, ge=0, le=1)
    """The share of each image's area that small pasted spots cover."""
    gain_jitter: NonNegativeFloat = 0.15
    """The standard deviation of the logarithm of each input's random gain."""
    noise: NonNegativeFloat = 0.3
    """The typical noise that is added to every input, in standard deviations of its domain."""
    backbone: str = DINOV2_SMALL
    """With label maps, the DINOv2 that describes the photos: a repository, a folder or `none`."""


class UgacPlus(BidirectionalMethod):
    Loss = UgacPlusLoss
    heads = True
    reads_views = True
    # Rician noise is nearly Gaussian, and to a local generator a bias field is a gain.
    imitates = ("gaussian", "uniform", "impulse", "rician", "bias")

    def __init__(self, spec: NetworkSpec, loss: UgacPlusLoss) -> None:
        super().__init__(spec)
        if loss.mapping == "same" and spec.a != spec.b:
            raise UgacError("loss.mapping=same needs equal channels in A and B. Use kept.")
        self.loss, self.spec, self.replayed = loss, spec, {}
        slabs = {"a": spec.a, "b": spec.b}
        self.domains = nn.ModuleDict(
            {
                name: _Domain(slabs[name].channels, slabs[other].channels, spec.framing, physical)
                for (name, other), physical in zip(_SIDES, spec.quantitative, strict=True)
            }
        )
        self.same_contrast = nn.Buffer(torch.tensor(False))
        self.by_structure = nn.Buffer(torch.tensor(False))
        self.mapping_in_doubt = nn.Buffer(torch.tensor(False))
        self.samples_texture = nn.Buffer(torch.tensor(False))
        # Until it is prepared, it takes the largest step.
        self._same, self._adversarial, self._sampled = False, True, True

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        small = size == "small"
        return {
            "data": {"batch": 4 if small else 8},
            "flip_views": preset == "scan",
            "pool": 0,
            "generator": {"kind": "local"},
            "discriminator": {"width": 12 if small else 32, "norm": "none", "init": "kaiming"},
            "optimizer": {"rate": 2e-3 if small else 1e-3, "muon_rate": 0.02 if small else 0.01},
        }

    @staticmethod
    def defaults_for_framing(framing: Framing, size: Size) -> dict[str, Any]:
        """An object's generator sees about half of it, and learns on windows that large."""
        levels = 2 if framing.side < 96 else 3 if framing.side < 192 or not framing.objects else 4
        widths, blocks = _NETWORKS[size][levels]
        crop = max(
            framing.side // (2 if framing.objects else 4) // CROP_MULTIPLE * CROP_MULTIPLE, 64
        )
        values = {
            "generator.widths": widths,
            "generator.blocks": blocks,
            "data.crop": min(crop * (1 if size == "small" else 2), framing.side, 256),
        }
        if framing.objects:
            values["data.flip_horizontal"] = framing.flip_horizontal
            values["data.flip_vertical"] = framing.flip_vertical
        return values

    @staticmethod
    def defaults_with_pairs(preset: Preset) -> dict[str, Any]:
        """Pairs tell the mapping, so what only guesses at it steps back."""
        return {"data.pair_warp": 1.0 if preset == "scan" else 0.3, "loss.teacher_weight": 1.0}

    def prepare(self, given: Preparation) -> None:
        framing = self.spec.framing
        # The teachers learn at twice the coarse size, where a discriminator sees some texture.
        halfway = partial(shrink, side=min(2 * framing.coarse_side, framing.side))
        views = {name: self._sample(given, name, halfway, _VIEWS) for name in "ab"}
        a, b = (Coarse.of(self._coarse(views[name]), framing) for name in "ab")
        pairs = {}
        if "pairs" in given.samplers:
            both = self._sample(given, "pairs", halfway, _VIEWS)
            pairs = dict(zip("ab", both.tensor_split([self.spec.a.channels], 1), strict=True))

        mapping = self.loss.mapping
        if mapping == "auto":
            first, second = (self._sample(given, name, block_moments) for name in "ab")
            aligned = (self._coarse(pairs["a"]), self._coarse(pairs["b"])) if pairs else None
            mapping, in_doubt = choose_mapping(a, b, (first, second), framing, aligned)
            self.mapping_in_doubt.fill_(in_doubt)
        given.display.say(f"Mapping: {mapping}. {_EXPLANATIONS[mapping]}")
        self.same_contrast.fill_(mapping == "same")
        self.by_structure.fill_(mapping == "structure")
        self.samples_texture.fill_(mapping == "structure" and differ_in_texture(a, b))
        self.specialize()

        for source, target in _SIDES:
            self._domain(source).teacher.adapt(views[source], views[target])
        if mapping == "same":
            self._measure_blur(given)
        else:
            self._fit_teachers(given, mapping, (a, b), views, pairs)
        self._measure_noise(given)

    def _sample(
        self,
        given: Preparation,
        name: str,
        reduce: Callable[[Tensor], Tensor],
        limit: int = _FULL_VIEWS,
    ) -> Tensor:
        slices, device = self.spec.a.slices, self.same_contrast.device
        return given.sample(name, limit, lambda x: reduce(middle_slice(x, slices).to(device)))

    def _coarse(self, views: Tensor) -> Tensor:
        return shrink(views, self.spec.framing.coarse_side)

    def _fit_teachers(
        self,
        given: Preparation,
        mapping: Mapping,
        coarse: tuple[Coarse, Coarse],
        views: Tensors,
        pairs: Tensors,
    ) -> None:
        """Match patches and fit the teachers to the matches; by structure, in several rounds."""
        framing, by_structure = self.spec.framing, mapping == "structure"
        total = min(self.loss.teacher_steps, _TEACHER_STEPS_FOR_A_STEP * given.steps)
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
                    made = (
                        self._coarse_translations("a", views),
                        self._coarse_translations("b", views),
                    )
                matches = match_domains(*coarse, framing, mapping, made)
                for (source, target), matched in zip(_SIDES, matches, strict=True):
                    examples = [(views[source], matched)]
                    if pairs:
                        examples.append((pairs[source], self._coarse(pairs[target])))
                    teacher, real = self._domain(source).teacher, views[target]
                    fit_teacher(
                        teacher, examples, real, framing, steps, by_structure, given.dtype, advance
                    )

    def _coarse_translations(self, name: str, views: Tensors) -> Tensor:
        return torch.cat([self._coarse(self._teach(name, part)) for part in views[name].split(16)])

    def _measure_blur(self, given: Preparation) -> None:
        spectra = {name: self._sample(given, name, signal_spectrum).mean(0) for name in "ab"}
        for source, target in _SIDES:
            self._domain(source).blur.fill_(missing_blur(spectra[source], spectra[target]))

    def _measure_noise(self, given: Preparation) -> None:
        def of_translations(source: str, images: Tensor) -> Tensor:
            return noise_lines(self._teach(source, images))

        for source, target in _SIDES:
            made = self._sample(given, source, partial(of_translations, source)).median(0).values
            excess = self._sample(given, target, noise_lines) - made
            self._domain(target).noise.copy_(excess[torch.arange(_FULL_VIEWS) % len(excess)])

    def specialize(self) -> None:
        self._same, self._adversarial = bool(self.same_contrast), bool(self.by_structure)
        self._sampled = bool(self.samples_texture)

    def doubts(self) -> list[str]:
        return [_MAPPING_IN_DOUBT] if self.mapping_in_doubt else []

    def generate(self, batch: Batch) -> Tensors:
        out: Tensors = {}
        framing = self.spec.framing
        spot = max(framing.side // framing.coarse_side, 2)
        translated = max(math.ceil(self.loss.generator_share * len(batch.a)), 1)
        for (source, target), views in zip(_SIDES, (batch.a, batch.b), strict=True):
            real, taught = paste_spots(
                self._taught_windows(source, views), spot, self.loss.spot_share
            )
            out |= {f"real_{source}": real, f"taught_{target}": taught}
            if not self._same:
                generator = self.generators[f"{source}_to_{target}"]
                estimate = generator(self._vary(source, real[:translated]))
                out[f"fake_{target}"] = estimate.mean
                if self._sampled:
                    out[f"sigma_{target}"] = estimate.sigma.detach()
        return out

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        loss = self.loss
        ramp = ((batch.progress - _RAMP[0]) / (_RAMP[1] - _RAMP[0])).clamp(0, 1)
        back = teacher = adversarial = torch.zeros_like(ramp)
        for source, target in _SIDES:
            made, fake = out[f"taught_{target}"], out.get(f"fake_{target}")
            if fake is not None:
                taught, others = made.tensor_split([len(fake)])
                teacher = teacher + (fake - taught).abs().mean()
                if self._adversarial:
                    judged = self.discriminator(target).loss(self._noisy(target, fake), 1)
                    adversarial = adversarial + ramp * judged
                    chosen = per_image(fake) < ramp * loss.generator_share * len(made) / len(fake)
                    first = torch.where(chosen, fake.detach(), taught)
                    if self._sampled:
                        first = first + ramp * self._texture(fake, out[f"sigma_{target}"])
                    made = torch.cat([first, others])
            back = back + self._regress(
                target, source, self._noisy(target, made), out[f"real_{source}"]
            )
        terms = {
            "back_translation": loss.back_translation_weight * back,
            "teacher": loss.teacher_weight
            * (1 if self._adversarial else _TONE_TEACHER_FACTOR)
            * teacher,
            "adversarial": loss.adversarial_weight * adversarial,
        }
        if batch.pairs is not None:
            a, b = random_windows(list(batch.pairs), self.spec.crop)
            both = self._regress("a", "b", a, b) + self._regress("b", "a", b, a)
            terms["pairs"] = loss.pair_weight * both
        return terms

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        def of(name: str) -> Tensor:
            if not self._adversarial:
                return torch.zeros_like(batch.progress)
            fake = self._noisy(name, out[f"fake_{name}"])
            return self.discriminator(name).discriminator_loss(
                out[f"real_{name}"][: len(fake)], fake
            )

        return {f"discriminator_{name}": of(name) for name in "ab"}

    def _domain(self, name: str) -> _Domain:
        return cast(_Domain, self.domains[name])

    @torch.no_grad()
    def _teach(self, source: str, views: Tensor) -> Tensor:
        domain = self._domain(source)
        return gaussian_blur(views, domain.blur) if self._same else domain.teacher(views)

    @torch.no_grad()
    def _taught_windows(self, source: str, views: Tensor) -> list[Tensor]:
        """Return a random window of each view, and the teacher's translation of its slices."""
        slices, crop = self.spec.a.slices, self.spec.crop
        if self._same:
            return random_windows([views, self._teach(source, views)], crop)

        def by_slice(slabs: Tensor) -> Tensor:
            return slabs.unflatten(1, (slices, -1)).flatten(0, 1)

        real, where = random_windows([views, places(views)], crop)
        if self.spec.framing.objects:  # whose few layouts a long run would memorize
            where = warp_places(where)
            real = sample_at(views, where, "bicubic")
        window = by_slice(real), where.repeat_interleave(slices, 0)
        taught = self._domain(source).teacher(by_slice(views), window)
        return [real, taught.unflatten(0, (-1, slices)).flatten(1, 2)]

    def _noisy(self, name: str, made: Tensor) -> Tensor:
        """Add the noise that a real image of the domain has, and that no generator can make."""
        drawn = torch.randint(_FULL_VIEWS, (len(made),), device=made.device)
        lines = self._domain(name).noise.index_select(0, drawn)
        return made + noise_variance(lines, made.detach()).sqrt() * white_noise(made)

    def _texture(self, made: Tensor, sigma: Tensor) -> Tensor:
        """Draw what a real image has and its translation cannot tell, such as MRI's folds from CT.

        A generator that saw only smooth translations would take such texture for structure. Where
        both domains have texture, this would only blur it.
        """
        drawn = sigma * pink_noise(made, self.spec.framing.side // _TEXTURE_CELLS)
        return drawn.repeat_interleave(made.shape[1] // sigma.shape[1], 1)

    def _free_gain(self, name: str) -> bool:
        """Tell whether an input's gain and offset say nothing about its translation."""
        return not (self._same or self._domain(name).teacher.quantitative)

    def _vary(self, name: str, images: Tensor) -> Tensor:
        return jitter_gain(images, self.loss.gain_jitter * self._free_gain(name))

    def _regress(self, source: str, target: str, inputs: Tensor, truth: Tensor) -> Tensor:
        """Return a generator's likelihood loss on damaged input.

        The damage teaches it to read bad input, and gives its heads real errors to learn from.
        """
        spread = self._domain(source).teacher.source_moments[1].mean()
        strength = self.loss.noise * spread * torch.randn_like(per_image(inputs))
        inputs = self._vary(source, inputs) + strength * white_noise(inputs)
        chosen = per_image(inputs) < self.loss.corrupted_share
        inputs = torch.where(chosen, corrupt(inputs, self._free_gain(source)), inputs)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return self.generators[f"{source}_to_{target}"](inputs).loss(truth, balanced=True)


class _Domain(nn.Module):
    """What the first two stages found out about a domain."""

    def __init__(self, channels: int, other: int, framing: Framing, quantitative: bool) -> None:
        super().__init__()
        self.teacher = ToneCurves(
            channels, other, framing.coarse_side, quantitative
        ).requires_grad_(False)
        self.noise = nn.Buffer(torch.zeros(_FULL_VIEWS, channels, 2))  # beyond the teacher's
        self.blur = nn.Buffer(torch.zeros(()))  # in pixels, that its teacher adds under `same`
