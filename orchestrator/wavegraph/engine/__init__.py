"""Every rule of a run, with no I/O, thread or clock. Both drivers call `step` and add no rule of their own.

A step takes *facts* (`model.facts`), changes the run's *record* (`model.rows`), and gives *commands* and events.

    scope     one graph in motion: the run's own, or a subgraph's
    work      a node's visit, or one item of a map. A *visit* has turns, a *turn* attempts, and an *attempt* starts:
              a resume grants a turn, a failure costs an attempt, and a lost process or a question only a start.
    ticket    the number of the one order that is out for a piece of work. A report under any other is not heard.
    marks     a node's visits, and the edges into it that have *fired*. It is *fed* while one is *fresh*.
    agenda    the work and scopes that a fact has left to be followed up, within the same step

These five predict any run of plain nodes. Read them in this order:

    transition   which rule each fact sets off
    waves        open a wave, close it, follow its routers
    ready        who is in the next wave
    attempts     one piece of work: start, lose, fail, try again, succeed
    outcome      the status and the result

Each of these adds one thing, and can be read alone:

    merge        collisions and reducers
    settled      the one hard join
    lifecycle    the run as a whole: its start, pauses, deadline and end
    questions    waiting for a person
    subgraphs    a scope inside a node
    maps         a window of items inside a node
    resume       halting work, and granting another turn
    mending      whether a changed graph can carry a run on
    migration    moving a run to that graph
    forking      a new run from an old one's wave

And these decide nothing:

    context      what the rules share during a step
    state        the state as a log of patches
    tree         finding and dropping nested work
    stalls       why a node waits, in words
    spans        the trace
"""

from wavegraph.engine.outcome import result
from wavegraph.engine.transition import step, version_for

__all__ = ["result", "step", "version_for"]
