"""A binned model's file whose parts disagree is refused, since compiled loops trust them."""

import numpy as np
import pytest

from oocmkl import load
from oocmkl.model.binned.model import BinnedModel
from tests.binned_reference import KERNELS
from tests.plain import MKLRegressor
from tests.reference import problem

FAULTS = {
    "bins.coefficients": lambda a: a[:-1],
    "bins.fingerprints": lambda a: a[1:],
    "bins.sizes": lambda a: a + 15,
    "bins.buckets": lambda a: a + 1,
    "bins.cuts": lambda a: a + 100,
    "bins.cut_starts": np.zeros_like,
    "bins.scales": lambda a: a[1:],
    "coding.knots": lambda a: a[:, :, :10],
    "coding.bounds": lambda a: a[1:],
}


@pytest.mark.parametrize("name", FAULTS)
def test_arrays_that_disagree_are_refused(name, tmp_path, monkeypatch):
    header_and_arrays = BinnedModel._contents

    def spoiled(model):
        header, arrays = header_and_arrays(model)
        return header, arrays | {name: FAULTS[name](arrays[name])}

    monkeypatch.setattr(BinnedModel, "_contents", spoiled)
    MKLRegressor(KERNELS, random_state=0).fit(*problem("regression")).save(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model")
