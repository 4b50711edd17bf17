"""Predictions written a batch at a time, in the format that the file's name promises."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import click
import numpy as np

from oocmkl.cli.records import DELIMITERS, JSON_SUFFIXES, Prediction, writer_for
from oocmkl.storage.files import replacing

# Some rows' predictions, and their identifiers if those are wanted.
Batch = tuple[list[Prediction], list[str] | None]

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", fileobj=file),  # without the temporary name
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb", preset=1),  # The default takes 94 MiB.
}
# Endings of formats that predictions are not written in. Any unknown ending gets plain text.
UNWRITTEN_SUFFIXES = (
    *(".arff", ".svm", ".libsvm", ".svmlight", ".zarr", ".npz", ".mat", ".h5", ".hdf5", ".hdf"),
    *(".feather", ".arrow", ".ipc", ".orc", ".avro", ".pkl", ".pickle", ".db", ".sqlite"),
    *(".xlsx", ".xls", ".ods", ".zip", ".zst", ".zstd", ".lz4", ".lzma", ".7z", ".tar", ".tgz"),
    *(".mkl", ".png", ".svg", ".pdf"),
)
FORMAT_SUFFIXES = (
    *(*DELIMITERS, *JSON_SUFFIXES, *PARQUET_SUFFIXES, ".npy"),
    *(*COMPRESSORS, *UNWRITTEN_SUFFIXES),
)


def _suffixes(out: Path | None) -> tuple[str, str]:
    """The endings for the format and for the compression. Either may be empty."""
    if out is None:
        return "", ""
    last = out.suffix.lower()
    return (Path(out.stem).suffix.lower(), last) if last in COMPRESSORS else (last, "")


def check_name(out: Path, as_json: bool, with_ids: bool) -> None:
    """Refuse a name that promises something other than what would be written."""
    suffix, compression = _suffixes(out)
    is_binary = suffix in (*PARQUET_SUFFIXES, ".npy")
    if suffix in (*UNWRITTEN_SUFFIXES, *COMPRESSORS) or (is_binary and compression):
        raise ValueError(
            f"Predictions cannot be written as {suffix}{compression}. End the name in .parquet or "
            ".npy; or in .csv, .tsv, .jsonl or .txt, which .gz, .bz2 or .xz may follow."
        )
    if as_json and (is_binary or suffix in DELIMITERS):
        raise ValueError(f"--json does not write {suffix}. Leave it out, or end {out} in .jsonl.")
    if with_ids and suffix == ".npy":
        raise ValueError("A .npy file has no place for --id. Write .parquet or .csv.")


def write_predictions(
    batches: Iterable[Batch],
    out: Path | None,
    as_json: bool,
    output: str,
    classes: Sequence[Any] | None,
) -> None:
    """To standard output, or to `out`, which changes only when all of them are written."""
    suffix, compression = _suffixes(out)
    of_numbers = np.dtype(np.int32 if output == "bins" else float)
    dtype = np.array(classes).dtype if classes and output == "label" else of_numbers
    with ExitStack() as stack:
        file: Any = out and stack.enter_context(replacing(out, durable=True))
        if compression:
            file = stack.enter_context(COMPRESSORS[compression](file))
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(file, _arrays(batches, dtype), output, classes, stack)
        elif suffix == ".npy":
            _write_npy(file, (values for values, _ in _arrays(batches, dtype)))
        else:
            as_lines = writer_for(suffix, as_json, classes)
            for batch in batches:
                (file.write if file else _print)(as_lines(*batch).encode())


def _print(lines: bytes) -> None:
    click.echo(lines, nl=False)


def _arrays(batches: Iterable[Batch], dtype: np.dtype) -> Iterator[tuple[np.ndarray, Any]]:
    for predictions, ids in batches:
        yield np.array(predictions, dtype).reshape(len(predictions), -1), ids


def _write_parquet(
    file: IO[bytes],
    batches: Iterable[tuple[np.ndarray, Any]],
    output: str,
    classes: Sequence[Any] | None,
    stack: ExitStack,
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    writer, name = None, "prediction" if output == "label" else output
    for values, ids in batches:
        width = values.shape[1]
        names = [name] if width == 1 else [f"{name}_{k}" for k in classes or range(width)]
        columns = {} if ids is None else {"id": pa.array(ids, pa.string())}
        table = pa.table(columns | dict(zip(names, values.T, strict=True)))
        writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
        writer.write_table(table)


def _write_npy(file: IO[bytes], batches: Iterable[np.ndarray]) -> None:
    """NumPy pads a header so that the number of rows can grow in place."""
    n_rows = 0
    for values in batches:
        n_rows += len(values)
        shape = (n_rows,) if values.shape[1] == 1 else (n_rows, values.shape[1])
        file.seek(0)
        header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, 2)
        file.write(values.tobytes())
