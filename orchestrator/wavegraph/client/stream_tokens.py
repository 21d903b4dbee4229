"""Signed tokens that let an end user follow one run or one series. Each is a JWT whose claims are a `Grant`."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from wavegraph.exceptions import ConfigurationError, InvalidInput
from wavegraph.extras import needing
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.text import full_name
from wavegraph.settings import Environment
from wavegraph.values.approvals import is_approval
from wavegraph.values.submission import check_flag, check_id, check_names, is_number

LIFETIME = 3_600
LONGEST_LIFETIME = 30 * 86_400

_LONGEST_TOKEN = 4_000  # Many proxies refuse a request line of 8 kB.
_SHORTEST_SECRET = 32
_ALGORITHM = "HS256"
_AUDIENCE = "wavegraph-stream"


class Grant(BaseModel):
    """What a token opens. An unknown claim voids it, because a later release may have meant it as a restriction."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    exp: int
    """When it expires, in seconds since 1970."""
    uid: str = ""
    """That of the run or the series. Ids and names are reused, and uids are not."""
    series: str | None = None
    """The name of the series, if it is for one."""
    graphs: list[str] | None = None
    """For a series that had no run yet, the graphs for which its minter was allowed to mint."""
    nodes: list[str] | None = None
    data: list[str] = []
    answer: list[str] = []
    approve: list[str] = []
    cancel: bool = False
    user: str | None = None

    @classmethod
    def of(
        cls,
        expires_in: float | timedelta,
        nodes: Iterable[str] | None,
        data: Iterable[str],
        answer: Iterable[str],
        approve: Iterable[str],
        cancel: bool,
        user: str | None,
    ) -> Self:
        """Check the arguments of `stream_token`."""
        seconds = expires_in.total_seconds() if isinstance(expires_in, timedelta) else expires_in
        if not is_number(seconds, 1, LONGEST_LIFETIME):
            raise InvalidInput(f"expires_in must be from 1 second to 30 days, not {expires_in!r}")
        check_flag(cancel, "cancel")
        grant = cls(
            exp=math.ceil(time.time() + seconds),
            nodes=None if nodes is None else check_names(nodes, "nodes", "a node's name"),
            data=check_names(data, "data", "a type of stream data"),
            answer=check_names(answer, "answer", "a node's name"),
            approve=check_names(approve, "approve", "a tool's name"),
            cancel=cancel,
            user=None if user is None else check_id(user, "user"),
        )
        check_id(grant.holder, "user, with 'end-user:' before it,")
        return grant

    @property
    def holder(self) -> str:
        """The name under which requests are recorded. The prefix keeps a minter from posing as a member of staff."""
        return "end-user" if self.user is None else f"end-user:{self.user}"

    @property
    def named_nodes(self) -> list[str]:
        return [*(self.nodes or ()), *self.answer]

    def shows(self, data: object) -> bool:
        """Whether the holder may see this data of a `NodeStreamEvent`."""
        if "*" in self.data or isinstance(data, str):
            return True
        if not isinstance(data, dict):
            return False
        # What an inner agent says is the result of a tool, though it is streamed as text.
        return data.get("type") in ["text", *self.data] and (not data.get("inner") or "inner" in self.data)

    def may_answer(self, question: Interrupt) -> bool:
        """An agent's node may ask its user one thing, and have staff approve another. So approvals go by tool.

        A question that only looks like one needs both its node and its tool to be named. It may be a node's own
        question for staff, or an approval that a worker of the previous release has asked for.
        """
        is_node_named = full_name(question.scope, question.node) in self.answer
        if isinstance(about := question.metadata, dict) and {"tool", "args"} <= about.keys():
            return about["tool"] in self.approve and (is_node_named or is_approval(question.schema))
        return is_node_named


class Signer(Environment):
    """Signs with the first secret and accepts all of them, so that one can be replaced while tokens are in use."""

    stream_secrets: list[str] = Field(default_factory=list, repr=False)

    @field_validator("stream_secrets", mode="before")
    @classmethod
    def _split(cls, text: str) -> list[str]:
        secrets = [each.strip() for each in text.split(",")]
        if any(len(each) < _SHORTEST_SECRET or not each.isascii() for each in secrets):
            raise ValueError(f"each secret needs {_SHORTEST_SECRET} ASCII characters. Try `openssl rand -hex 32`.")
        return secrets

    def sign(self, grant: Grant) -> str:
        with needing("tokens"):
            import jwt
        claims = grant.model_dump(exclude_defaults=True) | {"aud": _AUDIENCE}
        token = jwt.encode(claims, self._secrets()[0], _ALGORITHM)
        if len(token) > _LONGEST_TOKEN:
            raise InvalidInput(f"the token would have over {_LONGEST_TOKEN:,} characters. Name fewer things in it.")
        return token

    def verify(self, token: str) -> Grant:
        """Raises `InvalidInput`, with a message that is fit for a stranger."""
        with needing("tokens"):
            import jwt
        for secret in self._secrets() if token.isascii() else ():
            try:
                claims = jwt.decode(token, secret, [_ALGORITHM], audience=_AUDIENCE)
                del claims["aud"]
                return Grant.model_validate(claims)
            except jwt.ExpiredSignatureError:
                raise InvalidInput("this stream token has expired") from None
            except (jwt.InvalidTokenError, ValidationError):
                continue
        raise InvalidInput("that is not a stream token of this server")

    def _secrets(self) -> list[str]:
        if not self.stream_secrets:
            raise ConfigurationError(
                "stream tokens need WAVEGRAPH_STREAM_SECRETS, with the same value where they are minted and where "
                "they are served. Make a secret with `openssl rand -hex 32`."
            )
        return self.stream_secrets
