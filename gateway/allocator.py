"""Making the C library give freed memory back, for a process that runs for weeks."""

import ctypes
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGE_BYTES = 1 << 20  # Above a model's token states, which are allocated all the time.


def return_freed_memory() -> None:
    """glibc raises both thresholds as large blocks are freed, and has eight arenas a core. Each
    write to an index runs on new threads, so every arena in turn would keep 15 MB for good."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES)
