"""The model file (docs/internals/formats.md)."""

from typing import Any

from oocmkl.model.base import Model
from oocmkl.model.binned.model import BinnedModel
from oocmkl.model.centers import CenterModel
from oocmkl.model.contents import Arrays, Header, shared_fields_in
from oocmkl.model.kernel_model import KernelModel
from oocmkl.model.pairs import PairModel
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive

# The newest version that can be read. A model is written in the oldest that can hold it.
KIND, VERSION = "model", 3

# A file holds the first of these kinds whose `marker` is among its arrays.
KINDS: tuple[type[Model], ...] = (BinnedModel, PairModel, CenterModel, KernelModel)


def write_model(path: Any, model: Model, parameters: Header) -> None:
    """Write a model, with the parameters of its estimator."""
    header, arrays = model.contents()
    version = model.file_version(parameters)
    write_archive(path, KIND, version, header | {"parameters": parameters}, arrays)


def read_model(path: Any, user_kernels: Any) -> tuple[Model, Header]:
    """The model, and its estimator's parameters. `user_kernels` are those that no file can hold."""
    archive = read_archive(path, KIND, VERSION)
    header, arrays = archive.header, archive.arrays
    if not _is_consistent(header, arrays):
        raise DamagedFile(f"{path} is damaged: its parts do not fit together. Save it again.")
    kind = _kind_of(arrays)
    specs = kind.specs_in(header, arrays, user_kernels)
    return kind.from_contents(header, arrays, specs), header["parameters"]


def model_in(version: int, header: Header, arrays: Arrays, specs: list[Any]) -> Model:
    """The model in a pickle. A pickle can run any code, so its parts are trusted."""
    if version > VERSION:
        raise ValueError(
            f"This pickle has model version {version}, and this oocmkl reads up to version "
            f"{VERSION}. Upgrade oocmkl."
        )
    return _kind_of(arrays).from_contents(header, arrays, specs)


def _kind_of(arrays: Arrays) -> type[Model]:
    return next(kind for kind in KINDS if kind.marker in arrays)


def _is_consistent(header: Header, arrays: Arrays) -> bool:
    """Checksums pass what another program wrote wrongly, and compiled code checks no bounds."""
    try:
        history = shared_fields_in(header, arrays)["outcome"].history
        return history.shape[1:] == (4,) and _kind_of(arrays).is_consistent(header, arrays)
    except (KeyError, IndexError, StopIteration, TypeError, ValueError):
        return False
