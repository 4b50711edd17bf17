"""The default fit on generated clicks, as the rows grow and beyond the memory.

Linux only. Temporary files go to TMPDIR, which must be on a disk. The gaps are the reported ones.
"""

import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from oocmkl.storage.checkpoint import JOB_FOLDER, LATEST
from tools import clicks
from tools.cap import Cap, drop_pages, memory_cap
from tools.isolation import MIB, Meter, Outcome, isolated
from tools.report import Options, Row
from tools.trees import TREES, CodedRows

# Two short fits of trees show the memory for each row. The real one aims at this share of the cap,
# and after each failure takes this share of its rows.
PROBED_ROWS, PROBED_TREES, AIM, RETREAT, ATTEMPTS = (1_000_000, 4_000_000), 2, 0.92, 0.75, 4

# The rows of the capped fits, and the table's size in memory over the cap.
MANY_ROWS, TIMES_THE_CAP = 10**8, 8

# Trees keep a text column's commonest values, and none is added after so many seconds.
CATEGORIES, TREE_SECONDS, MOST_TREES = 2000, 60, 1000


def _scores(predicted: np.ndarray, y: np.ndarray, odds: np.ndarray) -> Row:
    from sklearn.metrics import roc_auc_score

    return {"AUC": roc_auc_score(y, predicted), "best_possible_AUC": roc_auc_score(y, odds)}


def _figures(outcome: Outcome) -> Row:
    whole = {"process_MiB": round((outcome.baseline + outcome.added_memory) / MIB)}
    return outcome.figures | whole | (outcome.value or {})


def _fit(meter: Meter, path: Path, cap: Cap | None, settings: dict[str, Any]) -> Row:
    if cap is not None:
        cap.enter()
    from oocmkl import MKLClassifier

    few = pq.ParquetFile(path).read_row_group(0).slice(0, 2000)
    MKLClassifier("binned").fit(few.drop_columns("clicked"), few["clicked"].to_numpy())
    del few
    with meter.phase("fit"):
        model = MKLClassifier(random_state=0, **settings).fit(path)
    X, y, odds = clicks.held_out()
    row = {"kernels": len(model.kernels_), "gap": model.duality_gap_, "ended": model.stop_reason_}
    return row | _scores(model.decision_function(X), y, odds)


def growth(options: Options) -> Iterator[Row]:
    """The default call on a million rows of clicks, and on ten times as many."""
    for n_rows in 10**6, 10**7:
        with tempfile.TemporaryDirectory() as folder:
            clicks.write(path := Path(folder, "clicks.parquet"), n_rows)
            outcome = isolated(_fit, path, None, {"memory": "256MiB"})
        yield {"rows": n_rows} | _figures(outcome)


def _killed_and_resumed(path: Path, size: int) -> Iterator[Row]:
    """The kill comes at the first checkpoint."""
    settings: dict[str, Any] = {"workdir": path.with_name("job"), "checkpoint_every": 20}
    has_checkpoint = (settings["workdir"] / JOB_FOLDER / LATEST).exists
    for call, limit in ("killed", 0), ("resumed", np.inf):
        drop_pages(path)
        with memory_cap(size) as cap:
            job = _fit, path, cap, settings
            outcome = isolated(*job, limit=limit, preloaded=False, only_if=has_checkpoint)
        row = {"side": f"oocmkl, {call}", "rows": MANY_ROWS, "enforced_by": cap.kind}
        yield row | _figures(outcome)


def _boost(meter: Meter, cap: Cap, side: str, rows: CodedRows, most_trees: int) -> Row:
    cap.enter()
    import_module(side.lower())  # outside the time
    with meter.phase("fit"):
        predict, count = TREES[side](rows, most_trees, time.monotonic() + TREE_SECONDS)
    X, y, odds = clicks.held_out()
    return {"trees": count} | _scores(predict(rows.coded(X)), y, odds)


def _most_that_fit(path: Path, size: int, side: str) -> Row:
    """Boosted trees on as many rows as they can take under the cap."""

    def fit(n_rows: int, most_trees: int) -> Row:
        drop_pages(path)
        with memory_cap(size) as cap:
            rows = CodedRows(path, n_rows, CATEGORIES)
            outcome = isolated(_boost, cap, side, rows, most_trees, preloaded=False)
        return {"side": side, "rows": n_rows} | _figures(outcome)

    small, large = (fit(n_rows, PROBED_TREES)["process_MiB"] for n_rows in PROBED_ROWS)
    rows_per_mib = (PROBED_ROWS[1] - PROBED_ROWS[0]) / max(large - small, 1)
    estimate = PROBED_ROWS[1] + (AIM * size / MIB - large) * rows_per_mib
    for attempt in range(ATTEMPTS):
        n_rows = int(np.clip(estimate, PROBED_ROWS[0], MANY_ROWS) * RETREAT**attempt)
        if "AUC" in (row := fit(n_rows, MOST_TREES)):
            break
    return row


def capped(options: Options) -> Iterator[Row]:
    """100 million rows under a cap on memory, killed once; and boosted trees under that cap."""
    size = clicks.table_bytes(MANY_ROWS) // TIMES_THE_CAP
    with tempfile.TemporaryDirectory() as folder:
        clicks.write(path := Path(folder, "clicks.parquet"), MANY_ROWS)
        if options.chosen(["oocmkl"]):
            yield from (row | {"cap_MiB": size / MIB} for row in _killed_and_resumed(path, size))
        for side in options.chosen(TREES):
            yield _most_that_fit(path, size, side)
