"""Train the defaults on real tasks, score them beside the simple answers, and draw a sheet of each.

python benchmarks/accuracy.py DATA --out DIR [--tasks NAME,NAME] [--brief] [TRAIN OPTION]...

DATA holds a folder for each task; docs/results.md describes them and defines the scores. Other
options go to `ugac train`, which gets `--minutes 10` unless they set a length, or
`--default-length` leaves it to ugac. A finished run is only scored again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
from nibabel.processing import resample_from_to
from scipy import ndimage

import ugac
from ugac.data.perturbations import PERTURBATIONS, perturb
from ugac.evaluation.metrics import detail, psnr, spearman
from ugac.io.arrays import spread, whole
from ugac.io.files import read_image
from ugac.io.sheet import heat, write_sheet

TASKS = "mr-ct", "heads", "denoise", "stains", "ixi64", "mr-ct+pairs", "ms3d"
BONE = 0.438  # 300 HU
HEAD = 0.1  # of a CT's range
BRAIN_DEPTH_MM = 20
SHOWN = 5


def correlation(first, second):
    return float(np.corrcoef(first, second)[0, 1]) if first.std() > 1e-6 else 0.0


def dice(first, second):
    return float(2 * (first & second).sum() / (first.sum() + second.sum()))


def outline(images, level):
    closed = (ndimage.binary_closing(image > level, iterations=3) for image in images)
    return np.stack([ndimage.binary_fill_holes(image) for image in closed])


def pictures(folder):
    """Return N×H×W×C pictures in [0, 1], and their files' largest value."""
    images = np.concatenate([whole(read_image(p).pixels) for p in sorted(folder.glob("*.png"))])
    top = np.iinfo(images.dtype).max
    return images.astype(np.float32) / top, top


def translated(model, images, top):
    """Return each map of the translations by name, as shares of the range."""
    results = [model(image * top) for image in images]
    names = (k for k in ("image", "sigma", "lower", "upper") if getattr(results[0], k) is not None)
    return {k: np.stack([np.atleast_3d(getattr(r, k)) for r in results]) / top for k in names}


def simple_answer(task, folder, inputs):
    """Return the name of the best answer that needs no network, and what makes it."""
    real = pictures(folder / "trainB")[0]
    if task == "mr-ct":
        tissue = np.median(real[real > HEAD])
        return "filled outline", lambda x: tissue * outline(x[..., 0], 0.08)[..., None]
    if task == "denoise":
        return "Gaussian blur", lambda x: ndimage.gaussian_filter(x, 2, axes=(1, 2))
    if task == "stains":
        return "flat colour", lambda x: np.broadcast_to(
            real.mean((0, 1, 2), np.float64), inputs.shape
        )
    return "mean image", lambda x: np.broadcast_to(real.mean(0), inputs.shape)


def score_pictures(task, folder, model, brief):
    (inputs, top), (truth, _) = pictures(folder / "valA"), pictures(folder / "valB")
    mask = truth[..., 0] > (HEAD if task == "mr-ct" else -1)
    maps = translated(model, inputs, top)
    name, simple = simple_answer(task, folder, inputs)
    scores = {}
    for answer, made in (("ugac", maps["image"]), (name, simple(inputs))):
        scores[answer] = {"psnr": psnr(made, truth).mean(), "detail": detail(made, truth, mask)}
        if task == "mr-ct":
            scores[answer]["bone dice"] = dice(made > BONE, truth > BONE)

    def under(kind):
        damaged = np.stack([perturb(image, kind, 2) for image in inputs])
        return psnr(translated(model, damaged, top)["image"], truth).mean()

    if task == "ixi64":
        scores["ugac"]["psnr under noise"] = under("gaussian")
        scores["ugac"]["planted lesions"] = planted_lesions(model, inputs, top)
    if task in ("mr-ct", "ixi64"):
        if "sigma" in maps:
            inside = outline(truth[..., 0], HEAD)
            scores["spearman with the error"] = error_ranking(maps, truth, inside)
        if not brief:
            scores["psnr at NL2"] = {kind: under(kind) for kind in PERTURBATIONS}
    return scores, (inputs, maps["image"], truth, maps.get("sigma"))


def error_ranking(maps, truth, inside):
    made = maps["image"][..., 0]
    edges = ndimage.gaussian_gradient_magnitude(made, 1, axes=(1, 2))
    cues = {"sigma": maps["sigma"][..., 0], "brightness": made, "edge strength": edges}
    errors = np.abs(made - truth[..., 0])[inside]
    return {name: spearman(cue[inside], errors) for name, cue in cues.items()}


def coverage(folder, model):
    """Return how much of the head, and of its bone, calibrated 90% intervals cover."""
    model = ugac.calibrate(model, folder / "pairsA", folder / "pairsB", quiet=True)
    (inputs, top), (truth, _) = pictures(folder / "valA"), pictures(folder / "valB")
    maps = translated(model, inputs, top)
    covered = ((maps["lower"] <= truth) & (truth <= maps["upper"]))[..., 0]
    truth = truth[..., 0]
    return {"head": covered[outline(truth, HEAD)].mean(), "bone": covered[truth > BONE].mean()}


def planted_lesions(model, images, top):
    """Darken 2×2 patches of white matter by 65%; return the share that rise by 0.15 in T2."""
    rng, rises = np.random.default_rng(0), []
    for image in images[..., 0] * top:
        tissue = np.quantile(image[image > 0.2 * image.max()], 0.8)
        white = np.argwhere(ndimage.minimum_filter(image, 5) > 0.8 * tissue)
        clean = model(image).image
        for row, column in rng.choice(white, 4) if len(white) else ():
            patch, darkened = np.s_[row : row + 2, column : column + 2], image.copy()
            darkened[patch] *= 0.35
            rises.append((model(darkened).image - clean)[patch].mean())
    return np.mean(np.array(rises) > 0.15 * model.domains()[1].span)


def score_volume(task, folder, model, out):
    sources, targets = ("t1", "t2") if task == "ms3d" else ("valA", "valB")
    (path,) = (folder / sources).iterdir()
    ugac.translate(model, path, out=out, quiet=True)
    t1 = nibabel.load(path)

    def slices(where):
        (file,) = where.iterdir()
        scan = nibabel.load(file)
        scan = nibabel.Nifti1Image(scan.get_fdata(dtype="float32"), scan.affine)
        return resample_from_to(scan, t1, order=1, cval=np.nan).get_fdata().T[..., None]

    files = folder / sources, out / "images", folder / targets, out / "sigma"
    inputs, made, truth, sigma = map(slices, files)
    known = np.isfinite(truth[..., 0] + made[..., 0])
    inputs, made, truth, sigma = map(np.nan_to_num, (inputs, made, truth, sigma))
    inputs /= np.quantile(inputs[inputs > inputs.mean()], 0.99)
    if task == "ms3d":  # its skull is stripped
        brain = outline(inputs[..., 0], 0.05)
    else:
        head = np.pad(outline(inputs[..., 0], 0.1), 1)
        depth = ndimage.distance_transform_edt(head, t1.header.get_zooms()[::-1])
        brain = depth[1:-1, 1:-1, 1:-1] > BRAIN_DEPTH_MM
    brain &= known
    scores = {}
    for answer, images in (("ugac", made), ("copy", inputs)):
        scores[answer] = {
            "correlation": correlation(images[brain, 0], truth[brain, 0]),
            "detail": detail(images, truth, brain),
        }
    if task == "ms3d":
        lesions = slices(folder / "lesions")[..., 0] > 0.5
        around = ndimage.binary_dilation(lesions, iterations=3) & ~lesions & brain
        shown, real = (x[lesions].mean() - np.median(x[around]) for x in (made, truth))
        scores["ugac"]["lesion contrast"] = shown / real
    top, filled = np.quantile(truth[brain], 0.995), brain.mean((1, 2)) > 0.05
    return scores, [x[filled] for x in (inputs, made / top, truth / top, sigma / top)]


def train(task, folder, run, options):
    """Return the command's seconds and peak memory."""
    data = [folder / "t1", folder / "t2"] if task == "ms3d" else [folder]
    if task.endswith("+pairs"):
        data += ["--pairs", folder / "pairsA", folder / "pairsB"]
    started = time.perf_counter()
    with run.with_suffix(".log").open("a") as log:
        command = [sys.executable, "-m", "ugac", "train", *data, "--out", run, *options]
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=log).pid, 0)
    if status:
        sys.exit(f"Training failed; see {log.name}.")
    return {"seconds": time.perf_counter() - started, "peak GB": usage.ru_maxrss / 2**20}


def main():
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument("--brief", action="store_true", help="leave out damage and calibration")
    parser.add_argument("--default-length", action="store_true")
    given, options = parser.parse_known_args()
    if not (given.default_length or any(o.startswith(("--steps", "--minutes")) for o in options)):
        options += ["--minutes", "10"]
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.tasks.split(","):
        task, run = name.removesuffix("+pairs"), given.out / name
        folder = given.data / task
        cost = train(name, folder, run, options)
        model = ugac.load(run)
        if task in ("heads", "ms3d"):
            scores, shown = score_volume(task, folder, model, given.out / f"{name}-translated")
        else:
            scores, shown = score_pictures(task, folder, model, given.brief)
        if name == "mr-ct" and not given.brief:
            scores["coverage"] = coverage(folder, model)
        scores["run"] = cost | {"steps": model.card.steps_done, "faults": len(model.card.faults)}
        scores = {k: {m: round(float(x), 3) for m, x in v.items()} for k, v in scores.items()}
        (given.out / f"{name}.json").write_text(json.dumps(scores, indent=1))
        *images, sigma = shown
        chosen = spread(len(images[0]), SHOWN)
        titles = "input", "translation", "truth"
        columns = {title: x[chosen] for title, x in zip(titles, images, strict=True)}
        if sigma is not None:
            columns["sigma, 0 to 0.2"] = heat(sigma[chosen] / 0.2)
        write_sheet(given.out / f"{name}.png", list(columns.items()))
        for row, values in scores.items():
            print(f"{name}, {row}:", ", ".join(f"{k} {x:g}" for k, x in values.items()), flush=True)


if __name__ == "__main__":
    main()
