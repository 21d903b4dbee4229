"""Settings, read from `WAVEGRAPH_*` variables."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wavegraph.exceptions import ConfigurationError


class _Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAVEGRAPH_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, **overrides: Any) -> Self:
        """An override of `None`, such as a flag that was not given, leaves the variable in force."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            problems = (f"WAVEGRAPH_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
            raise ConfigurationError("; ".join(problems)) from None


class Settings(_Environment):
    """What the processes of one cluster share."""

    url: str | None = Field(None, repr=False)
    prefix: str = Field("wavegraph", pattern=r"^[\w.:-]+$")
    lease_seconds: PositiveFloat = 10
    grace_seconds: float = Field(25, ge=0)
    migrate_after_seconds: float = Field(300, ge=0)
    retention_seconds: PositiveFloat = 7 * 86_400


class Logs(_Environment):
    """How a long-lived process writes its log."""

    log_format: Literal["text", "json"] = "text"


class Bounds(_Environment):
    """The sizes past which work is refused. They hold in one process too."""

    max_value_bytes: PositiveInt = 16 * 2**20
    max_depth: int = Field(100, gt=0, le=180)
    max_nodes: PositiveInt = 20_000
    max_events: PositiveInt = 1_000_000
    max_id_length: PositiveInt = 200

    def passed(self, name: str) -> str:
        """The end of a refusal's message."""
        return f"the limit is {getattr(self, name):,} (WAVEGRAPH_{name.upper()})"


@cache
def bounds() -> Bounds:
    return Bounds.read()
