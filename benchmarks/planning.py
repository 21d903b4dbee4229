"""CPU time to read and plan large graphs, and how it grows. Run as `python -m benchmarks.planning [NODES]`."""

import sys
import time

from wavegraph.plan import make_plan, read_topology

DIAMOND = 'r{i} --a--> a{i} -> r{j}\nr{i} --b--> b{i} -> r{j}\n# wavegraph r{j}: {{"join": "settled"}}'
SHAPES = {  # the nodes that each piece adds, and the piece
    "chain": (1, "n{i} -> n{j}"),
    "one wide wave": (1, "first -> n{i} -> last"),
    "either/or, in a row": (3, DIAMOND),
    "loops, in a row": (2, "w{i} -> r{i} --again--> w{i}\nr{i} --ok--> w{j}"),
    "routers side by side": (2, "first -> r{i} --yes--> n{i} -> last\nr{i} --no--> END"),
    "a chain that feeds one join": (1, "n{i} -> n{j}, last"),
}


def seconds(shape, nodes):
    size, piece = SHAPES[shape]
    text = "\n".join(piece.format(i=i, j=i + 1) for i in range(nodes // size))
    began = time.process_time()
    make_plan(read_topology(text))
    return time.process_time() - began


def main(nodes=5000):
    seconds("chain", 10)
    for shape in SHAPES:
        half, whole = seconds(shape, nodes // 2), seconds(shape, nodes)
        print(f"{shape:28} {whole:5.2f} s for {nodes:,} nodes, {whole / half:.1f} times that of half as many")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
