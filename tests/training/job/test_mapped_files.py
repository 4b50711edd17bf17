"""Windows can neither rename nor remove a file that is mapped, so no fit may ask it to."""

import os
from pathlib import Path

import numpy as np
import pytest

from oocmkl.storage import archive
from oocmkl.training.centers.plan import CenterPlan
from tests.plain import MKLClassifier

MAPS = Path("/proc/self/maps")
pytestmark = [
    pytest.mark.skipif(not MAPS.exists(), reason="Only Linux lists its maps there."),
    pytest.mark.filterwarnings("ignore:Training stopped early"),
]
KINDS = {
    "exact": {},
    "pairs": {"multi_class": "ovo"},
    "joint pairs": {"multi_class": "ovo", "shared_weights": True},
    "centres": {"n_centers": 30},
    "product on centres": {"n_centers": 30, "combine": "product"},
}


@pytest.fixture
def offences(monkeypatch):
    """The files that were mapped when they were renamed, replaced or removed."""
    paths = []

    def watch(name):
        function = getattr(os, name)

        def watched(*targets, **options):
            folder = Path(f"/proc/self/fd/{fd}" if (fd := options.get("dir_fd")) else ".")
            mapped = MAPS.read_text()
            whole = ((folder / target).resolve() for target in targets)
            paths.extend(path for path in whole if f" {path}\n" in mapped)
            return function(*targets, **options)

        monkeypatch.setattr(os, name, watched)

    for name in "replace", "rename", "unlink", "remove":
        watch(name)
    monkeypatch.setattr(archive, "MAP_ABOVE_BYTES", 0)
    monkeypatch.setattr(CenterPlan, "sample_memory", 4096)  # The sample goes to disk.
    return paths


@pytest.mark.parametrize("kind", KINDS)
def test_no_mapped_file_is_renamed_or_removed(kind, offences, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    model = MKLClassifier(n_jobs=1, random_state=0, **KINDS[kind]).fit(X, y)
    model.set_params(workdir=tmp_path)
    for seconds, tol in (0, 1e-2), (0, 1e-2), (None, 1e-2), (None, 1e-6), (None, 1e-6):
        model.set_params(max_time=seconds, tol=tol).fit(X, y)
    assert model.stop_reason_ == "converged" and not offences
