"""Reads a Redis URL, as redis-py or Celery spells it, into the arguments of a connection pool.

No refusal quotes the URL or an option's value, because either may hold a password.
"""

from __future__ import annotations

import math
import pkgutil
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

import redis
from redis.connection import parse_url

from wavegraph.exceptions import ConfigurationError

SCHEMES = {  # each scheme that we take, and redis-py's scheme for a connection to the server
    "redis": "redis",
    "rediss": "rediss",
    "unix": "unix",
    "redis+socket": "unix",
    "socket": "unix",
    "redis+sentinel": "redis",
    "rediss+sentinel": "rediss",
    "sentinel": "redis",
}
_CELERY_NAMES = {"virtual_host": "db", "connect_timeout": "socket_connect_timeout"}
# We decide how replies are decoded and when a command is repeated. Heartbeats are for AMQP.
_IGNORED = {
    *("protocol", "legacy_responses", "decode_responses", "encoding", "encoding_errors"),
    *("retry_on_timeout", "retry_on_error", "heartbeat"),
}
# redis-py has more options, but they take Python objects, which a URL cannot hold.
_OPTIONS = {
    *("host", "port", "path", "db", "username", "password", "credential_provider"),
    *("client_name", "lib_name", "lib_version", "max_connections", "health_check_interval"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_read_size"),
    *("ssl_cert_reqs", "ssl_check_hostname", "ssl_ca_certs", "ssl_ca_path", "ssl_ca_data"),
    *("ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_ciphers", "ssl_min_version"),
    *("ssl_include_verify_flags", "ssl_exclude_verify_flags"),
    *("ssl_validate_ocsp", "ssl_validate_ocsp_stapled", "ssl_ocsp_expected_cert"),
}
_SENTINEL_OPTIONS = {"master_name", "sentinel_username", "sentinel_password"}


@dataclass(frozen=True)
class RedisURL:
    shown: str
    """The URL without its credentials and options, for messages."""
    options: dict[str, Any] = field(repr=False)
    sentinels: tuple[tuple[str, int], ...] = ()
    master: str = ""


def read_url(url: str) -> RedisURL:
    """Parse a URL without connecting. Raises `ConfigurationError` if it can never work."""
    try:
        return _read([urlsplit(each) for each in re.split(r";\s*(?=[\w+]+://)", url.strip())])
    except ValueError:  # whose text may quote the password
        raise malformed() from None


def malformed() -> ConfigurationError:
    return ConfigurationError(
        "the Redis URL is malformed. It must look like redis://user:password@host:6379/0, with a numeric port and "
        "database, options that suit its scheme, and special characters in its password percent-encoded."
    )


def _read(urls: list[SplitResult]) -> RedisURL:
    """Parse the parts of a URL. There are several if it is Celery's list of sentinels, separated by semicolons."""
    first = urls[0]
    if first.scheme not in SCHEMES:
        schemes = ", ".join(f"{scheme}://" for scheme in SCHEMES)
        raise ConfigurationError(f"the Redis URL is malformed. It must start with one of {schemes}")
    if len(urls) > 1 and any(url.scheme != "sentinel" for url in urls):
        raise ConfigurationError(
            "the Redis URL lists several servers, but a cluster's runs are all in one. Name one, or use Sentinel."
        )
    scheme = SCHEMES[first.scheme]
    if scheme != "unix" and any("@" in url.path + url.fragment + url.query.partition("=")[0] for url in urls):
        raise ValueError  # an unescaped password spilled over
    credentials, at, _ = first.netloc.rpartition("@")
    hosts = ",".join(url.netloc.rpartition("@")[2].rstrip(";") for url in urls)
    query = {_CELERY_NAMES.get(name, name): value for url in urls for name, value in parse_qsl(url.query)}
    shown, server = f"{first.scheme}://{hosts}{first.path}", first

    sentinels, master = [], ""
    if first.scheme.endswith("sentinel"):
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        sentinels = [(each.hostname or "localhost", each.port or 26379) for each in addresses]
        master, database = query.pop("master_name", ""), first.path.strip("/;")
        if first.scheme != "sentinel":
            master, _, database = database.partition("/")
        elif any(name.startswith("ssl_") for name in query):  # which is how kombu is told to use TLS
            scheme = "rediss"
        if not master:
            raise ConfigurationError(
                "the Redis URL names no master for Sentinel. Write redis+sentinel://host:26379/MASTER/0, or end "
                "Celery's sentinel:// URL with ?master_name=MASTER, the name in its broker_transport_options."
            )
        server = first._replace(netloc=f"{credentials}{at}master", path=f"/{database}")

    if scheme == "unix":
        query.pop("socket_keepalive", None)  # which is for TCP
    else:
        int(server.path.strip("/") or 0)  # redis-py would take any other path for database 0
    options = parse_url(f"{scheme}://{server.netloc}{server.path}")  # type: ignore[no-untyped-call]
    for host in (options.get("host", ""), *(host for host, _ in sentinels)):
        host.encode("idna")  # as a socket will, with an error that redis-py does not catch
    _check_names(query, tls=scheme == "rediss", sentinel=bool(sentinels), has_at="@" in first.query)
    from_query = {name: _value(name, text) for name, text in query.items() if name not in _IGNORED}
    # As in redis-py, the query overrides only the database. As in Celery, a provider replaces the credentials.
    options = from_query | options | {name: from_query[name] for name in from_query.keys() & {"db"}}
    if "credential_provider" in options:
        options = {name: value for name, value in options.items() if name not in ("username", "password")}
    return RedisURL(shown, options, tuple(sentinels), master)


def _check_names(query: dict[str, str], *, tls: bool, sentinel: bool, has_at: bool) -> None:
    known = _OPTIONS | _IGNORED | (_SENTINEL_OPTIONS if sentinel else set())
    for name in query:
        if name.partition("_")[0] == "ssl" and not tls:
            raise ConfigurationError("the Redis URL has options for TLS, but does not start with rediss://")
        if name not in known and has_at:
            raise ValueError  # the name may be part of an unescaped password
        if name not in known:
            raise ConfigurationError(f"the Redis URL has the option {name!r}, which is not supported. Remove it.")


def _value(name: str, text: str) -> Any:
    if name == "credential_provider":
        return _ImportedCredentials(text)
    try:
        if name in _READERS:
            return _READERS[name][0](text)
        return parse_url(f"redis://?{urlencode({name: text})}")[name]  # type: ignore[no-untyped-call]
    except (ValueError, KeyError):
        wanted = _READERS[name][1] if name in _READERS else "a value that redis-py takes"
        raise ConfigurationError(f"the Redis URL's option {name!r} must be {wanted}.") from None


def _verify_mode(text: str) -> ssl.VerifyMode:
    """Reads `none`, `CERT_NONE`, and what formatting `ssl.CERT_NONE` into a URL gives."""
    if text.isdigit():
        return ssl.VerifyMode(int(text))
    return ssl.VerifyMode["CERT_" + text.upper().rpartition("CERT_")[2]]


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def _word(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError
    return text


# redis-py accepts any value for these, or too few, and fails only when it connects.
_READERS: dict[str, tuple[Callable[[str], object], str]] = {
    "ssl_cert_reqs": (_verify_mode, "required, optional or none"),
    "ssl_min_version": (lambda text: ssl.TLSVersion(int(text)), "the number of an ssl.TLSVersion, such as 772"),
    "socket_timeout": (_seconds, "a positive number of seconds"),
    "socket_connect_timeout": (_seconds, "a positive number of seconds"),
    "client_name": (_word, "ASCII without spaces"),
}


class _ImportedCredentials(redis.CredentialProvider):
    """The provider whose class a URL names. When it fails, the connection fails, and so is tried again."""

    def __init__(self, name: str) -> None:
        try:
            provider = pkgutil.resolve_name(name)()
        except Exception as error:
            raise ConfigurationError(
                f"the Redis URL's credential_provider cannot be made: {error!r}. It must name a class that takes no "
                "arguments, as package.module.Class, and that every process can import."
            ) from None
        if not isinstance(provider, redis.CredentialProvider):
            raise ConfigurationError("the Redis URL's credential_provider is not a redis.CredentialProvider.")
        self._provider = provider

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        try:
            return self._provider.get_credentials()
        except Exception as error:
            raise redis.ConnectionError(f"its credential_provider raised {error!r}") from error
