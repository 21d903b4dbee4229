from contextlib import closing
from uuid import uuid4

import psycopg
import pytest

from tests.archive.rig import ArchiveRig
from tests.support.postgres_server import postgres_server


@pytest.fixture(scope="package")
def postgres():
    with postgres_server() as (url, process):
        yield url, process


@pytest.fixture
def postgres_url(postgres):
    """Of a schema of its own."""
    url, schema = postgres[0], f"test_{uuid4().hex}"
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{url}?options=-csearch_path%3D{schema}"


@pytest.fixture
def rig(request, redis_server, tmp_path):
    """With SQLite, unless the test has `on_both`."""
    is_postgres = getattr(request, "param", None) == "postgres"
    url = request.getfixturevalue("postgres_url") if is_postgres else f"sqlite:///{tmp_path}/archive.db"
    with closing(ArchiveRig(redis_server.url, url)) as rig:
        yield rig
