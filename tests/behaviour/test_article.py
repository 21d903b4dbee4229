"""The plainest path through either driver."""

from wavegraph import END, START, Graph

article = Graph("article")
article.node("plan", lambda state: {"angles": [f"{state['topic']} rise", f"{state['topic']} fall"]})
article.node("write_a", lambda state: {"a": state["angles"][0]})
article.node("write_b", lambda state: {"b": state["angles"][1]})
article.node("edit", lambda state, ctx: {"text": f"{state['a']}, {state['b']}", "draft": ctx.visit})
article.edge(START, "plan").edge("plan", "write_a", "write_b").edge("write_a", "edit").edge("write_b", "edit")
article.router("edit", lambda state: state["draft"] == 2, {True: END, False: "edit"})


def test_a_graph_fans_out_joins_and_loops(driver):
    result = driver.run(article, {"topic": "tides"})

    assert result["text"] == "tides rise, tides fall"
    assert result["_waves"] == [["plan"], ["write_a", "write_b"], ["edit"], ["edit"]]
    assert (result["_status"], result["errors"]) == ("done", {})
    assert [event.seq for event in driver.events] == list(range(1, len(driver.events) + 1))
