"""How a tool call ended, as the journal stores it. A replay must send the model what the call itself did."""

from __future__ import annotations

import json
import math
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunUsage, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_core import InitErrorDetails, PydanticCustomError, to_jsonable_python

SIGNALS = (ModelRetry, ValidationError, ToolFailed, ApprovalRequired, CallDeferred)
"""The exceptions that pydantic-ai handles. Any other fails the node, and is not journalled."""


class ToolOutcome(BaseModel):
    """A tool's result or signal. Fields with a default are absent from older journals."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    kind: Literal["value", "tool_return", "retry", "failed", "approval", "deferred"]
    result: ToolReturn[Any]
    spent: RunUsage | None = None
    """What the agents that it called added to the usage of this one."""
    is_converted: bool = False
    """The value was neither a list nor `None`, though its JSON may be one: a tuple, say, or NaN."""
    invalid: tuple[str, list[dict[str, Any]]] | None = None
    """The title and details of a `ValidationError`."""
    deferral: Literal["external", "question"] = "external"

    @classmethod
    def returned(cls, value: object) -> Self:
        result = value if isinstance(value, ToolReturn) else ToolReturn(value)
        return cls.model_construct(
            kind="tool_return" if result is value else "value",
            result=result,
            is_converted=not isinstance(result.return_value, list | None),
        )

    @classmethod
    def raised(cls, error: ModelRetry | ValidationError | ToolFailed | ApprovalRequired | CallDeferred) -> Self:
        match error:
            case ValidationError():
                details = error.errors(include_url=False, include_context=False)
                plain = to_jsonable_python(details, by_alias=False, serialize_unknown=True)
                return cls.model_construct(kind="retry", result=ToolReturn(str(error)), invalid=(error.title, plain))
            case ModelRetry():
                return cls.model_construct(kind="retry", result=ToolReturn(error.message))
            case ToolFailed():
                return cls.model_construct(kind="failed", result=ToolReturn(error.message))
            case ApprovalRequired():
                return cls.model_construct(kind="approval", result=ToolReturn(None, metadata=error.metadata))
            case CallDeferred():
                result = ToolReturn(None, metadata=error.metadata)
                return cls.model_construct(kind="deferred", result=result, deferral=error.kind)

    def entry(self) -> Any:
        """Its JSON form. pydantic-ai shows the model a value by its aliases."""
        return json.loads(self.model_dump_json(by_alias=True))

    def deliver(self) -> Any:
        """Return or raise what the tool did."""
        value = self.result.return_value
        match self.kind:
            case "retry":
                raise _validation_error(*self.invalid) if self.invalid else ModelRetry(str(value))
            case "failed":
                raise ToolFailed(str(value))
            case "approval":
                raise ApprovalRequired(self.result.metadata)
            case "deferred":
                raise CallDeferred(self.result.metadata, kind=self.deferral)
        # pydantic-ai sends a list item by item but a tuple as one array, and `None` as no text but NaN as "null".
        if self.is_converted and isinstance(value, list | None):
            self.result.return_value = math.nan if value is None else tuple(value)
        return self.result.return_value if self.kind == "value" else self.result


def _validation_error(title: str, details: list[dict[str, Any]]) -> ValidationError:
    errors = [
        InitErrorDetails(
            type=PydanticCustomError(each["type"], each["msg"]), loc=tuple(each["loc"]), input=each["input"]
        )
        for each in details
    ]
    return ValidationError.from_exception_data(title, errors)
