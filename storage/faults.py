"""Operating system errors, with the path and the remedy added to their messages."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

_ELSEWHERE = "use a folder on another disk"
_REMEDIES_BY_NAME = {
    "ENOSPC": f"free some space there, or {_ELSEWHERE}",
    "EDQUOT": f"free some of your quota, or {_ELSEWHERE}",
    "EFBIG": f"raise the limit on a file's size with ulimit -f, or {_ELSEWHERE}",
    "EROFS": "use a folder that can be written",
    "EACCES": "change its permissions, or use another path",
    "EPERM": "change its permissions, or use another path",
    "ENOENT": "check the path, and that its folder exists",
    "ENOTDIR": "a part of the path is a file; use another path",
    "EEXIST": "move what is there away, or use another path",
    "EISDIR": "give the path of a file",
    "ENAMETOOLONG": "use a shorter path",
    "EMFILE": "raise the limit on open files with ulimit -n",
    "ENFILE": "close other programs, or raise the system's limit on open files",
    "ENOMEM": "raise ulimit -v or vm.max_map_count, or give a smaller memory budget",
    "ENODEV": f"the file system cannot map files; {_ELSEWHERE}",
    "ENOLCK": f"the file system has no locks; {_ELSEWHERE}",
    "ESTALE": "mount the network file system again",
    "EIO": f"check the disk or its mount, or {_ELSEWHERE}",
}
_REMEDIES = {
    getattr(errno, name): remedy
    for name, remedy in _REMEDIES_BY_NAME.items()
    if hasattr(errno, name)
}


def explain(error: OSError, path: str | os.PathLike[str] | None = None) -> OSError:
    """Add the remedy to an error in the system's own words, and `path` if it names none."""
    if error.errno and error.strerror == os.strerror(error.errno):
        if path is not None and error.filename is None:
            error.filename = os.fspath(path)
        if error.errno in _REMEDIES:
            error.strerror += f" ({_REMEDIES[error.errno]})"
            error.args = error.errno, error.strerror  # which is what Dask pickles
    return error


@contextmanager
def explained(path: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """`explain` what the block raises. A failed write, sync or map names no file by itself."""
    try:
        yield
    except OSError as error:
        explain(error, path)
        raise
