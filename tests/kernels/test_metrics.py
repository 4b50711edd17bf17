import numpy as np

from oocmkl.kernels import metrics


def test_a_code_that_is_not_in_use_passes_no_predicate():
    unused = np.array([-1, max(metrics.KNOWN) + 1])
    predicates = metrics.is_known, metrics.is_distance, metrics.is_inner_product
    for predicate in (*predicates, metrics.is_l1_or_l2):
        assert not predicate(unused).any()
