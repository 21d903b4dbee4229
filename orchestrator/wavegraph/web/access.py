"""Who may do what: the tokens, the cookie that stands for one, and the names that the server answers to."""

from __future__ import annotations

import hmac
import time
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PositiveInt, StringConstraints, ValidationInfo, field_validator

from wavegraph.settings import Environment

Right: TypeAlias = Literal["read", "write", "signal"]

COOKIE = "wavegraph_session"
SESSION_SECONDS = 7 * 86_400

_TOKEN = r"^[!-~]+$"  # what a header carries unchanged
_Host = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]


class Access(Environment):
    api_token: str | None = Field(None, pattern=_TOKEN, repr=False)
    api_read_token: str | None = Field(None, pattern=_TOKEN, repr=False)
    api_signal_token: str | None = Field(None, pattern=_TOKEN, repr=False)
    api_hosts: list[_Host] = Field(default_factory=list)
    api_max_body_bytes: PositiveInt = 16 * 2**20

    @field_validator("api_hosts", mode="before")
    @classmethod
    def _split(cls, hosts: object) -> object:
        return hosts.split(",") if isinstance(hosts, str) else hosts

    @field_validator("api_read_token")
    @classmethod
    def _differs(cls, token: str | None, info: ValidationInfo) -> str | None:
        if token and token == info.data.get("api_token"):
            raise ValueError("it is the same as WAVEGRAPH_API_TOKEN, so its holders could write")
        return token

    @field_validator("api_signal_token")
    @classmethod
    def _is_its_own(cls, token: str | None, info: ValidationInfo) -> str | None:
        if token and token in (info.data.get("api_token"), info.data.get("api_read_token")):
            raise ValueError("it is the same as another token, so its holders could do more than signal")
        return token

    @property
    def tokens(self) -> dict[Right, str]:
        given: dict[Right, str | None] = {
            "write": self.api_token,
            "read": self.api_read_token,
            "signal": self.api_signal_token,
        }
        return {right: token for right, token in given.items() if token}

    def right_of_token(self, given: str) -> Right | None:
        return next((right for right, token in self.tokens.items() if _same(given, token)), None)

    def sessions(self, cookies: Mapping[str, str]) -> dict[str, Right]:
        """The right of each cookie that is valid here, by its name. The others may be those of another server."""
        rights = {name: self._right_of_cookie(value) for name, value in cookies.items() if name.startswith(COOKIE)}
        return {name: right for name, right in rights.items() if right}

    def cookie_name(self, right: Right) -> str:
        """A name for each token, because a browser shares a host's cookies between the servers on all its ports."""
        return f"{COOKIE}_{hmac.new(self.tokens[right].encode(), b'cookie name', 'sha256').hexdigest()[:12]}"

    def cookie(self, right: Right) -> str:
        """A session cookie. The token signs it, so any process can check it, and a new token ends every session."""
        return self._signed(right, str(int(time.time()) + SESSION_SECONDS))

    def answers_to(self, host: str) -> bool:
        """Whether to accept this `Host` header. An IP address always passes, since DNS rebinding needs a name."""
        name = (host[1:].partition("]") if host.startswith("[") else host.partition(":"))[0].lower()
        try:
            ip_address(name)
        except ValueError:
            return name == "localhost" or name in self.api_hosts or "*" in self.api_hosts
        return True

    def _right_of_cookie(self, cookie: str) -> Right | None:
        expiry = cookie.partition(".")[0]
        right = next((right for right in self.tokens if _same(cookie, self._signed(right, expiry))), None)
        return right if right and int(expiry) > time.time() else None

    def _signed(self, right: Right, expiry: str) -> str:
        signature = hmac.new(self.tokens[right].encode(), f"{COOKIE} 1 {expiry}".encode(), "sha256")
        return f"{expiry}.{signature.hexdigest()}"


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
