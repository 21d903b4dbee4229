"""The Celery worker: the only process that holds users' code."""
