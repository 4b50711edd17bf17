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
from typing import IO, Any, NamedTuple

from oocmkl.data.datafile import option
from oocmkl.data.parts import FilePart
from oocmkl.data.read_context import ReadContext
from oocmkl.runtime.budget import READER_DIVISOR

DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# How much of a file its form is worked out from. More is surer, and slower to start.
HEAD_LINES, HEAD_CHARACTERS = 2000, 2**18
FEWEST_HEAD_LINES = 3
# A row is parsed whole, at up to this many bytes of memory for each character.
ROW_COST = 40
LINES_BETWEEN_CHECKS = 1000
_NAME_ENCODING = f"Name its encoding, such as cp1252 or utf-16, with {option('encoding')}."


class NoRows(ValueError):
    """A file is empty but for a header. Among the parts of a table, that is no fault."""


class Quoting(NamedTuple):
    mark: str
    is_open: Callable[[str], bool]  # whether a text ends inside a quoted cell


@contextmanager
def open_bytes(file: FilePart) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed."""
    with file.location.open("rb") as raw:
        start = raw.peek(10)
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
def open_text(file: FilePart, cure: str = _NAME_ENCODING) -> Iterator[IO[str]]:
    """The file's text, with every kind of line end read as a newline.

    `cure` says what to do about a file in another encoding.
    """
    encoding = "utf-8-sig" if codecs.lookup(file.encoding).name == "utf-8" else file.encoding
    with open_bytes(file) as stream, io.TextIOWrapper(stream, encoding) as text:
        try:
            yield text
        except UnicodeError as error:
            raise ValueError(f"{file.path} is not {file.encoding} text ({error}). {cure}") from None


def lines(file: FilePart, context: ReadContext) -> Iterator[str]:
    with open_text(file) as text:
        while line := _line(text, file, context):
            yield line


def has_text(file: FilePart, context: ReadContext) -> bool:
    return any(not line.isspace() for line in lines(file, context))


def head(file: FilePart, context: ReadContext) -> list[str]:
    """The first lines of a file, from which its format and dialect are worked out."""
    first: list[str] = []
    size = filled = 0
    for line in lines(file, context):
        first.append(line)
        size += len(line)
        filled += not line.isspace()
        is_enough = filled >= FEWEST_HEAD_LINES and (
            size >= HEAD_CHARACTERS or filled >= HEAD_LINES
        )
        if is_enough or len(first) > HEAD_CHARACTERS:
            break
    if not filled:
        raise NoRows(f"{file.path} is empty: it has no rows.")
    return first


def pieces(
    file: FilePart, context: ReadContext, skip: int, size: int, quoting: Quoting | None = None
) -> Iterator[tuple[str, int]]:
    """Whole rows after `skip` lines, about `size` characters at a time, with their first line."""
    with open_text(file) as text:
        for done in range(0, skip, LINES_BETWEEN_CHECKS):
            context.check()
            for _ in islice(text, min(LINES_BETWEEN_CHECKS, skip - done)):
                pass
        line = skip + 1
        while piece := text.read(size) + _line(text, file, context):
            if quoting is not None and quoting.is_open(piece):
                piece += _rest_of_quotes(text, quoting, file, context)
            if not piece.endswith("\n"):
                piece += "\n"
            yield piece, line
            line += piece.count("\n")


def _rest_of_quotes(text: IO[str], quoting: Quoting, file: FilePart, context: ReadContext) -> str:
    """The lines that finish a quoted cell. One that never ends is left for the parser to name."""
    rest: list[str] = []
    size = 0
    while size < context.piece_size and (line := _line(text, file, context)):
        rest.append(line)
        size += len(line)
        if not quoting.is_open(quoting.mark + line):
            break
    return "".join(rest)


def _line(text: IO[str], file: FilePart, context: ReadContext) -> str:
    longest = max(context.memory // ROW_COST, HEAD_CHARACTERS)
    line = text.readline(longest + 1)
    if len(line) > longest:
        raise ValueError(
            f"{file.path} has a line of more than {longest:,} characters. Reading it needs a "
            f"memory budget of {READER_DIVISOR * ROW_COST} bytes for each character."
        )
    return line
