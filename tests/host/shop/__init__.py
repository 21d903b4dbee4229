"""A Django project whose graphs use Postgres."""
