"""The demo: a survey of a tree of Python source. `graph.py` is the place to start reading."""
