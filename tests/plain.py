"""The estimators on the paper's problem: standardized columns, and kernels that no label scales.

Independent solvers can reproduce that problem, so the tests of the machinery use it. The tests in
`defaults/` use the estimators as they come.
"""

from functools import partial

import oocmkl

PLAIN = {"scale": "standard", "normalize": "variance"}

MKLClassifier = partial(oocmkl.MKLClassifier, C=1.0, **PLAIN)
MKLRegressor = partial(oocmkl.MKLRegressor, **PLAIN)
MKLOneClass = partial(oocmkl.MKLOneClass, scale="standard", nu=0.5)
