"""A data file, and the options that say how to read it."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

FORMATS = ("csv", "libsvm", "parquet", "arff")
STANDARD_INPUT = "-"


@dataclass(frozen=True)
class DataFile:
    """CSV, TSV, LIBSVM, Parquet or ARFF data, or a converted row store, with options for reading.

    A column is given by its name, or by its position in the file: 0 is the first and -1 the last.
    An option left at None is worked out from the start of the file.

    Parameters
    ----------
    path : the file, plain or compressed with gzip, bzip2 or xz. For a table in parts: a folder, a
        glob pattern or a list. "-" is standard input.
    label : the column of labels. By default the last, unless the labels are passed separately.
    weight : the column of row weights.
    ignore : columns to leave out.
    categorical : columns to read as text, even where they hold numbers.
    encoding : the encoding of a text file.
    format : "csv" (any delimiter), "libsvm", "parquet" or "arff".
    header : whether a row of names comes before the data.
    delimiter : the character between cells; " " stands for any run of spaces and tabs.
    decimal : the decimal mark, "." or ",". The other may then group thousands.
    missing : the spellings of a missing value besides an empty cell, in place of the usual ones.
    zero_based : whether LIBSVM indices start at 0.
    day_first : whether 04/05/2024 is in May.
    first_year : the earliest year that two digits may stand for, such as 1930.
    id : a column that names the rows. It is no feature, and `oocmkl predict` copies it.
    """

    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    label: int | str | None = None
    weight: int | str | None = None
    ignore: Sequence[int | str] = ()
    categorical: Sequence[int | str] = ()
    encoding: str = "utf-8"
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    missing: Sequence[str] | None = None
    zero_based: bool | None = None
    day_first: bool | None = None
    first_year: int | None = None
    id: int | str | None = None

    def __post_init__(self) -> None:
        listed = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        if not (paths := tuple(os.fspath(path) for path in listed)):
            raise ValueError("A DataFile needs at least one path.")
        object.__setattr__(self, "path", paths if len(paths) > 1 else paths[0])
        for option in ("ignore", "categorical", "missing"):
            value = getattr(self, option)
            if value is not None:
                values = (value,) if isinstance(value, str | int) else tuple(value)
                object.__setattr__(self, option, values)
        if self.delimiter == r"\t":  # as a shell passes it
            object.__setattr__(self, "delimiter", "\t")
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.first_year is not None and self.first_year not in range(1000, 9900):
            raise ValueError(f"first_year must be a year such as 1930, not {self.first_year!r}.")
        if self.delimiter is not None and (
            len(self.delimiter) != 1 or not self.delimiter.isascii() or self.delimiter in '"\r\n'
        ):
            raise ValueError(
                f"delimiter must be one ASCII character, such as ';', not {self.delimiter!r}."
            )
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f"Unknown encoding {self.encoding!r}. Common ones are utf-8, cp1252 and utf-16."
            ) from None

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path if isinstance(self.path, tuple) else (str(self.path),)

    @property
    def title(self) -> str:
        """The file's name in messages."""
        first, *others = self.paths
        first = "standard input" if first == STANDARD_INPUT else first
        return f"{first} and {len(others):,} more" if others else first

    @property
    def names_columns(self) -> bool:
        """Whether an option other than `label` picks a column."""
        return bool(
            self.weight is not None or self.id is not None or self.ignore or self.categorical
        )

    def options_to_json(self) -> dict[str, Any]:
        """The options as JSON. A converted store's key depends on these names and their order."""
        # Written only if set, so that the keys of older stores still match.
        added = {"day_first": self.day_first, "id": self.id, "first_year": self.first_year}
        return {
            "label": self.label,
            "weight": self.weight,
            "ignore": self.ignore,
            "categorical": self.categorical,
            "encoding": self.encoding,
            "format": self.format,
            "header": self.header,
            "delimiter": self.delimiter,
            "decimal": self.decimal,
            "missing": self.missing,
            "zero_based": self.zero_based,
        } | {key: value for key, value in added.items() if value is not None}


def option(name: str) -> str:
    """An option's two spellings, for a message."""
    return f"--{name.replace('_', '-')} (in Python, DataFile(path, {name}=...))"
