"""A kernel model whose vectors lie in consecutive runs, one for each kernel or class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oocmkl.model.contents import Arrays, Header
from oocmkl.model.kernel_model import KernelModel


@dataclass(frozen=True, kw_only=True)
class SegmentedModel(KernelModel):
    """A file holds `starts` under the kind's `marker`."""

    starts: np.ndarray  # Run k has the vectors starts[k]:starts[k + 1].

    def _contents(self) -> tuple[Header, dict[str, Any]]:
        header, arrays = super()._contents()
        return header, arrays | {self.marker: self.starts}

    @classmethod
    def _fields_in(cls, header: Header, arrays: Arrays, specs: list[Any]) -> dict[str, Any]:
        return super()._fields_in(header, arrays, specs) | {"starts": np.array(arrays[cls.marker])}
