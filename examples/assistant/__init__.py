"""A research assistant in a browser. README.md says how to start it."""
