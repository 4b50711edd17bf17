"""A solver's state as the named arrays of a checkpoint, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Codec:
    """How one dataclass is stored. A Python name may change; a stored name or number may not."""

    names: dict[str, str]  # from each field to its stored name
    numbers: dict[str, dict[Enum, int]] = field(default_factory=dict)  # for fields that are enums

    @classmethod
    def plain(cls, *fields: str) -> "Codec":
        """For fields that are stored under their own names."""
        return cls({name: name for name in fields})

    def pack(self, state: object, prefix: str) -> dict[str, np.ndarray]:
        values = {name: getattr(state, name) for name in self.names}
        values |= {name: numbers[values[name]] for name, numbers in self.numbers.items()}
        return {prefix + self.names[name]: np.asarray(value) for name, value in values.items()}

    def unpack(self, arrays: Arrays, prefix: str, copy: bool = True) -> dict[str, Any]:
        """The dataclass's keywords. A field that an earlier release did not write is left out."""
        fields: dict[str, Any] = {}
        for name, stored in self.names.items():
            if (saved := arrays.get(prefix + stored)) is None:
                continue
            if name in self.numbers:
                fields[name] = {n: member for member, n in self.numbers[name].items()}[saved.item()]
            else:
                fields[name] = (np.array(saved) if copy else saved) if saved.ndim else saved.item()
        return fields

    def restore(self, state: object, arrays: Arrays, prefix: str) -> None:
        """Unpack into `state`: in place where the shapes allow, since its arrays may be on disk."""
        for name, saved in self.unpack(arrays, prefix, copy=False).items():
            if not isinstance(saved, np.ndarray):
                setattr(state, name, saved)
            elif getattr(state, name).shape == saved.shape:
                getattr(state, name)[...] = saved
            else:
                setattr(state, name, np.array(saved))
