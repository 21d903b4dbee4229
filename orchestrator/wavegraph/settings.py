"""Settings, read from `WAVEGRAPH_*` variables."""

from __future__ import annotations

import os
from functools import cache
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from wavegraph.exceptions import ConfigurationError

MAX_VALUE_BYTES = 16 * 2**20
LEASE_SECONDS = 10


def variable(field: object) -> str:
    return f"WAVEGRAPH_{field}".upper()


class Environment(BaseModel):
    """A group of variables. pydantic-settings would slow every import, for sources that we have no use for."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, **overrides: Any) -> Self:
        """An empty variable is as good as none. An override of `None`, such as a flag not given, leaves it in force."""
        found = {name: value for name in cls.model_fields if (value := os.environ.get(variable(name)))}
        try:
            return cls(**found | {name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            problems = (f"{variable(each['loc'][0])}: {each['msg']}" for each in error.errors())
            raise ConfigurationError("; ".join(problems)) from None


class Settings(Environment):
    """What the processes of one cluster share."""

    url: str | None = Field(None, repr=False)
    prefix: str = Field("wavegraph", pattern=r"^[\w.:-]+$")
    lease_seconds: PositiveFloat = LEASE_SECONDS
    grace_seconds: float = Field(25, ge=0)
    max_step_seconds: float = Field(60, gt=0, le=86_400)
    migrate_after_seconds: float = Field(300, ge=0)
    allow_rollback: bool = False
    retention_seconds: PositiveFloat = 7 * 86_400
    series_idle_seconds: PositiveFloat = 30 * 86_400
    archive: str | None = Field(None, repr=False)
    archive_after_seconds: float = Field(600, ge=0)
    archive_retention_seconds: PositiveFloat = 90 * 86_400
    blobs: str | None = None
    wait_for_replicas: int = Field(0, ge=0)
    development: bool = False


class Logs(Environment):
    """How a long-lived process writes its log."""

    log_format: Literal["text", "json"] = "text"


class Encryption(Environment):
    """The keys that what is stored is encrypted with. They hold in one process too."""

    encryption_keys: str | None = Field(None, repr=False)


class Bounds(Environment):
    """The sizes past which work is refused. They hold in one process too."""

    max_value_bytes: PositiveInt = MAX_VALUE_BYTES
    max_depth: int = Field(100, gt=0, le=180)
    max_call_depth: PositiveInt = 100
    max_nodes: PositiveInt = 20_000
    max_events: PositiveInt = 1_000_000
    max_queued_runs: PositiveInt = 1_000
    max_id_length: PositiveInt = 200
    max_cache_bytes: PositiveInt = 64 * 2**20

    def passed(self, name: str) -> str:
        """The end of a refusal's message."""
        return f"the limit is {getattr(self, name):,} ({variable(name)})"


@cache
def bounds() -> Bounds:
    return Bounds.read()


ALIKE_EVERYWHERE = ("lease_seconds", "wait_for_replicas", *Bounds.model_fields)
ALIKE_ON_COORDINATORS = (
    "retention_seconds", "series_idle_seconds", "migrate_after_seconds", "allow_rollback",
    "archive", "archive_after_seconds", "archive_retention_seconds",
)  # fmt: skip


def published(settings: Settings) -> dict[str, str]:
    """A process's settings for `doctor`, without the defaults. A URL may hold a password, so it shows as `set`."""
    changed = settings.model_dump(exclude_defaults=True) | bounds().model_dump(exclude_defaults=True)
    return {
        name: "set" if isinstance(value, str) else f"{value:.15g}"
        for name, value in changed.items()
        if name in (*ALIKE_EVERYWHERE, *ALIKE_ON_COORDINATORS, "development")
    }
