"""YAML and JSON files that users write."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from ugac.utils.errors import UgacError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would quietly drop the first."""

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """Read 064 as sixty-four, which PyYAML takes for octal."""
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                problem = f"{key.value} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            # JSON may be indented with tabs, which YAML forbids.
            return json.load(file) if path.suffix.lower() == ".json" else yaml.load(file, _Loader)
    except OSError as error:
        raise UgacError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UgacError(f"{path}: is not valid YAML or JSON ({cause}). Correct it.") from error
