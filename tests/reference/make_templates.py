"""Writes tests/fixtures/jinja.json and chat.json with what transformers renders. Needs transformers and jinja2."""

import copy
import json
import tempfile
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from unittest import mock

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
NOW = datetime(2025, 3, 7, 9, 5, 2)

VARIABLES: Json = {
    "n": 3,
    "text": "héllo wörld 😀",
    "numbers": [3, 1, 2, 2],
    "map": {"b": 1, "C": 3, "a": 2},
    "people": [{"name": "Al", "age": 30, "pets": ["cat"]}, {"name": "Bo", "age": 20}, {"name": "Cy", "age": 30}],
    "schema": {"items": {"enum": [], "of": {}}, "pop": [True, None, 1.0, 1e-05], "maximum": 2**64 - 1},
}

TEMPLATE = """\
{{- bos_token }}
{%- if tools is not none %}
<|tools|>{{ tools | tojson }}
{% endif %}
{% for message in messages %}
    {{- '<|' + message.role + '|>' }}
    {%- if message.thinking %}<think>{{ message.reasoning_content | trim }}</think>{% endif %}
    {{- message.content if 'content' in message else '(nothing)' }}
    {%- for call in message.tool_calls %}
        {{- '<call ' ~ call.id ~ '>' ~ call.function.name }}
        {%- for name, value in call.function.arguments | items %} {{ name }}={{ value }}{% endfor %}
    {% endfor %}
    {{- eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{{ reasoning_effort }}{{ mood }}{{ documents }}{% endif %}
"""
TOKENS = "{{ [bos_token, eos_token, pad_token, image_token, audio, add_bos_token] }}"
NAMED = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]

USER: Json = {"role": "user", "content": " Will it rain in Köln?\n"}
TOOL: Json = {"type": "function", "function": {"name": "forecast", "parameters": {"type": "object", "properties": {}}}}
CALL: Json = {"id": "c1", "type": "function", "function": {"name": "forecast", "arguments": '{"days": 3, "at": [1.0]}'}}
HISTORY: list[Json] = [
    {"role": "system", "content": "Be brief.", "name": None},
    USER,
    {"role": "assistant", "content": None, "reasoning_content": " Ask. ", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "rain"},
    {"role": "assistant", "content": "Yes.", "thinking": "Tell.", "tool_calls": None},
    {"role": "critic", "content": "", "reasoning": "Hm."},
]
BEGUN: Json = {"role": "assistant", "content": "It is the "}
PLAIN: list[Json] = [{"messages": [USER]}]


def config(**members: Any) -> Json:
    return {"tokenizer_config.json": json.dumps(members)}


def token_map(**members: Any) -> Json:
    return {"special_tokens_map.json": json.dumps(members)}


def added(content: str) -> Json:
    return {"__type": "AddedToken", "content": content}


# A model's files, and the requests to render with them.
MODELS: list[tuple[Json, list[Json]]] = [
    (
        config(chat_template=TEMPLATE, bos_token="<s>", eos_token=added("</s>")),
        [
            {"messages": HISTORY, "tools": [TOOL]},
            {"messages": [USER], "add_generation_prompt": True, "reasoning_effort": "low"},
            {"messages": [USER], "add_generation_prompt": True, "variables": {"mood": [1], "documents": [{"a": "b"}]}},
            {"messages": [USER], "variables": {"bos_token": "<own>"}},
            {"messages": [USER, BEGUN], "continue_final_message": True},
            {
                "messages": [USER, BEGUN | {"content": "", "reasoning_content": "So "}],
                "continue_final_message": "reasoning_content",
            },
        ],
    ),
    (
        config(chat_template="{% for m in messages %}[{{ m.content | trim }}]{% endfor %}"),
        [{"messages": [USER | {"content": "CONTINUE_FINAL_MESSAGE_TAG "}, BEGUN], "continue_final_message": True}],
    ),
    ({"chat_template.jinja": "file\r\n{{ 1 }}\r\n", **config(chat_template="config")}, PLAIN),
    (config(chat_template=NAMED), [*PLAIN, {"messages": [USER], "tools": [TOOL]}]),
    (
        {"chat_template.jinja": "plain", "additional_chat_templates/tool_use.jinja": "with tools"},
        [*PLAIN, {"messages": [USER], "tools": [TOOL]}],
    ),
    (config(chat_template=TOKENS, pad_token=None, image_token="<i>", extra_special_tokens={"audio": "<a>"}), PLAIN),
    (config(chat_template=TOKENS, bos_token="<a>", eos_token="<b>") | token_map(bos_token={"content": "<c>"}), PLAIN),
    (config(chat_template=TOKENS, bos_token="<a>", added_tokens_decoder={}) | token_map(bos_token="<c>"), PLAIN),
]


def render_source(source: str) -> str | None:
    """None for a template that fails, in whatever way."""
    try:
        return str(chat_template_utils._compile_jinja_template(source).render(VARIABLES))
    except Exception:
        return None


def jinja_cases() -> list[Json]:
    lines = (HERE / "jinja_cases.txt").read_text(encoding="utf-8").split("\n")
    sources = [line.replace("␤", "\n").replace("␍", "\r") for line in lines if line and not line.startswith("#")]
    return [{"source": source, "text": render_source(source)} for source in sources]


def render_request(tokenizer: Any, request: Json) -> str:
    options = copy.deepcopy(request)
    messages, variables = options.pop("messages"), options.pop("variables", {})
    for message in messages:
        for call in message.get("tool_calls") or []:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return str(tokenizer.apply_chat_template(messages, tokenize=False, **options, **variables))


def chat_case(files: Json, requests: list[Json]) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        Tokenizer(models.BPE()).save(f"{folder}/tokenizer.json")
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content.encode())
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    return {"files": files, "requests": [{**each, "text": render_request(tokenizer, each)} for each in requests]}


def write_fixture(name: str, header: Json, cases: list[Json]) -> None:
    """One case to a line, so that a change reads well."""
    members = "".join(f'"{key}": {json.dumps(value, ensure_ascii=False)},\n' for key, value in header.items())
    rows = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    (HERE.parent / "fixtures" / name).write_text(f'{{{members}"cases": [\n{rows}\n]}}\n', encoding="utf-8")


def main() -> None:
    seconds = int(NOW.replace(tzinfo=timezone.utc).timestamp())
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: NOW)):
        write_fixture("jinja.json", {"now": seconds, "variables": VARIABLES}, jinja_cases())
    write_fixture("chat.json", {}, [chat_case(files, requests) for files, requests in MODELS])


if __name__ == "__main__":
    main()
