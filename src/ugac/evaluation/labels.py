"""The segmentation scores, for data of which one domain is label images."""

import numpy as np
import torch
from torch.nn import functional as F

from ugac.data.augmentation import augment
from ugac.data.sampling import CropSampler, ImageSlices
from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.palette import IGNORED, Palette
from ugac.inference.tiling import TiledPredictor
from ugac.io.arrays import Pixels
from ugac.nets.generator import Slab
from ugac.nets.local import LocalSettings
from ugac.training.execution import training_state
from ugac.training.optimizer import Optimizer, OptimizerSettings
from ugac.utils.devices import native_dtype, seed_torch
from ugac.utils.progress import Display

_NETWORK = LocalSettings(widths=(24, 48, 96, 96), blocks=(0, 1, 1, 2))
_OPTIMIZER = OptimizerSettings(rate=3e-3, betas=(0.9, 0.99), muon_rate=0.03, warmup_steps=20)
_MAX_SIDE = 128
_BATCH = 4
_LOGIT_GAIN = 4  # a generator's outputs are scaled for images
_EPOCHS = 100
_MIN_STEPS = 100
_MAX_STEPS = {"cpu": 1_500, "gpu": 10_000}


def confusion(references: Pixels, predictions: Pixels, palette: Palette) -> Pixels:
    """Count pixels by reference class (rows) and predicted class; an ignored row stays empty."""
    count = len(palette.colours)
    cells = references.astype(np.intp).ravel() * count + predictions.ravel()
    matrix = np.bincount(cells, minlength=count * count).reshape(count, count)
    matrix[[name.startswith(IGNORED) for name in palette.colours]] = 0
    return matrix


def class_accuracy(matrix: Pixels) -> float:
    """Return the mean recall of the classes that the reference holds."""
    return _mean_of_present(matrix, matrix.sum(1))


def class_iou(matrix: Pixels) -> float:
    """Return the mean intersection over union of the classes that the reference holds."""
    return _mean_of_present(matrix, matrix.sum(1) + matrix.sum(0) - matrix.diagonal())


def pixel_accuracy(matrix: Pixels) -> float:
    return float(matrix.trace() / max(matrix.sum(), 1))


def _mean_of_present(matrix: Pixels, totals: Pixels) -> float:
    present = matrix.sum(1) > 0
    return float((matrix.diagonal()[present] / totals[present]).sum() / max(present.sum(), 1))


class Segmenter:
    def __init__(
        self,
        pairs: EvalSet,
        training: str,
        palette: Palette,
        device: torch.device,
        display: Display,
    ) -> None:
        """Train on `pairs`, whose inputs are label images and whose targets are photos.

        `training` describes them to the user.
        """
        photos, self.training = pairs.targets, training
        # In the photos' own type, which holds any class index and takes less memory.
        stacked = [
            np.dstack([photo[len(photo) // 2], palette.classes(pairs.inputs[index])])
            for index, photo in enumerate(photos.images[: pairs.pairs])
        ]
        stride = 2 ** len(_NETWORK.widths)
        side = min(_MAX_SIDE, *(min(pair.shape[:2]) for pair in stacked))
        side = max(side // stride, 1) * stride
        windows = CropSampler(
            [ImageSlices(pair[None]) for pair in stacked], side, lambda batch: _scaled(batch, pairs)
        )
        steps = _EPOCHS * sum(pair[..., 0].size for pair in stacked) // (_BATCH * side**2)
        steps = min(max(steps, _MIN_STEPS), _MAX_STEPS["cpu" if device.type == "cpu" else "gpu"])
        display.say(f"Training IoU.P2P's scorer on {training}, for {steps} steps.")

        dtype, rng = native_dtype(device), np.random.default_rng(0)
        with training_state(device), display.bar("Scorer", steps) as advance:
            seed_torch(0, device)
            slabs = Slab(photos.domain.channels), Slab(len(palette.colours))
            self._network = network = _NETWORK.build(*slabs, heads=False)
            network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            optimizer = Optimizer(network, _OPTIMIZER, dtype)
            for step in range(steps):
                batch = augment(windows.random(_BATCH, rng).to(device), 0, True, False)
                with torch.autocast(device.type, torch.bfloat16, dtype != torch.float32):
                    logits = _LOGIT_GAIN * network(batch[:, :-1]).mean
                rate_factor = torch.tensor(_OPTIMIZER.rate_factor(step, steps), device=device)
                optimizer.minimize(F.cross_entropy(logits, batch[:, -1].long()), rate_factor)
                advance()

    def classes(self, photos: Pixels) -> Pixels:
        """Map N×H×W×C photos, in the networks' range, to N×H×W class indices."""
        return TiledPredictor(self._network)(photos).image.argmax(axis=3)


def _scaled(batch: Pixels, pairs: EvalSet) -> Pixels:
    photos = pairs.targets.domain.scale(batch[..., :-1])
    return np.concatenate([photos, batch[..., -1:].astype(np.float32)], axis=3)


class Labels:
    """Compares outputs with truths class by class: as they are, or as a segmenter reads them."""

    def __init__(self, eval_set: EvalSet, palette: Palette, segmenter: Segmenter | None) -> None:
        self.palette, self.segmenter = palette, segmenter
        self._reader = segmenter or palette
        self._references = [
            self._reader.classes(eval_set.targets[index][None])[0].astype(np.uint8)
            for index in range(eval_set.pairs)
        ]
        labelled = eval_set.inputs if segmenter else eval_set.targets
        matrix = np.sum(
            [
                confusion(palette.classes(labelled[index]), classes, palette)
                for index, classes in enumerate(self._references)
            ],
            axis=0,
        )
        self.commonest_colour = list(palette.colours.values())[matrix.sum(1).argmax()]
        if segmenter:
            self.note = (
                "IoU.P2P compares a scorer's reading of the output with its reading of the real "
                f"photo. The scorer trained on {segmenter.training}; on the real photos here, "
                f"its own IoU against the labels is {class_iou(matrix):.3f}."
            )
        else:
            self.note = (
                "Acc.SEGM and IoU.SEGM score the direction from photo to labels, averaged over "
                f"the {np.count_nonzero(matrix.diagonal())} classes present. The commonest "
                f"covers {matrix.max() / max(matrix.sum(), 1):.1%} of the pixels."
            )

    def confusions(self, outputs: Pixels, index: int) -> Pixels:
        """Return a confusion matrix for each of N outputs for one input."""
        predictions = self._reader.classes(outputs)
        return np.stack([confusion(self._references[index], p, self.palette) for p in predictions])

    def scores(self, matrix: Pixels) -> dict[str, float]:
        if self.segmenter:
            return {"iou_p2p": class_iou(matrix)}
        return {
            "acc_segm": class_accuracy(matrix),
            "iou_segm": class_iou(matrix),
            "pixel_accuracy": pixel_accuracy(matrix),
        }
