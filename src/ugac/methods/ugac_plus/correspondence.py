"""The first stage: finding out, without a network, what each domain's content is in the other.

Losses on realism and on the round trip cannot tell that: a copy closes the round trip, and a
reversed contrast can look as real as the right one. It is one of four mappings.

- `same`: the domains differ in nothing that their coarse views show, as in denoising.
- `structure`: edges and place tell the content, as in anatomy. Patches are matched by those alone.
- `kept` and `reversed`: they do not, as in most textures, so brightness has to. Patches are matched
  by it, in the same or the opposite order.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.foreground import outlines
from ugac.data.framing import Framing
from ugac.methods.ugac_plus.matching import edge_features, match_patches, place_features

Mapping = Literal["same", "structure", "kept", "reversed"]
Both = tuple[Tensor, Tensor]  # of A and of B

_PATCH_SIDES = 8, 16
_PLACE_WEIGHTS = 0.6, 2.0  # without and with brightness among the features
_PROBED = 32  # views that are matched twice, to see whether the matches repeat
_MIN_REPEATABILITY = 0.3
_LAYERS = 4
_MIN_LAYER_REPEATABILITY = 0.15
_MIN_SAME_SUPPORT = 0.05
_MAX_SAME_DISTANCE = 0.25  # in standard deviations
_MAX_SAME_RATIO = 3.0  # to the distance between random halves of one domain
_HALVINGS = 5
_PROJECTIONS = 32
_QUANTILES = 64
_MAX_COMPARED_PIXELS = 2**15
_BLOCK = 8
_EMPTY_SHARE = 0.01
_MIN_LEAD = 0.1
_FLAT_VARIANCE = 1e-3  # of that between blocks
_MIN_FLAT_SHARE = 0.15
_DETAIL_SIDE = 7
_MAX_TEXTURE_RATIO = 3.0  # T1 and T2 stay below 1.4, and MRI and CT have 8


class Coarse(NamedTuple):
    """A domain's coarse views, and where each has content."""

    images: Tensor
    masks: Tensor

    @classmethod
    def of(cls, images: Tensor, framing: Framing) -> Coarse:
        return cls(images, outlines(images) if framing.objects else torch.ones_like(images[:, :1]))

    def part(self, which: slice) -> Coarse:
        return Coarse(self.images[which], self.masks[which])


@dataclass(frozen=True)
class Probe:
    """A few views, matched by structure with each of two separate halves of the other domain.

    What both sets of matches agree on is evidence about the right translation.
    """

    source: Coarse
    matches: Both

    @classmethod
    def of(cls, source: Coarse, target: Coarse, framing: Framing) -> Self | None:
        """Return None where structure does not tell the content, so that matches do not repeat."""
        if not framing.objects:
            return None
        source, half = source.part(probed(len(source.images))), len(target.images) // 2
        first, second = (
            _by_structure(source, target.part(which), framing, sides=_PATCH_SIDES[-1:])
            for which in (slice(half), slice(half, None))
        )
        repeats = _agreement(first, second, source.masks) > _MIN_REPEATABILITY
        return cls(source, (first, second)) if repeats else None

    def support(self, translations: Tensor) -> float:
        """Return how well translations of the probed views agree with the matches, at worst.

        Each layer of the objects counts by itself, or a bright rim would hide a wrong inside.
        """
        first, second = self.matches
        return min(
            (
                _agreement(translations, first + second, layer)
                for layer in _layers(self.source.masks)
                if _agreement(first, second, layer) > _MIN_LAYER_REPEATABILITY
            ),
            default=1.0,
        )


def probed(count: int) -> slice:
    """Return which of so many views a probe takes."""
    return slice(None, None, -(-count // _PROBED))


def _layers(masks: Tensor) -> list[Tensor]:
    """Split masks by depth below their outline, into layers of about equal area."""
    from scipy.ndimage import distance_transform_edt

    padded = F.pad(masks, (1, 1, 1, 1)).cpu().numpy()[:, 0]
    depths = np.stack([distance_transform_edt(each)[None, 1:-1, 1:-1] for each in padded])
    ends = np.quantile(depths[depths > 0], np.linspace(0, 1, _LAYERS + 1))
    ends[0] = 0
    within = ((low < depths) & (depths <= high) for low, high in pairwise(ends))
    return [torch.from_numpy(layer).to(masks) for layer in within]


def match_domains(
    a: Coarse, b: Coarse, framing: Framing, mapping: Mapping, made: Both | None
) -> Both:
    """Return A's coarse views as they would look in B, and B's as they would in A.

    Given rough translations of both, `made`, patches must also agree in their brightness in either
    domain. Alternating that with fitting is the iterative closest point method, on patches.
    Views keep their gain: evening it out would give a slide's glass the brightness of its tissue.
    """
    if mapping != "structure":
        sign = -1 if mapping == "reversed" else 1
        return _by_tone(a, b, sign), _by_tone(b, a, sign)
    if not made:
        return _by_structure(a, b, framing), _by_structure(b, a, framing)
    of_a, of_b = (
        torch.cat([x / (a.images.std() + 1e-6), y / (b.images.std() + 1e-6)], 1)
        for x, y in ((a.images, made[0]), (made[1], b.images))
    )
    return _by_structure(a, b, framing, (of_a, of_b)), _by_structure(b, a, framing, (of_b, of_a))


def choose_mapping(
    a: Coarse, b: Coarse, blocks: Both, framing: Framing, pairs: Both | None
) -> tuple[Mapping, bool]:
    """Return the mapping that the data supports, and whether it is in doubt.

    `blocks` are the `block_moments` of full-size views, and `pairs` are coarse.
    """
    probe = Probe.of(a, b, framing)
    if look_the_same(a, b, probe) and (not pairs or _agreement(*pairs) > 0):
        return "same", False
    if probe or _is_drawing(blocks[0]) != _is_drawing(blocks[1]):
        return "structure", False
    lead = _agreement(*pairs) if pairs else _lead_of_kept(a.images, b.images, blocks)
    return "kept" if lead >= 0 else "reversed", not pairs and abs(lead) < _MIN_LEAD


def _lead_of_kept(a: Tensor, b: Tensor, blocks: Both) -> float:
    """Weigh a kept against a reversed contrast, by empty space and by the shapes of structures.

    Shapes alone mislead: a stain's dark nuclei resemble the dark holes of a dark-field image.
    """
    first, second = (_ranks(_levelled(images).mean(1, keepdim=True)) for images in (a, b))
    kept, turned = patch_distance(first, second), patch_distance(-first, second)
    return _empty_rank(blocks[0]) * _empty_rank(blocks[1]) + (turned - kept) / (
        turned + kept + 1e-6
    )


def block_moments(views: Tensor) -> Tensor:
    """Return the mean and the variance of the grey of small blocks, as blocks×2."""
    blocks = F.unfold(views.mean(1, keepdim=True), _BLOCK, stride=_BLOCK).mT.flatten(0, 1)
    return torch.stack([blocks.mean(1), blocks.var(1)], 1)


def _empty_rank(blocks: Tensor) -> float:
    """Tell whether a domain's flattest blocks are its darkest (−1) or its brightest (1)."""
    levels, variances = blocks.T
    return float(_ranks(levels)[variances <= variances.quantile(_EMPTY_SHARE)].mean())


def _is_drawing(blocks: Tensor) -> bool:
    """Tell a label map, whose brightness means nothing, by its flat areas of many tones."""
    levels, variances = blocks.T
    flat = levels[variances < _FLAT_VARIANCE * levels.var()]
    return len(flat) > _MIN_FLAT_SHARE * len(levels) and bool(flat.std() > 0.5 * levels.std())


def _ranks(values: Tensor) -> Tensor:
    """Return each value's rank among all, strictly between −1 and 1; ties share theirs."""
    values, ordered = values.contiguous(), values.flatten().sort().values
    both = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    return both / len(ordered) - 1


def look_the_same(first: Coarse, second: Coarse, probe: Probe | None) -> bool:
    """Tell whether the domains differ by little, and by no more than samples of one domain do.

    T1 and T2 heads have much the same patches too. Only a probe of `first` tells them apart.
    """
    if first.images.shape[1] != second.images.shape[1]:
        return False
    if probe and probe.support(probe.source.images) < _MIN_SAME_SUPPORT:
        return False
    a, b = (F.avg_pool2d(each.images, 2) for each in (first, second))  # this leaves little noise
    distance = patch_distance(a, b)
    if distance > _MAX_SAME_DISTANCE:
        return False
    halves = (x[torch.randperm(len(x))].tensor_split(2) for x in (a, b) * _HALVINGS)
    # Two halves lie √2 times as far apart as two whole samples would.
    usual = sum(patch_distance(*each) for each in halves) / (2 * _HALVINGS) / 2**0.5
    return distance < _MAX_SAME_RATIO * usual


def differ_in_texture(a: Coarse, b: Coarse) -> bool:
    """Tell whether much of one domain is flat, as CT's soft tissue is, while the other is not."""

    def texture(domain: Coarse) -> float:
        strengths = detail(domain.images).abs()[domain.masks > 0]
        return float(strengths.quantile(0.25) / strengths.mean()) if strengths.any() else 0

    less, more = sorted((texture(a), texture(b)))
    return more > _MAX_TEXTURE_RATIO * less


def _agreement(first: Tensor, second: Tensor, mask: Tensor | None = None) -> float:
    """Return the correlation between two sets of images' detail, in grey."""
    x, y = (detail(each) if mask is None else detail(each) * mask for each in (first, second))
    return float(F.cosine_similarity(x.flatten(), y.flatten(), 0))


def detail(images: Tensor) -> Tensor:
    """Return grey images less their local mean."""
    grey = images.mean(1, keepdim=True)
    return grey - F.avg_pool2d(grey, _DETAIL_SIDE, 1, _DETAIL_SIDE // 2, count_include_pad=False)


def _by_structure(
    source: Coarse,
    target: Coarse,
    framing: Framing,
    tones: Both | None = None,
    sides: tuple[int, ...] = _PATCH_SIDES,
) -> Tensor:
    """Match patches by edges, outline and place, and by any `tones`; also with mirrored ones."""

    def with_mirrored(maps: Tensor) -> Tensor:
        return torch.cat([maps, maps.flip(framing.flip_axes[-1])]) if framing.flip_axes else maps

    target, place_weight = Coarse(*map(with_mirrored, target)), _PLACE_WEIGHTS[bool(tones)]
    queries, keys = (
        torch.cat([edge_features(images), masks, place_weight * place_features(masks)], 1)
        for images, masks in (source, target)
    )
    if tones:
        queries, keys = (
            torch.cat([queries, tones[0]], 1),
            torch.cat([keys, with_mirrored(tones[1])], 1),
        )
    return torch.stack([match_patches(queries, keys, *target, side) for side in sides]).mean(0)


def _by_tone(source: Coarse, target: Coarse, sign: int) -> Tensor:
    """Match patches by their brightness, in ranks and in standard deviations alike."""
    queries, keys = (x.mean(1, keepdim=True) for x in (source.images, target.images))
    queries, keys = (_ranks(x) + (x - x.mean()) / x.std().clamp_min(1e-6) for x in (queries, keys))
    return match_patches(sign * queries, keys, *target, _PATCH_SIDES[0])


def _levelled(images: Tensor) -> Tensor:
    """Give each image and channel the gain that brings its bright parts to the usual level.

    Lamps and exposures differ, and the other domain does not follow them. A bright quantile is
    there in nearly every view, however much of it is empty; the limits are for the rest.
    """
    levels = images.flatten(2).quantile(0.9, 2)[..., None, None].clamp_min(1e-3)
    return images * (levels.median(0, keepdim=True).values / levels).clamp(0.6, 1.6)


def patch_distance(images: Tensor, real: Tensor) -> float:
    """Return the sliced Wasserstein distance of small patches from real ones, at three scales.

    It is in standard deviations of the real patches, and the same on every call.
    """
    draws = torch.Generator().manual_seed(0)
    filters = torch.randn(_PROJECTIONS, real.shape[1], 3, 3, generator=draws).to(real)
    filters[1::2] -= filters[1::2].mean((2, 3), keepdim=True)
    distances = []
    for cell in (1, 2, 4):
        first, second = (_quantiles(F.avg_pool2d(x, cell), filters, draws) for x in (images, real))
        distances.append((first - second).abs().mean(1) / second.std(1).clamp_min(1e-3))
    return float(torch.cat(distances).mean())


def _quantiles(images: Tensor, filters: Tensor, draws: torch.Generator) -> Tensor:
    patches = F.unfold(images, 3).transpose(0, 1).flatten(1)
    chosen = torch.randperm(patches.shape[1], generator=draws)[:_MAX_COMPARED_PIXELS]
    ordered = (filters.flatten(1) @ patches[:, chosen]).cpu().numpy()
    ordered.sort(1)  # NumPy's is vectorized
    return F.adaptive_avg_pool1d(torch.from_numpy(ordered), _QUANTILES)
