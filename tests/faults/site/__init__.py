"""A user's Django project, with a Celery app of its own, and a graph whose nodes use both."""
