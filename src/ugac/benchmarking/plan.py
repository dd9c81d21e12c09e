"""Each method's settings in a benchmark, and the manifest `study.json` that records them.

A run refuses other settings by itself, but only when its turn comes, perhaps hours later.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ugac.data.dataset import Dataset
from ugac.io.outputs import write_bytes
from ugac.io.yaml_file import read_yaml
from ugac.methods import method_named
from ugac.training.config import NETWORKS, RunConfig, changed_settings
from ugac.training.presets import resolve_config
from ugac.training.trainer import build_method
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

_KINDS = [f"{network}.kind" for network in NETWORKS]
RUNS, SEARCHES = "runs", "search"


@dataclass(frozen=True)
class MethodPlan:
    """A method, what the user set for it, and the settings that follow."""

    name: str  # of the method, or of a variant of it
    overrides: dict[str, Any]
    config: RunConfig

    def open_weights(self) -> dict[str, float]:
        """Return the loss weights that a search may move: those that the user left alone."""
        searched = method_named(self.config.method).searched
        names = [name for name in searched if f"loss.{name}" not in self.overrides]
        return {name: getattr(self.config.loss, name) for name in names}


def method_of(name: str) -> str:
    """Return the method of a name such as `ugac`, or of its variant `ugac@wide`."""
    method, variant, label = name.partition("@")
    method_named(method)
    if variant and not re.fullmatch(r"[a-z0-9-]{1,32}", label):  # it names a folder
        raise UgacError(
            f"{name!r} cannot name a variant. After the @, write up to 32 lower-case letters, "
            "digits and hyphens."
        )
    return method


def plan_methods(
    methods: Sequence[str], overrides: Mapping[str, Any], dataset: Dataset, device: torch.device
) -> list[MethodPlan]:
    """Check every method's settings before the first one trains.

    A plain key goes to each method that has it, and `NAME:KEY` to that method or variant alone.
    """
    for key in overrides:
        if ":" in key and key.partition(":")[0] not in methods:
            raise UgacError(f"{key}: names no method of this benchmark. Check its spelling.")
        if key.rpartition(":")[2] in ("method", "seed", "swap"):
            raise UgacError(
                f"{key} cannot be set in a benchmark. Use --methods, --seeds or --swap."
            )
    general = {key: value for key, value in overrides.items() if ":" not in key}
    plans: list[MethodPlan] = []
    used: set[str] = set()
    for name in methods:
        own = {
            k.removeprefix(f"{name}:"): v for k, v in overrides.items() if k.startswith(f"{name}:")
        }
        own["method"] = method_of(name)
        # These decide which other keys there are.
        kinds = [] if method_named(own["method"]).own_networks else _KINDS
        frame = {key: general[key] for key in ("preset", "size", *kinds) if key in general}
        known = resolve_config(frame | own, dataset, device).known_keys() - {*_KINDS} | {*frame}
        values = {key: value for key, value in general.items() if key in known} | own
        used |= general.keys() & known
        for length, other in (("steps", "minutes"), ("minutes", "steps")):
            if length in own and other not in own:
                values.pop(other, None)
        config = resolve_config(values, dataset, device)
        with torch.device("meta"):
            build_method(config, dataset)
        plans.append(MethodPlan(name, values, config))
    if unused := sorted(general.keys() - used):
        raise UgacError(
            f"none of these methods takes the setting {unused[0]}. docs/settings.md lists them."
        )
    return plans


def update_manifest(
    folder: Path, plans: Sequence[MethodPlan], options: Mapping[str, Any], display: Display
) -> None:
    """Record these methods, unless one has runs here that were made differently."""
    path = folder / "study.json"
    recorded = read_yaml(path) if path.exists() else {}
    started = {
        method: settings
        for method, settings in (recorded if isinstance(recorded, dict) else {}).items()
        if (folder / RUNS / method).exists() or (folder / SEARCHES / method).exists()
    }
    now = {plan.name: _recorded_settings(plan, options) for plan in plans}
    for method in now.keys() & started.keys():
        before = started[method]
        if changes := changed_settings(before, now[method], {*before, *now[method]}):
            raise UgacError(
                f"{folder}: holds {method} runs made with other settings: "
                f"{'; '.join(changes.values())}. Repeat that command, or choose another --out."
            )
    if others := sorted(started.keys() - now.keys()):
        display.say(
            f"The runs of {', '.join(others)} are kept, but are only reported if --methods names "
            "them."
        )
    write_bytes(path, json.dumps(started | now, indent=1).encode())


def _recorded_settings(plan: MethodPlan, options: Mapping[str, Any]) -> dict[str, Any]:
    flat = plan.config.flat()
    settings = {key: flat[key] for key in plan.overrides if not key.startswith("runtime.")}
    settings |= {key: value for key, value in options.items() if value}
    if not any(plan.open_weights().values()):
        settings.pop("search", None)
    return settings
