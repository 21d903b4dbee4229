"""`python -m tests.upgrade.generate` has the released commit write the samples in `stored/`.

Today's code only starts the servers and copies out what they hold. It refuses to replace samples that exist.
"""

import json
import re
import socket
import tempfile
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

from tests.local.servers import BUCKET, s3_server
from tests.support.postgres_server import postgres_server
from tests.support.processes import ROOT
from tests.support.redis_server import RedisServer
from tests.support.release import COMMIT, Release
from tests.support.waiting import wait_for
from tests.upgrade import keys
from tests.upgrade.cases import EXPORTED
from tests.upgrade.graphs import SOON
from tests.upgrade.stored_files import FOLDER


def report(output):
    return json.loads(output.splitlines()[-1])


def samples(scratch):
    """Yields each file's name and content."""
    release = Release(scratch)

    def write(kind, url):
        return report(release.run("-m", "tests.upgrade.writer", kind, url, WRITING=scratch))

    with RedisServer(scratch / "cluster") as server:
        prefix = write("cluster", server.url)
        written, _ = server.client.time()
        yield "cluster.json", keys.dump(server.client, prefix)

        def checkpoints(url):
            for name in EXPORTED:
                release.run("-m", "wavegraph", "export", name, "--to", url, "--url", server.url, "--prefix", prefix)
            return write("checkpoints", url)

        yield "file-events.json", checkpoints((scratch / "runs").as_uri())
        yield "file.json", {path.name: path.read_text() for path in sorted((scratch / "runs").glob("*.json"))}
        with RedisServer(scratch / "redis") as redis:
            yield "redis-events.json", checkpoints(redis.url)
            yield "redis.json", keys.dump(redis.client, "wavegraph")
        with postgres_server() as (url, _), psycopg.connect(url, row_factory=dict_row) as connection:
            yield "postgres-events.json", checkpoints(url)
            rows = connection.execute("SELECT thread, revision, document, saved_at::text FROM wavegraph_checkpoints")
            yield "postgres.json", rows.fetchall()
        with s3_server(scratch) as s3:
            yield "s3-events.json", checkpoints(f"s3://{BUCKET}/samples")
            names = [each["Key"] for each in s3.list_objects_v2(Bucket=BUCKET, Prefix="samples/")["Contents"]]
            yield "s3.json", {name: s3.get_object(Bucket=BUCKET, Key=name)["Body"].read().decode() for name in names}

        # What a client sees depends on the clock until every lease and timer has run out.
        wait_for(lambda: server.client.time()[0] > written + 2 * SOON, "the timers")
        yield "cluster-views.json", report(release.run("-m", "tests.upgrade.reader", "view_all", server.url, prefix))


def anonymous(text, scratch):
    """Tracebacks name folders, and the names of processes start or end with the host's."""
    host = re.escape(socket.gethostname())
    text = text.replace(f"{scratch}/{COMMIT}", "/venv").replace(str(ROOT), "/app")
    text = re.sub(rf"\b{host}(?=-\d+-[0-9a-f]{{6}})|(?<=@){host}\b", "host", text)
    assert not re.search(rf"\b{host}\b|{re.escape(str(scratch))}", text)
    return text


def one_member_a_line(content):
    if isinstance(content, list):
        return "[\n" + ",\n".join(map(json.dumps, content)) + "\n]\n"
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in content.items()) + "\n}\n"


if __name__ == "__main__":
    FOLDER.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, content in samples(Path(folder)):
            (FOLDER / name).write_text(anonymous(one_member_a_line(content), folder))
