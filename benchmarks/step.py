"""Time the training step in each way that it can run, side by side.

python benchmarks/step.py DATASET [KEY=VALUE]...
"""

import sys
import time
from itertools import product
from pathlib import Path

import torch
import yaml

from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.training.presets import resolve_config
from ugac.training.trainer import Trainer
from ugac.utils.devices import native_dtype, pick_device
from ugac.utils.progress import Display

SECONDS = 3


def main(folder, *assignments):
    overrides = {key: yaml.safe_load(value) for key, value in (a.split("=") for a in assignments)}
    device, display = pick_device(), Display(quiet=True)
    dataset = Dataset.read(find_sources(Path(folder)), None, display)
    torch.backends.cudnn.benchmark = True
    choices = {
        "runtime.compile": [False, True],
        "runtime.precision": ["float32", *["bfloat16"] * (native_dtype(device) == torch.bfloat16)],
        "runtime.capture": [False, True] if device.type == "cuda" else [False],
    }
    open_choices = {key: values for key, values in choices.items() if key not in overrides}
    for values in product(*open_choices.values()):
        config = resolve_config(
            overrides | dict(zip(open_choices, values, strict=True)), dataset, device
        )
        started = time.perf_counter()
        trainer = Trainer(config, dataset, device, display)
        trainer.speed_up()
        set_up = time.perf_counter() - started
        step_ms = 1000 * trainer.time_step(SECONDS)
        print(f"{trainer.mode:36} {step_ms:7.1f} ms a step, {set_up:4.0f} s to set up", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
