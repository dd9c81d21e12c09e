"""Finding cases that a model has already seen."""

import numpy as np
import torch
from torch import Tensor

from ugac.evaluation.cases import Cases, Side
from ugac.metrics.fingerprints import among, fingerprints


def prints_of(side: Side) -> Tensor:
    return torch.cat([fingerprints(image, np.array([len(image) // 2])) for image in side.images])


def seen_files(cases: Cases, known: Tensor | None) -> list[str]:
    """Name the files that are among the known: pictures, and volumes with most of their slices."""
    if known is None:
        return []
    seen = []
    for side in (cases.inputs, cases.targets):
        found = among(prints_of(side), known)
        seen += [name for name, own in side.files().items() if found[own].mean() > 0.5]
    return list(dict.fromkeys(seen))
