"""σ as a DICOM parametric map, the one class of image that holds floats."""

import highdicom
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from ugac.io.arrays import Pixels
from ugac.io.image import Content

_ARBITRARY_UNIT = Code("[arb'U]", "UCUM", "arbitrary unit")
# highdicom refuses what anonymizers leave in these, so they go round it.
_CHECKED = ("PatientBirthDate", "PatientSex", "PatientName", "StudyDate", "StudyTime", "StudyID")


def sigma_map(
    image: Dataset, sigma: Pixels, series: str, series_number: int, most: float, content: Content
) -> Dataset:
    """Return frames×H×W values, none above `most`, in the place of the image that they describe."""
    source = Dataset(dict(image.items()))
    for name in _CHECKED:
        source.add_new(name, image[name].VR, None)
    source.Rows, source.Columns = sigma.shape[1:]
    mapping = highdicom.pm.RealWorldValueMapping(
        "sigma", "Standard deviation, in the image's units", _ARBITRARY_UNIT, (0.0, most), 1, 0
    )
    window = highdicom.VOILUTTransformation(window_center=most / 2, window_width=max(most, 1.0))
    file = highdicom.pm.ParametricMap(
        [source],
        sigma,
        series_instance_uid=series,
        series_number=series_number,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=max(int(image.InstanceNumber or 1), 1),
        manufacturer="ugac",
        manufacturer_model_name="ugac",
        software_versions=image.SoftwareVersions,
        device_serial_number="none",
        contains_recognizable_visual_features=True,
        real_world_value_mappings=[mapping],
        voi_lut_transformations=[window],
        series_description=f"SYNTHETIC {content} (ugac)",
        specific_character_set=image.SpecificCharacterSet,
    )
    for name in _CHECKED:
        file.add(image[name])
    file.SyntheticData = "YES"
    return file
