"""Validating generators without pairs, and choosing the weights that a run ships."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn

from ugac.data.dataset import Dataset
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.inference.model_file import Model, ModelCard, Selection
from ugac.methods.base import Tensors
from ugac.methods.ugac_plus import mutual_information
from ugac.nets.generator import Generator
from ugac.training.config import RunConfig
from ugac.training.dataset_stats import TrainingSetStats
from ugac.training.loader import BatchLoader
from ugac.training.step import TrainStep, load_state
from ugac.utils.progress import Display

_FILTERS = 128
_PATCH_SIDE = 5
_POOLINGS = 1, 2, 4
_MAX_PATCHES = 2**13  # at each scale, roughly
_HAZE = 0.02  # of the range: noise on both sets, which hides what nobody would see
_FAINT = 0.03  # a patch of less contrast counts for less
_RIDGE = 3e-3

_PIXELS = 2**18  # of each domain
_WINDOWS = 16, 64  # the fewest and the most
_WINDOWS_AT_ONCE = 4
_MIN_INFORMATION = 0.05  # nats
_CONSTANT_SHARE = 0.2  # of the real windows' variation
_COPY_SHARE = 0.15  # of the input's deviation
_DISTINCT = 0.6  # a distance that two samples of one domain stay below
_UNREAL = 2.5

# In the order of their bits in a checkpoint.
FAULTS = (
    "The model returns nearly the same image whatever its input.",
    "The model copies its input, though the two domains differ.",
    "The model's output does not look like the other domain.",
)

_COLLAPSE = 0.5

_NORMALIZING_WINDOWS = 32
_FIRST_JUDGED_STEP = 100
_SETTLING_STEPS = 600, 2000  # a quarter of the run, within these
_CONTRAST_IN_DOUBT = (
    "Kept and reversed contrast looked about equally real, so objects and background may be "
    "swapped. If the run's samples show that, train with --pairs, or --set contrast=kept or "
    "reversed."
)

Generators = dict[Direction, Generator]


class PatchDistance:
    """Compares 5×5 patches with those of real windows, at three scales.

    At each, it is the Mahalanobis distance between the sets' mean responses to random filters.
    Two samples of one domain are about 0.1 to 0.3 apart.
    """

    def __init__(self, real: Tensor) -> None:
        self._centre, self._spread = real.mean(), real.std() + _HAZE
        self._usual = []
        for responses in self._responses(real):
            covariance = responses.T.cov() + _RIDGE * torch.eye(_FILTERS)
            self._usual.append((responses.mean(0), torch.linalg.cholesky(covariance).inverse()))

    def __call__(self, windows: Tensor) -> float:
        scales = zip(self._responses(windows), self._usual, strict=True)
        distances = [(white @ (made.mean(0) - mean)).norm() for made, (mean, white) in scales]
        return torch.stack(distances).mean().item()

    def _responses(self, windows: Tensor) -> list[Tensor]:
        """Return patches×filters for each scale."""
        draws, size = torch.Generator().manual_seed(0), windows.shape[1] * _PATCH_SIDE**2
        filters = torch.randn(size, _FILTERS, generator=draws) / math.sqrt(size)
        offsets = torch.randn(_FILTERS, generator=draws) / 2
        hazy = windows + _HAZE * torch.randn(windows.shape, generator=draws)
        responses = []
        for pooling in _POOLINGS:
            pooled = F.avg_pool2d(hazy, pooling)
            # Odd, so that patches meet every phase of a generator's grid.
            stride = math.isqrt(pooled[:, 0].numel() // _MAX_PATCHES) | 1
            patches = F.unfold(pooled, _PATCH_SIDE, stride=stride).mT.flatten(0, 1)
            responses.append(self._respond(patches, filters, offsets))
        return responses

    def _respond(self, patches: Tensor, filters: Tensor, offsets: Tensor) -> Tensor:
        return ((patches - self._centre) / self._spread @ filters + offsets).relu()


class PolarityDistance(PatchDistance):
    """Heeds only what changes sign with the contrast, such as thin bright lines against dark ones.

    Blur and a wrong brightness, which young generators all have, hardly move it.
    """

    def _respond(self, patches: Tensor, filters: Tensor, offsets: Tensor) -> Tensor:
        planes = patches.unflatten(1, (-1, _PATCH_SIDE**2))
        detail = (planes - planes.mean(2, keepdim=True)).flatten(1)
        responses = detail / (detail.std(1, keepdim=True) + _FAINT) @ filters
        return responses * responses.abs()


@dataclass(frozen=True)
class Validation:
    structure: float  # 0 for output that ignores the input, 1 for all that a copy keeps
    distance: float  # of its patches from real ones
    faults: int  # a bit for each of `FAULTS`

    @property
    def idles(self) -> bool:
        """Tell whether the output is constant or a copy; more training mends neither."""
        return bool(self.faults & 0b11)

    @property
    def unreal(self) -> bool:
        return bool(self.faults & 0b100)

    @property
    def score(self) -> float:
        """A copy wins on structure and a memorized image on realism, so neither counts alone."""
        return max(self.structure, 0) / (1 + self.distance)


class Validator:
    """Always looks at the same windows, so that its scores compare."""

    def __init__(self, loader: BatchLoader, crop: int, device: torch.device) -> None:
        self._loader, self._device = loader, device
        self._count = min(max(_PIXELS // crop**2, _WINDOWS[0]), _WINDOWS[1])

    @cached_property
    def sources(self) -> dict[Direction, Tensor]:
        return dict(zip(DIRECTIONS, self._loader.sample(self._count), strict=True))

    @cached_property
    def targets(self) -> dict[Direction, Tensor]:
        return dict(zip(DIRECTIONS[::-1], self.sources.values(), strict=True))

    @cached_property
    def distances(self) -> dict[Direction, PatchDistance]:
        return {direction: PatchDistance(real) for direction, real in self.targets.items()}

    @torch.no_grad()
    def outputs(self, generators: Mapping[Direction, Generator]) -> dict[Direction, Tensor]:
        return {
            name: torch.cat(
                [net(x.to(self._device)).mean for x in self.sources[name].split(_WINDOWS_AT_ONCE)]
            ).cpu()
            for name, net in generators.items()
        }

    def validate(self, outputs: Mapping[Direction, Tensor]) -> Validation:
        each = [self._one_way(*item) for item in outputs.items()]
        faults = each[0].faults | each[-1].faults
        return Validation(fmean(h.structure for h in each), fmean(h.distance for h in each), faults)

    def _one_way(self, direction: Direction, output: Tensor) -> Validation:
        source, real = self.sources[direction], self.targets[direction]
        output = output.nan_to_num(0, 0, 0).clamp(-1, 2)
        distance = self.distances[direction](output)
        constant = output.var(0).mean() < _CONSTANT_SHARE**2 * real.var(0).mean()
        copies = (
            source.shape[1] == output.shape[1]
            and (output - source).square().mean() < _COPY_SHARE**2 * source.var()
            and distance > _DISTINCT
        )
        found = [constant, copies, distance > _UNREAL]
        most = max(_own_information(source, source), _MIN_INFORMATION)
        first_fault = next((1 << bit for bit, fault in enumerate(found) if fault), 0)
        return Validation(_own_information(source, output) / most, distance, first_fault)


def _own_information(sources: Tensor, outputs: Tensor) -> float:
    """Return how much more outputs share with their own inputs than with others.

    All heads lie in the middle, so even a constant image shares much with each.
    """
    shared = mutual_information(sources, outputs) - mutual_information(sources.roll(1, 0), outputs)
    return shared.mean().item()


class BestWeights:
    """Holds the weights that have scored best, and their `validation`."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {name: torch.zeros_like(t, device="cpu") for name, t in weights.items()}
        self._notes = {
            name: torch.zeros((), dtype=torch.float64)
            for name in ("step", "structure", "distance", "faults", "best", "passed_over")
        }

    def state(self) -> Tensors:
        return self._notes | {f"weights.{name}": t for name, t in self.weights.items()}

    @property
    def step(self) -> int:
        return int(self._notes["step"])

    @property
    def validation(self) -> Validation:
        notes = self._notes
        return Validation(notes["structure"].item(), notes["distance"].item(), int(notes["faults"]))

    @property
    def passed_over(self) -> bool:
        """Tell whether the weights last offered were worse than the kept ones."""
        return bool(self._notes["passed_over"])

    def offer(
        self, step: int, weights: Mapping[str, Tensor], validation: Validation, settled: bool
    ) -> bool:
        """Keep the weights if they are good; return whether the run has collapsed.

        Until a run has `settled`, its losses change too much for a score to set the bar.
        """
        kept, best = self.validation, self._notes["best"].item()
        sound_before = self.step > 0 and not kept.faults
        collapsed = sound_before and (
            validation.faults > 0 or validation.score < _COLLAPSE * kept.score
        )
        if not sound_before and not validation.faults:
            best = 0
        taken = not collapsed and validation.score >= best
        self._notes["passed_over"].fill_(not taken)
        if taken:
            load_state(self.weights, weights)
            notes = vars(validation) | {"step": step, "best": max(best, validation.score * settled)}
            for name, value in notes.items():
                self._notes[name].fill_(value)
        return collapsed


class ModelSelector:
    def __init__(
        self, step: TrainStep, loader: BatchLoader, dataset: Dataset, config: RunConfig
    ) -> None:
        self._step, self._loader, self._config = step, loader, config
        self._domains = dataset.a.domain, dataset.b.domain
        self._stats = TrainingSetStats.of(dataset, config)
        self._best = BestWeights(step.shipped.state_dict()) if config.keep_best else None
        self.validator = Validator(loader, config.data.crop, step.device)
        self.contrast_in_doubt = torch.tensor(False)

    def state(self) -> Tensors:
        state = {f"kept.{k}": t for k, t in self._best.state().items()} if self._best else {}
        if self._config.contrast == "auto":
            state["contrast_in_doubt"] = self.contrast_in_doubt
        return state

    def averaged(self) -> Generators:
        shipped = copy.deepcopy(self._step.shipped).eval()
        shipped.load_state_dict(self._step.ema.values(), strict=False)
        nets = {name: cast(Generator, shipped[name]) for name in self._step.method.translators()}
        if nets["a_to_b"].mixes_batch:
            # Batch norm's running statistics mix in identity passes, which read the other domain.
            sources = self._loader.sample(_NORMALIZING_WINDOWS)
            for net, windows in zip(nets.values(), sources, strict=False):
                update_bn(windows.split(self._config.data.batch), net, self._step.device)
        return nets

    def review(self, nets: Generators, done: int, steps: int, display: Display) -> dict[str, float]:
        """Keep the weights if they are good, and go back to the kept ones after a collapse."""
        best = self._best
        if not best or done < _FIRST_JUDGED_STEP:
            return {}
        validation = self.validator.validate(self.validator.outputs(nets))
        settled = done >= min(max(steps / 4, _SETTLING_STEPS[0]), _SETTLING_STEPS[1])
        if best.offer(done, _together(nets).state_dict(), validation, settled):
            display.say(
                f"Warning: the model collapsed by step {done}; its score went from "
                f"{best.validation.score:.3f} to {validation.score:.3f}. Back to the weights of "
                f"step {best.step}."
            )
            self._step.shipped.load_state_dict(best.weights)
            self._step.ema.restart()
        return {"score": validation.score, "kept_step": best.step}

    def model(self, done: int, steps: int) -> Model:
        config, stats = self._config, self._stats
        nets, choice = self._chosen(done, steps)
        card = ModelCard(
            method=config.method,
            generator=config.generator,
            slices=config.data.slices,
            swapped=config.swap,
            heads=self._step.method.heads,
            turned_view=config.turned_view,
            dither=config.dither,
            directions=tuple(nets),
            a=self._domains[0],
            b=self._domains[1],
            steps_done=done,
            steps_planned=steps,
            choice=choice,
            gain_doubt=stats.gain_doubt,
        )
        references = {name: each for name, each in stats.ood_detectors.items() if name in nets}
        return Model(card, nets, references, fingerprints={"training": stats.fingerprints})

    def _chosen(self, done: int, steps: int) -> tuple[Generators, Selection | None]:
        """Return the newest weights, unless earlier ones were better; and their verdict."""
        nets, best, step = self.averaged(), self._best, done
        if best and best.step:
            validation = best.validation
            if best.passed_over:
                step = best.step
                _together(nets).load_state_dict(best.weights)
        elif done == steps:
            validation = self.validator.validate(self.validator.outputs(nets))
        else:
            return nets, None
        faults = [text for bit, text in enumerate(FAULTS) if validation.faults >> bit & 1]
        faults += [_CONTRAST_IN_DOUBT] * int(self.contrast_in_doubt)
        return nets, Selection(step=step, score=validation.score, faults=tuple(faults))


def _together(nets: Generators) -> nn.ModuleDict:
    return nn.ModuleDict({str(name): net for name, net in nets.items()})
