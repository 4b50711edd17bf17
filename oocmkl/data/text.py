"""Files, compressed or not, as pieces of text that end on a line."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from oocmkl.data.datafile import DataFile, option
from oocmkl.data.job import Job
from oocmkl.runtime.budget import READER_DIVISOR

DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# How much of a file its form is worked out from. More is surer, and slower to start.
HEAD_LINES, HEAD_CHARACTERS = 2000, 2**18
FEWEST_HEAD_LINES = 3
# A row is parsed whole, at up to this many bytes of memory for each character.
ROW_COST = 40
LINES_BETWEEN_CHECKS = 1000


@contextmanager
def open_bytes(file: DataFile) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed."""
    with Path(file.path).open("rb") as raw:
        start = raw.peek(8)
        for magic, decompress in DECOMPRESSORS.items():
            if re.match(magic, start):
                with decompress(raw) as stream:
                    try:
                        yield stream
                    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
                        if getattr(error, "errno", None):  # the system's fault, not the file's
                            raise
                        raise ValueError(
                            f"{file.path} is damaged or cut short ({error}). Copy it again."
                        ) from None
                return
        yield raw


@contextmanager
def open_text(file: DataFile) -> Iterator[IO[str]]:
    """The file's text, with every kind of line end read as a newline."""
    encoding = "utf-8-sig" if codecs.lookup(file.encoding).name == "utf-8" else file.encoding
    with open_bytes(file) as stream, io.TextIOWrapper(stream, encoding) as text:
        try:
            yield text
        except UnicodeError as error:
            raise ValueError(
                f"{file.path} is not {file.encoding} text ({error}). Name its encoding, such as "
                f"cp1252 or utf-16, with {option('encoding')}."
            ) from None


def head(file: DataFile, job: Job) -> list[str]:
    """The first lines."""
    lines: list[str] = []
    size = filled = 0
    with open_text(file) as text:
        while filled < FEWEST_HEAD_LINES or (size < HEAD_CHARACTERS and filled < HEAD_LINES):
            line = _line(text, file, job)
            if not line or len(lines) > HEAD_CHARACTERS:
                break
            lines.append(line)
            size += len(line)
            filled += not line.isspace()
    if not filled:
        raise ValueError(f"{file.path} is empty: it has no rows.")
    return lines


def pieces(
    file: DataFile, job: Job, skip: int, inside_quotes: Callable[[str], bool] | None = None
) -> Iterator[tuple[str, int]]:
    """Whole rows of text after the first `skip` lines, each with the number of its first line."""
    with open_text(file) as text:
        for done in range(0, skip, LINES_BETWEEN_CHECKS):
            job.check()
            for _ in islice(text, min(LINES_BETWEEN_CHECKS, skip - done)):
                pass
        line = skip + 1
        while piece := text.read(job.piece_size) + _line(text, file, job):
            if inside_quotes is not None and inside_quotes(piece):
                piece += _rest_of_quotes(text, inside_quotes, file, job)
            if not piece.endswith("\n"):
                piece += "\n"
            yield piece, line
            line += piece.count("\n")


def _rest_of_quotes(
    text: IO[str], inside_quotes: Callable[[str], bool], file: DataFile, job: Job
) -> str:
    """The lines that finish a quoted cell. One that never ends is left for the parser to name."""
    lines: list[str] = []
    size = 0
    while size < job.piece_size and (line := _line(text, file, job)):
        lines.append(line)
        size += len(line)
        if not inside_quotes('"' + line):
            break
    return "".join(lines)


def _line(text: IO[str], file: DataFile, job: Job) -> str:
    longest = max(job.memory // ROW_COST, HEAD_CHARACTERS)
    line = text.readline(longest + 1)
    if len(line) > longest:
        raise ValueError(
            f"{file.path} has a line of more than {longest:,} characters. Reading it needs a "
            f"memory budget of {READER_DIVISOR * ROW_COST} bytes for each character."
        )
    return line
