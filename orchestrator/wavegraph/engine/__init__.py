"""Every rule of a run, with no I/O, thread or clock. Both drivers call `step` and add no rule of their own.

Read in this order:

    transition   which rule each fact sets off
    waves        open a wave, merge it, end the graph
    ready        who is in the next wave (and `settled`, for the one hard join)
    attempts     one piece of work: start, lose, fail, try again, succeed
    questions, subgraphs, maps
    resume       halt, and grant another turn
    migration    move to another version (and `mending`, for whether it can)
    outcome      the status and the result (and `stalls`, for why a node waits)
"""

from wavegraph.engine.outcome import result
from wavegraph.engine.transition import step, version_for

__all__ = ["result", "step", "version_for"]
