import itertools
import pickle
import shutil
import signal
from pathlib import Path

import pytest
import torch

from ugac import UgacError
from ugac.io.outputs import claimed, files_in, replacing_together, write_bytes
from ugac.io.paths import as_path
from ugac.io.tensors import read_tensors, write_tensors
from ugac.utils.errors import Incomplete, Stopped
from ugac.utils.progress import Display

OLD = {"a": "old", "deep/b": "old", "gone": "old"}
NEW = {"a": "new", "deep/b": "new", "more/c": "new"}


def visible(folder):
    names = (name.as_posix() for name in files_in(folder))
    return {name: (folder / name).read_text() for name in names if name[0] != "."}


def put(folder, files):
    with replacing_together(folder, [Path("gone")]) as stage:
        for name, text in files.items():
            write_bytes(stage / name, text.encode(), durable=False)


def test_a_kill_at_any_step_leaves_one_set_which_the_next_claim_completes(tmp_path, monkeypatch):
    folder, original, copies = tmp_path / "out", Path.replace, []

    def copy_then_replace(source, target):
        copies.append(shutil.copytree(folder, tmp_path / f"killed-{len(copies)}"))
        return original(source, target)

    with claimed(folder, "evaluate"):
        put(folder, OLD)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", copy_then_replace)
            put(folder, NEW)
    ends = []
    for copy in copies:
        assert len(set(visible(copy).values())) == 1
        with claimed(copy, "evaluate"):
            ends.append(visible(copy))
        assert not list(copy.glob(".ugac-stage*"))
    assert [end for end, _ in itertools.groupby(ends)] == [OLD, NEW]


def test_a_signal_waits_until_all_files_are_new(tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    put(tmp_path, OLD)
    original = Path.replace

    def replace(source, target):
        if source == tmp_path / "gone":
            signal.raise_signal(signal.SIGINT)
        return original(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        put(tmp_path, NEW)
    assert visible(tmp_path) == NEW


@pytest.mark.parametrize("held", ["a", "deep/b", "gone"])
def test_a_file_that_another_program_holds_keeps_the_old_set(tmp_path, monkeypatch, held):
    put(tmp_path, OLD)
    original = Path.replace

    def replace(source, target):
        if tmp_path / held in (source, target):
            raise PermissionError(13, "in use")
        return original(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(UgacError, match=r"cannot be written \(in use\)"):
        put(tmp_path, NEW)
    assert visible(tmp_path) == OLD


def test_a_folder_is_claimed_by_one_command_and_one_call(tmp_path):
    with claimed(tmp_path, "evaluate", ["report.html"]):
        (tmp_path / "report.html").touch()
        with pytest.raises(UgacError, match="another process"), claimed(tmp_path, "evaluate"):
            pass
    with pytest.raises(UgacError, match="did not write"), claimed(tmp_path, "benchmark"):
        pass


def test_no_changed_byte_of_stored_tensors_goes_unnoticed(tmp_path):
    path = tmp_path / "weights"
    tensors = {"w": torch.rand(3, 2), "n": torch.tensor(3), "h": torch.ones(2).bfloat16()}
    write_tensors(path, tensors | {"none": torch.empty(0, 2)}, {"high": 255})
    intact = path.read_bytes()
    assert read_tensors(path)[1] == {"high": 255}
    for index in [*range(-36, 0), intact.index(b": 255") + 2]:
        damaged = bytearray(intact)
        damaged[index] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(UgacError, match="checksum does not match"):
            read_tensors(path)


@pytest.mark.parametrize("error", [Incomplete("some", {"psnr": 1}), Stopped("early", 15)])
def test_errors_cross_to_another_process(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_quiet_hides_progress_only(capsys):
    for display in (Display(quiet=True), Display(silent=True)):
        display.say("Reading.")
        display.warn("it is odd.")
    assert capsys.readouterr().err == "Warning: it is odd.\n"


def test_a_tilde_is_the_home_folder():
    assert (as_path("~/o"), as_path("~o.png")) == (Path.home() / "o", Path("~o.png"))
