import csv
import re
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
from helpers import (
    GREY8,
    RGB8,
    cells,
    discs,
    identity_translator,
    pixels_of,
    run_command,
    save,
    train_tiny,
    trained_model,
    with_card,
)
from pydicom.data import get_testdata_file
from scans import head, save_nifti
from scipy.stats import spearmanr

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain

FLOAT = Domain(channels=1, dtype="float32", low=0, high=1)


def deviation(source):
    """Errors are largest at middle greys, which neither brightness nor a constant tells."""
    return (source > 0) * (0.02 + 0.1 * np.exp(-(((source - 0.55) / 0.15) ** 2)))


def pair(seed, margin=0):
    source = np.pad(discs(seed) / np.float32(255), margin)
    return source, np.float32(np.random.default_rng(seed).normal(source, deviation(source)))


def pair_folders(folder, seeds, name="{}.tif", make=pair):
    for seed in seeds:
        for side, image in zip("AB", make(seed), strict=True):
            save(folder / side / name.format(seed), image)
    return folder / "A", folder / "B"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folders = pair_folders(tmp_path_factory.mktemp("pairs"), range(30), make=lambda n: pair(n, 16))
    return ugac.calibrate(identity_translator(FLOAT), *folders, quiet=True), folders


def test_sigma_and_intervals_tell_the_true_error_in_the_foreground(fitted):
    sources, truths = np.array([pair(seed, 16) for seed in range(100, 140)]).transpose(1, 0, 2, 3)
    result, inside = fitted[0].volume(sources), sources > 0
    np.testing.assert_array_equal(result.image, identity_translator(FLOAT).volume(sources).image)
    assert result.calibrated
    assert 0.9 < ((result.lower <= truths) & (truths <= result.upper))[inside].mean() < 0.95
    assert spearmanr(result.sigma[inside], deviation(sources)[inside])[0] > 0.7
    errors = (truths - sources)[inside]
    assert np.square(result.sigma[inside]).mean() == pytest.approx(errors.var(), rel=0.2)


def test_intervals_lean_towards_a_bias_and_still_hold_the_image(fitted):
    too_bright = identity_translator(FLOAT, change=lambda x: x + 0.3)
    source, truth = pair(200, 16)
    result, inside = ugac.calibrate(too_bright, *fitted[1], quiet=True)(source), source > 0
    assert (result.upper >= result.image).all()
    assert (result.upper - result.image)[inside].mean() < 0.02
    assert (result.lower <= truth)[inside].mean() > 0.85
    assert result.sigma[inside].mean() == pytest.approx(0.31, abs=0.03)


@pytest.mark.charts
def test_the_report_sets_sigma_beside_its_rivals(fitted, tmp_path):
    seeds = range(100, 112)
    folders = pair_folders(tmp_path, seeds)
    metrics = ugac.evaluate(
        fitted[0], *folders, out=tmp_path / "out", damage="gaussian", quiet=True
    )
    clean = metrics["uncertainty"]["levels"][0]
    sources, truths = np.array([pair(seed) for seed in seeds]).transpose(1, 0, 2, 3)
    inside = (sources > 0.05) | (np.abs(truths) > 0.05)
    result, errors = fitted[0].volume(sources), np.abs(truths - sources)[inside]
    covered = ((result.lower <= truths) & (truths <= result.upper))[inside].mean()
    expected = {
        "spearman": spearmanr(result.sigma[inside], errors)[0],
        "coverage": covered,
        "width": (result.upper - result.lower)[inside].mean(),
    }
    assert {key: clean["model"][key] for key in expected} == pytest.approx(expected, abs=1e-3)
    brightness = spearmanr(sources[inside], errors)[0]
    assert clean["brightness"]["spearman"] == pytest.approx(brightness, abs=1e-3)
    assert clean["constant"]["width"] == pytest.approx(2 * np.quantile(errors, covered), rel=0.01)
    assert clean["model"]["ause"] < min(clean["brightness"]["ause"], clean["constant"]["ause"])
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "σ ranks errors better than brightness" in page
    assert "Sparsification and reliability" in page


def test_the_verdict_tells_intervals_that_fall_short_and_pairs_that_were_used(fitted, tmp_path):
    def headlines(*folders):
        metrics = ugac.evaluate(
            fitted[0], *folders, out=tmp_path / "out", damage="none", limit=8, quiet=True
        )
        return " ".join(f["headline"] for f in metrics["verdict"] if f["tone"] == "bad")

    assert "calibrated on 8 of these files" in headlines(*fitted[1])
    dimmer = pair_folders(tmp_path, range(50, 60), make=lambda n: (pair(n)[0], pair(n)[1] / 2))
    assert "The 90% intervals fall short." in headlines(*dimmer)


@pytest.mark.parametrize(
    ("names", "options", "subjects", "said"),
    [
        (range(9), {}, 9, "at least 10 subjects, .* there are 9. .*--coverage 0.88"),
        (range(12), {"coverage": 0.95}, 12, "95% needs at least 20"),
        ([f"sub-01_{n}" for n in range(12)], {}, 1, "there is 1. .*--subject"),
        ([f"patient{n // 10}/{n}" for n in range(20)], {}, 2, "there are 2."),
        ([f"{n % 3}__{n}" for n in range(12)], {}, 3, "there are 3."),
        ([f"{n}_s{n % 4}_0" for n in range(12)], {"subject": r"_(s\d)_"}, 4, "there are 4."),
    ],
)
def test_too_few_subjects_get_no_promise_and_are_told_what_it_takes(
    tmp_path, capsys, names, options, subjects, said
):
    for seed, name in enumerate(names):
        folders = pair_folders(tmp_path, [seed], f"{name}.tif")
    model = ugac.calibrate(identity_translator(FLOAT), *folders, quiet=True, **options)
    assert (model.card.calibration.subjects, model.card.calibration.coverage) == (subjects, None)
    assert re.search(f"no intervals.*{said}", capsys.readouterr().err)


def test_the_remedies_for_too_few_subjects_work(tmp_path):
    folders, model = pair_folders(tmp_path, range(10), "sub-01_{}.tif"), identity_translator(FLOAT)
    assert ugac.calibrate(model, *folders, subject=".+", quiet=True)(pair(0)[0]).calibrated
    (folders[1] / "sub-01_0.tif").unlink()  # and its partner is left out
    nine = ugac.calibrate(model, *folders, subject=".+", coverage=0.88, quiet=True)
    assert (nine.card.calibration.subjects, nine.card.calibration.coverage) == (9, 0.88)
    with pytest.raises(UgacError, match="coverage cannot be 90"):
        ugac.calibrate(model, *folders, coverage=90)


@pytest.mark.parametrize("heads", [True, False])
def test_one_subject_rescales_sigma_to_the_true_error(tmp_path, data, run, capsys, heads):
    plain = (
        trained_model(data, out=run) if heads else train_tiny(data, out=run, method="cut", steps=1)
    )
    folders = pair_folders(tmp_path / "pairs", [0], "{}.png", eight_bits)
    ugac.calibrate(plain, *folders, out=tmp_path / "new", unchecked=True, quiet=True)
    source, truth = eight_bits(0)
    result, levels = (
        ugac.load(tmp_path / "new")(source),
        [d.background_value for d in plain.domains()],
    )
    inside = (np.abs(source - levels[0]) > 12.75) | (np.abs(truth - levels[1]) > 12.75)
    errors = (result.image - truth)[inside]
    assert np.square(result.sigma[inside]).mean() == pytest.approx(
        np.square(errors).mean(), rel=0.01
    )
    assert np.ptp(result.sigma / (plain(source).sigma if heads else 1)) < 1e-3
    assert (result.lower, result.calibrated) == (None, False)
    capsys.readouterr()
    ugac.translate(tmp_path / "new", folders[0], out=tmp_path / "out", quiet=True)
    assert "σ was only rescaled, on 1 subject" in capsys.readouterr().err
    assert not (tmp_path / "out/lower").exists()


def test_copies_of_a_pair_count_once(tmp_path):
    folders = pair_folders(tmp_path, range(12), make=lambda seed: pair(seed % 6))
    model = ugac.calibrate(identity_translator(FLOAT), *folders, quiet=True)
    assert model.card.calibration.subjects == 6


def test_scans_on_different_grids_are_pairs_in_both_directions(tmp_path):
    volume = head(0, top=1)
    save_nifti(tmp_path / "A/sub-01_T1w.nii", volume)
    save_nifti(tmp_path / "B/sub-01_T2w.nii", volume[::2] + 0.2, np.diag([2, 1, 1, 1]))
    lifted = FLOAT.model_copy(update={"background": (0.2,)})
    model = ugac.calibrate(
        identity_translator(FLOAT, lifted), tmp_path / "A", tmp_path / "B", quiet=True
    )
    assert model.card.calibration.sigma_factors == pytest.approx([2, 2], rel=0.05)  # σ was 0.1


def test_calibration_keeps_the_passes_that_it_was_given(fitted):
    first = ugac.calibrate(ugac.load(identity_translator(FLOAT), passes=3), *fitted[1], quiet=True)
    assert ugac.calibrate(first, *fitted[1], quiet=True).card.calibration.passes == 3


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (lambda n: pair(n)[1] * (n > 2), r"0\.tif: is blank, but its partner is not"),
        (lambda n: pair(n)[0], "equal the model's own translations"),
    ],
)
def test_truths_that_are_none_are_refused(tmp_path, truth, cause):
    folders = pair_folders(tmp_path, range(12), make=lambda n: (pair(n)[0], truth(n)))
    with pytest.raises(UgacError, match=cause):
        ugac.calibrate(identity_translator(FLOAT), *folders, quiet=True)
    with pytest.raises(UgacError, match="overlap"):
        ugac.calibrate(identity_translator(FLOAT), folders[0], folders[0], quiet=True)


def test_a_misaligned_pair_is_named(tmp_path, capsys):
    folders = pair_folders(tmp_path, range(12))
    save(folders[1] / "7.tif", np.roll(pair(7)[1], 5, axis=0))
    ugac.calibrate(identity_translator(FLOAT), *folders)
    assert (
        "1 subject(s) have over twice the median error, which widens all intervals: 7.tif"
        in capsys.readouterr().err
    )


def test_folders_in_the_wrong_order_are_refused(tmp_path, run):
    def negatives(seed):
        return cells(seed, 200, 30), cells(seed, 60, 220)

    model = trained_model(*pair_folders(tmp_path / "data", range(30), "{}.png", negatives), out=run)
    a, b = pair_folders(tmp_path / "pairs", range(40, 50), "{}.png", negatives)
    with pytest.raises(UgacError, match="B: 100% of its images are unlike"):
        ugac.calibrate(model, b, a, quiet=True)
    assert ugac.calibrate(model, b, a, unchecked=True, quiet=True).card.calibration


def test_unaligned_namesakes_are_refused(tmp_path):
    folders = pair_folders(tmp_path, range(12), make=lambda n: (pair(n)[0], pair(n + 50)[1]))
    with pytest.raises(UgacError, match="not all aligned pairs"):
        ugac.calibrate(identity_translator(FLOAT), *folders, quiet=True)


def test_a_volume_counts_once_and_gets_nifti_intervals(tmp_path):
    def write(seeds):
        for seed in seeds:
            slices = np.array([pair(10 * seed + z) for z in range(6)])
            for side, volume in zip("AB", slices.transpose(1, 2, 3, 0), strict=True):
                (tmp_path / side).mkdir(exist_ok=True)
                nibabel.save(
                    nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / side / f"{seed}.nii"
                )
        return tmp_path / "A", tmp_path / "B"

    translator = identity_translator(FLOAT, slices=3)
    assert ugac.calibrate(translator, *write(range(3)), quiet=True).card.calibration.subjects == 3
    calibrated = ugac.calibrate(translator, *write(range(3, 10)), coverage=0.8, quiet=True)
    assert calibrated.card.calibration.subjects == 10
    write([10])
    ugac.translate(calibrated, tmp_path / "A/10.nii", out=tmp_path / "out", quiet=True)
    lower, upper, truth = (
        nibabel.load(tmp_path / f / "10.nii") for f in ("out/lower", "out/upper", "B")
    )
    assert b"lower bound" in lower.header["descrip"].item()
    real = truth.get_fdata()
    assert (
        0.8 < ((lower.get_fdata() <= real) & (real <= upper.get_fdata()))[real != 0].mean() < 0.95
    )


def test_intervals_in_a_result_folder_are_not_taken_for_images(fitted, tmp_path):
    inputs, _ = pair_folders(tmp_path, [0])
    ugac.translate(fitted[0], inputs, out=inputs / "result", quiet=True)
    assert (inputs / "result/lower/0.tif").exists()
    for folder, found in ((inputs, "0.tif"), (inputs / "result", "images/0.tif")):
        outcomes = ugac.translate(fitted[0], folder, out=tmp_path / "again", quiet=True)
        assert [outcome.file for outcome in outcomes] == [found]


def test_dicom_bounds_and_sigma_say_what_they_are(fitted, tmp_path):
    source = get_testdata_file("MR_small.dcm")
    wide = Domain(channels=1, dtype="int16", low=0, high=2200)
    ugac.translate(with_card(fitted[0], a=wide, b=wide), source, out=tmp_path / "with", quiet=True)
    ugac.translate(identity_translator(wide), source, out=tmp_path / "without", quiet=True)
    names = "with/images", "with/lower", "with/upper", "with/sigma", "without/sigma"
    files = [pydicom.dcmread(tmp_path / name / "MR_small.dcm") for name in names]
    contents = [
        "translation",
        "lower bound",
        "upper bound",
        "calibrated sigma",
        "uncalibrated sigma",
    ]
    assert [file.SeriesDescription for file in files] == [f"SYNTHETIC {c} (ugac)" for c in contents]
    assert len({file.SeriesNumber for file in files[:4]}) == 4


def eight_bits(seed):
    return tuple(np.uint8(255 * image.clip(0, 1)) for image in pair(seed))


@pytest.mark.parametrize("role", ["A", "B", "pairs"])
def test_pairs_that_were_trained_on_are_refused_in_any_format(tmp_path, role):
    data = pair_folders(tmp_path / "data", range(12), "{}.png", eight_bits)
    pairs = pair_folders(tmp_path / "pairs", range(20, 32), "{}.png", eight_bits)
    known = pair_folders(tmp_path / "known", [25], "other name.tif", eight_bits)
    if role != "pairs":
        shutil.copy(
            tmp_path / "known" / role / "other name.tif", tmp_path / "data" / role / "0a.tif"
        )
    model = train_tiny(*data, out=tmp_path / "run", pairs=known if role == "pairs" else None)
    with pytest.raises(UgacError, match=r"trained on 1 of these pairs, such as 25\.png"):
        ugac.calibrate(model, *pairs, quiet=True)
    metrics = ugac.evaluate(
        model, *pairs, out=tmp_path / "out", damage="none", limit=12, quiet=True
    )
    assert any("trained on 1 of these files" in f["headline"] for f in metrics["verdict"])


@pytest.mark.parametrize("heads", [True, False])
def test_the_command_makes_a_model_that_writes_intervals(tmp_path, run, heads):
    def colours(seed):
        source, truth = eight_bits(seed)
        return source, np.dstack([truth, 255 - truth, truth // 2])

    data = pair_folders(tmp_path / "data", range(12), "{}.png", colours)
    pairs = pair_folders(tmp_path / "pairs", range(20, 32), "{}.png", colours)
    plain = trained_model(*data, out=run) if heads else train_tiny(*data, out=run, method="cut")
    model, out = tmp_path / "new", tmp_path / "out"
    result = run_command("calibrate", run, *pairs, "--out", model, "--coverage", 0.8)
    assert (result.returncode, "on 12 subjects" in result.stderr) == (0, True)
    assert "80% intervals" in ugac.inspect(model)

    ugac.translate(model, pairs[0], out=out, quiet=True)
    lower, image, upper = (pixels_of(out / f / "20.png") for f in ("lower", "images", "upper"))
    exact = ugac.load(model)(colours(20)[0])
    np.testing.assert_allclose(exact.image, plain(colours(20)[0]).image, atol=1e-3)
    assert (lower.shape, lower.dtype) == ((32, 32, 3), RGB8.dtype)
    assert ((lower <= exact.lower) & (lower <= image) & (exact.upper <= upper)).all()
    rows = csv.DictReader((out / "summary.csv").read_text().splitlines())
    assert {row["calibrated"] for row in rows} == {"true"}
    with pytest.raises(UgacError, match="holds a calibrated model's intervals"):
        ugac.translate(plain, pairs[0], out=out, quiet=True)
    with pytest.raises(UgacError, match="not 9"):
        ugac.load(model, passes=9)


def test_only_an_earlier_calibration_is_overwritten(fitted, tmp_path):
    identity = identity_translator(FLOAT)
    plain = trained_model(*fitted[1], out=tmp_path / "run")
    fresh = pair_folders(tmp_path / "fresh", range(40, 50), make=lambda seed: pair(seed, 16))
    for _ in range(2):
        ugac.calibrate(plain, *fresh, out=tmp_path / "new", quiet=True)
    for out in (tmp_path / "run", tmp_path / "run/model.safetensors", fresh[0] / "40.tif"):
        with pytest.raises(UgacError, match=r"is a folder|would be lost"):
            ugac.calibrate(identity, *fresh, out=out, quiet=True)
    with pytest.raises(UgacError, match="would be lost"):
        ugac.calibrate(tmp_path / "new", *fresh, out=tmp_path / "new", quiet=True)


def test_a_swapped_model_takes_its_pairs_in_the_order_of_training(tmp_path):
    folders = pair_folders(tmp_path, range(10), make=lambda n: (pair(n)[0], eight_bits(n)[1]))
    swapped = with_card(identity_translator(GREY8, FLOAT), swapped=True)
    assert ugac.calibrate(swapped, *folders, quiet=True)(discs(50)).sigma.max() < 0.3
