"""A value that is sent to each worker once."""

import numpy as np
import pytest

from oocmkl.runtime import shared
from tests.clusters import distributed, two_workers


def test_a_value_arrives_in_pieces_and_is_gone_once_released(monkeypatch):
    monkeypatch.setattr(shared, "MESSAGE_BYTES", 1000)
    values = np.random.default_rng(0).normal(size=700)
    with two_workers(600 << 20) as cluster, distributed.Client(cluster) as client:
        handle = shared.Shared(client, values)
        np.testing.assert_array_equal(client.submit(handle.get, pure=False).result(), values)
        handle.release(everywhere=True)
        with pytest.raises(InterruptedError, match="has ended"):
            client.submit(handle.get, pure=False).result()
