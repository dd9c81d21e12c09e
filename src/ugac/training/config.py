"""Every setting of a run, and reading those that a user gives."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    SerializeAsAny,
    StrictBool,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from torch import Tensor

from ugac.data.augmentation import augment
from ugac.data.fitting import ReadSettings
from ugac.data.sampling import CROP_MULTIPLE, MIN_CROP
from ugac.io.yaml_file import read_yaml
from ugac.methods import method_named
from ugac.methods.base import Preset, Size
from ugac.nets import DiscriminatorSettings, GeneratorSettings
from ugac.nets.discriminators import PatchGANSettings
from ugac.training import migration
from ugac.training.optimizer import OptimizerSettings
from ugac.utils.errors import UgacError, listing
from ugac.utils.settings import Settings

MAX_BATCH = 1024
MAX_STEPS = 10**8
LENGTH_KEYS = {"steps", "minutes"}
NETWORKS = ("generator", "discriminator")  # the groups whose keys depend on their `kind`
_GROUPS = (*NETWORKS, "data", "loss", "optimizer", "runtime")
_WHERE_LISTED = "Any run's config.yaml lists the settings, as does docs/settings.md."


class DataSettings(ReadSettings):
    crop: int = Field(ge=MIN_CROP, le=2048, multiple_of=CROP_MULTIPLE)
    """The side of the training crops, in pixels."""
    batch: int = Field(4, ge=1, le=MAX_BATCH)
    """The crops of each domain in one step, over all processes."""
    zoom: float = Field(0.0, ge=0, le=1)
    """The largest random enlargement, where 0.1 is 10%."""
    flip_horizontal: bool = True
    """Whether to mirror crops from left to right at random."""
    flip_vertical: bool = True
    """Whether to mirror crops from top to bottom at random."""
    pair_warp: float = Field(0.0, ge=0, le=2)
    """How far `--pairs` are warped. 1 allows 14° of rotation, 10% of stretch and 5% of shift."""
    held_out: float = Field(0.05, ge=0, lt=0.5)
    """The share of each domain that is held out of training."""
    slices: Literal[1, 3] = 1
    """How many neighbouring slices of a volume the networks see."""

    def share(self, processes: int) -> int:
        """Return how many of a batch's windows each of so many processes takes."""
        return -(-self.batch // processes)

    def augment(self, images: Tensor) -> Tensor:
        return augment(images, self.zoom, self.flip_horizontal, self.flip_vertical)


class RuntimeSettings(Settings):
    """How the steps are carried out. Unlike the rest, these may change when a run resumes."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The floating-point type of the forward passes."""
    compile: Literal["auto"] | bool = "auto"
    """Whether to compile the networks with `torch.compile`."""
    capture: bool = True
    """Whether to run each step as a CUDA graph."""
    tensorboard: bool = False
    """Whether to copy the log to `tensorboard/` in the run folder."""
    checkpoint_seconds: NonNegativeFloat = 60.0
    """The time between checkpoints."""


class RunConfig(Settings):
    method: str
    """The method, as `--method`."""
    preset: Preset
    """The set of defaults, as `--preset`."""
    size: Size
    """The size of the networks, as `--size`."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed, as `--seed`."""
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """The run's length in steps. It counts if a file also gives `minutes`."""
    minutes: PositiveFloat | None = None
    """The run's length in minutes, from which `steps` is then measured."""
    swap: StrictBool = False
    """Whether the data's domain B is the model's domain A, as `--swap`."""
    init: str | None = None
    """The name of the model that `--init` gave. It is only a record."""
    data: DataSettings
    generator: GeneratorSettings
    discriminator: DiscriminatorSettings = PatchGANSettings()
    flip_views: bool = False
    """Whether the model averages its translation with that of the mirrored input."""
    pool: int = Field(20, ge=0, le=1000)
    """The past translations that are kept for each discriminator. `ugac-plus` keeps none."""
    loss: SerializeAsAny[Settings] = Field(default={}, validate_default=True)
    optimizer: OptimizerSettings = OptimizerSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @field_validator("loss", mode="before")
    @classmethod
    def _loss_of_the_method(cls, value: Any, info: ValidationInfo) -> Settings:
        return method_named(info.data.get("method")).Loss.model_validate(value)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """Build from dotted keys, naming each key that is unknown or has a bad value."""
        tree: dict[str, Any] = {}
        for key in sorted(values):  # a section sorts before its keys
            section, _, name = key.partition(".")
            if not name:
                tree[key] = values[key]
            elif isinstance(tree.setdefault(section, {}), dict):
                tree[section][name] = values[key]
            elif section in _GROUPS:
                raise UgacError(f"{section} is a group of settings. Set one, such as {key}.")
            else:
                raise UgacError(f"there is no setting {key}. {_WHERE_LISTED}")
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            problems = {_key(e["loc"]): _explain(e) for e in error.errors()}
            raise UgacError(listing(list(problems.values()))) from error

    def with_steps(self, steps: int) -> Self:
        return self.model_copy(update={"steps": steps})

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))

    def known_keys(self) -> set[str]:
        """Return the dotted keys that these settings have, unset ones included."""
        return set(_dotted(self.model_dump(mode="json")))


def flatten(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Turn sections into dotted keys. An empty value counts as not given."""
    return {key: value for key, value in _dotted(tree).items() if value is not None}


def _dotted(tree: Mapping[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        inner = value.items() if isinstance(value, Mapping) else None
        flat |= {str(key): value} if inner is None else {f"{key}.{k}": v for k, v in inner}
    return flat


def _key(location: tuple[int | str, ...]) -> str:
    if location[0] in NETWORKS:  # pydantic puts the network's kind second
        location = location[:1] + location[2:]
    return ".".join(map(str, location[:2]))


def _explain(error: Mapping[str, Any]) -> str:
    key = _key(error["loc"])
    if error["type"] == "extra_forbidden":
        owners = {name: f" for {name}.kind {error['loc'][-2:][0]}" for name in NETWORKS}
        owners["loss"] = " in this method"
        return f"there is no setting {key}{owners.get(error['loc'][0], '')}. {_WHERE_LISTED}"
    if error["type"] == "tuple_type":
        return f"{key} cannot be {error['input']!r}: write a list in brackets, such as [1,2]."
    if error["type"] == "union_tag_invalid":
        return f"{key}.kind cannot be {error['ctx']['tag']!r}: use {error['ctx']['expected_tags']}."
    return f"{key} cannot be {error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}."


def read_settings(path: Path) -> dict[str, Any]:
    """Return a YAML file's settings under dotted keys."""
    tree = read_yaml(path)
    if not isinstance(tree, dict | None):
        raise UgacError(f"{path}: holds no settings. Write one 'key: value' on each line.")
    return flatten(
        migration.config_from_1(tree) if tree and migration.is_config_1(tree) else tree or {}
    )


def reading_settings(overrides: Mapping[str, Any]) -> ReadSettings:
    """Return the settings that are needed before the data is read."""
    keys = {name: f"data.{name}" for name in ReadSettings.model_fields}
    try:
        return ReadSettings(**{name: overrides.get(key) for name, key in keys.items()})
    except ValidationError as error:
        problems = [_explain({**e, "loc": ("data", *e["loc"])}) for e in error.errors()]
        raise UgacError(listing(problems)) from error


def merge_settings(
    file: Path | None, settings: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge the three sources; each overrides those before it."""
    overrides = read_settings(file) if file else {}
    direct = flatten(settings) | flatten(options)
    if direct.keys() >= LENGTH_KEYS:
        raise UgacError("steps and minutes both set the run's length. Give one of them.")
    spelled_out = any(key.startswith("generator.") for key in overrides)
    for key in ("method", "preset", "size"):
        if spelled_out and key in overrides and direct.get(key, overrides[key]) != overrides[key]:
            raise UgacError(
                f"{file}: spells out the settings of {key} {overrides[key]}, which would override "
                f"those of {direct[key]}. Leave out --config, or keep only your own keys in it."
            )
    if direct.keys() & LENGTH_KEYS:
        overrides = {key: value for key, value in overrides.items() if key not in LENGTH_KEYS}
    return overrides | direct


def require_choice(key: str, value: object, choices: Collection[str]) -> str:
    """Check a setting that is needed before a `RunConfig` can be built."""
    if not isinstance(value, str) or value not in choices:
        raise UgacError(f"{key} cannot be {value!r}: use {', '.join(choices)}.")
    return value


def changed_settings(
    before: Mapping[str, Any], now: Mapping[str, Any], keys: Iterable[str]
) -> dict[str, str]:
    """Describe, by key, each change that keeps a run from resuming."""
    return {
        key: f"{key} was {before.get(key, 'not set')}, not {now.get(key, 'unset')}"
        for key in sorted(keys)
        if before.get(key) != now.get(key) and not key.startswith("runtime.")
    }
