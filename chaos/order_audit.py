"""Holds the orders against the bank's books, the signals that were sent, and the children that ran."""

from collections import defaultdict

from chaos.cases import Order
from chaos.orders import CHARGES


class Bank:
    """The books of a bank that honours idempotency keys, from the requests that it got, in their order.

    A key is charged once, and not at all if its refund came first. A refund has a key of its own, and one with another
    key pays out again. The requests are lines of a file, since a process that is frozen would keep a database's lock.
    """

    def __init__(self, testimony):
        self.charges = defaultdict(set)
        """The keys that were charged, by order."""
        self.refunds = defaultdict(set)
        """The keys of its refunds, by the key of the charge."""
        for line in testimony:
            if line["kind"] == "charge" and not self.refunds[line["key"]]:
                self.charges[line["run"]].add(line["key"])
            elif line["kind"] == "refund":
                self.refunds[line["charge"]].add(line["key"])

    def refunds_of(self, order):
        """How many each of its charges has."""
        return [len(self.refunds[key]) for key in self.charges[order.id]]


def violations(cases, testimony):
    orders, bank = _orders(cases), Bank(testimony)
    ended = [order for order in orders if order.status not in ("lost", "running")]
    receivers = _grouped(testimony, "received", by=["signal"], of=["run", "work", "place"])
    children = _grouped(testimony, "child", by=["order", "graph"], of=["run", "key"])
    ends = _grouped(testimony, "ended", by=["run"], of=["key", "status"])
    return {
        "wrong charges": [order.id for order in ended if not _is_right_count(len(bank.charges[order.id]), order)],
        "wrong refunds": [order.id for order in ended if set(bank.refunds_of(order)) - {int(order.status != "done")}],
        "signals lost": [signal for signal in _owed_signals(orders) if not receivers[signal,]],
        "signals received twice": [signal for (signal,), places in receivers.items() if len(places) > 1],
        "children not started once": [
            order.id
            for order in ended
            if not all(_is_right_count(len(children[order.id, graph]), order, 1) for graph in ("invoice", "receipt"))
        ],
        "on_end not called once": [order.id for order in ended if not _has_ended_once(order, ends[order.id,])],
    }


def totals(cases, testimony):
    """What there was to audit."""
    orders, bank = _orders(cases), Bank(testimony)
    refunds = [count for order in orders for count in bank.refunds_of(order)]
    signals, children = sum(len(order.signals) for order in orders), _grouped(testimony, "child", ["run"], [])
    return f"{len(refunds)} charges, {sum(refunds)} refunds, {signals} signals, {len(children)} children"


def _orders(cases):
    return [case for case in cases if isinstance(case, Order)]


def _grouped(testimony, kind, by, of):
    """The distinct values of the fields `of`, for each value of the fields `by`. A restart repeats its lines."""
    groups = defaultdict(set)
    for line in testimony:
        if line["kind"] == kind:
            groups[tuple(line[name] for name in by)].add(tuple(line[name] for name in of))
    return groups


def _is_right_count(count, order, whole=CHARGES):
    return count == whole or (count < whole and order.was_cut_short)


def _owed_signals(orders):
    """The accepted signals that a node must have seen, be it one of an order or the one that takes the leftovers.

    An order that is cut short keeps the signals that had reached it, though its node may never see them. Only here does
    the audit take the record's word.
    """
    short = [order for order in orders if order.was_cut_short]
    kept = {event.signal_id for order in short for event in order.events if event.type == "signal"}
    for order in orders:
        for signal, key in order.signals.items():
            if signal not in kept and (key or not order.was_cut_short):
                yield signal


def _has_ended_once(order, calls):
    """Each retry leads to one more end."""
    return len(calls) <= 1 + order.retries and order.status in {status for _, status in calls}
