"""Scores that can go into a paper: whole files, subjects, masks, other tools and the verdict."""

import shutil

import nibabel
import numpy as np
import pytest
from helpers import GREY8, RGB8, blobs, discs, identity_translator, save, trained_model, with_card
from PIL import Image
from reports import Page, headlines, rows_of
from scans import CT, MRI, ct_head, head, heads, save_nifti, save_series
from scipy import ndimage, stats

import ugac
from ugac import UgacError
from ugac.evaluation.metrics import detail
from ugac.utils.errors import Incomplete


@pytest.fixture
def evaluate(tmp_path):
    def call(model, a="a", b="b", **options):
        options = {"realism": False, "quiet": True, "damage": "none"} | options
        return ugac.evaluate(model, tmp_path / a, tmp_path / b, out=tmp_path / "out", **options)

    return call


@pytest.fixture
def write_pairs(tmp_path):
    def write(truth, names=range(10), source=blobs):
        for index, name in enumerate(names):
            save(tmp_path / "a" / f"{name}.png", image := source(index))
            save(tmp_path / "b" / f"{name}.png", np.uint8(np.rint(truth(image).clip(0, 255))))

    return write


def invert_left(image):
    return np.hstack([255.0 - image[:, :16], image[:, 16:]])


def values_of(path):
    return nibabel.load(path).get_fdata()


def test_a_volume_is_scored_whole_as_translate_writes_it(tmp_path, evaluate):
    truth = ct_head(20).T
    save_nifti(tmp_path / "a/sub-01_T1w.nii", truth + np.int16(np.arange(20) ** 2 // 4))
    save_nifti(tmp_path / "b/sub-01_ct.nii", truth)
    coarse = CT.model_copy(update={"spacing_mm": (2, 2)})
    model = identity_translator(coarse, change=lambda x: x + 0.01 * x.flip(1), slices=3)
    (outcome,) = ugac.translate(model, tmp_path / "a", out=tmp_path / "made", quiet=True)
    errors = values_of(tmp_path / "made" / outcome.output) - truth
    clean = evaluate(model)["clean"]
    assert clean["mae_hu"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert clean["psnr"] == pytest.approx(10 * np.log10(3072**2 / np.mean(errors**2)), abs=1e-3)
    assert evaluate(tmp_path / "made")["clean"] == clean


def test_mri_scores_the_same_from_a_model_and_from_its_files(tmp_path, evaluate):
    heads(tmp_path / "a", "xy"), heads(tmp_path / "b", "xy", top=2000)
    model = identity_translator(MRI, change=lambda x: x.square() / 2)
    ugac.translate(model, tmp_path / "a", out=tmp_path / "made", quiet=True)
    metrics = evaluate(model, compare=tmp_path / "made", damage="blur")
    assert metrics["compared"]["made"]["clean"] == pytest.approx(metrics["clean"])
    assert evaluate(tmp_path / "made")["clean"]["psnr"] == pytest.approx(metrics["clean"]["psnr"])
    assert metrics["undamaged"]["psnr"] < metrics["clean"]["psnr"] < 30  # air raises the second


def test_a_truth_on_another_grid_is_resampled_and_what_it_misses_is_left_out(tmp_path, evaluate):
    volume = head(0, top=1)
    save_nifti(tmp_path / "a/sub-01_T1w.nii", 500 * volume)
    fine = ndimage.map_coordinates(volume, np.mgrid[:35.1:0.5, :39.1:0.5, :14], order=1)
    save_nifti(tmp_path / "b/sub-01_T2w.nii", 500 * fine, np.diag([0.5, 0.5, 1, 1]))
    fixed = MRI.model_copy(update={"scaling": "fitted"})
    metrics = evaluate(identity_translator(fixed, change=lambda x: x + 0.1))
    assert metrics["clean"]["psnr"] == pytest.approx(20, abs=0.1)
    assert "The model is no better than the copied input" in " ".join(headlines(metrics)).replace(
        "the colour map, ", ""
    )


def test_a_misaligned_pair_is_named(tmp_path, write_pairs, evaluate, capsys):
    write_pairs(lambda image: image / 2, source=discs)
    save(tmp_path / "b/7.png", np.roll(discs(7), 5, axis=0) // 2)
    (finding,) = [f for f in evaluate(np.sqrt)["verdict"] if "misaligned" in f["headline"]]
    assert finding["detail"] == "7.png and its truth lie about 5 rows apart, by their edges."
    assert finding["detail"] in capsys.readouterr().err  # though it is quiet


def test_areas_without_data_are_left_out(tmp_path, evaluate):
    def scores(hidden):
        for index in range(3):
            source, truth = (
                np.dstack([blobs(index, channels=3), np.full((32, 32), 255, "u1")]),
                None,
            )
            truth = source.copy()
            truth[..., :3] //= 2
            source[:8], truth[:, :8] = (hidden, 0, 0, 0), (0, hidden, 0, 0)
            for folder, pixels in (("a", source), ("b", truth)):
                (tmp_path / folder).mkdir(exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / folder / f"{index}.png")
        return evaluate(identity_translator(RGB8))["clean"]

    seen = np.array([blobs(index, channels=3)[8:, 8:] for index in range(3)])
    assert scores(0)["mae"] == pytest.approx((seen - seen // 2).mean() / 255, rel=1e-4)
    assert scores(200) == scores(0)


def test_masks_limit_the_scores_and_each_input_needs_one(tmp_path, write_pairs, evaluate):
    write_pairs(invert_left)
    right = np.uint8(np.indices((32, 32))[1] >= 16)
    for index in range(10):
        save(tmp_path / "masks" / f"{index}_mask.png", right if index else 1 - right)
    evaluate(identity_translator(GREY8), mask=tmp_path / "masks", damage="blur")
    errors = [float(row["mae"]) for row in rows_of(tmp_path / "out/images.csv")]
    assert errors == pytest.approx([np.abs(1 - blobs(0)[:, :16] / 127.5).mean()] + 9 * [0])
    for_all = evaluate(identity_translator(GREY8), mask=tmp_path / "masks/1_mask.png")
    assert for_all["clean"]["psnr"] == 100

    (tmp_path / "masks/0_mask.png").unlink()
    save(tmp_path / "masks/1_mask.png", 0 * right)
    with pytest.raises(
        Incomplete, match=r"(?s)0\.png: has no file in .*1\.png: holds no data"
    ) as e:
        evaluate(identity_translator(GREY8), mask=tmp_path / "masks")
    assert (e.value.metrics["data"]["pairs"], e.value.metrics["clean"]["psnr"]) == (8, 100)


def test_subjects_get_a_row_each_and_set_the_interval(tmp_path, write_pairs, evaluate, capsys):
    write_pairs(invert_left, [f"{index // 4}__{index}" for index in range(12)])
    metrics = evaluate(lambda image: 0.8 * invert_left(image), quiet=False)
    assert "12 aligned pairs, of 3 subjects (0, 1, 2)" in capsys.readouterr().err
    images, subjects = (rows_of(tmp_path / "out" / name) for name in ("images.csv", "subjects.csv"))
    own = [[float(row["psnr"]) for row in images if row["subject"] == name] for name in "012"]
    assert [float(row["psnr"]) for row in subjects] == pytest.approx(np.mean(own, axis=1))
    copies = np.array(
        [-10 * np.log10(np.mean((invert_left(x) - x) ** 2) / 255**2) for x in map(blobs, range(12))]
    )
    interval = stats.ttest_rel(np.mean(own, 1), copies.reshape(3, 4).mean(1)).confidence_interval()
    assert [metrics["leads"]["copied_input"][end] for end in ("low", "high")] == pytest.approx(
        interval, abs=1e-3
    )
    truths = np.array([invert_left(blobs(index)) for index in range(12)])[..., None]
    copied = detail(np.array([blobs(index) for index in range(12)])[..., None] / 255, truths / 255)
    assert metrics["trivial"]["copied_input"]["clean"]["detail"] == pytest.approx(copied, abs=1e-4)
    assert evaluate(invert_left, subject=r"__(\d+)")["data"]["subjects"] == 12
    assert (
        headlines(evaluate(invert_left, subject="__"))[0]
        == "The model scores higher, but one subject is too few to be sure."
    )


MIXING = np.array([[0.9, 0.5, -0.3], [-0.4, 0.8, 0.2], [0.3, -0.2, 1.1]])


@pytest.mark.parametrize("noise", [0, 8])
@pytest.mark.parametrize(
    ("channels", "colour_map"),
    [
        (3, lambda x: 0.3 * x @ MIXING + 60),
        (3, lambda x: x @ MIXING),  # which is clipped
        (3, lambda x: 255 * (x[..., ::-1] / 255) ** 0.4),
        (1, lambda x: 255.0 * (x > 100)),
    ],
)
def test_a_model_that_equals_a_colour_map_is_no_better_than_it(
    write_pairs, evaluate, channels, colour_map, noise
):
    rng = np.random.default_rng(0)
    write_pairs(
        lambda x: rng.normal(colour_map(x), noise), source=lambda n: blobs(n, (64, 64), channels)
    )
    finding = evaluate(colour_map)["verdict"][0]
    assert (finding["tone"], finding["headline"]) == (
        "bad",
        "The model is no better than the colour map.",
    )


def test_a_blur_and_a_matched_histogram_are_no_models_either(tmp_path, write_pairs, evaluate):
    def blur(image):
        return ndimage.gaussian_filter(np.float32(image), 2)

    write_pairs(blur)
    assert headlines(evaluate(blur))[0] == "The model is no better than the Gaussian blur."
    ramp = np.uint8(np.random.default_rng(0).permutation(1024) // 4)
    for index in range(10):
        truth = np.roll(ramp, index).reshape(32, 32)
        save(tmp_path / "b" / f"{index}.png", truth)
        save(tmp_path / "a" / f"{index}.png", np.uint8(truth * (0.3 + 0.07 * index)))
    assert evaluate(blur)["trivial"]["matched_histogram"]["clean"]["psnr"] > 45


def test_a_lead_that_rests_on_some_subjects_is_not_claimed(write_pairs, evaluate):
    def erratic(image):
        return invert_left(image) if image[16, 16] > 190 else np.full_like(image, 100)

    write_pairs(invert_left)
    metrics = evaluate(erratic)
    lead = metrics["leads"]["colour_map"]
    assert lead["low"] < 0 < 3 < lead["value"]
    assert headlines(metrics)[0].startswith("The model is no better than the colour map")


def test_models_and_folders_stand_side_by_side(tmp_path, write_pairs, evaluate):
    def exact_but_fragile(image):
        return invert_left(image) if image.min() >= 0 else image

    def steady(image):
        return 0.9 * invert_left(image)

    write_pairs(invert_left)
    for index in range(9):
        save(tmp_path / "tool" / f"{index}_fake.tif", np.uint8(0.8 * invert_left(blobs(index))))
    with pytest.raises(Incomplete, match=r"9\.png: has no file in") as error:
        evaluate(exact_but_fragile, compare=[steady, tmp_path / "tool"], damage="gaussian")
    metrics = error.value.metrics
    assert {
        "exact_but_fragile is the most accurate.",
        "steady is the most accurate under the paper's noises.",
    } <= set(headlines(metrics))
    assert metrics["compared"]["tool"]["robustness"] == {}
    rows = rows_of(tmp_path / "out/subjects.csv")
    assert [row["model"] for row in rows[::9]] == ["exact_but_fragile", "steady", "tool"]
    assert "Ranked by PSNR under damage" in Page(tmp_path / "out").text
    shutil.rmtree(tmp_path / "tool")
    save(tmp_path / "tool/other.png", blobs(0))
    with pytest.raises(UgacError, match="tool: no file there matches an input"):
        evaluate(tmp_path / "tool")


def test_a_model_of_other_ranges_or_the_other_order_is_compared_in_the_same_units(
    write_pairs, evaluate
):
    write_pairs(lambda image: image / 2, source=discs)
    halving = identity_translator(GREY8, change=lambda x: x / 2 + 0.1)
    wide = GREY8.model_copy(update={"high": 510})
    other = with_card(identity_translator(wide, change=lambda x: x / 2 + 0.05), swapped=True)
    metrics = evaluate(halving, compare=other, damage="blur")
    (second,) = metrics["compared"].values()
    assert second["clean"]["mae"] == pytest.approx(metrics["clean"]["mae"], rel=0.01)
    assert second["robustness"]["blur"]["amse"] == pytest.approx(
        metrics["robustness"]["blur"]["amse"]
    )


@pytest.mark.parametrize(
    ("damage", "kinds"),
    [
        ("none", []),
        ("paper", ["gaussian", "uniform", "impulse"]),
        (["jpeg", "blur"], ["blur", "jpeg"]),
    ],
)
def test_damage_is_chosen_by_name(write_pairs, evaluate, damage, kinds):
    write_pairs(invert_left, range(3))
    assert list(evaluate(invert_left, damage=damage)["robustness"]) == kinds
    with pytest.raises(UgacError, match="no damage 'noise'"):
        evaluate(invert_left, damage="noise")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[None],
        lambda x: x[..., None, None],
        lambda x: x[0],
        np.mean,
        lambda x: None,
        lambda x: x + 0j,
        lambda x: x * np.nan,
        lambda x: np.dstack([x, x]),
        lambda x: [x, x[1:]],
    ],
)
def test_a_function_must_return_an_image(write_pairs, evaluate, function):
    write_pairs(invert_left, range(2))
    with pytest.raises(UgacError, match=r"0\.png: "):
        evaluate(function)


@pytest.mark.parametrize(
    "step", ["evaluation.outputs.Page.write", "evaluation.outputs.write_metrics"]
)
def test_a_stopped_evaluation_leaves_all_of_the_old_one(
    tmp_path, write_pairs, evaluate, monkeypatch, step
):
    def written():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").glob("[!.]*")}

    def stop(*_):
        raise KeyboardInterrupt

    write_pairs(invert_left, range(2))
    evaluate(invert_left)
    old = written()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"ugac.{step}", stop)
        evaluate(np.sqrt)
    assert written() == old
    evaluate(np.sqrt)
    assert [name for name, data in written().items() if data == old[name]] == []


def test_a_flag_that_misses_the_other_domain_is_reported(
    tmp_path, data, run, write_pairs, evaluate
):
    model, missed = (
        trained_model(data, out=run),
        "The out-of-distribution flag misses the other domain.",
    )
    write_pairs(lambda image: 255.0 - image)
    assert missed in headlines(evaluate(model))
    write_pairs(lambda image: image / 4)
    assert missed not in headlines(evaluate(model))


def test_the_lead_in_iou_has_a_jackknifes_interval(tmp_path, write_pairs, evaluate):
    def iou(made, truths):
        return np.mean(
            [
                ((made == c) & (truths == c)).sum() / ((made == c) | (truths == c)).sum()
                for c in (0, 255)
            ]
        )

    def lead(images):
        truths = 255 * (images > 100)
        return iou(255 * (images > 140), truths) - iou(255 * (images > 127), truths)

    write_pairs(lambda image: 255.0 * (image > 100))
    (tmp_path / "p.yaml").write_text("[0, 255]")
    found = evaluate(lambda x: 255.0 * (x > 140), palette=tmp_path / "p.yaml")["leads"][
        "copied_input"
    ]
    images = np.array([blobs(index) for index in range(10)])
    without = [lead(np.delete(images, index, 0)) for index in range(10)]
    margin = stats.t.ppf(0.975, 9) * np.std(without) * 3
    assert (found["value"], found["high"]) == pytest.approx((lead(images), lead(images) + margin))


@pytest.mark.charts
@pytest.mark.parametrize("paired", [True, False])
def test_a_folder_may_come_before_a_model(tmp_path, write_pairs, evaluate, paired):
    write_pairs(invert_left, range(2))
    tool = shutil.copytree(tmp_path / "b", tmp_path / "tool")
    metrics = evaluate(tool, compare=np.abs, paired=paired, damage="gaussian")
    assert (metrics["method"], metrics["clean"]["psnr"]) == ("tool", 100 if paired else None)
    assert "Figure 1" in Page(tmp_path / "out").text


def test_dicom_series_are_scored_from_a_model_and_from_its_files(tmp_path, evaluate):
    save_series(tmp_path / "a/p1", ct_head() + 30)
    save_series(tmp_path / "b/p1", ct_head())
    ugac.translate(identity_translator(CT), tmp_path / "a", out=tmp_path / "made", quiet=True)
    for answer in (identity_translator(CT), tmp_path / "made"):
        assert evaluate(answer)["clean"]["mae_hu"] == pytest.approx(30, abs=0.01)


@pytest.mark.parametrize(("prefix", "pairs"), [("sub-", 1), ("", 0)])
def test_one_labelled_subject_with_both_scans_is_a_pair_among_many(
    tmp_path, evaluate, prefix, pairs
):
    for index in range(4):
        save(tmp_path / "a" / f"{prefix}{index}_T1w.png", blobs(index))
        save(tmp_path / "b" / f"{prefix}{index + 3}_T2w.png", 255 - blobs(index + 3))
    assert evaluate(lambda image: 255 - image)["data"]["pairs"] == pairs


@pytest.mark.parametrize("step", [1, 2])
def test_a_series_is_scored_whole_and_with_one_gain(evaluate, tmp_path, step):
    """The truth may lie on a finer grid, and one mask serves every volume."""
    volume = np.float32(np.dstack([blobs(0)] * 4)) + 50
    series = np.stack([volume * gain for gain in (0.5, 1, 0.25)], axis=3)
    truth, mask = series.copy(), np.uint8(np.ones_like(volume))
    truth[..., 2] += 30
    mask[..., 0] = 0
    fine = np.diag([1, 1, 1 / step, 1])
    files = {"a": series, "mask": mask, "short": truth[..., :2], "b": truth}
    if step == 2:
        files["b"] = ndimage.zoom(truth, (1, 1, 7 / 4, 1), order=1)
    for name, values in files.items():
        (tmp_path / name).mkdir()
        affine = fine if name == "b" else np.eye(4)
        nibabel.save(nibabel.Nifti1Image(values, affine), tmp_path / name / "s.nii")
    model = identity_translator(MRI)
    metrics = evaluate(model, mask=tmp_path / "mask", damage="blur")
    ugac.translate(model, tmp_path / "a", out=tmp_path / "made", quiet=True)
    gain = values_of(tmp_path / "made/images/s.nii").mean() / series.mean() / MRI.span
    assert metrics["clean"]["mae"] == pytest.approx(gain * 30 / 3, rel=0.01)
    stored = evaluate(model, compare=tmp_path / "made")
    assert stored["compared"]["made"]["clean"] == pytest.approx(stored["clean"])
    with pytest.raises(UgacError, match=r"has 2 volume\(s\), but its input has 3"):
        evaluate(model, b="short", paired=True)
