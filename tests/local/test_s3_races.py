"""S3 answers a conditional write with 409 while another request on the object is under way."""

import io

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from tests.local.servers import BUCKET
from wavegraph import CheckpointConflictError, CheckpointError
from wavegraph.checkpoints import S3Checkpointer


def racing(times):
    """A checkpointer whose first writes get Amazon's answer, which SeaweedFS never gives."""
    answers = [b"<Error><Code>ConditionalRequestConflict</Code></Error>"] * times

    def answer(request, **_):
        if answers:
            return AWSResponse(request.url, 409, {}, HTTPResponse(io.BytesIO(answers.pop()), preload_content=False))
        return None

    client = boto3.Session().client("s3")
    client.meta.events.register("before-send.s3.PutObject", answer)
    return S3Checkpointer(BUCKET, client=client)


def test_a_write_that_raced_is_sent_again(s3, thread):
    first = racing(2).save(thread, '"one"', None)
    second = racing(2).save(thread, '"two"', first)

    assert racing(0).load(thread) == ('"two"', second)


def test_the_loser_of_a_race_still_gets_a_conflict(s3, thread):
    racing(0).save(thread, '"winner"', None)

    with pytest.raises(CheckpointConflictError):
        racing(1).save(thread, '"loser"', None)


def test_a_race_that_never_ends_is_not_taken_for_another_writer(s3, thread):
    with pytest.raises(CheckpointError, match="ConditionalRequestConflict"):
        racing(100).save(thread, '"one"', None)
