"""Reading run folders of earlier formats. No other code knows them.

In format 1, `ugac-plus` trained on a round trip. Such a run goes on from its networks' weights,
with the present losses.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

_REMOVED = "turned_view", "dither", "gain_doubt", "contrast", "trial_steps", "keep_best"
# What the present `ugac-plus` has, and a checkpoint of format 1 lacks.
_PREPARED = (
    "method.domains.",
    "method.same_contrast",
    "method.by_structure",
    "method.mapping_in_doubt",
    "method.samples_texture",
)
_ADDED = (*_PREPARED, "log.")


def is_config_1(config: Mapping[str, Any]) -> bool:
    """Tell a run's `config.yaml`, which states no version, by the keys that it always had."""
    return "turned_view" in config and "loss" in config and "method" in config


def config_from_1(config: Mapping[str, Any]) -> dict[str, Any]:
    migrated = {key: value for key, value in config.items() if key not in _REMOVED}
    migrated["flip_views"] = config.get("turned_view", False)
    if config["method"] == "ugac-plus":
        migrated["loss"] = {}
    return migrated


def record_from_1(record: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate `run.json`."""
    config = config_from_1(record["config"])
    gone = _REMOVED if config["loss"] else (*_REMOVED, "loss")
    asked = [key for key in record["asked"] if key.partition(".")[0] not in gone]
    return {**record, "asked": asked, "config": config}


def checkpoint_from_1(
    stored: Mapping[str, Tensor], state: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], bool]:
    """Return the tensors that `state` still has, and whether the method is prepared in them."""
    fresh = {name: tensor for name, tensor in state.items() if name.startswith(_ADDED)}
    kept = {name: tensor for name, tensor in stored.items() if name in state}
    return fresh | kept, not any(name.startswith(_PREPARED) for name in state)


def with_texture_flag(
    stored: Mapping[str, Tensor], state: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Let a run of `ugac-plus` whose checkpoint lacks that flag go on without sampling texture."""
    return {name: t for name, t in state.items() if name == "method.samples_texture"} | {**stored}
