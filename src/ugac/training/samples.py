"""A look at the model during training, on held-out images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ugac.data.normalization import DIRECTIONS, Direction
from ugac.data.sampling import CropSampler, middle_slice
from ugac.io.arrays import Pixels
from ugac.io.sheet import heat, write_sheet
from ugac.nets.generator import Generator
from ugac.nets.local import Classifier

_ROWS = 6
_FULL_SIGMA = 0.2  # of the range; the same in every sheet, so that sheets compare


@torch.no_grad()
def write_samples(
    path: Path,
    generators: Mapping[Direction, Generator],
    shown: Sequence[CropSampler],
    slices: int,
    device: torch.device,
) -> dict[str, float]:
    """Write a sheet, and return each direction's mean round-trip error as a share of the range."""

    def pictures(batch: Tensor) -> Pixels:
        return middle_slice(batch, slices).permute(0, 2, 3, 1).cpu().numpy()

    columns, errors = [], {}
    for there, back, windows in zip(DIRECTIONS, DIRECTIONS[::-1], shown, strict=True):
        if there not in generators:
            continue
        source, target = there.upper().split("_TO_")
        images = windows.central(_ROWS).to(device)
        estimate = generators[there](images)
        mean = estimate.mean
        columns += [(source, pictures(images)), (f"{source} to {target}", pictures(mean))]
        if estimate.alpha is not None:
            full = 1 if isinstance(generators[there], Classifier) else _FULL_SIGMA
            columns.append((f"sigma, 0 to {full}", heat(pictures(estimate.sigma) / full)))
        if back in generators:
            returned = generators[back](mean).mean
            columns.append((f"back to {source}", pictures(returned)))
            errors[f"round_trip_{source.lower()}"] = (returned - images).abs().mean().item()
    write_sheet(path, columns)
    return errors


@torch.no_grad()
def pairs_psnr(generator: Generator, pairs: CropSampler, channels: int, slices: int) -> float:
    """Return the mean PSNR on a few of the pairs, whose first `channels` are the input."""
    both = pairs.central(_ROWS).to(next(generator.parameters()).device).unflatten(1, (slices, -1))
    inputs, truth = (half.flatten(1, 2) for half in both.tensor_split([channels], 2))
    return float(-10 * (generator(inputs).mean - truth).square().mean((1, 2, 3)).log10().mean())
