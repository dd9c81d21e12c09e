"""Measure how often a small lesion in T1 survives translation to T2.

python benchmarks/findings.py T1_FOLDER MODEL...

A 2×2 patch of white matter is darkened by 65%, at four places in each image. It is found if the
translation there rises by 0.15 of the range.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import minimum_filter

import ugac
from ugac.io.arrays import whole
from ugac.io.files import find_images, read_image


def lesions(images):
    rng = np.random.default_rng(0)
    for image in images:
        tissue = np.quantile(image[image > 0.2 * image.max()], 0.8)
        white = np.argwhere(minimum_filter(image, 5) > 0.8 * tissue)
        for row, column in rng.choice(white, 4) if len(white) else ():
            patch, darkened = np.s_[row : row + 2, column : column + 2], image.astype(np.float32)
            darkened[patch] *= 0.35
            yield image, darkened, patch


def main(folder, *models):
    files = find_images(Path(folder)).images
    planted = list(lesions(whole(read_image(path).pixels)[0, ..., 0] for path in files))
    for model in models:
        translator = ugac.load(model)
        rises = [(translator(b).image - translator(a).image)[at].mean() for a, b, at in planted]
        found = np.mean(np.array(rises) > 0.15 * translator.domains()[1].span)
        print(f"{model}: {found:.0%} of {len(planted)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
