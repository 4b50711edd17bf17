import json
from contextlib import chdir
from zipfile import ZipFile

import pytest

from tests.released.cases import ARCHIVE


@pytest.fixture(scope="package")
def unpacked(tmp_path_factory):
    with ZipFile(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"))
    return folder


@pytest.fixture
def released(unpacked):
    """What the release found. The test runs among its files, and no two tests change the same."""
    with chdir(unpacked):
        yield json.loads((unpacked / "expected.json").read_text())
