SECRET_KEY = "for tests"
INSTALLED_APPS = ["django.contrib.contenttypes"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}

CELERY_TASK_DEFAULT_QUEUE = "theirs"
CELERY_TASK_IGNORE_RESULT = True
