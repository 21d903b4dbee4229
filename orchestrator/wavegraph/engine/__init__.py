"""Every rule of a run, with no I/O, thread or clock. Both drivers call `step`, and add no rule of their own.

A step takes *facts* (`model.facts`), changes the run's *record* (`model.rows`), and returns *commands* and events.

    scope     one running graph: the run's own, or a subgraph
    work      one visit of a node, or one item of a map
    task      the request to a worker to start that work once. Work has at most one task at a time.
    prelude   work that a scope does outside any wave: the check of its input, or routers that run again

A visit gets a new *turn* when someone retries the run. A turn has one *attempt*, and one more for each of the node's
`retries`. An attempt *starts* again, at no cost, after a wait or when its worker is lost.

Five modules in `core` decide all that a run of plain nodes does. Read them in this order:

    transition     which rule each fact calls
    waves          opens a wave, closes it, and follows its routers
    ready          which nodes are in the next wave
    attempts       one piece of work: it starts, is lost, fails, is retried, succeeds
    outcome        the status and the result

The rest of `core` supports them:

    step           what the rules share during one step
    lifecycle      the run as a whole: its start, pauses, deadline and end
    starting       a run that waits for its turn in a series, or for its `start_at`
    carry          the keys that pass from one run of a series to the next
    caching        which entry of the cache a task may use
    requests       who asked for an answer, a cancel, a retry, a signal or a fork
    merge          a wave's outputs, and their collisions
    reduction      keys that have a reducer
    settled        the join that waits until nothing more can arrive
    state          the state, as a log of patches
    stalls         why a node never ran, in words
    spans          the trace
    wiring         back edges, and each node's inputs
    paths          reachability and dominators

`waits` is work that has stopped until it gets a result:

    waiting        the rules for every kind of wait
    kind           what one kind may add to them
    questions      the kind whose result is a person's answer
    sleeps         the kind that only its timeout ends
    receives       the kind whose result is a signal
    signals        a signal arrives, and goes to a receive or waits for one
    celery_tasks   the kind whose result is that of a task of the user's Celery app
    watches        has workers poll and revoke those tasks
    celery_reports  what the workers report of them
    children       the kinds that start a child run

`nested` is work that contains other work:

    subgraphs      a scope inside a node
    renaming       which keys enter and leave that scope, and under which names
    maps           a window of items inside a node
    bound          holds both back while the run has too many tasks
    tree           finding and deleting nested work

`ending` is what runs between the end of the graph and the end of the run:

    sequence       the undoing, then `on_end`, and what a cancel or a retry does to them
    handlers       an undo or `on_end`, as ordinary work
    undo_log       records the visits that may have to be undone
    undo           undoes them, latest first
    rewind         takes a wholly undone run back to before those visits
    late_signals   sets aside the signals that were meant for them

`recovery` continues a run that has stopped, or whose graph has changed:

    resume         halts work, and gives it another turn
    compatibility  whether a run can continue under a changed graph
    migration      moves a run to that graph
    forking        starts a new run from a wave of an old one

`schedules` stands apart: it has the rules by which a schedule starts runs.
"""

from wavegraph.engine.core.outcome import result
from wavegraph.engine.core.step import StepOptions
from wavegraph.engine.core.transition import step, version_for

__all__ = ["StepOptions", "result", "step", "version_for"]
