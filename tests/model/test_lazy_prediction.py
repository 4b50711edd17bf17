"""Chunks of a Dask array that are predicted at once share one budget."""

import threading
import time

import dask.array
import numpy as np
import pytest

from oocmkl.model.kernel_model import KernelModel
from tests.training.conftest import Case


@pytest.fixture
def case():
    return Case()


@pytest.mark.parametrize("memory", [12 << 20, 64 << 20])
def test_chunks_keep_to_the_budget_together(case, monkeypatch, memory):
    model, decisions = case.fit().set_params(memory=memory, n_jobs=3), KernelModel.decisions
    held, totals = {}, []

    def recorded(model, source, context):
        held[threading.get_ident()] = context.memory
        totals.append((sum(held.values()), len(held)))
        time.sleep(0.02)  # for the others to start
        yield from decisions(model, source, context)
        del held[threading.get_ident()]

    monkeypatch.setattr(KernelModel, "decisions", recorded)
    lazy = model.decision_function(dask.array.from_array(case.X, chunks=(25, 3)))
    assert not totals
    values = lazy.compute(scheduler="threads", num_workers=8)
    assert len(totals) == 16 and (np.max(totals, axis=0) <= (memory, 3)).all()
    np.testing.assert_allclose(values, case.margins(model)[0] + model.intercept_, atol=1e-3)


def test_mistakes_are_refused_before_anything_is_computed(case):
    model, X = case.fit(), dask.array.from_array(case.X)
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="The least that would do"):
        model.set_params(memory="1MiB").predict(X)


def test_text_labels_and_chunks_of_unknown_length(case):
    model = case.estimator().fit(case.X, np.array(["no", "yes"])[case.y])
    X = dask.array.from_array(case.X, chunks=(150, 3))
    labels = model.predict(X[X[:, 0] > 0]).compute()
    np.testing.assert_array_equal(labels, model.predict(case.X[case.X[:, 0] > 0]))
