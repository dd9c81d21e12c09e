"""Axial slices of heads, with scalp and skull, whose T1- and T2-weighted images are both known."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import fourier_gaussian, gaussian_filter

from ugac.io.arrays import Pixels

SIDE = 256
_PARTIAL_VOLUME = 0.7  # pixels, over which tissue borders are blurred
_SCANNER_NOISE = 0.008


class Tissue(NamedTuple):
    proton_density: float
    t1_ms: float
    t2_ms: float


# Round values in the range usual at 1.5 T.
TISSUES = {
    "air": Tissue(0.0, 1, 1),
    "scalp": Tissue(0.8, 400, 65),
    "skull": Tissue(0.1, 500, 30),
    "marrow": Tissue(0.55, 450, 60),
    "fluid": Tissue(1.0, 3000, 600),
    "grey": Tissue(0.83, 1050, 100),
    "white": Tissue(0.72, 560, 70),
    "lesion": Tissue(0.9, 1600, 210),
}


def spin_echo(tissue: Tissue, repetition_ms: float, echo_ms: float) -> float:
    """Return the signal PD · (1 − exp(−TR/T1)) · exp(−TE/T2)."""
    recovered = 1 - np.exp(-repetition_ms / tissue.t1_ms)
    return tissue.proton_density * recovered * np.exp(-echo_ms / tissue.t2_ms)


def tissue_map(rng: np.random.Generator, side: int = SIDE) -> Pixels:
    """Draw one head, as indices into `TISSUES`."""

    def field(smoothness: float) -> Pixels:
        spectrum = np.fft.rfft2(rng.standard_normal((side, side)))
        noise = np.fft.irfft2(fourier_gaussian(spectrum, smoothness * side, side))
        return noise / noise.std()

    rows, columns = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    tilt = rng.normal(0, 0.08)
    x = (columns + tilt * rows + rng.normal(0, 0.02)) / rng.uniform(0.68, 0.78)
    y = (rows - tilt * columns + rng.normal(0, 0.02)) / rng.uniform(0.82, 0.92)
    radius = np.hypot(x, y) + 0.012 * field(0.12)
    folds = np.abs(field(0.02))
    sulci = np.minimum(folds + 3.2 * (0.72 - radius).clip(0), 9 * np.abs(x) + (np.abs(y) < 0.42))

    size = rng.uniform(0.6, 1.5)
    horn = np.abs(x) - 0.05 - 0.05 * size - 1.1 * y**2
    ventricles = np.hypot(horn / (0.075 * size), y / (0.27 + 0.06 * size)) + 0.08 * field(0.05) < 1
    lesions = np.zeros_like(ventricles)
    for _ in range(rng.integers(0, 4)):
        across, along = rng.choice([-1, 1]) * rng.uniform(0.28, 0.45), rng.uniform(-0.4, 0.4)
        lesions |= np.hypot(x - across, y - along) < rng.uniform(0.04, 0.09)

    brain = radius < 0.8
    layers = [
        ("scalp", radius < 1),
        ("skull", radius < 0.93),
        ("marrow", np.abs(radius - 0.88) < 0.012 + 0.006 * field(0.05)),
        ("fluid", radius < 0.83),
        ("grey", brain),
        ("white", (radius < 0.74) & (sulci > 0.62)),
        ("fluid", brain & (sulci < rng.uniform(0.1, 0.2))),
        ("lesion", lesions),
        ("fluid", ventricles),
    ]
    labels = np.zeros((side, side), int)
    for name, mask in layers:
        labels[mask] = list(TISSUES).index(name)
    return labels


def phantom(rng: np.random.Generator, side: int = SIDE) -> tuple[Pixels, Pixels]:
    """Return aligned T1- and T2-weighted images of one head, as uint16."""
    labels, images = tissue_map(rng, side), []
    for repetition_ms, echo_ms in ((500, 12), (4000, 100)):
        signals = np.array([spin_echo(t, repetition_ms, echo_ms) for t in TISSUES.values()])
        fine = (0.95 * signals / signals.max())[labels] * rng.uniform(0.95, 1.0)
        image = gaussian_filter(fine, _PARTIAL_VOLUME)
        # A magnitude image: noise in two quadrature channels makes it Rician.
        real, imaginary = rng.normal(0, _SCANNER_NOISE, (2, side, side))
        images.append(
            np.rint(np.hypot(image + real, imaginary).clip(0, 1) * 65535).astype(np.uint16)
        )
    return images[0], images[1]
