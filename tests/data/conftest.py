from dataclasses import dataclass

import numpy as np
import pytest

from oocmkl.data import DataFile, open_prediction, open_training
from oocmkl.data.read_context import ReadContext


@dataclass
class Opened:
    """A data set read whole, with what was reported on the way."""

    X: np.ndarray
    labels: list | None
    dataset: object
    schema: object
    notes: list[str]


class Desk:
    """Writes files into a temporary folder, and opens data as the estimators do."""

    def __init__(self, folder):
        self.folder = folder
        self.scratch = folder / "scratch"

    def file(self, content, name="data.csv", **options):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return DataFile(path, **options)

    def train(self, X, labelled=True, **resources):
        return self._open(open_training, X, labelled=labelled, **resources)

    def predict(self, X, trained, labelled=False, **resources):
        return self._open(open_prediction, X, trained.schema, labelled=labelled, **resources)

    def _open(self, function, *arguments, **keywords):
        notes = []
        resources = {
            "memory": 2**26,
            "threads": 2,
            "folder": lambda: self.scratch,
            "check": lambda: None,
            "report": notes.append,
        }
        resources |= {name: keywords.pop(name) for name in resources.keys() & keywords}
        dataset = function(*arguments, context=ReadContext(**resources), **keywords)
        dataset.report_encoding()
        source = dataset.source
        block = source.read(0, source.shape[0])
        assert block.shape == source.shape == (block.shape[0], dataset.schema.n_features)
        labels = None if dataset.labels is None else dataset.labels.tolist()
        X = block.toarray() if source.sparse else block
        return Opened(X, labels, dataset, dataset.schema, notes)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
