"""Labels and row weights that stay where the user has them, and are counted in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from oocmkl.runtime.spans import spans
from oocmkl.tasks import Coding, coding_for
from oocmkl.training.prepare import digests
from oocmkl.training.prepare import label_checks as targets
from oocmkl.training.prepare.moments import Moments
from oocmkl.training.prepare.shards import Shard, Shards
from oocmkl.training.settings import Settings

ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Labels:
    """What all rows show. It holds none of them, and reads those of any shard."""

    classes: np.ndarray | None
    class_weights: np.ndarray
    weighted_classes: np.ndarray  # mask of those that have a row with a weight
    offset: float
    spread: float
    largest_weight: float
    n_weighted: int  # rows whose weight, and whose class's, is above zero
    weighted_before: dict[int, int] = field(repr=False)  # by each shard's first row
    digests: tuple[str, str]

    @classmethod
    def of(cls, shards: Shards, settings: Settings) -> "Labels":
        n_rows = len(shards.whole)
        tally = shards.fold(partial(_tally, settings.regression, n_rows), _Tally.merged)
        targets.refuse_weightless(tally.totals.sum())
        classes, by_class, offset, spread = None, np.ones(1), 0.0, 1.0
        if settings.regression:
            offset, spread = float(tally.moments.mean), float(np.sqrt(tally.moments.variance))
        else:
            classes = targets.checked_classes(tally.classes, n_rows)
            by_class = targets.class_weights(settings.class_weight, classes, tally.totals)
        before, count = {}, 0
        for first, own, counts in tally.weighted:
            before[first] = count
            count += int(counts @ (by_class[np.searchsorted(tally.classes, own)] > 0))
        targets.refuse_weightless(count)
        return cls(
            classes=classes,
            class_weights=by_class,
            weighted_classes=(tally.totals > 0) & (by_class > 0),
            offset=offset,
            spread=spread or 1.0,
            largest_weight=float(tally.largest * by_class.max()),
            n_weighted=count,
            weighted_before=before,
            digests=(digests.as_text(tally.of_labels), digests.as_text(tally.of_weights)),
        )

    @property
    def coding(self) -> Coding:
        return coding_for(self.classes)

    def read(self, shard: Shard, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """Places among the classes, or targets less `offset`; and weights, by row and class."""
        y, weights = shard.labels(span)
        if self.classes is None:
            return targets.as_numbers(y) - self.offset, weights
        places = np.searchsorted(self.classes, y)
        return places, weights * self.class_weights[places]

    def row_weights(self, shard: Shard, span: slice) -> np.ndarray:
        """Without those of the classes, unless these leave a row out."""
        y, weights = shard.labels(span)
        if self.classes is None or self.class_weights.all():
            return weights
        return weights * (self.class_weights[np.searchsorted(self.classes, y)] > 0)

    def targets(self, tasks: np.ndarray, values: np.ndarray) -> np.ndarray:
        wanted = set(tasks.tolist())
        return np.array([y for task, y in enumerate(self.coding.tasks(values)) if task in wanted])


@dataclass(frozen=True)
class _Tally:
    """Of some rows, out of `n_rows`. Numbers to regress on count as one class."""

    n_rows: int
    classes: np.ndarray
    totals: np.ndarray  # the weight in each class
    # For each shard: its first row, its classes, and the rows with a weight in each.
    weighted: list[tuple[int, np.ndarray, np.ndarray]]
    moments: Moments
    largest: float
    of_labels: int
    of_weights: int

    def merged(self, other: "_Tally") -> "_Tally":
        classes, totals = _by_class(self.n_rows, *((t.classes, t.totals) for t in (self, other)))
        earlier, later = self.weighted, other.weighted
        if earlier[-1][0] == later[0][0]:
            joined = _by_class(self.n_rows, earlier[-1][1:], later[0][1:])
            earlier, later = earlier[:-1], [(later[0][0], *joined), *later[1:]]
        return _Tally(
            self.n_rows,
            classes,
            totals,
            earlier + later,
            self.moments + other.moments,
            max(self.largest, other.largest),
            self.of_labels + other.of_labels,
            self.of_weights + other.of_weights,
        )


def _by_class(n_rows: int, *parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    labels, amounts = map(np.concatenate, zip(*parts, strict=True))
    classes = targets.distinct_labels(labels, n_rows)
    return classes, np.bincount(np.searchsorted(classes, labels), amounts)


def _tally(regression: bool, n_rows: int, shard: Shard) -> _Tally:
    def of_spans() -> Iterator[_Tally]:
        for span in spans(len(shard), ROWS_AT_ONCE):
            shard.check()
            (y, weights), first, moments = shard.labels(span), shard.first + span.start, Moments()
            targets.refuse_missing(y := targets.as_numbers(y) if regression else y, first)
            if regression:
                targets.refuse_large(y, first)
                classes, places = np.zeros(1, int), np.zeros(len(y), int)
                moments, digest = Moments.of(y, weights), digests.of_numbers(y, first)
            else:
                places = np.searchsorted(classes := targets.distinct_labels(y, n_rows), y)
                digest = digests.of_labels(classes, places, first)
            totals, counts = np.bincount(places, weights), np.bincount(places, weights > 0)
            about = moments, weights.max(), digest, digests.of_numbers(weights, first)
            yield _Tally(n_rows, classes, totals, [(shard.first, classes, counts)], *about)

    return reduce(_Tally.merged, of_spans())
