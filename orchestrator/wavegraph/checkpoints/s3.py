"""Checkpoints in S3, one object a thread. The server must honour `If-Match` and `If-None-Match` on a write."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from wavegraph.checkpoints.base import BaseCheckpointer, stored_name
from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.exceptions import CheckpointError
from wavegraph.extras import needing

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_OVERTAKEN = ("PreconditionFailed", "NoSuchKey")
_RACING = "ConditionalRequestConflict"  # a 409: another request on the object is under way, and may yet fail
_LONGEST_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


class S3Checkpointer(BaseCheckpointer):
    """Without a boto3 `client`, the endpoint, region and credentials come from the usual `AWS_*` settings."""

    def __init__(self, bucket: str, prefix: str = "", *, client: S3Client | None = None) -> None:
        with needing("s3"):
            from boto3 import Session
            from botocore.config import Config

        self._bucket = bucket
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._owns_client = client is None
        with self._explained():
            config = Config(connect_timeout=10, retries={"mode": "standard"})
            self._client = client or Session().client("s3", config=config)

    def delete(self, thread_id: str) -> None:
        with self._explained():
            self._client.delete_object(**self._object(stored_name(thread_id)))

    def close(self) -> None:
        if self._owns_client:
            self._client.close()

    def _read(self, name: str) -> Checkpoint | None:
        with self._explained(unless=("NoSuchKey",)):
            found = self._client.get_object(**self._object(name))
            return Checkpoint(found["Body"].read().decode(errors="replace"), found["ETag"])
        return None

    def _swap(self, name: str, text: str, expected: str | None) -> str | None:
        request = self._object(name)
        request |= {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
        with self._explained(unless=_OVERTAKEN):
            return self._put(**request, Body=text.encode(), ContentType="application/json")
        return None

    def _put(self, **request: Any) -> str:
        """Write an object and return its ETag. boto3 does not repeat a write that raced with another, so this does."""
        from botocore.exceptions import ClientError

        for longest in _LONGEST_PAUSES:
            try:
                return self._client.put_object(**request)["ETag"]
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") != _RACING:
                    raise
            time.sleep(random.uniform(0, longest))
        return self._client.put_object(**request)["ETag"]

    def _object(self, name: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}{name}.json"}

    @contextmanager
    def _explained(self, unless: tuple[str, ...] = ()) -> Iterator[None]:
        """Turn boto3's errors into `CheckpointError`, and suppress those whose code is in `unless`."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            if not (isinstance(error, ClientError) and error.response.get("Error", {}).get("Code") in unless):
                raise CheckpointError(
                    f"cannot use the checkpoints at s3://{self._bucket}/{self._prefix}: {str(error).rstrip('.')}. "
                    "Check that the bucket exists, AWS_ENDPOINT_URL, and that the credentials may list, read and write."
                ) from None
