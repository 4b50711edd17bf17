"""What the checkpoints and kernel stores of releases 0.1 and 0.2 need."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np


def released_fingerprint(instance: Any, ignored_bases: Set[type]) -> str:
    """The fingerprint that those releases gave a user's object. It must not change."""
    import joblib

    *kinds, _base = (kind for kind in type(instance).__mro__ if kind not in ignored_bases)
    members = (member for kind in kinds for member in vars(kind).values())
    codes = [member.__code__ for member in members if hasattr(member, "__code__")]
    code_facts = [
        (code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, int | float)])
        for code in codes
    ]
    return str(joblib.hash((type(instance).__qualname__, vars(instance), code_facts)))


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
