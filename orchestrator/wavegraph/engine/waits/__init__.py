"""Work that has stopped, and holds no slot, until something outside the run gives it a result."""
