"""A node's part in `ctx.put`: it stops when it is no longer wanted, and keeps its blobs across a wait.

A node starts again after a wait, and must repeat that wait with the same arguments. A new blob has a new id. So the
blobs that a node has put are journalled before it waits, and putting the same content again gives the same blob.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping

from wavegraph.blobs.writing import Putter
from wavegraph.model.blobs import Blob

_STEP = "ctx.put "


class NodePuts(Putter):
    def __init__(self, journal: Mapping[str, str], raise_if_stopped: Callable[[], None]) -> None:
        texts = [text for name, text in [*journal.items()] if name.startswith(_STEP)]
        journalled = (Blob(**fields) for text in texts for fields in json.loads(text))
        self._known = {_content_of(blob): blob for blob in journalled}
        self._raise_if_stopped = raise_if_stopped
        self._new: list[Blob] = []

    def check(self) -> None:
        self._raise_if_stopped()

    def earlier(self, blob: Blob) -> Blob | None:
        return self._known.get(_content_of(blob))

    def keep(self, blob: Blob) -> Blob:
        if (first := self._known.setdefault(_content_of(blob), blob)) is blob:  # Two threads may have put the same.
            self._new.append(blob)
        return first

    def journal_with(self, step: Callable[[str, Callable[[], object]], object]) -> None:
        new, self._new = self._new, []
        if new:
            step(_STEP + new[0].id, lambda: new)


def _content_of(blob: Blob) -> object:
    return blob.digest, blob.name, blob.content_type
