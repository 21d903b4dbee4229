"""Tests wait for conditions, never for a time. The limits here only turn a hang into a failure."""

import time

PATIENCE = 60


def wait_for(condition, what="a condition", patience=PATIENCE):
    """Returns the first true value of `condition()`."""
    give_up = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value
