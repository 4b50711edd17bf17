"""Cutting a range into pieces."""

from collections.abc import Iterator


def spans(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
