"""Data sets of volumes: subjects, splits, grids and scaling."""

import numpy as np
import pytest
from helpers import read_dataset
from scans import ct_head, head, heads, save_nifti, save_series

from ugac.data.layout import find_sources, partners


def test_ixi_as_published_is_split_by_subject_and_put_on_one_grid(tmp_path):
    subjects = [f"IXI{number:03d}-Guys-0{number}" for number in range(2, 12)]
    sagittal = np.array([[0, 0, 1.2, 0], [-0.94, 0, 0, 0], [0, 0.94, 0, 0], [0, 0, 0, 1]])
    t1 = heads(tmp_path / "IXI-T1", [f"{s}-T1" for s in subjects], affine=sagittal)
    t2 = heads(
        tmp_path / "IXI-T2",
        [f"{s}-T2" for s in subjects[3:]],
        affine=np.diag([-0.94, 0.94, 1.2, 1]),
    )
    dataset = read_dataset(t1, t2)
    sides = zip((dataset.a, dataset.b), dataset.splits(0.2), strict=True)
    held = [[[*side.subjects.of.values()][i] for i in split.held_whole] for side, split in sides]
    assert held == [["IXI008"]] * 2
    assert dataset.a.domain.spacing_mm == dataset.b.domain.spacing_mm == (0.94, 1.2)
    assert (dataset.a.images[0].shape, dataset.b.images[0].shape) == (
        (40, 36, 24, 1),
        (24, 40, 28, 1),
    )


@pytest.mark.parametrize("pattern", ["sub-{}_run-{}", "patient{}/visit{}"])
def test_a_subjects_volumes_are_held_out_together(tmp_path, pattern):
    names = [pattern.format(subject, visit) for subject in range(4) for visit in range(2)]
    dataset = read_dataset(heads(tmp_path / "a", names), heads(tmp_path / "b", "xyz"))
    assert [split.held_whole for split in dataset.splits(0.25)] == [[4, 5], [1]]


def test_a_lone_volume_gives_up_a_slab_and_empty_slices_are_never_drawn(tmp_path):
    shape = (36, 40, 80)
    dataset = read_dataset(*(heads(tmp_path / name, "a", shape=shape) for name in "ab"))
    (training,), (held_out,), *_ = dataset.splits(0.1)[0]
    assert len(held_out.slices) >= 5
    assert (np.diff(held_out.slices) == 1).all()
    assert np.abs(training.slices[:, None] - held_out.slices).min() == 2
    assert head(0, shape)[..., training.slices].max(axis=(0, 1)).min() > 100
    assert len(training.slices) > 35


@pytest.mark.parametrize(
    ("values", "scaling"),
    [
        (head(0), "per_image"),
        (head(0, top=200).astype(np.uint8), "per_image"),
        (ct_head().T, "hounsfield"),
        (head(0) / 250 - 1, "fitted"),  # normalized by the user
        (np.uint8(head(0) // 200), "labels"),
    ],
)
def test_the_scaling_follows_the_kind_of_scan(tmp_path, volumes, values, scaling):
    save_nifti(tmp_path / "scans" / "a.nii", values)
    assert read_dataset(tmp_path / "scans", volumes[1]).a.domain.scaling == scaling


def test_masks_fill_the_range_and_are_resampled_without_new_labels(tmp_path):
    save_nifti(tmp_path / "masks" / "a.nii", 4 * np.uint8(head(0) > 200))
    masks = read_dataset(
        tmp_path / "masks", heads(tmp_path / "b", "a", affine=np.diag([1.5, 1.5, 1.5, 1]))
    ).a
    assert (masks.domain.low, masks.domain.high, masks.images[0].shape[2]) == (0, 4, 24)
    assert np.unique(masks.images[0][:, :, :]).tolist() == [0, 4]


def test_nifti_and_dicom_of_the_same_patients_hold_out_the_same_one_and_pair_up(tmp_path):
    for index in range(6):
        heads(tmp_path / "a" / f"p{index}", ["mprage"])
        save_series(tmp_path / "b" / f"p{index}" / "Head 2.5", ct_head(), PatientID=f"id{index}")
    dataset = read_dataset(tmp_path / "a", tmp_path / "b")
    assert [split.held_whole for split in dataset.splits(0.15)] == [[3], [3]]
    assert len(partners(*find_sources(tmp_path / "a", tmp_path / "b"))) == 6
