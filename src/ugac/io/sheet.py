"""A labelled grid of pictures, for people to look at."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image as Canvas
from PIL import ImageDraw, ImageFont

from ugac.io.arrays import Pixels
from ugac.io.image import with_channels
from ugac.io.pictures import write_png

_CELL_SIDE = 128  # smaller pictures are enlarged towards this
_GAP = 4
_HEADER = 24


def heat(values: Pixels) -> Pixels:
    """Colour N×H×W×1 values in [0, 1] from black through red to yellow."""
    from matplotlib import colormaps

    return colormaps["inferno"](values[..., 0].astype(np.float32))[..., :3]


def displayed(pictures: Pixels) -> Pixels:
    """Turn channels-last pictures in [0, 1] into 8-bit RGB, or into their grey."""
    shown = pictures if pictures.shape[-1] == 3 else with_channels(pictures, 1)
    return np.rint(np.nan_to_num(shown).clip(0, 1) * 255).astype(np.uint8)


def write_sheet(path: Path, columns: Sequence[tuple[str, Pixels]]) -> None:
    """Write titled columns of N×H×W×C pictures in [0, 1]; other than RGB shows its mean."""
    height, width = columns[0][1].shape[1:3]
    zoom = -(-_CELL_SIDE // width)
    across, down = width * zoom + _GAP, height * zoom + _GAP
    rows = max(len(pictures) for _, pictures in columns)
    sheet = Canvas.new("RGB", (across * len(columns) + _GAP, down * rows + _HEADER), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for column, (title, pictures) in enumerate(columns):
        left = _GAP + column * across
        draw.text((left + 2, 5), title, fill="black", font=font)
        levels = displayed(with_channels(pictures, 3))
        for row, picture in enumerate(levels.repeat(zoom, 1).repeat(zoom, 2)):
            sheet.paste(Canvas.fromarray(picture), (left, _HEADER + row * down))
    write_png(path, np.asarray(sheet))
