"""The one rule by which the rows of two inputs are matched.

Where both have row names, they are joined on those. Where one has none, they go by position. The
default index, 0 to n - 1, may mean either, so it is refused beside a permutation of itself. Files
are read in order and cannot be joined, so their names must agree row by row.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.data.cells import category, plain_value
from oocmkl.data.column import identifiers
from oocmkl.data.datafile import DataFile
from oocmkl.data.messages import listing
from oocmkl.data.parts import is_pipe
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.frames import is_pandas
from oocmkl.data.schema import InputColumns

# The memory that reading a file's `id` column by itself is planned with.
ID_MEMORY = 16 << 20
ROWS_BETWEEN_CHECKS = 10_000

_BY_POSITION = "To match by position, pass an array, as from .to_numpy()."


def in_order(names: Any, values: Any, title: str, is_asked: bool = False) -> Any:
    """A pandas object's rows in the order of X's `names`, if X has any.

    With `is_asked` the user has asked for a join, so even a default index picks from more rows.
    """
    if names is None or not is_pandas(values, "Series", "DataFrame"):
        return values
    if _is_default_index(names) and len(names) != len(values) and not is_asked:
        return values  # The lengths are refused later.
    places = _places(names, values.index, "X", title)
    return values if places is None else values.iloc[places]


def joined(views: Mapping[str, Any], is_asked: bool = False) -> tuple[dict[str, Any], Any]:
    """The views with their DataFrames on one index, and that index, or None if there is none."""
    frames = {name: view for name, view in views.items() if is_pandas(view, "DataFrame")}
    if not frames:
        return dict(views), None
    index, by_name = _joined_index(frames, is_asked)
    matched = dict(views)
    for name, frame in frames.items():
        if name in by_name and not frame.index.equals(index):
            matched[name] = frame.reindex(index)
        elif len(frame) == len(index) and not frame.index.identical(index):
            matched[name] = frame.set_axis(index)
    return matched, index


def training_stack(X: Any) -> tuple[Any, list[Any] | None]:
    """Square kernels with all rows and columns in one order, and the names of the columns."""
    frames = _frames_in_stack(X)
    if not frames or any(frame.shape != (len(frames[0]),) * 2 for frame in frames):
        return X, None
    header, X = frames[0].columns, _each_frame(X, _named_alike)
    rows = _named_first([frame.index for frame in _frames_in_stack(X)])
    # Columns such as V1, V2 say nothing of the rows, but prediction will have them again.
    columns = rows if _is_default_index(header) or _share_a_name(header, rows) else header
    names = columns.tolist() if _is_numbering(columns) else _as_text(columns).tolist()
    return _reordered(X, rows, rows), names


def prediction_stack(X: Any, training_names: Sequence[Any] | None) -> Any:
    """Kernels with their rows in one order, and their columns in the order of training."""
    if not (frames := _frames_in_stack(X)):
        return X
    if training_names is None:
        columns = _named_first([frame.columns for frame in frames])
    else:
        columns = _index(training_names)
    return _reordered(X, _named_first([frame.index for frame in frames]), columns)


def refuse_other_ids(
    inputs: Mapping[str, Any],
    trained: Sequence[InputColumns | None],
    id_names: Sequence[str | None],
    context: ReadContext,
) -> None:
    """Compare the views' `id` columns, and any DataFrame's index with them, as they stream."""
    with ExitStack() as stack:
        streams: dict[str, Iterator[str]] = {}
        indexes: dict[str, Iterator[str]] = {}
        for (title, data), layout, name in zip(inputs.items(), trained, id_names, strict=True):
            if isinstance(data, DataFile) and (data.id is not None or name is not None):
                streams[title] = stack.enter_context(
                    closing(identifiers(data, layout, context, name))
                )
            elif is_pandas(data, "DataFrame") and name is not None and name in data.columns:
                streams[title] = map(category, data[name])
            elif is_pandas(data, "DataFrame") and not _is_numbering(data.index):
                indexes[title] = map(category, data.index)
        if streams and len(streams | indexes) > 1:
            _refuse_difference(streams | indexes, context)


def _refuse_difference(streams: dict[str, Iterator[str]], context: ReadContext) -> None:
    """Raise at the first row where the streams of ids disagree."""
    # A file for prediction may lack the column, and then has no names.
    heads = {title: head for title, ids in streams.items() if (head := next(ids, None)) is not None}
    titles, row = list(heads), 1
    cells: list[Any] = list(heads.values())
    while len(cells) > 1 and None not in cells:
        for title, cell in zip(titles[1:], cells[1:], strict=True):
            if cell != cells[0] and plain_value(category(cell)) != plain_value(category(cells[0])):
                raise ValueError(
                    f"{titles[0]} has the id {cells[0]!r} in row {row:,}, where {title} has "
                    f"{cell!r}. Files are read in order, so sort them alike; or load them as "
                    "DataFrames with the id as their index, which are joined on it."
                )
        if (row := row + 1) % ROWS_BETWEEN_CHECKS == 0:
            context.check()
        cells = [next(streams[title], None) for title in titles]


def row_names(X: Any, other: Any) -> Any:
    """The names of X's rows, or None. A file is read for them only if `other` may be names."""
    if frames := _frames_in_stack(X):
        return _named_first([frame.index for frame in frames])
    views = X if isinstance(X, Mapping) and not hasattr(X, "shape") else {"X": X}
    frames_by_name = {name: view for name, view in views.items() if is_pandas(view, "DataFrame")}
    index = _joined_index(frames_by_name, False, warn=False)[0] if frames_by_name else None
    files = [view for view in views.values() if isinstance(view, DataFile) and view.id is not None]
    files = [file for file in files if not any(map(is_pipe, file.paths))]
    if not files or _is_default_index(other) or not (index is None or _is_numbering(index)):
        return index
    folder = Path(tempfile.gettempdir())
    context = ReadContext(ID_MEMORY, 1, lambda: folder, lambda: None, lambda remark: None)
    return _index(map(category, identifiers(files[0], None, context)))


def _places(names: Any, other: Any, owner: str, title: str) -> np.ndarray | None:
    """Where each of `names` is in `other`. None if they are matched by position."""
    if _goes_by_position(names, other, owner, title):
        return None
    names, other = _comparable(names, other)
    _refuse_repeats(title, other)
    places = other.get_indexer(names)
    if len(absent := names[places < 0]):
        raise ValueError(
            f"{title} has no value for {len(absent):,} of the rows of {owner}, such as "
            f"{listing(absent[:3].tolist())}. A search or a split goes by position, so give both "
            f"the same index before it, as with y.loc[X.index]. {_BY_POSITION}"
        )
    return places


def _goes_by_position(names: Any, other: Any, owner: str, title: str) -> bool:
    """Whether two indexes match by position and not by name. Raises if that is unclear."""
    if len(names) != len(other):
        return False
    left, right = _comparable(names, other)
    if left.equals(right):
        return True
    shared = left.isin(right)
    if not (_is_default_index(names) or _is_default_index(other)):
        # What a split leaves of a default index is no more a name than that was.
        return _is_numbering(names) != _is_numbering(other) and not shared.any()
    if shared.all() and right.isin(left).all():
        raise _ambiguity(names, owner, title)
    return True


def _ambiguity(names: Any, owner: str, title: str) -> ValueError:
    bare, shuffled = (owner, title) if _is_default_index(names) else (title, owner)
    return ValueError(
        f"The index of {bare} is 0, 1, 2, ..., and that of {shuffled} has such numbers in another "
        "order, so their rows may be meant to match by index or by position. To match by index, "
        f"put them in one order first, as with y.loc[X.index] or sort_index(). {_BY_POSITION}"
    )


def _joined_index(frames: dict[str, Any], is_asked: bool, warn: bool = True) -> tuple[Any, set]:
    """The index of the outer join of some frames, and the views that are matched by name."""
    (first, frame), *others = frames.items()
    index, by_name = frame.index, {first}
    for name, other in others:
        owners = f"the view {first!r}", f"the view {name!r}"
        if other.index.equals(index):
            by_name.add(name)
            continue
        is_new = ~other.index.isin(index)
        # Slices of one table, which the user has asked to join.
        are_slices = (
            is_asked and is_pandas(index, "RangeIndex") and type(other.index) is type(index)
        )
        if not is_asked and _is_default_index(index) and _is_default_index(other.index):
            continue  # The lengths are refused later.
        if (is_new.all() or not are_slices) and _goes_by_position(index, other.index, *owners):
            if is_asked and not is_new.all():
                raise _ambiguity(index, *owners)
            if _is_default_index(index) or (
                _is_numbering(index) and not _is_numbering(other.index)
            ):
                first, index, by_name = name, other.index, {name}
            continue
        _refuse_repeats(owners[0], index)
        _refuse_repeats(owners[1], other.index)
        if is_new.all():
            raise ValueError(
                f"The views {first!r} and {name!r} have no index value in common. Give them the "
                "same index or, to join them by position, use reset_index(drop=True) on each."
            )
        index = index.append(other.index[is_new]) if is_new.any() else index
        by_name.add(name)
    lacking = {name: len(index) - len(frames[name]) for name in frames if name in by_name}
    if warn and any(lacking.values()):
        counts = ", ".join(f"{name!r} lacks {count:,}" for name, count in lacking.items() if count)
        warnings.warn(
            f"Of {len(index):,} rows, {counts}. Their values there are missing.",
            UserWarning,
            stacklevel=4,
        )
    return index, by_name


def _frames_in_stack(X: Any) -> list[Any]:
    items = X if isinstance(X, list | tuple) else [X]
    return [item for item in items if is_pandas(item, "DataFrame")]


def _each_frame(X: Any, change: Callable[[Any, str], Any]) -> Any:
    """A kernel or a list of them, with each DataFrame changed. `change` is given its title too."""
    if not isinstance(X, list | tuple):
        return change(X, "the kernel")
    return [
        change(kernel, f"kernel {number}") if is_pandas(kernel, "DataFrame") else kernel
        for number, kernel in enumerate(X)
    ]


def _named_alike(kernel: Any, title: str) -> Any:
    """A square kernel whose names, if only one side has any, serve the other side too."""
    rows, columns = kernel.index, kernel.columns
    sides = f"the rows of {title}", "its columns"
    if _share_a_name(rows, columns) and not _goes_by_position(rows, columns, *sides):
        return kernel
    names = _named_first([rows, columns])
    return kernel.set_axis(names).set_axis(names, axis=1)


def _share_a_name(one: Any, other: Any) -> bool:
    return bool(_as_text(one).isin(_as_text(other)).any())


def _reordered(X: Any, rows: Any, columns: Any) -> Any:
    """Kernels with their rows and columns in the order of these indexes."""

    def one(kernel: Any, title: str) -> Any:
        down = _places(rows, kernel.index, "the first kernel", title)
        across = None
        if len(columns) == kernel.shape[1] or not _is_default_index(kernel.columns):
            across = _places(columns, kernel.columns, "training", f"the header of {title}")
        kernel = kernel if down is None else kernel.iloc[down]
        return kernel if across is None else kernel.iloc[:, across]

    return _each_frame(X, one)


def _named_first(indexes: list[Any]) -> Any:
    """The first index that is not the default one, or else the first of all."""
    return next((index for index in indexes if not _is_default_index(index)), indexes[0])


def _is_numbering(index: Any) -> bool:
    """Whether an index may be only what pandas gave to the rows, in any order and in part."""
    return index.dtype.kind in "iu" and index.name is None


def _is_default_index(index: Any) -> bool:
    return _is_numbering(index) and np.array_equal(index, np.arange(len(index)))


def _comparable(one: Any, other: Any) -> tuple[Any, Any]:
    """Two indexes of one type. A file spells as text what pandas may hold as numbers or dates."""
    is_alike = one.inferred_type == other.inferred_type and one.nlevels == other.nlevels
    return (one, other) if is_alike else (_as_text(one), _as_text(other))


def _as_text(index: Any) -> Any:
    return _index(category(name).removesuffix(" 00:00:00") for name in index)


def _index(names: Any) -> Any:
    import pandas as pd

    return pd.Index(list(names))


def _refuse_repeats(owner: str, index: Any) -> None:
    if not index.is_unique:
        raise ValueError(
            f"The rows cannot be matched: {owner} has the index value "
            f"{index[index.duplicated()].tolist()[0]!r} more than once. Make the index unique. "
            + _BY_POSITION
        )
