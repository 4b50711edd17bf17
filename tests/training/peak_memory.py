"""Prints the growth of anonymous memory, in MiB, of fits and predictions near their least budgets.

    python peak_memory.py FOLDER NAME...

It is a program of its own because a process that has run other tests reuses what they freed.
Each problem is made and run in a fork, after small fits have paid for imports and compiled code.
"""

import json
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

from oocmkl import MKLClassifier, load
from oocmkl.kernels import RBF, Binned

# The fits stop after this many seconds, by which time every buffer has been used.
SECONDS = 1.5
# Nearly every row has a bin to itself in these.
FINE_BINS = [Binned([j % 10, j // 10 + 5, 0], 200) for j in range(40)]


def dense(folder, n, width, classes=2):
    random = np.random.default_rng(0)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n, width))
    for row in range(0, n, 64):
        X[row : row + 64] = random.random(X[row : row + 64].shape, np.float32)
    return folder / "X.npy", (classes * (X[:, 0] + 0.2 * random.random(n))).astype(int) % classes


def scattered(n, width, per_row):
    columns = np.random.default_rng(0).integers(width, size=(n, per_row))
    columns[:, 0] = y = np.arange(n) % 2
    starts = np.arange(n + 1, dtype=np.int64) * per_row
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (n, width)), y


def text(folder, n, width):
    X, y = dense(folder, n, width)
    with (folder / "X.csv").open("w") as file:
        for row, label in zip(np.load(X, mmap_mode="r"), y, strict=True):
            print(*(row * 1000).astype(int).tolist(), label, sep=",", file=file)
    return folder / "X.csv", None


def many_kernels(count):
    return [RBF(gamma=np.geomspace(0.01, 10, count // 10), features=[j]) for j in range(10)]


def tall(folder, scale, **parameters):
    """So many rows that one float64 for each would take most of the least budget."""
    random, n = np.random.default_rng(0), int(2_000_000 * scale)
    X = random.random((n, 2), np.float32)
    np.save(folder / "X.npy", X)
    return folder / "X.npy", 1 * (X[:, 0] > random.random(n)), {"n_centers": 10} | parameters


# From a folder and a scale, which is small for the fits that warm up, to X, y and parameters.
PROBLEMS = {
    "dense": lambda f, s: (*dense(f, int(100_000 * s), 60), {"loss": "hinge"}),
    "wide": lambda f, s: (*dense(f, 30, int(50_000 * s) + 600), {}),
    "sparse": lambda f, s: (*scattered(int(4000 * s) + 100, 200_000, 20), {}),
    "multiclass": lambda f, s: (*dense(f, int(20_000 * s) + 200, 8, 20), {}),
    "product": lambda f, s: (*dense(f, int(20_000 * s), 30), {"combine": "product"}),
    "stored": lambda f, s: (*dense(f, int(5000 * s) + 100, 20), {"store": "always"}),
    "kernels": lambda f, s: (*dense(f, 100, 10), {"kernels": many_kernels(int(50_000 * s))}),
    "text": lambda f, s: (*text(f, int(60_000 * s), 40), {"loss": "hinge"}),
    "pairs": lambda f, s: (*dense(f, int(20_000 * s) + 200, 8, 10), {"multi_class": "ovo"}),
    "centres": lambda f, s: (*dense(f, int(100_000 * s), 20), {"n_centers": 300}),
    "search": lambda f, s: tall(f, s, C="auto"),
    "calibration": lambda f, s: tall(f, s, probability=True, tol=0.1, max_time=None),
    "bins": lambda f, s: (*dense(f, int(300_000 * s), 10), {"kernels": FINE_BINS}),
    "bin search": lambda f, s: (*dense(f, int(200_000 * s), 10, 7), {"kernels": "binned"}),
}


def anonymous_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) / 1024


def least_mib(call):
    try:
        call("1MiB")
    except ValueError as error:
        return int(re.search(r'memory="(\d+)MiB"', str(error))[1])
    raise AssertionError("A budget of 1 MiB was accepted.")


def in_fork(work):
    """Runs `work(begin)`, and returns what it gave to `begin` and its growth from then on."""
    ours, theirs = multiprocessing.Pipe()

    def child():
        work(lambda value: theirs.send((value, anonymous_mib("self"))))
        theirs.send(None)
        theirs.recv()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    theirs.close()
    value, before = ours.recv()
    peak = before
    while not ours.poll(0.002):
        peak = max(peak, anonymous_mib(process.pid))
    ours.send(ours.recv())
    process.join()
    return {"budget": value, "grew": round(peak - before, 1)}


def measure(name, folder, factor=1.0):
    X, y, parameters = PROBLEMS[name](folder, 1)
    model_path = folder / "model"

    def fit(memory):
        estimator = MKLClassifier(memory=memory, n_jobs=2, **{"max_time": SECONDS} | parameters)
        estimator.set_params(workdir=folder / f"job-{name}-{os.getpid()}").fit(X, y).save(
            model_path
        )

    def predict(memory):
        # The predictions themselves are the caller's, so they must be few beside the budget.
        rows = X if y is None or len(y) <= 100_000 else np.load(X, mmap_mode="r")[:100_000]
        return load(model_path, memory=memory, n_jobs=2).predict(rows)

    for call in (fit, predict):

        def work(begin, call=call, budget=None):
            call(f"{begin(budget) or budget}MiB")

        least = in_fork(lambda begin, call=call: begin(least_mib(call)))["budget"]
        for _ in range(2):  # The first try may compile something, which no budget covers.
            figures = in_fork(lambda begin, mib=int(factor * least): work(begin, budget=mib))
            if figures["grew"] <= figures["budget"]:
                break
        print(json.dumps({"problem": name, "call": call.__name__} | figures), flush=True)


def warm_up(name, folder):
    X, y, parameters = PROBLEMS[name](folder, 0.01)
    estimator = MKLClassifier(
        n_jobs=2, workdir=folder / f"warm-{name}", **{"tol": 0.1} | parameters
    )
    estimator.fit(X, y).predict(X)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:]:
        warm_up(name, Path(sys.argv[1]))
        measure(name, Path(sys.argv[1]))
