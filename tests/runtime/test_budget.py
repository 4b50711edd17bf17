import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oocmkl.runtime import budget, machine
from oocmkl.runtime.budget import Resources, available_memory, claim, format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MiB", 2**29), ("2GB", 2 * 10**9), (" 1.5 gib", 3 * 2**29), ("4G", 4e9), ("70", 70)],
)
def test_sizes_are_parsed(text, size):
    assert parse_size(text) == parse_size(size) == size


@pytest.mark.parametrize("bad", ["", "lots", "-1GB", "1,5GB", "2iB", -1, True, float("nan"), [1]])
def test_bad_sizes_are_named(bad):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(bad)


@settings(derandomize=True)
@given(st.integers(0, 2**62))
def test_a_formatted_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.051)


V1 = "memory/", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", str(2**63 - 4096)
V2 = "", "memory.max", "memory.current", "", "max"


@pytest.mark.parametrize(("line", "names"), [("4:memory:/job/step", V1), ("0::/job/step", V2)])
@pytest.mark.parametrize("limited", ["job/step", "job", "."])
def test_a_cgroup_or_its_ancestor_limits_memory(tmp_path, monkeypatch, line, names, limited):
    root, limit, usage, prefix, unlimited = names
    for group in "job/step", "job", ".":
        folder = tmp_path / (root + group)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / limit).write_text("9000\n" if group == limited else unlimited)
        (folder / usage).write_text("8000\n")
        stat = f"anon 5\n{prefix}active_file 200\n{prefix}inactive_file 30\n"
        (folder / "memory.stat").write_text(stat)
    (tmp_path / "membership").write_text(f"3:cpu:/other\n{line}\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    assert available_memory() == 9000 - 8000 + 230


def output_of(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout


@pytest.mark.skipif(not psutil.LINUX, reason="needs resource limits")
@pytest.mark.parametrize(("limit", "counter"), [("DATA", "data"), ("AS", "vms")])
def test_resource_limits_count(limit, counter):
    script = f"""
import psutil
from oocmkl.runtime.budget import available_memory
process = psutil.Process()
process.rlimit(psutil.RLIMIT_{limit}, (process.memory_info().{counter} + 50_000_000,) * 2)
print(available_memory())
"""
    assert 40_000_000 < int(output_of(script)) < 55_000_000


@pytest.fixture
def known_machine(monkeypatch):
    monkeypatch.setattr(budget, "available_memory", lambda: 8000)
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)


def claimed(memory=None, n_jobs=None):
    with claim(memory, n_jobs) as resources:
        return resources


def test_given_values_stand_and_defaults_follow_the_machine(known_machine):
    assert claimed() == Resources(4000, 8)
    assert claimed("1MB", 20) == Resources(10**6, 20)
    assert [claimed(n_jobs=n).threads for n in (-1, -2, -99)] == [8, 7, 1]
    for bad in 0, 1.5, "2", True:
        with pytest.raises(ValueError, match="n_jobs"):
            claimed(n_jobs=bad)


def test_claims_on_other_threads_share_and_nested_ones_do_not(known_machine):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt), claim(None, None) as first:
            assert claimed() == first
            assert pool.submit(claimed).result() == Resources(2000, 4)
            raise KeyboardInterrupt
        assert pool.submit(claimed).result() == first


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_share_the_machine(backend):
    script = f"""
import joblib
def share():
    from oocmkl.runtime import budget
    from oocmkl.runtime import machine
    budget.available_memory, machine.usable_cores = lambda: 6000, lambda: 6
    with budget.claim(None, None) as resources:
        return resources.memory, resources.threads
print(set(joblib.Parallel(3, backend={backend!r})(joblib.delayed(share)() for _ in range(6))))
"""
    assert output_of(script).strip() == b"{(1000, 2)}"


@pytest.mark.parametrize("flags", [[], ["-B"], ["-X", "utf8", "-W", "ignore"]])
@pytest.mark.parametrize("size", [1, 2])
def test_the_resource_tracker_is_no_worker_under_any_flags(flags, size):
    program = (
        "import multiprocessing\n"
        "from oocmkl.runtime.machine import worker_processes\n"
        f"with multiprocessing.get_context('spawn').Pool({size}) as pool:\n"
        "    print(pool.apply(worker_processes))"
    )
    done = subprocess.run([sys.executable, *flags, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == [str(size)], done.stderr
