"""A date's hour, weekday and day of the year, as features beside its own value."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from oocmkl.data.messages import listing
from oocmkl.data.read_context import ReadContext
from oocmkl.data.schema import InputColumns
from oocmkl.storage.arrays.sources import Source, batches

SECONDS_IN_HOUR, SECONDS_IN_DAY = 3600, 86400
THURSDAY = 3  # the weekday of 1 January 1970, with Monday as 0
# Bytes of rows searched at once for a time of day. The first batch nearly always has one.
SEARCH_BYTES = 1 << 20


def _day_of_year(seconds: np.ndarray) -> np.ndarray:
    days = (seconds // SECONDS_IN_DAY).astype(np.int64).astype("datetime64[D]")
    return (days - days.astype("datetime64[Y]")).astype(np.int64) + 1


# From seconds since 1970, in UTC. The names are part of the model format.
PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hour": lambda seconds: seconds % SECONDS_IN_DAY / SECONDS_IN_HOUR,
    "weekday": lambda seconds: (seconds // SECONDS_IN_DAY + THURSDAY) % 7,
    "day_of_year": _day_of_year,
}


def learn_calendar(
    encoded: Source, layout: InputColumns, context: ReadContext, skipped: Collection[int] = ()
) -> InputColumns:
    """The layout with the calendar of each date column; the hour only where there are times."""
    if layout.calendar or set(layout.dates) <= set(skipped) or layout.fills is None:
        return layout
    places, fills = _date_features(layout), np.array(layout.fills)[layout.dates]
    has_times = np.zeros(len(places), bool)
    for _, block in batches(encoded, min(SEARCH_BYTES, context.memory // 4)):
        context.check()
        seconds = block[:, places]
        has_times |= ((seconds % SECONDS_IN_DAY != 0) & (seconds != fills)).any(axis=0)
        if has_times.all():
            break
    calendar = {
        column: [part for part in PARTS if timed or part != "hour"]
        for column, timed in zip(layout.dates, has_times, strict=True)
        if column not in skipped
    }
    names = [f"{layout.name(c)}:{part}" for c, parts in calendar.items() for part in parts]
    context.report(f"Dates also give the features {listing(names)}.")
    return replace(layout, calendar=calendar)


def _date_features(layout: InputColumns) -> np.ndarray:
    """Where the dates lie in encoded rows that have no calendar yet."""
    return np.cumsum(layout.as_read().widths())[layout.dates] - 1
