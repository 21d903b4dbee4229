"""One program for each executor, which starts runs and waits for them as an application would."""
