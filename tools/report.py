"""What every benchmark shares: its options, and results as JSON lines and Markdown tables."""

import json
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from joblib import cpu_count

THREADS = cpu_count()
ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"

Row = dict[str, Any]


@dataclass(frozen=True)
class Options:
    data: Path
    patterns: list[str]

    def chosen(self, cases: Iterable[str]) -> list[str]:
        return [case for case in cases if any(fnmatchcase(case, p) for p in self.patterns)]


Benchmark = Callable[[Options], Iterable[Row]]


def run(benchmarks: Mapping[str, Benchmark], options: Options, out: Path | None) -> None:
    """Print a table for each benchmark. A row is saved as it comes, so a crash loses none."""
    # Leave by an exception, which removes the jobs, the cgroup and the large temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for name, benchmark in benchmarks.items():
        rows = []
        for row in benchmark(options):
            rows.append(row)
            print(line := json.dumps({"benchmark": name} | row), file=sys.stderr, flush=True)
            if out:
                with out.open("a", encoding="utf-8") as file:
                    print(line, file=file)
        print(f"### {name}\n\n{table(rows)}\n", flush=True)


def table(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [[name.replace("_", " ") for name in columns], ["---"] * len(columns)]
    lines += [[_cell(row.get(name)) for name in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
