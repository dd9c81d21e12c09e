"""The settings that a user asked for, from a file, `--set` and the named options."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml

from ugac.errors import UgacError
from ugac.training.config import flatten

_LENGTH_KEYS = {"steps", "minutes"}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would quietly drop the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                problem = f"{key.value} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> dict[str, Any]:
    """Return a YAML file's settings under dotted keys."""
    try:
        with path.open("rb") as file:
            tree = yaml.load(file, _Loader)
    except OSError as error:
        raise UgacError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise UgacError(f"{path}: is not valid YAML ({cause}). Correct it.") from error
    if not isinstance(tree, dict | None):
        raise UgacError(f"{path}: holds no settings. Write one 'key: value' on each line.")
    return flatten(tree or {})


def gather(
    file: Path | None, settings: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge the three sources; each overrides those before it."""
    asked = read_settings(file) if file else {}
    direct = flatten(settings) | flatten(options)
    if direct.keys() >= _LENGTH_KEYS:
        raise UgacError("steps and minutes both set the run's length. Give one of them.")
    spelled_out = any(key.startswith("generator.") for key in asked)
    for key in ("method", "preset", "size"):
        if spelled_out and key in asked and direct.get(key, asked[key]) != asked[key]:
            raise UgacError(
                f"{file}: spells out the settings of {key} {asked[key]}, which would override "
                f"those of {direct[key]}. Leave out --config, or keep only your own keys in it."
            )
    if direct.keys() & _LENGTH_KEYS:
        asked = {key: value for key, value in asked.items() if key not in _LENGTH_KEYS}
    return asked | direct
