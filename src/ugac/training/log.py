"""`log.jsonl`: one JSON object for each stretch of steps."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from ugac.io.atomic import write_bytes, writing


class Log:
    def __init__(self, path: Path) -> None:
        self._path = path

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
