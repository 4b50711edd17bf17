"""Short texts by which a job or a store knows its inputs again."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from oocmkl.kernels import column_maps
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.external import FromFunction, FromMatrix
from oocmkl.kernels.spec_json import to_json
from oocmkl.kernels.specs import Kernel
from oocmkl.migrations.jobs import released_fingerprint
from oocmkl.regularizers import Regularizer
from oocmkl.storage.fingerprint import Fingerprint, as_released
from oocmkl.training.job import user_code

# What our base classes inherit is no part of a user's code, so they are free to change it.
_ABOVE_THE_BASES = {*Kernel.__mro__[1:], *Regularizer.__mro__[1:]}


def digest(*parts: Any) -> str:
    """A digest of arrays and JSON values. It is a `Fingerprint` if a part has one."""
    if _has_fingerprint(parts):
        return Fingerprint.of(_digest(parts), _digest(as_released(parts)))
    return _digest(parts)


def _has_fingerprint(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_fingerprint, value))
    return isinstance(value, Fingerprint)


def _digest(parts: Iterable[Any]) -> str:
    total = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(len(part).to_bytes(8))
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part).encode())
    return total.hexdigest()


def of_bank(bank: Bank) -> str:
    """The fingerprint of the base kernels, the user's own matrices and classes included.

    Stores and checkpoints hold the result, so the parts and their order are fixed. A new field of
    `Bank` joins at the end, and only when it is used.
    """
    families = bank.metric, bank.start, bank.stop, bank.gain, bank.offset, bank.features
    externals = [_of_external(source) for source in bank.externals.values()]
    maps = column_maps.to_arrays(bank.maps).values()
    flags = [sorted(bank.flags.items())] if bank.flags else []
    return digest(*families, bank.kernel_start, bank.parameter, externals, *maps, *flags)


def of_catalogue(catalogue: Catalogue) -> str:
    """The fingerprint of the kernels as the user gave them."""
    return digest([to_json(spec) for spec in catalogue.specs], of_bank(catalogue.bank))


def _of_external(source: Any) -> str:
    if isinstance(source, FromMatrix):
        return source.matrix.fingerprint()
    assert isinstance(source, FromFunction)
    return of_object(source.kernel)


def of_object(instance: Any) -> str:
    """The fingerprint of a user's object: its state, and the code that it runs."""
    current = user_code.digest_of(instance)
    try:
        return Fingerprint.of(current, released_fingerprint(instance, _ABOVE_THE_BASES))
    except Exception:  # It holds a lambda or the like, so those releases stored nothing for it.
        return current
