"""How a command meets the system: signals, messages on standard error, and exit codes."""

import atexit
import gc
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from oocmkl.storage.faults import explain

CAN_RESUME, INTERRUPTED = 75, 130

STOP_SIGNALS = ("SIGINT", "SIGTERM")


class Stopped(click.ClickException):
    """The work ended before it was done."""

    def __init__(self, resumable: bool) -> None:
        super().__init__("Stopped early." + " The same command goes on from here." * resumable)
        self.exit_code = CAN_RESUME if resumable else INTERRUPTED  # type: ignore[misc]

    def show(self, file: Any = None) -> None:
        note(self.message)


def printable(value: Any) -> str:
    """Text on one line, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def note(message: str) -> None:
    """Print a remark on standard error."""
    click.echo(printable(message), err=True)


@contextmanager
def handling(names: tuple[str, ...], handler: Callable[..., Any]) -> Iterator[None]:
    """Handle those of the signals that this system has, unless the caller chose to ignore them."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name) and on_main_thread]
    heeded = [n for n in numbers if signal.getsignal(n) not in (None, signal.SIG_IGN)]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Collect the signals that a fit passes on after it has stopped, so that it can return."""
    received: list[int] = []
    with handling(STOP_SIGNALS, lambda number, _: received.append(number)):
        yield received


@contextmanager
def resumable_if(resumable: bool) -> Iterator[None]:
    """Turn an interruption into the exit code that says whether the command can resume."""
    try:
        yield
    except (KeyboardInterrupt, InterruptedError):
        raise Stopped(resumable) from None


def _request_checkpoint(*_: object) -> None:
    # Until that module has loaded there is no work to save, and a handler must not import.
    if event := getattr(sys.modules.get("oocmkl.context"), "checkpoint_requested", None):
        event.set()


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Print the library's warnings as remarks, without file names and line numbers."""
    import logging  # `oocmkl --help` starts sooner without it.

    class NoteHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage())

    log, handler = logging.getLogger("oocmkl"), NoteHandler(logging.WARNING)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(handler)


def _in_plain_words(error: OSError) -> str:
    words = explain(error).strerror or str(error)
    return words if error.filename is None else f"{error.filename}: {words}"


class Program(click.Group):
    """Turns a user's mistake or the system's fault into one message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        atexit.register(gc.freeze)  # Collecting numba's objects would add most of a second.
        try:
            with (
                resumable_if(False),
                handling(("SIGTERM",), signal.default_int_handler),  # Temporary files then go.
                handling(("SIGUSR1",), _request_checkpoint),
                _plain_messages(),
            ):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except MemoryError:
            raise click.ClickException("Out of memory. Give a smaller --memory.") from None
        except OSError as error:
            raise click.ClickException(_in_plain_words(error)) from None
        except EOFError as error:  # click would take it for Ctrl-D, and say only "Aborted!".
            raise click.ClickException(f"A file ends too soon: {error}") from None
        except (ValueError, ImportError) as error:
            raise click.ClickException(str(error)) from None
