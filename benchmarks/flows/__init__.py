"""The examples' own flows, with providers and a model that take as long as real ones might.

A worker serves each module, and its `run()` makes one run and checks it. `SECONDS` is the time that a run spends on
those providers, one after another. They need `examples/` and `examples/shop/` on the path.
"""
