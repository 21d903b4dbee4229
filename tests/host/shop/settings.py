import os
from urllib.parse import urlsplit

url = urlsplit(os.environ["DATABASE_URL"])
server = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": "postgres",
    "USER": url.username,
    "PASSWORD": url.password,
    "HOST": url.hostname,
    "PORT": url.port,
}
ages = {
    "default": {},
    "kept": {"CONN_MAX_AGE": None},
    "checked": {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True},
}
DATABASES = {alias: server | age | {"OPTIONS": {"application_name": alias}} for alias, age in ages.items()}
INSTALLED_APPS = ["django.contrib.contenttypes"]
LOGGING = {"version": 1}  # which disables the loggers that exist
