"""Where an in-process run is kept: one document format, and the stores that hold it."""
