"""A digest under which work is stored, with the one that earlier releases stored it under."""

from typing import Any


class Fingerprint(str):
    """Up to release 0.2 less of a user's class was hashed, which gave the digest `released`.

    Work that is found under that digest is accepted, and is then stored under this one.
    """

    released: str

    @classmethod
    def of(cls, current: str, released: str) -> "Fingerprint":
        fingerprint = cls(current)
        fingerprint.released = released
        return fingerprint


def as_released(value: Any) -> Any:
    """The value as releases up to 0.2 had it. Fingerprints are found in lists and tuples too."""
    if isinstance(value, list | tuple):
        return [as_released(item) for item in value]
    return value.released if isinstance(value, Fingerprint) else value
