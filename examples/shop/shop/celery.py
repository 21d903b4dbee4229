"""The shop's own Celery app, set up as in any Django project. It knows nothing of wavegraph."""

from celery import Celery

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
