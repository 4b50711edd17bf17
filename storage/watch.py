"""A guard for files that are read in place."""

from pathlib import Path


class Watch:
    """Notices that a mapped file was written over. Reading on would misread, or kill the process.

    A map outlives its file's removal or replacement. So those count only if the file is
    `standing_for` a folder whose other files are opened as they are needed.
    """

    def __init__(self, file: Path, standing_for: Path | None = None) -> None:
        self._file, self._folder = file.absolute(), standing_for
        self._seen = self._signature()

    def __reduce__(self) -> tuple:
        return Watch, (self._file, self._folder)

    def _signature(self) -> tuple[int, int, int] | None:
        try:
            status = self._file.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def check(self) -> None:
        if (now := self._signature()) == self._seen:
            return
        if self._folder or (now and self._seen and now[0] == self._seen[0]):
            raise OSError(
                f"{self._folder or self._file} was written over while it was in use. It is read in "
                "place, so load the model or start the call again."
            )
