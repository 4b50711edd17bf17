"""numba's cache of compiled code, made so that no fault in it can end a fit."""

import logging
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

log = logging.getLogger("oocmkl")


class CodeCache(FunctionCache):
    """What cannot be read is compiled again, and what cannot be written lasts for this process."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    @property
    def is_empty(self) -> bool:
        return not self._cache_file._load_index()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception as error:  # A damaged pickle can raise anything.
            log.debug("Cannot read compiled code in %s: %r", self.cache_path, error)
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError as error:
            log.debug("Cannot keep compiled code in %s: %r", self.cache_path, error)


class _CheckedFiles(IndexDataCacheFile):
    """Each file carries a checksum, since altered machine code would crash or compute wrongly.

    An entry also carries its key: processes that compile at once can pick the same file name.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[1] if entry and entry[0] == key else None

    def _load_index(self) -> Any:
        with suppress(Exception):  # An empty index is written over.
            version, stamp, index = self._load_data(self._index_name)
            if (version, stamp) == (self._version, self._source_stamp):
                return pickle.loads(index)
        return {}

    def _save_index(self, index: Any) -> None:
        self._save_data(self._index_name, (self._version, self._source_stamp, self._dump(index)))

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        return pickle.loads(content[:-4]) if content[-4:] == _checksum(content[:-4]) else None

    def _save_data(self, name: str, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(content + _checksum(content))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
