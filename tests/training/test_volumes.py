import nibabel
import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_run, log_rows, read_dataset, train_tiny
from scans import CT, PATIENT, ct_head, head, heads, save_nifti, save_series

import ugac
from ugac import UgacError
from ugac.io.arrays import Cache
from ugac.methods import METHODS
from ugac.training.presets import resolve_config
from ugac.training.trainer import build_method


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_volumes_and_returns_one(tmp_path, volumes, run, method):
    translator = train_tiny(*volumes, out=run, method=method, steps=1)
    assert (translator.card.slices, log_rows(run)[-1]["skipped"]) == (3, 0)
    translator = ugac.load(run, passes=2)  # not the fifty of a model with dropout
    ugac.translate(translator, volumes[0] / "a.nii.gz", out=tmp_path / "out", quiet=True)
    from_file = nibabel.load(tmp_path / "out/images/a.nii.gz").get_fdata()
    from_array = translator.volume(head(0).T[:, ::-1, ::-1]).image
    np.testing.assert_allclose(from_array[:, ::-1, ::-1].T, from_file, atol=0.01)
    assert translator(head(0)[..., 12]).image.shape == (36, 40)


def test_scans_of_any_gain_and_type_train_alike(tmp_path, volumes, run):
    mixed = heads(tmp_path / "mixed", "abc")
    save_nifti(mixed / "a.nii.gz", np.float64(head(0) * 64))
    save_nifti(mixed / "c.nii.gz", head(2) / 64)
    scaled = [
        [side.domain.scale(image[:, :, :]) for image in side.images]
        for side in (read_dataset(folder, volumes[1]).a for folder in (volumes[0], mixed))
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
    geometry = {"spacing_mm": (0.7, 0.8), "plane": "axial", "depth_mm": 15}
    assert translator.card.b == CT.model_copy(update={"name": "B", **geometry})
    dataset = read_dataset(tmp_path / "set")
    method = build_method(resolve_config(TINY["ugac-plus"], dataset, torch.device("cpu")), dataset)
    assert [domain.teacher.quantitative for domain in method.domains.values()] == [False, True]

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
    torch.testing.assert_close(first[:, ::2], first[:, 1::2])  # each channel fills the range
    torch.testing.assert_close(first[:, ::2], second, rtol=0.05, atol=0)


def test_scans_in_other_places_are_no_pairs(tmp_path, volumes, run):
    moved = heads(tmp_path / "moved", "abc", affine=np.eye(4) + 6 * np.eye(4, k=3))
    with pytest.raises(UgacError, match="lie about 6 columns apart"):
        train_tiny(*volumes, out=run, pairs=(volumes[0], moved))


def test_data_past_the_memory_budget_trains_the_same(tmp_path, volumes, run, monkeypatch):
    train_tiny(*volumes, out=tmp_path / "in-memory")
    monkeypatch.setattr("ugac.data.dataset.Cache", lambda: Cache(memory_bytes=0))
    train_tiny(*volumes, out=run)
    assert_same_run(run, tmp_path / "in-memory")


def test_a_smooth_phantom_does_not_flicker(tmp_path, run):
    folders = heads(tmp_path / "a", "abcd"), tmp_path / "b"
    for seed in range(4):
        save_nifti(folders[1] / f"{seed}.nii", np.sqrt(head(seed + 9, top=4e6)))
    settings = {"generator.widths": [16, 16], "loss.teacher_steps": 150}
    translator = ugac.train(
        *folders, out=run, steps=100, settings=settings, device="cpu", quiet=True
    )
    result, target = translator.volume(head(5).T).image, np.sqrt(head(5, top=4e6)).T
    assert result.std() > 0.5 * target.std()
    jumps, real = (np.abs(np.diff(volume, axis=0)).mean(axis=(1, 2)) for volume in (result, target))
    assert jumps.mean() <= 2 * real.mean()
    assert jumps.max() <= 2 * real.max()
