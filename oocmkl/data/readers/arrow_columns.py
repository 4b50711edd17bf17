"""Arrow's columns as NumPy arrays. Its own `to_numpy` would import pandas."""

import json
from importlib.util import find_spec
from typing import Any
from uuid import UUID

import numpy as np

from oocmkl.data.cells import Kind
from oocmkl.data.matching import column_names
from oocmkl.data.read_context import arrow
from oocmkl.data.readers.strings import validity
from oocmkl.data.readers.typed import TypedSheet
from oocmkl.data.selection import Selection

TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
PERIOD, INTERVAL = "pandas.period", "pandas.interval"
# An interval as pandas prints it, by the side on which it is closed.
INTERVAL_FORMS = {
    "left": "[{}, {})",
    "right": "({}, {}]",
    "both": "[{}, {}]",
    "neither": "({}, {})",
}


def floats(column: Any) -> np.ndarray:
    """A column of numbers as float64, with NaN for null."""
    pa, column = arrow(), _whole(column)
    if len(column) == 0:
        return np.empty(0)
    if pa.types.is_signed_integer(column.type):  # NumPy converts these more quickly.
        dtype = np.dtype(f"i{column.type.byte_width}")
    else:
        column, dtype = column.cast(pa.float64(), safe=False), np.dtype(float)
    values = np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)
    values = values.astype(float, copy=False)
    return np.where(validity(column), values, np.nan) if column.null_count else values


def coded(column: Any) -> tuple[np.ndarray, list[Any]]:
    """Each row's place in a list of the column's values (-1 for null), and that list."""
    pa, column = arrow(), _whole(column)
    if pa.types.is_dictionary(column.type):  # Its dictionary may be that of a whole file.
        places, used = coded(column.indices)
        return places, [column.dictionary[index].as_py() for index in used]
    if pa.types.is_null(column.type):
        return np.full(len(column), -1), []
    column = column.dictionary_encode()
    places = np.nan_to_num(floats(column.indices), nan=-1).astype(np.intp)
    return places, column.dictionary.to_pylist()


def taken(column: Any, rows: np.ndarray) -> Any:
    """The cells at these rising positions, of which there is at least one."""
    pa, first = arrow(), int(rows[0])
    column = column[first : int(rows[-1]) + 1]  # Arrow joins all the chunks that it takes from.
    if pa.types.is_string_view(column.type):  # It cannot take from these.
        column = column.cast(pa.large_string())
    buffers = [None, pa.py_buffer((rows - first).astype(np.int64))]
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), buffers))


def _whole(column: Any) -> Any:
    return column.combine_chunks() if isinstance(column, arrow().ChunkedArray) else column


def _storage(item: Any) -> Any:
    """What an extension type, or an array of one, is made of."""
    return getattr(item, "storage_type", getattr(item, "storage", item))


def _extension(field: Any) -> tuple[str, bytes]:
    """Its name and settings. Arrow leaves them in the metadata unless the type was registered."""
    if hasattr(field.type, "extension_name"):
        serialize = getattr(field.type, "__arrow_ext_serialize__", bytes)
        return field.type.extension_name, serialize()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, metadata.get(b"ARROW:extension:metadata", b"")


class ArrowSheet(TypedSheet):
    """The columns of an Arrow schema, without a pandas index."""

    def __init__(self, title: str, schema: Any) -> None:
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.fields = [field for field in schema if field.name not in index]
        if len({field.name for field in self.fields}) < len(self.fields):
            raise ValueError(f"{title} has two columns of the same name. Rename one.")
        super().__init__(title, column_names(f.name for f in self.fields), len(self.fields))
        self._extensions = [_extension(field) for field in self.fields]
        for column, field in enumerate(self.fields):
            if not self._is_usable(column):
                kind = self._extensions[column][0] or field.type
                self.left_out[column] = f"{self.describe(column)} holds {kind}"

    def _is_usable(self, column: int) -> bool:
        types, name = arrow().types, self._extensions[column][0]
        stored = _storage(self.fields[column].type)
        is_opaque = name not in ("", INTERVAL) and types.is_nested(stored)
        return not (is_opaque or types.is_interval(stored))

    def _is_period(self, column: int) -> bool:
        """Only pandas knows the dates of its periods. Without it, their numbers serve."""
        return self._extensions[column][0] == PERIOD and find_spec("pandas") is not None

    def read(self, cells: Any, selection: Selection, place: int, first_row: int) -> np.ndarray:
        if selection.kinds[place] is Kind.NUMBER and self._is_period(selection.columns[place]):
            return floats(_storage(_whole(cells)))  # The model learned them as numbers.
        stored = _storage(cells.type)
        if (
            selection.rules.casts_decimals
            and selection.kinds[place] is Kind.NUMBER
            and arrow().types.is_decimal(stored)
        ):
            return floats(_storage(_whole(cells)))
        return super().read(cells, selection, place, first_row)

    def declared_kind(self, column: int) -> Kind | None:
        types, name = arrow().types, self._extensions[column][0]
        stored = _storage(self.fields[column].type)
        if types.is_timestamp(stored) or types.is_date(stored) or self._is_period(column):
            return Kind.DATE
        numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration)
        if any(test(stored) for test in (*numeric, types.is_boolean)):
            return Kind.NUMBER
        if types.is_nested(stored) and name != INTERVAL:
            raise ValueError(
                f"{self.title}, {self.describe(column)} holds {stored}. Spread it over plain "
                "columns, or leave it out (for a file, with --ignore)."
            )
        return None if types.is_null(stored) else Kind.TEXT

    def is_empty(self, column: int) -> bool:
        is_nested = arrow().types.is_nested(_storage(self.fields[column].type))
        return not is_nested and self._is_usable(column) and super().is_empty(column)

    def has_strings(self, column: int) -> bool:
        types, held = arrow().types, self.fields[column].type
        strings = types.is_string, types.is_large_string, types.is_string_view
        binaries = types.is_binary, types.is_large_binary, types.is_binary_view
        return any(test(held) for test in (*strings, *binaries)) and not self._extensions[column][0]

    def holds_clocks(self, column: int) -> bool:
        return arrow().types.is_time(self.fields[column].type) or super().holds_clocks(column)

    def coded(self, cells: Any, column: int) -> tuple[np.ndarray, list[Any]]:
        (name, settings), cells = self._extensions[column], _storage(_whole(cells))
        if name == INTERVAL:
            form = INTERVAL_FORMS[json.loads(settings)["closed"]]
            words = [ends and form.format(*ends.values()) for ends in cells.to_pylist()]
            cells = arrow().array(words, arrow().string())
        places, values = coded(cells)
        if self._is_period(column):
            return places, list(_periods(values, settings))
        return places, [UUID(bytes=v) for v in values] if name == "arrow.uuid" else values

    def part(self, cells: Any, rows: slice | np.ndarray) -> Any:
        return cells[rows] if isinstance(rows, slice) else taken(cells, rows)

    def strings(self, cells: Any, column: int) -> Any:
        pa, types = arrow(), arrow().types
        held = cells.type.value_type if types.is_dictionary(cells.type) else cells.type
        is_plain = types.is_string(held) or types.is_large_string(held) or types.is_integer(held)
        if self._extensions[column][0] or not (is_plain or types.is_string_view(cells.type)):
            return None
        cells = _whole(cells)
        cells = cells.dictionary_decode() if types.is_dictionary(cells.type) else cells
        return cells.cast(pa.large_string())

    def numbers(self, cells: Any, column: int) -> np.ndarray:
        pa, (_, settings) = arrow(), self._extensions[column]
        cells = _storage(_whole(cells))
        if self._is_period(column):
            places, ordinals = coded(cells)
            starts = _periods(ordinals, settings).to_timestamp().to_numpy()
            return np.append((starts - np.datetime64(0, "s")) / np.timedelta64(1, "s"), np.nan)[
                places
            ]
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
            return floats(cells.cast(pa.int64())) / TICKS_PER_SECOND[cells.type.unit]
        if pa.types.is_decimal(cells.type):  # Arrow's direct cast makes 3.00000 3.0000000000000004.
            cells = cells.cast(pa.string())
        return floats(cells)


def _periods(ordinals: list[int], settings: bytes) -> Any:
    import pandas as pd

    frequency = json.loads(settings)["freq"]
    return pd.PeriodIndex.from_ordinals(np.array(ordinals, np.int64), freq=frequency)
