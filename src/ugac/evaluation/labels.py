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
        self.training = training
        stacked = [  # in half precision, which holds any class index and takes less memory
            np.dstack([case.truth(z), palette.classes_in(case.input[z], pairs.domains[0])]).astype(
                np.float16
            )
            for case in pairs.pairs
            for z in case.chosen
        ]
        stride = 2 ** len(_NETWORK.widths)
        side = min(_MAX_SIDE, *(min(pair.shape[:2]) for pair in stacked))
        side = max(side // stride, 1) * stride
        windows = CropSampler(
            [ImageSlices(pair[None]) for pair in stacked],
            side,
            lambda batch: batch.astype(np.float32),
        )
        steps = _EPOCHS * sum(pair[..., 0].size for pair in stacked) // (_BATCH * side**2)
        steps = min(max(steps, _MIN_STEPS), _MAX_STEPS["cpu" if device.type == "cpu" else "gpu"])
        display.say(f"Training IoU.P2P's scorer on {training}, for {steps} steps.")

        dtype, rng = native_dtype(device), np.random.default_rng(0)
        with training_state(device), display.bar("Scorer", steps) as advance:
            seed_torch(0, device)
            slabs = Slab(pairs.domains[1].channels), Slab(len(palette.colours))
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


class Labels:
    """Compares outputs with truths class by class: as they are, or as a segmenter reads them."""

    def __init__(self, eval_set: EvalSet, palette: Palette, segmenter: Segmenter | None) -> None:
        self.palette, self.segmenter = palette, segmenter
        source, self._target = eval_set.domains
        matrix = np.zeros((len(palette.colours),) * 2, np.intp)
        for case in eval_set.pairs:
            for z in case.chosen:
                read = self.classes(case.truth(z)[None])[0]
                labelled = palette.classes_in(case.input[z], source) if segmenter else read
                matrix += confusion(labelled[case.counted(z)], read[case.counted(z)], palette)
        self._commonest = int(matrix.sum(1).argmax())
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
                f"covers {matrix.max() / max(int(matrix.sum()), 1):.1%} of the pixels."
            )

    def commonest_value(self) -> Pixels:
        """Return the commonest class as a pixel of the targets, in the networks' range."""
        return self.palette.values_in(self._target)[self._commonest]

    def classes(self, images: Pixels) -> Pixels:
        """Map N×H×W×C images of the target domain to N×H×W class indices."""
        if self.segmenter:
            return self.segmenter.classes(images)
        return self.palette.classes_in(images, self._target)

    def confusions(self, outputs: Pixels, true_classes: Pixels, counted: Pixels) -> list[Pixels]:
        """Return a confusion matrix for each of N outputs for one input."""
        reference = true_classes[counted]
        return [confusion(reference, own[counted], self.palette) for own in self.classes(outputs)]

    def scores(self, matrix: Pixels) -> dict[str, float]:
        if self.segmenter:
            return {"iou_p2p": class_iou(matrix)}
        return {
            "acc_segm": class_accuracy(matrix),
            "iou_segm": class_iou(matrix),
            "pixel_accuracy": pixel_accuracy(matrix),
        }
