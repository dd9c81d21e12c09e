"""The settings of each method in a benchmark."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ugac.data.dataset import Dataset
from ugac.errors import UgacError
from ugac.methods import method_named
from ugac.training.config import NETWORKS, RunConfig
from ugac.training.planning import build_method, plan

_KINDS = [f"{network}.kind" for network in NETWORKS]


@dataclass(frozen=True)
class Entry:
    """A method, what the user set for it, and the settings that follow."""

    method: str
    asked: dict[str, Any]
    config: RunConfig

    def open_weights(self) -> dict[str, float]:
        """Return the loss weights that a search may move: those that the user left alone."""
        names = [n for n in method_named(self.method).searched if f"loss.{n}" not in self.asked]
        return {name: getattr(self.config.loss, name) for name in names}


def plan_entries(
    methods: Sequence[str], asked: Mapping[str, Any], dataset: Dataset, device: torch.device
) -> list[Entry]:
    """Check every method's settings before the first one trains.

    A plain key goes to each method that has it, and `METHOD:KEY` to that method alone.
    """
    for key in asked:
        if ":" in key and key.partition(":")[0] not in methods:
            raise UgacError(f"{key}: names no method of this benchmark. Check its spelling.")
        if key.rpartition(":")[2] in ("method", "seed", "swap"):
            raise UgacError(
                f"{key} cannot be set in a benchmark. Use --methods, --seeds or --swap."
            )
    general = {key: value for key, value in asked.items() if ":" not in key}
    entries: list[Entry] = []
    used: set[str] = set()
    for name in methods:
        own = {k.removeprefix(f"{name}:"): v for k, v in asked.items() if k.startswith(f"{name}:")}
        own["method"] = name
        # These decide which other keys there are.
        kinds = [] if method_named(name).own_networks else _KINDS
        frame = {key: general[key] for key in ("preset", "size", *kinds) if key in general}
        known = plan(frame | own, dataset, device).known_keys() - {*_KINDS} | {*frame}
        values = {key: value for key, value in general.items() if key in known} | own
        used |= general.keys() & known
        for length, other in (("steps", "minutes"), ("minutes", "steps")):
            if length in own and other not in own:
                values.pop(other, None)
        config = plan(values, dataset, device)
        with torch.device("meta"):
            build_method(config, dataset)
        entries.append(Entry(name, values, config))
    if unused := sorted(general.keys() - used):
        raise UgacError(
            f"none of these methods takes the setting {unused[0]}. docs/settings.md lists them."
        )
    return entries
