"""Phrases for errors and remarks."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any

# Passes a remark on how data was read to the user.
Report = Callable[[str], None]


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the names nearest to a wrong one."""
    near = difflib.get_close_matches(name, known)
    return f"Did you mean {listing(near)}?" if near else f"The names are {listing(known)}."


def listing(items: Sequence[Any], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


class Deferred:
    """Remarks and errors that hold only if the rows are used in a certain form."""

    def __init__(self, report: Report = lambda remark: None) -> None:
        self._report = report
        self._remarks: list[str] = []
        self._errors: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process has the errors. The remarks are this process's to make."""
        return Deferred, (), {"_errors": self._errors}

    def report(self, remark: str) -> None:
        self._remarks.append(remark)

    def refuse(self, message: str) -> None:
        self._errors.append(message)

    def deliver(self) -> None:
        """Raise the first error, or else make the remarks that have not been made."""
        if self._errors:
            raise ValueError(self._errors[0])
        remarks, self._remarks = self._remarks, []
        for remark in remarks:
            self._report(remark)
