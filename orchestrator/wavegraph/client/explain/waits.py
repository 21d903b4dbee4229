"""Findings about what a live run waits for. They use the task states in Redis, which are ahead of the record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from wavegraph.client import pauses
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.explain import context_waits, starting
from wavegraph.client.explain.findings import MOST_OF_A_KIND, Finding, Kind, more
from wavegraph.client.explain.survey import Survey, WorkView, finding_for, grouped, subject
from wavegraph.client.memory import with_largest_runs
from wavegraph.client.migration import orphan_verdicts
from wavegraph.client.phrases import START_COORDINATOR, command, duration, start_worker
from wavegraph.engine.core.attempts import MAX_STARTS
from wavegraph.model.asks import Question
from wavegraph.model.formats import COMPOSITION, WAITS
from wavegraph.model.routing import TaskStatus, parts_of
from wavegraph.model.rows import ENDED, Status
from wavegraph.model.text import counted, full_name, listing, storable
from wavegraph.model.topology import DEFAULT_QUEUE
from wavegraph.store.health import check_memory
from wavegraph.store.members import Member
from wavegraph.store.queues import TaskState
from wavegraph.values.encryption import VARIABLE

_BEHIND_SECONDS = 2
_LONGEST_QUOTE = 200
_BLOCKED_LOOP = (
    "If it stays queued while slots are free, an asyncio worker's event loop is blocked or overloaded. "
    "The worker's log names a node that blocks it."
)


def findings(cluster: ClusterStore, survey: Survey, status: Status) -> Iterator[Finding]:
    """The findings that need someone to act come first."""
    waits = _Waits(cluster, survey)
    yield from _memory(cluster)
    yield from waits.coordinators(status)
    yield from waits.releases()
    yield from waits.pause()
    if not waits.inbox.is_cancelling:
        yield from starting.findings(cluster, survey)
        yield from waits.workers()
        yield from waits.questions()
        yield from context_waits.findings(cluster, survey)
        yield from waits.maps()
        yield from waits.tasks()
        yield from waits.limits()
        yield from waits.timers()


def _memory(cluster: ClusterStore) -> Iterator[Finding]:
    check = with_largest_runs(cluster.database, check_memory(cluster.database))
    if check.verdict in ("warning", "problem"):
        yield Finding("redis_full", check.text, check.remedy)


class _Waits:
    def __init__(self, cluster: ClusterStore, survey: Survey) -> None:
        self._cluster = cluster
        self._survey = survey
        self._run = survey.run
        self.inbox = cluster.runs.inbox(self._run.uid)
        alive = cluster.members.alive()
        self._coordinators = [member for member in alive if member.role == "coordinator"]
        self._workers = {member.id: member for member in alive if member.role == "worker"}
        sent = [view for view in survey.views if view.work.task_id is not None]
        self._tasks = cluster.queues.task_states(self._run.uid, [view.work.task_id or 0 for view in sent])
        self._held = [view for view in sent if self._task(view).backlog]
        others = (view for view in sent if not self._task(view).backlog)
        self._by_state = grouped(others, lambda view: self._task(view).status)
        self._by_queue = grouped(self._by_state.get(TaskStatus.SENT, ()), lambda view: self._task(view).queue)

    def coordinators(self, status: Status) -> Iterator[Finding]:
        if not self._coordinators:
            awaited = "an answer" if self._run.questions else "a signal"
            effect = f"{awaited} would be kept, but not acted on" if status == "paused" else "the run cannot move on"
            yield Finding("no_coordinator", f"No coordinator is alive, so {effect}.", START_COORDINATOR)
        waited = 0 if self.inbox.since is None else self._survey.now - self.inbox.since
        remedy = ""
        if self._coordinators and waited > _BEHIND_SECONDS:
            remedy = f"Coordinators are {duration(waited)} behind. Look at their logs, or start another."
        request = None
        if self.inbox.is_cancelling:
            request = "A cancel"
        elif not self._run.scopes:
            request = "The submit"
        elif self.inbox.is_signal:
            request = "A signal"
        elif status == "running" and self._run.status != "running":
            request = "An answer" if self._run.status not in ENDED else "A retry" if self._run.seq else "The fork"
        if request:
            yield Finding("pending", f"{request} is recorded, and waits for a coordinator.", remedy)
        elif reported := self._by_state.get(None):
            text = f"{subject(reported, 'has', 'have')} ended, and a coordinator has yet to take that in."
            yield finding_for(reported, "pending", text, remedy)
        elif remedy:
            yield Finding("pending", "It has news that no coordinator has taken in.", remedy)

    def releases(self) -> Iterator[Finding]:
        """Processes that lack a feature or a key of the run leave it alone, so it waits for the first other one."""
        workers = [worker for worker in self._workers.values() if self._run.graph in worker.graphs]
        roles: list[tuple[Kind, list[Member]]] = [("no_coordinator", self._coordinators), ("no_worker", workers)]
        needed = {*self._run.features, *([WAITS] if self.inbox.was_signalled else [])}
        needed.update([COMPOSITION] if self.inbox.needs_composition else [])
        for kind, members in roles:
            lacking = [sorted(needed - {*member.features}) for member in members]
            if members and all(lacking):
                role, features = members[0].role, listing(lacking[0])
                text = f"The run needs {features}, which every live {role} is too old for. It waits, unharmed."
                yield Finding(kind, text, f"Start a {role} of a newer release of wavegraph.")
            elif members and all(missing := [sorted(self.inbox.key_ids - {*member.keys}) for member in members]):
                role = members[0].role
                text = f"The run needs the encryption key {missing[0][0]}, and no live {role} has all its keys."
                yield Finding(kind, f"{text} It waits, unharmed.", f"Start a {role} with it in {VARIABLE}.")

    def pause(self) -> Iterator[Finding]:
        held = self._held
        if pause := next((each for each in self._cluster.pauses.all() if each.graph == self._run.graph), None):
            effect = f"{subject(held, 'waits', 'wait')} for it to be resumed" if held else "None of its nodes starts"
            text = f"{pauses.described(pause, self._survey.now)} {effect}."
            yield finding_for(held, "graph_paused", text, pauses.how_to_resume(pause))
        elif held:
            yield finding_for(held, "queued", f"{subject(held, 'is', 'are')} in the backlog of a pause that has ended.")

    def workers(self) -> Iterator[Finding]:
        graph, version = self._run.graph, self._run.version
        served = {each for worker in self._workers.values() for each in worker.versions(graph)}
        if version in served:
            for queue, views in self._by_queue.items():
                if not self._serving(queue):
                    name = parts_of(queue)[1]
                    text = f"No live worker serves the queue {name!r}, where {self._waiting(views)}."
                    yield finding_for(views, "no_worker", text, start_worker(name))
            return
        views = self._by_state.get(TaskStatus.SENT, [])
        effect = f" {self._waiting(views)}." if views else ""
        queue = views[0].spec.queue if views else DEFAULT_QUEUE
        if not served:
            yield finding_for(views, "no_worker", f"No live worker serves {graph!r}.{effect}", start_worker(queue))
            return
        text = f"The run is on version {version} of {graph!r}, and live workers serve only {', '.join(sorted(served))}."
        old_code = start_worker(queue, " with the code of that version")
        verdict = orphan_verdicts(self._cluster, [self._run.uid]).get(self._run.uid)
        if verdict is None or not verdict.obstacles:
            when = "Coordinators move it once its version has had no worker for WAVEGRAPH_MIGRATE_AFTER_SECONDS"
            remedy = f"{when}. To move it now: {command('migrate', self._run.id)}."
            yield finding_for(views, "no_worker", text + effect, remedy)
            return
        why = f" It is blocked, and cannot move to {verdict.to_version}: {'; '.join(verdict.obstacles)}."
        other = "deploy a version that can carry it"
        unpinned = orphan_verdicts(self._cluster, [self._run.uid], unpin=True).get(self._run.uid)
        if unpinned and not unpinned.obstacles:
            other = f"move it all the same: {command('migrate', self._run.id, '--pinned')}"
        yield finding_for(views, "blocked", f"{text}{why}{effect} Answers are kept.", f"{old_code} Or {other}.")

    def questions(self) -> Iterator[Finding]:
        survey = self._survey
        still_open = self._cluster.questions.unanswered(self._run.uid, self._run.questions)
        names = {view.work.key: view.name for view in survey.views if view.work.phase == "asking"}
        for question in survey.record.waits.many(still_open[:MOST_OF_A_KIND]):
            name = names.get(question.work) or full_name(question.path, question.node)
            quote = storable(cast(Question, question.ask).question, _LONGEST_QUOTE)
            text = f"{name!r} asked {quote!r}, and has had no answer for {survey.ago(question.opened)}."
            if question.due is not None:
                fate = "fails" if question.ask.default is None else "takes its default"
                text += f" It {fate} {survey.until(question.due)}."
            which = ["--question", question.ask.id] if still_open[1:] else []
            yield Finding("question", text, f"Answer it: {command('answer', self._run.id, *which)}.", [name], 1)
        if rest := still_open[MOST_OF_A_KIND:]:
            yield more("question", len(rest))

    def maps(self) -> Iterator[Finding]:
        for view in self._survey.views:
            if view.work.phase == "nested" and (items := view.work.items):
                flying, failed = len(items.in_flight), len(items.failed)
                rest = items.size - items.done - flying - failed
                counts = {"failed": failed, "in flight": flying, "to come": rest}
                tally = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
                text = f"The map {view.name!r} has {items.done:,} of {counted(items.size, 'item')} done{tally}."
                if rest and view.spec.map and view.spec.map.concurrency:
                    text += f" Its concurrency={view.spec.map.concurrency} holds them back."
                yield finding_for([view], "map", text)

    def tasks(self) -> Iterator[Finding]:
        running = sorted(self._by_state.get(TaskStatus.RUNNING, ()), key=lambda view: self._task(view).since)
        by_worker = grouped(running, lambda view: self._task(view).worker)
        for worker, views in by_worker.items():
            yield self._running(worker, views) if worker in self._workers else self._silent(worker, views)
        expired = self._by_state.get(TaskStatus.EXPIRED, ())
        for worker, views in grouped(expired, lambda view: self._task(view).worker).items():
            yield self._silent(worker, views)
        for queue, views in self._by_queue.items():
            if self._serving(queue):
                yield self._queued(queue, views)

    def limits(self) -> Iterator[Finding]:
        waiting = grouped(self._by_state.get(TaskStatus.WAITING, ()), lambda view: self._task(view).awaits_entry)
        if views := waiting.get(True):
            text = f"{subject(views, 'waits', 'wait')} for the cache: another task is computing the same output."
            yield finding_for(views, "cache", text)
        by_quota = grouped(waiting.get(False, ()), lambda view: self._task(view).quota)
        quotas = [quota for quota in by_quota if quota]
        for quota in quotas[:MOST_OF_A_KIND]:
            views = by_quota[quota]
            first = min(view.work.task_id or 0 for view in views)
            use = self._cluster.limits.use(quota.key, self._run.uid, first)
            uses = [f"{use.acquired:,} of {counted(quota.concurrent, 'place')} taken"] if quota.concurrent else []
            if quota.starts:
                uses.append(f"{use.recent:,} of {counted(quota.starts, 'start')} in {duration(quota.period)} used")
            behind = f", behind about {counted(use.ahead, 'task')}" if use.ahead else ""
            text = f"{subject(views, 'waits', 'wait')} for the limit {quota.label}{behind}: {', '.join(uses)}."
            yield finding_for(views, "limit", text, "More workers would not help. Only a higher limit would.")
        if rest := quotas[MOST_OF_A_KIND:]:
            yield more("limit", sum(len(by_quota[quota]) for quota in rest))

    def timers(self) -> Iterator[Finding]:
        survey = self._survey
        backing_off = sorted(
            (view for view in survey.views if view.work.phase == "backoff"), key=lambda s: s.work.due or 0
        )
        for views in grouped(backing_off, lambda view: view.base_name).values():
            work, attempts = views[0].work, views[0].spec.retries + 1
            error = storable(work.failure.message if work.failure else "an error", _LONGEST_QUOTE)
            text = (
                f"{subject(views, 'is', 'are')} backing off{'; the first' if views[1:] else ''} after {error}. "
                f"Attempt {work.attempt} of {attempts} starts {survey.until(work.due or 0)}."
            )
            yield finding_for(views, "backoff", text)
        if self._run.due is not None:
            yield Finding("deadline", f"The run's deadline fails it {survey.until(self._run.due)}.")

    def _running(self, worker: str, views: list[WorkView]) -> Finding:
        work, since = views[0].work, self._survey.ago(self._task(views[0]).since)
        text = f"{subject(views, 'has', 'have')} been running on {worker} for {'up to ' if views[1:] else ''}{since}."
        if not views[1:]:
            text += f" It is attempt {work.attempt} of {views[0].spec.retries + 1}." if work.attempt > 1 else ""
            text += f" It times out {self._survey.until(work.due)}." if work.due else ""
        return finding_for(views, "running", text)

    def _silent(self, worker: str, views: list[WorkView]) -> Finding:
        text = (
            f"{subject(views, 'was', 'were')} running on {worker}, which has gone silent. A coordinator sends such "
            f"work again once its lease has run out, for at most {MAX_STARTS} starts."
        )
        return finding_for(views, "lost", text)

    def _queued(self, queue: str, views: list[WorkView]) -> Finding:
        first = min(views, key=lambda view: (self._task(view).priority_queue, view.work.task_id))
        ahead = self._cluster.queues.ahead_of(self._run.uid, first.work.task_id or 0, self._task(first))
        workers, name = self._serving(queue), parts_of(queue)[1]
        slots, busy = (
            sum(self._workers[each].slots for each in workers),
            sum(self._cluster.queues.lease_counts(workers)),
        )
        position = f"behind about {counted(ahead, 'task')}" if ahead else "at the front of"
        text = (
            f"{self._waiting(views)}, {position}{' in' if ahead else ''} the queue {name!r}. It has "
            f"{counted(len(workers), 'worker')}, with {busy:,} of {counted(slots, 'slot')} busy."
        )
        if first.work.phase == "lost":
            text += f" The last start of {first.name!r} was lost with its process, on {first.work.worker}."
        remedy = ""
        if busy >= slots:
            remedy = start_worker(name, " to speed it up")
        elif self._survey.now - first.work.since > _BEHIND_SECONDS:
            remedy = _BLOCKED_LOOP if any(self._workers[each].pool == "asyncio" for each in workers) else ""
        return finding_for(views, "queued", text, remedy)

    def _waiting(self, views: list[WorkView]) -> str:
        since = self._survey.ago(min(view.work.since for view in views))
        return f"{subject(views, 'has', 'have')} been queued for {'up to ' if views[1:] else ''}{since}"

    def _serving(self, queue: str) -> list[str]:
        return [worker.id for worker in self._workers.values() if queue in worker.queues]

    def _task(self, view: WorkView) -> TaskState:
        return self._tasks.get(view.work.task_id or 0) or TaskState(None)
