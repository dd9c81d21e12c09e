"""Rebuilding images from the patches of other images that have the nearest features."""

import torch
from torch import Tensor
from torch.nn import functional as F

_HALF_EDGE = 0.3  # of the mean energy: an edge that strong counts half
_CELL = 2  # pixels that share one value of a patch's descriptor
_COMPONENTS = 48
_MAX_KEYS = 150_000
_EMPTY_PATCH_WEIGHT = 0.03
_SAMPLE = 8192  # patches that the components and the clusters are fitted to
_KEYS_IN_A_CLUSTER = 1500
_CLUSTERS_OF_A_KEY = 4
_SCORES_AT_ONCE = 2**19  # these stay in a CPU's cache


def match_patches(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, side: int) -> Tensor:
    """Give each patch of `queries` the `values` of the nearest patch of `keys`; blend the overlaps.

    All are square N×C×H×W maps of one size. Keys are mostly drawn where their `mask` is set.
    """
    size, cells, stride = queries.shape[-1], side // _CELL, side // 4
    span = size - side + 1
    weights = (F.avg_pool2d(mask, side, 1) > 0).flatten(1).cpu() + _EMPTY_PATCH_WEIGHT
    corners = torch.multinomial(weights, min(max(_MAX_KEYS // len(keys), 1), span**2 // 2))
    images = torch.arange(len(keys))[:, None].expand_as(corners)
    places = torch.stack([images, corners // span, corners % span]).flatten(1)
    places = places[:, torch.randperm(places.shape[1])].to(keys.device)

    # Principal components keep the search short. As filters, they describe the queries in one pass.
    pooled = F.avg_pool2d(keys, _CELL, 1).contiguous(memory_format=torch.channels_last)
    reach = side - _CELL + 1
    patches = pooled.unfold(2, reach, 1).unfold(3, reach, 1)[..., ::_CELL, ::_CELL]
    patches = patches.permute(0, 2, 3, 4, 5, 1)
    sample = patches[*places[:, :_SAMPLE]].flatten(1)
    mean = sample.mean(0)
    covariance = sample.T.cov().cpu().double() + 1e-6 * torch.eye(len(mean))
    basis = torch.linalg.eigh(covariance)[1][:, -_COMPONENTS:].to(sample)
    described = torch.cat(
        [(patches[*part].flatten(1) - mean) @ basis for part in places.split(_SAMPLE, 1)]
    )
    filters = basis.T.unflatten(1, (cells, cells, -1)).permute(0, 3, 1, 2)
    wanted = F.conv2d(F.avg_pool2d(queries, _CELL), filters, -mean @ basis, stride // _CELL)
    found = nearest(wanted.permute(0, 2, 3, 1).flatten(0, 2), described).view(len(queries), -1)

    hann = torch.hann_window(side + 2, periodic=False, device=keys.device)[1:-1]
    window, sources = hann.outer(hann), values.unfold(2, side, 1).unfold(3, side, 1)

    def blended(patches: Tensor) -> Tensor:
        return F.fold((patches * window).flatten(2).mT, size, side, stride=stride)

    chosen = (places[:, part] for part in found.split(8))
    total = torch.cat([blended(sources[image, :, top, left]) for image, top, left in chosen])
    return total / blended(window.new_ones(1, found.shape[1], 1, side, side))


def nearest(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the index of each query's nearest key; among many keys, of a nearly nearest one.

    That search is an inverted file: a query meets only the keys of its k-means cluster. The keys
    must come in random order.
    """
    count = len(keys) // _KEYS_IN_A_CLUSTER
    if count <= 2 * _CLUSTERS_OF_A_KEY:
        return _nearest_of_all(queries, keys)
    sample, centres = keys[:_SAMPLE], keys[:count]
    for _ in range(4):
        members = F.one_hot(_nearest_of_all(sample, centres), count).T.to(sample)
        sizes = members.sum(1, keepdim=True)
        centres = torch.where(sizes > 0, members @ sample / sizes, centres)
    closeness = torch.addmm(-0.5 * centres.square().sum(1), keys, centres.T)
    of_keys = closeness.topk(_CLUSTERS_OF_A_KEY, 1).indices
    members = torch.zeros_like(closeness, dtype=torch.bool).scatter_(1, of_keys, True)
    members[closeness.argmax(0), torch.arange(count)] = True  # so that no cluster is empty
    of_queries = _nearest_of_all(queries, centres)
    found = torch.empty_like(of_queries)
    for cluster, member in enumerate(members.T.contiguous()):
        asking, offered = (of_queries == cluster).nonzero()[:, 0], member.nonzero()[:, 0]
        found[asking] = offered[_nearest_of_all(queries[asking], keys[offered])]
    return found


def _nearest_of_all(queries: Tensor, keys: Tensor) -> Tensor:
    bias = -0.5 * keys.square().sum(1)
    rows = max(_SCORES_AT_ONCE * (1 if keys.is_cpu else 256) // len(keys), 16)
    scores = (torch.addmm(bias, part, keys.T) for part in queries.split(rows))
    if keys.is_cpu:  # NumPy's argmax is vectorized, and several times as fast
        return torch.cat([torch.from_numpy(part.numpy().argmax(1)) for part in scores])
    return torch.cat([part.argmax(1) for part in scores])


def edge_features(images: Tensor) -> Tensor:
    """Return the strength and direction of edges, whatever their sign: a structure tensor."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    energy = (across.square() + down.square()).sum(1)
    turned = [(across.square() - down.square()).sum(1), (2 * across * down).sum(1)]
    return (
        torch.stack([energy, *turned], 1) / (energy + _HALF_EDGE * energy.mean() + 1e-12)[:, None]
    )


def place_features(masks: Tensor) -> Tensor:
    """Return each pixel's row and column, from the centre of its image's mask, in half sides."""
    line = torch.linspace(-1, 1, masks.shape[-1], device=masks.device)
    grid = torch.stack(torch.meshgrid(line, line, indexing="ij"))
    area = masks.sum((2, 3), keepdim=True).clamp_min(1)
    return grid - (grid * masks).sum((2, 3), keepdim=True) / area
