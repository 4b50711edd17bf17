"""The default fit on generated clicks, as the rows grow and beyond the memory.

  growth  some rows, and ten times as many
  beyond  the file of `python -m tools.clicks`, under an enforced cap on the whole process of an
          eighth of the table's size in memory. The job is killed once and resumed
  trees   LightGBM and XGBoost under that cap, on as many of the file's rows as they can take

Linux only. Temporary files go to TMPDIR, which must be on a disk. The gaps are the reported ones.
"""

import json
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from oocmkl.runtime.budget import parse_size
from oocmkl.storage.checkpoint import JOB_FOLDER, LATEST, STATUS
from tools import clicks
from tools.cap import Cap, drop_pages, memory_cap
from tools.isolation import MIB, Meter, Outcome, isolated
from tools.report import Row, parser_for, run_parts
from tools.trees import TREES, CodedRows

# Two short fits of trees show the memory for each row. The real one aims at this share of the cap,
# and after each failure takes this share of its rows.
PROBED_ROWS, PROBED_TREES, AIM, RETREAT, ATTEMPTS = (1_000_000, 4_000_000), 2, 0.92, 0.75, 4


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


def growth(args: Namespace) -> Iterator[Row]:
    settings = {"memory": "256MiB"} | dict(args.set)
    for n_rows in args.rows, 10 * args.rows:
        with tempfile.TemporaryDirectory() as folder:
            clicks.write(path := Path(folder, "clicks.parquet"), n_rows)
            outcome = isolated(_fit, path, None, settings, limit=args.limit)
        yield {"rows": n_rows} | _figures(outcome)


def _rows_and_cap(args: Namespace) -> tuple[int, int]:
    if args.file is None:
        raise SystemExit("Give --file, as written by `python -m tools.clicks FILE`.")
    n_rows = pq.read_metadata(args.file).num_rows
    return n_rows, args.cap or clicks.table_bytes(n_rows) // 8


def beyond(args: Namespace) -> Iterator[Row]:
    n_rows, size = _rows_and_cap(args)
    counts = {"table": clicks.table_bytes(n_rows), "file": args.file.stat().st_size, "cap": size}
    sizes = {f"{name}_MiB": count / MIB for name, count in counts.items()}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"workdir": Path(folder, "job"), "checkpoint_every": 20} | dict(args.set)
        status, checkpoint = (Path(folder, "job", JOB_FOLDER, name) for name in (STATUS, LATEST))
        for call, limit in ("killed", args.kill_after), ("resumed", args.limit):
            drop_pages(args.file)
            with memory_cap(size) as cap:
                outcome = isolated(
                    _fit,
                    args.file,
                    cap,
                    settings,
                    limit=limit,
                    preloaded=False,
                    only_if=checkpoint.exists,
                )
            row = {"call": call, "rows": n_rows, "enforced_by": cap.kind} | sizes
            saved = json.loads(status.read_bytes())["status"] if status.exists() else {}
            reached = {name: saved.get(name) for name in ("searching", "sweep", "swept")}
            yield row | _figures(outcome) | reached


def _boost(meter: Meter, cap: Cap, side: str, rows: CodedRows, trees: int, seconds: float) -> Row:
    cap.enter()
    import_module(side.lower())  # outside the time
    with meter.phase("fit"):
        predict, count = TREES[side](rows, trees, time.monotonic() + seconds)
    X, y, odds = clicks.held_out()
    return {"trees": count} | _scores(predict(rows.coded(X)), y, odds)


def _capped_trees(args: Namespace, size: int, side: str, n_rows: int, most_trees: int) -> Row:
    rows = CodedRows(args.file, n_rows, args.categories)
    drop_pages(args.file)
    with memory_cap(size) as cap:
        arguments = cap, side, rows, most_trees, args.tree_seconds
        outcome = isolated(_boost, *arguments, limit=args.limit, preloaded=False)
    return {"side": side, "rows": n_rows, "cap_MiB": size / MIB} | _figures(outcome)


def trees(args: Namespace) -> Iterator[Row]:
    all_rows, size = _rows_and_cap(args)
    for side in args.sides:
        n_rows = min(args.tree_rows or all_rows, all_rows)
        if not args.tree_rows and all_rows > PROBED_ROWS[1]:
            probes = [_capped_trees(args, size, side, n, PROBED_TREES) for n in PROBED_ROWS]
            yield from (probe | {"probe": True} for probe in probes)
            small, large = (probe["process_MiB"] for probe in probes)
            rows_per_mib = (PROBED_ROWS[1] - PROBED_ROWS[0]) / max(large - small, 1)
            estimate = PROBED_ROWS[1] + (AIM * size / MIB - large) * rows_per_mib
            n_rows = int(np.clip(estimate, PROBED_ROWS[0], all_rows))
        for _ in range(ATTEMPTS):
            yield (row := _capped_trees(args, size, side, n_rows, args.trees))
            if "AUC" in row:
                break
            n_rows = int(RETREAT * n_rows)


def _setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


PARTS = {"growth": growth, "beyond": beyond, "trees": trees}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--rows", type=int, default=10**6, help="the smaller size of growth")
    add("--file", type=Path, help="for beyond and trees")
    add("--set", type=_setting, nargs="+", default=[], help="parameters, as tol=0.01 max_time=60")
    add("--cap", type=parse_size, help="default: an eighth of the table")
    add("--kill-after", type=float, default=120, help="seconds, or at the first checkpoint")
    add("--limit", type=float, default=3600, help="kill a fit after this many seconds")
    add("--sides", nargs="+", choices=list(TREES), default=list(TREES))
    add("--trees", type=int, default=1000, help="the most")
    add("--tree-seconds", type=float, default=300, help="add no tree after this, reading included")
    add("--tree-rows", type=int, help="the rows to try first; default: from two short fits")
    add("--categories", type=int, default=2000, help="the values of a column that trees keep")
    run_parts(parser.parse_args(), PARTS)


if __name__ == "__main__":
    main()
