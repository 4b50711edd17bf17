"""Tell a file's format from its content, and open the reader for it."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

from oocmkl.data.parts import FilePart
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers import text
from oocmkl.data.readers.arff import ArffSheet, looks_like_arff
from oocmkl.data.readers.concatenation import Concatenation
from oocmkl.data.readers.delimited import open_delimited
from oocmkl.data.readers.libsvm import LibsvmReader, looks_like_libsvm
from oocmkl.data.readers.parquet import ParquetSheet
from oocmkl.data.readers.sheet import Sheet, TableReader
from oocmkl.data.request import ReadRequest

LIBSVM_SUFFIXES = {".svm", ".libsvm", ".svmlight"}
# A column may be named PAR1. In Parquet, Thrift follows, with bytes that no text has.
PARQUET_START, START_BYTES = re.compile(rb"PAR1.*[\x00\x15]", re.DOTALL), 64
# How other files begin, with what to do about them. Each is long enough to be no column's name.
UNREADABLE = {
    b"PK\x03\x04": "a spreadsheet or a zip archive. Save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or pipe it in through zstdcat",
    **dict.fromkeys(
        (b"\x93NUMPY\x01", b"\x93NUMPY\x02", b"\x93NUMPY\x03"),
        "a NumPy array. Give it alone, under a name that ends in .npy",
    ),
    b"ARROW1\0\0": "a Feather file. Save it as Parquet",
    b"\x89HDF\r\n\x1a\n": "an HDF5 file. Save its rows as Parquet or Zarr",
}


def open_reader(
    request: ReadRequest, parts: list[FilePart], context: ReadContext
) -> TableReader | LibsvmReader:
    """The reader for a table's files, chosen by the first that is not empty."""
    for part in parts:
        with suppress(text.NoRows):  # An empty part says nothing of the format.
            if _format(part, context) == "libsvm":
                return LibsvmReader(request, parts, context)
            break
    return TableReader(request, open_table(request, parts, context), context)


def open_table(request: ReadRequest, parts: list[FilePart], context: ReadContext) -> Sheet:
    """The files of a table as one sheet."""
    if len(parts) == 1 and not (parts[0].keys or parts[0].outer_keys):
        return _open_sheet(replace(request, file=parts[0]), context)
    return Concatenation(request, parts, partial(_open_sheet, context=context))


def _open_sheet(request: ReadRequest, context: ReadContext) -> Sheet:
    file = request.file
    assert isinstance(file, FilePart)
    context.check()
    match _format(file, context):
        case "parquet":
            return ParquetSheet(file, context)
        case "arff":
            return ArffSheet(file, context)
        case "libsvm":
            raise ValueError(f"{file.path} is LIBSVM text, where a table with columns is needed.")
    return open_delimited(file, request, context)


def is_parquet(file: FilePart) -> bool:
    if file.format is not None:
        return file.format == "parquet"
    start = _start(file)
    is_named = file.location.suffix.lower() in (".parquet", ".pq")
    return start.startswith(b"PAR1") if is_named else PARQUET_START.match(start) is not None


def _start(file: FilePart) -> bytes:
    with text.open_bytes(file) as stream:
        return stream.read(START_BYTES)


def _format(file: FilePart, context: ReadContext) -> str:
    if is_parquet(file):
        return "parquet"
    start = _start(file)
    for magic, advice in UNREADABLE.items():
        if start.startswith(magic):
            raise ValueError(f"{file.path} is {advice}.")
    head = text.head(file, context)
    suffixes = {suffix.lower() for suffix in file.location.suffixes}
    if file.format is not None:
        return file.format
    if looks_like_arff(head):
        return "arff"
    return "libsvm" if LIBSVM_SUFFIXES & suffixes or looks_like_libsvm(head) else "csv"
