"""Files and models for the viewer's tests."""

from dataclasses import replace

import numpy as np
import tifffile

import ugac
from ugac.data.sampling import ImageSlices
from ugac.inference.ood import OodDetector


def save_pyramid(path, pixels, microns=0.5):
    """Write a tiled slide with two levels, of which the second is four times as coarse."""
    height, width = (size // 4 for size in pixels.shape[:2])
    squares = pixels[: 4 * height, : 4 * width].reshape(height, 4, width, 4, *pixels.shape[2:])
    options = {"tile": (256, 256), "compression": "zstd", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, resolution=(1e4 / microns,) * 2, resolutionunit="CENTIMETER", **options)
        file.write(squares.mean((1, 3), np.float32).astype(pixels.dtype), subfiletype=1, **options)
    return path


def with_detector(translator, scaled):
    """Return a translator that flags what is unlike D×H×W×C pixels in the networks' range."""
    detector = OodDetector.fit([ImageSlices(np.float32(scaled), np.arange(len(scaled)))], 32)
    return ugac.Translator(replace(translator.model, ood_detectors={"a_to_b": detector}), "cpu")
