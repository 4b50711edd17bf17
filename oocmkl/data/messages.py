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
