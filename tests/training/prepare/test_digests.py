"""A job's digests are the same however its rows are divided, and differ if the rows do."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array

from oocmkl.training.prepare import digests


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("seed", range(5))
def test_a_digest_follows_the_rows_and_not_the_cuts(form, seed):
    random = np.random.default_rng(seed)
    X = random.integers(-2, 3, (40, 6)).astype(float)
    X[:2, :2], X[5] = [[1, 2], [2, 1]], 0

    def digest(rows, edges=(0, 40)):
        parts = (digests.of_block(form(rows[a:b]), a) for a, b in pairwise(edges))
        return digests.as_text(sum(parts))

    assert digest(X, np.unique([0, *random.integers(40, size=6), 40]).tolist()) == digest(X)
    assert digest(X.astype(np.float32)) == digest(X)
    two_signs, nudged = X.copy(), X.copy()
    two_signs[0, :2] *= -1
    nudged[0, 0] = np.nextafter(1, 2)
    others = [two_signs, nudged, X[[1, 0, *range(2, 40)]], X[:, [1, 0, 2, 3, 4, 5]]]
    assert len({digest(rows) for rows in (X, *others)}) == 5
