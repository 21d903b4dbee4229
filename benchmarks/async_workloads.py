"""The graphs of `workloads.py` with async nodes, under the same names. A worker serves this module or that one."""

from benchmarks.workloads import CHAIN, MANY, WIDE, async_node, graph_of

chain, wide, many = (graph_of(workload, async_node) for workload in (CHAIN, WIDE, MANY))
small_chain, small_wide, small_many = (graph_of(workload.small(), async_node) for workload in (CHAIN, WIDE, MANY))
