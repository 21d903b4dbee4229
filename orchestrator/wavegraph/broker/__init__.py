"""All use of Celery and kombu: a private app, the chords that it sends, and the classes that it overrides.

Each override keeps a guarantee, and its docstring names a test in tests/faults that fails without it. One that says
"5.6" does what Celery or kombu 5.7 does by itself, so its test fails only under `make test-lowest`.
"""
