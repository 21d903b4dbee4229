from uuid import uuid4

import pytest

from tests.local.servers import BUCKET, s3_server
from tests.support.postgres_server import postgres_server


@pytest.fixture(scope="package")
def postgres():
    with postgres_server() as (url, _):
        yield url


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as client:
        yield client


@pytest.fixture
def url_of(request, tmp_path):
    """The URL of a store of that kind, whose server starts when it is first asked for."""

    def url_of(kind):
        if kind == "file":
            return (tmp_path / "some runs").as_uri()
        server = request.getfixturevalue("redis_server" if kind == "redis" else kind)
        return server.url if kind == "redis" else server if kind == "postgres" else f"s3://{BUCKET}/runs"

    return url_of


@pytest.fixture
def thread():
    return uuid4().hex
