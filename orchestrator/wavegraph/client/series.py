"""`Series`: a handle on runs that follow one another, and on the state that they carry."""

from __future__ import annotations

from wavegraph.client.arguments import check_flag
from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import RunConflict
from wavegraph.model.formats import SERIES
from wavegraph.model.rows import RunRow
from wavegraph.model.state import State
from wavegraph.values.submission import check_id


class Series:
    """Made by a `Client`. It holds only the name, and a name that no run has used stands for an empty series."""

    def __init__(self, cluster: ClusterStore, name: str) -> None:
        self.name = check_id(name, "a series' name")
        self._cluster = cluster

    def state(self) -> State:
        """The carried keys, as the last run that ended as done left them."""
        return self._cluster.carried.state(self.name)

    def delete(self, *, force: bool = False) -> None:
        """Remove the carried state and all the runs, and free the name. `force` also stops runs that have not ended."""
        check_flag(force, "force")
        latest = self._cluster.series.delete(self.name, force=force)
        while uids := [run.uid for run in self._cluster.series.after(self.name) if run.number <= latest]:
            for uid in uids:
                self._cluster.retention.delete(uid, force=True)

    def __repr__(self) -> str:
        return f"<Series {self.name!r}>"


def check_releases(cluster: ClusterStore, run: RunRow) -> None:
    """Refuse a run that has a series or a `start_at`, if only processes that know neither are there to handle it."""
    if not run.pending:
        return
    alive = cluster.members.alive()
    coordinators = [member for member in alive if member.role == "coordinator"]
    for members in (coordinators, [member for member in alive if run.graph in member.graphs]):
        if members and not any(SERIES in member.features for member in members):
            raise RunConflict(
                f"a run of {run.graph!r} cannot have a series or a start_at yet: every live {members[0].role} that "
                "handles it is of a release without them. Nothing was stored. Upgrade them, and submit it again."
            )
