"""Measure the manual's figures again. The benchmarks need the extra `oocmkl[peers]`."""

import argparse
from pathlib import Path

from tools import (
    ablation,
    large_tables,
    larger_than_memory,
    manual,
    many_rows,
    peers,
    prediction,
    resilience,
    small_tables,
    speed,
    store,
)
from tools.report import Benchmark, Options, run

BENCHMARKS: dict[str, Benchmark] = {
    "large-tables": large_tables.beside_lightgbm,
    "curves": large_tables.curves,
    "growth": many_rows.growth,
    "capped": many_rows.capped,
    "small-tables": small_tables.beside_trees,
    "small-fits": small_tables.seconds,
    "named-kernels": speed.named_kernels,
    "threads": speed.threads,
    "one-kernel": peers.one_kernel,
    "dense-loop": peers.dense_loop,
    "ablation": ablation.switches,
    "store": store.grid,
    "one-row": prediction.one_row,
    "pairs": prediction.pairs,
    "larger-than-memory": larger_than_memory.both_files,
    "kills": resilience.random_kills,
    "stops": resilience.stop_delays,
    "startup": speed.startup,
    "manual": manual.refresh,
}


def main() -> None:
    listing = "\n".join(
        f"  {name:<19} {str(benchmark.__doc__).splitlines()[0]}"
        for name, benchmark in BENCHMARKS.items()
    )
    parser = argparse.ArgumentParser(
        "python -m tools",
        description=f"{__doc__}\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "names", nargs="+", choices=[*BENCHMARKS, "all"], metavar="NAME", help="those above, or all"
    )
    add("--data", type=Path, default=Path("data"), help="the folder of the data sets")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="cases, such as 'covtype*'")
    add("--out", type=Path, help="append each result to this file, as a line of JSON")
    args = parser.parse_args()
    names = BENCHMARKS if "all" in args.names else args.names
    run(
        {name: BENCHMARKS[name] for name in names},
        Options(args.data.absolute(), args.only),
        args.out,
    )


if __name__ == "__main__":
    main()
