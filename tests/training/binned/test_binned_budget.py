"""What a small budget does to a fit on binned kernels, and what its plan foresees."""

import re

import numpy as np
import pytest

from oocmkl.kernels import Binned
from oocmkl.training.binned.plan import BinnedPlan
from oocmkl.training.prepare.budget import MIB, Budget
from tests.plain import MKLRegressor
from tests.reference import problem

# Most of these kernels have a bin for nearly each row.
FINE = [Binned(0, 30), Binned([1, 2], 12)] + [Binned([0, 1, 2], 60 + k, 0.01) for k in range(16)]
X, Y = problem("regression", 70_000)


def fitted(**parameters):
    return MKLRegressor(FINE, C=0.1, tol=0.01, random_state=0, n_jobs=2, **parameters).fit(
        X[:60_000], Y[:60_000]
    )


def test_a_small_budget_loses_the_rare_bins_and_little_accuracy():
    large, small = fitted(memory="256MiB"), fitted(memory="25MiB")
    large_bins, small_bins = (sum(a.size for a in model.bin_coef_) for model in (large, small))
    assert small.stop_reason_ == "converged" and small_bins < large_bins / 2
    assert small.score(X[60_000:], Y[60_000:]) > large.score(X[60_000:], Y[60_000:]) - 0.01


def test_a_job_is_not_resumed_in_a_budget_that_its_tables_exceed(tmp_path):
    first = fitted(memory="256MiB", workdir=tmp_path)
    with pytest.raises(ValueError, match="began with a larger one") as caught:
        fitted(memory="25MiB", workdir=tmp_path)
    again = fitted(memory=re.search(r'"(\d+MiB)"', str(caught.value))[1], workdir=tmp_path)
    assert np.array_equal(again.predict(X[:100]), first.predict(X[:100]))


@pytest.mark.parametrize("searches", [False, True])
def test_the_shares_fit_the_budget_however_many_the_rows(searches):
    for mib, n_rows, n_tasks in zip(
        [64, 64, 256, 1024], [10**3, 10**8, 10**9, 10**7], [1, 7, 1, 100], strict=True
    ):
        budget = Budget.of(mib * MIB, n_rows, 20, 160, 200, n_tasks, 0)
        plan = BinnedPlan(budget, n_rows, 20, 200, n_tasks, 4, searches)
        assert sum(plan.shares.values()) <= budget.total
        assert n_rows / plan.shuffle(0).n_windows <= plan.window_rows
