"""What the OpenAPI document says beyond what FastAPI reads off the routes: the problems, and the tokens."""

from __future__ import annotations

import json
from http import HTTPStatus
from typing import Any

from wavegraph.web.access import COOKIE
from wavegraph.web.problems import MEDIA_TYPE, Problem
from wavegraph.web.rules import RuledApp

_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": COOKIE},
    "stream_token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
}
_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
_PUBLISHED_NAMES = {
    "QuestionView": "Interrupt",
    "QuestionListing": "Listing_Interrupt_",
    "RunView": "Run",
    "SessionView": "Session",
}
"""Generated clients name their classes after the schemas, so a schema keeps the name under which it was released."""


class Api(RuledApp):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()  # the same dict each time
        document["components"]["securitySchemes"] = _SCHEMES
        schemas = document["components"]["schemas"]
        schemas["Problem"] = Problem.model_json_schema()
        for unused in ("HTTPValidationError", "ValidationError"):
            schemas.pop(unused, None)
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                responses = operation["responses"]
                if (needs := self.rule_for(method.upper(), path).needs) != "nothing":
                    schemes = ["stream_token"] if needs == "stream_token" else ["token", "cookie"]
                    operation["security"] = [{name: []} for name in schemes]
                for status in [code for code in responses if code[0] in "45"]:
                    responses[status] = {"description": HTTPStatus(int(status)).phrase, "content": _CONTENT}
                responses["default"] = {"description": "Any other problem", "content": _CONTENT}
        text = json.dumps(document)
        for name, published in _PUBLISHED_NAMES.items():  # in the schema's key, its title and references to it
            text = text.replace(f'{name}"', f'{published}"')
        renamed: dict[str, Any] = json.loads(text)
        renamed["components"]["schemas"] = dict(sorted(renamed["components"]["schemas"].items()))
        return renamed
