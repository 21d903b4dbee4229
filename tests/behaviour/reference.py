"""The rules of docs/graphs.md once more, as literally and as slowly as possible, to check the engine against."""

from collections import Counter, defaultdict

from wavegraph import END, START


class Reference:
    def __init__(self, sketch):
        self.sketch, self.nodes, self.edges = sketch, sketch.nodes, set(sketch.edges)
        self.jumps = {
            (name, target)
            for name, script in self.nodes.items()
            for targets in [*script.get("routes", {}).values(), [script.get("on_error", END)]]
            for target in targets
            if target != END
        }
        self.links = self.edges | self.jumps
        self.forward = {(source, target) for source, target in self.edges if not self.dominates(target, source)}
        while stuck := self._stuck_edges():
            self.forward -= stuck

    def paths(self, source, target, links=None, avoid=(), before=()):
        """Every path of one link or more that passes no node twice and none of `avoid`."""
        for here, there in self.links if links is None else links:
            if here == source and there == target:
                yield [*before, source, target]
            elif here == source and there not in (*avoid, *before, source):
                yield from self.paths(there, target, links, avoid, (*before, source))

    def dominates(self, upper, node):
        paths = list(self.paths(START, node))
        return bool(paths) and all(upper in path for path in paths)

    def inputs(self, node):
        return {source for source, target in self.forward if target == node}

    def join(self, node):
        return self.nodes[node].get("join", "all")

    def _stuck_edges(self):
        ran = {START}
        for _ in self.nodes:
            fed = {target for source, target in self.edges if source in ran}
            ran |= {target for source, target in self.jumps if source in ran}
            ran |= {node for node in fed if self.join(node) != "all" or self.inputs(node) <= ran}
        stuck = {target for source, target in self.edges if source in ran} - ran
        return {
            (source, node)
            for node in stuck
            for source in self.inputs(node) - ran
            if any(self.paths(node, source, avoid=ran))
        }

    def holding_paths(self, holder, join, is_waiting):
        avoid = {join} | {node for node in self.nodes if any(self.paths(join, node, self.forward))}
        if is_waiting and not self.dominates(holder, join):
            avoid |= {node for node in self.nodes if self.dominates(node, join) and any(self.paths(join, node))}
        return [] if holder in avoid else list(self.paths(holder, join, avoid=avoid))

    def is_held(self, join, firm, waiting):
        in_turn = {join}
        for _ in waiting:
            in_turn |= {node for node in waiting for holder in in_turn if self.holding_paths(holder, node, True)}
        return any(self.holding_paths(node, join, node in waiting) for node in firm | (waiting - in_turn))

    def run(self):
        """Returns the waves, the nodes with errors, and the nodes left waiting."""
        fired, fresh, jumped, stopped, errors = defaultdict(set), set(), set(), set(), set()
        visits, waves, succeeded = Counter(), [], {START}
        while True:
            for source, target in self.edges:
                if source in succeeded:
                    fired[target].add(source)
                    fresh.add(target)
            satisfied = {node for node in fresh if self.join(node) == "any" or self.inputs(node) <= fired[node]}
            due = {node for node in jumped | satisfied if self.join(node) != "settled"}
            waiting = (fresh | jumped) - due
            firm = due | (stopped - waiting)
            due |= {node for node in waiting if self.join(node) == "settled" and not self.is_held(node, firm, waiting)}
            fresh, jumped = fresh - due, jumped - due
            spent = {node for node in due if visits[node] == self.nodes[node].get("max_visits", 3)}
            wave = [node for node in self.nodes if node in due - spent]
            stopped, errors, succeeded = (stopped - due) | spent, errors | spent, set()
            if not wave:
                return waves, errors, fresh | jumped
            waves.append(wave)
            visits.update(wave)
            for node in wave:
                script, label = self.nodes[node], self.sketch.label(node, visits[node])
                if not self.sketch.fails(node, visits[node]):
                    succeeded.add(node)
                if node in succeeded and label in script.get("routes", [None]):
                    jumped |= set(script.get("routes", {}).get(label, ())) - {END}
                    continue
                errors.add(node)
                if "on_error" in script:
                    jumped.add(script["on_error"])
                else:
                    stopped.add(node)
