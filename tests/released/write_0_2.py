"""Write fixtures-0.2.zip: the formats that release 0.2.0 added, and what it made of them.

It must be run with commit 0dae540 installed, from outside any checkout:

    python path/to/tests/released/write_0_2.py

It stops jobs through that commit's internals, and so runs under no other.
"""

import json
import pickle
import sys
from pathlib import Path
from unittest import mock

from distributed import Client

sys.path.append(str(Path(__file__).resolve().parents[2]))  # Last, so that the release wins.

from oocmkl import convert, load
from oocmkl.context import Stop
from oocmkl.training.centers.run import CenterRun
from oocmkl.training.exact import cluster
from oocmkl.training.exact.local import LocalRun
from oocmkl.training.pairs.run import PairRun
from tests.released import cases, cases_0_2
from tests.released.cases_0_2 import answers, case


def stopping(kind, method, moment):
    """Stop a fit after the first call of a run's method at which the moment has come."""
    step = getattr(kind, method)

    def step_until(run, *arguments):
        result = step(run, *arguments)
        if not run.finished and moment(run):
            raise Stop("max_time")
        return result

    return mock.patch.object(kind, method, step_until)


def stopping_midway(name, estimator):
    if name == "pairs":  # One pair has ended, one is in training, and one has not begun.
        return stopping(PairRun, "_step", lambda r: r._live and r.table.ended.any() and solves(r))
    if name == "pairs shared":
        return stopping(PairRun, "_step", solves)
    if estimator.get_params().get("n_centers"):
        return stopping(CenterRun, "step", lambda run: run.sweeps > 1)
    return stopping(LocalRun, "step", lambda run: run.status().solves > len(run.weights))


def solves(run):
    return any(group.weights.solves > 1 for group in run._live.values())


def stopped_job(name, estimator, data):
    assert estimator.fit(*data).stop_reason_ == "max_time", f"The moment never came for {name}."
    early = load(estimator.workdir, cases_0_2.kernels_for_load(name))
    return {
        "status": json.loads(cases.command("status", estimator.workdir, "--json")),
        "early": answers(early, data[0]),
        "seconds": early.history_["seconds"].tolist(),
    }


def finished(name):
    estimator, data = case(name)
    assert estimator.set_params(n_jobs=1).fit(*data).stop_reason_ == "converged", name
    return estimator, {"objective": estimator.objective_, "answers": answers(estimator, data[0])}


def write_model(name):
    estimator, result = finished(name)
    estimator.save(f"{name}.mkl")
    Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
    return result


def write_job(name):
    estimator, data = case(name)
    with stopping_midway(name, estimator):
        return stopped_job(name, estimator.set_params(n_jobs=1, workdir=f"jobs/{name}"), data)


def write_cluster_job():
    (estimator, data), (_, result) = case("cluster"), finished("cluster")
    with (
        Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None),
        mock.patch.object(cluster, "LONGEST_SLICE", 0),
        stopping(cluster.ClusterRun, "step", lambda run: run.status().working_sets >= 12),
    ):
        estimator.set_params(n_jobs=1, workdir="jobs/cluster")
        return result | stopped_job("cluster", estimator, data)


def write_search(name):
    def entries(workdir, pattern):
        return sorted(path.name for path in Path(workdir).glob(f"*/stores/search/{pattern}"))

    estimator, data = case(name)
    estimator.set_params(n_jobs=1, workdir=(whole := f"run/{name}")).fit(*data)
    result = {"objective": estimator.objective_, "C": estimator.C_}
    result["scores"] = list(estimator.cv_results_["mean_test_score"])
    estimator.set_params(workdir=(workdir := f"searches/{name}"))
    with stopping(LocalRun, "step", lambda r: r.sweeps > 1 and entries(workdir, "*.values")[3:]):
        assert estimator.fit(*data).stop_reason_ == "max_time"
    assert entries(workdir, "*.job")
    return result | {"entries": len(entries(whole, "*.values"))}


def write_kernel_store():
    estimator, data = case("own kernel")
    return estimator.set_params(store_dir="kernels").fit(*data).objective_


def write_row_store():
    model = case("calendar csv")[0].fit(store := convert("dated.csv", "rows"))
    model.save("rows.mkl")
    return {"objective": model.objective_, "answers": answers(model, store)}


def write_all():
    cases_0_2.write_small_files()
    return {
        "jobs": {name: write_job(name) for name in cases_0_2.JOBS},
        "cluster": write_cluster_job(),
        "searches": {name: write_search(name) for name in cases_0_2.SEARCHES},
        "models": {name: write_model(name) for name in cases_0_2.MODELS},
        "kernel store": write_kernel_store(),
        "row store": write_row_store(),
        "python": sys.version_info[:2],
    }


if __name__ == "__main__":
    cases.write_archive(cases_0_2.ARCHIVE, write_all)
