import json

import nibabel
import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_run, identity_translator, log_rows, train_tiny
from scans import CT, MRI, PATIENT, ct_head, head, save_nifti, save_series

import ugac
from ugac import UgacError
from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources, pair_files
from ugac.io.arrays import Cache
from ugac.methods import METHODS
from ugac.training.presets import resolve_config
from ugac.training.trainer import build_method
from ugac.utils.progress import Display


def read(*folders):
    return Dataset.read(find_sources(*folders), None, Display(quiet=True))


def heads(folder, names, top=500, affine=None, shape=(36, 40, 24)):
    for seed, name in enumerate(names):
        save_nifti(folder / f"{name}.nii.gz", head(seed, shape, top), affine)
    return folder


@pytest.fixture
def volumes(tmp_path):
    return heads(tmp_path / "t1", "abc"), heads(tmp_path / "t2", "abc", top=2000)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_volumes_and_returns_one(tmp_path, volumes, run, method):
    translator = train_tiny(*volumes, out=run, method=method, steps=2)
    assert (translator.card.slices, log_rows(run)[-1]["skipped"]) == (3, 0)
    ugac.translate(run, volumes[0] / "a.nii.gz", out=tmp_path / "out", quiet=True)
    from_file = nibabel.load(tmp_path / "out/images/a.nii.gz").get_fdata()
    from_array = translator.volume(head(0).T[:, ::-1, ::-1]).image
    np.testing.assert_allclose(from_array[:, ::-1, ::-1].T, from_file, atol=0.01)
    assert translator(head(0)[..., 12]).image.shape == (36, 40)


def test_ixi_as_published_is_split_by_subject_and_put_on_one_grid(tmp_path):
    subjects = [f"IXI{number:03d}-Guys-0{number}" for number in range(2, 12)]
    sagittal = np.array([[0, 0, 1.2, 0], [-0.94, 0, 0, 0], [0, 0.94, 0, 0], [0, 0, 0, 1]])
    t1 = heads(tmp_path / "IXI-T1", [f"{s}-T1" for s in subjects], affine=sagittal)
    t2 = heads(
        tmp_path / "IXI-T2",
        [f"{s}-T2" for s in subjects[3:]],
        affine=np.diag([-0.94, 0.94, 1.2, 1]),
    )
    dataset = read(t1, t2)
    sides = zip((dataset.a, dataset.b), dataset.splits(0.2), strict=True)
    assert [[side.subjects[i] for i in split.held_whole] for side, split in sides] == [
        ["IXI008"]
    ] * 2
    assert dataset.a.domain.spacing_mm == dataset.b.domain.spacing_mm == (0.94, 1.2)
    assert (dataset.a.images[0].shape, dataset.b.images[0].shape) == (
        (40, 36, 24, 1),
        (24, 40, 28, 1),
    )


@pytest.mark.parametrize("pattern", ["sub-{}_run-{}", "patient{}/visit{}"])
def test_a_subjects_volumes_are_held_out_together(tmp_path, pattern):
    names = [pattern.format(subject, visit) for subject in range(4) for visit in range(2)]
    dataset = read(heads(tmp_path / "a", names), heads(tmp_path / "b", "xyz"))
    assert [split.held_whole for split in dataset.splits(0.05)] == [[4, 5], [1]]


def test_a_lone_volume_gives_up_a_slab_and_empty_slices_are_never_drawn(tmp_path):
    shape = (36, 40, 80)
    dataset = read(*(heads(tmp_path / name, "a", shape=shape) for name in "ab"))
    (training,), (held_out,), _ = dataset.splits(0.1)[0]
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
    assert read(tmp_path / "scans", volumes[1]).a.domain.scaling == scaling


def test_scans_of_any_gain_and_type_train_alike(tmp_path, volumes, run):
    mixed = heads(tmp_path / "mixed", "abc")
    save_nifti(mixed / "a.nii.gz", np.float64(head(0) * 64))
    save_nifti(mixed / "c.nii.gz", head(2) / 64)
    scaled = [
        [side.domain.scale(image[:, :, :]) for image in side.images]
        for side in (read(folder, volumes[1]).a for folder in (volumes[0], mixed))
    ]
    np.testing.assert_allclose(*scaled, atol=1e-6)
    chosen = train_tiny(*volumes, out=run, settings={"data.scaling_b": "calibrated"}).card
    assert (chosen.a.scaling, chosen.b.scaling) == ("per_image", "calibrated")
    with pytest.raises(UgacError, match=r"data\.scaling_a cannot be 'ct'"):
        train_tiny(*volumes, out=tmp_path / "other", settings={"data.scaling_a": "ct"})


def test_mr_to_ct_spares_the_ct_gain_and_offset_and_leaks_no_patient(tmp_path, run, capsys):
    for index in range(3):
        mr = np.int16(head(index, (6, 32, 36)))
        save_series(tmp_path / "set/A" / str(index), mr, "MR", 0, PatientID=f"ID-4711-X{index}")
        save_series(tmp_path / "set/B" / str(index), ct_head() + index)
    translator = train_tiny(tmp_path / "set", out=run, quiet=False)
    assert translator.card.b == CT.model_copy(update={"spacing_mm": (0.7, 0.8)})
    dataset = read(tmp_path / "set")
    method = build_method(resolve_config(TINY["ugac-plus"], dataset, torch.device("cpu")), dataset)
    assert method.quantitative == {"a_to_b": False, "b_to_a": True}

    ugac.evaluate(run, tmp_path / "set/A", tmp_path / "set/B", out=run / "report", realism=False)
    said = capsys.readouterr().err + ugac.inspect(tmp_path / "set") + ugac.inspect(run)
    written = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert not any(value.encode() in written + said.encode() for value in PATIENT.values())


def test_pairs_of_volumes_reach_the_method_slice_by_slice(tmp_path, volumes, run, monkeypatch):
    colour = np.stack([head(0), head(0) / 2], axis=3)
    a, b = (
        save_nifti(tmp_path / n / "x.nii", v).parent for n, v in (("a", colour), ("b", head(0)))
    )
    seen, original = [], METHODS["ugac-plus"].generator_losses

    def spy(method, batch, out):
        seen.append(batch.pairs)
        return original(method, batch, out)

    monkeypatch.setattr(METHODS["ugac-plus"], "generator_losses", spy)
    train_tiny(a, b, out=run, pairs=(a, b), steps=1)
    first, second = seen[-1]
    torch.testing.assert_close(first[:, ::2], 2 * first[:, 1::2])
    torch.testing.assert_close(first[:, ::2], second, rtol=0.05, atol=0)


def test_masks_fill_the_range_and_are_resampled_without_new_labels(tmp_path):
    save_nifti(tmp_path / "masks" / "a.nii", 4 * np.uint8(head(0) > 200))
    masks = read(
        tmp_path / "masks", heads(tmp_path / "b", "a", affine=np.diag([1.5, 1.5, 1.5, 1]))
    ).a
    assert (masks.domain.low, masks.domain.high, masks.images[0].shape[2]) == (0, 4, 24)
    assert np.unique(masks.images[0][:, :, :]).tolist() == [0, 4]


def test_nifti_and_dicom_of_the_same_patients_hold_out_the_same_one_and_pair_up(tmp_path):
    for index in range(6):
        heads(tmp_path / "a" / f"p{index}", ["mprage"])
        save_series(tmp_path / "b" / f"p{index}" / "Head 2.5", ct_head(), PatientID=f"id{index}")
    dataset = read(tmp_path / "a", tmp_path / "b")
    assert [split.held_whole for split in dataset.splits(0.05)] == [[3], [3]]
    assert len(pair_files(tmp_path / "a", tmp_path / "b")[0].files) == 6


def test_scans_in_other_places_are_no_pairs_and_other_planes_no_domains(tmp_path, volumes, run):
    moved = heads(tmp_path / "moved", "abc", affine=np.eye(4) + 6 * np.eye(4, k=3))
    with pytest.raises(UgacError, match="differ in size or place"):
        train_tiny(*volumes, out=run, pairs=(volumes[0], moved))
    options = {"out": tmp_path / "out", "quiet": True, "realism": False, "limit": 1}
    assert (
        ugac.evaluate(identity_translator(MRI), volumes[0], moved, **options)["data"]["pairs"] == 0
    )
    with pytest.raises(UgacError, match=r"has axial slices, and .* sagittal"):
        read(volumes[0], heads(tmp_path / "thick", "a", affine=np.diag([4, 1, 1, 1])))


def test_data_past_the_memory_budget_trains_the_same(tmp_path, volumes, run, monkeypatch):
    train_tiny(*volumes, out=tmp_path / "in-memory")
    monkeypatch.setattr("ugac.data.dataset.Cache", lambda: Cache(memory_bytes=0))
    train_tiny(*volumes, out=run)
    assert_same_run(run, tmp_path / "in-memory")


def test_a_smooth_phantom_does_not_flicker(tmp_path, run):
    folders = heads(tmp_path / "a", "abcd"), tmp_path / "b"
    for seed in range(4):
        save_nifti(folders[1] / f"{seed}.nii", np.sqrt(head(seed + 9, top=4e6)))
    translator = ugac.train(*folders, out=run, steps=150, device="cpu", quiet=True)
    result, target = translator.volume(head(5).T).image, np.sqrt(head(5, top=4e6)).T
    assert result.std() > 0.5 * target.std()
    jumps, real = (np.abs(np.diff(volume, axis=0)).mean(axis=(1, 2)) for volume in (result, target))
    assert jumps.mean() <= 2 * real.mean()
    assert jumps.max() <= 2 * real.max()


def test_volumes_are_scored_on_their_slices(tmp_path, volumes):
    model = identity_translator(MRI, slices=3)
    metrics = ugac.evaluate(model, *volumes, out=tmp_path / "out", quiet=True, realism=False)
    assert metrics["data"]["pairs"] == 3 * 16
    assert metrics["clean"]["psnr"] == 100  # the gain of four is scaled away
    assert "a.nii.gz#11," in (tmp_path / "out" / "images.csv").read_text()


def test_a_benchmark_of_volumes_scores_the_held_out_subject(tmp_path, run):
    for domain in "AB":
        heads(tmp_path / "set" / domain, "abc")
    thin = {"generator.width": 2, "generator.length": 1, "discriminator.width": 4}
    options = {"preset": "paper", "steps": 1, "settings": thin, "limit": 2, "quiet": True}
    ugac.benchmark(tmp_path / "set", out=run, methods="fastcut", realism=False, **options)
    config = json.loads((run / "runs/fastcut/seed-0/run.json").read_text())["config"]
    assert (config["data"]["crop"], config["data"]["slices"]) == (32, 3)
    assert "b.nii.gz#" in (run / "report.html").read_text("utf-8")
