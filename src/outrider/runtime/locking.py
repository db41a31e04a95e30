"""Taking a folder for one process, and leaving no trace in it if nothing came to be written."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from outrider.core import files
from outrider.core.errors import InputError


class Busy(InputError):
    """Another process holds the folder's lock."""


@contextmanager
def claimed(record: Path, kind: str, check_record: Callable[[], object]) -> Iterator[None]:
    """Makes and locks the folder of `record`, unless it holds other files and no record of ours.

    The lock goes with the process, so a kill leaves none behind.
    """
    folder = record.parent
    lock_file = folder / ".lock"
    try:
        is_new_folder = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        if record.exists():
            check_record()
        elif others := sorted(folder.glob("[!.]*")):
            raise InputError(f"{folder} holds other files ({others[0].name}) and no {kind}. Choose another --out.")
        is_new_lock = not lock_file.exists()
        lock = lock_file.open("a")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise Busy(f"Another process is training in {folder}. Wait for it, or stop it.") from None
    try:
        for half_written in folder.glob(f".{record.name}.[0-9]*{files.PARTIAL}"):
            half_written.unlink(missing_ok=True)
        yield
    finally:
        lock.close()  # first: on NFS, a file that is removed while it is open keeps its folder from being empty
        if is_new_lock and not record.exists():
            with suppress(OSError):
                lock_file.unlink()
                if is_new_folder:
                    folder.rmdir()
