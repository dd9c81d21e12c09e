"""The default method: match patches, fit a teacher to the matches, and train generators from it.

1. `correspondence` finds what each domain's content is in the other, coarsely.
2. `teacher` fits local tone curves to that, which translate at full size.
3. The generators, with UGAC's generalized Gaussian heads, learn by regression to restore real
   images from their damaged translations (back-translation). The teacher makes those translations
   at first, and later the other generator makes a share of them.

`preparation` runs the first two stages. No gradient passes through a round trip, because that would
reward a copy.
"""

import math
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
from ugac.data.degradation import noise_variance
from ugac.data.framing import Framing
from ugac.data.sampling import CROP_MULTIPLE
from ugac.ggd import Estimate
from ugac.methods.base import (
    Batch,
    BidirectionalMethod,
    NetworkSpec,
    Preparation,
    Preset,
    Size,
    Tensors,
)
from ugac.methods.ugac_plus.correspondence import Mapping
from ugac.methods.ugac_plus.preparation import SIDES, DomainFitter, DomainModel
from ugac.nets.dinov2 import DINOV2_SMALL
from ugac.utils.errors import UgacError
from ugac.utils.settings import Settings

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
                name: DomainModel(
                    slabs[name].channels, slabs[other].channels, spec.framing, physical
                )
                for (name, other), physical in zip(SIDES, spec.quantitative, strict=True)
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
        fitter = DomainFitter(given, self.spec, {name: self._domain(name) for name in "ab"})
        found = fitter.fit(self.loss.mapping, self.loss.teacher_steps)
        self.same_contrast.fill_(found.mapping == "same")
        self.by_structure.fill_(found.mapping == "structure")
        self.mapping_in_doubt.fill_(found.in_doubt)
        self.samples_texture.fill_(found.differ_in_texture)
        self.specialize()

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
        for (source, target), views in zip(SIDES, (batch.a, batch.b), strict=True):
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
        for source, target in SIDES:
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
            restored = self._from_damaged(target, source, self._noisy(target, made))
            back = back + restored.loss(out[f"real_{source}"], balanced=True)
        terms = {
            "back_translation": loss.back_translation_weight * back,
            "teacher": loss.teacher_weight
            * (1 if self._adversarial else _TONE_TEACHER_FACTOR)
            * teacher,
            "adversarial": loss.adversarial_weight * adversarial,
        }
        if batch.pairs is not None:
            a, b = random_windows(list(batch.pairs), self.spec.crop)
            both = self._pair_loss("a", "b", a, b) + self._pair_loss("b", "a", b, a)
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

    def _domain(self, name: str) -> DomainModel:
        return cast(DomainModel, self.domains[name])

    @torch.no_grad()
    def _taught_windows(self, source: str, views: Tensor) -> list[Tensor]:
        """Return a random window of each view, and the teacher's translation of its slices."""
        slices, crop = self.spec.a.slices, self.spec.crop
        if self._same:
            blurred = self._domain(source).teach(views, same_contrast=True)
            return random_windows([views, blurred], crop)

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
        measured = self._domain(name).noise
        drawn = torch.randint(len(measured), (len(made),), device=made.device)
        lines = measured.index_select(0, drawn)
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

    def _deviation(self, name: str) -> Tensor:
        return self._domain(name).teacher.source_moments[1].mean()

    def _pair_loss(self, source: str, target: str, inputs: Tensor, truth: Tensor) -> Tensor:
        """Return the likelihood loss, plus the squared error.

        The likelihood's heavy tails alone would pass over large errors, such as air for bone.
        """
        estimate = self._from_damaged(source, target, inputs)
        squared = (estimate.mean - truth).square().mean() / self._deviation(target)
        return estimate.loss(truth, balanced=True) + squared

    def _from_damaged(self, source: str, target: str, inputs: Tensor) -> Estimate:
        """Damage the inputs, and translate them.

        The damage teaches a generator to read bad input, and its heads to expect real errors.
        """
        strength = self.loss.noise * self._deviation(source) * torch.randn_like(per_image(inputs))
        inputs = self._vary(source, inputs) + strength * white_noise(inputs)
        chosen = per_image(inputs) < self.loss.corrupted_share
        inputs = torch.where(chosen, corrupt(inputs, self._free_gain(source)), inputs)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return self.generators[f"{source}_to_{target}"](inputs)
