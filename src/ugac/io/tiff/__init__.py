"""TIFF files of any size: pictures, stacks, ImageJ hyperstacks, OME-TIFF and slides."""

from ugac.io.tiff.writer import TiffWriter

__all__ = ["TiffWriter"]
