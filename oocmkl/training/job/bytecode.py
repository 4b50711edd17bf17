"""What a Python function does and refers to, read from its bytecode, since source may be absent."""

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

# These follow the layout of lines and the number of constants.
_PADDING = {"NOP", "EXTENDED_ARG"}

_NAMED_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR"}
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def behaviour(code: CodeType) -> list[Any]:
    """The arguments, instructions and exception handlers, without positions or the docstring."""
    steps = _instructions(code)
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel:
            return bisect_left(offsets, step.argval)
        return code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval

    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    return [list(inspect.getargs(code)), [(s.opname, operand(s)) for s in steps], handlers]


def names(code: CodeType) -> set[str]:
    """Every global, attribute and imported name in the code."""
    return {name for part in _with_nested(code) for name in part.co_names}


def global_names(code: CodeType) -> set[str]:
    steps = (step for part in _with_nested(code) for step in _instructions(part))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def imported_modules(code: CodeType) -> Iterator[str]:
    """The modules of the code's own import statements. A relative name has its leading dots."""
    for steps in map(_instructions, _with_nested(code)):
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                yield "." * level.argval + step.argval


def written_names(code: CodeType) -> Iterator[str]:
    """The globals, closure variables and class attributes that the code assigns or adds to."""
    for part in _with_nested(code):
        steps = _instructions(part)
        # An expression such as `a.b[c]` starts where its container `a.b` does.
        last_load: dict[Any, dis.Instruction] = {}
        for before, step in pairwise(steps):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS:
                if before.opname in _NAMED_LOADS:
                    yield before.argval
            elif step.opname == "STORE_GLOBAL" or (
                step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            ):
                yield step.argval
            elif step.opname == "STORE_SUBSCR" and start in last_load:
                yield last_load[start].argval
            elif step.opname == "STORE_ATTR" and start in last_load:  # Not of a local, as `self`.
                yield step.argval
            elif step.opname in _NAMED_LOADS and step.argval != "self":
                last_load[start] = step
