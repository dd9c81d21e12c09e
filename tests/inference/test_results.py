"""A result folder loses nothing and mixes nothing, whatever happens to the command."""

import csv
import json
import random
import shutil
import signal
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from helpers import GREY8, blobs, fill, identity_translator, save, with_card
from pydicom.data import get_testdata_file

import ugac
from ugac import UgacError
from ugac.data.normalization import Domain
from ugac.inference.translate import _Worker
from ugac.io.results import translations_in
from ugac.utils.errors import Stopped


def scaler(factor, **card):
    """Multiplies by `factor`, with a σ of 25.5 times that."""
    target = Domain(channels=1, dtype="float32", low=0, high=255 * factor)
    return with_card(identity_translator(GREY8, target), **card)


def rows(out):
    with (out / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("[is]*/**/*.*")}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("seed", range(6))
def test_no_result_is_lost_or_mixed(tmp_path, out, monkeypatch, seed):
    rng, replace = random.Random(seed), Path.replace
    names = "p1/a.png", "p1/a.tif", "p1/b.png", "p2/a.png", "p2/A.png", "x/p1/a.png", "x/p1/b.png"
    values = {tmp_path / name: value for value, name in enumerate(names, 11)}
    for path, value in values.items():
        save(path, np.full((8, 8), value, np.uint8))
    models = {1: scaler(1), 10: scaler(10), 100: scaler(100, heads=False)}
    factors = {model.name: factor for factor, model in models.items()}
    monkeypatch.setattr("ugac.inference.sharing._MAX_THREADS", 1)

    def on_disk():
        """Each image's source and model, told by its pixels, and checked against its σ."""
        found = {}
        for path in out.glob("images/**/*.tif"):
            pixel = round(float(tifffile.imread(path)[0, 0]))
            factor = max(f for f in models if pixel > 10 * f)
            found[path] = pixel // factor, factor
        for path in out.glob("sigma/**/*.tif"):
            _, factor = found[out / "images" / path.relative_to(out / "sigma")]
            assert tifffile.imread(path)[0, 0] == pytest.approx(25.5 * factor, rel=1e-3)
        return found

    ever = set()
    for _ in range(12):
        factor = rng.choice(list(models))
        inputs = rng.sample([p for p in values if p.name != "A.png"], rng.randint(1, 3))
        inputs = rng.choice([inputs, inputs, [tmp_path / "p2/A.png"], [tmp_path / "x/p1"]])
        fault, at, calls = (
            rng.choice([None, "kill", "interrupt", "full"]),
            rng.randrange(20),
            count(),
        )

        def failing(source, target, fault=fault, at=at, calls=calls):
            if next(calls) == at and fault:
                if fault == "kill":
                    shutil.copytree(out, tmp_path / "killed")
                elif fault == "interrupt":
                    raise KeyboardInterrupt
                else:
                    raise OSError(28, "No space left on device")
            return replace(source, target)

        finished = []
        with monkeypatch.context() as patch, suppress(UgacError, KeyboardInterrupt):
            patch.setattr(Path, "replace", failing)
            finished = ugac.translate(models[factor], inputs, out=out, quiet=True)
        if killed := (tmp_path / "killed").exists():
            shutil.rmtree(out)
            (tmp_path / "killed").rename(out)
        on_disk()
        if killed or not finished:  # any later call makes the folder whole
            finished = ugac.translate(models[factor], inputs[0], out=out, quiet=True)

        found, listed = on_disk(), [row for row in rows(out) if row["output"]]
        assert ever <= (ever := {value for value, _ in found.values()})
        assert found == {
            out / row["output"]: (values[Path(row["source"])], factors[row["model"]])
            for row in listed
        }
        with_sigma = [path for path, (_, own) in found.items() if own != 100]
        assert len(list(out.glob("sigma/**/*.tif"))) == len(with_sigma)
        assert {found[out / outcome.output][1] for outcome in finished} == {factor}


def test_a_stopped_command_lists_what_it_did_and_goes_on(tmp_path, out, monkeypatch):
    folder, calls = fill(tmp_path / "in", 8), []

    def change(x):
        calls.append(None)
        if len(calls) == 5:
            assert rows(out)  # while the command runs
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            stops[0].wait()
        return x

    stops = [threading.Event()]
    original = _Worker.run
    monkeypatch.setattr(
        "ugac.inference.translate._Worker.run",
        lambda self, *rest: (stops.insert(0, self.stop), original(self, *rest))[1],
    )
    monkeypatch.setattr("ugac.inference.sharing._MAX_THREADS", 1)
    model = identity_translator(GREY8, change=change)
    with pytest.raises(Stopped, match="SIGTERM"):
        ugac.translate(model, folder, out=out)
    assert [row["file"] for row in rows(out)] == ["0.png", "1.png", "2.png", "3.png"]
    (out / "sigma/0.tif").unlink()
    save(folder / "1.png", blobs(99))
    (folder / "2.png").touch()
    ugac.translate(model, folder, out=out)
    assert (len(calls), len(rows(out))) == (5 + 2 + 4, 8)


def test_a_second_command_is_kept_out(tmp_path, out):
    folder, refusals = fill(tmp_path / "in", 1), []

    def change(x):
        with pytest.raises(UgacError, match="another process") as refusal:
            ugac.translate(scaler(2), folder, out=out)
        refusals.append(refusal)
        return x

    ugac.translate(identity_translator(GREY8, change=change), folder, out=out)
    assert refusals


def patient(path, name):
    file = pydicom.dcmread(get_testdata_file("MR_small.dcm"))
    file.PatientID = name
    path.parent.mkdir(exist_ok=True)
    file.save_as(path)
    return path.parent


def test_two_patients_with_one_name_are_both_kept(tmp_path, out, capsys):
    model = identity_translator(Domain(channels=1, dtype="int16", low=0, high=2200))
    for name in ("p1", "p2", "p2"):
        ugac.translate(model, patient(tmp_path / name / "T1.dcm", name), out=out, quiet=True)
    assert "T1.dcm is written as p2/T1.dcm" in capsys.readouterr().err
    with pytest.raises(UgacError, match="another patient's"):
        ugac.translate(model, patient(tmp_path / "p1/T1.dcm", "p3"), out=out)
    made = {source: out / each.output for source, each in translations_in(out).items()}
    assert {s.parent.name: pydicom.dcmread(p).PatientID for s, p in made.items()} == {
        "p1": "p1",
        "p2": "p2",
    }


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_study_in_a_new_place_keeps_its_results(tmp_path, move):
    old, new = tmp_path / "old", tmp_path / "new"
    ugac.translate(scaler(1), fill(old / "in", 2), out=old / "out")
    move(old, new)
    before = times(new / "out")
    ugac.translate(scaler(1), new / "in", out=new / "out")
    assert times(new / "out") == before
    assert [row["source"] for row in rows(new / "out")] == [str(new / f"in/{n}.png") for n in "01"]


def test_a_file_that_the_user_put_among_results_stays(tmp_path, out):
    folder = fill(tmp_path / "in", 2)
    ugac.translate(scaler(1), folder / "0.png", out=out)
    (out / "sigma/1.tif").write_text("mine")
    with pytest.raises(UgacError, match="is not its result"):
        ugac.translate(scaler(1), folder, out=out)
    assert (out / "sigma/1.tif").read_text() == "mine"
    assert not (out / "images/1.tif").exists()


def resave(out, columns, encoding, delimiter, note=""):
    table = [row | {"note": note} for row in rows(out)]
    with (out / "summary.csv").open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", delimiter=delimiter)
        writer.writeheader()
        writer.writerows(table)


EARLIER_COLUMNS = ["file", "status", "mean_sigma", "unfamiliarity", "flagged", "direction"]


@pytest.mark.parametrize("earlier_release", [False, True])
@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ";"), ("utf-16", "\t")])
def test_a_summary_may_be_saved_again(tmp_path, encoding, delimiter, earlier_release):
    folder = fill(tmp_path / "in", 2)
    ugac.translate(scaler(1), folder, out=(out := folder / "result"))
    resave(out, ["note", *EARLIER_COLUMNS[::-1]], encoding, delimiter, "good")
    if earlier_release:
        shutil.rmtree(out / ".ugac-translate")
    with pytest.raises(UgacError, match="the other direction"):
        ugac.translate(scaler(1), folder, out=out, reverse=True)
    ugac.translate(scaler(1), folder, out=out)
    assert [(row["file"], row["note"], row["model"]) for row in rows(out)] == [
        (name, "good", scaler(1).name) for name in ("0.png", "1.png")
    ]


def test_a_result_of_an_unknown_source_gives_way_only_to_its_equal(tmp_path, out):
    folder = fill(tmp_path / "in", 1)
    ugac.translate(scaler(1), folder, out=out)
    resave(out, EARLIER_COLUMNS, "utf-8", ",")
    shutil.rmtree(out / ".ugac-translate")
    before = times(out)
    with pytest.raises(UgacError, match="did not record"):
        ugac.translate(scaler(2), folder, out=out)
    assert times(out) == before
    for path in before:
        path.unlink()
    assert ugac.translate(scaler(2), folder, out=out)[0].output == "images/0.tif"


@pytest.mark.parametrize("damaged", ["summary.csv", ".ugac-translate/*"])
def test_the_summary_and_the_record_restore_each_other(tmp_path, out, damaged):
    folder = fill(tmp_path / "in", 2)
    ugac.translate(scaler(1), folder, out=out)
    before = rows(out)
    for path in out.glob(damaged):
        path.write_bytes(path.read_bytes()[:120] + bytes(200_000))
    ugac.translate(scaler(1), folder / "0.png", out=out)
    assert sorted(rows(out), key=str) == before


def test_quiet_keeps_the_warnings(tmp_path, out, capsys):
    ugac.translate(scaler(1, steps_planned=2), fill(tmp_path / "in", 1), out=out, quiet=True)
    assert capsys.readouterr().err == "Warning: This model is unfinished: step 1 of 2.\n"


def test_a_bids_tree_is_translated_as_it_lies(tmp_path, out):
    scan = nibabel.Nifti1Image(np.dstack([blobs(0), blobs(1)]), np.eye(4))
    for name in ("sub-1/sub-1_T1w", "sub-1/sub-1_FLAIR", "sub-2/sub-2_desc-raw_T1w"):
        (tmp_path / "bids" / name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(scan, tmp_path / f"bids/{name}.nii.gz")
    (tmp_path / "bids/sub-1/sub-1_T1w.json").write_text('{"EchoTime": 3, "BodyPart": "BRAIN"}')
    (tmp_path / "list.txt").write_text("bids/sub-1\nbids/sub-2/*.nii.gz\n")
    model = identity_translator(GREY8, GREY8.model_copy(update={"name": "T2w"}))
    for inputs in ("bids/**/*_T1w.nii.gz", "list.txt"):
        ugac.translate(model, tmp_path / inputs, out=out, quiet=True)
    assert {row["file"]: row["output"] for row in rows(out)} == {
        "sub-1/sub-1_T1w.nii.gz": "images/sub-1/sub-1_desc-synthetic_T2w.nii.gz",
        "sub-1/sub-1_FLAIR.nii.gz": "images/sub-1/sub-1_desc-synthetic2_T2w.nii.gz",
        "sub-2/sub-2_desc-raw_T1w.nii.gz": "images/sub-2/sub-2_desc-rawSynthetic_T2w.nii.gz",
    }
    (sidecar,) = out.glob("images/*/*.json")
    assert sidecar.name == "sub-1_desc-synthetic_T2w.json"
    described = json.loads(sidecar.read_text())
    assert described.keys() == {"Description", "Sources", "GeneratedBy", "BodyPart"}
    assert described["GeneratedBy"][0]["Description"] == model.name
