"""An item costs a worker the same however many maps it serves at once."""

import json

import pytest

from tests.protocol.rig import LEASE
from wavegraph import START, Graph
from wavegraph.nodes import inputs
from wavegraph.store.leases import Leases
from wavegraph.store.records import StoredRows
from wavegraph_workers.pools import Threads
from wavegraph_workers.task import NodeTask


@pytest.mark.parametrize("maps", [4, 24])
def test_each_maps_list_is_fetched_and_decoded_once(rig, monkeypatch, maps):
    graph = Graph("g").map("m", lambda row: 1, over="rows", key="out", concurrency=3).edge(START, "m")
    lists = [[f"{rig.key()} {number} {index}" for index in range(50)] for number in range(maps)]
    sends = [rig.start(graph, {"rows": rows})[1:] for rows in lists]
    worker = NodeTask(rig.database, Leases(rig.database, "worker", LEASE), rig.programs, Threads())
    fetched, decoded, values, freeze = [], [], StoredRows.values, inputs._freeze
    monkeypatch.setattr(StoredRows, "values", lambda *given: fetched.extend(texts := values(*given)) or texts)
    monkeypatch.setattr(inputs, "_freeze", lambda value: decoded.append(value) or freeze(value))

    for one_of_each in zip(*sends, strict=True):
        assert all(worker(send.uid, send.task_id) for send in one_of_each)

    assert list(map(json.loads, fetched)) == lists
    assert [value for value in decoded if value in lists] == lists
