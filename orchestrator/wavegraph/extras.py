"""What to say when a library of one of the package's extras is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from wavegraph.exceptions import ConfigurationError


def how_to_install(extra: str) -> str:
    """wavegraph is on no index, so a command that named it could install a stranger's package."""
    return f"In your clone of wavegraph, run: pip install '.[{extra}]'"


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into a `ConfigurationError` that says what to install."""
    try:
        yield
    except ImportError as error:
        raise ConfigurationError(f"this needs the extra {extra!r} ({error}). {how_to_install(extra)}") from error
