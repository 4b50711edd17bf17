"""Cutting a range into pieces."""

from collections.abc import Iterator


def spans(count: int, size: int) -> Iterator[slice]:
    """Slices of `size` that cover `range(count)` in order. The last may be shorter."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
