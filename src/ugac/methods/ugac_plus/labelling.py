"""The teacher of label maps: it finds out which class each cell of a photo has, without pairs.

A linear classifier on frozen features is fitted by the method of moments. Its maps of the photos
must agree with the real label maps in which classes lie beside and above which, where in the frame
each lies, and how each lies to edges. Unlike a discriminator's verdict, these targets stand still.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.data.framing import shrink
from ugac.methods.ugac_plus.matching import edge_features

MAX_STEPS = 300
FITS = 4  # from different starts. Where they disagree, their mean is unsure.

# In cells, down and to the right.
_OFFSETS = (0, 0), (0, 1), (0, 2), (0, 4), (1, 0), (2, 0), (3, 0), (5, 0), (1, 1)
_HEIGHTS = 6
_BATCH = 24
_RATE = 0.007
_EDGE_WEIGHT = 0.1
_PAIR_WEIGHT = 0.3
_WEIGHT_DECAY = 0.003
_EPSILON = 1e-6


class Cells(NamedTuple):
    """N×channels×cells×cells maps of some images."""

    values: Tensor  # photos' features, or the shares of label maps' classes
    edges: Tensor

    @classmethod
    def of(cls, values: Tensor, images: Tensor) -> Self:
        """Add the edges of the `images`, in each cell and above, below and beside it."""
        edges = shrink(edge_features(images)[:, :2], values.shape[-1])
        deviation, mean = torch.std_mean(edges, (0, 2, 3), keepdim=True)
        edges = F.pad((edges - mean) / (deviation + _EPSILON), (1, 1, 1, 1), mode="replicate")
        above, own, below = edges[:, :, :-2], edges[:, :, 1:-1], edges[:, :, 2:]
        beside = (own[..., :-2] + own[..., 2:]) / 2
        return cls(values, torch.cat([*(x[..., 1:-1] for x in (own, above, below)), beside], 1))


class Moments(NamedTuple):
    neighbours: Tensor  # for each offset, the joint distribution of two cells' classes
    places: Tensor  # the joint distribution of class and place
    edges: Tensor  # the covariance of classes and edges

    @classmethod
    def of(cls, shares: Tensor, edges: Tensor) -> Self:
        planes, side = shares.permute(1, 2, 3, 0).contiguous(), shares.shape[-1]
        joint = []
        for down, right in _OFFSETS:
            first, second = planes[:, : side - down, : side - right], planes[:, down:, right:]
            counts = first.flatten(1) @ second.flatten(1).T
            counts = counts if down else counts + counts.T
            joint.append(counts / counts.sum())
        cues = edges.permute(2, 3, 0, 1).flatten(0, 2)
        places = planes.mean(3).flatten(1) @ _places(side).to(planes)
        return cls(torch.stack(joint), places, planes.flatten(1) @ cues / len(cues))

    def distance(self, made: Self) -> Tensor:
        shares = self.places.sum(1) + _EPSILON
        return (
            _divergence(self.neighbours, made.neighbours) / len(_OFFSETS)
            + _divergence(self.places, made.places)
            + _EDGE_WEIGHT * ((self.edges - made.edges).square().sum(1) / shares).sum()
        )


def label_cells(
    photos: Cells,
    labels: Cells,
    pairs: tuple[Tensor, Tensor] | None,
    steps: int,
    advance: Callable[[], None],
) -> Tensor:
    """Return the classes' probabilities in the photos' cells. `pairs` are features and shares."""
    real = Moments.of(*labels)
    return torch.stack([_fit(photos, real, pairs, steps, advance) for _ in range(FITS)]).mean(0)


def _fit(
    photos: Cells,
    real: Moments,
    pairs: tuple[Tensor, Tensor] | None,
    steps: int,
    advance: Callable[[], None],
) -> Tensor:
    features, shares = photos.values, real.places.sum(1)
    weight = nn.Parameter(1e-3 * torch.randn(len(shares), features.shape[1], 3, 3).to(features))
    bias = nn.Parameter((shares + _EPSILON).log())
    optimizer = torch.optim.Adam([weight, bias], _RATE, (0.8, 0.95))
    for step in range(steps):
        drawn = torch.randperm(len(features))[:_BATCH]
        own = features[drawn]
        made = F.conv2d(own, weight, bias, padding=1).softmax(1)
        loss = real.distance(Moments.of(made, photos.edges[drawn])) - _explained(own, made)
        if pairs:
            drawn = torch.randperm(len(pairs[0]))[:_BATCH]
            logits = F.conv2d(pairs[0][drawn], weight, bias, padding=1)
            loss = loss + _PAIR_WEIGHT * F.cross_entropy(logits, pairs[1][drawn])
            loss = loss + _WEIGHT_DECAY * weight.square().sum()
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        advance()
    return F.conv2d(features, weight, bias, padding=1).softmax(1).detach()


def _explained(features: Tensor, classes: Tensor) -> Tensor:
    """Return the features' variance between classes. A class should be one kind of thing."""
    rows, members = (x.permute(0, 2, 3, 1).flatten(0, 2) for x in (features, classes))
    sums = members.T @ rows / len(rows)
    return (sums.square().mean(1) / (members.mean(0) + 1e-4)).sum()


def _places(side: int) -> Tensor:
    """Return cells×places weights that sum to one: several heights, in the middle or aside."""
    line = torch.linspace(0, 1, side)[:, None]
    heights = (1 - (_HEIGHTS - 1) * (line - torch.linspace(0, 1, _HEIGHTS)).abs()).clamp_min(0)
    aside = (2 * line - 1).square()
    return torch.kron(heights, torch.cat([1 - aside, aside], 1)) / side**2


def _divergence(real: Tensor, made: Tensor) -> Tensor:
    return (real * ((real + _EPSILON) / (made + _EPSILON)).log()).sum()
