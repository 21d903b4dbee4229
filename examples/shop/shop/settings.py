"""wavegraph needs no setting and no app here. It reads WAVEGRAPH_URL and WAVEGRAPH_ARCHIVE."""

import os

DEBUG = True
SECRET_KEY = "only for this example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
TIME_ZONE = "UTC"

INSTALLED_APPS = ["shop", "providers"]
MIDDLEWARE = ["django.middleware.common.CommonMiddleware"]
ROOT_URLCONF = "shop.urls"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

if "SHOP_DATABASE" in os.environ:  # PGHOST, PGPORT, PGUSER and PGPASSWORD say where it is
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["SHOP_DATABASE"]}}
else:  # so that the unit tests need no server
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}

CELERY_BROKER_URL = CELERY_RESULT_BACKEND = os.environ.get("SHOP_CELERY_URL")

BANK_WEBHOOK_SECRET = "shared with the bank"
RUNS_PAGE = os.environ.get("SHOP_RUNS_PAGE")
