"""OME-TIFF sets, whose planes lie in several files and whose metadata may lie in yet another."""

from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from ugac.utils.errors import UgacError


def set_files(path: Path) -> list[Path]:
    """Return the files that hold the planes of a file's image; the first stands for them all."""
    try:
        ome = _own_part(path)
    except Exception:  # reading it will say why
        return [path]
    names = [] if ome is None else _file_names(ome)
    return [path.parent / name for name in dict.fromkeys(names)] or [path]


def set_metadata(path: Path) -> str | None:
    """Return the OME-XML of the images that a file of a set has a part in."""
    ome = _own_part(path)
    return None if ome is None else ElementTree.tostring(ome, encoding="unicode")


def _own_part(path: Path) -> Element | None:
    text = str(tifffile.tiffcomment(path)) if ".ome." in path.name.lower() else ""
    if not text.rstrip().endswith("OME>"):
        return None
    ome = own = _parsed(text)
    if (pointer := own.find("{*}BinaryOnly")) is not None:
        holder = path.with_name(Path(pointer.get("MetadataFile", "")).name)
        if not holder.is_file():
            raise UgacError(f"has its metadata in {holder.name}. Put that file beside it.")
        companion = holder.suffix.lower() in (".ome", ".xml")
        ome = _parsed(holder.read_bytes() if companion else tifffile.tiffcomment(holder) or "")
    images = [image for image in ome.findall("{*}Image") if path.name in _file_names(image)]
    if not images:  # it is a file by itself, or was renamed
        return None
    part = Element(ome.tag, {"UUID": own.get("UUID", "")} if own.get("UUID") else {})
    part.extend([*images, *ome.findall("{*}StructuredAnnotations")])
    return part


@lru_cache(maxsize=2)  # every file of a set leads to the same text
def _parsed(text: str | bytes) -> Element:
    return ElementTree.fromstring(text)


def _file_names(element: Element) -> list[str]:
    links = element.iterfind(".//{*}TiffData/{*}UUID")
    return [name for link in links if (name := link.get("FileName"))]
