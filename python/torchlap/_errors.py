"""The library's exceptions, and Python's as the text that the library stores."""

import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType

_collected: ContextVar[dict[str, str] | None] = ContextVar("tracebacks", default=None)


class Error(Exception):
    """The base of every exception that torchlap raises."""


class InputError(Error, ValueError):
    """Bad usage or a bad file. `torchlap.main` reports it and exits with status 2."""


def message(error: BaseException) -> bytes:
    return (str(error) or f"it raised {type(error).__name__}").encode(errors="backslashreplace")


def with_traceback(error: BaseException, trace: TracebackType | None) -> bytes:
    """One line that names the exception, and then the indented traceback."""
    summary = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    details = textwrap.indent(
        "".join(traceback.format_exception(type(error), error, trace)), "  ", lambda line: True
    )
    if (collected := _collected.get()) is not None:
        collected[summary] = details
    return f"{summary}\n{details}".rstrip().encode(errors="backslashreplace")


@contextmanager
def collect_tracebacks() -> Iterator[dict[str, str]]:
    """Gives those that reach the library meanwhile, by their summary."""
    collected: dict[str, str] = {}
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
