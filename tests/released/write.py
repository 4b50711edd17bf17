"""Write fixtures.zip: a small file of each stored format, and what release 0.1.0 made of it.

It must be run with commit 61ce413 installed, from outside any checkout:

    python path/to/tests/released/write.py

It stops jobs through that commit's internals, and so runs under no other. Files of a later release
belong in an archive of their own.
"""

import json
import pickle
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from distributed import Client

sys.path.append(str(Path(__file__).resolve().parents[2]))  # Last, so that the release wins.

from oocmkl import DataFile, MKLClassifier, convert, load
from oocmkl.context import Stop
from oocmkl.solvers.dual.state import RowsToUpdate
from oocmkl.solvers.spg.state import Stage
from oocmkl.training.exact import cluster, plan
from oocmkl.training.job.run import Run
from tests.released import cases

# When each job stops, by its SVM's state and its first group's. Any other does at its second sweep.
MOMENTS = {
    "mid-pass": lambda svm, w: (
        svm.sweeps > 1 and svm.rows_to_update != RowsToUpdate.NONE and svm.cursor > 0
    ),
    "shrunk": lambda svm, w: svm.stale and not svm.awake.all(),
    "approximate": lambda svm, w: svm.rough and svm.sweeps > 1,
    "line search": lambda svm, w: w.stage == Stage.SEARCHING and w.solves > 2,
    "mid-gradient": lambda svm, w: w.q_cursor > 0 and w.solves > 1,
}


def status(workdir):
    return json.loads(cases.command("status", str(workdir), "--json"))


def write_model(name):
    estimator, X, y = cases.case(name)
    estimator.fit(X, y).save(f"{name}.mkl")
    values = cases.outputs(estimator, X)
    Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
    return {
        "values": values.tolist(),
        "labels": estimator.predict(X).tolist(),
        "weights": estimator.kernel_weights_.tolist(),
        "names": estimator.kernel_names_,
        "importances": getattr(estimator, "feature_importances_", np.empty(0)).tolist(),
    }


def stop_at(moment, estimator, *data, approximate=False):
    """Fit in the small steps of a large problem, until the moment comes."""
    step, choose = Run.step, plan.choose

    def step_until(run):
        step(run)
        if moment(run.state.svm, run.state.weights[0]):
            run.context.deadline = 0

    def choose_small(*arguments):
        strategy = choose(*arguments)
        limits = replace(strategy.limits, working_set=256, scratch=4 << 10)
        return replace(strategy, limits=limits, column_memory=0)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(Run, "step", step_until))
        stack.enter_context(mock.patch.object(plan, "choose", choose_small))
        stack.enter_context(mock.patch("oocmkl.solvers.gradient.SLICE_SECONDS", 0))
        if approximate:
            stack.enter_context(mock.patch.multiple(plan, LEAST_ROUGH_ROWS=0, LEAST_ROUGH_SAVING=0))
        estimator.fit(*data)
    assert estimator.stop_reason_ == "max_time", f"The moment never came for {estimator.workdir}."


def second_sweep(svm, _):
    return svm.sweeps > 1


def write_job(name):
    estimator, X, y = cases.case(*cases.JOBS[name])
    objective = estimator.set_params(n_jobs=1).fit(X, y).objective_
    estimator.set_params(workdir=(workdir := f"jobs/{name}"))
    stop_at(MOMENTS.get(name, second_sweep), estimator, X, y, approximate=name == "approximate")
    values = cases.outputs(load(workdir, estimator.kernels), X)[:20]
    return {"status": status(workdir), "objective": objective, "values": values.tolist()}


def write_cluster_job():
    estimator, X, y = cases.case("multiclass product", 100)
    objective = estimator.set_params(n_jobs=1).fit(X, y).objective_
    step = cluster.ClusterRun.step

    def step_until(run):
        step(run)
        if run.standing().working_sets >= 12:
            raise Stop("max_time")

    with (
        Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None),
        mock.patch.object(cluster, "LONGEST_LEG", 0),
        mock.patch.object(cluster.ClusterRun, "step", step_until),
    ):
        assert estimator.set_params(workdir="jobs/cluster").fit(X, y).stop_reason_ == "max_time"
    return {"status": status("jobs/cluster"), "objective": objective}


def write_converted_input():
    with cases.wide_file() as (estimator, path):
        stop_at(second_sweep, estimator, path)
    assert list(Path(estimator.workdir).glob("oocmkl-job/stores/input/*/zarr.json"))
    return {"status": status(estimator.workdir)}


def write_file_job():
    stop_at(second_sweep, MKLClassifier(n_jobs=1, workdir="jobs/file"), "classes.csv")
    return {"status": status("jobs/file")}


def write_weightless_job():
    estimator, *data = cases.with_weightless_class()
    objective = estimator.set_params(n_jobs=1).fit(*data).objective_
    stop_at(second_sweep, estimator.set_params(workdir="jobs/weightless"), *data)
    return {"status": status("jobs/weightless"), "objective": objective}


def write_kernel_store(name):
    estimator, X, y = cases.case(name)
    return estimator.set_params(store="always", store_dir=f"kernels/{name}").fit(X, y).objective_


def write_row_store(file):
    store = convert(file, f"rows/{file}")
    model = MKLClassifier().fit(store)
    model.save(f"rows/{file}.mkl")
    return {"values": model.decision_function(store).tolist()}


def write_all():
    cases.write_small_files()
    Path("unfitted.pickle").write_bytes(
        pickle.dumps((MKLClassifier(C=3.0), DataFile("small.csv", label="target")))
    )
    printed = {k: cases.command(*line.split(), "--json") for k, line in cases.COMMANDS.items()}
    calibrated = {"calibrated.mkl": "small.csv", "calibrated-classes.mkl": "classes.csv"}
    return {
        "jobs": {name: write_job(name) for name in cases.JOBS}
        | {"cluster": write_cluster_job(), "converted input": write_converted_input()}
        | {"file": write_file_job(), "weightless": write_weightless_job()},
        "models": {name: write_model(name) for name in cases.MODELS},
        "kernel stores": {name: write_kernel_store(name) for name in cases.KERNEL_STORES},
        "row stores": {file: write_row_store(file) for file in ("classes.csv", "small.svm")},
        "keys": {name: sorted(cases.keys_in(json.loads(text))) for name, text in printed.items()},
        "probabilities": {
            model: cases.command("predict", model, file, "--output", "probability", "--json")
            for model, file in calibrated.items()
        },
        "python": sys.version_info[:2],
    }


if __name__ == "__main__":
    cases.write_archive(cases.ARCHIVE, write_all)
