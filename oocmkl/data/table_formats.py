"""Refuse the files of Delta Lake, Iceberg and Hudi tables, where a log says which rows are live."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# v3.metadata.json, or 00003-<uuid>.metadata.json from a catalogue. Either may be compressed.
ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")
# For each format, Python that gives some columns of a table's live rows.
READERS = {
    "Delta Lake": "deltalake.DeltaTable(folder).to_pyarrow_dataset().scanner(columns=features)",
    "Iceberg": "pyiceberg's table.scan(selected_fields=features).to_arrow()",
    "Hudi": 'Spark\'s spark.read.format("hudi").load(folder).select(features).toPandas()',
}


def refuse_logged_tables(folders: Iterable[Path]) -> None:
    """Raise if one of the folders is such a table or lies in one, by its name or through a link."""
    places = {place for f in set(folders) for place in (Path(os.path.abspath(f)), f.resolve())}  # noqa: PTH100 (it drops "..")
    for folder in sorted({above for place in places for above in (place, *place.parents)}):
        if name := _format_of(folder):
            raise ValueError(
                f"{folder} is a table of {name}, whose files may include deleted rows. Export its "
                "live rows as plain Parquet to a folder outside it. In Python you can also pass "
                f"{READERS[name]} as X, and the labels as y."
            )


def _format_of(folder: Path) -> str | None:
    # `os.path.isdir` and `glob` pass over a folder that may not be read.
    if os.path.isdir(folder / "_delta_log"):  # noqa: PTH112
        return "Delta Lake"
    if os.path.isdir(folder / ".hoodie"):  # noqa: PTH112
        return "Hudi"
    logs = (folder / "metadata").glob("*.metadata.json*")
    return "Iceberg" if any(ICEBERG_METADATA.fullmatch(log.name) for log in logs) else None
