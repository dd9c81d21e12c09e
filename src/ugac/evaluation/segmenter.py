"""IoU.P2P's scorer: a network that learns from true pairs to label photos."""

import numpy as np
import torch
from torch.nn import functional as F

from ugac.data.augmentation import augment
from ugac.data.sampling import Part, Windows
from ugac.evaluation.cases import Cases
from ugac.image import Pixels
from ugac.inference.passes import Passes
from ugac.metrics.palette import Palette
from ugac.nets.generator import Slab
from ugac.nets.local import LocalSettings
from ugac.progress import Display
from ugac.training.execution import native_dtype, training_state
from ugac.training.feed import seed_torch
from ugac.training.optimizer import Optimizer, OptimizerSettings

_NETWORK = LocalSettings(widths=(24, 48, 96, 96), blocks=(0, 1, 1, 2))
_OPTIMIZER = OptimizerSettings(rate=3e-3, betas=(0.9, 0.99), muon_rate=0.03, warmup_steps=20)
_MOST_SIDE = 128
_BATCH = 4
_LOGIT_GAIN = 4  # a generator's outputs are scaled for images
_EPOCHS = 100
_FEWEST_STEPS = 100
_MOST_STEPS = {"cpu": 1_500, "gpu": 10_000}


class Segmenter:
    def __init__(
        self, pairs: Cases, training: str, palette: Palette, device: torch.device, display: Display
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
        side = min(_MOST_SIDE, *(min(pair.shape[:2]) for pair in stacked))
        side = max(side // stride, 1) * stride
        windows = Windows(
            [Part(pair[None]) for pair in stacked], side, lambda batch: _scaled(batch, pairs)
        )
        steps = _EPOCHS * sum(pair[..., 0].size for pair in stacked) // (_BATCH * side**2)
        steps = min(
            max(steps, _FEWEST_STEPS), _MOST_STEPS["cpu" if device.type == "cpu" else "gpu"]
        )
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
        return Passes(self._network)(photos)["image"].argmax(axis=3)


def _scaled(batch: Pixels, pairs: Cases) -> Pixels:
    photos = pairs.targets.domain.scale(batch[..., :-1])
    return np.concatenate([photos, batch[..., -1:].astype(np.float32)], axis=3)
