"""Deciding whether a run treats one domain's images as maps of classes."""

from collections.abc import Collection

import numpy as np

from ugac.data.dataset import Dataset, Palette
from ugac.data.label_maps import NEAR
from ugac.inference.model_file import Model
from ugac.methods import FOR_LABEL_MAPS
from ugac.training.config import RunConfig
from ugac.utils.errors import UgacError


def with_classes(
    dataset: Dataset, config: RunConfig, asked: Collection[str], initial: Model | None
) -> Dataset:
    """Give a domain of label maps its palette, if the run's method and generator can use it."""
    if config.method not in FOR_LABEL_MAPS or config.generator.kind != "local":
        return dataset
    palettes = _of_model(initial, dataset) if initial else dataset.palettes()
    if config.flip_views and "flip_views" in asked and any(palettes):
        raise UgacError("flip_views would average the classes of label maps. Leave it out.")
    return dataset.with_palettes(palettes)


def _of_model(model: Model, dataset: Dataset) -> tuple[Palette | None, Palette | None]:
    """Return the model's palettes, in whose order its generators know the classes."""
    known = model.card.a.palette, model.card.b.palette
    for name, side, own in zip("AB", (dataset.a, dataset.b), known, strict=True):
        if own is None:
            continue
        found, grey = side.palette("labels"), side.domain.channels == 1
        if found and not grey:
            gaps = np.abs(np.array(found)[:, None] - np.array(own)).sum(axis=2).min(axis=1)
            found = own if gaps.max() <= NEAR else found
        if found != own:
            raise UgacError(
                f"the --init model has other classes than the images of {name}. Check the order "
                "of the folders, or leave out --init."
            )
    return known
