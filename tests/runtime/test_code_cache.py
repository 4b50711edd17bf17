"""A cache of compiled code that is damaged or cannot be written costs only time."""

import errno
import os

import numba
import pytest

from oocmkl.runtime.compiled import announcing_compilation, compiled


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Calls a compiled function as a new process would, and says whether the cache served."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def call():
        @compiled
        def triple(x):
            return 3 * x

        assert triple(14) == 42
        return bool(triple.stats.cache_hits)

    return call


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
    ],
)
def test_a_damaged_file_is_compiled_again_and_mended(start, tmp_path, kind, damage):
    assert [start(), start()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{kind}")
    path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [False, True]


def test_a_cache_that_cannot_be_written_is_done_without(start, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", full)
    assert [start(), start()] == [False, False]


def test_only_a_run_that_compiles_says_that_it_waits(start):
    said = []
    for _ in range(2):
        with announcing_compilation(said.append):
            start()
        assert len(said) == 1 and "compiler" in said[0]
