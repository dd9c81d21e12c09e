"""Making the C library keep freed memory, in a process that is ugac's own."""

import ctypes
import platform

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the system, and faults the next one in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**25)  # the most that it allows
        mallopt(_TRIM_THRESHOLD, 2**28)
