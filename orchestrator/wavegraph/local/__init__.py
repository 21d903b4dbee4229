"""The in-process driver: no server, and a checkpointer only if the run is to outlive the process."""
