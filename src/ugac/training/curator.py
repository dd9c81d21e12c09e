"""From a run's live weights to the model that it ships."""

import copy
from typing import cast

import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from ugac.data.dataset import Dataset
from ugac.domain import Direction
from ugac.inference.model_file import Choice, Model, ModelCard
from ugac.methods.base import Tensors
from ugac.nets.generator import Generator
from ugac.progress import Display
from ugac.training.checkup import FAULTS, Checkup
from ugac.training.config import RunConfig
from ugac.training.dossier import Dossier
from ugac.training.feed import Feed
from ugac.training.keeping import Keeper
from ugac.training.step import Step

_NORMALIZING_WINDOWS = 32
_FIRST_JUDGED_STEP = 100
_SETTLING_STEPS = 600, 2000  # a quarter of the run, within these
_CONTRAST_IN_DOUBT = (
    "Kept and reversed contrast looked about equally real, so objects and background may be "
    "swapped. If the run's samples show that, train with --pairs, or --set contrast=kept or "
    "reversed."
)

Generators = dict[Direction, Generator]


class Curator:
    def __init__(self, step: Step, feed: Feed, dataset: Dataset, config: RunConfig) -> None:
        self._step, self._feed, self._config = step, feed, config
        self._domains = dataset.a.domain, dataset.b.domain
        self._dossier = Dossier.of(dataset, config)
        self._keeper = Keeper(step.shipped.state_dict()) if config.keep_best else None
        self.checkup = Checkup(feed, config.data.crop, step.device)
        self.contrast_in_doubt = torch.tensor(False)

    def state(self) -> Tensors:
        state = {f"kept.{k}": t for k, t in self._keeper.state().items()} if self._keeper else {}
        if self._config.contrast == "auto":
            state["contrast_in_doubt"] = self.contrast_in_doubt
        return state

    def averaged(self) -> Generators:
        shipped = copy.deepcopy(self._step.shipped).eval()
        shipped.load_state_dict(self._step.average.values(), strict=False)
        nets = {name: cast(Generator, shipped[name]) for name in self._step.method.translators()}
        if nets["a_to_b"].mixes_batch:
            # Batch norm's running statistics mix in identity passes, which read the other domain.
            sources = self._feed.sample(_NORMALIZING_WINDOWS)
            for net, windows in zip(nets.values(), sources, strict=False):
                update_bn(windows.split(self._config.data.batch), net, self._step.device)
        return nets

    def review(self, nets: Generators, done: int, steps: int, display: Display) -> dict[str, float]:
        """Keep the weights if they are good, and go back to the kept ones after a collapse."""
        keeper = self._keeper
        if not keeper or done < _FIRST_JUDGED_STEP:
            return {}
        health = self.checkup.health(self.checkup.outputs(nets))
        settled = done >= min(max(steps / 4, _SETTLING_STEPS[0]), _SETTLING_STEPS[1])
        if keeper.offer(done, _together(nets).state_dict(), health, settled):
            display.say(
                f"Warning: the model collapsed by step {done}; its score went from "
                f"{keeper.health.score:.3f} to {health.score:.3f}. Back to the weights of step "
                f"{keeper.step}."
            )
            self._step.shipped.load_state_dict(keeper.weights)
            self._step.average.restart()
        return {"score": health.score, "kept_step": keeper.step}

    def model(self, done: int, steps: int) -> Model:
        config, dossier = self._config, self._dossier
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
            gain_doubt=dossier.gain_doubt,
        )
        references = {name: each for name, each in dossier.references.items() if name in nets}
        return Model(card, nets, references, fingerprints={"training": dossier.fingerprints})

    def _chosen(self, done: int, steps: int) -> tuple[Generators, Choice | None]:
        """Return the newest weights, unless earlier ones were better; and their verdict."""
        nets, keeper, step = self.averaged(), self._keeper, done
        if keeper and keeper.step:
            health = keeper.health
            if keeper.passed_over:
                step = keeper.step
                _together(nets).load_state_dict(keeper.weights)
        elif done == steps:
            health = self.checkup.health(self.checkup.outputs(nets))
        else:
            return nets, None
        faults = [text for bit, text in enumerate(FAULTS) if health.faults >> bit & 1]
        faults += [_CONTRAST_IN_DOUBT] * int(self.contrast_in_doubt)
        return nets, Choice(step=step, score=health.score, faults=tuple(faults))


def _together(nets: Generators) -> nn.ModuleDict:
    return nn.ModuleDict({str(name): net for name, net in nets.items()})
