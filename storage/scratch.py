"""Temporary folders, which a later run removes if their process was killed."""

import platform
import shutil
import tempfile
import threading
import weakref
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from oocmkl.storage import files
from oocmkl.storage.faults import explained

# Machines may share a temporary folder without sharing locks, so each looks only at its own.
PREFIX = f"oocmkl-{zlib.crc32(platform.node().encode()):08x}-"

# The owner holds the lock, and writes the marker once it does.
LOCK, MARKER = "lock", "made-by-oocmkl"


class ScratchFolder:
    """Call it for the folder: made on first use, and removed when this is closed or dropped."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._making = threading.Lock()
        self._owned = ExitStack()
        self.close = weakref.finalize(self, self._owned.close)

    def __call__(self) -> Path:
        with self._making:
            if self._path is None:
                self._path = self._make()
        return self._path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _make(self) -> Path:
        remove_abandoned_folders()
        with explained():
            folder = tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True)
        path = Path(self._owned.enter_context(folder))
        with suppress(OSError):  # Without locks the folder serves, but is never marked as ours.
            if lock := files.try_lock(path / LOCK):
                self._owned.callback(lock.release)
                (path / MARKER).touch()
        return path


def remove_abandoned_folders() -> None:
    """Delete the scratch folders whose owners are gone."""
    with suppress(OSError):  # There may be no temporary folder at all.
        for marker in list(Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{MARKER}")):
            with suppress(OSError):  # another user's, or removed meanwhile
                if not (marker.parent.is_symlink() or files.is_locked(marker.parent / LOCK)):
                    shutil.rmtree(marker.parent)
