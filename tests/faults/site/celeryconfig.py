"""What `CELERY_CONFIG_MODULE` names. None of it would suit our worker."""

imports = ["no.such.module"]
accept_content = ["pickle"]
task_always_eager = True
