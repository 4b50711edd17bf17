import json
from contextlib import chdir
from functools import cache
from zipfile import ZipFile

import pytest

from tests.released import cases, cases_0_2


@pytest.fixture(scope="package")
def unpack(tmp_path_factory):
    @cache
    def folder_of(path):
        with ZipFile(path) as archive:
            archive.extractall(folder := tmp_path_factory.mktemp("released"))
        return folder

    return folder_of


def among(folder):
    """What a release found. The test runs among its files, and no two tests change the same."""
    with chdir(folder):
        yield json.loads((folder / "expected.json").read_text())


@pytest.fixture
def released(unpack):
    yield from among(unpack(cases.ARCHIVE))


@pytest.fixture
def released_0_2(unpack):
    yield from among(unpack(cases_0_2.ARCHIVE))
