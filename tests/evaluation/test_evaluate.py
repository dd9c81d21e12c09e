import csv
import json
import os
import re

import numpy as np
import pytest
import torch
from helpers import (
    GREY8,
    GREY16,
    RGB8,
    blobs,
    discs,
    identity_translator,
    label_pairs,
    pixels_of,
    save,
    to_labels,
    to_photo,
)
from reports import Page, headlines
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.data.perturbations import PERTURBATIONS, perturb

COUNT = 10


def invert(x):
    return 1 - x


@pytest.fixture
def pairs(tmp_path):
    """Aligned pairs in valA/ and valB/, each the other's negative."""
    for index in range(COUNT):
        save(tmp_path / "set" / "valA" / f"{index}.png", blobs(index))
        save(tmp_path / "set" / "valB" / f"{index}.png", 255 - blobs(index))
    return tmp_path / "set" / "valA", tmp_path / "set" / "valB"


def invert_left(x):
    """No function of one pixel can do this."""
    return torch.cat([invert(x[..., :16]), x[..., 16:]], -1)


@pytest.fixture
def task(tmp_path):
    """Pairs that `invert_left` translates."""
    for index in range(COUNT):
        save(tmp_path / "a" / f"{index}.png", image := blobs(index))
        save(tmp_path / "b" / f"{index}.png", np.hstack([255 - image[:, :16], image[:, 16:]]))
    return tmp_path / "a", tmp_path / "b"


@pytest.fixture
def evaluate(tmp_path):
    def call(change, *data, domain=GREY8, **options):
        model = identity_translator(domain, change=change)
        options = {"realism": False, "quiet": True, "damage": "none"} | options
        return ugac.evaluate(model, *data, out=tmp_path / "out", **options)

    return call


def test_the_scores_equal_those_of_scikit_image(tmp_path, pairs, evaluate):
    def ssim(x, y):
        options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
        return structural_similarity(x, y, data_range=1, **options)

    def model(x):
        return (0.8 - x).clip(0, 1)

    metrics = evaluate(lambda x: 0.8 - x, *pairs, seed=3, damage="gaussian,blur")
    assert metrics == json.loads((tmp_path / "out" / "metrics.json").read_text())
    inputs = GREY8.scale(np.stack([blobs(index)[..., None] for index in range(COUNT)]))
    assert metrics["clean"]["ssim"] == pytest.approx(
        np.mean([ssim(model(x), 1 - x) for x in inputs]), abs=1e-4
    )
    for kind in ("gaussian", "blur"):
        outputs = [[model(perturb(x, kind, level, 3)) for level in (1, 2, 3)] for x in inputs]
        outcomes = list(zip(inputs, outputs, strict=True))
        mse = np.array([[np.mean((255 * (y - model(x))) ** 2) for y in ys] for x, ys in outcomes])
        similarity = np.array([[ssim(y, model(x)) for y in ys] for x, ys in outcomes])
        expected = {
            "amse": mse.mean(),
            "amse_std": mse.mean(1).std(),
            "assim": similarity.mean(),
            "assim_std": similarity.mean(1).std(),
            "amse_area": PERTURBATIONS[kind].strengths[2] * mse.sum(1).mean() / 3,
        }
        found = metrics["robustness"][kind]
        assert {name: found[name] for name in expected} == pytest.approx(expected, rel=2e-3)
        assert found["imitated"] == (kind == "gaussian")
        at_nl2 = [peak_signal_noise_ratio(1 - x, ys[1], data_range=1) for x, ys in outcomes]
        assert found["levels"][1]["psnr"] == pytest.approx(np.mean(at_nl2), rel=1e-4)
    others = (1 - inputs).sum(0) - (1 - inputs)
    errors = np.abs(others / (COUNT - 1) - (1 - inputs)).mean()
    assert metrics["trivial"]["mean_image"]["clean"]["mae"] == pytest.approx(errors, rel=1e-4)
    assert metrics["trivial"]["mean_image"]["robustness"]["gaussian"]["amse"] == 0


@pytest.mark.charts
def test_a_right_model_is_passed_on_one_offline_page(tmp_path, task, evaluate):
    metrics = evaluate(invert_left, *task, damage="all")
    assert metrics["verdict"][0]["tone"] == "good"
    assert headlines(metrics)[0] == "The model beats the trivial answers."
    assert metrics["clean"]["psnr"] == 100
    page = Page(tmp_path / "out")
    assert re.search("Verdict.*Figure 1.*Table 1.*†.*Figure 2.*Figure 3.*Figure 4", page.text)
    assert re.search(r"Model ugac-plus \w{8}.*From domain A, in .*a To .*b .*Date 20", page.text)
    assert re.search(r"The worst image.*\[input\].*\[error\].*On clean input", page.text)
    assert "script" not in page.tags
    assert page.links
    assert all(link.startswith("data:image/") for link in page.links)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda x: x, "The model copies its input."),
        (lambda x: 0.98 * x + 0.01, "The model copies its input."),
        (lambda x: 0 * x + 0.5, "The model returns a nearly constant image."),
        (
            lambda x: 0.01 * x + torch.linspace(0, 1, 32),
            "The model returns a nearly constant image.",
        ),
        (lambda x: invert(x).roll(2, 3), "The output is shifted 2 pixels to the right."),
        (
            lambda x: invert(x).roll((-1, -1), (2, 3)),
            "The output is shifted 1 pixel up and 1 pixel to the left.",
        ),
    ],
)
def test_a_cheating_model_is_named_beside_both_trivial_answers(
    tmp_path, evaluate, change, said, paired
):
    for index in range(COUNT):
        save(tmp_path / "a" / f"{index}.png", discs(index))
        save(tmp_path / "b" / f"{index}.png", 255 - discs(index))
    metrics = evaluate(change, tmp_path / "a", tmp_path / "b", paired=paired, damage="blur")
    faults = [line for line in headlines(metrics) if re.search("copies|constant|shifted", line)]
    assert faults == headlines(metrics)[:1] == [said]
    assert "Its robustness means little while its translations are poor." in headlines(metrics)
    assert re.search(f"{said}.*ugac-plus.*copied input.*mean image", Page(tmp_path / "out").text)


def test_the_verdict_names_and_pictures_where_a_model_fails(tmp_path, task, evaluate):
    def fragile(x):
        return torch.where(x.amin((1, 2, 3), keepdim=True) < -0.4, x, invert_left(x))

    steadiness = evaluate(fragile, *task, damage="gaussian,jpeg")["verdict"][1]
    assert steadiness["tone"] == "caution"
    assert steadiness["headline"] == "It stays ahead under 1 of 2 kinds of damage."
    assert "under medium Gaussian noise." in steadiness["detail"]
    shown = Page(tmp_path / "out").text.partition("The worst image")[0]
    assert re.search(r"medium Gaussian noise \[input\].*\[ugac-plus\].*\[truth\]", shown)
    assert not re.search("NL|AMSE", shown)


def test_file_names_stay_text(tmp_path, pairs, evaluate):
    names = ["<img src=x onerror=alert(1)>", "=HYPERLINK(1)", "@a,'b", "{{ 7 }} &amp; $x$"]
    if os.name == "nt":
        names = names[1:]
    for folder in pairs:
        for index, name in enumerate(names):
            (folder / f"{index}.png").rename(folder / f"{name}.png")
    evaluate(invert, *pairs)
    page = Page(tmp_path / "out")
    assert all(f"{name}.png" in page.text for name in names)
    assert "x" not in page.links
    with (tmp_path / "out" / "images.csv").open(newline="") as file:
        cells = {row["file"] for row in csv.DictReader(file)}
    assert cells >= {"./=HYPERLINK(1).png", "./@a,'b.png", "{{ 7 }} &amp; $x$.png"}


def test_every_layout_of_the_same_pairs_scores_the_same(tmp_path, pairs, evaluate):
    layouts = {
        "cyclegan": ("testA/{}_A.png", "testB/{}_B.tif"),
        "nested": ("A/test/{}.png", "B/test/{}.png"),
    }
    for index in range(COUNT):
        images = blobs(index), 255 - blobs(index)
        save(tmp_path / "pix2pix" / "val" / f"{index}.png", np.hstack(images))
        for layout, names in layouts.items():
            for name, image in zip(names, images, strict=True):
                save(tmp_path / layout / name.format(index), image)
    expected = evaluate(torch.cos, *pairs)
    for data in ("set", "pix2pix", "pix2pix/val", *layouts):
        assert evaluate(torch.cos, tmp_path / data) == expected
    assert evaluate(torch.cos, *pairs[::-1], reverse=True)["clean"] == expected["clean"]


def test_numbered_files_of_unrelated_images_are_not_taken_for_pairs(tmp_path, evaluate):
    for index in range(24):
        save(tmp_path / "ab"[index % 2] / f"{index // 2}.png", discs(index))
    folders = tmp_path / "a", tmp_path / "b"
    metrics = evaluate(invert, *folders, damage="gaussian")
    assert (metrics["data"]["pairs"], metrics["clean"]["psnr"]) == (0, None)
    assert metrics["robustness"]["gaussian"]["amse"] > 0
    assert headlines(metrics)[0] == "Accuracy is unknown without aligned pairs."
    assert "share no more edges" in Page(tmp_path / "out").text
    assert evaluate(invert, *folders, paired=True)["data"]["pairs"] == 12


def test_bad_files_are_named_once_the_rest_is_reported(tmp_path, pairs, evaluate):
    (pairs[0] / "0.png").write_bytes(b"broken")
    save(pairs[1] / "1.png", blobs(1, (32, 40)))
    save(pairs[0] / "2.png", blobs(2, channels=3))
    (pairs[1] / "3.png").unlink()
    with pytest.raises(
        UgacError, match=r"(?s)0\.png: is not a PNG.*2\.png: is in colour.*1\.png: is 32×40"
    ):
        evaluate(invert, *pairs)
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert [metrics["data"][key] for key in ("inputs", "pairs")] == [8, 6]
    assert metrics["clean"]["psnr"] == 100


def test_mixed_sizes_other_units_and_a_single_image(tmp_path, evaluate):
    hounsfield = Domain(channels=1, dtype="int16", low=-1000, high=1000)
    for index, shape in enumerate([(17, 19), (355, 32), (5, 2)]):
        pixels = blobs(index, (40, 400), top=2000, dtype=np.int16).T[: shape[0], : shape[1]] - 1000
        save(tmp_path / "a" / f"{index}.tif", pixels)
        save(tmp_path / "b" / f"{index}.tif", 20 - pixels)
    for limit in (None, 1):
        metrics = evaluate(invert, tmp_path / "a", tmp_path / "b", domain=hounsfield, limit=limit)
        assert metrics["data"]["pairs"] == (limit or 3)
        assert metrics["clean"]["psnr"] == pytest.approx(40, abs=0.01)


def test_blank_slices_change_nothing(pairs, evaluate):
    expected = evaluate(lambda x: 0.9 - x, *pairs)
    for index in range(4):
        for folder in pairs:
            save(folder / f"end{index}.png", blobs(index, top=index))
    assert evaluate(lambda x: 0.9 - x, *pairs) == expected


def test_neither_mixed_sizes_nor_a_limit_weaken_the_mean_image(tmp_path, evaluate):
    def mean_image(**options):
        metrics = evaluate(invert, tmp_path / "a", tmp_path / "b", paired=True, **options)
        return metrics["trivial"]["mean_image"]["clean"]["psnr"]

    for index in range(COUNT):
        ramp = np.linspace(0, 250, 32 + index).astype(np.uint8)[:, None].repeat(20 + index, 1)
        save(tmp_path / "a" / f"{index}.png", 255 - ramp)
        save(tmp_path / "b" / f"{index}.png", ramp)
    assert min(mean_image(), mean_image(limit=1)) > 35


def test_a_few_images_earn_no_confident_verdict(task, evaluate):
    metrics = evaluate(invert_left, *task, limit=3)
    assert {finding["tone"] for finding in metrics["verdict"]} == {"caution"}
    assert headlines(metrics)[-1] == "These results rest on only 3 subjects."


def test_folders_in_the_wrong_order_are_noticed(tmp_path, evaluate):
    for index in range(COUNT):
        save(tmp_path / "a" / f"{index}.png", discs(index))
        save(tmp_path / "b" / f"{index}.png", discs(index) // 2)
    right, wrong = (
        headlines(evaluate(lambda x: x / 2, *(tmp_path / name for name in order)))
        for order in ("ab", "ba")
    )
    assert "order" not in right[0]
    assert wrong[0] == "The domains seem to be in the wrong order."


def test_brightening_sparse_spots_is_not_copying(tmp_path, evaluate):
    for index in range(COUNT):
        spots = np.uint8(np.random.default_rng(index).random((32, 32)) < 0.01) * 60
        save(tmp_path / "ab"[index % 2] / f"{index}.png", spots * (1 + index % 2))
    metrics = evaluate(lambda x: 2 * x, tmp_path / "a", tmp_path / "b")
    assert not metrics["behaviour"]["copies_input"]
    assert "(the first are 0.png and 1.png)" in Page(tmp_path / "out").text


def test_a_split_keeps_all_its_subfolders_and_survives_a_stray_file(tmp_path, evaluate):
    for index, name in enumerate(["patient", "valerie", "test_retest"]):
        save(tmp_path / "set" / "testA" / name / "1_A.png", blobs(index))
        save(tmp_path / "set" / "testB" / name / "1_B.png", 255 - blobs(index))
    save(tmp_path / "set" / "testA" / "extra.png", blobs(9))
    assert evaluate(invert, tmp_path / "set")["data"]["pairs"] == 3


@pytest.mark.parametrize(
    ("levels", "palette", "missing"),
    [
        ((0, 1, 2), "[0, 1, 2]", None),
        ((0, 1, 2), "maps", None),
        ((0, 1, 2), "[0, 1]", 2),
        ((0, 128, 255), "[0, [1.0, 1.0, 1.0], 255]", 128),
        ((0, 128, 255), "cityscapes", 128),
    ],
)
def test_a_palette_must_name_every_class_of_a_mask(tmp_path, evaluate, levels, palette, missing):
    for index in range(COUNT):
        mask = np.uint8(levels)[np.digitize(discs(index), [1, 160])]
        save(tmp_path / "a" / f"{index}.png", 255 - discs(index))
        save(tmp_path / "b" / f"{index}.png", mask)
    if palette.startswith("["):
        (tmp_path / "p.yaml").write_text(palette)
        palette = tmp_path / "p.yaml"

    def exchanging(x):
        return (
            torch.tensor(levels)[[1, 2, 0]][torch.bucketize(x, torch.tensor([0.374, 0.999]))] / 255
        )

    arguments = exchanging, tmp_path / "a", tmp_path / "b"
    if missing:
        with pytest.raises(UgacError, match=rf"no class for the labels' colour \[{missing}, "):
            evaluate(*arguments, palette=palette)
    else:
        assert evaluate(*arguments, palette=palette)["clean"]["iou_segm"] == pytest.approx(1 / 3)


def test_clipping_is_an_option(pairs, evaluate):
    def amse(**options):
        return evaluate(lambda x: x / 4, *pairs, damage="uniform", **options)["robustness"][
            "uniform"
        ]["amse"]

    assert amse() == pytest.approx(
        np.mean([(255 * k / 4) ** 2 / 3 for k in (0.2, 0.4, 0.6)]), rel=0.03
    )
    assert amse(clip=True) < 0.8 * amse()


def test_someone_elses_files_are_not_replaced(tmp_path, pairs, evaluate):
    save(tmp_path / "out" / "kept.png", blobs(0))
    (tmp_path / "out" / "report.html").write_text("mine")
    with pytest.raises(UgacError, match=r"report\.html: exists"):
        evaluate(invert, *pairs)
    assert (tmp_path / "out" / "report.html").read_text() == "mine"


def test_label_scores_in_both_directions(tmp_path, evaluate):
    data = label_pairs(tmp_path / "labels", "val", 12)
    options = {"domain": RGB8, "palette": "facades"}
    right = evaluate(to_labels, data, **options)["clean"]
    assert [right[key] for key in ("acc_segm", "iou_segm", "iou_p2p")] == [1, 1, None]
    facade = torch.tensor([0, 48 / 255, 1]).view(3, 1, 1)
    metrics = evaluate(lambda x: 0 * x + facade, data, **options)
    lazy = metrics["clean"]
    assert metrics["trivial"]["commonest_class"]["clean"] == pytest.approx(lazy)
    assert lazy["acc_segm"] == pytest.approx(1 / 3)
    assert lazy["iou_segm"] == pytest.approx(lazy["pixel_accuracy"] / 3)

    photos = evaluate(
        to_photo,
        data,
        reverse=True,
        scorer_data=label_pairs(tmp_path / "more", "train", 6),
        **options,
    )
    assert photos["clean"]["iou_p2p"] > 0.95
    assert photos["trivial"]["mean_image"]["clean"]["iou_p2p"] < 0.5
    assert re.search(r"trained on 6 other pairs.* is (0\.9|1\.0)", Page(tmp_path / "out").text)
    with pytest.raises(UgacError, match="palette cityscapes: most pixels"):
        evaluate(invert, data, domain=RGB8, palette="cityscapes")


def test_realism_without_its_extra_names_the_install_command(
    tmp_path, pairs, evaluate, monkeypatch
):
    monkeypatch.setattr("ugac.utils.extras.find_spec", lambda _: None)
    with pytest.raises(UgacError, match=r"pip install 'ugac\[realism\]'"):
        evaluate(invert, *pairs, realism=True)
    assert evaluate(invert, *pairs, realism=None, paired=False)["realism"] is None
    assert "ugac[realism]" in Page(tmp_path / "out").text


def test_two_halves_of_one_set_are_equally_real(tmp_path, real_data, evaluate, dinov2):
    files = sorted(real_data.glob("ixi64/*B/*.png"))
    for index, choice in enumerate(np.random.default_rng(0).permutation(len(files))[:32]):
        save(tmp_path / "ab"[index % 2] / f"{index}.png", pixels_of(files[choice]))
    metrics = evaluate(lambda x: x, tmp_path / "a", tmp_path / "b", domain=GREY16, realism=None)
    kernel = metrics["realism"]["kernel"]
    assert kernel["low"] < 0 < kernel["high"]
    assert metrics["trivial"]["mean_image"]["realism"]["kernel"]["low"] > kernel["high"]
    said = "compare 16 outputs with 16 real images in the features of facebook/dinov2-small"
    assert said in Page(tmp_path / "out").text
