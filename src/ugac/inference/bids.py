"""BIDS names and sidecars for synthetic images, which must not pass for acquired ones."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ugac.io.image import SOFTWARE, Output
from ugac.io.outputs import write_bytes
from ugac.io.paths import with_suffix, without_suffix

_LABEL = "synthetic"
_UNMISTAKABLE = {"T1w", "T2w", "PDw", "T2starw", "FLAIR"}
# The suffixes of images in the BIDS specification, and the usual ones for CT.
_CONTRASTS = _UNMISTAKABLE.union(
    """inplaneT1 inplaneT2 PDT2 UNIT1 angio FLASH T2star MP2RAGE MTS MTR MPM MEGRE MESE VFA IRT1
    T1map T2map T2starmap R1map R2map R2starmap PDmap MTRmap MTsat T1rho MWFmap MTVmap Chimap
    S0map M0map bold cbv sbref dwi ADC FA asl m0scan pet ct CT
    TEM SEM uCT BF DF PC DIC FLUO CONF PLI CARS 2PE MPE SR NLO OCT SPIM""".split()  # noqa: SIM905
)
# All else describes how the source was acquired, and would be untrue of its translation.
_KEPT = "BodyPart", "SkullStripped", "SpatialReference", "SampleEnvironment"
_KEPT_OF_A_SERIES = (
    *("TaskName", "RepetitionTime", "VolumeTiming", "SliceTiming"),
    *("TimeZero", "FrameTimesStart", "FrameDuration"),
)


def contrast_of(path: Path) -> str | None:
    """Return the suffix that ends a BIDS name, or that names a contrast in any file."""
    suffix = without_suffix(path).name.rpartition("_")[2]
    known = _CONTRASTS if path.name.startswith("sub-") else _UNMISTAKABLE
    return suffix if suffix in known else None


def synthetic_stem(name: Path, target: str, number: int = 1) -> Path:
    """Turn sub-01_T1w.nii into sub-01_desc-synthetic_T2w; a `number` tells apart equal ones."""
    *entities, _ = without_suffix(name).name.split("_")
    label = _LABEL + (str(number) if number > 1 else "")
    if entities and entities[-1].startswith("desc-"):  # a name has only one, and has it last
        entities[-1] += label.capitalize()
    else:
        entities.append(f"desc-{label}")
    known = target in _CONTRASTS and target != contrast_of(name)
    return name.with_name("_".join([*entities, target if known else "image"]))


def sidecars_of(source: Path) -> list[Path]:
    """Return the JSON file of an image's name, if there is one."""
    sidecar = with_suffix(without_suffix(source), ".json") if source.name else source
    return [sidecar] if sidecar.is_file() else []


def write_sidecar(stem: Path, source: Path, output: Output, *, series: bool) -> None:
    """Describe an output in a JSON file, if its source has one. A `series` keeps its timing."""
    for sidecar in sidecars_of(source):
        kept: dict[str, Any] = {}
        with suppress(OSError, ValueError, TypeError, RecursionError):  # it may be anything
            given = json.loads(sidecar.read_bytes())
            keys = (*_KEPT, *_KEPT_OF_A_SERIES) if series else _KEPT
            kept = {key: given[key] for key in keys if key in given}
        program, version = SOFTWARE.split()
        own = {
            "Description": f"Synthetic {output.content} of {source.name}. Not for diagnosis.",
            "Sources": [source.name],
            "GeneratedBy": [{"Name": program, "Version": version, "Description": output.model}],
        }
        text = json.dumps(own | kept, indent=2)
        write_bytes(with_suffix(stem, ".json"), text.encode(), durable=False)
