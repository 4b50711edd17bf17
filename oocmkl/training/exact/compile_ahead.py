"""On the first fit after installing, a second process compiles what the fit will need last.

The two meet only in numba's cache, and neither waits: the fit compiles whatever is not there yet.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from oocmkl.runtime.compiled import awaits_first_compilation
from oocmkl.solvers.dual.gap import mark_unsettled

# The other process takes some 200 MiB, which a smaller budget suggests that the machine lacks.
LEAST_MEMORY = 512 << 20

# A fit on precomputed kernels compiles the solver's loops, and no kernel's. A fit on huge values
# compiles the kernels' loops in float64, in which every fit measures its rounding.
_PROGRAM = """
import numpy as np
from oocmkl.kernels.compute.expansion import compile_now
from oocmkl.estimators.classifier import Classifier

compile_now()
y = np.arange(8) % 2
Classifier("precomputed", n_jobs=1).fit(np.dstack([np.eye(8), np.eye(8) + np.outer(y, y)]), y)
Classifier(n_jobs=1, scale=None).fit(1e20 * np.eye(8), y)
"""


@contextmanager
def compiling_ahead(threads: int, memory: int) -> Iterator[None]:
    """The other process ends with the block."""
    helper = None
    is_python = sys.executable and not getattr(sys, "frozen", False)
    # Every exact fit needs this function, whatever its kernels.
    is_first = awaits_first_compilation(mark_unsettled)
    if threads > 1 and memory >= LEAST_MEMORY and is_python and is_first:
        # With -P, nothing is imported from the working directory.
        command, nothing = [sys.executable, "-P", "-c", _PROGRAM], subprocess.DEVNULL
        try:
            helper = subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing)
        except OSError:
            helper = None
    try:
        yield
    finally:
        if helper is not None:
            helper.kill()
            helper.wait()
