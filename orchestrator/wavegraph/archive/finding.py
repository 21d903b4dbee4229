"""Lists, counts and groups the archived runs that match a filter. It answers as `store/lua/find.lua` does."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection, func

from wavegraph.archive.rows import Moment
from wavegraph.archive.schema import counts, labels, runs
from wavegraph.model.filters import RunFilter


class Search:
    """Sees the runs that were in the archive, and not in Redis, at one moment."""

    def __init__(self, connection: Connection, moment: Moment) -> None:
        self._execute = connection.execute
        self._is_hidden = sql.or_(runs.c.archived_at > moment.time, runs.c.uid.in_(moment.unsettled))

    def runs(self, wanted: RunFilter, lowest: int, highest: int, most: int, *, oldest_first: bool) -> list[list[Any]]:
        query = sql.select(runs.c.uid, runs.c.number, runs.c.status, runs.c.ended_at)
        query = query.where(*self._conditions(wanted, lowest, highest))
        found = self._execute(query.order_by(runs.c.number if oldest_first else runs.c.number.desc()).limit(most))
        return [[uid, number, status, f"{ended:.6f}"] for uid, number, status, ended in found]

    def count(self, wanted: RunFilter, lowest: int, highest: int) -> int:
        query = sql.select(func.count()).select_from(runs).where(*self._conditions(wanted, lowest, highest))
        return int(self._execute(query).scalar_one())

    def groups(self, wanted: RunFilter, lowest: int, highest: int) -> list[list[Any]]:
        conditions = [*self._conditions(wanted, lowest, highest), runs.c.failure.is_not(None)]
        totals = sql.select(runs.c.failure, func.count(), func.min(runs.c.ended_at), func.max(runs.c.ended_at))
        groups = []
        for group, count, first, last in self._execute(totals.where(*conditions).group_by(runs.c.failure)).all():
            latest = sql.select(runs.c.head).where(*conditions, runs.c.failure == group, runs.c.ended_at == last)
            fields = json.loads(self._execute(latest.order_by(runs.c.number.desc()).limit(1)).scalar_one())
            groups.append([group, fields["graph"], count, first, last, fields["id"], fields["cause"].split(" ", 2)[2]])
        return groups

    def totals(self) -> Counter[tuple[str, str]]:
        """The number of runs by graph and status. This does not grow with the number of runs."""
        hidden = sql.select(runs.c.graph, runs.c.status).where(self._is_hidden)
        totals = Counter[tuple[str, str]]()
        for graph, status, number in self._execute(sql.select(counts.c.graph, counts.c.status, counts.c.runs)):
            totals[graph, status] += number
        return totals - Counter((graph, status) for graph, status in self._execute(hidden))

    def _conditions(self, wanted: RunFilter, lowest: int, highest: int) -> list[ColumnElement[bool]]:
        """`untouched_by` needs none: a run that a bulk action has touched is gone, or fails `changed_by`."""
        conditions = [~self._is_hidden, runs.c.number.between(lowest, highest)]
        for column, names in ((runs.c.graph, wanted.graphs), (runs.c.status, wanted.statuses)):
            conditions += [] if names is None else [column.in_(names)]
        for column, name in ((runs.c.failure, wanted.failure), (runs.c.series, wanted.series)):
            conditions += [] if name is None else [column == name]
        for name, value in wanted.labels.items():
            conditions.append(runs.c.uid.in_(sql.select(labels.c.uid).filter_by(name=name, value=value)))
        if wanted.since is not None:
            conditions.append(runs.c.created_at >= wanted.since)
        if wanted.until is not None:
            conditions.append(runs.c.created_at < wanted.until)
        if wanted.changed_by is not None:
            conditions.append(runs.c.ended_at <= wanted.changed_by)
        if wanted.search is not None:
            folded = wanted.search.encode().lower().decode()  # Only ASCII letters.
            conditions.append(func.lower(runs.c.id, type_=runs.c.id.type).contains(folded, autoescape=True))
        return conditions
