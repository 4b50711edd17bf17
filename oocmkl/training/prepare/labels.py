"""What the labels and row weights show, from one pass that holds none of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from operator import add

import numpy as np

from oocmkl.context import log
from oocmkl.runtime.spans import spans
from oocmkl.solvers.losses.smooth import SMOOTH_LOSSES, SmoothLoss
from oocmkl.tasks import Coding, coding_for
from oocmkl.training.prepare import digests
from oocmkl.training.prepare import label_checks as checks
from oocmkl.training.prepare.moments import Moments
from oocmkl.training.prepare.shards import Shard, Shards
from oocmkl.training.prepare.wild_targets import Extremes
from oocmkl.training.settings import Settings

ROWS_AT_ONCE = 1 << 16
# Huber's threshold when `epsilon` is not given, in standard deviations of the targets.
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Labels:
    """The summary of all rows' labels and weights, by which those of any shard can be read."""

    classes: np.ndarray | None
    class_weights: np.ndarray
    sizes: np.ndarray  # for each class, its rows of positive weight; for regression, one entry
    totals: np.ndarray  # for each class that has a row, its rows' weights
    moments: Moments  # of the targets, in regression
    largest_weight: float
    weighted_before: dict[int, int] = field(repr=False)  # rows of positive weight before each shard
    digests: tuple[str, str]  # of the labels and of the weights
    limits: np.ndarray | None = None  # if some targets are wild: the (2, targets) to clip them to

    @classmethod
    def of(cls, shards: Shards, settings: Settings) -> "Labels":
        n_rows = len(shards.whole)
        tames = settings.regression and settings.weighs_evidence and settings.prepares_columns
        tally = shards.fold(partial(_tally, settings.regression, tames, n_rows), _Tally.merged)
        checks.refuse_weightless(tally.totals.sum())
        classes, by_class = None, np.ones(1)
        if settings.regression:
            checks.refuse_tiny_spread(tally.high - tally.low)
        elif settings.nu is not None:
            classes, by_class = np.array(checks.ONE_CLASS_LABELS), np.ones(2)
        else:
            classes = checks.checked_classes(tally.classes, n_rows)
            by_class = checks.class_weights(settings.class_weight, classes, tally.totals)
        before, sizes = {}, np.zeros(len(by_class), np.int64)
        for first_row, present, counts in tally.weighted:
            before[first_row] = int(sizes.sum())
            places = np.searchsorted(tally.classes if classes is None else classes, present)
            sizes[places] += counts.astype(np.int64) * (by_class[places] > 0)
        checks.refuse_weightless(sizes.sum())
        moments, limits = tally.moments, _limits(tally, int(sizes.sum()))
        if limits is not None:
            moments = shards.fold(partial(_clipped_moments, limits), add)
        return cls(
            limits=limits,
            classes=classes,
            class_weights=by_class,
            sizes=sizes,
            totals=tally.totals,
            moments=moments,
            largest_weight=float(tally.largest_weight * by_class.max()),
            weighted_before=before,
            digests=(digests.as_text(tally.label_digest), digests.as_text(tally.weight_digest)),
        )

    @property
    def n_weighted(self) -> int:
        """The rows whose weight, and whose class's, is above zero."""
        return int(self.sizes.sum())

    @property
    def coding(self) -> Coding:
        return coding_for(self.classes, np.size(self.moments.mean))

    @property
    def has_several_targets(self) -> bool:
        return self.classes is None and self.coding.n_tasks > 1

    @property
    def offset(self) -> float:
        """The mean of a single target. It is 0 for classes."""
        return float(self.moments.mean)

    @property
    def spread(self) -> float:
        """The standard deviation of a single target. It is 1 for classes, and for a constant."""
        return float(np.sqrt(self.moments.variance)) or 1.0

    def values(self, shard: Shard, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """The rows' targets or places among the classes, and their `row_weights`."""
        y, weights = shard.labels(span)
        if self.classes is None:
            y = checks.as_numbers(y)
            return (y if self.limits is None else np.clip(y, *self.limits)), weights
        places = np.searchsorted(self.classes, y)
        if not self.class_weights.all():
            weights = weights * (self.class_weights[places] > 0)
        return places, weights

    def read(self, shard: Shard, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """Places among the classes, or centred targets; and the row's weight times its class's."""
        values, weights = self.values(shard, span)
        if self.classes is None:
            return values - self.offset, weights
        return values, weights * self.class_weights[values]

    def row_weights(self, shard: Shard, span: slice) -> np.ndarray:
        """The rows' own weights, with 0 for a row whose class has none."""
        return (shard.labels(span) if self.class_weights.all() else self.values(shard, span))[1]

    def targets(self, tasks: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Targets (tasks, rows) from the values that `read` gives."""
        wanted = set(tasks.tolist())
        return np.array([y for task, y in enumerate(self.coding.tasks(values)) if task in wanted])


@dataclass(frozen=True)
class _Tally:
    """The summary of some rows, out of `n_rows`. Numbers to regress on count as one class."""

    n_rows: int
    classes: np.ndarray
    totals: np.ndarray  # the weight in each class
    # For each shard: its first row, its classes, and the rows of positive weight in each.
    weighted: list[tuple[int, np.ndarray, np.ndarray]]
    moments: Moments
    low: np.ndarray  # of each column of targets
    high: np.ndarray
    extremes: list[Extremes]  # of each column of targets, if wild ones are looked for
    largest_weight: float
    label_digest: int
    weight_digest: int

    def merged(self, other: "_Tally") -> "_Tally":
        classes, totals = _by_class(self.n_rows, *((t.classes, t.totals) for t in (self, other)))
        earlier, later = self.weighted, other.weighted
        if earlier[-1][0] == later[0][0]:
            joined = _by_class(self.n_rows, earlier[-1][1:], later[0][1:])
            earlier, later = earlier[:-1], [(later[0][0], *joined), *later[1:]]
        return _Tally(
            n_rows=self.n_rows,
            classes=classes,
            totals=totals,
            weighted=earlier + later,
            moments=self.moments + other.moments,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            extremes=list(map(add, self.extremes, other.extremes)),
            largest_weight=max(self.largest_weight, other.largest_weight),
            label_digest=self.label_digest + other.label_digest,
            weight_digest=self.weight_digest + other.weight_digest,
        )


def _by_class(n_rows: int, *parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    labels, amounts = map(np.concatenate, zip(*parts, strict=True))
    classes = checks.distinct_labels(labels, n_rows)
    return classes, np.bincount(np.searchsorted(classes, labels), amounts)


def _tally(regression: bool, tames: bool, n_rows: int, shard: Shard) -> _Tally:
    def of_spans() -> Iterator[_Tally]:
        for span in spans(len(shard), ROWS_AT_ONCE):
            shard.check()
            (y, weights), first = shard.labels(span), shard.first + span.start
            moments, numbers = Moments(), np.zeros((1, 1))
            if regression:
                numbers = (y := checks.checked_targets(y, first)).reshape(len(y), -1)
                classes, places = np.zeros(1, int), np.zeros(len(y), int)
                moments = Moments.of(y, weights)
                digest = (digests.of_numbers if y.ndim == 1 else digests.of_block)(y, first)
            else:
                checks.refuse_missing(y, first)
                places = np.searchsorted(classes := checks.distinct_labels(y, n_rows), y)
                digest = digests.of_labels(classes, places, first)
            yield _Tally(
                n_rows=n_rows,
                classes=classes,
                totals=np.bincount(places, weights),
                weighted=[(shard.first, classes, np.bincount(places, weights > 0))],
                moments=moments,
                low=numbers.min(axis=0),
                high=numbers.max(axis=0),
                extremes=[Extremes.of(each) for each in numbers[weights > 0].T] if tames else [],
                largest_weight=weights.max(),
                label_digest=digest,
                weight_digest=digests.of_numbers(weights, first),
            )

    return reduce(_Tally.merged, of_spans())


def _limits(tally: _Tally, n_weighted: int) -> np.ndarray | None:
    """The lowest and the highest value (2, targets) that is not wild, if any target is."""
    limits = np.array([each.limits(n_weighted) for each in tally.extremes]).reshape(-1, 2).T
    if not (columns := np.flatnonzero(np.isfinite(limits).any(axis=0))).size:
        return None
    values, (low, high) = tally.extremes[columns[0]].values, limits[:, columns[0]]
    wild, limit = (values[-1], high) if high < np.inf else (values[0], low)
    remarks = _remarks_on(digests.as_text(tally.label_digest))
    if not remarks:
        remarks.append(
            f"The target {wild:g} lies far beyond all the others, and is trained on as {limit:g}, "
            'as is any like it. If it is real, scale="standard" takes the targets as they are.'
        )
        log.warning(remarks[0])
    return limits


@lru_cache(maxsize=1)
def _remarks_on(label_digest: str) -> list[str]:
    """What has been said of these labels, which every fold of a search surveys again."""
    return []


def _clipped_moments(limits: np.ndarray, shard: Shard) -> Moments:
    moments = Moments()
    for span in spans(len(shard), ROWS_AT_ONCE):
        shard.check()
        y, weights = shard.labels(span)
        moments += Moments.of(np.clip(checks.as_numbers(y), *limits), weights)
    return moments


def smooth_loss(labels: Labels, settings: Settings, unit: float = 1.0) -> SmoothLoss:
    """The loss that the settings name, for targets that are divided by `unit`."""
    threshold = float(settings.epsilon or DEFAULT_THRESHOLD * labels.spread)
    return SMOOTH_LOSSES[settings.loss_name].make(threshold / unit)
