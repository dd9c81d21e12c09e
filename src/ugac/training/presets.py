"""The presets, and how a method's defaults, a preset and overrides become a `RunConfig`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

import torch

from ugac.data.dataset import Dataset
from ugac.data.sampling import CROP_MULTIPLE, MIN_CROP
from ugac.methods import method_named
from ugac.methods.base import Method, Preset, Size
from ugac.training.config import (
    MAX_BATCH,
    NETWORKS,
    DataSettings,
    RunConfig,
    flatten,
    require_choice,
)
from ugac.utils.errors import UgacError

Flat = Mapping[str, Any]  # settings by dotted key


@dataclass(frozen=True)
class PresetSpec:
    settings: Flat  # override the method's defaults
    networks: Flat = field(default_factory=dict)  # replace those of a method without `own_networks`
    max_pool: int | None = None
    method: str = "ugac-plus"
    cpu_size: Size = "small"  # also on MPS, where steps run eagerly in float32
    epochs: int | None = None  # passes over the images; None leaves the length to the size


@dataclass(frozen=True)
class SizeSpec:
    max_crop: int
    epochs: int  # passes over the pixels
    min_steps: int
    max_steps: int
    widths: Mapping[str, int] = field(default_factory=dict)  # by the kind of network


PRESETS = {
    "scan": PresetSpec({"data.flip_vertical": True}),
    "photo": PresetSpec({"data.flip_vertical": False}),
    "paper": PresetSpec(
        {
            "data.batch": 4,
            "data.zoom": 0.0,
            "optimizer.rate": 2e-4,
            "optimizer.betas": (0.9, 0.99),
            "optimizer.muon_rate": 0.0,
            "optimizer.weight_decay": 0.0,
            "optimizer.warmup_steps": 0,
            "optimizer.schedule": "cosine",
            "optimizer.average_share": 0.0,
        },
        networks={
            "generator.kind": "cascade",
            "discriminator.kind": "patchgan",
            "discriminator.norm": "batch",
        },
        max_pool=20,
        method="ugac",
        cpu_size="full",
        epochs=1000,
    ),
}
SIZES = {
    "small": SizeSpec(
        max_crop=128,
        epochs=150,
        min_steps=4_000,
        max_steps=10_000,
        widths={"cascade": 8, "resnet": 16, "unit": 16, "patchgan": 16, "multiscale": 16},
    ),
    "full": SizeSpec(max_crop=256, epochs=400, min_steps=10_000, max_steps=200_000),
}
CPU_MINUTES = 15.0  # of a run that was given no length
_MAX_SLICE_GAP_RATIO = 1.5


def resolve_config(
    overrides: Flat, dataset: Dataset, device: torch.device, processes: int = 1
) -> RunConfig:
    """Lay the user's overrides over the preset, and that over the method's defaults.

    `steps` stays None where the user gave `minutes`; `train` then measures it.
    """
    colour = 3 in (dataset.a.domain.channels, dataset.b.domain.channels)
    preset_name = overrides.get("preset", "photo" if colour else "scan")
    preset = PRESETS[require_choice("preset", preset_name, PRESETS)]
    size_name = overrides.get("size", "full" if device.type == "cuda" else preset.cpu_size)
    size = SIZES[require_choice("size", size_name, SIZES)]
    method_name = overrides.get("method", preset.method)
    label_maps = bool(dataset.a.domain.palette or dataset.b.domain.palette)
    method = method_named(method_name, label_maps=label_maps)

    values = {
        "method": method_name,
        "preset": preset_name,
        "size": size_name,
        "data.crop": _crop(dataset, size.max_crop),
        "data.slices": _slices(dataset),
        "data.batch": DataSettings.model_fields["batch"].default,
        "discriminator.kind": "patchgan",
    }
    values |= _method_defaults(method, method_name, preset_name, size_name, dataset)
    values["data.batch"] = min(values["data.batch"] * processes, MAX_BATCH)
    values = _with_preset(values, preset, method)
    if not preset.networks:
        derived = _from_framing(values, method, dataset)
        # Settings for shrunken whole objects do not suit crops that the user chose.
        if "generator.shrink" not in derived or "data.crop" not in overrides:
            values |= derived
    values = _with_overrides(values, overrides)
    for network in NETWORKS:
        if width := size.widths.get(str(values[f"{network}.kind"])):
            values.setdefault(f"{network}.width", width)

    config = RunConfig.from_flat(values)
    if config.steps or config.minutes:
        return config
    if device.type != "cuda" and not preset.epochs:
        return config.model_copy(update={"minutes": CPU_MINUTES})
    return config.with_steps(_default_steps(dataset, config.data, preset, size))


def _method_defaults(
    method: type[Method], name: str, preset: Preset, size: Size, dataset: Dataset
) -> dict[str, Any]:
    values = flatten(method.defaults(preset, size))
    if dataset.pairs:
        with_pairs = method.defaults_with_pairs(preset)
        if with_pairs is None:
            raise UgacError(f"method {name} cannot use true pairs. Leave out --pairs.")
        values |= with_pairs
    same_channels = dataset.a.domain.channels == dataset.b.domain.channels
    if "identity_weight" in method.Loss.model_fields and not same_channels:
        values["loss.identity_weight"] = 0.0
    return values


def _with_preset(values: Flat, preset: PresetSpec, method: type[Method]) -> dict[str, Any]:
    values = {**values, **preset.settings}
    if preset.networks and not method.own_networks:
        values = {**_without(values, *NETWORKS), **preset.networks}
    if preset.max_pool is not None:
        values["pool"] = min(values.get("pool", preset.max_pool), preset.max_pool)
    return values


def _from_framing(values: Flat, method: type[Method], dataset: Dataset) -> dict[str, Any]:
    """Return the method's settings for this data. It may rule out flips, but not allow more."""
    derived = method.defaults_for_framing(dataset.framing, values["size"])
    return {key: value for key, value in derived.items() if values.get(key) is not False}


def _with_overrides(values: Flat, overrides: Flat) -> dict[str, Any]:
    for network in NETWORKS:  # another kind of network has other keys
        if overrides.get(f"{network}.kind") not in (None, values[f"{network}.kind"]):
            values = _without(values, network)
    return {**values, **overrides}


def _without(values: Flat, *sections: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key.partition(".")[0] not in sections}


def _crop(dataset: Dataset, max_crop: int) -> int:
    """Return the largest window that fits the typical image of both domains."""
    typical = min(
        median_low(min(image.shape[1:3]) for image in side.images)
        for side in (dataset.a, dataset.b)
    )
    return max(MIN_CROP, min(max_crop, typical) // CROP_MULTIPLE * CROP_MULTIPLE)


def _slices(dataset: Dataset) -> int:
    """Return three for volumes whose slices lie about equally far apart, and else one.

    Otherwise a discriminator would tell the domains by that, and have the generator blur or jitter.
    """
    gaps = dataset.a.slice_gap_mm, dataset.b.slice_gap_mm
    unlike = (
        gaps[0] and gaps[1] and max(gaps[0] / gaps[1], gaps[1] / gaps[0]) > _MAX_SLICE_GAP_RATIO
    )
    return 3 if dataset.a.domain.volumes and dataset.b.domain.volumes and not unlike else 1


def _default_steps(dataset: Dataset, data: DataSettings, preset: PresetSpec, size: SizeSpec) -> int:
    sides = [split.training for split in dataset.splits(data.held_out)]
    if preset.epochs:
        images = max(sum(len(part.slices) for part in side) for side in sides)
        return preset.epochs * math.ceil(images / data.batch)
    area = max(sum(len(z) * image.shape[1] * image.shape[2] for image, z in side) for side in sides)
    steps = round(size.epochs * area / data.crop**2 / data.batch, -2)
    return min(max(int(steps), size.min_steps), size.max_steps)
