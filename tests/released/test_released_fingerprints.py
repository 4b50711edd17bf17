"""Jobs and stores know a user's object by the fingerprint that the releases gave it."""

import pickle

import joblib
import numpy as np

from oocmkl.kernels import RBF
from oocmkl.migrations.jobs import released_fingerprint
from oocmkl.regularizers import L1, ElasticNet, LogDet


class Holder:
    pass


class Wrapper(Holder):
    pass


def test_regularizers_pickle_under_their_documented_module():
    for regularizer in (L1(), ElasticNet(), LogDet()):
        assert b"coocmkl.regularizers\n" in pickle.dumps(regularizer, protocol=3)


def test_an_object_that_holds_ours_keeps_its_fingerprint(monkeypatch):
    wrapper = Wrapper()
    vars(wrapper).update(inner=ElasticNet(), spec=RBF(1.0), table=np.arange(3))
    fingerprint = released_fingerprint(wrapper, {object})
    monkeypatch.setattr(ElasticNet, "__module__", "oocmkl.solvers.regularizers")
    monkeypatch.setattr(RBF, "__module__", "oocmkl.kernels.specs")
    assert fingerprint == joblib.hash(("Wrapper", vars(wrapper), []))
