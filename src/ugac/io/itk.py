"""MetaImage and NRRD, through SimpleITK, which holds a whole file in memory."""

import re
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ugac.io.arrays import Array, frames_of, whole
from ugac.io.geometry import Axes
from ugac.io.image import MAX_PIXELS_AT_ONCE, Image, Output, as_numbers
from ugac.io.no_data import with_nan
from ugac.io.outputs import writing
from ugac.io.paths import suffix_of, with_suffix
from ugac.io.volumes import check_volumes, in_patient_order
from ugac.utils.errors import UgacError
from ugac.utils.extras import install_command

try:
    import SimpleITK
except ImportError as error:
    raise UgacError(f"needs SimpleITK. Run: {install_command('itk')}") from error

# By suffix: the format, ITK's name for it, and the suffix of a header with its data in one file.
_FORMATS = {
    **dict.fromkeys((".mha", ".mhd"), ("MetaImage", "MetaImageIO", ".mha")),
    **dict.fromkeys((".nrrd", ".nhdr"), ("NRRD", "NrrdImageIO", ".nrrd")),
}
_COMPRESSED = re.compile(rb"^(CompressedData *= *True|encoding: *(gz|bz))", re.MULTILINE)
_LOCAL = re.compile(rb"^ElementDataFile *= *LOCAL *\r?\n", re.MULTILINE | re.IGNORECASE)
_MAX_HEADER = 2**20


def read(path: Path, data: Path) -> Image:
    """`data` is the file that holds the voxels, which may be `path` itself."""
    with path.open("rb") as stream:
        header = stream.read(_MAX_HEADER)
    name, codec, suffix = _FORMATS[suffix_of(path).lower()]
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(codec)
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        if len(size) > 4:
            raise UgacError(f"has {len(size)} axes. Save one volume, or one series of volumes.")
        width, height, depth, count = (*size, 1, 1)[:4]
        check_volumes((depth, height, width, 1), count * components, MAX_PIXELS_AT_ONCE)
        file = reader.Execute()
    except RuntimeError as error:  # its last line names the cause, and the others ITK's source
        cause = str(error).strip().splitlines()[-1].rpartition("): ")[2]
        raise (EOFError if cause == "Reason: Success" else ValueError)(cause) from error
    compressed = bool(_COMPRESSED.search(header))
    if compressed and name == "MetaImage":
        local = _LOCAL.search(header)
        if local or data != path:  # not a list of files
            _check_sum(data, local.end() if local else 0)
    values = as_numbers(SimpleITK.GetArrayFromImage(file)).reshape(count, depth, height, width, -1)
    colour = count == 1 and (components, values.dtype.name) == (3, "uint8")
    if count == 1 and not colour:  # a list of volumes, which is how NRRD holds a series
        values = values.swapaxes(0, 4)

    rank = min(len(size), 3)
    origin, steps = np.zeros(3), np.eye(3)
    origin[:rank] = file.GetOrigin()[:rank]
    directions = np.reshape(file.GetDirection(), (len(size), -1)) * file.GetSpacing()
    steps[:rank, :rank] = directions[:rank, :rank].T
    axes = Axes.of(origin, steps[::-1], values.shape[1:])
    place = file.GetOrigin(), file.GetSpacing(), file.GetDirection()
    writer = ItkWriter(size, *place, axes, suffix, compressed)
    pixels = in_patient_order(values, len(values), axes)
    return Image(pixels, name, writer, axes.grid, modality="", colour=colour)


def _check_sum(path: Path, start: int) -> None:
    """Unpack a MetaImage's voxels once more, since ITK returns them even if that fails."""
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # zlib's header, or gzip's
    with path.open("rb") as file:
        file.seek(start)
        while not unpacker.eof:
            if not (piece := file.read(2**14)):
                raise EOFError
            unpacker.decompress(piece)


@dataclass(frozen=True)
class ItkWriter:
    size: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]
    axes: Axes
    suffix: str
    compressed: bool

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        file = self._image(with_nan(pixels, output.no_data))
        file.SetMetaData("Description", output.description)
        path = with_suffix(stem, self.suffix)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            # ITK wants a name with the format's suffix, which `replacing` does not give.
            with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
                partial = Path(folder, f"image{self.suffix}")
                try:
                    SimpleITK.WriteImage(file, str(partial), self.compressed, 1)
                except RuntimeError as error:
                    raise OSError(str(error).strip().splitlines()[-1]) from error
                partial.replace(path)

    def _image(self, pixels: Array) -> Any:
        """Keep the source's axes; what does not fit along a fourth becomes components."""
        values = np.stack([self.axes.to_file(whole(part)) for part in frames_of(pixels)])
        count = (*self.size, 1, 1)[3]
        if len(values) != count:
            values = np.concatenate(list(values), axis=3)[None]
            values = values.swapaxes(0, 4) if values.shape[4] == count else values
        rank = len(self.size) if len(values) == count else 3
        components = values.shape[4:] if values.shape[4] > 1 else ()
        shaped = values.reshape(*self.size[:rank][::-1], *components)
        file = SimpleITK.GetImageFromArray(shaped, isVector=bool(components))
        file.SetOrigin(self.origin[:rank])
        file.SetSpacing(self.spacing[:rank])
        file.SetDirection(np.reshape(self.direction, (len(self.size), -1))[:rank, :rank].ravel())
        return file
