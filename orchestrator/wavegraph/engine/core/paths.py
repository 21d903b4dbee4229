"""Reachability and dominators in a directed graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

Links: TypeAlias = Mapping[str, Collection[str]]


def reach(links: Links, origins: Iterable[str], through: Callable[[str], bool] = lambda _: True) -> set[str]:
    """The nodes one or more links away from `origins`, entering only those that `through` admits."""
    found: set[str] = set()
    frontier = list(origins)
    while frontier:
        for node in links[frontier.pop()]:
            if node not in found and through(node):
                found.add(node)
                frontier.append(node)
    return found


def breadth_first(links: Links, origins: list[str]) -> Iterator[str]:
    order, seen = list(origins), set(origins)
    yield from origins
    for node in order:
        for found in links[node]:
            if found not in seen:
                seen.add(found)
                order.append(found)
                yield found


def reverse(links: Links) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {node: [] for node in links}
    for source, targets in links.items():
        for target in targets:
            sources[target].append(source)
    return sources


class Dominators:
    """Which nodes lie on every path from the root to a node (the iteration of Cooper, Harvey and Kennedy)."""

    def __init__(self, links: Links, root: str) -> None:
        order = list(_postorder(links, root))
        self._rank = {node: rank for rank, node in enumerate(order)}
        self._parent = {root: root}
        sources = reverse(links)
        changed = True
        while changed:
            changed = False
            for node in reversed(order[:-1]):
                known = [source for source in sources[node] if source in self._parent]
                known.sort(key=self._rank.__getitem__)  # deepest first, so that the walk up is made once
                parent = known[0]
                for source in known[1:]:
                    parent = self._meet(parent, source)
                changed |= self._parent.get(node) != parent
                self._parent[node] = parent

    def of(self, node: str) -> Iterator[str]:
        """From `node` itself up to the root; nothing if the root does not lead to it."""
        while node in self._parent:
            yield node
            if self._parent[node] == node:
                return
            node = self._parent[node]

    def dominates(self, upper: str, node: str) -> bool:
        if upper not in self._rank:
            return False
        return next((each for each in self.of(node) if self._rank[each] >= self._rank[upper]), None) == upper

    def _meet(self, one: str, other: str) -> str:
        while one != other:
            if self._rank[one] < self._rank[other]:
                one = self._parent[one]
            else:
                other = self._parent[other]
        return one


def _postorder(links: Links, root: str) -> Iterator[str]:
    seen = {root}
    stack = [(root, iter(links[root]))]
    while stack:
        node, targets = stack[-1]
        unseen = next((target for target in targets if target not in seen), None)
        if unseen is None:
            stack.pop()
            yield node
        else:
            seen.add(unseen)
            stack.append((unseen, iter(links[unseen])))
