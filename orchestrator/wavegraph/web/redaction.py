"""What the holder of a stream token sees of a run's events. Every type and field that is not listed here is hidden."""

from __future__ import annotations

from wavegraph.client.event_filter import EventFilter
from wavegraph.client.stream_tokens import Grant
from wavegraph.model.events import (
    GraphEndEvent,
    GraphStartEvent,
    GraphStreamEvent,
    NodeInterruptEvent,
    NodeStartEvent,
    NodeStreamEvent,
)
from wavegraph.web.questions import QuestionView

_OF_RUN = ("type", "run_id", "seq", "time")
_OF_NODE = (*_OF_RUN, "scope", "node", "item_path", "visit")
_FIELDS = {
    "graph_start": (*_OF_RUN, "resumed"),
    "graph_end": (*_OF_RUN, "status"),
    "node_stream": (*_OF_NODE, "data"),
    "node_start": (*_OF_NODE, "void_from"),
    "node_interrupt": _OF_NODE,
}


class Redaction:
    def __init__(self, grant: Grant, wanted: EventFilter) -> None:
        """`wanted` is the reader's own filter, which can only narrow what the token shows."""
        self._grant = grant
        self._wanted = wanted
        self._streaming = EventFilter.of(None, grant.nodes)

    def select(self, event: GraphStreamEvent) -> GraphStreamEvent | None:
        """Drop what can be judged before an event's values are read."""
        match self._wanted.select(event):
            case GraphStartEvent():
                return event
            case GraphEndEvent():
                return event.model_copy(update={"state": {}})  # so that it is not read from Redis
            case NodeStreamEvent() | NodeStartEvent(void_from=int()):
                return self._streaming.select(event)
            case NodeInterruptEvent(interrupt=question) if self._grant.may_answer(question):
                return event
        return None

    def show(self, event: GraphStreamEvent) -> dict[str, object] | None:
        """The fields of a selected event, or `None` if its data is hidden."""
        if isinstance(event, NodeStreamEvent) and not self._grant.shows(event.data):
            return None
        fields = {name: getattr(event, name) for name in _FIELDS[event.type]}
        if isinstance(event, NodeInterruptEvent):
            fields["interrupt"] = QuestionView.of(event.interrupt)
        return fields
