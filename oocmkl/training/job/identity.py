"""What a checkpoint says of its job, so that no other job resumes from it."""

import json
from collections.abc import Sequence
from typing import Any

from oocmkl.storage.fingerprint import as_released
from oocmkl.training.job import fingerprints
from oocmkl.training.settings import Settings

# The keys are a format (docs/internals/formats.md), and are shown to the user.
DIGESTS = ("the data", "the labels", "the row weights", "the kernels")


def identity_of(digests: Sequence[str], settings: Settings) -> dict[str, Any]:
    parameters = json.loads(json.dumps(settings.to_json()))
    del parameters["tol"], parameters["init"]
    if parameters["regularizer"] and parameters["regularizer"][1] is None:
        parameters["regularizer"] = fingerprints.of_object(settings.regularizer)
    return dict(zip(DIGESTS, digests, strict=True)) | parameters


def refuse_changes(before: dict[str, Any], now: dict[str, Any], settings: Settings) -> None:
    """Raise if two identities differ. Some parameters are absent while they have their default."""
    absent = object()
    accepted = {key: (value, as_released(value)) for key, value in now.items()}
    if changed := [k for k in before | now if before.get(k, absent) not in accepted.get(k, ())]:
        raise ValueError(
            f"The job in {settings.workdir} cannot resume, because this changed: "
            f"{', '.join(changed)}. Its work is untouched. Repeat the original call, or choose "
            "another workdir."
        )
