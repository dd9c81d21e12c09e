"""Write settings.md from the settings' own types and docstrings: `python docs/settings.py`."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from ugac.data.dataset import Dataset
from ugac.data.layout import find_sources
from ugac.io.pictures import write_png
from ugac.io.yaml_file import MAX_BYTES, MAX_DEPTH, MAX_GROWTH
from ugac.methods import METHODS
from ugac.tools.phantom import phantom
from ugac.training.config import NETWORKS, reading_settings
from ugac.training.presets import resolve_config
from ugac.utils.progress import Display
from ugac.utils.settings import Settings

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = f"""<!-- Written by settings.py. Change the settings' docstrings, then run it. -->
# Settings

Set a key with `--set data.batch=8`, or in a YAML file that you give as `--config`:

```yaml
method: ugac
generator:
  width: 16
```

A named option such as `--steps` overrides `--set`, which overrides the file. Unknown keys are
refused. A file may have {MAX_BYTES // 1000} kB and {MAX_DEPTH} levels, and its YAML aliases may
make it {MAX_GROWTH} times as long.

Many defaults [depend on the method, the preset, the size and the data](methods.md#presets). The
tables show those for the demo's 256×256 grey images on a CPU. A run's `config.yaml` shows its own.
"""
# Each group's heading, and the column that tells which of its keys apply.
GROUPS = {
    "": ("The run", None),
    "data": ("Data", None),
    "generator": ("Generator", "`generator.kind`"),
    "discriminator": ("Discriminator", "`discriminator.kind`"),
    "loss": ("Loss", "`method`"),
    "optimizer": ("Optimizer", None),
    "runtime": ("Runtime", None),
}
FROM_THE_DATA = {
    "generator.shrink",
    "data.crop",
    "data.slices",
    "data.flip_horizontal",
    "data.flip_vertical",
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def default_configs():
    """Return each method's settings for a few phantoms."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for index in range(4):
            for name, image in zip("AB", phantom(rng), strict=True):
                write_png(Path(folder, name, f"{index}.png"), image)
        sources = find_sources(Path(folder))
        dataset = Dataset.read(sources, None, Display(quiet=True), reading_settings({}), None)
        return [resolve_config({"method": name}, dataset, torch.device("cpu")) for name in METHODS]


def allowed(schema):
    """Describe the values that a JSON schema allows."""
    if options := schema.get("anyOf"):
        return ", ".join(allowed(option) for option in options if option.get("type") != "null")
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(map(code, choices))
    bounds = [f"{sign} {schema[key]:,}" for key, sign in BOUNDS.items() if key in schema]
    if step := schema.get("multipleOf"):
        bounds.append(f"a multiple of {step}")
    words = {"boolean": "`true`, `false`", "string": "text", "array": "list"}
    return f"{words.get(schema['type'], schema['type'])} {', '.join(bounds)}".strip()


def code(value):
    return "" if value is None else f"`{json.dumps(value, separators=(',', ':')).strip('"')}`"


def rows(group, settings):
    """Yield the cells of each of a group's keys."""
    schema, values = settings.model_json_schema(), settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if name != "kind" and not isinstance(getattr(settings, name), Settings):
            assert field.description, f"{type(settings).__name__}.{name} needs a docstring"
            key, meaning = f"{group}.{name}".lstrip("."), " ".join(field.description.split())
            default = "from the data" if key in FROM_THE_DATA else code(values[name])
            yield code(key), allowed(schema["properties"][name]), default, meaning


def table(group, column, configs):
    """A network's defaults are those of the first method that uses its kind."""
    owners = {}
    for config in configs if column else configs[:1]:
        settings = getattr(config, group) if group else config
        owners.setdefault(settings.kind if group in NETWORKS else config.method, settings)
    found = defaultdict(list)
    for owner, settings in owners.items():
        for row in rows(group, settings):
            found[row].append(code(owner))
    lines = [[column, "Key", "Values", "Default", "Meaning"], ["---"] * 5]
    lines += [[", ".join(own), *row] for row, own in found.items()]
    return "".join(f"| {' | '.join(line if column else line[1:])} |\n" for line in lines)


def page():
    configs = default_configs()
    return INTRODUCTION + "".join(
        f"\n## {title}\n\n{table(group, column, configs)}"
        for group, (title, column) in GROUPS.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
