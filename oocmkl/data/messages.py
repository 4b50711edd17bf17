"""Phrases for errors and remarks."""

import difflib
from collections.abc import Callable, Collection, Iterable, Sequence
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
        self._made: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process has the errors. The remarks are this process's to make."""
        return Deferred, (), {"_errors": self._errors}

    def report(self, remark: str) -> None:
        self._remarks.append(remark)

    def refuse(self, message: str) -> None:
        self._errors.append(message)

    def revised(self, withdrawn: Collection[str], added: Iterable[str]) -> "Deferred":
        """A copy for another form of the same rows. A remark that either makes is made once."""
        revised = Deferred(self._report)
        remarks = dict.fromkeys([*(r for r in self._remarks if r not in withdrawn), *added])
        revised._remarks, revised._made = list(remarks), self._made
        revised._errors = [error for error in self._errors if error not in withdrawn]
        return revised

    def deliver(self) -> None:
        """Raise the first error, or else make the remarks that have not been made."""
        if self._errors:
            raise ValueError(self._errors[0])
        remarks, self._remarks = self._remarks, []
        for remark in [remark for remark in remarks if remark not in self._made]:
            self._made.add(remark)
            self._report(remark)
