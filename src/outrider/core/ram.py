"""The process's memory: refusing at the start what would exhaust it hours in, and reusing it."""

import contextlib
import ctypes
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from outrider.core.errors import InputError


def available_bytes() -> int:
    """Free memory, or the container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, IndexError, ValueError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


class Peak:
    """The most memory that this process holds from now on. Its own record may be that of an earlier run."""

    def __init__(self) -> None:
        self._earlier = _peak_bytes()
        self._seen = 0

    def look(self) -> int:
        if (peak := _peak_bytes()) > self._earlier or sys.platform != "linux":
            return peak
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self._seen = max(self._seen, pages * os.sysconf("SC_PAGE_SIZE"))
        return self._seen


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def check_memory(needed: int, what: str, remedy: str) -> None:
    if needed > (available := available_bytes()):
        raise InputError(f"{what} needs {needed / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are free. {remedy}")


def reuse_freed_memory() -> None:
    """Has glibc keep what is freed. Otherwise every update returns its activations and faults them in again."""
    trim_threshold = -1
    mmap_threshold = -3
    with contextlib.suppress(AttributeError, OSError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 256 << 20)
        mallopt(mmap_threshold, 32 << 20)


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    """For a single allocation that is too large, which no estimate foresaw."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        reason = re.sub(r"^\[enforce fail.*?\]", "", str(error).strip().partition("\n")[0]).strip()
        raise InputError(f"These settings need more memory than there is. Choose smaller sizes. {reason}") from error
