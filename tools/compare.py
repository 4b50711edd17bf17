"""oocmkl beside its peers, on the same rows, kernels, cores and memory.

  svm    one RBF kernel, against scikit-learn-intelex and scikit-learn's SVC
  mkl    five kernels, against a dense loop around SVC and against MKLpy, each at the most rows
         that it can hold in --memory; oocmkl also runs in a tenth of that
  small  the twelve small problems, against the dense loop

Each side runs in a process of its own, after a warm-up. Its gap is recomputed in NumPy, and its
memory is the growth of anonymous pages. A ratio is a side's time over ours; for a side stopped
at the time limit it is a lower bound. The peers come with the extra `oocmkl[peers]`.
"""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from math import isqrt
from pathlib import Path

from joblib import cpu_count

from oocmkl.runtime.budget import parse_size
from tools.gap import duality_gap
from tools.isolation import isolated
from tools.plots import draw_comparison
from tools.problems import PROBLEMS, SMALL, WIDE, Problem
from tools.report import Row, parser_for, read_results, run_parts
from tools.sides import DenseLoop, EasyMkl, Oocmkl, OocmklPairs, Side, Svc, measure

# SVC's tolerance is not a gap. These end near a gap of 1e-3, in Intel's and in scikit-learn's.
# The wide sets and Fashion-MNIST keep their default.
PEER_TOLS = {
    "covtype-svm-50k": 0.0003,
    "a9a-svm": 0.06,
    "w8a-svm": 0.0025,
    "ijcnn1-svm": 0.005,
    "cod-rna-svm": 0.02,
    **dict.fromkeys(WIDE, 0.001),
    "fashion-mnist-svm-15k": 0.001,
    "fashion-mnist-svm": 0.001,
}
SPARSE = ("a9a-svm", "w8a-svm")

# What our pairs of classes may use, whatever the others have.
PAIRS_MEMORY = 512 << 20


def contest(
    name: str, problem: Problem, peers: Mapping[str, Side], args: Namespace
) -> Iterator[Row]:
    ours: Row = {}
    for label, side in {"oocmkl": Oocmkl(args.memory, args.threads), **peers}.items():
        if label in args.skip:
            continue
        limit = max(args.limit_factor * ours.get("fit_seconds", float("inf")), args.least_limit)
        outcome = isolated(measure, side, problem, limit=min(limit, args.limit))
        row = {"problem": name} | problem.size | {"side": label} | outcome.figures
        if outcome.value is not None:
            details, solution = outcome.value
            row |= {"gap": solution and duality_gap(problem, solution)} | details
        if label == "oocmkl" and outcome.value is not None:
            ours = row
        for phase in outcome.seconds if outcome.value or outcome.signalled_at else ():
            if our_seconds := ours.get(f"{phase}_seconds"):
                row[f"{phase}_ratio"] = outcome.seconds[phase] / our_seconds
        yield row


def one_kernel(args: Namespace) -> Iterator[Row]:
    means = args.memory, args.threads
    for name in filter(PEER_TOLS.__contains__, args.problems):
        tol = args.peer_tol or PEER_TOLS[name]
        peers: dict[str, Side] = {"intelex": Svc(*means, tol, intel=True)}
        if name.startswith("fashion-mnist"):
            peers["oocmkl-pairs"] = OocmklPairs(PAIRS_MEMORY, args.threads)
        if name in SPARSE:
            peers["intelex-sparse"] = Svc(*means, tol, intel=True, sparse=True)
        peers["SVC"] = Svc(*means, tol, sparse=name in SPARSE)
        yield from contest(name, PROBLEMS[name](args.data).with_rows(args.rows), peers, args)


def many_kernels(args: Namespace) -> Iterator[Row]:
    whole = PROBLEMS["covtype-50k"](args.data)
    means = args.memory, args.threads
    peers: dict[str, DenseLoop | EasyMkl] = {"dense": DenseLoop(*means), "MKLpy": EasyMkl(*means)}
    for label, peer in peers.items():
        if label not in args.skip:
            rows = args.rows or isqrt(args.memory // peer.bytes_per_pair(whole.n_kernels))
            sides = {"oocmkl-tenth": Oocmkl(args.memory // 10, args.threads), label: peer}
            yield from contest(f"covtype-{rows}", whole.with_rows(rows), sides, args)


def small_problems(args: Namespace) -> Iterator[Row]:
    for name in filter(SMALL.__contains__, args.problems):
        peers: dict[str, Side] = {"dense": DenseLoop(args.memory, args.threads)}
        yield from contest(name, PROBLEMS[name](args.data), peers, args)


PARTS = {"svm": one_kernel, "mkl": many_kernels, "small": small_problems}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    names = [*PEER_TOLS, *SMALL]
    sides = ["oocmkl", "oocmkl-tenth", "oocmkl-pairs"]
    sides += ["intelex", "intelex-sparse", "SVC", "dense", "MKLpy"]
    add(
        "--problems",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=f"for svm and small: {', '.join(names)}",
    )
    add("--skip", nargs="+", choices=sides, default=[], help="sides to leave out")
    add("--rows", type=int, help="train svm and mkl on a sample of this many rows")
    add("--memory", type=parse_size, default="4GiB", help="each side's (default: %(default)s)")
    add("--threads", type=int, default=cpu_count())
    add("--peer-tol", type=float, help="SVC's tolerance, in place of the one kept for each set")
    add("--limit-factor", type=float, default=40, help="stop a peer at this many times our time")
    add("--least-limit", type=float, default=60, help="but not before this many seconds")
    add("--limit", type=float, default=600, help="stop any side after this many seconds")
    add("--plot", type=Path, help="draw the results, with those already in --out, to this PNG")
    add("--plot-only", action="store_true", help="run nothing, and draw what --out holds")
    args = parser.parse_args()
    rows = [] if args.plot_only else run_parts(args, PARTS)
    if args.plot:
        draw_comparison(read_results(args.out) if args.out else rows, args.plot)


if __name__ == "__main__":
    main()
