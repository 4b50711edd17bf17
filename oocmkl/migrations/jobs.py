"""What the checkpoints and kernel stores of releases 0.1 and 0.2 need."""

from collections.abc import Mapping, Set
from io import BytesIO
from typing import Any

import numpy as np

# The modules of the public classes, and what those releases' pickles called them.
_RELEASED_MODULES = {
    b"oocmkl.kernels": b"oocmkl.kernels.specs",
    b"oocmkl.regularizers": b"oocmkl.solvers.regularizers",
}


def released_fingerprint(instance: Any, ignored_bases: Set[type]) -> str:
    """The fingerprint that those releases gave a user's object. It must not change."""
    *kinds, _base = (kind for kind in type(instance).__mro__ if kind not in ignored_bases)
    members = (member for kind in kinds for member in vars(kind).values())
    codes = [member.__code__ for member in members if hasattr(member, "__code__")]
    code_facts = [
        (code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, int | float)])
        for code in codes
    ]
    return _released_hash((type(instance).__qualname__, vars(instance), code_facts))


def _released_hash(value: Any) -> str:
    """`joblib.hash`, which hashes a pickle, with our classes named as those releases named them."""
    from joblib.hashing import NumpyHasher

    class Hasher(NumpyHasher):
        def dump(self, value: Any) -> None:
            super().dump(value)
            pickled = self.stream.getvalue()
            for module, released in _RELEASED_MODULES.items():
                pickled = pickled.replace(b"c%s\n" % module, b"c%s\n" % released)
            self.stream: BytesIO = BytesIO(pickled)

    return str(Hasher().hash(value))


def classes_kept(saved: np.ndarray, classes: np.ndarray, weighted: np.ndarray) -> np.ndarray:
    """A mask of the classes that a job goes on with, if its checkpoint has the classes `saved`.

    Release 0.1 left out a class that is not `weighted`, which is one whose rows have no weight.
    """
    known = set(map(str, saved))
    kept = np.array([str(label) in known for label in classes])
    return kept if kept[weighted].all() else np.ones(len(classes), bool)


def scales_penalty(header: Mapping[str, Any]) -> bool:
    """Whether the job's LogDet follows the targets' variance. In those releases it did not."""
    return header.get("penalty_units", False)


def counts_rounding(layout: Mapping[str, Any]) -> bool:
    """Whether the gaps in a checkpoint include the rounding. If not, they are measured again."""
    return layout.get("rounding_counted", False)
