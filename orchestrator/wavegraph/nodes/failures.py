"""Turns an exception into a stored `Failure` or a copy that is safe to log, with private values redacted."""

from __future__ import annotations

import json
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from wavegraph.exceptions import InvalidInput
from wavegraph.model.rows import Failure
from wavegraph.model.text import is_unicode, storable

_PACKAGE = str(Path(__file__).parents[1])
_SHORTEST_SECRET = 4
_DEEPEST_COPY = 20
_RAISE = compile("raise KeyError", "", "exec")


def failure_of(error: BaseException, private: Collection[object]) -> Failure:
    """Describe an exception for the run's record, without our own frames and without private values."""
    if not _is_readable(error):
        error = _copy(error, str, {})
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    message = "; ".join(f"{type(each).__name__}: {_text(each)}".removesuffix(": ") for each in leaves(error))
    trace = "".join(report.format()) if report.stack else ""
    return Failure(
        storable(redacted(message, private), 2_000), storable(redacted(trace, private), 20_000), type(error).__name__
    )


def leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group and in its inner groups, or else the exception itself."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in leaves(each)]
    return [error]


def presentable(error: BaseException, private: Collection[object]) -> BaseException:
    """The exception itself if it is safe to log, or else a redacted copy whose frames have no variables.

    A variable can hold a private value in any form, so none is kept. `InvalidInput` is always copied, because it may
    refuse a private value that the node was about to set.
    """
    is_loggable = _is_readable(error) and all(is_unicode(str(each)) for each in _related(error))
    if private or isinstance(error, InvalidInput) or not is_loggable:
        return _copy(error, lambda text: storable(redacted(text, private), 20_000), {})
    return error


def users_traceback(error: BaseException) -> TracebackType | None:
    """The traceback from the first frame that is not ours."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        trace = trace.tb_next
    return trace


def release(error: BaseException) -> None:
    """Drop the tracebacks of an exception that has been recorded, and of those that it refers to.

    A frame often refers back to its exception, through a task for one. That cycle would keep the node's variables in
    memory until the next full collection.
    """
    for each in _related(error):
        BaseException.with_traceback(each, None)


def _related(error: BaseException) -> Iterable[BaseException]:
    """The exception, with its causes, contexts and members at any depth."""
    found: dict[int, BaseException] = {}
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in found:
            found[id(each)] = each
            waiting += [each.__cause__, each.__context__]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return found.values()


def _is_readable(error: BaseException) -> bool:
    """Whether `traceback` and log handlers can inspect it without making it raise."""
    try:
        for each in _related(error):
            str(each), repr(each), bool(each), list(getattr(each, "__notes__", None) or ())
            each.__suppress_context__ = each.__suppress_context__  # Sentry sets attributes, which a frozen one refuses
    except BaseException:
        return False
    return True


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<exception str() failed>"


def _copy(
    error: BaseException, clean: Callable[[str], str], copies: dict[int, BaseException], depth: int = _DEEPEST_COPY
) -> BaseException:
    """A plain exception that prints as `error` does, with its texts cleaned, and that refers to nothing of it."""
    if id(error) in copies:
        return copies[id(error)]
    name, names = type(error).__name__, {"__module__": type(error).__module__, "__qualname__": type(error).__qualname__}
    base: type = Exception
    arguments: list[object] = [clean(_text(error))]
    if isinstance(error, BaseExceptionGroup) and depth:
        members = [_copy(each, clean, copies, depth - 1) for each in error.exceptions]
        base, arguments = ExceptionGroup, [clean(error.message), members]
    copy: BaseException = type(name, (base,), names)(*arguments)
    copies[id(error)] = copy
    with suppress(BaseException):
        for note in getattr(error, "__notes__", ()):
            copy.add_note(clean(note))
    if depth and error.__cause__ is not None:
        copy.__cause__ = _copy(error.__cause__, clean, copies, depth - 1)
    elif depth and error.__context__ is not None and not error.__suppress_context__:
        copy.__context__ = _copy(error.__context__, clean, copies, depth - 1)
    copy.__traceback__ = _without_variables(users_traceback(error))
    return copy


def _without_variables(trace: TracebackType | None) -> TracebackType | None:
    """The same files, functions and lines, in new frames. Python can make a frame only by running code."""
    copy = None
    for frame, line in reversed(list(traceback.walk_tb(trace))):
        original, line = frame.f_code, line or 0
        code = _RAISE.replace(co_filename=original.co_filename, co_name=original.co_name, co_firstlineno=line)
        try:
            exec(code, {"__name__": frame.f_globals.get("__name__")}, {})
        except KeyError as raised:
            assert raised.__traceback__ and raised.__traceback__.tb_next
            copy = TracebackType(copy, raised.__traceback__.tb_next.tb_frame, -1, line)  # -1 marks no columns
    return copy


def redacted(text: str, private: Iterable[object]) -> str:
    """Blanks the strings, bytes and integers among the private values, unless too short to tell from other text."""
    return redactor(private)(text)


def redactor(private: Iterable[object]) -> Callable[[str], str]:
    """`redacted`, for many texts."""
    spellings = sorted({each for each in _spellings(private) if len(each) >= _SHORTEST_SECRET}, key=len, reverse=True)

    def redact(text: str) -> str:
        for spelling in spellings:
            text = text.replace(spelling, "[private]")
        return text

    return redact


def _spellings(values: Iterable[object], depth: int = 4) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1])
        elif isinstance(value, bytes):
            yield repr(value)[2:-1]
        elif type(value) is int and value.bit_length() < 4096:  # a longer one may be past what Python will print
            yield str(value)
        elif depth and isinstance(value, dict | list | tuple):
            yield from _spellings(value.values() if isinstance(value, dict) else value, depth - 1)
