"""Our own normal form of a JSON Schema: what it accepts, in a form that is the same in every process.

It leaves out annotations, such as defaults, titles and our own marks, and the names and order of `$defs`. It sorts
whatever is a set, and evens out the known differences between releases of pydantic. Graphs' versions are hashes of it,
so a change here gives unchanged graphs new versions.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from wavegraph.model.codec import digest
from wavegraph.model.state import Schema

# The keywords that decide what a schema accepts, by the kind of their value. All others are left out.
_VALUES = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("minProperties", "maxProperties", "dependentRequired"),
}
_SETS_OF_VALUES = {"type", "enum", "required"}
_SCHEMAS = {
    *("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("contentSchema", "not", "if", "then", "else"),
}
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
_SETS_OF_SCHEMAS = {"anyOf", "oneOf", "allOf"}

# pydantic writes a constraint under its own name, or under a string's, where it follows a validator.
_SYNONYMS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_SYNONYMS |= {"multiple_of": "multipleOf"}
_ARRAY_SYNONYMS = _SYNONYMS | {"minLength": "minItems", "maxLength": "maxItems"}
_OBJECT_SYNONYMS = _SYNONYMS | {"minLength": "minProperties", "maxLength": "maxProperties"}

_KEYWORDS = {"$ref", "const", "prefixItems"}.union(
    _VALUES, _SETS_OF_VALUES, _SCHEMAS, _NAMED_SCHEMAS, _SETS_OF_SCHEMAS, _SYNONYMS
)

_DECIMAL_PATTERN = "^(?!^[-+.]*$)"  # only pydantic 2.12 and 2.13 give a Decimal a pattern, which starts like this


@dataclass(eq=False)
class _Subschema:
    rules: dict[str, str] = field(default_factory=dict)
    """The JSON of each keyword that holds no schema."""
    children: list[tuple[str, _Subschema]] = field(default_factory=list)
    """Each with its role, such as "properties/name". Children of one role form a set."""


def normal_form(schema: Schema) -> Schema:
    """Describe each distinct subschema once, under a name that is a digest of its content.

    A recursive model cannot be written out as a tree. So all subschemas start with one name, and each round renames
    them for their rules and their children's names, until a round tells no more of them apart.
    """
    root, subschemas = _parse(schema)
    names = dict.fromkeys(subschemas, "")
    while True:
        described = {each: _describe(each, names) for each in subschemas}
        if len(set(described.values())) == len(set(names.values())):
            return {"root": names[root], "parts": dict(sorted((names[each], described[each]) for each in subschemas))}
        names = {each: digest(description) for each, description in described.items()}


def _describe(subschema: _Subschema, names: dict[_Subschema, str]) -> str:
    return _text([subschema.rules, sorted({(role, names[child]) for role, child in subschema.children})])


def _parse(schema: Schema) -> tuple[_Subschema, list[_Subschema]]:
    """Return the root and all that it leads to. A `$ref` gives the same result as its definition written in place."""
    definitions = {f"#/$defs/{name}": each for name, each in schema.get("$defs", {}).items()}
    found: dict[int, _Subschema] = {}
    kept: list[Any] = []  # so that no id in `found` is used again
    pending: list[tuple[_Subschema, list[tuple[str, Any]]]] = []

    def subschema_of(part: Any) -> _Subschema:
        followed = set()
        while id(part) not in found:
            kept.append(part)
            rules, children = _split(part, definitions)
            is_wrapper = not rules and len(children) == 1 and children[0][0] in _SETS_OF_SCHEMAS
            if is_wrapper and id(part) not in followed:
                followed.add(id(part))
                part = children[0][1]
            else:
                found[id(part)] = _Subschema(rules)
                pending.append((found[id(part)], children))
        return found[id(part)]

    root = subschema_of(schema)
    while pending:
        parent, children = pending.pop()
        parent.children = [(role, subschema_of(child)) for role, child in children]
    return root, list(found.values())


def _split(part: Any, definitions: dict[str, Any]) -> tuple[dict[str, str], list[tuple[str, Any]]]:
    """Return a schema's own rules, and the schemas directly inside it with their roles."""
    if not isinstance(part, dict):
        return {} if part is True else {"is": _text(part)}, []
    rules: dict[str, str] = {}
    children: list[tuple[str, Any]] = []
    for keyword, value in _standard_keywords(part).items():
        if keyword == "$ref" and str(value) in definitions:
            children.append(("allOf", definitions[value]))
        elif keyword in _VALUES or keyword == "$ref":
            rules[keyword] = _text(value)
        elif keyword in _SETS_OF_VALUES:
            rules[keyword] = _text(sorted(set(map(_text, value if isinstance(value, list) else [value]))))
        elif keyword in _SCHEMAS:
            children.append((keyword, value))
        elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            children += [(f"{keyword}/{name}", each) for name, each in value.items()]
        elif keyword in _SETS_OF_SCHEMAS and isinstance(value, list):
            children += [(keyword, each) for each in value]
        elif keyword == "prefixItems" and isinstance(value, list):
            children += [(f"{keyword}/{index}", each) for index, each in enumerate(value)]
    return rules, children


def _standard_keywords(part: dict[str, Any]) -> dict[str, Any]:
    """Choose one spelling for each rule that has several."""
    synonyms = {"array": _ARRAY_SYNONYMS, "object": _OBJECT_SYNONYMS}.get(str(part.get("type")), _SYNONYMS)
    part = {synonyms.get(keyword, keyword): value for keyword, value in part.items()}
    if "const" in part:
        part["enum"] = [part.pop("const")]
    for keyword in ("items", "additionalProperties", "propertyNames"):
        if keyword in part and _accepts_anything(part[keyword]):
            del part[keyword]
    if str(part.get("pattern")).startswith(_DECIMAL_PATTERN):
        del part["pattern"]
    if isinstance(part.get("anyOf"), list):
        part["anyOf"] = _choices(part["anyOf"])
    return part


def _accepts_anything(part: Any) -> bool:
    return part is True or (isinstance(part, dict) and not _KEYWORDS & part.keys())


def _choices(union: list[Any]) -> list[Any]:
    """Flatten a union, and list each choice once. pydantic does neither to a choice that has an annotation."""
    choices: dict[str, Any] = {}
    for choice in union:
        rules = {key: choice[key] for key in _KEYWORDS & choice.keys()} if isinstance(choice, dict) else choice
        if isinstance(rules, dict) and list(rules) == ["anyOf"] and isinstance(rules["anyOf"], list):
            choices |= {_text(each): each for each in _choices(rules["anyOf"])}
        else:
            choices[_text(rules)] = rules
    if _text({"type": "string", "format": "fraction"}) in choices:
        choices.pop(_text({"type": "number"}), None)  # a Fraction takes a number, but only pydantic 2.14 says so
    return list(choices.values())


def _text(value: object) -> str:
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, sort_keys=True)
