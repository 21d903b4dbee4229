"""The cluster's driver. A coordinator keeps no state of its own, so any number may run and any may die."""
