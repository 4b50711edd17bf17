"""Short texts by which a job or a store knows its inputs again."""

import json
from typing import Any

import numpy as np
import xxhash

from oocmkl.kernels import column_maps
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.external import FromFunction, FromMatrix
from oocmkl.kernels.specs import Kernel
from oocmkl.regularizers import Regularizer

# What our base classes inherit is no part of a user's code, so they are free to change it.
_ABOVE_THE_BASES = {*Kernel.__mro__[1:], *Regularizer.__mro__[1:]}


def digest(*parts: Any) -> str:
    """Of arrays, and of anything that JSON holds."""
    total = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(len(part).to_bytes(8))
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part).encode())
    return total.hexdigest()


def of_bank(bank: Bank) -> str:
    """Of the base kernels, the user's own matrices and classes included.

    Stores and checkpoints hold the result, so the parts and their order are fixed. A new field of
    `Bank` joins at the end, and only when it is used.
    """
    families = bank.metric, bank.start, bank.stop, bank.gain, bank.offset, bank.features
    externals = [_of_external(source) for source in bank.externals.values()]
    maps = column_maps.to_arrays(bank.maps).values()
    flags = [sorted(bank.flags.items())] if bank.flags else []
    return digest(*families, bank.kernel_start, bank.parameter, externals, *maps, *flags)


def _of_external(source: Any) -> str:
    if isinstance(source, FromMatrix):
        return source.matrix.fingerprint()
    assert isinstance(source, FromFunction)
    return of_object(source.kernel)


def of_object(instance: Any) -> str:
    """Of a user's object: its state, and the code of its class."""
    import joblib

    *own, _base = (kind for kind in type(instance).__mro__ if kind not in _ABOVE_THE_BASES)
    members = (member for kind in own for member in vars(kind).values())
    codes = [member.__code__ for member in members if hasattr(member, "__code__")]
    code_facts = [
        (code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, int | float)])
        for code in codes
    ]
    try:
        return str(joblib.hash((type(instance).__qualname__, vars(instance), code_facts)))
    except Exception as error:
        raise ValueError(
            f"A workdir or a store must recognize {type(instance).__name__} again, so its "
            f"attributes must be picklable: {error}"
        ) from error
