"""A run's folder: its settings, checkpoints and log, and the check that a command belongs to it."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from pydantic import ValidationError
from torch import Tensor

from ugac.data.layout import RUN_RECORD
from ugac.data.normalization import Domain
from ugac.inference.model_file import MODEL_NAME, read_model
from ugac.io.outputs import PARTIAL_SUFFIX, claimed, require_own, write_bytes, writing
from ugac.io.tensors import read_tensors, write_tensors
from ugac.training import migration
from ugac.training.config import LENGTH_KEYS, RunConfig, changed_settings, read_settings
from ugac.training.step import load_state
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display
from ugac.utils.settings import Settings

FORMAT_VERSION = 3
_KEPT_CHECKPOINTS = 2


class Restored(NamedTuple):
    step: int
    prepared: bool  # whether the checkpoint held what the method does before its first step


class Checkpoints:
    """The last few states of a run, in files named by their step."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files(self) -> list[Path]:
        """Return the checkpoints, newest first."""
        return sorted(self._folder.glob(f"step-{'[0-9]' * 9}.safetensors"), reverse=True)

    def save(self, step: int, state: Mapping[str, Tensor]) -> None:
        path = self._folder / f"step-{step:09d}.safetensors"
        write_tensors(path, state, {"step": step, "format_version": FORMAT_VERSION})
        # A later file is a damaged one that `restore` passed over.
        kept = [file for file in self.files() if file <= path][:_KEPT_CHECKPOINTS]
        for file in self.files():
            if file not in kept:
                file.unlink()

    def restore(self, state: Mapping[str, Tensor], display: Display) -> Restored | None:
        """Copy the newest intact checkpoint into `state`; return None without any."""
        files = self.files()
        for path in files:
            try:
                stored, header = read_tensors(path)
            except UgacError:
                display.warn(f"{path} is damaged; trying the checkpoint before it.")
                continue
            prepared = True
            if "format_version" not in header:
                stored, prepared = migration.checkpoint_from_1(stored, state)
            stored = migration.with_texture_flag(stored, state)
            if _shapes(stored) != _shapes(state):
                raise UgacError(f"{path}: belongs to another run. Remove it.")
            load_state(state, stored)
            return Restored(header["step"], prepared)
        if files:
            raise UgacError(
                f"{self._folder}: every checkpoint is damaged. Restore one from a backup, "
                "or train into a new --out."
            )
        return None


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


class Log:
    """`log.jsonl`: one JSON object for each stretch of steps."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._board: Any = None
        self.rows: list[dict[str, Any]] = []  # all so far, once it is rewound

    @contextmanager
    def tensorboard(self, folder: Path, step: int) -> Iterator[None]:
        """Also write the rows after `step` for TensorBoard, in place of any earlier ones."""
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(folder, purge_step=step + 1, flush_secs=10) as self._board:
            yield
        self._board = None

    def rewind(self, step: int) -> None:
        """Drop what a killed run logged after its checkpoint, since those steps run again."""
        if not self._path.exists():
            return
        for line in self._path.read_bytes().splitlines():
            try:
                if (row := json.loads(line))["step"] <= step:
                    self.rows.append(row)
            except ValueError, KeyError, TypeError, RecursionError:  # cut short, or damaged
                continue
        write_bytes(self._path, "".join(f"{json.dumps(row)}\n" for row in self.rows).encode())

    def append(self, row: Mapping[str, float]) -> None:
        finite = {key: value if math.isfinite(value) else None for key, value in row.items()}
        self.rows.append(finite)
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")
        for key in row.keys() - {"step"} if self._board else ():
            self._board.add_scalar(key, row[key], row["step"])


class RunRecord(Settings):
    """`run.json`: what the run was started with."""

    format_version: int = FORMAT_VERSION
    data_digest: str
    asked: list[str]  # the keys that the user set
    config: RunConfig


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_NAME
        self.samples = path / "samples"
        self.page = path / "progress.html"
        self.subjects = path / "subjects.csv"
        self.log = Log(path / "log.jsonl")
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._record = path / RUN_RECORD
        self._config = path / "config.yaml"
        require_own([path], "train", marked=self._record.exists())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock of one that is killed."""
        with claimed(self.path, "train", ours=self._record.exists()):
            for partial in (
                self.path.glob(f"**/.*{PARTIAL_SUFFIX}") if self._record.exists() else ()
            ):
                partial.unlink()
            yield

    def start(self, config: RunConfig, overrides: Collection[str], data_digest: str) -> None:
        record = RunRecord(data_digest=data_digest, asked=sorted(overrides), config=config)
        write_bytes(self._record, record.model_dump_json(indent=2).encode())
        self._write_config(config)

    def stored(
        self, planned: RunConfig, overrides: Collection[str], digest: str
    ) -> RunConfig | None:
        """Return the settings of the run that is here, if any, provided that it is the same run.

        Only what a user set, then or now, must agree. The rest stays as stored, so that a run
        resumes on another device, or in a release with other defaults.
        """
        if not self._record.exists():
            return None
        record = self._read_record()
        keys = {*record.asked, *overrides}
        if planned.steps is None and "minutes" in overrides:  # the stored count stands for them
            keys.discard("steps")
        changes = changed_settings(record.config.flat(), planned.flat(), keys)
        if digest != record.data_digest:
            changes["data"] = "its images were different"
        if changes:
            length = (
                "A run's length is fixed, but a new run can start from it with --init. "
                if changes.keys() & LENGTH_KEYS
                else ""
            )
            raise UgacError(
                f"{self.path}: holds a run made with other settings: "
                f"{'; '.join(changes.values())}. {length}"
                "Repeat its command to resume it, or choose another --out."
            )
        if not self._config.exists():
            self._write_config(record.config)
        elif RunConfig.from_flat(read_settings(self._config)) != record.config:
            raise UgacError(
                f"{self._config}: was edited, but a run's settings are fixed. Delete the file to "
                "resume, or pass it as --config with another --out."
            )
        return record.config.model_copy(update={"runtime": planned.runtime})

    def earlier_domains(self) -> tuple[Domain, Domain] | None:
        """Return the domains of a run in an earlier format, which today's would not equal."""
        try:
            if self._read_record().format_version == FORMAT_VERSION:
                return None
            card = read_model(self.model).card
        except UgacError:  # no run, or none that got as far as a model
            return None
        return card.a, card.b

    def is_finished(self) -> bool:
        try:
            card = read_model(self.model).card
        except UgacError:  # missing or damaged; the last checkpoint restores it
            return False
        return card.steps_done == card.steps_planned

    def _write_config(self, config: RunConfig) -> None:
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
        write_bytes(self._config, text.encode())

    def _read_record(self) -> RunRecord:
        try:
            stored = json.loads(self._record.read_bytes())
            if stored["format_version"] == 1:
                stored = migration.record_from_1(stored)
            elif stored["format_version"] not in (2, FORMAT_VERSION):
                raise UgacError(f"{self.path}: was made by a newer ugac. Upgrade ugac.")
            return RunRecord.model_validate(stored)
        except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
            raise UgacError(
                f"{self._record}: is damaged, or was not written by ugac. Choose another --out."
            ) from error
