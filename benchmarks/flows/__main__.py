"""Makes runs of a flow one after another, and prints their times as JSON. Arguments: its module, and how many."""

import json
import sys
from importlib import import_module

if __name__ == "__main__":
    name, count = sys.argv[1:]
    flow = import_module(f"benchmarks.flows.{name}")
    print(json.dumps({"providers": flow.SECONDS, "runs": [flow.run() for _ in range(int(count))]}))
