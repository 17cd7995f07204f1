"""response_format and forced calls. A model that draws by lot must still write what python3-jsonschema accepts."""

import json
import random

import pytest
from harness import MODELS
from schemas import BOOLEAN, CASES, INTEGER, NULL, STRING, array, check, record, ref, response_format, text, validator
from scripted import scripted_model
from tool_calls import (
    ARGUMENTS,
    ASK,
    CALL,
    FORECAST,
    GRANITE,
    HARMONY,
    HARMONY_CALL,
    HARMONY_MARKERS,
    HERMES_REPLY,
    OPENS_THINK,
    THINKS,
    TOOLS,
    TURNS,
    XML,
    XML_REPLY,
    chat,
)
from walks import CLOSERS, by_lot, id_of, ids_of

ANSWER = record(rain=BOOLEAN)
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
ZIP = "<parameter=zip>50667</parameter>"
RAIN = '{"rain": true}'


def finished(client, method, count, **options):
    sent = [client.send(method, seed=seed, max_tokens=1500, **options) for seed in range(count)]
    replies = [reply for reply in map(client.wait, sent) if reply["finish_reason"] != "length"]
    assert len(replies) > count // 2
    return replies


def tool(name, parameters, **members):
    return {"type": "function", "function": {"name": name, "parameters": parameters} | members}


def test_any_walk_ends_in_a_valid_value(client, folder):
    scripted_model(folder / "model", ['"},', '":"', "\\u", "\\ud83d", 'é"', "null", "00"])
    options = by_lot(folder / "model", CLOSERS) | {"prompt": [1]}
    for case in CASES:
        replies = finished(client, "complete", 10, response_format=response_format(case.schema), **options)
        for reply in replies:
            check(case.schema, reply["text"])
            written = client.call("detokenize", model=folder / "model", tokens=reply["tokens"])["text"]
            assert written == reply["text"] + "<|end|>" and "\ufffd" not in written
        assert len({reply["text"] for reply in replies}) > 1
    for reply in finished(client, "complete", 10, response_format={"type": "json_object"}, **options):
        assert isinstance(json.loads(reply["text"]), dict)


def mutated(value, lots):
    """The value with one thing changed, in the same order."""
    if isinstance(value, dict | list) and value and lots.random() < 0.9:
        changed = value.copy()
        key = lots.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if lots.random() < 0.15:
            del changed[key]
        else:
            changed[key] = mutated(value[key], lots)
        return changed
    if isinstance(value, str) and lots.random() < 0.7:
        at = lots.randrange(len(value) + 1)
        return value[:at] + lots.choice(["", "0", "9", "a", "é", " ", value]) + value[at + 1 :]
    return lots.choice([None, True, -1, 0, 5, 10, 101, 0.5, 60.5, -273.15, "", "cat", [], {}])


def test_a_value_is_accepted_just_if_it_is_valid(client, folder):
    """Each text is one token, which ends in a newline so that it can come only if the value is whole."""
    lots, trials = random.Random(1), []
    for case in CASES:
        spellings = [{"indent": 2}, {"separators": (",", ":")}, {"ensure_ascii": False}]
        trials += [(case, json.dumps(case.example, **spelling) + "\n") for spelling in spellings]
        trials += [(case, json.dumps(mutated(case.example, lots)) + "\n") for _ in range(20)]
    model = scripted_model(folder / "model", ["on"], spare={written for _, written in trials})
    ids, verdicts = ids_of(folder / "model"), []
    for case, written in trials:
        options = {"logit_bias": {str(id_of(ids, written)): 1e4}, "response_format": response_format(case.schema)}
        accepted = client.call("complete", model=model, prompt=[1], max_tokens=1, **options)["text"] == written
        valid = validator(case.schema).is_valid(json.loads(written))
        # Formats are kept to their usual forms, and a property that tells a oneOf's branches apart is required.
        narrowed = (
            case.subject in ("a contact", "a moment", "a meeting", "a pet") and json.loads(written) != case.example
        )
        assert accepted == valid or (narrowed and valid), written
        verdicts.append(accepted)
    assert 0.25 < sum(verdicts) / len(verdicts) < 0.75


def nested(depth):
    return {"$defs": {str(at): record(a=ref(at + 1)) for at in range(depth)} | {str(depth): NULL}} | ref(0)


REFUSED = [
    (record(a={"unevaluatedProperties": False}), "unsupported", '"unevaluatedProperties" at #/properties/a'),
    (array(record(a=STRING), uniqueItems=True), "unsupported", '"uniqueItems" at #:'),
    (array(text(5), uniqueItems=True), "unsupported", '"uniqueItems"'),
    (array({"pattern": "^(a+|b)$"}, uniqueItems=True), "unsupported", '"uniqueItems"'),
    ({"type": "object", "not": {"patternProperties": {"a": STRING}}}, "unsupported", '"patternProperties" at #/not'),
    ({"contains": STRING, "minContains": 2}, "unsupported", '"minContains"'),
    ({"multipleOf": 0.1234}, "unsupported", '"multipleOf"'),
    ({"type": "object", "minProperties": 2}, "unsupported", '"minProperties"'),
    ({"dependentRequired": {str(name): [] for name in range(300)}}, "unsupported", "256 conditions"),
    ({"anyOf": [NULL, {"pattern": r"(a)\1"}]}, "unsupported", r'"pattern" at #/anyOf/1: \1'),
    ({"pattern": "a(?=b)"}, "unsupported", "lookahead"),
    ({"oneOf": [record(a=STRING), record(a=STRING)]}, "unsupported", '"oneOf"'),
    ({"$schema": DRAFT_4, "oneOf": [{"const": 1}, {"const": 2}]}, "unsupported", '"const" at #/oneOf/1'),
    ({"$ref": "other.json"}, "unsupported", '"$ref"'),
    (array(STRING, minItems=10**9), "unsupported", "too large"),
    ({"pattern": "((a{999}){999}){999}"}, "unsupported", "too large"),
    ({"allOf": [{"anyOf": [{"minLength": 1}, {"maxLength": 9}]} for _ in range(30)]}, "unsupported", "too large"),
    (nested(33), "unsupported", "32 deep"),
    ({"pattern": "(a"}, "invalid_request", '"pattern"'),
    ({"type": "text"}, "invalid_request", '"type"'),
    ({"minLength": -1}, "invalid_request", '"minLength"'),
    (ref("Missing"), "invalid_request", '"$ref"'),
    ({"anyOf": [{"$ref": "#"}, NULL]}, "invalid_request", '"$ref"'),
    (record(a={"$ref": "#"}), "invalid_request", "contradicts"),
    (INTEGER | {"minimum": 1.2, "maximum": 1.8}, "invalid_request", "contradicts"),
    (text(3, pattern="^a{4}"), "invalid_request", "contradicts"),
    (array(NULL, minItems=2, maxItems=1), "invalid_request", "contradicts"),
    (STRING | {"not": {}}, "invalid_request", "contradicts"),
    (STRING | {"enum": [1]}, "invalid_request", "contradicts"),
    (record() | {"required": ["a"]}, "invalid_request", "contradicts"),
]


def test_what_cannot_be_enforced_is_refused_by_name(client, folder):
    options = {"model": scripted_model(folder / "model", ["Hi"], template=THINKS), "messages": ASK}
    for schema, code, words in REFUSED:
        assert words in client.refused(code, "chat", response_format=response_format(schema), **options)
    forced = options | {"tool_choice": "required"}
    assert "must be an object" in client.refused("invalid_request", "chat", tools=[tool("sum", array(NULL))], **forced)
    tools = [tool("clock", record(a={"maxContains": 1}))]
    assert 'clock: "maxContains"' in client.refused("unsupported", "chat", tools=tools, **forced)
    for wrong, words in [
        ({"response_format": {"type": "yaml"}}, "json_object"),
        ({"response_format": {"type": "json_schema"}}, "json_schema"),
        ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
        ({"tool_choice": "any"}, "required"),
        ({"tool_choice": "required"}, "not among the tools"),
        ({"tool_choice": {"type": "function", "function": {"name": "clock"}}, "tools": TOOLS}, "not among the tools"),
    ]:
        assert words in client.refused("invalid_request", "chat", **wrong, **options)
    assert [row["state"] for row in client.call("ps")] in ([], ["tokenizer"])
    assert chat(client, options["model"], tools=tools)[1] == "Hi"


def test_a_model_that_only_opens_brackets_is_made_to_close_them(client, folder):
    scripted_model(folder / "model", ["on"])
    options = by_lot(folder / "model", ["["], odds=20) | {"prompt": [1], "max_tokens": 80, "seed": 1}
    written = client.call("complete", response_format=response_format(array({"$ref": "#"})), **options)["text"]
    assert written.startswith("[" * 33) and written[33:].lstrip().startswith("]")


def test_white_space_is_bounded(client, folder):
    scripted_model(folder / "model", ["on"])
    options = by_lot(folder / "model", ["\n", "\t"], odds=20) | {"prompt": [1], "seed": 1}
    reply = client.call("complete", response_format=response_format(ANSWER), **options)
    check(ANSWER, reply["text"])
    assert reply["finish_reason"] == "stop" and 10 < sum(map(str.isspace, reply["text"])) < 200
    assert reply["text"].lstrip("\n").startswith("{")


AWKWARD = record(
    "note",
    code={"anyOf": [text(2, pattern="^[0-9nul]*$"), INTEGER | {"minimum": 100}]},
    mode={"enum": ["1", 2, "a\n", "</parameter>"]},
    note=text(4),
    sizes=array(record(cm=INTEGER | {"minimum": 1, "maximum": 9}), maxItems=2),
)
OFFERED = {"awkward": AWKWARD, "by_reference": ref("A") | {"$defs": {"A": record(zip=text(2))}}, "clock": None}
CHAT_FORMATS = {
    "hermes": (THINKS, []),
    "opened": (OPENS_THINK, []),
    "special": (THINKS, ["<think>", "</think>", "<tool_call>", "</tool_call>"]),
    "xml": (XML, []),
    "granite": (GRANITE, ["<|tool_call|>"]),
    "granite 3.3": ("{# <think> <response> #}" + GRANITE, ["<|tool_call|>"]),
    "llama": (TURNS + "!", ["<|python_tag|>"]),
    "harmony": (HARMONY, HARMONY_MARKERS),
}


@pytest.mark.parametrize("chat_format", CHAT_FORMATS)
@pytest.mark.arithmetic
def test_any_walk_ends_in_valid_calls(client, folder, chat_format):
    template, special = CHAT_FORMATS[chat_format]
    words = ["<think>", "</think>", "<tool_call>", "</parameter>", "\n</parameter>"]
    scripted_model(folder / "model", ["on"], template=template, special=special, spare=words)
    tools = [tool(name, schema) for name, schema in OFFERED.items()]
    options = by_lot(folder / "model", [*CLOSERS, "{", *words, *special]) | {"messages": ASK, "tools": tools}

    def messages(count, **more):
        found = [reply["message"] for reply in finished(client, "chat", count, **options | more)]
        return [(each["content"], [call["function"] for call in each.get("tool_calls", [])]) for each in found]

    required = messages(30, tool_choice="required")
    named = messages(20, tool_choice={"type": "function", "function": {"name": "awkward"}})
    single = messages(10, tool_choice="required", parallel_tool_calls=False)
    strict = [tool(name, schema, strict=True) for name, schema in OFFERED.items()]
    either = messages(30, tools=strict, response_format=response_format(ANSWER))
    for _, calls in required + named + single + either + messages(10, tools=strict):
        for call in calls:
            check(OFFERED[call["name"]] or record(), call["arguments"])
    assert all(calls and not content for content, calls in required + named + single)
    assert {call["name"] for _, calls in required for call in calls} == set(OFFERED)
    assert all([call["name"] for call in calls] == ["awkward"] for _, calls in named)
    assert all(len(calls) == 1 for _, calls in single)
    assert {bool(calls) for _, calls in either} == {True, False}
    for content, calls in either:
        assert not content if calls else validator(ANSWER).is_valid(json.loads(content))


MIMO_CALL = "<tool_call><function=forecast><parameter=zip>50667</parameter><parameter=days>3</parameter></function>"


@pytest.mark.parametrize(
    ("chat_format", "pieces", "reasoning"),
    [
        ("hermes", ["<thi", "nk>\nHm.", "\n</think>\n\n<tool_call>\n", CALL, "\n</tool_call>"], "Hm."),
        ("xml", XML_REPLY, "Hm."),
        ("xml", ["</think>", MIMO_CALL, "</tool_call>"], ""),
        ("granite", ["<|tool_call|>", f"[{CALL}]"], ""),
        ("llama", ["<|python_tag|>", CALL.replace("arguments", "parameters")], ""),
        ("harmony", HARMONY_CALL, ""),
    ],
)
def test_a_proper_call_is_left_as_it_is(client, folder, chat_format, pieces, reasoning):
    template, special = CHAT_FORMATS[chat_format]
    options = {"model": scripted_model(folder / "model", pieces, template=template, special=special), "tools": TOOLS}
    assert chat(client, tool_choice="required", **options) == (reasoning, "", [FORECAST], "tool_calls")
    forced, free = (client.call("chat", messages=ASK, tool_choice=choice, **options) for choice in ("required", "auto"))
    assert forced["tokens"] == free["tokens"]


@pytest.mark.parametrize(
    ("chat_format", "pieces"),
    [
        ("hermes", ["<think>Hm.", "</think>\n\n", RAIN]),
        ("opened", ["Hm.", "</think>", RAIN]),
        ("granite 3.3", ["<think>Hm.</think><response>", RAIN, "</response>"]),
        ("harmony", ["<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>", RAIN]),
    ],
)
def test_reasoning_comes_before_the_value(client, folder, chat_format, pieces):
    model = scripted_model(folder / "model", pieces, template=CHAT_FORMATS[chat_format][0])
    if chat_format == "harmony":  # a script cannot repeat a token, so it spells its markers and ends at <|return|>
        for path in (folder / "model").glob("tokenizer*.json"):
            path.write_text(path.read_text().replace('"<|end|>"', '"<|return|>"'))
    assert chat(client, model, response_format=response_format(ANSWER), stop="rain") == ("Hm.", RAIN, [], "stop")


@pytest.mark.parametrize(
    ("template", "pieces"),
    [
        (THINKS, ["<tool_call>", json.dumps({"name": "forecast", "arguments": {"days": 3, "zip": "50667"}})]),
        (XML, ["</think><tool_call><function=forecast>", "<parameter=days>3</parameter>", ZIP + "</function>"]),
    ],
    ids=["json", "xml"],
)
def test_a_forced_call_keeps_arguments_that_come_in_another_order(client, folder, template, pieces):
    model = scripted_model(folder / "model", [*pieces, "</tool_call>"], template=template)
    assert chat(client, model, tools=TOOLS, tool_choice="required", max_tokens=9)[2] == [FORECAST]


def test_a_model_is_not_driven_to_reason(client, folder):
    model = scripted_model(folder / "model", ["Sure"], template=THINKS, spare=["<think>", RAIN])
    ids = ids_of(folder / "model")
    biases = {str(id_of(ids, "<think>")): 30, str(id_of(ids, RAIN)): 15, str(ids["<|end|>"]): 5}
    options = {"response_format": response_format(ANSWER), "logit_bias": biases, "temperature": 0}
    assert chat(client, model, **options)[:2] == ("", RAIN)


def test_a_value_that_looks_like_a_call_is_content(client, folder):
    written = json.dumps({"name": "forecast", "arguments": ARGUMENTS | {"zip": "<tool_call>{}</tool_call>"}})
    model = scripted_model(folder / "model", [written], template=THINKS)
    assert chat(client, model, tools=TOOLS, response_format={"type": "json_object"}) == ("", written, [], "stop")


def test_a_free_reply_ends_with_its_first_call_on_request(client, folder):
    model = scripted_model(folder / "model", HERMES_REPLY, template=THINKS)
    assert chat(client, model, tools=TOOLS, parallel_tool_calls=False) == ("Hm.", "Wait.", [FORECAST], "tool_calls")


def test_a_seed_repeats_and_logprobs_are_the_models_own(client):
    options = {"model": MODELS / "llama", "prompt": [5, 6], "seed": 4, "temperature": 1, "max_tokens": 30}
    options["response_format"] = response_format(CASES[3].schema)
    reply = client.call("complete", logprobs=True, **options)
    assert client.call("complete", **options)["tokens"] == reply["tokens"] and reply["finish_reason"] == "length"
    scores = client.call("score", model=MODELS / "llama", prompt=[5, 6, *reply["tokens"]])["logprobs"][1:]
    assert reply["logprobs"] == pytest.approx(scores, abs=0.02)


def test_a_reply_that_is_recomputed_keeps_its_place(start):
    model, schema = MODELS / "qwen3", array(STRING | {"pattern": "^[a-f]{40}$"}, minItems=11, maxItems=11)
    daemon = start("--cpu-kernels", "reference")
    room = daemon.connect().call("inspect", model=model)["memory_bytes"] + (5 << 19)
    daemon.stop()
    daemon = start("--cpu-kernels", "reference", "--ram-budget", str(room))
    client = daemon.connect()
    options = {"model": model, "response_format": response_format(schema), "temperature": 0}
    for request in [client.send("complete", prompt=[own] * 10, **options) for own in range(20, 36)]:
        check(schema, client.wait(request)["text"])
    assert "gives up its" in daemon.log.read_text()
