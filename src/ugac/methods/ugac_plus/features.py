"""Describing each cell of a photo, for the teacher of label maps to classify."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.framing import shrink
from ugac.methods.ugac_plus.matching import edge_features
from ugac.nets.dinov2 import DINOV2_SMALL, Dinov2
from ugac.utils import extras
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

NO_BACKBONE = "none"
_OFFICIAL = "facebook/dinov2-"
_COMPONENTS = 64
_SAMPLE = 2**14  # cells that the components are fitted to
_IMAGE_MEAN_SHARE = 0.5  # is removed, since it tells more of light and style than of classes
_RANDOM_FEATURES = 256


def load_backbone(name: str, display: Display) -> Dinov2 | None:
    """Training does without the default backbone if it must, but not without a chosen one."""
    if name == NO_BACKBONE:
        return None
    if not (Path(name).is_dir() or name.startswith(_OFFICIAL)):  # a typo fetches no stranger's
        raise UgacError(
            f"loss.backbone: {name} is no folder. Name one, a repository such as {DINOV2_SMALL}, "
            f"or {NO_BACKBONE}."
        )
    if name != DINOV2_SMALL:
        extras.require("photos", "loss.backbone")
    if not extras.installed("photos"):
        cause = f"they need an extra. Run: {extras.install_command('photos')}"
    else:
        try:
            return Dinov2(name, display)
        except OSError as error:
            if name != DINOV2_SMALL:
                raise UgacError(
                    f"loss.backbone: {name} holds no DINOv2 model, or cannot be reached. Name a "
                    "folder with its config.json and model.safetensors."
                ) from error
        cause = (
            f"{name} is neither cached nor reachable at Hugging Face. Connect once, or copy its "
            "files into a folder and --set loss.backbone=FOLDER."
        )
    display.warn(f"Training without pretrained features, which gives worse labels: {cause}")
    return None


def pretrained_features(backbone: Dinov2, photos: Tensor, cells: int) -> Tensor:
    """Map N×C×H×W grey or RGB photos to N×width×cells×cells."""
    tokens = backbone(photos, cells * backbone.patch_side)[:, 1:]
    return tokens.mT.unflatten(2, (cells, cells))


def plain_features(photos: Tensor, cells: int) -> Tensor:
    """Describe cells by random functions of their colour and edges, at three scales."""
    scales = [shrink(photos, factor * cells) for factor in (8, 4, 2)]
    maps = torch.cat([shrink(photos, cells), *(shrink(edge_features(x), cells) for x in scales)], 1)
    deviation, mean = torch.std_mean(maps, (0, 2, 3), keepdim=True)
    filters = torch.randn(_RANDOM_FEATURES, maps.shape[1], 1, 1).to(maps) / maps.shape[1] ** 0.5
    return F.conv2d((maps - mean) / (deviation + 1e-6), filters).relu()


def principal_components(features: Tensor) -> Tensor:
    """Reduce N×width×H×W features, and whiten them halfway, so that strong ones still lead."""
    rows = features.permute(0, 2, 3, 1)
    rows = rows - rows.mean((0, 1, 2))
    rows = rows.sub_(_IMAGE_MEAN_SHARE * rows.mean((1, 2), keepdim=True)).flatten(0, 2)
    sample = rows[torch.randperm(len(rows))[:_SAMPLE]]
    variances, axes = torch.linalg.eigh(sample.T.cov().cpu().double())
    basis = (axes / variances.clamp_min(1e-6) ** 0.25)[:, -_COMPONENTS:]
    reduced = rows @ basis.to(rows)
    reduced = reduced / (reduced.std() + 1e-6)
    return reduced.unflatten(0, (-1, *features.shape[2:])).permute(0, 3, 1, 2)
