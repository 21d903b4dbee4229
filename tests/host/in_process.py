"""Runs a module's graphs in one process: a graph's name and input on each line of stdin, its result on stdout."""

import json
import sys

from wavegraph.observe.logs import log_to_stderr
from wavegraph_workers.loader import load_graphs

if __name__ == "__main__":
    graphs = load_graphs(sys.argv[1:])
    log_to_stderr()
    for line in sys.stdin:
        name, state = json.loads(line)
        print(json.dumps(graphs[name].run(state), default=str), flush=True)
