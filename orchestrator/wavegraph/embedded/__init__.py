"""A whole cluster on this machine, with neither Docker nor root. Linux and macOS only."""
