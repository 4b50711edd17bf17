"""Labels and row weights that stay where the user has them, and are read a stretch at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

from oocmkl.kernels.matrix import spans
from oocmkl.tasks import coding_for
from oocmkl.training import targets
from oocmkl.training.settings import Settings

ROWS_AT_ONCE = 1 << 16


def _in_place(column: Any) -> Any:
    """A Zarr or Dask array as it is, and anything else as NumPy sees it, which copies no array."""
    return (
        column if type(column).__module__.startswith(("zarr", "dask.array")) else np.asarray(column)
    )


class Labels:
    """Making one checks and counts all rows. It is also the weights' array, for `Statistics`."""

    def __init__(
        self, y: Any, weights: Any, n_rows: int, settings: Settings, check: Callable[[], None]
    ) -> None:
        self._y, self._weights = _in_place(y), _in_place(1.0 if weights is None else weights)
        self._y = targets.one_column(self._y, n_rows)
        if self._weights.shape not in ((), (n_rows,)):
            targets.row_weights(np.broadcast_to(1.0, self._weights.shape), n_rows)
        self.n_rows, self._regression, self._check = n_rows, settings.regression, check
        self.classes: np.ndarray | None = None
        self.class_weights, self.offset, self.spread = np.ones(1), 0.0, 1.0
        if settings.regression:
            self._measure()
        else:
            self._count(settings.class_weight)
        self.coding = coding_for(self.classes)
        self.n_weighted, self.total_weight, self.largest_weight = 0, 0.0, 0.0
        digests = xxhash.xxh3_128(str(self.classes).encode()), xxhash.xxh3_128()
        for span in self._spans():
            values, own = self._coded(span)
            self.n_weighted += int(np.count_nonzero(own))
            self.total_weight += float(own.sum())
            self.largest_weight = max(self.largest_weight, own.max() * self.class_weights.max())
            for digest, part in zip(digests, (values, own), strict=True):
                digest.update(np.ascontiguousarray(part).data)
        self.digests = [digest.hexdigest() for digest in digests]

    def _spans(self) -> Iterator[slice]:
        for span in spans(self.n_rows, ROWS_AT_ONCE):
            self._check()
            yield span

    def _given(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        y, count = np.asarray(self._y[span]), span.stop - span.start
        given = self._weights[span] if self._weights.shape else self._weights
        weights = targets.row_weights(given, count, span.start)
        return targets.as_numbers(y) if self._regression else y, weights

    def _measure(self) -> None:
        """The weighted mean and deviation, summed about the first target."""
        origin, moments = self._given(slice(0, 1))[0][0], np.zeros(3)
        for span in self._spans():
            y, weights = self._given(span)
            targets.refuse_missing(y, span.start)
            targets.refuse_large(y, span.start)
            moments += [weights @ (y - origin) ** power for power in range(3)]
        targets.refuse_weightless(moments[0])
        _, mean, square = moments / moments[0]
        self.offset = float(origin + mean)
        self.spread = float(np.sqrt(max(square - mean**2, 0))) or 1.0

    def _count(self, class_weight: Any) -> None:
        seen = np.asarray(self._y[:0])
        totals: np.ndarray = np.empty(0)
        for span in self._spans():
            y, weights = self._given(span)
            targets.refuse_missing(y, span.start)
            joined = np.concatenate([seen, y])
            seen = targets.distinct_labels(joined, self.n_rows)
            totals = np.bincount(np.searchsorted(seen, joined), np.append(totals, weights))
        targets.refuse_weightless(totals.sum())
        self.classes = targets.checked_classes(seen, self.n_rows)
        self.class_weights = targets.class_weights(class_weight, self.classes, totals)

    def _coded(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        y, weights = self._given(span)
        if self.classes is None:
            return y, weights
        codes = np.searchsorted(self.classes, y)
        return codes, weights * (self.class_weights[codes] > 0)

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Places among the classes, or targets less `offset`; and weights, by row and class."""
        values, weights = self._coded(slice(start, stop))
        if self.classes is None:
            return values - self.offset, weights
        return values, weights * self.class_weights[values]

    def targets(self, tasks: np.ndarray, values: np.ndarray) -> np.ndarray:
        wanted = set(tasks.tolist())
        return np.array([y for task, y in enumerate(self.coding.tasks(values)) if task in wanted])

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._coded(span)[1]

    def sum(self) -> float:
        return self.total_weight
