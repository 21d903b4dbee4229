"""What a run that has not ended is waiting for. The holds say where a ticket is, since the record hears of it later."""

from __future__ import annotations

from collections.abc import Iterator

from wavegraph.client.cluster import Cluster
from wavegraph.client.explain.findings import MOST_OF_A_KIND, Finding, Kind, more
from wavegraph.client.explain.survey import Spot, Survey, about, grouped, subject
from wavegraph.client.migration import outlooks
from wavegraph.client.wording import START_COORDINATOR, command, duration, start_worker
from wavegraph.engine.core.attempts import MAX_STARTS
from wavegraph.model.routing import TaskStatus, parts_of
from wavegraph.model.rows import ENDED, Status
from wavegraph.model.text import counted, full_name, listing, storable
from wavegraph.model.topology import DEFAULT_QUEUE
from wavegraph.store.members import Member
from wavegraph.store.migrations import PINNED
from wavegraph.store.queues import TaskState

_BEHIND_SECONDS = 2
_LONGEST_QUOTE = 200


def findings(cluster: Cluster, survey: Survey, status: Status) -> Iterator[Finding]:
    """What someone must put right comes first."""
    waits = _Waits(cluster, survey)
    yield from waits.coordinators(status)
    yield from waits.releases()
    if not waits.inbox.is_cancelling:
        yield from waits.workers()
        yield from waits.questions()
        yield from waits.maps()
        yield from waits.task_ids()
        yield from waits.limits()
        yield from waits.timers()


class _Waits:
    def __init__(self, cluster: Cluster, survey: Survey) -> None:
        self._cluster = cluster
        self._survey = survey
        self._run = survey.run
        self.inbox = cluster.runs.inbox(self._run.uid)
        alive = cluster.members.alive()
        self._alive = alive
        self._has_coordinator = any(member.role == "coordinator" for member in alive)
        self._workers = {member.id: member for member in alive if member.role == "worker"}
        out = [spot for spot in survey.spots if spot.work.task_id is not None]
        self._holds = cluster.queues.task_states(self._run.uid, [spot.work.task_id or 0 for spot in out])
        self._by_state = grouped(out, lambda spot: self._hold(spot).status)
        self._lines = grouped(self._by_state.get(TaskStatus.SENT, ()), lambda spot: self._hold(spot).queue)

    def coordinators(self, status: Status) -> Iterator[Finding]:
        if not self._has_coordinator:
            effect = "an answer would be kept, but not acted on" if status == "paused" else "the run cannot move on"
            yield Finding("no_coordinator", f"No coordinator is alive, so {effect}.", START_COORDINATOR)
        waited = 0 if self.inbox.since is None else self._survey.now - self.inbox.since
        remedy = ""
        if self._has_coordinator and waited > _BEHIND_SECONDS:
            remedy = f"Coordinators are {duration(waited)} behind. Look at their logs, or start another."
        news = None
        if self.inbox.is_cancelling:
            news = "A cancel"
        elif not self._run.scopes:
            news = "The submit"
        elif status == "running" and self._run.status != "running":
            news = "An answer" if self._run.status not in ENDED else "A retry" if self._run.seq else "The fork"
        if news:
            yield Finding("pending", f"{news} is recorded, and waits for a coordinator.", remedy)
        elif reported := self._by_state.get(None):
            text = f"{subject(reported, 'has', 'have')} ended, and a coordinator has yet to take that in."
            yield about(reported, "pending", text, remedy)
        elif remedy:
            yield Finding("pending", "It has news that no coordinator has taken in.", remedy)

    def releases(self) -> Iterator[Finding]:
        """Processes that lack a feature of the run leave it alone, so it waits for the first newer one."""
        coordinators = [member for member in self._alive if member.role == "coordinator"]
        workers = [worker for worker in self._workers.values() if self._run.graph in worker.graphs]
        roles: list[tuple[Kind, list[Member]]] = [("no_coordinator", coordinators), ("no_worker", workers)]
        for kind, members in roles:
            lacking = [sorted({*self._run.features} - {*member.features}) for member in members]
            if members and all(lacking):
                role, features = members[0].role, listing(lacking[0])
                text = f"The run needs {features}, which every live {role} is too old for. It waits, unharmed."
                yield Finding(kind, text, f"Start a {role} of a newer release of wavegraph.")

    def workers(self) -> Iterator[Finding]:
        graph, version = self._run.graph, self._run.version
        served = {worker.graphs[graph] for worker in self._workers.values() if graph in worker.graphs}
        if version in served:
            for queue, spots in self._lines.items():
                if not self._serving(queue):
                    name = parts_of(queue)[1]
                    text = f"No live worker serves the queue {name!r}, where {self._waiting(spots)}."
                    yield about(spots, "no_worker", text, start_worker(name))
            return
        spots = self._by_state.get(TaskStatus.SENT, [])
        effect = f" {self._waiting(spots)}." if spots else ""
        queue = spots[0].spec.queue if spots else DEFAULT_QUEUE
        if not served:
            yield about(spots, "no_worker", f"No live worker serves {graph!r}.{effect}", start_worker(queue))
            return
        text = f"The run is on version {version} of {graph!r}, and live workers serve only {', '.join(sorted(served))}."
        old_code = start_worker(queue, " with the code of that version")
        verdict = outlooks(self._cluster, [self._run.uid]).get(self._run.uid)
        if verdict is None or not verdict.obstacles:
            when = "Coordinators move it once its version has had no worker for WAVEGRAPH_MIGRATE_AFTER_SECONDS"
            remedy = f"{when}. To move it now: {command('migrate', self._run.id)}."
            yield about(spots, "no_worker", text + effect, remedy)
            return
        why = f" It is blocked, and cannot move to {verdict.to_version}: {'; '.join(verdict.obstacles)}."
        other = "deploy a version that can carry it"
        if verdict.obstacles == [PINNED]:
            other = f"move it all the same: {command('migrate', self._run.id, '--pinned')}"
        yield about(spots, "blocked", f"{text}{why}{effect} Answers are kept.", f"{old_code} Or {other}.")

    def questions(self) -> Iterator[Finding]:
        survey = self._survey
        still_open = self._cluster.questions.unanswered(self._run.uid, self._run.questions)
        names = {spot.work.key: spot.name for spot in survey.spots if spot.work.phase == "asking"}
        for question in survey.record.questions.many(still_open[:MOST_OF_A_KIND]):
            name = names.get(question.work) or full_name(question.path, question.node)
            quote = storable(question.ask.question, _LONGEST_QUOTE)
            text = f"{name!r} asked {quote!r}, and has had no answer for {survey.ago(question.asked)}."
            if question.due is not None:
                fate = "fails" if question.ask.default is None else "takes its default"
                text += f" It {fate} {survey.until(question.due)}."
            which = ["--question", question.ask.id] if still_open[1:] else []
            yield Finding("question", text, f"Answer it: {command('answer', self._run.id, *which)}.", [name], 1)
        if rest := still_open[MOST_OF_A_KIND:]:
            yield more("question", len(rest))

    def maps(self) -> Iterator[Finding]:
        for spot in self._survey.spots:
            if spot.work.phase == "nested" and (items := spot.work.items):
                flying, failed = len(items.flying), len(items.failed)
                rest = items.size - items.done - flying - failed
                counts = {"failed": failed, "in flight": flying, "to come": rest}
                tally = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
                text = f"The map {spot.name!r} has {items.done:,} of {counted(items.size, 'item')} done{tally}."
                if rest and spot.spec.map and spot.spec.map.concurrency:
                    text += f" Its concurrency={spot.spec.map.concurrency} holds them back."
                yield about([spot], "map", text)

    def task_ids(self) -> Iterator[Finding]:
        held = sorted(self._by_state.get(TaskStatus.RUNNING, ()), key=lambda spot: self._hold(spot).since)
        by_worker = grouped(held, lambda spot: self._hold(spot).worker)
        for worker, spots in by_worker.items():
            yield self._running(worker, spots) if worker in self._workers else self._silent(worker, spots)
        for worker, spots in grouped(
            self._by_state.get(TaskStatus.EXPIRED, ()), lambda spot: self._hold(spot).worker
        ).items():
            yield self._silent(worker, spots)
        for queue, spots in self._lines.items():
            if self._serving(queue):
                yield self._queued(queue, spots)

    def limits(self) -> Iterator[Finding]:
        by_quota = grouped(self._by_state.get(TaskStatus.WAITING, ()), lambda spot: self._hold(spot).quota)
        quotas = [quota for quota in by_quota if quota]
        for quota in quotas[:MOST_OF_A_KIND]:
            spots = by_quota[quota]
            first = min(spot.work.task_id or 0 for spot in spots)
            use = self._cluster.limits.use(quota.key, self._run.uid, first)
            uses = [f"{use.acquired:,} of {counted(quota.concurrent, 'place')} taken"] if quota.concurrent else []
            if quota.starts:
                uses.append(f"{use.recent:,} of {counted(quota.starts, 'start')} in {duration(quota.period)} used")
            behind = f", behind about {counted(use.ahead, 'task')}" if use.ahead else ""
            text = f"{subject(spots, 'waits', 'wait')} for the limit {quota.label}{behind}: {', '.join(uses)}."
            yield about(spots, "limit", text, "More workers would not help. Only a higher limit would.")
        if rest := quotas[MOST_OF_A_KIND:]:
            yield more("limit", sum(len(by_quota[quota]) for quota in rest))

    def timers(self) -> Iterator[Finding]:
        survey = self._survey
        resting = sorted((spot for spot in survey.spots if spot.work.phase == "backoff"), key=lambda s: s.work.due or 0)
        for spots in grouped(resting, lambda spot: spot.family).values():
            work, attempts = spots[0].work, spots[0].spec.retries + 1
            error = storable(work.failure.message if work.failure else "an error", _LONGEST_QUOTE)
            text = (
                f"{subject(spots, 'is', 'are')} backing off{'; the first' if spots[1:] else ''} after {error}. "
                f"Attempt {work.attempt} of {attempts} starts {survey.until(work.due or 0)}."
            )
            yield about(spots, "backoff", text)
        if self._run.due is not None:
            yield Finding("deadline", f"The run's deadline fails it {survey.until(self._run.due)}.")

    def _running(self, worker: str, spots: list[Spot]) -> Finding:
        work, since = spots[0].work, self._survey.ago(self._hold(spots[0]).since)
        text = f"{subject(spots, 'has', 'have')} been running on {worker} for {'up to ' if spots[1:] else ''}{since}."
        if not spots[1:]:
            text += f" It is attempt {work.attempt} of {spots[0].spec.retries + 1}." if work.attempt > 1 else ""
            text += f" It times out {self._survey.until(work.due)}." if work.due else ""
        return about(spots, "running", text)

    def _silent(self, worker: str, spots: list[Spot]) -> Finding:
        text = (
            f"{subject(spots, 'was', 'were')} running on {worker}, which has gone silent. A coordinator sends such "
            f"work again once its lease has run out, for at most {MAX_STARTS} starts."
        )
        return about(spots, "lost", text)

    def _queued(self, queue: str, spots: list[Spot]) -> Finding:
        first = min(spots, key=lambda spot: (self._hold(spot).priority_queue, spot.work.task_id))
        ahead = self._cluster.queues.ahead_of(self._run.uid, first.work.task_id or 0, self._hold(first))
        workers, name = self._serving(queue), parts_of(queue)[1]
        slots, busy = sum(self._workers[each].slots for each in workers), sum(self._cluster.queues.loads(workers))
        place = f"behind about {counted(ahead, 'task')}" if ahead else "at the front of"
        text = (
            f"{self._waiting(spots)}, {place}{' in' if ahead else ''} the queue {name!r}. It has "
            f"{counted(len(workers), 'worker')}, with {busy:,} of {counted(slots, 'slot')} busy."
        )
        if first.work.phase == "lost":
            text += f" The last start of {first.name!r} was lost with its process, on {first.work.worker}."
        return about(spots, "queued", text, start_worker(name, " to speed it up") if busy >= slots else "")

    def _waiting(self, spots: list[Spot]) -> str:
        since = self._survey.ago(min(spot.work.since for spot in spots))
        return f"{subject(spots, 'has', 'have')} been queued for {'up to ' if spots[1:] else ''}{since}"

    def _serving(self, queue: str) -> list[str]:
        return [worker.id for worker in self._workers.values() if queue in worker.queues]

    def _hold(self, spot: Spot) -> TaskState:
        return self._holds.get(spot.work.task_id or 0) or TaskState(None)
