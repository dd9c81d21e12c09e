"""Small generated NIfTI and DICOM files, written by nibabel and pydicom."""

import nibabel
import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from scipy.spatial.transform import Rotation

from ugac.data.normalization import HOUNSFIELD_RANGE, Domain

PATIENT = {
    "PatientName": "Placeholder^Nobody",
    "PatientID": "ID-4711-X",
    "PatientBirthDate": "19010203",
}
CT = Domain(
    channels=1,
    dtype="int16",
    low=HOUNSFIELD_RANGE[0],
    high=HOUNSFIELD_RANGE[1],
    scaling="hounsfield",
    modality="CT",
    volumes=True,
)
MRI = Domain(
    channels=1, dtype="float32", low=0, high=500, scaling="per_image", modality="MR", volumes=True
)
OBLIQUE = np.eye(4)
OBLIQUE[:3, :3] = Rotation.from_euler("xyz", [12, -7, 20], degrees=True).as_matrix() * [
    -0.9,
    0.9,
    3,
]
OBLIQUE[:3, 3] = 30, -20, 5


def head(seed, shape=(36, 40, 24), top=500):
    """A smooth, lopsided ball of tissue in air."""
    rng = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), -1)
    inside = (4 - 5 * np.linalg.norm(grid, axis=-1)).clip(0, 1)
    return np.float32(top * inside * (0.7 + 0.3 * np.sin(grid @ rng.normal(0, 2, 3) + 1)))


def ct_head(depth=6):
    """Air, water and bone, as slices×rows×columns in Hounsfield units."""
    values = np.full((depth, 32, 36), -1000, np.int16)
    values[:, 4:28, 6:30] = 0
    for z in range(depth):
        values[z, 8:12, 8 : 10 + z] = 1200
    return values


def save_nifti(path, values, affine=None, kind=nibabel.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    file = kind(values, np.eye(4) if affine is None else affine)
    file.header["descrip"] = PATIENT["PatientName"]
    nibabel.save(file, path)
    return path


def dicom(stored, modality="CT", **attributes):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
    file.update({"Modality": modality, "StudyInstanceUID": "1.2.3", **PATIENT})
    file.set_pixel_data(stored, "MONOCHROME2", 8 * stored.itemsize)
    file.update(attributes)
    return file


def save_dicom(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, values, modality="CT", intercept=-1024, name="IM{}", **attributes):
    """Write a slice to each file, under shuffled names and numbers, 2.5 mm apart."""
    series, numbers = uid.generate_uid(), np.random.default_rng(0).permutation(len(values))
    for z, number in enumerate(numbers.tolist()):
        placed = {
            "SeriesInstanceUID": series,
            "FrameOfReferenceUID": "1.2.4",
            "InstanceNumber": number,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "ImagePositionPatient": [-12.5, -20, 2.5 * z - 4],
            "PixelSpacing": [0.7, 0.8],
            "SliceThickness": 2.5,
            "RescaleSlope": 1,
            "RescaleIntercept": intercept,
        }
        stored = (values[z] - intercept).astype(np.uint16)
        save_dicom(folder / name.format(number), dicom(stored, modality, **(placed | attributes)))
    return folder


def load_series(folder):
    """Return a folder's files in order of height, and their real values."""
    files = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda f: f.ImagePositionPatient[2])
    return files, np.stack([pydicom.pixels.apply_modality_lut(f.pixel_array, f) for f in files])


def heads(folder, names, top=500, affine=None, shape=(36, 40, 24)):
    for seed, name in enumerate(names):
        save_nifti(folder / f"{name}.nii.gz", head(seed, shape, top), affine)
    return folder
