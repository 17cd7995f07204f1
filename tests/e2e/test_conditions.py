"""not, if, oneOf, dependencies and the other keywords that rule values out, held against python3-jsonschema."""

import json

from schemas import BOOLEAN, INTEGER, NUMBER, STRING, array, check, record, ref, response_format, text, validator
from scripted import scripted_model
from walks import CLOSERS, by_lot, id_of, ids_of

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
ABC = record("a b c", a=INTEGER, b=INTEGER, c=STRING)
MAP = {"type": "object", "additionalProperties": True}
ONE = {"properties": {"a": {"const": 1}}, "required": ["a"]}

NUMBERS = [-3, -0.75, 0, 0.1, 0.5, 1, 1.5, 2, 3, 4.5, 6, "a", None]
STRINGS = ["", "a", "ab", "b", "abc", "1.2.3.4", "::1", 1, None, True, False]
OBJECTS = [{}, {"a": 1}, {"a": 2}, {"b": 1}, {"a": 1, "b": 2}, {"a": 2, "b": 2}, {"a": 1, "c": "x"}, {"c": "x"}]
OBJECTS += [{"a": 1, "b": 1, "c": ""}, {"ab": 1}, {"ab": 7}, {"ax": 7}, {"xb": 1}, {"x": "y"}, {"a": "x"}]
ARRAYS = [[], [1], [1, 1], [1, 12], [12, 1, "a"], ["a"], ["a", "a"], ["a", "ab"], ["ab", "b", "ab"], ['a"', "a"]]
ARRAYS += [["\\", '","', "\\"], ["[", "", '["']]

# The grammar of each schema must accept just the valid ones among the values beside it.
TRIALS = [
    (
        NUMBERS,
        [
            NUMBER | {"multipleOf": 0.25},
            NUMBER | {"multipleOf": 1.5, "not": INTEGER},
            NUMBER | {"not": {"minimum": 0.5, "exclusiveMaximum": 3}},
            NUMBER | {"not": {"enum": [0, 1.5, "a"]}},
            INTEGER | {"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]},
            {"oneOf": [INTEGER, NUMBER | {"maximum": 1}]},
            {"enum": NUMBERS, "if": {"minimum": 1}, "then": {"multipleOf": 1.5}, "else": INTEGER},
            DRAFT_7 | {"not": ref("a") | {"minimum": 2}, "$defs": {"a": INTEGER}},
        ],
    ),
    (
        STRINGS,
        [
            {"not": {"enum": ["a", True, None]}},
            STRING | {"not": {"pattern": "^a", "maxLength": 2}},
            {"oneOf": [text(2), STRING | {"pattern": "b"}, BOOLEAN]},
            STRING | {"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
            STRING | {"format": "colour", "not": {"not": {"minLength": 2}}},
        ],
    ),
    (
        OBJECTS,
        [
            ABC | {"not": {"required": ["a", "b"]}},
            ABC | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}, {"required": ["c"]}]},
            ABC | {"if": ONE, "then": {"required": ["c"]}, "else": {"properties": {"c": False}}},
            ABC | {"minProperties": 2, "maxProperties": 2},
            ABC | {"not": {"dependentRequired": {"a": ["b"]}}},
            ABC | DRAFT_7 | {"dependencies": {"b": ["a"], "c": ONE}},
            MAP | {"dependentSchemas": {"a": {"required": ["b"]}}},
            MAP | {"propertyNames": {"anyOf": [{"const": "x"}, {"not": {"pattern": "[bx]"}}]}},
            {"oneOf": [record("a", a=INTEGER), record("a b", a={"const": 2}, b=INTEGER)]},
            record("a", a={}) | {"patternProperties": {"^a": INTEGER, "b$": {"maximum": 1}}},
            {"patternProperties": {"^[ab]": INTEGER}, "additionalProperties": STRING},
            {"enum": OBJECTS, "not": {"patternProperties": {"^a": {"maximum": 1}}}},
        ],
    ),
    (
        ARRAYS,
        [
            array(STRING, uniqueItems=True),
            array({"enum": [1, 12, "a", 1.0]}, uniqueItems=True, minItems=2),
            {"anyOf": [array(STRING, uniqueItems=True), array(STRING, maxItems=2)]},
            {"type": "array", "contains": {"const": "a"}},
            {"type": "array", "not": {"contains": STRING}},
            {"type": "array", "not": {"items": INTEGER}},
            {"enum": ARRAYS, "uniqueItems": True, "items": STRING},
        ],
    ),
]


def test_a_value_is_accepted_just_if_it_is_valid(client, folder):
    """Each text is one token, which ends in a newline so that it can come only if the value is whole."""
    lines = {json.dumps(value) + "\n" for values, _ in TRIALS for value in values}
    options = {"model": scripted_model(folder / "model", ["on"], spare=lines), "prompt": [1], "max_tokens": 1}
    ids = ids_of(folder / "model")
    for values, schemas in TRIALS:
        for schema in schemas:
            verdicts = []
            for value in values:
                line = json.dumps(value) + "\n"
                bias = {str(id_of(ids, line)): 1e4}
                reply = client.call("complete", response_format=response_format(schema), logit_bias=bias, **options)
                verdicts.append(reply["text"] == line)
                assert verdicts[-1] == validator(schema).is_valid(value), (schema, value)
            assert any(verdicts) and not all(verdicts)


def test_any_walk_ends_in_a_valid_value(client, folder):
    scripted_model(folder / "model", ['","', '""', '"a"', "\\u0061"])
    options = by_lot(folder / "model", [*CLOSERS, "a"], odds=4) | {"prompt": [1], "max_tokens": 200}
    schemas = [schema for _, group in TRIALS for schema in group]
    schemas += [STRING | {"format": "regex"}, array({"pattern": "^a*$"}, uniqueItems=True, minItems=3)]
    for schema in schemas:
        sent = [client.send("complete", response_format=response_format(schema), seed=n, **options) for n in range(6)]
        texts = [reply["text"] for reply in map(client.wait, sent) if reply["finish_reason"] == "stop"]
        assert texts, schema
        for written in texts:
            check(schema, written)
