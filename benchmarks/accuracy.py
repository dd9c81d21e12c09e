"""Score a model on aligned pairs, clean and under Gaussian noise, beside the trivial answers.

python benchmarks/accuracy.py MODEL DATASET

DATASET holds trainB/, and pairs of one size in valA/ and valB/.
"""

import sys
from pathlib import Path

import numpy as np

import ugac
from ugac.data.layout import pair_files
from ugac.io import read_image
from ugac.io.folders import find_images
from ugac.metrics.quality import psnr

NOISE = 0.2


def stack(files):
    return np.stack([read_image(path).pixels for path in files])


def main(model, dataset):
    translator = ugac.load(model)
    source, target = translator.domains()
    inputs, truth = (stack(side.files) for side in pair_files(dataset / "valA", dataset / "valB"))
    tops = [np.iinfo(domain.dtype).max for domain in (source, target)]
    noisy = inputs + np.random.default_rng(0).normal(0, NOISE * tops[0], inputs.shape)

    def translated(images):
        return np.stack([target.quantize(translator(image).image) for image in images])

    answers = {
        "clean": translated(inputs),
        "noisy": translated(noisy),
        "noisy, clipped": translated(noisy.clip(0, tops[0])),
        "mean image": stack(find_images(dataset / "trainB").images).mean(axis=0),
        "copied input": inputs * (tops[1] / tops[0]),
    }
    print("; ".join(f"{name} {psnr(x, truth, tops[1]):.2f} dB" for name, x in answers.items()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
