"""`--init`: starting a run from a model's generators."""

from typing import Any

from ugac.data.dataset import Dataset
from ugac.inference.model_file import Model, model_name
from ugac.methods import METHODS
from ugac.methods.base import Method
from ugac.training.config import flatten
from ugac.utils.errors import UgacError

_IMPORTED = {"method": "cyclegan", "size": "full"}  # which has its authors' learning rate


def with_settings_of(model: Model | None, overrides: dict[str, Any]) -> dict[str, Any]:
    """Lay the user's settings over those under which a run builds the model's generators."""
    if model is None:
        if "init" in overrides:
            raise UgacError(
                f"the setting init only records that a run started from {overrides['init']}. "
                "Give that model as --init, or remove the setting."
            )
        return overrides
    card = model.card.model_dump(mode="json")
    settings = {"method": card["method"], "generator": card["generator"]}
    settings |= {"data.slices": card["slices"], "swap": card["swapped"] or None}
    if card["method"] not in METHODS:
        settings |= _IMPORTED
        if (stride := model.generators["a_to_b"].stride) == model.generators["a_to_b"].min_side:
            settings["data.crop"] = stride  # the U-Net halves its input down to one pixel
    return flatten(settings) | overrides | {"init": model_name(model)}


def require_same_channels(model: Model, dataset: Dataset) -> None:
    own = model.card.a.channels, model.card.b.channels
    given = dataset.a.domain.channels, dataset.b.domain.channels
    if own != given:
        raise UgacError(
            f"the --init model translates {own[0]} channel(s) to {own[1]}, but these images have "
            f"{given[0]} and {given[1]}. Check the order of the folders, or leave out --init."
        )


def load_generators(method: Method, model: Model) -> None:
    """Copy the weights of each direction that both have."""
    for direction, generator in method.translators().items():
        try:
            if direction in model.generators:
                generator.load_state_dict(model.generators[direction].state_dict())
        except RuntimeError as error:
            raise UgacError(
                "the --init model's generators do not fit these settings. Leave out --method, "
                "and any setting of generator or data.slices."
            ) from error
