"""Model files on Hugging Face, named as hf://owner/name[@revision][/file]."""

import re
from pathlib import Path

from ugac import extras
from ugac.errors import UgacError

# A path object keeps only one of the slashes.
_PREFIX = re.compile(r"hf:/+")
_NAME = re.compile(r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?(?:/(?P<file>.+))?")


def on_hub(model: Path) -> bool:
    """Only the prefix tells, so that a mistyped folder never fetches a stranger's model."""
    return bool(_PREFIX.match(model.as_posix()))


def download(model: Path, usual_file: str) -> Path:
    """Return the file from Hugging Face's cache, which fetches it if need be."""
    name = _PREFIX.sub("", model.as_posix(), count=1)
    if not (match := _NAME.fullmatch(name)):
        raise UgacError(f"hf://{name}: names no repository. Write hf://owner/name.")
    extras.require("hub", f"hf://{name}")
    from huggingface_hub import hf_hub_download

    file = match["file"] or usual_file
    try:
        return Path(hf_hub_download(match["repository"], file, revision=match["revision"]))
    except Exception as error:  # the client's types differ between its releases
        raise UgacError(
            f"hf://{name}: cannot fetch {file} ({type(error).__name__}). Check the name and the "
            "connection; a private model needs HF_TOKEN."
        ) from error
