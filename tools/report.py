"""What every benchmark shares: common flags, results as JSON lines, and Markdown tables."""

import argparse
import json
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Part = Callable[[argparse.Namespace], Iterable[Row]]


def parser_for(description: str | None, parts: Mapping[str, Part]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=list(parts), default=list(parts), help="default: all")
    add("--data", type=Path, default=Path("data"), help="folder of the data sets")
    add("--out", type=Path, help="append each result to this file as a line of JSON")
    return parser


def run_parts(args: argparse.Namespace, parts: Mapping[str, Part]) -> list[Row]:
    """Print a table for each chosen part. A row is saved as it comes, so a crash loses none."""
    # Leave by an exception, which removes the jobs, the cgroup and the large temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    results = []
    for name in args.parts:
        rows = []
        for row in parts[name](args):
            rows.append(row)
            results.append({"part": name} | row)
            print(line := json.dumps(results[-1]), file=sys.stderr, flush=True)
            if args.out:
                with args.out.open("a", encoding="utf-8") as out:
                    print(line, file=out)
        print(f"### {name}\n\n{table(rows)}\n", flush=True)
    return results


def read_results(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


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
