"""A Zarr store that reads a zip archive which the user has opened for writing."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from zarr.storage import WrapperStore, ZipStore


class ZipReader(WrapperStore[ZipStore]):
    """It pickles as its path, and only ever opens the archive to read it.

    An archive has no directory until it is closed, so until then it is read through `writer`.
    """

    def __init__(self, path: Path, writer: ZipStore | None = None) -> None:
        self._path, self._writer = path.absolute(), writer
        self._reader: ZipStore | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipReader, (self._path,)

    def __repr__(self) -> str:
        return f"zip://{self._path}"

    __str__ = __repr__

    @property
    def read_only(self) -> bool:
        return True

    @property
    def _store(self) -> ZipStore:  # type: ignore[override]
        if self._writer is not None and self._writer._is_open:
            return self._writer
        if self._reader is None:
            reader = ZipStore(self._path, mode="r")
            try:
                reader._sync_open()
            except BadZipFile:
                raise OSError(
                    f"{self._path} is no complete zip archive. Another process can read it only "
                    "after its ZipStore is closed: call store.close() first."
                ) from None
            self._reader = reader
        return self._reader
