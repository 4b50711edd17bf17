"""Read a `pyarrow.dataset.Dataset`, which only Arrow can scan, as a pipe is read: from a copy."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from oocmkl.data.conversion import read_file
from oocmkl.data.parts import PIPE_CHUNK, PIPE_PREFIX, FilePart
from oocmkl.data.read_context import ReadContext, arrow
from oocmkl.data.readers.parquet import BUFFER_BYTES
from oocmkl.data.readers.typed import BATCH_ROWS
from oocmkl.data.request import ReadRequest
from oocmkl.data.table import RawTable

# A row group of the copy takes this share of the budget. Smaller ones make its footer long.
GROUP_SHARE = 1 / 8


def is_arrow_dataset(X: object) -> bool:
    """Whether X is a Dataset or a Scanner of Arrow, which is not imported for the question."""
    module = sys.modules.get("pyarrow.dataset")
    return module is not None and isinstance(X, module.Dataset | module.Scanner)


def read_arrow_dataset(
    dataset: Any, request: ReadRequest, context: ReadContext, share: float
) -> RawTable:
    """Read the dataset's rows and partition columns. `share` is as for `read_file`."""
    (folder := context.folder()).mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in folder.glob(f"{PIPE_PREFIX}*"):
        left_by_a_kill.unlink()
    with tempfile.NamedTemporaryFile(prefix=PIPE_PREFIX, dir=folder, delete=False) as empty:
        copy = Path(empty.name)
    try:
        _write(_scanner(dataset, context), copy, context)
        part = FilePart.of(
            request.file,
            copy,
            path=request.file.title,
            digest=_digest(copy, context),
            is_frame=True,
        )
        return read_file(replace(request, file=part), context, share)
    finally:
        copy.unlink(missing_ok=True)


def _scanner(dataset: Any, context: ReadContext) -> Any:
    """A scanner that reads little ahead. Arrow's default holds several whole files."""
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions, Scanner

    if isinstance(dataset, Scanner):
        return dataset
    options = None
    if isinstance(getattr(dataset, "format", None), ParquetFileFormat):
        defaults = dataset.format.default_fragment_scan_options
        options = ParquetFragmentScanOptions(
            use_buffered_stream=True,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            decryption_config=getattr(defaults, "parquet_decryption_config", None),
        )
    return dataset.scanner(
        batch_size=max(1, min(BATCH_ROWS, context.piece_size // max(1, len(dataset.schema)))),
        batch_readahead=0,
        fragment_readahead=0,
        fragment_scan_options=options,
        use_threads=False,
    )


def _write(scanner: Any, copy: Path, context: ReadContext) -> None:
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(copy, scanner.projected_schema) as writer:
        for group in _row_groups(scanner, context):
            writer.write_table(arrow().Table.from_batches(group, scanner.projected_schema))


def _row_groups(scanner: Any, context: ReadContext) -> Iterator[list[Any]]:
    group, size = [], 0
    for batch in scanner.to_batches():
        context.check()
        group.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= context.memory * GROUP_SHARE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _digest(copy: Path, context: ReadContext) -> str:
    digest = xxhash.xxh3_128()
    with copy.open("rb") as stream:
        while chunk := stream.read(PIPE_CHUNK):
            context.check()
            digest.update(chunk)
    return digest.hexdigest()
