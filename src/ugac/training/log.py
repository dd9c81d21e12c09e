"""`log.jsonl`: one JSON object for each stretch of steps."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ugac.io.atomic import write_bytes, writing


class Log:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._board: Any = None

    @contextmanager
    def mirrored(self, folder: Path, step: int) -> Iterator[None]:
        """Also write the rows after `step` for TensorBoard, in place of any earlier ones."""
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(folder, purge_step=step + 1, flush_secs=10) as self._board:
            yield
        self._board = None

    def rewind(self, step: int) -> None:
        """Drop what a killed run logged after its checkpoint, since those steps run again."""
        if not self._path.exists():
            return
        kept = []
        for line in self._path.read_bytes().splitlines():
            try:
                if json.loads(line)["step"] <= step:
                    kept.append(line + b"\n")
            except ValueError:  # cut short by the kill
                continue
        write_bytes(self._path, b"".join(kept))

    def append(self, row: Mapping[str, float]) -> None:
        finite = {key: value if math.isfinite(value) else None for key, value in row.items()}
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")
        for key in row.keys() - {"step"} if self._board else ():
            self._board.add_scalar(key, row[key], row["step"])
