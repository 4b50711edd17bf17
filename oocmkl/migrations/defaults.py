"""A stopped job keeps the defaults that it began with, so that the same call resumes it."""

from pathlib import Path
from typing import Any

from oocmkl.storage.checkpoint import JOB_FOLDER, LATEST, PREVIOUS, store_folder

# The empty store that marks a job with today's defaults, and those that show any job to have begun.
DEFAULTS_FOLDER, JOB_STORES = "defaults-2", ("chosen-kernels", "search")

# By parameter: today's default, and the value that does what the default of 0.1 and 0.2 did.
_RELEASED = {"scale": ("auto", "standard"), "normalize": ("evidence", "variance")}


def began_without(workdir: Any, marker: str) -> bool:
    """Whether the workdir holds a job that lacks the store `marker`."""
    if workdir is None or store_folder(workdir, marker).exists():
        return False
    checkpoints = [Path(workdir, JOB_FOLDER, name) for name in (LATEST, PREVIOUS)]
    stores = [store_folder(workdir, name) for name in JOB_STORES]
    return any(path.exists() for path in checkpoints + stores)


def changes_for_job(arguments: dict[str, Any]) -> dict[str, Any]:
    """What to change in a fit's settings if its workdir holds a job of release 0.1 or 0.2."""
    if not began_without(arguments["workdir"], DEFAULTS_FOLDER):
        return {}
    changes = {name: old for name, (new, old) in _RELEASED.items() if arguments[name] == new}
    return changes | {"released_job": True}
