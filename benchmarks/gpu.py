"""Run all that needs a GPU: its tests, the default training on two real tasks, and the timings.

python benchmarks/gpu.py DATA --out DIR

DATA holds the folders mr-ct, heads and stains, which docs/results.md describes. The first part
runs its jobs side by side, and fills the compiler's cache. The second times one job after another.
Each job's output is printed and kept in DIR. The exit status is the number of jobs that failed.
"""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
TIMED_METHODS = "ugac", "cyclegan", "cut"


def run(log, *arguments):
    """Run Python with these arguments, and return whether it failed."""
    started = time.perf_counter()
    with log.open("w") as file:
        command = [sys.executable, *map(str, arguments)]
        status = subprocess.call(command, stdout=file, stderr=subprocess.STDOUT)
    outcome = "failed" if status else "done"
    seconds = time.perf_counter() - started
    print(f"== {log.stem}: {outcome} after {seconds:.0f} s\n{log.read_text()}", flush=True)
    return bool(status)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    out, stains = given.out, given.data / "stains"
    out.mkdir(parents=True)

    def accuracy(folder, task, *options):
        where = given.data, "--out", out / folder, "--tasks", task
        return HERE / "accuracy.py", *where, "--brief", *options

    tests = HERE.parent / "tests" / "training" / "test_execution.py"
    side_by_side = {
        "tests": ("-m", "pytest", tests, "-q", "--tb=short", "-k", "on_a_gpu"),
        **{task: accuracy("default", task, "--default-length") for task in ("mr-ct", "heads")},
        **{f"compile-{m}": (HERE / "speed.py", stains, m, "--only=set-up") for m in TIMED_METHODS},
    }
    alone = {
        "mr-ct-in-a-minute": accuracy("minute", "mr-ct", "--minutes", "1"),
        "steps": (HERE / "speed.py", stains, *TIMED_METHODS, "--only=steps"),
    }
    failures = 0
    for jobs, workers in ((side_by_side, len(side_by_side)), (alone, 1)):
        with ThreadPoolExecutor(workers) as pool:
            started = [pool.submit(run, out / f"{name}.log", *job) for name, job in jobs.items()]
        failures += sum(each.result() for each in started)
    sys.exit(failures)


if __name__ == "__main__":
    main()
