"""`Submission`: a new run that has been checked, and can be stored now or later."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from wavegraph.client import releases
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.run import Run
from wavegraph.model.rows import Priority
from wavegraph.model.series import IfBusy
from wavegraph.model.state import State
from wavegraph.model.topology import Topology
from wavegraph.values.encoding import encode
from wavegraph.values.labels import Labels, check_labels
from wavegraph.values.submission import MAP_WINDOW, Input, check_if_busy, new_run


class Submission:
    """It takes the options of `Client.submit`, and has its own copy of the input."""

    def __init__(
        self,
        cluster: ClusterStore,
        topology: Topology,
        is_published: bool,
        input: State | BaseModel | None,
        *,
        run_id: str | None = None,
        deadline: float | None = None,
        priority: Priority = "normal",
        labels: Labels | None = None,
        series: str | None = None,
        if_busy: IfBusy = "queue",
        start_at: datetime | None = None,
        refresh: Sequence[str] = (),
    ) -> None:
        check_if_busy(if_busy, series)
        given = Input.of(input, topology)
        self._record, self._fact = new_run(
            topology,
            given,
            run_id,
            window=MAP_WINDOW,
            deadline=deadline,
            priority=priority,
            labels=check_labels(labels),
            series=series,
            start_at=start_at,
            refresh=refresh,
        )
        self._private = {key: json.loads(encode(value, key)) for key, value in given.private.items()}
        releases.require_for_run(cluster, self._record.run)
        self._cluster, self._if_busy = cluster, if_busy
        self._unpublished = None if is_published else topology
        self.run_id = self._record.run.id

    def send(self) -> Run:
        if self._unpublished:
            self._cluster.catalog.publish(self._unpublished)
        uid = self._cluster.runs.submit(self._record, self._fact, self._private, if_busy=self._if_busy)
        return Run(self._cluster, self.run_id, uid)
