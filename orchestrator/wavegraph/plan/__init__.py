"""What a graph will do, found without running any of its code.

notations    text to a topology, by way of `edge_list`, `flowchart` or `state_diagram` (which share `mermaid`)
langgraph    the reader for LangGraph's drawings, which `langgraph_syntax` parses
sketch       what those readers have seen, for `assembly` to make a graph of
drawing      a topology to a flowchart that reads back the same
rehearsal    the real engine, with nodes that succeed at once
exploration  a rehearsal for each choice of the routers, from the `shortest_way` on, for `hazards` to look at
visits       which visit of a rehearsal led to which, and its critical path
branches     those that would end sooner in a subgraph
laps         the joins that a rehearsal ran too early in a loop
planner      all that together, within `limits`, and `report` for people to read
"""

from wavegraph.plan.drawing import notebook_picture, to_mermaid
from wavegraph.plan.notations import read_topology
from wavegraph.plan.planner import Plan, make_plan, plan_text
from wavegraph.plan.report import as_json, as_text

__all__ = ["Plan", "as_json", "as_text", "make_plan", "notebook_picture", "plan_text", "read_topology", "to_mermaid"]
