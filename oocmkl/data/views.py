"""Named views of the same rows."""

from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from os import PathLike
from typing import Any

import numpy as np
from scipy.sparse import issparse

from oocmkl.data.alignment import in_order, joined, row_names
from oocmkl.data.datafile import DataFile
from oocmkl.data.readers.frames import is_pandas


class Views:
    """Named views of the same rows, which scikit-learn can split by row.

    `views["genes"]` is one view, and `views[rows]` is those rows of all of them. `views[:, j]` is
    one column, counted across the views, which is how scikit-learn draws partial dependence.

    Parameters
    ----------
    views : a dict from a name to an array, a sparse matrix or a DataFrame. pandas objects are
        joined on their index, in the order of the first. A row that one of them lacks has missing
        values there. Other views are taken to be in that order.

    Attributes
    ----------
    index : the rows' pandas index, or None if no view has one.
    shape : the number of rows, and of the columns of all views together.
    """

    def __init__(self, views: Mapping[str, Any]) -> None:
        if names_of_views(views) is None:
            raise ValueError(f"Views takes a dict from names to arrays, not {views!r:.60}.")
        indexable = {name: _indexable(name, view) for name, view in views.items()}
        self._views, self.index = joined(indexable, is_asked=True)
        lengths = {name: view.shape[0] for name, view in self._views.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The views must have the same number of rows, but have {lengths}.")
        self.shape = (max(lengths.values()), sum(view.shape[1] for view in self._views.values()))

    def __len__(self) -> int:
        return self.shape[0]

    def __contains__(self, name: object) -> bool:
        return name in self._views

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._views[key]
        from sklearn.utils import _safe_indexing  # public, for all its underscore

        if isinstance(key, tuple) and len(key) == 2 and np.asarray(key[1]).dtype.kind in "iu":
            places = map(self._place_of, np.ravel(key[1]).tolist())
            parts = [_safe_indexing(self[name], [place], axis=1) for name, place in places]
            block = np.hstack([part.toarray() if issparse(part) else part for part in parts])
            return block[key[0], slice(None) if np.ndim(key[1]) else 0]
        if isinstance(key, tuple):  # scikit-learn asks for [rows, ...]
            if len(key) != 2 or not (
                key[1] is ... or (isinstance(key[1], slice) and key[1] == slice(None))
            ):
                raise IndexError(
                    "Views are indexed by a name, by rows, or by the numbers of columns."
                )
            key = key[0]
        rows = np.atleast_1d(np.arange(len(self))[key])
        return Views({name: _safe_indexing(view, rows) for name, view in self.items()})

    def __setitem__(self, key: tuple[Any, int], value: Any) -> None:
        """Set rows of one column. The array or frame that was given as its view stays as it is."""
        name, place = self._place_of(key[1])
        view = self._views[name]
        if is_pandas(view, "DataFrame"):
            column = view.iloc[:, place].to_numpy(object, copy=True)
            column[key[0]] = value
            (view := view.copy(deep=False)).isetitem(place, column.tolist())
        else:  # Whole numbers would round the value.
            view = view.astype(np.result_type(view.dtype, np.float32))
            view = view.tolil() if issparse(view) else view
            view[key[0], place] = value
        self._views[name] = _indexable(name, view)

    def copy(self) -> "Views":
        """Views whose columns can be set without changing these."""
        return Views(self._views)

    def _place_of(self, column: Any) -> tuple[str, int]:
        """The view that holds a column, and the column's place in it."""
        column = range(self.shape[1])[np.ravel(column).item()]
        starts = np.cumsum([0, *(view.shape[1] for view in self.values())])
        number = int(starts.searchsorted(column, "right")) - 1
        return list(self.keys())[number], int(column - starts[number])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """All columns side by side, for a step of a pipeline that knows nothing of views."""
        blocks = [view.toarray() if issparse(view) else np.asarray(view) for view in self.values()]
        return np.asarray(np.hstack(blocks), dtype)

    def __repr__(self) -> str:
        widths = ", ".join(f"{name}: {view.shape[1]:,}" for name, view in self.items())
        return f"<Views of {len(self):,} rows, with the columns {widths}>"

    def keys(self) -> KeysView[str]:
        return self._views.keys()

    def values(self) -> ValuesView[Any]:
        return self._views.values()

    def items(self) -> ItemsView[str, Any]:
        return self._views.items()

    def align(self, y: Any) -> Any:
        """A pandas `y` in the order of these rows. Anything else is returned as it is."""
        return aligned(self, y)


def aligned(X: Any, y: Any, title: str = "y") -> Any:
    """Labels or weights in the order of X's rows, where both have names to go by."""
    if not is_pandas(y, "Series", "DataFrame"):
        return y
    if isinstance(X, Views):
        return in_order(X.index, y, title, is_asked=True)
    return in_order(row_names(X, y.index), y, title)


def names_of_views(X: Any) -> list[str] | None:
    """The names of X's views. None unless X is `Views` or a dict of views."""
    is_dict = isinstance(X, Mapping) and not hasattr(X, "shape")  # SciPy's DOK matrix is a dict
    if not (is_dict or isinstance(X, Views)):
        return None
    names = list(X.keys())
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError("A dict of views needs at least one view, and a string to name each.")
    return names


def refuse_list_of_views(X: Any) -> None:
    """Raise for a list of matrices or of uneven rows, with better advice than NumPy's."""
    if not isinstance(X, list | tuple) or not X:
        return
    first = X[0]
    is_nested = isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple)
    if is_nested or isinstance(first, DataFile) or len(getattr(first, "shape", ())) == 2:
        raise ValueError(
            f"X is a list of {len(X)} matrices or tables. If they are views of the same rows, name "
            "them: oocmkl.Views({'a': A, 'b': B}). If they are kernel matrices, pass "
            'kernels="precomputed".'
        )
    lengths = {len(row) for row in X if isinstance(row, list | tuple) or np.ndim(row)}
    if len(lengths) > 1:
        raise ValueError(
            f"The rows of X have from {min(lengths)} to {max(lengths)} values, but must all have "
            "the same number. If they are views, name them: oocmkl.Views({'a': A, 'b': B})."
        )


def _indexable(name: str, view: Any) -> Any:
    if isinstance(view, str | PathLike | DataFile):
        raise ValueError(
            f"The view {name!r} is a file, whose rows cannot be picked. Load it or map it, or pass "
            "a plain dict of files to fit."
        )
    if is_pandas(view, "Series"):
        return view.to_frame()
    view = view.tocsr() if issparse(view) else view if hasattr(view, "shape") else np.asarray(view)
    if len(view.shape) != 2:
        raise ValueError(f"The view {name!r} has the shape {view.shape}, not rows by columns.")
    return view
