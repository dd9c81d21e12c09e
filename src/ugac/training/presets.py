"""Filling in the settings that the user left open, from the data and the device."""

from collections.abc import Mapping
from statistics import median_low
from typing import Any

import torch

from ugac.data.dataset import Dataset
from ugac.methods import method_named
from ugac.methods.base import Method, NetworkSpec, Preset
from ugac.nets.generator import Slab
from ugac.training.config import CROP_MULTIPLE, MAX_BATCH, MIN_CROP, NETWORKS, RunConfig, flatten
from ugac.utils.errors import UgacError

_PAPER_EPOCHS = 1000
_PAPER_POOL = 20
_SAME_SLICE_GAP = 1.5
_SMALL_WIDTHS = {"cascade": 8, "resnet": 16, "unit": 16, "patchgan": 16, "multiscale": 16}
# By size: passes over the data, and the fewest and most steps that those may come to.
_LENGTHS = {"small": (150, 4_000, 10_000), "full": (400, 10_000, 200_000)}


def resolve_config(
    overrides: Mapping[str, Any], dataset: Dataset, device: torch.device, processes: int = 1
) -> RunConfig:
    """Lay the user's settings over the preset's, and those over the method's."""
    channels = dataset.a.domain.channels, dataset.b.domain.channels
    preset = overrides.get("preset", "photo" if 3 in channels else "scan")
    size = overrides.get("size", "small" if device.type == "cpu" and preset != "paper" else "full")
    name = overrides.get("method", "ugac" if preset == "paper" else "ugac-plus")
    method = method_named(name)
    with_pairs = method.defaults_with_pairs(preset) if dataset.pairs else {}
    if with_pairs is None:
        raise UgacError(f"method {name} cannot use true pairs. Leave out --pairs.")

    values = {"method": name, "preset": preset, "size": size, "steps": 1}
    values["data.crop"] = _crop(dataset, 128 if size == "small" else 256)
    values["data.slices"] = _slices(dataset)
    values |= flatten(method.defaults(preset, size)) | with_pairs
    if "identity_weight" in method.Loss.model_fields and len(set(channels)) > 1:
        values["loss.identity_weight"] = 0.0
    values.setdefault("discriminator.kind", "patchgan")
    for layer in (_preset(preset, method, values), overrides):
        for network in NETWORKS:  # another kind of network has other keys
            if layer.get(f"{network}.kind") not in (None, values[f"{network}.kind"]):
                values = {k: v for k, v in values.items() if not k.startswith(f"{network}.")}
        values |= layer
    for network in NETWORKS:
        if size == "small" and (width := _SMALL_WIDTHS.get(str(values[f"{network}.kind"]))):
            values.setdefault(f"{network}.width", width)
    if "data.batch" not in overrides and preset != "paper":
        values["data.batch"] = min(values.get("data.batch", 4) * processes, MAX_BATCH)
    config = RunConfig.from_flat(values)
    if "steps" in overrides:
        return config
    return config.model_copy(update={"steps": _steps(config, dataset)})


def build_method(config: RunConfig, dataset: Dataset, processes: int = 1) -> Method:
    """Build the method's networks, or say why these settings do not suit it."""
    a, b = (Slab(side.domain.channels, config.data.slices) for side in (dataset.a, dataset.b))
    calibrated = dataset.a.domain.quantitative, dataset.b.domain.quantitative
    networks, data = (config.generator, config.discriminator), config.data
    return method_named(config.method)(
        NetworkSpec(a, b, *networks, data.crop, data.share(processes), calibrated), config.loss
    )


def _preset(preset: Preset, method: type[Method], defaults: Mapping[str, Any]) -> dict[str, Any]:
    if preset != "paper":
        return {"data.flip_vertical": preset == "scan"}
    networks = {
        "generator.kind": "cascade",
        "discriminator.width": 64 if defaults["size"] == "full" else _SMALL_WIDTHS["patchgan"],
        "discriminator.norm": "batch",
        "discriminator.antialiased": False,
        "discriminator.init": "uniform",
    }
    return ({} if method.own_networks else networks) | {
        "data.batch": 4,
        "data.zoom": 0.0,
        "contrast": "free",
        "keep_best": False,
        "pool": min(defaults.get("pool", _PAPER_POOL), _PAPER_POOL),
        "optimizer.rate": 2e-4,
        "optimizer.betas": (0.9, 0.99),
        "optimizer.muon_rate": 0.0,
        "optimizer.weight_decay": 0.0,
        "optimizer.warmup_steps": 0,
        "optimizer.schedule": "cosine",
        "optimizer.average_share": 0.0,
    }


def _crop(dataset: Dataset, most: int) -> int:
    """Return the largest window that fits the typical image of both domains."""
    typical = min(
        median_low(min(image.shape[1:3]) for image in side.images)
        for side in (dataset.a, dataset.b)
    )
    return max(MIN_CROP, min(most, typical) // CROP_MULTIPLE * CROP_MULTIPLE)


def _slices(dataset: Dataset) -> int:
    """Return three for volumes whose slices lie about equally far apart, and else one.

    Otherwise a discriminator would tell the domains by that, and have the generator blur or jitter.
    """
    gaps = dataset.a.slice_gap_mm, dataset.b.slice_gap_mm
    unlike = gaps[0] and gaps[1] and max(gaps[0] / gaps[1], gaps[1] / gaps[0]) > _SAME_SLICE_GAP
    return 3 if dataset.a.domain.volumes and dataset.b.domain.volumes and not unlike else 1


def _steps(config: RunConfig, dataset: Dataset) -> int:
    sides = [split.training for split in dataset.splits(config.data.held_out)]
    if config.preset == "paper":
        count = max(sum(len(part.slices) for part in side) for side in sides)
        return _PAPER_EPOCHS * -(-count // config.data.batch)
    area = max(sum(len(z) * image.shape[1] * image.shape[2] for image, z in side) for side in sides)
    epochs, fewest, most = _LENGTHS[config.size]
    steps = round(epochs * area / config.data.crop**2 / config.data.batch, -2)
    return min(max(int(steps), fewest), most)
