"""An agent sends its whole past with each turn, so no template may refuse one, or lose any of its text."""

import json
import re

from harness import MODELS
from multimodal import COMET, part
from tool_calls import ASK, TOOLS, calling, result_of

CALLS = "{% for c in m.tool_calls %}({{ c.function.arguments | tojson }}){% endfor %}"


def template(check="false", turn="{{ m.content }}" + CALLS, start=""):
    """It refuses a message for which `check` holds."""
    refusal = "{{ raise_exception('no') if " + check + " }}"
    return start + "{% for m in messages %}" + refusal + "{{ m.role }}:" + turn + ";{% endfor %}"


def says(role, content):
    return {"role": role, "content": content}


def rendered(client, source, messages=ASK, model=MODELS / "llama", **options):
    return client.call("render", model=model, template=source, messages=messages, **options)["text"]


def without_ids(message):
    calls = [{"function": call["function"]} for call in message.get("tool_calls", [])]
    return message | {"tool_call_id": None, "tool_calls": calls}


# As Mistral's do, it counts all but instructions, calls and results.
TAKES_TURNS = """{% for m in messages if m.role in ['user', 'assistant'] and not m.tool_calls %}
{{- raise_exception('order') if (m.role == 'user') != loop.index is odd }}{% endfor %}"""
STRICT = template("m.role == 'system' and not loop.first", start=TAKES_TURNS)
NEEDS_CALL = template("m.role == 'tool' and (loop.first or not loop.previtem.tool_calls)")
BY_ID = template(turn="{% for c in m.tool_calls %}{{ c.id + '' and '' }}{% endfor %}{{ m.content }}" + CALLS)
BY_ID += "{{ messages[2].tool_call_id == messages[1].tool_calls[0].id if messages[2:] and messages[1].tool_calls }}"
Q, ANSWER, NEXT = says("user", "Q"), says("assistant", "A"), says("user", "N")
ONE, RESULT = 'assistant:({"zip": "1"});', "tool:rain in 1;"
CUT = {"role": "assistant", "tool_calls": [{"function": {"name": "write", "arguments": '{"path": "a.t'}}]}
THOUGHT = [{"type": "thinking", "thinking": "Hm."}, {"type": "redacted_thinking"}, {"type": "text", "text": "A"}]
HEADER = "<|channel|>final<|message|>"
HISTORIES = {
    "users": (STRICT, [Q, NEXT, ANSWER], "user:Q\n\nN;assistant:A;"),
    "answers": (STRICT, [Q, ANSWER, ANSWER, NEXT], "user:Q;assistant:A\n\nA;user:N;"),
    "answer, call": (STRICT, [Q, ANSWER, calling("1")], 'user:Q;assistant:A({"zip": "1"});'),
    "assistant first": (STRICT, [says("system", "S"), ANSWER, Q], "system:S;user:;assistant:A;user:Q;"),
    "interrupted": (STRICT, [Q, calling("1"), NEXT, ANSWER], f"user:Q;{ONE}assistant:;user:N;assistant:A;"),
    "reminders": (
        STRICT,
        [Q, says("system", "S"), calling("1"), result_of("1"), says("system", "T"), ANSWER],
        f"user:Q\n\nS;{ONE}{RESULT}assistant:;user:T;assistant:A;",
    ),
    "orphan": (NEEDS_CALL, [Q, result_of("1"), ANSWER], "user:Q;user:rain in 1;assistant:A;"),
    "surplus": (NEEDS_CALL, [Q, calling("1"), result_of("2"), result_of("1")], f"user:Q;{ONE}{RESULT}user:rain in 2;"),
    "only a result": (
        template("not messages | selectattr('role', 'eq', 'user') | list"),
        [says("system", "S"), result_of("1")],
        f"system:S;user:;{RESULT}",
    ),
    "orphan taken": (template(), [Q, result_of("1")], f"user:Q;{RESULT}"),
    "null result": (template(), [Q, calling("1"), result_of("1") | {"content": None}], f"user:Q;{ONE}tool:;"),
    "no ids": (BY_ID, [Q, without_ids(calling("1")), without_ids(result_of("1"))], f"user:Q;{ONE}{RESULT}True"),
    "no name": (
        template(turn="{{ m.name + '=' if m.role == 'tool' }}{{ m.content }}" + CALLS),
        [Q, calling("1"), result_of("1")],
        f"user:Q;{ONE}tool:forecast=rain in 1;",
    ),
    "cut": (template(), [Q, CUT], 'user:Q;assistant:({"invalid_arguments": "{\\"path\\": \\"a.t"});'),
    "arguments as text": (
        template(turn="{{ m.content }}{% for c in m.tool_calls %}{{ '(' + c.function.arguments + ')' }}{% endfor %}"),
        [Q, calling("1"), result_of("1")],
        f"user:Q;{ONE}{RESULT}",
    ),
    "calls refused": (
        template("m.tool_calls"),
        [Q, calling("1"), result_of("1")],
        'user:Q;assistant:[{"name": "forecast", "arguments": {"zip": "1"}}];' + RESULT,
    ),
    "calls dropped": (
        template(turn="{# <tool_call> #}{{ m.content }}"),
        [Q, calling("1"), result_of("1")],
        'user:Q;assistant:<tool_call>\n{"name": "forecast", "arguments": {"zip": "1"}}\n</tool_call>;' + RESULT,
    ),
    "thinking part": (
        template(turn="{{ m.reasoning_content }}/{{ m.content }}"),
        [Q, says("assistant", THOUGHT)],
        "user:/Q;assistant:Hm./A;",
    ),
    "harmony's header": (
        template("'<|channel|>final<|message|>' in m.content ~ m.thinking", turn="{{ m.thinking }}{{ m.content }}"),
        [Q, says("assistant", HEADER * 2) | {"reasoning_content": HEADER + "<|channel|>"}, NEXT],
        "user:Q;assistant:" + "{0}<|channel|>{0}{0}".format(HEADER.replace("final", "\u2060final")) + ";user:N;",
    ),
    "reasoning needed": (
        template("m.role == 'assistant' and m.reasoning_content is undefined"),
        [Q, ANSWER, NEXT],
        "user:Q;assistant:A;user:N;",
    ),
}


def test_any_history_renders_and_keeps_the_earlier_prompts(client):
    for name, (source, messages, wanted) in HISTORIES.items():
        assert rendered(client, source, messages) == wanted, name
        for end in range(1, len(messages)):
            if messages[end]["role"] == "assistant" != messages[end - 1]["role"]:
                assert wanted.startswith(rendered(client, source, messages[:end])), name


def test_results_without_ids_are_paired_by_name(client):
    calls = {"role": "assistant", "tool_calls": [{"function": {"name": name}} for name in "ab"]}
    results = [says("tool", name.upper()) | {"name": name} for name in "ba"]
    assert rendered(client, template(), [Q, calls, *results]).endswith("tool:A;tool:B;")


def test_kimi_k2_gets_ids_that_name_the_tool(client):
    def shown(call):
        calls = "{% for c in m.tool_calls %}{{ " + call + " }}<|tool_call_argument_begin|>{{ c.function.arguments }}"
        source = template(turn=calls + "{% endfor %}{{ m.tool_call_id }}{{ m.content }}")
        messages = [Q, calling("1"), result_of("1"), calling("2", "3"), result_of("3"), result_of("2")]
        return re.findall(r"functions\.forecast:(\d)(?:rain in (\d))?", rendered(client, source, messages))

    assert shown("c.id") == [("0", ""), ("0", "1"), ("1", ""), ("2", ""), ("1", "2"), ("2", "3")]
    numbered = "'functions.' ~ c.function.name ~ ':' ~ loop.index0"
    assert shown(numbered) == [("0", ""), ("0", "1"), ("0", ""), ("1", ""), ("0", "2"), ("1", "3")]


def test_a_schema_is_rewritten_as_far_as_the_template_needs(client):
    def shown(parameter, schema):
        loop = "{% for p in t.function.parameters.properties.values() %}" + parameter + "{% endfor %}"
        source = template(start="{% for t in tools %}{{ t.function.description + '' }}" + loop + "{% endfor %}")
        tools = [
            {"function": {"name": "bare"}},
            {"function": {"name": "f", "parameters": {"properties": {"p": schema}}}},
        ]
        return rendered(client, source, tools=tools).removesuffix("user:Rain?;")

    assert shown("{{ p | tojson }}", {"enum": [5], "default": 5}) == '{"enum": [5], "default": 5}'
    assert shown("{{ '=' + p.default }}{{ p.enum }}", {"enum": [5, 10], "default": 5}) == "=5[5, 10]"
    assert shown("{{ '=' + p.default }}", {"enum": ["a", None], "default": None}) == "=null"
    assert shown("{{ p.description + p.type }}", {"type": "array"}) == "array"
    either = {"type": ["string", "null"]}
    assert shown("{{ '' + p.type | default('') }}{{ p.description }}", either | {"description": "D"}) == (
        f"D {json.dumps(either)}"
    )
    assert rendered(client, template(start="{% for t in tools %}{% endfor %}")) == "user:Rain?;"
    assert rendered(client, "{{ tools | map(attribute='type') | tojson }}", tools=TOOLS) == '["function"]'


def test_media_in_results_reach_the_model_in_their_order(client):
    def tokens(*messages):
        return client.call("render", model=COMET, messages=[Q, *messages], template=source)["tokens"]

    def result(code, *parts):
        return result_of(code) | {"content": [{"type": "text", "text": f"rain in {code}"}, *parts]}

    first, second = part(COMET, "small.png"), part(COMET, "wide.png")
    turn = "{{ m.content if m.content is string else '' if m.role == 'tool' else '<image>' * m.content | length }}"
    source = template(turn=turn + CALLS)
    moved = tokens(calling("1", "2"), result("1"), result("2"), says("user", [first, second]))
    assert tokens(calling("1", "2"), result("2", first), result("1", second)) == moved
    assert tokens(calling("1", "2"), result("1", first, second), result("2")) == moved
    blind = rendered(client, template(), [Q, calling("1"), result("1", first)])
    assert blind.endswith("tool:rain in 1[image omitted: this model takes none];")


SWITCHES = {
    "enable_thinking": "enable_thinking",
    "thinking": "thinking",
    "reasoning": "reasoning is undefined or reasoning",
    "disable_reasoning": "not disable_reasoning",
    "thinking_mode": "thinking_mode == 'enabled'",
    "thinking_budget": "thinking_budget != 0",
    "no_think": "{'no_think': false, 'low': true, 'high': true}[reasoning_effort | default('no_think')]",
    "word": "'/no_think' not in messages[0].content",
    "lowest": "reasoning_effort not in ['minimal']",
}


ASKED = [
    ({"reasoning_effort": "none"}, "off"),
    ({"reasoning_effort": "low"}, "on"),
    ({"reasoning_effort": "high"}, "on"),
    ({"chat_template_kwargs": {"enable_thinking": False}}, "off"),
    ({"chat_template_kwargs": {"enable_thinking": True}}, "on"),
]


def test_reasoning_is_switched_by_whatever_the_template_has(client):
    for name, condition in SWITCHES.items():
        source = template(start="{{ 'on ' if " + condition + " else 'off ' }}")
        for options, wanted in ASKED:
            assert rendered(client, source, **options).split()[0] == wanted, (name, options)


def test_a_variable_that_is_no_switch_is_left_alone(client):
    source = template(turn="{{ thinking if m.role == 'assistant' }}{{ m.content }}")
    assert rendered(client, source, [Q, ANSWER], reasoning_effort="high") == "user:Q;assistant:A;"
