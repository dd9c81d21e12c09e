import csv
import json
import signal

import numpy as np
import pytest
from helpers import (
    blobs,
    fill,
    label_pairs,
    pixels_of,
    save,
)
from scans import heads

import ugac
from ugac import UgacError
from ugac.benchmarking.data import resized
from ugac.data.perturbations import PERTURBATIONS
from ugac.evaluation.report import verdict
from ugac.evaluation.scores import MethodScores, Scores, all_levels, ranked_under_damage
from ugac.io.files import read_image
from ugac.training.loader import BatchLoader
from ugac.utils.errors import Stopped
from ugac.utils.progress import Display

THIN = {"generator.width": 2, "discriminator.width": 4}


def benchmark(data, out, methods, settings=None, **options):
    options = {"steps": 2, "device": "cpu", "quiet": True, "realism": False} | options
    return ugac.benchmark(
        data, out=out, methods=methods, settings=THIN | (settings or {}), **options
    )


def add_split(data, split, count, first=0):
    for index in range(first, first + count):
        save(data / f"{split}A" / f"{index}.png", blobs(index))
        save(data / f"{split}B" / f"{index}.png", 255 - blobs(index))
    return data


def stored(out, run):
    return json.loads((out / run / "run.json").read_text())["config"]


def results(out):
    with (out / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.charts
def test_it_writes_the_papers_table_and_figures_and_resumes(tmp_path, data, monkeypatch):
    add_split(data, "val", 3)
    whole, broken, methods = tmp_path / "whole", tmp_path / "broken", "ugac, noisy-cyclegan"
    small = {"generator.length": 1, "generator.dropout": 0, "generator.blocks": 1}
    metrics = benchmark(data, whole, methods, small, seeds=2)
    figures = {"figure-1.svg", "figure-2.png", "figure-3.png", "figure-4.png"}
    assert {p.name for p in whole.iterdir()} >= {"report.html", "table-1.csv", *figures}
    rows = results(whole)
    assert [(row["method"], row["seed"], row["perturbation"]) for row in rows] == [
        (m, seed, kind)
        for m in ("ugac", "noisy-cyclegan")
        for seed in "01"
        for kind in PERTURBATIONS
    ]
    assert {r["method"] for r in rows if r["imitated"] == "true"} == {"noisy-cyclegan"}

    alone = ugac.evaluate(
        whole / "runs/noisy-cyclegan/seed-1", data, out=tmp_path / "one", quiet=True
    )
    assert metrics["methods"]["noisy-cyclegan"]["seeds"][1]["robustness"] == alone["robustness"]
    stripes = alone["robustness"]["stripes"]
    expected = (
        stripes["amse"],
        np.mean([n["psnr"] for n in stripes["levels"]]),
        alone["clean"]["psnr"],
    )
    assert [float(rows[-1][key]) for key in ("amse", "psnr", "clean_psnr")] == pytest.approx(
        expected
    )

    original, calls = BatchLoader.inputs, []

    def inputs(loader, step, steps):
        calls.append(step)
        if len(calls) == 8:  # each run also draws step 0 to warm up
            signal.raise_signal(signal.SIGINT)
        return original(loader, step, steps)

    monkeypatch.setattr(BatchLoader, "inputs", inputs)
    with pytest.raises(Stopped, match="step 1 of 2"):
        benchmark(data, broken, methods, small, seeds=2)
    assert benchmark(data, broken, methods, small, seeds=2) == metrics
    assert calls[8:] == [0, 1, 0, 0, 1]  # the third run's last step, and the fourth run
    assert (broken / "report.html").read_bytes() == (whole / "report.html").read_bytes()


@pytest.mark.parametrize(
    ("splits", "scored", "tuned"),
    [
        ({"test": (3, 0), "val": (4, 50)}, 3, 4),
        ({"val": (10, 0)}, 8, 2),
        ({"test": (10, 0), "val": (10, 0)}, 8, 2),  # the same images under both names
    ],
)
def test_the_search_never_sees_the_scored_images(data, run, splits, scored, tuned):
    for split, (count, first) in splits.items():
        add_split(data, split, count, first)
    metrics = benchmark(data, run, "gcgan", search=2, steps=6, settings={"generator.blocks": 1})
    assert metrics["data"]["pairs"] == scored
    assert f"The search, on {tuned} aligned pairs" in (run / "report.html").read_text("utf-8")
    trials = metrics["methods"]["gcgan"]["search"]
    assert [trial["weights"]["identity_weight"] for trial in trials] == [5, 0]
    assert stored(run, "search/gcgan/trial-1")["steps"] == 1
    best = max(trials, key=lambda trial: trial["score"])["weights"]
    assert stored(run, "runs/gcgan/seed-0")["loss"].items() >= best.items()


@pytest.mark.charts
def test_a_palette_gives_a_one_way_method_all_three_scores(tmp_path, run):
    data = label_pairs(label_pairs(tmp_path / "labels", "train", 6), "val", 3)
    benchmark(data, run, "fastcut", swap=True, palette="maps", settings={"generator.blocks": 1})
    gaussian = results(run)[0]
    assert all(
        0 <= float(gaussian[f"{name}_nl2"]) < 1 for name in ("acc_segm", "iou_segm", "iou_p2p")
    )
    forward, opposite = (
        json.loads((run / "runs/fastcut" / name / "run.json").read_text())["data_digest"]
        for name in ("seed-0", "seed-0-opposite")
    )
    assert forward != opposite
    alone = ugac.evaluate(run / "runs/fastcut/seed-0", data, out=tmp_path / "alone", quiet=True)
    assert alone["clean"]["psnr"] == pytest.approx(float(gaussian["clean_psnr"]))
    assert all(
        name in (run / "figure-1.svg").read_text("utf-8") for name in ("Acc.SEGM", "IoU.P2P")
    )


def test_the_paper_preset_resizes_to_256(data, run):
    add_split(data, "test", 1)
    small = {"generator.length": 1, "data.batch": 1}
    metrics = benchmark(data, run, "fastcut", preset="paper", size="small", steps=1, settings=small)
    config = stored(run, "runs/fastcut/seed-0")
    assert (config["data"]["crop"], config["generator"]["kind"]) == (128, "cascade")
    assert 256 < len(pixels_of(run / "figure-2.png")) < 300  # one row, and its titles
    assert metrics["data"]["pairs"] == 1
    assert not (run / ".resized").exists()


def test_without_a_split_it_scores_what_training_left_out(data, run):
    for domain in "AB":
        fill(data / f"train{domain}", 40, seed=ord(domain))
    metrics = benchmark(data, run, "gcgan")
    assert [metrics["data"][key] for key in ("inputs", "targets", "pairs")] == [2, 2, 0]


def test_runs_that_hold_out_different_images_score_none_of_them(data, run):
    for domain in "AB":
        fill(data / f"train{domain}", 40, seed=ord(domain))
    with pytest.raises(UgacError, match="no image is held out of every run"):
        benchmark(data, run, "gcgan,cut", {"cut:data.held_out": 0.1})


def test_training_images_among_the_scored_ones_are_called_out(data, run):
    add_split(data, "val", 2)
    save(data / "trainA" / "again.png", blobs(1))
    said = benchmark(data, run, "gcgan")["verdict"][-1]["headline"]
    assert said == "1 of the scored files are also training images."


def test_a_variant_of_a_method_has_settings_and_scores_of_its_own(data, run):
    settings = {"generator.blocks": 1, "gcgan@flip:loss.transform": "flip"}
    metrics = benchmark(add_split(data, "val", 2), run, "gcgan,gcgan@flip", settings, limit=1)
    transforms = {
        name: stored(run, f"runs/{name}/seed-0")["loss"]["transform"] for name in metrics["ranking"]
    }
    assert transforms == {"gcgan": "rotation", "gcgan@flip": "flip"}
    assert {row["method"] for row in results(run)} == set(transforms)


@pytest.mark.parametrize("name", ["gcgan@", "gcgan@../up", "gcgan@Wide"])
def test_a_variants_name_must_suit_a_folder(data, run, name):
    with pytest.raises(UgacError, match="cannot name a variant"):
        benchmark(data, run, name)


def test_a_setting_that_is_unset_by_default_can_be_set(data, run):
    benchmark(add_split(data, "val", 2), run, "gcgan", settings={"data.scaling_a": "calibrated"})
    assert ugac.load(run / "runs/gcgan/seed-0").card.a.scaling == "calibrated"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 3}, "steps was 2, not 3"),
        ({"search": 2}, "search was not set"),
        ({"swap": True}, "swap"),
    ],
)
def test_other_options_are_refused_before_they_spoil_a_study(data, run, options, cause):
    benchmark(add_split(data, "val", 5), run, "gcgan", limit=1)
    report = (run / "report.html").read_bytes()
    with pytest.raises(UgacError, match=f"gcgan runs made with other settings: {cause}"):
        benchmark(data, run, "fastcut,gcgan", **options)
    assert [path.name for path in (run / "runs").iterdir()] == ["gcgan"]
    assert (run / "report.html").read_bytes() == report


def test_a_weight_that_the_user_set_is_not_searched(data, run):
    settings = {"loss.identity_weight": 3}
    metrics = benchmark(add_split(data, "val", 5), run, "gcgan", settings, search=2, limit=1)
    assert list(metrics["methods"]["gcgan"]["weights"]) == ["geometry_weight"]
    assert stored(run, "search/gcgan/trial-1")["loss"]["identity_weight"] == 3


def test_resizing_keeps_the_labels_colours_and_passes_over_a_bad_test_file(tmp_path):
    data = label_pairs(label_pairs(tmp_path / "labels", "train", 2), "val", 2)
    (data / "val" / "1.png").write_bytes(b"broken")
    with resized(data, 45, "B", tmp_path / "copy", Display(quiet=True)) as (copy, problems):
        photo, labels = (pixels_of(copy / side / "0.png") for side in ("valA", "valB"))
    assert photo.shape == labels.shape == (45, 45, 3)
    assert len(np.unique(labels.reshape(-1, 3), axis=0)) <= 3 < len(np.unique(photo[..., 0]))
    assert [problem.partition(": ")[0] for problem in problems] == [str(data / "val" / "1.png")]


def test_resizing_keeps_areas_without_data(tmp_path, data):
    values = blobs(0, dtype=np.float32)
    values[:16] = np.nan
    save(data / "trainA" / "masked.npy", values)
    with resized(data, 64, None, tmp_path / "copy", Display(quiet=True)) as (copy, _):
        no_data = read_image(copy / "trainA" / "masked.tif").no_data
    assert no_data[0, :, 0, 0].tolist() == 32 * [True] + 32 * [False]


def test_one_failing_method_does_not_stop_the_rest(data, run):
    with pytest.raises(UgacError, match="gcgan: training diverged"):
        benchmark(
            add_split(data, "val", 2), run, "gcgan,fastcut", {"gcgan:loss.geometry_weight": 1e38}
        )
    assert {row["method"] for row in results(run)} == {"fastcut"}
    assert "gcgan: training diverged" in (run / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"methods": "cut,pix2pix"}, "no method 'pix2pix'"),
        ({"seeds": 0}, "seeds cannot be 0"),
        ({"settings": {"loss.cycle_wieght": 1}}, "none of these methods takes"),
        ({"settings": {"unit:pool": 1}}, "names no method"),
        ({"settings": {"seed": 1}}, "Use --methods, --seeds"),
        ({"settings": {"data.batch": 1}}, "distancegan compares"),
        ({"palette": "facade"}, "no palette 'facade'"),
        ({"search": 2}, "too few held-out subjects"),
        ({"preset": "mri"}, "preset cannot be"),
    ],
)
def test_a_mistake_is_refused_before_any_training(data, run, options, cause):
    with pytest.raises(UgacError, match=cause):
        benchmark(add_split(data, "val", 2), run, **({"methods": "cut,distancegan"} | options))
    assert not (run / "runs").exists()


def method(title, score, damaged=0, amse=0, imitated=(), measure="psnr", spread=0.001):
    """Scores of ten subjects, who lie `spread` above and below them."""
    shape = dict.fromkeys(("amse_std", "assim", "assim_std", "amse_area", "assim_area"), 0)
    level = {measure: damaged, "level": 1, "strength": 1, "change_mse": amse, "change_ssim": 0}
    robustness = {
        kind: shape | {"amse": amse, "imitated": kind in imitated, "levels": [level]}
        for kind in PERTURBATIONS
    }
    means = {None: score} | dict.fromkeys(all_levels(PERTURBATIONS), damaged)
    scores = Scores(
        clean={measure: score},
        undamaged={measure: score},
        robustness=robustness,
        realism=None,
        behaviour=None,
        per_image=[],
        per_subject={},
        samples={key: [mean - spread, mean + spread] * 5 for key, mean in means.items()},
    )
    return MethodScores(title, [scores])


def test_an_iou_that_noise_reaches_does_not_count_as_beating_the_trivial_answers():
    noise, copy = (method(t, iou, measure="iou_p2p") for t, iou in (("n", 0.08), ("copy", 0.06)))
    assert (
        verdict.of_comparison([noise], [copy])[0].headline == "No method is better than the copy."
    )


def test_methods_are_ranked_by_their_accuracy_under_damage_and_not_by_amse():
    methods = [
        method("sharp", 26, 15, amse=900),
        method("tough", 24, 23, amse=100, imitated=["gaussian", "bias"]),
        method("blank", 20, 20, amse=0),
    ]
    findings = verdict.of_comparison(methods, [method("copy", 12), method("mean", 22)])
    assert [finding.headline for finding in findings] == [
        "sharp is the most accurate.",
        "tough is the most accurate under the paper's noises.",
        "tough is the most accurate under damage that no training imitates.",
        "1 of 3 methods do not beat the trivial answers.",
    ]
    assert (
        "tough 23.0 dB, blank 20.0 dB, sharp 15.0 dB. The training of tough" in findings[1].detail
    )
    assert "bias" not in findings[2].detail
    assert [each.title for each in ranked_under_damage(methods)] == ["tough", "blank", "sharp"]


def test_no_winner_is_named_where_the_subjects_disagree():
    methods = [method("first", 26, spread=3), method("second", 25)]
    finding = verdict.of_comparison(methods, [method("copy", 12)])[0]
    assert finding.headline == "first is not clearly more accurate than second."


def test_a_benchmark_of_volumes_scores_the_held_out_subject(tmp_path, run):
    for domain in "AB":
        heads(tmp_path / "set" / domain, "abc")
    thin = {"generator.width": 2, "generator.length": 1, "discriminator.width": 4}
    thin["data.held_out"] = 0.3
    options = {"preset": "paper", "steps": 1, "settings": thin, "limit": 2, "quiet": True}
    ugac.benchmark(tmp_path / "set", out=run, methods="fastcut", realism=False, **options)
    config = json.loads((run / "runs/fastcut/seed-0/run.json").read_text())["config"]
    assert (config["data"]["crop"], config["data"]["slices"]) == (32, 3)
    assert ".nii.gz, slice" in (run / "report.html").read_text("utf-8")
