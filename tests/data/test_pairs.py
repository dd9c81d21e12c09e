"""Pairs as they come, and several inputs."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import train_tiny
from nibabel.processing import resample_from_to
from scans import OBLIQUE, head, heads, save_nifti

import ugac
from ugac import UgacError
from ugac.data.alignment import misalignment, on_grid_of
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources, source_in
from ugac.data.pairs import match_pairs
from ugac.data.reading import read_all, read_source
from ugac.io.arrays import whole
from ugac.io.files import read_image
from ugac.utils.progress import Display

QUIET = Display(quiet=True)
THICK = np.array([[0.8, 0, 0, 1], [0, 0.8, 0, 0], [0, 0, 2, 1], [0, 0, 0, 1]])


def on_thick_grid(path, target):
    moved = resample_from_to(nibabel.load(path), ((44, 50, 11), THICK), order=1)
    return save_nifti(target, moved.get_fdata(dtype=np.float32), THICK)


def test_resampling_agrees_with_nibabel(tmp_path, either_storage):
    coarse = OBLIQUE @ np.diag([1.3, 1.3, 0.5, 1])
    coarse[:3, 3] = 14, -4, -3
    source = save_nifti(tmp_path / "source.nii", head(0, (12, 14, 10)) + 1, coarse)
    reference = save_nifti(tmp_path / "reference.nii", head(1, (12, 10, 8)))
    expected = resample_from_to(*map(nibabel.load, (source, reference)), order=1).get_fdata()
    expected = read_image(save_nifti(tmp_path / "expected.nii", expected)).pixels
    moved = on_grid_of(read_image(source), read_image(reference))
    inside, lacking = whole(expected) > 0, whole(moved.no_data)
    np.testing.assert_allclose(whole(moved.pixels)[inside], whole(expected)[inside], atol=0.01)
    assert 0.05 < lacking.mean() < 1 - inside.mean()
    assert not lacking[inside].any()


def test_scans_that_do_not_overlap_are_refused(tmp_path):
    here, there = (
        read_image(save_nifti(tmp_path / f"{x}.nii", head(0), np.eye(4) + x * np.eye(4, k=3)))
        for x in (0, 90)
    )
    with pytest.raises(UgacError, match="hardly overlaps"):
        on_grid_of(there, here)


def test_a_shift_is_named_across_contrasts():
    first = head(0).T[..., None]
    other = np.where(first > 0, 600 - first, 0)
    assert misalignment(first, np.sqrt(first)) is misalignment(first, other) is None
    assert (
        misalignment(first, np.roll(first, 5, 1) ** 2) == "lie about 5 rows apart, by their edges"
    )


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        (["p1/mr", "p2/mr", "p3/mr"], ["p1/planning scan", "p2/ct"], 2),
        (
            ["sub-1_ses-1_acq-x_T1w", "sub-1_ses-2_T1w"],
            ["sub-1_ses-1_T2w", "sub-1_ses-2_run-1_T2w"],
            2,
        ),
        (["sub-1_acq-x_T1w", "sub-2_T1w"], ["sub-1_T2w", "sub-2_run-1_T2w", "sub-2_run-2_T2w"], 1),
        (["anna_mprage", "bert_mprage"], ["anna_turbospin", "carl_turbospin"], 1),
    ],
)
def test_pairs_match_by_path_session_or_subject(tmp_path, first, second, count):
    sources = find_sources(heads(tmp_path / "a", first), heads(tmp_path / "b", second))
    found, _ = read_all(sources, None, QUIET)
    matching = match_pairs(sources, [{p: f.stats for p, f in side.items()} for side in found])
    assert list(matching.pairs.items()) == list(zip(*(s.files[:count] for s in sources)))  # noqa: B905
    assert list(map(len, matching.lone)) == [len(first) - count, len(second) - count]


@pytest.fixture
def bids(tmp_path):
    """Three subjects' T1, and the first two's T2 on another grid."""
    for index in range(3):
        stem = tmp_path / f"bids/sub-{index}/anat/sub-{index}"
        t1 = save_nifti(stem.with_name(f"{stem.name}_T1w.nii.gz"), head(index))
        if index < 2:
            on_thick_grid(t1, stem.with_name(f"{stem.name}_T2w.nii.gz"))
    return [tmp_path / f"bids/**/*_{name}.nii.gz" for name in ("T1w", "T2w")]


def test_pairs_on_different_grids_overlay_and_spare_what_is_held_out(bids):
    sources = find_sources(*bids)
    assert (
        "Both domains hold 2 subjects (sub-0, sub-1)" in Dataset.read(sources, None, QUIET).notes[0]
    )
    dataset = Dataset.read(sources, sources, QUIET)
    assert (dataset.a.domain.name, dataset.b.domain.name) == ("T1w", "T2w")
    assert dataset.notes == ["Found 2 pairs; without a partner: 1 of A (such as sub-2_T1w.nii.gz)."]
    for pair in dataset.pairs:
        assert np.abs(np.diff(whole(pair.image), axis=3)).mean() < 0.02
    (slab,) = dataset.splits(0.05)[0].held_out
    assert set(slab.slices) & set(dataset.pairs[0].slices)
    assert not set(slab.slices) & set(dataset.training_pairs(0.05)[0].slices)


def test_inspect_says_that_a_folder_pools_sequences(bids, tmp_path):
    text = ugac.inspect(tmp_path / "bids")
    assert "mixes several sequences (3 T1w, 2 T2w)" in text
    remedy = ugac.inspect(text.rpartition("such as '")[2].partition("'")[0])
    assert "3 image(s)" in remedy
    assert "pools" not in remedy


def test_several_inputs_are_the_channels_of_one_domain(bids, tmp_path, run):
    both = f"{bids[0]} + {bids[1]}"
    source = source_in(tmp_path / both)
    assert (len(source.files), source.name) == (2, "T1w+T2w")
    assert "Left out 1 image(s) that lack an input" in source.note
    image = read_source(source, source.files[1])
    shown = ~whole(image.no_data)[..., 0]
    assert np.abs(np.diff(whole(image.pixels), axis=3))[shown].mean() < 10
    model = train_tiny(both, heads(tmp_path / "flair", "xy"), out=run, steps=1, method="cut")
    assert (model.card.a.scaling, len(model.card.a.channel_ranges)) == ("per_image", 2)
    with pytest.raises(UgacError, match=r"T2w in place of T1w, but training had T1w \+ T2w"):
        ugac.translate(model, f"{bids[1]} + {bids[0]}", out=tmp_path / "out", quiet=True)


def test_inputs_that_only_their_folders_name_keep_their_order(tmp_path, run):
    t1, flair, t2 = (heads(tmp_path / name, ["case1", "case2"]) for name in ("t1", "fl", "t2"))
    model = train_tiny(f"{t1} + {flair}", t2, out=run, steps=1, method="cut")
    for wrong in (f"{flair} + {t1}", f"{t1} + {t1}"):
        with pytest.raises(UgacError, match="in that order"):
            ugac.translate(model, wrong, out=tmp_path / "out", quiet=True)
    files = " + ".join(str(min(folder.iterdir())) for folder in (t1, flair))
    (outcome,) = ugac.translate(model, files, out=tmp_path / "one", quiet=True)
    assert outcome.error is None


def test_lone_files_of_two_subjects_are_no_partners(tmp_path):
    for name in ("sub-01_T1w", "sub-02_T2w"):
        save_nifti(tmp_path / "site" / f"{name}.nii", head(0))
    a, b = (tmp_path / f"**/*_{name}.nii" for name in ("T1w", "T2w"))
    with pytest.raises(UgacError, match="no image has a partner"):
        source_in(Path(f"{a} + {b}"))
    sources = source_in(a), source_in(b)
    with pytest.raises(UgacError, match="share no file name"):
        Dataset.read(sources, sources, QUIET)


def test_synthetic_copies_and_derivatives_stay_out_of_a_bids_domain(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    names = "sub-01_T2w", "sub-02_desc-synthetic_T2w", "derivatives/x/sub-01_desc-preproc_T2w"
    real, _, derived = (save_nifti(tmp_path / f"{name}.nii", head(0)) for name in names)
    source = source_in(tmp_path / "**/*_T2w.nii")
    assert source.files == [real]
    assert "ugac translate" in source.note
    assert source_in(tmp_path / "derivatives/**/*_T2w.nii").files == [derived]
