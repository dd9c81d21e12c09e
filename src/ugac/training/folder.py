"""A run's folder, and the check that a command belongs to the run that is in it."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout
from pydantic import ValidationError

from ugac.errors import UgacError
from ugac.inference.model_file import MODEL_NAME
from ugac.io.atomic import PARTIAL_SUFFIX, write_bytes, writing
from ugac.settings import Settings
from ugac.training.checkpoint import Checkpoints
from ugac.training.config import RunConfig
from ugac.training.log import Log
from ugac.training.request import read_settings

FORMAT_VERSION = 1


class Record(Settings):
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
        self.log = Log(path / "log.jsonl")
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._record = path / "run.json"
        self._config = path / "config.yaml"
        in_use = path.is_file() or any(not p.name.startswith(".") for p in path.glob("*"))
        if in_use and not self._record.exists():
            raise UgacError(f"{path}: exists, and is not a ugac run. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock of one that is killed."""
        lock = FileLock(self.path / ".lock", timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise UgacError(
                    f"{self.path}: another process is training here. "
                    "Wait for it, or choose another --out."
                ) from error
        try:
            for partial in (
                self.path.glob(f"**/.*{PARTIAL_SUFFIX}") if self._record.exists() else ()
            ):
                partial.unlink()
            yield
        finally:
            lock.release()

    def start(self, config: RunConfig, asked: Collection[str], data_digest: str) -> None:
        record = Record(data_digest=data_digest, asked=sorted(asked), config=config)
        write_bytes(self._record, record.model_dump_json(indent=2).encode())
        self._write_config(config)

    def stored(self, planned: RunConfig, asked: Collection[str], digest: str) -> RunConfig | None:
        """Return the settings of the run that is here, if any, provided that it is the same run.

        Only what a user set, then or now, must agree. The rest stays as stored, so that a run
        resumes on another device, or in a release with other defaults.
        """
        if not self._record.exists():
            return None
        record = self._read_record()
        before, now = record.config.flat(), planned.flat()
        if "minutes" in asked and "steps" not in asked:  # no count has been measured yet
            now["steps"] = before["steps"]
        changes = [
            f"{key} was {before.get(key, 'not set')}, not {now.get(key, 'unset')}"
            for key in sorted({*record.asked, *asked})
            if before.get(key) != now.get(key) and not key.startswith("runtime.")
        ]
        if digest != record.data_digest:
            changes.append("its images were different")
        if changes:
            longer = any(change.startswith(("steps", "minutes")) for change in changes)
            raise UgacError(
                f"{self.path}: holds a run made with other settings: {'; '.join(changes)}. "
                f"{'A run cannot change its length. ' * longer}"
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

    def _write_config(self, config: RunConfig) -> None:
        text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
        write_bytes(self._config, text.encode())

    def _read_record(self) -> Record:
        try:
            stored = json.loads(self._record.read_bytes())
            if stored["format_version"] != FORMAT_VERSION:
                raise UgacError(f"{self.path}: was made by a newer ugac. Upgrade ugac.")
            return Record.model_validate(stored)
        except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
            raise UgacError(
                f"{self._record}: is damaged, or was not written by ugac. Choose another --out."
            ) from error
