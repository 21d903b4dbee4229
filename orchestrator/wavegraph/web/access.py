"""Who a caller is: the tokens, the cookie that stands for one, and the proxies, hosts and origins that are trusted."""

from __future__ import annotations

import hmac
import json
import re
import time
from collections.abc import Mapping
from functools import cached_property
from ipaddress import IPv6Address, ip_address
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from wavegraph.model.text import first_problem
from wavegraph.settings import Environment
from wavegraph.values.submission import check_id
from wavegraph.web.roles import ALL_ROLES, Caller, Graphs, Role

COOKIE = "wavegraph_session"
SESSION_SECONDS = 7 * 86_400

_TOKEN = r"^[!-~]+$"  # what a header carries unchanged
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?")


def _origin(text: str) -> str:
    """As a browser writes it, which leaves out a default port."""
    if not _ORIGIN.fullmatch(text):
        raise ValueError(f"{text!r} is no origin. Write one as https://shop.example.com, with no path or last slash.")
    return text.removesuffix(":443" if text.startswith("https:") else ":80")


def _graphs(graphs: Any) -> Any:
    if graphs != "*" and not (isinstance(graphs, list) and graphs and "*" not in graphs):
        raise ValueError('it must be "*" for all graphs, or a list of their names')
    return graphs


_Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
_COMMAS = BeforeValidator(lambda text: [each.strip() for each in text.split(",")] if isinstance(text, str) else text)


class NamedToken(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    token: str = Field(pattern=_TOKEN, repr=False)
    roles: dict[Role, Annotated[Graphs, BeforeValidator(_graphs)]] = Field(min_length=1)


class Access(Environment):
    api_token: str | None = Field(None, pattern=_TOKEN, repr=False)
    api_read_token: str | None = Field(None, pattern=_TOKEN, repr=False)
    api_signal_token: str | None = Field(None, pattern=_TOKEN, repr=False)
    api_tokens: dict[str, NamedToken] = Field(default_factory=dict)
    api_proxies: Annotated[list[IPvAnyNetwork], _COMMAS] = Field(default_factory=list)
    api_user_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$", validate_default=True)
    api_hosts: Annotated[list[_Name], _COMMAS] = Field(default_factory=list)
    api_origins: Annotated[list[Annotated[_Name, AfterValidator(_origin)]], _COMMAS] = Field(default_factory=list)
    api_max_body_bytes: PositiveInt = 16 * 2**20
    api_max_blob_bytes: PositiveInt = 5 * 2**30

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

    @field_validator("api_tokens", mode="before")
    @classmethod
    def _named_tokens(cls, given: object, info: ValidationInfo) -> dict[str, NamedToken]:
        entries = json.loads(given) if isinstance(given, str) else given
        if not isinstance(entries, Mapping) or not entries:  # An empty one would leave the server open to all.
            raise ValueError('it must name a token, as in {"ana": {"token": "...", "roles": {"read": "*"}}}')
        tokens, taken = {}, {*info.data.values()}
        for name, entry in entries.items():
            try:
                named = tokens[check_id(name, "a token's name")] = NamedToken.model_validate(entry)
            except ValidationError as error:
                raise ValueError(f"for {name!r}, {first_problem(error)}") from None
            if named.token in taken:
                raise ValueError(f"the token of {name!r} is the same as another, so nobody could tell who used it")
            taken.add(named.token)
        return tokens

    @field_validator("api_user_header")
    @classmethod
    def _comes_from_a_proxy(cls, header: str | None, info: ValidationInfo) -> str | None:
        if "api_proxies" in info.data and bool(header) != bool(info.data["api_proxies"]):
            raise ValueError("set both it and WAVEGRAPH_API_PROXIES, the addresses from which it is trusted")
        return header

    @cached_property
    def callers(self) -> dict[str, Caller]:
        """Whom each token stands for."""
        unnamed = [
            (self.api_token, Caller(None, ALL_ROLES)),
            (self.api_read_token, Caller(None, {"read": "*"})),
            (self.api_signal_token, Caller(None, {"signal": "*"})),
        ]
        named = {each.token: Caller.holding(each.roles, name) for name, each in self.api_tokens.items()}
        return {token: caller for token, caller in unnamed if token} | named

    def caller_with_token(self, given: str) -> Caller | None:
        return next((caller for token, caller in self.callers.items() if _same(given, token)), None)

    def sessions(self, cookies: Mapping[str, str]) -> dict[str, Caller]:
        """The caller of each cookie that is valid here, by its name. The others may be those of another server."""
        found = {name: self._caller_with_cookie(cookies[name]) for name in sorted(cookies) if name.startswith(COOKIE)}
        return {name: caller for name, caller in found.items() if caller}

    def answers_to(self, host: str) -> bool:
        """Whether to accept this `Host` header. An IP address always passes, since DNS rebinding needs a name."""
        name = (host[1:].partition("]") if host.startswith("[") else host.partition(":"))[0].lower()
        try:
            ip_address(name)
        except ValueError:
            return name == "localhost" or name in self.api_hosts or "*" in self.api_hosts
        return True

    def lists_origin(self, origin: str | None) -> bool:
        return origin in self.api_origins or "*" in self.api_origins

    def is_proxy(self, peer: str) -> bool:
        try:
            address = ip_address(peer)
        except ValueError:
            return False
        if isinstance(address, IPv6Address):  # A server that listens on "::" sees IPv4 peers in this form.
            address = address.ipv4_mapped or address
        return any(address in network for network in self.api_proxies)

    def _caller_with_cookie(self, cookie: str) -> Caller | None:
        expiry = cookie.partition(".")[0]
        token = next((token for token in self.callers if _same(cookie, _signed(token, expiry))), None)
        return self.callers[token] if token and int(expiry) > time.time() else None


def cookie_name(token: str) -> str:
    """A name for each token, because a browser shares a host's cookies between the servers on all its ports."""
    return f"{COOKIE}_{hmac.new(token.encode(), b'cookie name', 'sha256').hexdigest()[:12]}"


def new_cookie(token: str) -> str:
    """A session cookie. The token signs it, so any process can check it, and a new token ends its sessions."""
    return _signed(token, str(int(time.time()) + SESSION_SECONDS))


def _signed(token: str, expiry: str) -> str:
    signature = hmac.new(token.encode(), f"{COOKIE} 1 {expiry}".encode(), "sha256")
    return f"{expiry}.{signature.hexdigest()}"


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)
