"""Time training and translation beside a plain PyTorch baseline, on 256×256 RGB images.

python benchmarks/speed.py DATASET [METHOD]... [--only set-up|steps|translation]

Both domains of DATASET hold colour images of at least that size. Each reading is taken in a fresh
process, on a GPU if there is one. The methods default to those of docs/performance.md.
`set-up` compiles their steps into the cache.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import harmonic_mean, median

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import ugac
from ugac.cli import keep_freed_memory
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.io.pictures import write_png
from ugac.training.execution import training_state
from ugac.training.loader import BatchLoader
from ugac.training.presets import resolve_config
from ugac.training.trainer import Trainer, build_method
from ugac.utils.devices import native_dtype, pick_device
from ugac.utils.progress import Display

DEVICE = pick_device()
ON_GPU = DEVICE.type == "cuda"
SECONDS = 5
FILES = 200
BATCH = 16
REAL_STEPS = 20_000


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_of(call):
    """Return the median over at least three calls, after one that does not count."""
    laps = []
    while len(laps) < 4 or sum(laps[1:]) < SECONDS:
        started = time.perf_counter()
        call()
        if ON_GPU:
            torch.cuda.synchronize()
        laps.append(time.perf_counter() - started)
    return median(laps[1:])


def peak_gib():
    if ON_GPU:
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def settings_of(method):
    preset = "paper" if method == "ugac" else "photo"
    batch = 4 if ON_GPU or method == "ugac-plus" else 1
    return {"method": method, "preset": preset, "size": "full", "data.batch": batch}


def planned(folder, method):
    dataset = Dataset.read(find_sources(Path(folder)), None, Display(quiet=True))
    return dataset, resolve_config(settings_of(method), dataset, DEVICE)


def arithmetic_limit():
    """Return the FLOP a second of a large matrix product, in the precision that we train in."""
    side = 8192 if ON_GPU else 2048
    matrix = torch.randn(side, side, device=DEVICE).to(native_dtype(DEVICE))
    return 2 * side**3 / seconds_of(lambda: matrix @ matrix)


def plain_step(folder, name):
    import plain

    dataset, config = planned(folder, name)
    method = plain.with_stock_layers(build_method(config, dataset)).to(DEVICE)
    a, b, *_ = BatchLoader(dataset, config, DEVICE).inputs(0, 1)
    step = plain.training_step(method, a.to(DEVICE), b.to(DEVICE))
    with FlopCounterMode(display=False) as counter:
        step()
    plain.as_printed(method)
    return seconds_of(step) / len(a), peak_gib(), counter.get_total_flops() / len(a)


def our_step(folder, name):
    keep_freed_memory()
    dataset, config = planned(folder, name)
    with training_state(DEVICE):
        started = time.perf_counter()
        trainer = Trainer(config, dataset, DEVICE, Display(quiet=True))
        trainer.speed_up()
        set_up = time.perf_counter() - started
        seconds = trainer.time_step(SECONDS) / config.data.batch
    return seconds, peak_gib(), f"{trainer.mode}; {set_up:.0f} s to set up"


def batch_of_images(model, precision):
    import plain

    images = np.random.default_rng(0).random((BATCH, 256, 256, 3), np.float32)
    if model is None:
        translate = plain.resnet_9(DEVICE)
        return seconds_of(lambda: translate(images))
    keep_freed_memory()
    translator, pixels = ugac.load(model, precision=precision), np.uint8(255 * images)
    return seconds_of(lambda: translator.volume(pixels))


def command(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def steps(folder, methods):
    """Print each method's step, and return the seconds that each takes for an image."""
    limit = apart(arithmetic_limit)
    print(f"Arithmetic limit: {limit / 1e12:.2f} TFLOP/s. Steps, for each image of a batch:")
    plains, ours = {}, {}
    for name in dict.fromkeys(["cyclegan", *methods]):
        plains[name], plain_peak, flop = apart(plain_step, folder, name)
        print(f"  {name:10} plain {1e3 * plains[name]:8.1f} ms, {plain_peak:4.1f} GiB", flush=True)
        if name in methods:
            ours[name], peak, mode = apart(our_step, folder, name)
            print(
                f"  {name:10} ours  {1e3 * ours[name]:8.1f} ms, {peak:4.1f} GiB: "
                f"{plains[name] / ours[name]:.1f}× plain, {plains['cyclegan'] / ours[name]:.1f}× "
                f"plain cyclegan, {flop / ours[name] / limit:.0%} of the limit ({mode})",
                flush=True,
            )
    return ours


def real_run(folder, run, bare_seconds):
    """On a CPU, a run long enough to tell would take hours; one step gives a model to time."""
    timed = ON_GPU and bare_seconds
    settings = settings_of("ugac-plus") | {"steps": REAL_STEPS if timed else 1}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    command("-m", "ugac", "train", folder, "--out", run, "--quiet", *options)
    if timed:
        _, *rows = map(json.loads, (run / "log.jsonl").read_text().splitlines())
        rate = harmonic_mean(row["images_per_second"] / 2 for row in rows)
        print(
            f"A real run, with its sheets and checkpoints: {rate * bare_seconds:.0%} of that rate"
        )


def translation(folder, run, scratch):
    dataset, config = planned(folder, "ugac-plus")
    windows = (
        BatchLoader(dataset, config, DEVICE).samplers["a"].random(FILES, np.random.default_rng(0))
    )
    for index, window in enumerate(windows.permute(0, 2, 3, 1).numpy()):
        write_png(scratch / "in" / f"{index}.png", np.uint8(255 * window))
    in_memory = apart(batch_of_images, None, None)
    whole = command(Path(__file__).with_name("plain.py"), scratch / "in", scratch / "plain")
    print(f"Plain: {1e3 * in_memory:.0f} ms for {BATCH} arrays, {whole:.1f} s for {FILES} files")
    for precision in ["float32", *["bfloat16"] * (native_dtype(DEVICE) == torch.bfloat16)]:
        batch = apart(batch_of_images, run, precision)
        options = "--out", scratch / precision, "--precision", precision, "--quiet"
        files = command("-m", "ugac", "translate", run, scratch / "in", *options)
        print(
            f"Ours with σ, {precision}: {1e3 * batch:.0f} ms ({in_memory / batch:.1f}×), "
            f"{files:.1f} s ({whole / files:.1f}×)",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("methods", nargs="*", default=["cyclegan", "cut", *["ugac"] * ON_GPU])
    parser.add_argument("--only", choices=["set-up", "steps", "translation"])
    given = parser.parse_args()
    folder = given.dataset
    if given.only == "set-up":
        for name in given.methods:
            print(f"{name}: {our_step(folder, name)[2]}")
        return
    if given.only == "steps":
        steps(folder, given.methods)
        return
    bare_seconds = None if given.only else steps(folder, ["ugac-plus", *given.methods])["ugac-plus"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        real_run(folder, scratch / "run", bare_seconds)
        translation(folder, scratch / "run", scratch)
    print(f"ugac --help: {median(command('-m', 'ugac', '--help') for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
