"""DICOM: finding series, reading them, and writing derived ones."""

import logging
import warnings

# pydicom quotes header values that break the standard, and those may name the patient.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False
