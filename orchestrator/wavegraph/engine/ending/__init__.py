"""What runs between the end of a graph and the end of its run: the undoing, and then `on_end`."""
