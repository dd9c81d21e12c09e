"""YAML and JSON that users write."""

import json
from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from ugac.utils.errors import UgacError, about

MAX_BYTES = 256_000
MAX_DEPTH = 20
MAX_GROWTH = 20  # of a text, with its aliases written out
_TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels. Flatten it."


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would quietly drop the first."""

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        """Read 064 as sixty-four, which PyYAML takes for octal."""
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        names = set()
        for key, _ in node.value:
            if (name := str(key.value)) in names:
                problem = f"{name} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            names.add(name)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


def read_yaml(path: Path) -> Any:
    with about(path):
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UgacError(f"cannot be read ({error.strerror}). Check the path.") from error
        # JSON may be indented with tabs, which YAML forbids.
        return parse_yaml(text, is_json=path.suffix.lower() == ".json")


def parse_yaml(text: bytes, *, is_json: bool = False) -> Any:
    """Return the value of a text within the limits. The error's message leaves out its subject."""
    if len(text) > MAX_BYTES:
        raise UgacError(f"is past the limit of {MAX_BYTES // 1000} kB. Give a file of settings.")
    try:
        tree = json.loads(text) if is_json else yaml.compose(text, _Loader)
        _check_size(tree, MAX_GROWTH * (len(text) + 1))
        return tree if is_json or tree is None else _Loader("").construct_document(tree)
    except RecursionError as error:
        raise UgacError(_TOO_DEEP) from error
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:300]  # a wrong tag raises any of these
        raise UgacError(f"is not valid YAML or JSON ({cause}). Correct it.") from error


def _check_size(tree: object, room: int) -> None:
    """Walk JSON's values or YAML's nodes, in which an alias is one more way to a node."""
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        value = node.value if isinstance(node, yaml.Node) else node
        if isinstance(node, yaml.MappingNode):
            value = list(chain.from_iterable(node.value))
        elif isinstance(value, dict):
            value = list(value.values())
        room -= len(value) if isinstance(value, list | str) else 0
        if depth > MAX_DEPTH:
            raise UgacError(_TOO_DEEP)
        if room < 0:
            raise UgacError(f"grows past {MAX_GROWTH} times its size by aliases. Write them out.")
        if isinstance(value, list):
            pending += [(child, depth + 1) for child in value]
