"""Small pieces of the messages that people read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_LONGEST_LISTING = 10


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or nothing when no name is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(names: Iterable[object]) -> str:
    """`'a', 'b' and 'c'`, cut short when there are many."""
    words = [repr(name) for name in names]
    if len(words) > _LONGEST_LISTING:
        words[_LONGEST_LISTING - 1 :] = [f"{len(words) - _LONGEST_LISTING + 1} more"]
    return joined(words)


def joined(words: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def full_name(path: Iterable[str], node: str, *items: int | None) -> str:
    """`research/search`, `square[3]` or `topics/write[1][0]`: a node among its subgraphs, and its maps' items."""
    return "/".join([*path, node]) + "".join(f"[{item}]" for item in items if item is not None)


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer a terminal or forge a log line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def encodable(text: str, encoding: str | None) -> str:
    """Spell out the characters that a stream with this encoding would refuse."""
    return text.encode(encoding, errors="backslashreplace").decode(encoding) if encoding else text


def storable(text: str, longest: int) -> str:
    """Valid UTF-8 of bounded length. The middle goes, because both ends of an error matter."""
    if len(text) > longest:
        text = f"{text[: longest // 2]} … {text[-(longest // 2) :]}"
    return text.encode(errors="backslashreplace").decode()


def is_unicode(text: str) -> bool:
    """False if it has a lone surrogate, which UTF-8 cannot hold."""
    return text.isascii() or text == text.encode(errors="replace").decode()


def key_path(root: str, steps: Iterable[str | int]) -> str:
    """`rows[2].price`, as the place of a value inside `root`."""
    for step in steps:
        if isinstance(step, str) and step.isidentifier():
            root += f".{step}" if root else step
        else:
            root += f"[{step!r}]"
    return root


def first_problem(error: ValidationError) -> str:
    """Where and why validation failed, without the value, which may be a secret."""
    problem = error.errors(include_input=False)[0]
    place = key_path("", problem["loc"])
    others = f" (and {error.error_count() - 1} more)" if error.error_count() > 1 else ""
    return f"{place}: {problem['msg']}{others}" if place else problem["msg"] + others
