"""Plain data: what a graph looks like, what a run remembers, and what drivers and the engine tell each other."""
