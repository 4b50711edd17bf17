"""Find the data files that paths, folders and glob patterns stand for, each of them once."""

import fnmatch
import os
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from oocmkl.data.messages import listing
from oocmkl.storage.rows.manifest import DENSE_ARRAY, JOURNAL
from oocmkl.storage.zarr_format import METADATA

# Where a folder has files with these endings, its other files are taken for notes.
DATA_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".arff", ".svm", ".libsvm", ".svmlight"}
# Files that mark a folder as a Zarr array or group, or as a row store, finished or not.
ARRAY_MARKS = (METADATA, ".zarray", ".zgroup", JOURNAL, f"{DENSE_ARRAY}/c", "indptr/c")
# Where Hadoop and Spark keep the output of tasks that are unfinished, or that failed.
UNCOMMITTED = "_temporary"

# v3.metadata.json, or 00003-<uuid>.metadata.json from a catalogue. Either may be compressed.
ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")
# For each format, Python that gives some columns of a table's live rows.
LIVE_ROW_READERS = {
    "Delta Lake": "deltalake.DeltaTable(folder).to_pyarrow_dataset().scanner(columns=features)",
    "Iceberg": "pyiceberg's table.scan(selected_fields=features).to_arrow()",
    "Hudi": 'Spark\'s spark.read.format("hudi").load(folder).select(features).toPandas()',
}


def is_array_path(path: Any) -> bool:
    """Whether this is the one path of a `.npy` file, a Zarr array or a row store."""
    if isinstance(path, tuple):
        return False
    is_marked = any(Path(path, mark).exists() for mark in ARRAY_MARKS)
    return is_marked or Path(path).suffix.lower() in (".npy", ".zarr")


def table_files(paths: Sequence[str], report: Callable[[str], None]) -> dict[str, list[Path]]:
    """The files of each path. One that several names lead to comes once, by its plainest name."""
    paths = _without_uncommitted(paths, report)
    files = {path: files_at(path, report) for path in dict.fromkeys(paths)}
    _refuse_expanded_pattern([Path(path) for path in files if Path(path).is_file()])
    pairs = [(path, file) for path in files for file in files[path]]
    firsts: dict[Hashable, tuple[str, Path]] = {}
    for pair in sorted(pairs, key=lambda pair: _count_links(pair[1])):
        firsts.setdefault(_inode(pair[1]), pair)
    kept = set(firsts.values())
    repeats = [str(file) for path, file in pairs if (path, file) not in kept]
    repeats += [path for path in files if len(files) < len(paths) and paths.count(path) > 1]
    if repeats:
        report(f"Files that come more than once are read once: {listing(repeats)}.")
    return {path: [file for file in files[path] if (path, file) in kept] for path in files}


def files_at(path: str, report: Callable[[str], None]) -> list[Path]:
    """The data files that a path or a glob pattern stands for."""
    if Path(path).exists():
        matches = [Path(path)]
    elif not _is_pattern(path):
        raise FileNotFoundError(f"{path} does not exist.")
    else:
        matches = _matches(Path(path), report)
    files: list[Path] = []
    for match in matches:
        if is_array_path(match):
            raise ValueError(f"{match} is an array or a row store, which must be given alone.")
        files += _files_in(match, report) if match.is_dir() else [match]
    if not Path(path).is_file():
        refuse_logged_tables(file.parent for file in files)
    if not files:
        raise FileNotFoundError(f"{path} holds or matches no data files.")
    return sorted(set(files), key=_natural_order)


def _files_in(folder: Path, report: Callable[[str], None]) -> list[Path]:
    listings = _walk(folder, report, skip=is_array_path)
    files = [parent / name for parent, names in listings for name in names]
    tables = list(filter(_is_named_as_table, files))
    if tables and (others := sorted(file.name for file in {*files} - {*tables})):
        report(f"{folder}: files that are not named as tables are left out: {listing(others)}.")
    return tables or files


def _walk(
    root: Path, report: Callable[[str], None], skip: Callable[[Path], bool] = lambda folder: False
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from `root` down that is not hidden, once, with its files that are not.

    Links come last, so that a folder goes by its own name, which may be a Hive partition's.
    """
    seen = set(map(_inode, root.resolve().parents))  # A link to one of these is a cycle.
    queue, repeats = deque([root]), []
    while queue:
        if (inode := _inode(folder := queue.popleft())) in seen:
            repeats.append(str(folder))
            continue
        seen.add(inode)
        names = []
        for name in sorted(os.listdir(folder)):  # noqa: PTH208 (names are what is wanted)
            if _is_hidden(name):
                continue
            if not (entry := folder / name).is_dir():
                names.append(name)
            elif not skip(entry):
                (queue.append if entry.is_symlink() else queue.appendleft)(entry)
        yield folder, names
    if repeats:
        report(f"{root}: links that would repeat rows are not followed: {listing(repeats)}.")


def _matches(pattern: Path, report: Callable[[str], None]) -> list[Path]:
    """The paths that match a pattern. `glob` would follow link cycles and enter `_temporary`."""
    matches = [Path()]
    for depth, piece in enumerate(pattern.parts, 1):
        is_last = depth == len(pattern.parts)
        folders = [match for match in matches if match.is_dir()]
        if piece == "**":  # At the end it stands for all that the folders hold, as they do.
            below = (folder for root in folders for folder, _ in _walk(root, report))
            matches = folders if is_last else list(dict.fromkeys(below))
        elif _is_pattern(piece):
            takes_hidden = _is_hidden(piece) and not is_last
            matches = [
                entry
                for folder in folders
                for entry in folder.iterdir()
                if fnmatch.fnmatch(entry.name, piece)
                and (takes_hidden or not _is_hidden(entry.name))
            ]
        else:
            matches = [folder / piece for folder in folders if (folder / piece).exists()]
    return matches


def _without_uncommitted(paths: Sequence[str], report: Callable[[str], None]) -> Sequence[str]:
    """Drop paths under `_temporary`, which a shell's expansion of a pattern may include."""
    strays = {path for path in paths if UNCOMMITTED in Path(path).parts}
    if not strays or strays == set(paths):
        return paths
    report(f"The output of unfinished tasks is left out: {listing(sorted(strays))}.")
    return [path for path in paths if path not in strays]


def _refuse_expanded_pattern(files: list[Path]) -> None:
    """Refuse a list of all files of a table with a log, as a shell's `*` gives. A few may pass."""
    folders, picked = {file.parent for file in files}, set(files)
    if len(files) > 1:
        try:
            refuse_logged_tables(folders)
        except ValueError:
            beside = (file for folder in folders for file in folder.iterdir())
            if all(f in picked for f in beside if _is_named_as_table(f) and not _is_hidden(f.name)):
                raise


def _inode(path: Path) -> Hashable:
    """A key that all names of a file share. Some network file systems give every inode as 0."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _count_links(file: Path) -> int:
    return sum(place.is_symlink() for place in (file, *file.parents))


def _is_named_as_table(file: Path) -> bool:
    return bool(DATA_SUFFIXES & {suffix.lower() for suffix in file.suffixes[-2:]})


def _is_hidden(name: str) -> bool:
    """Whether Hadoop skips this name, as it does _SUCCESS and .part-0.crc, but not _key=1."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_pattern(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None


def _natural_order(path: Path) -> list[Any]:
    """A sort key that puts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", str(path)))]


def refuse_logged_tables(folders: Iterable[Path]) -> None:
    """Refuse folders in a Delta Lake, Iceberg or Hudi table, whose log says which rows are live."""
    places = {place for f in set(folders) for place in (Path(os.path.abspath(f)), f.resolve())}  # noqa: PTH100 (it drops "..")
    for folder in sorted({above for place in places for above in (place, *place.parents)}):
        if name := _logged_format(folder):
            raise ValueError(
                f"{folder} is a table of {name}, whose files may include deleted rows. Export its "
                "live rows as plain Parquet to a folder outside it. In Python you can also pass "
                f"{LIVE_ROW_READERS[name]} as X, and the labels as y."
            )


def _logged_format(folder: Path) -> str | None:
    # `os.path.isdir` and `glob` pass over a folder that may not be read.
    if os.path.isdir(folder / "_delta_log"):  # noqa: PTH112
        return "Delta Lake"
    if os.path.isdir(folder / ".hoodie"):  # noqa: PTH112
        return "Hudi"
    logs = (folder / "metadata").glob("*.metadata.json*")
    return "Iceberg" if any(ICEBERG_METADATA.fullmatch(log.name) for log in logs) else None
