"""What Compose's workers serve until you give them graphs of your own."""

from collections import Counter

from wavegraph import START, Graph

words = Graph("words")
words.node("split", lambda state: {"words": state["text"].lower().split()})
words.node("count", lambda state: {"count": len(state["words"])})
words.node("commonest", lambda state: {"commonest": Counter(state["words"]).most_common(3)})
words.edge(START, "split").edge("split", "count", "commonest")
