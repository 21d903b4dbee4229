"""What `doctor` says of the archive."""

from __future__ import annotations

from collections.abc import Iterator

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.phrases import duration
from wavegraph.exceptions import ArchiveUnavailable, ConfigurationError
from wavegraph.model.text import counted
from wavegraph.store.archive_state import ArchiveState, archive_state
from wavegraph.store.health import Check

_LONGEST_LAG = 300
_SET_IT = "Give coordinators, servers and the clients that read runs the same WAVEGRAPH_ARCHIVE."


def checks(cluster: ClusterStore) -> Iterator[Check]:
    state, archived = archive_state(cluster.database), cluster.database.archive
    if state:
        yield _archiving(state)
    elif archived:
        yield Check("archive", "warning", "No coordinator archives, so ended runs stay in Redis.", _SET_IT)
    if state and not archived:
        yield Check("archive", "warning", "This process has no archive, so it cannot read archived runs.", _SET_IT)
    if archived and not (state and state.problem):
        try:
            archived.last_number()
        except (ArchiveUnavailable, ConfigurationError) as error:
            yield Check("archive", "problem", f"This process cannot read archived runs: {error}", _SET_IT)


def _archiving(state: ArchiveState) -> Check:
    backlog = f"Redis holds {counted(state.waiting, 'run')} that should have left it"
    if state.problem:
        remedy = "New work goes on, and nothing is lost while Redis has room. Bring the archive back."
        return Check("archive", "problem", f"Runs are not being archived: {state.problem}. {backlog}.", remedy)
    if state.lag > _LONGEST_LAG:
        remedy = "It is catching up after an outage, or else the database is too slow."
        return Check("archive", "warning", f"{backlog}, the oldest {duration(state.lag)} ago.", remedy)
    if not state.is_remembered:
        text = "Redis does not know all archived runs' ids yet, so a client without the archive may repeat a run."
        return Check("archive", "warning", text, "Coordinators are putting them back.")
    return Check("archive", "ok", "Coordinators move ended runs to it.")
