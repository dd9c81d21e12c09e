"""`ugac-plus` between photos and label maps, whose colours are classes and not brightness.

1. `labelling` tells the classes of some photos coarsely, from frozen pretrained features.
2. The classifier learns from that, so that the model needs no pretrained network itself.
3. The painter learns to restore photos from the classifier's maps of them, and to pass a
   discriminator with what it makes of real label maps.
"""

from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.data.augmentation import (
    corrupt,
    jitter_gain,
    mirror,
    per_image,
    places,
    random_windows,
    sample_at,
)
from ugac.data.framing import Framing, shrink
from ugac.data.sampling import CROP_MULTIPLE, MIN_CROP
from ugac.methods.base import Batch, Method, NetworkSpec, Preparation, Preset, Size, Tensors
from ugac.methods.ugac_plus.features import (
    load_backbone,
    plain_features,
    pretrained_features,
    principal_components,
)
from ugac.methods.ugac_plus.labelling import FITS, MAX_STEPS, Cells, label_cells
from ugac.methods.ugac_plus.method import UgacPlus, UgacPlusLoss
from ugac.nets.local import Classifier, Painter

_TAUGHT_PIXELS = 384 * 256**2  # of the photos that the teacher labels
_VIEWS = 32, 384  # the fewest and the most of those
_PAIRED_VIEWS = 128
_MAX_CELLS = 20  # across a view
_EDGE_SIDE = 64  # of the views whose edges are compared
_PRIOR_JITTER = 0.6
_TEXTURE_WEIGHT = 8.0
_TEXTURE_FILTERS = 24
_NETWORKS = {"small": ((32, 48, 64), (1, 1, 1)), "full": ((64, 128, 192), (1, 2, 3))}


class UgacPlusForLabels(Method):
    Loss = UgacPlusLoss
    heads = True
    reads_views = True

    def __init__(self, spec: NetworkSpec, loss: UgacPlusLoss) -> None:
        nn.Module.__init__(self)
        self.loss, self.spec, self.replayed = loss, spec, {}
        self._photo, self._label = "ab" if spec.b.palette else "ba"
        photos, labels = (spec.a, spec.b) if spec.b.palette else (spec.b, spec.a)
        self.generators = nn.ModuleDict(
            {
                "a_to_b": spec.generator.build(spec.a, spec.b, heads=True),
                "b_to_a": spec.generator.build(spec.b, spec.a, heads=True),
            }
        )
        self.discriminators = nn.ModuleDict(
            {self._photo: spec.discriminator.build(photos, spec.crop)}
        )
        side, classes = max(spec.framing.side, spec.crop), len(labels.palette)
        self._cells = min(side // 4, _MAX_CELLS)
        count = min(max(_TAUGHT_PIXELS // side**2, _VIEWS[0]), _VIEWS[1])
        # The photos, at the half size that the classifier reads, and the teacher's answers.
        self.photos = nn.Buffer(
            torch.zeros(count, photos.channels, side // 2, side // 2, dtype=torch.uint8)
        )
        self.taught = nn.Buffer(torch.full((count, classes, self._cells, self._cells), 1 / classes))
        self.shares = nn.Buffer(torch.full((classes,), 1 / classes))  # in the real label maps

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return UgacPlus.defaults(preset, size) | {
            "flip_views": False,
            "discriminator": {
                "width": 16 if size == "small" else 48,
                "init": "kaiming",
                "norm": "none",
            },
            "loss": {"adversarial_weight": 0.4, "back_translation_weight": 10.0},
        }

    @staticmethod
    def defaults_for_framing(framing: Framing, size: Size) -> dict[str, Any]:
        widths, blocks = _NETWORKS[size]
        return UgacPlus.defaults_for_framing(framing, size) | {
            "generator.widths": widths,
            "generator.blocks": blocks,
            "data.crop": min(128 if size == "small" else 256, framing.side),
        }

    @staticmethod
    def defaults_with_pairs(preset: Preset) -> dict[str, Any]:
        return {"data.pair_warp": 0.3, "loss.pair_weight": 3.0}

    @property
    def _classifier(self) -> Classifier:
        return cast(Classifier, self.generators[f"{self._photo}_to_{self._label}"])

    @property
    def _painter(self) -> Painter:
        return cast(Painter, self.generators[f"{self._label}_to_{self._photo}"])

    def prepare(self, given: Preparation) -> None:
        device, cells = self.shares.device, self._cells
        count = min(max(given.steps, _VIEWS[0]), len(self.photos))
        photos = given.sample(self._photo, count, partial(torch.Tensor.to, device=device))
        maps = given.sample(self._label, count, self._coarse_classes)
        labels = Cells.of(shrink(maps, cells), maps)
        self.shares.copy_(maps.mean((0, 2, 3)))

        shown, truth = [photos], None
        if "pairs" in given.samplers:
            both = given.sample("pairs", _PAIRED_VIEWS, lambda views: views.to(device))
            a, b = both.tensor_split([self.spec.a.channels], 1)
            paired_photos, paired_maps = self._photos_first(a, b)
            shown.append(paired_photos)
            truth = shrink(torch.cat([*map(self._coarse_classes, paired_maps.split(8))]), cells)
        features = principal_components(self._describe(torch.cat(shown), given))
        features, paired = features.tensor_split([len(photos)])

        steps = min(given.steps, MAX_STEPS)
        with given.display.bar("Assigning classes", FITS * steps) as advance:
            given.display.milestone("Assigning classes to the photos.")
            pairs = None if truth is None else (paired, truth)
            described = Cells.of(features, shrink(photos, _EDGE_SIDE))
            taught = label_cells(described, labels, pairs, steps, advance)
        slots = torch.arange(len(self.photos)) % len(photos)
        self.taught.copy_(taught[slots])
        self.photos.copy_((255 * F.avg_pool2d(photos, 2).clamp(0, 1)).round().byte()[slots])

    def _coarse_classes(self, maps: Tensor) -> Tensor:
        return shrink(self._painter.classes(maps.to(self.shares.device)), _EDGE_SIDE)

    def _describe(self, photos: Tensor, given: Preparation) -> Tensor:
        backbone = load_backbone(self.loss.backbone, given.display)
        if backbone is None:
            return plain_features(photos, self._cells)
        backbone.to(photos.device)
        given.display.milestone(f"Describing the photos with {self.loss.backbone}.")
        features = []
        with given.display.bar("Describing the photos", len(photos)) as advance:
            for photo in photos.split(1):
                features.append(pretrained_features(backbone, photo, self._cells))
                advance()
        return torch.cat(features)

    def _photos_first(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return (a, b) if self._photo == "a" else (b, a)

    def generate(self, batch: Batch) -> Tensors:
        half = max(len(batch.a) // 2, 1)
        # The painter works at twice the classifier's resolution, and so costs more.
        side = max(3 * self.spec.crop // 4 // CROP_MULTIPLE * CROP_MULTIPLE, MIN_CROP)
        photos, maps = (
            random_windows([views[:half]], side)[0]
            for views in self._photos_first(batch.a, batch.b)
        )
        return {"real": photos, "fake": self._painter(maps).mean}

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        loss, classifier, real = self.loss, self._classifier, out["real"]
        photos, taught = self._taught_windows(2 * len(batch.a))
        logits = classifier.logits(self._damaged(photos))
        with torch.no_grad():
            # At random priors, so that the painter also meets classes that are seldom chosen.
            shifts = torch.randn(len(real), 1, 1, len(self.shares), device=real.device)
            maps = classifier(real, _PRIOR_JITTER * shifts).mean
            chosen = per_image(maps) < loss.corrupted_share / 2
            maps = torch.where(chosen, corrupt(maps, free_gain=False), maps)
        painted = self._painter(maps)
        judged = self.discriminator(self._photo).loss(out["fake"], 1)
        terms = {
            "teacher": loss.teacher_weight * F.cross_entropy(logits, taught),
            "class_shares": classifier.share_loss(logits, self.shares),
            "back_translation": loss.back_translation_weight * painted.loss(real, balanced=True),
            "texture": _TEXTURE_WEIGHT * texture_distance(painted.mean, real),
            "adversarial": loss.adversarial_weight * judged,
        }
        if batch.pairs is not None:
            both = [views[: len(real)] for views in self._photos_first(*batch.pairs)]
            photos, maps = random_windows(both, self.spec.crop)
            logits = classifier.logits(self._damaged(F.avg_pool2d(photos, 2)))
            truth = F.avg_pool2d(self._painter.classes(maps), 2)
            terms["pairs"] = loss.pair_weight * F.cross_entropy(logits, truth)
        return terms

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        own = self.discriminator(self._photo).discriminator_loss(out["real"], out["fake"])
        return {f"discriminator_{self._photo}": own}

    def _taught_windows(self, count: int) -> list[Tensor]:
        """Return half-size windows of the stored photos, and their classes' probabilities."""
        drawn = torch.randint(len(self.photos), (count,), device=self.photos.device)
        photos, framing = self.photos.index_select(0, drawn) / 255, self.spec.framing
        photos, where = random_windows([photos, places(photos)], self.spec.crop // 2)
        logits = sample_at((self.taught.index_select(0, drawn) + 1e-6).log(), where, "bilinear")
        both = torch.cat([photos, logits.softmax(1)], 1)
        both = mirror(both, framing.flip_horizontal, framing.flip_vertical)
        return list(both.tensor_split([photos.shape[1]], 1))

    def _damaged(self, photos: Tensor) -> Tensor:
        photos = jitter_gain(photos, self.loss.gain_jitter)
        # Halving the size would have halved the noise.
        damaged = photos.lerp(corrupt(photos), 0.5)
        photos = torch.where(per_image(photos) < self.loss.corrupted_share, damaged, photos)
        return photos.contiguous(memory_format=torch.channels_last)


def texture_distance(made: Tensor, real: Tensor) -> Tensor:
    """Return the sliced Wasserstein distance between grey patches' detail, at four scales.

    Regression blurs what a label map does not tell. This restores it sooner than a discriminator.
    """
    grey, distances = torch.cat([made, real]).float().mean(1, keepdim=True), []
    for cell, stride in (1, 3), (2, 2), (4, 1), (8, 1):
        filters = torch.randn(_TEXTURE_FILTERS, 1, 5, 5, device=grey.device)
        filters = F.normalize(filters - filters.mean((2, 3), keepdim=True), dim=(2, 3))
        pooled = F.avg_pool2d(grey, cell)
        responses = F.conv2d(pooled, filters, stride=stride, padding=int(pooled.shape[-1] < 5))
        first, second = (x.flatten(1).sort().values for x in responses.transpose(0, 1).chunk(2, 1))
        distances.append((first - second.detach()).float().abs().mean())
    return torch.stack(distances).sum()
