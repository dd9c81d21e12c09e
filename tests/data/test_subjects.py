"""Telling subjects apart, holding them out, and which files enter a domain."""

import csv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import GREY8, fill, identity_translator, read_dataset, train_tiny
from scans import heads

import ugac
from ugac import UgacError
from ugac.data.layout import Source, find_sources, source_in
from ugac.data.sampling import ImageSlices
from ugac.data.splits import split_slab, split_subjects
from ugac.data.subjects import find_subjects


def subjects(names, depth=1, patients=None, pattern=None):
    paths = [Path(f"{name}.nii") for name in names]
    stats = {
        path: SimpleNamespace(shape=(depth,), subject=patients and patients[index])
        for index, path in enumerate(paths)
    }
    return find_subjects([Source(Path(), paths)], [stats], pattern)[0]


@pytest.mark.parametrize(
    ("name", "groups", "each", "depth", "count"),
    [
        ("patient{}/{}", 2, 10, 1, 2),
        ("{}__{}", 3, 10, 1, 3),
        ("all/case_{}_slice_{}", 4, 30, 1, 4),
        ("slide {}/x{}_y0", 3, 5, 1, 3),
        ("sub-{}_ses-{}_T1w", 3, 20, 9, 3),
        ("img_{}{}", 3, 10, 1, 30),
        ("patient{}/visit{}", 5, 2, 9, 5),
        ("site{}/{}", 3, 100, 9, 300),
        ("site{}/p{}/t1", 3, 100, 9, 300),
    ],
)
def test_subjects_are_told_from_paths(name, groups, each, depth, count):
    names = [name.format(group, index) for group in range(groups) for index in range(each)]
    assert subjects(names, depth).count == count


def test_dicom_patients_count_without_showing_their_ids():
    found = subjects("abcd", patients=["secret", "secret", "other", "other"])
    assert str(found) == "2 subjects (a, c), identified by DICOM patient ID"
    assert subjects("abcd", patients=["one"] * 4).count == 1
    assert subjects(["a/1", "b/1", "c/1"], patients=["anonymous"] * 3).count == 3


def test_a_pattern_sets_the_subjects():
    names = ["x_1_p7", "y_2_p7", "z_3_p8"]
    assert [*subjects(names, pattern=r"_p(\d)").of.values()] == ["7", "7", "8"]
    for pattern, cause in ("p7", "finds nothing in z_3_p8"), ("(", "not a regular expression"):
        with pytest.raises(UgacError, match=cause):
            subjects(names, pattern=pattern)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 7, 8, 20, 300])
def test_about_the_share_is_held_out_of_any_number_of_subjects(count):
    parts, names = [ImageSlices(None, np.arange(100))] * count, list(map(str, range(count)))
    split = split_subjects(parts, names, [], 0.05) or split_slab(parts, names, [], 0.05)
    assert 0.04 <= sum(len(part.slices) for part in split.held_out) / (100 * count) <= 0.125


def test_the_few_subjects_that_have_both_are_not_held_out():
    parts, names = [ImageSlices(None, np.arange(100))] * 4, "abcd"
    assert split_slab(parts, names, "axyz", 0.05).held_slabs == [1]
    assert split_subjects(parts, names, "cxyz", 0.25).held_whole == [1]


def test_patterns_pick_the_domains_and_the_run_lists_its_subjects(tmp_path, run, capsys):
    for patient in range(3):
        heads(tmp_path / f"p{patient}", ["t1", "t2"])
    patterns = tmp_path / "p*/t1.nii.gz", tmp_path / "p*/t2.nii.gz"
    train_tiny(*patterns, out=run, method="cut", steps=1, quiet=False)
    assert "3 subjects (p0, p1, p2)" in capsys.readouterr().err
    rows = list(csv.reader((run / "subjects.csv").read_text().splitlines()))
    assert rows[1:3] == [
        ["A", "p0/t1.nii.gz", "p0", "slices 10 to 12"],
        ["A", "p1/t1.nii.gz", "p1", "no"],
    ]
    assert len(source_in(tmp_path).files) == 6  # without the run's sheets
    with pytest.raises(UgacError, match="overlap"):
        find_sources(tmp_path / "p*/t1.nii.gz", tmp_path / "p0")


def test_only_splits_are_left_out_as_splits(data):
    for name in ("testis", "valve", "test_tube", "val", "Test_2", "validation_set"):
        fill(data / "trainA" / name, 1)
    found = {path.parent.name for path in find_sources(data)[0].files}
    assert found == {"trainA", "testis", "valve", "test_tube"}


def test_translations_among_a_domains_images_do_not_enter_it(data):
    before = read_dataset(data).digest()
    ugac.translate(identity_translator(GREY8), data / "trainA", out=data / "made", quiet=True)
    for written in (data / "made").iterdir():
        written.rename(data / "trainA" / written.name)
    assert read_dataset(data).digest() == before
    assert read_dataset(data / "trainA/**/*.png", data / "trainB").digest() == before
