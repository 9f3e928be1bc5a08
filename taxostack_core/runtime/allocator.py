"""When freed memory goes back to the system."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """glibc returns large blocks to the kernel, so each training step would fault them back in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 256 * 2**20)
        libc.mallopt(trim_threshold, 2**30)


def return_freed_memory() -> None:
    """After `keep_freed_memory`, every thread would keep as much as it ever used."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
