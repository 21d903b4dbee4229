"""`Page`: what a listing returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


class Page(list[T]):
    """One page of a listing. Pass `cursor` back for the next page; on the last it is `None`."""

    def __init__(self, members: Iterable[T], next_start: int | None) -> None:
        super().__init__(members)
        self.cursor = None if next_start is None else str(next_start)
