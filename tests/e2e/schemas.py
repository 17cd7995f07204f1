"""Schemas in the shapes that pydantic, zod and OpenAI's guides give them, and python3-jsonschema to judge by."""

import datetime
import json
import re
from typing import Any, NamedTuple

import jsonschema

Schema = dict[str, Any]
STRING, INTEGER, NUMBER, BOOLEAN, NULL = ({"type": name} for name in ("string", "integer", "number", "boolean", "null"))

URI = r"[a-z][a-z0-9+.-]*:([\w.~:/?#@!$&'()*+,;=-]|%[0-9a-fA-F]{2})+"

# jsonschema checks the last three only with packages that it merely suggests.
FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "regex", "uuid"])
FORMATS.checks("date-time", ValueError)(lambda x: not isinstance(x, str) or datetime.datetime.fromisoformat(x).tzinfo)
FORMATS.checks("time", ValueError)(lambda x: not isinstance(x, str) or datetime.time.fromisoformat(x).tzinfo)
FORMATS.checks("uri")(lambda x: not isinstance(x, str) or re.fullmatch(URI, x))


def validator(schema: Schema) -> Any:
    judge = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return judge(schema, format_checker=FORMATS)


def check(schema: Schema, text: str) -> None:
    validator(schema).validate(json.loads(text))


def response_format(schema: Schema) -> Schema:
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def record(optional: str = "", /, **properties: Schema) -> Schema:
    required = [name for name in properties if name not in optional.split()]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def array(items: Schema, **keywords: Any) -> Schema:
    return {"type": "array", "items": items} | keywords


def text(most: int, **keywords: Any) -> Schema:
    return STRING | {"maxLength": most} | keywords


def ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


class Case(NamedTuple):
    subject: str  # to ask a real model for
    schema: Schema
    example: Any


ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
SAFE = {"minimum": -(2**53) + 1, "maximum": 2**53 - 1}
PETS = {
    "Cat": record(kind={"const": "cat", "type": "string"}, lives=INTEGER | {"minimum": 1, "maximum": 9}),
    "Dog": record("kind", kind={"const": "dog", "default": "dog"}, lives=INTEGER),
}
SUM = {"anyOf": [INTEGER, record(left=ref("Sum"), right=ref("Sum"))]}
SIDE = INTEGER | {"format": "int32", "enum": [1, 2]}
POINT = {"type": "array", "items": [NUMBER, NUMBER], "additionalItems": False, "minItems": 2}

CASES = [
    Case(
        "a person",
        record("nick", name=text(30, minLength=2, title="Name"), nick=STRING, age=INTEGER | SAFE),
        {"name": 'Zoë "👋" \\\n', "age": -41},
    ),
    Case(
        "the sentiment of 'I love it'",
        record(sentiment={"enum": ["good", "bad", "good enough"]}, score=NUMBER | {"minimum": 0, "maximum": 1}),
        {"sentiment": "good enough", "score": 0.125},
    ),
    Case("three colours", array(text(12), minItems=3, maxItems=3), ["red", "", "twelve chars"]),
    Case(
        "a meeting",
        record(day=STRING | {"format": "date"}, at=STRING | {"format": "time"}, remote=BOOLEAN),
        {"day": "2024-02-29", "at": "23:59:59+02:00", "remote": False},
    ),
    Case("a moment", record(when=STRING | {"format": "date-time"}), {"when": "1999-12-31T23:00:00.5Z"}),
    Case("a session", record(id=STRING | {"format": "uuid"}), {"id": "123e4567-e89b-12d3-a456-426614174000"}),
    Case(
        "a server",
        record(v4=STRING | {"format": "ipv4"}, v6=STRING | {"format": "ipv6"}),
        {"v4": "192.0.2.255", "v6": "2001:db8::1"},
    ),
    Case(
        "a contact",
        record(email=text(40, format="email", pattern=ZOD_EMAIL), site=text(40, format="uri", minLength=1)),
        {"email": "a.b+c@mail.example.org", "site": "https://example.org/a%20b?c=d#e"},
    ),
    Case(
        "a product",
        record(sku=STRING | {"pattern": r"^[A-Z]{3}-\d{4}$"}, price={"anyOf": [NUMBER, text(8, pattern=DECIMAL)]}),
        {"sku": "ABC-0042", "price": "19.99"},
    ),
    Case(
        "a pet",
        record(pet={"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}}) | {"$defs": PETS},
        {"pet": {"kind": "dog", "lives": 1}},
    ),
    Case(
        "a tree of two nodes",
        record(label=text(10), children=array({"$ref": "#"}, maxItems=2)),
        {"label": "a", "children": [{"label": "b", "children": [{"label": "c", "children": []}]}]},
    ),
    Case("the sum of 1 and 2", ref("Sum") | {"$defs": {"Sum": SUM}}, {"left": {"left": 1, "right": 2}, "right": 3}),
    Case(
        "a city and its year of founding",
        {"type": "array", "prefixItems": [text(20), INTEGER], "minItems": 2, "maxItems": 2},
        ["Bonn", -11],
    ),
    Case(
        "a point",
        record(at=POINT) | {"$schema": "http://json-schema.org/draft-07/schema#"},
        {"at": [-0.5, 6.02e23]},
    ),
    Case(
        "the counts of two fruits",
        {"type": "object", "additionalProperties": INTEGER | {"exclusiveMinimum": 0}}
        | {"propertyNames": {"pattern": "^[a-z]{1,8}$"}, "minProperties": 1, "maxProperties": 3},
        {"figs": 2, "limes": 10},
    ),
    Case(
        "a book that has no subtitle",
        record(title=text(30), subtitle={"type": ["string", "null"], "maxLength": 20}, year={"anyOf": [INTEGER, NULL]}),
        {"title": "Emma", "subtitle": None, "year": 1815},
    ),
    Case(
        "a song",
        record(side=SIDE, year={"anyOf": [{"anyOf": [{"not": {}}, INTEGER]}, NULL]})
        | {"additionalProperties": {"not": {}}},
        {"side": 1, "year": 1965},
    ),
    Case(
        "the weather",
        record(
            celsius=NUMBER | {"exclusiveMinimum": -273.15, "exclusiveMaximum": 60.5},
            humidity=INTEGER | {"minimum": 5, "maximum": 100, "multipleOf": 5},
        ),
        {"celsius": -273.1499, "humidity": 95},
    ),
    Case(
        "a task",
        record(level={"allOf": [ref("Level")], "description": "How urgent"}, tags={"const": {"a": [1, None]}})
        | {"$defs": {"Level": {"enum": [1, 2.5, "high", None, True]}}},
        {"level": 2.5, "tags": {"a": [1, None]}},
    ),
    Case(
        "a setting",
        {"allOf": [{"properties": {"key": text(9)}, "required": ["key"]}, {"properties": {"key": {"minLength": 3}}}]}
        | {"type": "object", "properties": {"key": {}}, "additionalProperties": BOOLEAN, "maxProperties": 2},
        {"key": "abc", "keys": True},
    ),
    Case(
        "the steps to solve 2x = 6",
        record(steps=array(record(why=text(40), result=text(12)), minItems=1, maxItems=2), x=INTEGER),
        {"steps": [{"why": "Halve both sides.", "result": "x = 3"}], "x": 3},
    ),
]
