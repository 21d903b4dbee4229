"""A real S3 server, fetched from conda-forge and started on loopback."""

import json
import os
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.postgres_server import PASSWORD, programs_of
from tests.support.processes import Process, free_port
from tests.support.waiting import wait_for

BUCKET = "checkpoints"


def aws_settings(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "wavegraph",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def wait_for_s3(client, process):
    def takes_writes():
        assert process.popen.poll() is None, process.output()
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"x" * 2**16)

    wait_for(takes_writes, "SeaweedFS")


@contextmanager
def s3_server(folder, volume_megabytes=64):
    """SeaweedFS with one bucket. Meanwhile the `AWS_*` variables name it, and nothing else."""
    with s3_process(folder, volume_megabytes) as (client, _):
        yield client


@contextmanager
def s3_process(folder, volume_megabytes=64):
    """The same, but it yields the server's process too."""
    ports = set()
    while len(ports) < 8:
        ports.add(free_port())
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, ports, strict=True))
    keys = {"accessKey": "wavegraph", "secretKey": PASSWORD}
    identity = {"name": "wavegraph", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = (
        "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none "
        f"-s3 -s3.config=s3.json -s3.port.iceberg=0 -master.volumeSizeLimitMB={volume_megabytes} -volume.max=32 "
        "-volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock "
    ) + " ".join(f"-{name}={port}" for name, port in ports.items())
    process = Process([programs_of("seaweedfs") / "weed", *options.split()], folder / "log", cwd=folder)
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    try:
        with patch.dict(os.environ, others | aws_settings(ports["s3.port"]), clear=True):
            client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
            wait_for_s3(client, process)
            yield client, process
    finally:
        process.kill()
        for port in ports.values():  # it has no option for where these go
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()
