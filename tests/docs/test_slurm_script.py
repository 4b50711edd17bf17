"""The manual's Slurm script, as printed, with stand-ins for Slurm's commands."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from oocmkl.storage.checkpoint import load_checkpoint, read_status

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")

MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "large-jobs.md"

# The real program, whose first step says that it has begun and then waits for SIGTERM.
WAITING_TRAINER = """
import time
from oocmkl.cli import main
from oocmkl.context import Context
from oocmkl.solvers.spg.loop import Spg

contexts, defer = [], Context.defer_signals
Context.defer_signals = lambda self: contexts.append(self) or defer(self)

def step(self):
    print("training", flush=True)
    while True:
        contexts[-1].check()
        time.sleep(0.01)

Spg.step = step
main()
"""


@pytest.fixture
def submit(tmp_path):
    script = re.search(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    (tmp_path / "job.sh").write_text(script[1])
    jobs = []

    def start(oocmkl):
        for name, body in ("oocmkl", oocmkl), ("scontrol", 'echo "$@" > scontrol.log'):
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
        how = {"stdout": subprocess.PIPE, "start_new_session": True}
        jobs.append(subprocess.Popen(["bash", "job.sh"], cwd=tmp_path, env=env, **how))
        return jobs[-1]

    yield start
    for job in jobs:
        with job, suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)


@pytest.mark.parametrize("code", [0, 1, 75])
def test_only_a_job_that_can_resume_is_queued_again(submit, tmp_path, code):
    assert submit(f"exit {code}").wait() == code
    calls = [log.read_text() for log in tmp_path.glob("scontrol.log")]
    assert calls == ["requeue 7\n"] * (code == 75)


@pytest.mark.parametrize("receivers", ["all processes", "the shell"])
def test_the_shell_outlasts_the_checkpoint_after_sigterm(submit, tmp_path, receivers):
    X = np.random.default_rng(0).normal(size=(60, 3))
    np.savetxt(tmp_path / "data.csv.gz", np.c_[X, X[:, 0] > 0], "%g", ",")
    (tmp_path / "trainer.py").write_text(WAITING_TRAINER)
    job = submit(f'exec "{sys.executable}" trainer.py "$@"')
    assert job.stdout.readline() == b"training\n"
    (os.kill if receivers == "the shell" else os.killpg)(job.pid, signal.SIGTERM)
    assert job.wait(120) == 75
    status = read_status(tmp_path / "run")
    assert (status["state"], status["running"]) == ("interrupted", False)
    assert load_checkpoint(tmp_path / "run") is not None
    assert not (tmp_path / "scontrol.log").exists()
