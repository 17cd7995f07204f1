"""No message is dropped or moved, whatever the template; and the last one can be continued."""

import json
import re

import pytest
from harness import MODELS
from schemas import response_format
from scripted import scripted_model
from tool_calls import ASK, HARMONY_MARKERS, THINKS, TOOLS, calling, result_of
from web import CHAT

TURN = "{{ m.role }}:{{ m.content }};"
EACH = "{% for m in messages %}" + TURN + "{% endfor %}"
FIRST_SYSTEM = "{% for m in messages if m.role != 'system' or m == messages[0] %}" + TURN + "{% endfor %}"
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}"
HOISTS = "{% for m in messages if m.role == 'system' %}" + TURN + "{% endfor %}" + NO_SYSTEM
ALTERNATES = "{% for m in messages %}{{ raise_exception('no') if (m.role == 'user') != loop.index is odd }}" + TURN
ALTERNATES += "{% endfor %}"
THREE_ROLES = "{% for m in messages if m.role in ['system', 'user', 'assistant'] %}" + TURN + "{% endfor %}"
CALL_OR_CONTENT = "{% for m in messages %}{% if m.tool_calls %}call:{{ m.tool_calls[0].function.name }};{% else %}"
CALL_OR_CONTENT += TURN + "{% endif %}{% endfor %}"


def turns(text):
    return [dict(zip(("role", "content"), turn.split(":"), strict=True)) for turn in text.split()]


def rendered(client, template, messages, **options):
    return client.call("render", model=MODELS / "llama", template=template, messages=messages, **options)["text"]


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (EACH, "system:A;system:B;user:Q;assistant:R;system:C;user:S;"),
        ("{# 'developer' #}" + EACH, "system:A;developer:B;user:Q;assistant:R;developer:C;user:S;"),
        (FIRST_SYSTEM, "system:A\n\nB;user:Q;assistant:R;user:C;user:S;"),
        (HOISTS, "system:A\n\nB;user:Q;assistant:R;user:C;user:S;"),
        (NO_SYSTEM, "user:A\n\nB;user:Q;assistant:R;user:C;user:S;"),
        (ALTERNATES, "user:A\n\nB\n\nQ;assistant:R;user:C\n\nS;"),
    ],
    ids=["each", "developer", "first", "hoists", "none", "alternates"],
)
def test_an_instruction_stays_where_it_stands(client, template, wanted):
    assert rendered(client, template, turns("system:A developer:B user:Q assistant:R developer:C user:S")) == wanted


def test_a_later_instruction_keeps_the_cached_prefix(web, folder):
    body = {"model": web.name(scripted_model(folder / "model", ["on"], template=FIRST_SYSTEM)), "max_tokens": 0}
    before = turns("system:A user:" + "Q." * 100)
    first = web.json(CHAT, body | {"messages": before})["usage"]
    second = web.json(CHAT, body | {"messages": before + turns("assistant:R system:C user:S")})["usage"]
    assert second["prompt_tokens_details"]["cached_tokens"] == first["prompt_tokens"]


def test_calls_results_and_refusals_reach_a_template_that_would_drop_them(client):
    messages = [*ASK, calling("1", content="Wait."), result_of("1"), {"role": "assistant", "refusal": "No."}]
    call = json.dumps([{"name": "forecast", "arguments": {"zip": "1"}}])
    assert (
        rendered(client, THREE_ROLES, messages) == f"user:Rain?;assistant:Wait.\n{call};user:rain in 1;assistant:No.;"
    )
    wanted = "user:Rain?;assistant:Wait.;call:forecast;tool:rain in 1;assistant:No.;"
    assert rendered(client, CALL_OR_CONTENT, messages) == wanted


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        ({"messages": turns("user:Q function:R")}, "invalid_request", "messages[1].role"),
        ({"messages": [ASK[0] | {"function_call": {"name": "f"}}]}, "unsupported", "messages[0].function_call"),
        ({"messages": [ASK[0] | {"audio": {"id": "a"}}]}, "unsupported", "messages[0].audio"),
        ({"messages": ASK, "tools": [TOOLS[0] | {"defer_loading": True}]}, "unsupported", "tools[0].defer_loading"),
        ({"messages": ASK, "documents": [{"text": "a"}]}, "unsupported", "documents"),
    ],
)
def test_what_cannot_be_shown_is_refused(client, options, code, named):
    assert named in client.refused(code, "render", model=MODELS / "llama", template=THREE_ROLES, **options)


# Like gpt-oss's, it looks through the rest of the conversation for each call.
LOOKS_AHEAD = """{% for m in messages %}{% if m.tool_calls %}{% set answer = namespace(found=false) %}
{%- for later in messages[loop.index:] %}
    {%- if later.role == 'assistant' and 'tool_calls' not in later %}
    {%- set answer.found = true %}
{%- endif %}{% endfor %}{{ 'c' if answer.found else 'C' }}{% endif %}{% endfor %}"""


def test_a_long_history_of_calls_renders(client):
    pair = [calling("1"), result_of("1")]
    messages = [*ASK, *pair * 9000, *turns("assistant:R user:S"), *pair * 9]
    assert rendered(client, LOOKS_AHEAD, messages) == "c" * 9000 + "C" * 9


def test_the_limit_on_steps_grows_with_the_conversation(client):
    endless = "{% set text = 'a' * 1000000 %}{% for i in range(100000) %}{{ 'b' in text }}{% endfor %}"
    error = client.refused("invalid_request", "render", model=MODELS / "llama", template=endless, messages=ASK * 1000)
    assert "limit of 110000000 steps" in error


HARMONY = """{% for m in messages %}{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}
{{- '<|end|>' }}{% endif %}<|start|>{{ m.role }}<|channel|>final<|message|>{{ m.content }}<|return|>{% endfor %}"""
REASONS = (
    "{% for m in messages %}<|{{ m.role }}|><think>{{ m.reasoning_content }}</think>{{ m.content }}<|end|>{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "begun", "pieces", "ending", "wanted"),
    [
        (EACH, {"content": "It is the"}, [" capital"], "assistant:It is the", ("", " capital")),
        (REASONS, {"content": "A tag:"}, ["\n<think>", "!!"], "</think>A tag:", ("", "\n<think>!!")),
        (REASONS, {"reasoning_content": "Let"}, [" me", "</think>\nYes"], "<think>Let", (" me", "Yes")),
        (REASONS, {"content": "", "reasoning_content": "Let"}, [" me", "</think>Yes"], "<think>Let", (" me", "Yes")),
        (THINKS, {"content": "<think>Let"}, [" me", "</think>Yes"], "|><think>Let", (" me", "Yes")),
        (HARMONY, {"content": "It is the"}, [" capital"], "final<|message|>It is the", ("", " capital")),
        (
            HARMONY,
            {"thinking": "Let"},
            [" me", "<|channel|>", "final", "<|message|>", "Yes"],
            "is<|message|>Let",
            (" me", "Yes"),
        ),
    ],
    ids=["plain", "content", "reasoning", "cut", "tag", "final", "analysis"],
)
def test_the_last_message_is_continued(web, folder, template, begun, pieces, ending, wanted):
    model = web.name(scripted_model(folder / "model", pieces, template=template, special=HARMONY_MARKERS))
    body = {"model": model, "messages": [*ASK, {"role": "assistant"} | begun], "continue_final_message": True}
    over_http = web.json(CHAT, body | {"max_tokens": len(pieces)})["choices"][0]["message"]
    assert (over_http.get("reasoning_content", ""), over_http["content"]) == wanted
    assert over_http.items() >= web.rpc.call("chat", max_tokens=len(pieces), **body)["message"].items()
    assert web.rpc.call("render", **body)["text"].endswith(ending)


@pytest.mark.parametrize(
    "change",
    [
        {"add_generation_prompt": True},
        {"continue_final_message": 1},
        {"messages": [*ASK, calling("1", content="Wait.")]},
        {"messages": [*ASK, {"role": "assistant", "reasoning_content": "Hm."}]},
        {"response_format": response_format({"const": 1})},
        {"template": "{{ messages[0].content }}", "messages": turns("user:CONTINUE_FINAL_MESSAGE_TAG assistant:It")},
    ],
)
def test_what_cannot_be_continued_is_refused(client, change):
    options = {"model": MODELS / "llama", "template": EACH, "messages": turns("user:Q assistant:It")}
    error = client.refused("invalid_request", "chat", **options | {"continue_final_message": True} | change)
    assert "continue_final_message" in error and "no option" not in error


@pytest.mark.parametrize("order", [("2", "1", "3"), ("3", "2", "1"), ("2", "3", "1")])
def test_results_reach_the_prompt_in_the_order_of_their_calls(client, order):
    messages = [*ASK, calling("1", "2", "3"), *map(result_of, order)]
    text = client.call("render", model=MODELS / "llama", template=EACH, messages=messages)["text"]
    assert "tool:rain in 1;tool:rain in 2;tool:rain in 3;" in text


def test_an_empty_content_is_continued_if_it_is_named(client):
    messages = [*ASK, {"role": "assistant", "content": "", "reasoning_content": "Hm."}]
    assert rendered(client, REASONS, messages, continue_final_message="content").endswith("<think>Hm.</think>")


NOT_EMPTY = "{% for m in messages %}{{ raise_exception('empty') if not m.content }}"
PARTS = (
    NOT_EMPTY
    + """{{ m.role }}:{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}
{{- '[THINK]' + part.thinking + '[/THINK]' if part.type == 'thinking' else part.text }}{% endfor %}{% endif %};
{%- endfor %}"""
)


@pytest.mark.parametrize(
    ("template", "answer", "wanted"),
    [
        (PARTS, {"content": "Yes", "reasoning_content": "Hm."}, "[THINK]Hm.[/THINK]Yes"),
        (PARTS, {"content": "", "reasoning_content": "Hm."}, "[THINK]Hm.[/THINK]"),
        (PARTS, {"content": ""}, ""),
        (PARTS, {}, ""),
        (PARTS.replace(":{% if", ":{{ m.thinking }}{% if"), {"content": "Yes", "reasoning_content": "Hm."}, "Hm.Yes"),
        (NOT_EMPTY + TURN + "{% endfor %}", {"content": "", "reasoning_content": "Hm."}, " "),
        (EACH, {"content": "", "reasoning_content": "Hm."}, ""),
    ],
    ids=["whole", "cut", "empty", "null", "either", "strings", "prints"],
)
def test_any_reply_can_be_sent_back(client, template, answer, wanted):
    messages = [*ASK, {"role": "assistant"} | answer, *turns("user:S")]
    assert rendered(client, template, messages) == f"user:Rain?;assistant:{wanted};user:S;"


def test_reasoning_in_a_part_is_continued_and_stays_text(client, folder):
    model = scripted_model(
        folder / "model", [" on", "[/THINK]", "Yes"], template=PARTS, special=["[THINK]", "[/THINK]"]
    )
    messages = [*ASK, {"role": "assistant", "content": "", "reasoning_content": "[/THINK] So"}]
    options = {"model": model, "messages": messages, "continue_final_message": True}
    message = client.call("chat", **options)["message"]
    assert (message["reasoning_content"], message["content"]) == (" on", "Yes")
    opener, closer = client.call("tokenize", model=model, text="[THINK][/THINK]")["tokens"]
    tokens = client.call("render", **options)["tokens"]
    assert opener in tokens and closer not in tokens


def test_calls_reach_a_template_that_refuses_their_results(client):
    messages = [*ASK, calling("1", "2"), result_of("1"), result_of("2"), *turns("user:S")]
    calls = json.dumps([{"name": "forecast", "arguments": {"zip": code}} for code in "12"])
    assert rendered(client, ALTERNATES, messages) == f"user:Rain?;assistant:{calls};user:rain in 1\n\nrain in 2\n\nS;"


SHORT_IDS = """{% macro show(id) %}{{ raise_exception('id') if id | length != 9 }}<{{ id }}>{% endmacro %}
{%- for m in messages if m.role != 'tool' and not m.tool_calls %}
{{- raise_exception('order') if (m.role == 'user') != loop.index is odd }}{% endfor %}
{%- for m in messages %}{% for call in m.tool_calls %}{{ call.function.name + show(call.id) }}{% else %}
{{- show(m.tool_call_id) if m.role == 'tool' }}{{ m.content }}{% endfor %}{% endfor %}"""


def test_ids_are_shortened_for_a_template_that_refuses_them(client):
    def ids(messages, template=SHORT_IDS):
        return re.findall("<(.*?)>", rendered(client, template, messages))

    messages = [*ASK, calling("1", "2"), result_of("2"), result_of("1")]
    first, second, *results = ids(messages)
    assert results == [first, second] and first != second and re.fullmatch("[0-9A-Za-z]{18}", first + second)
    assert ids([*messages, calling("3"), result_of("3")])[:4] == [first, second] * 2
    assert ids(messages, SHORT_IDS.replace("!= 9", "> 99")) == ["call_1", "call_2"] * 2

    function = {"function": {"name": "forecast"}}
    calls = {"role": "assistant", "tool_calls": [function | {"id": "abcDEF123"}, function, function]}
    found = ids([*ASK, calls, *turns("tool:A tool:B tool:C")])
    assert found[0] == "abcDEF123" and found[:3] == found[3:] and len(set(found)) == 3


def test_content_beside_a_call_does_not_break_the_order_of_roles(client):
    messages = [*ASK, calling("1", content="Wait."), result_of("1"), *turns("assistant:R user:S")]
    assert rendered(client, SHORT_IDS, messages).endswith("rain in 1Wait.\n\nRS")
