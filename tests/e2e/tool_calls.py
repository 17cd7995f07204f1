"""Templates, tools and scripted replies for the tests of reasoning and tool calls."""

import json

ASK = [{"role": "user", "content": "Rain?"}]
PROPERTIES = {"zip": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = [{"type": "function", "function": {"name": "forecast", "parameters": {"properties": PROPERTIES}}}]
ARGUMENTS = {"zip": "50667", "days": 3}
CALL = json.dumps({"name": "forecast", "arguments": ARGUMENTS})
HARMONY_MARKERS = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|return|>", "<|call|>"]
TURNS = (
    "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.reasoning_content }}{{ m.content }}{% endfor %}"
)
THINKS = "{# <think> <tool_call> #}" + TURNS + "<|assistant|>"
OPENS_THINK = THINKS + "{{ '<think></think>' if enable_thinking is false else '<think>\n' }}"
XML = "{# <function= #}" + OPENS_THINK
GRANITE = "{# <|tool_call|> #}{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{{ 'T' if tools }}"
HARMONY = """{{ reasoning_effort }};
{%- for t in tools or [] %}{{ t.function.name + t.function.description }};{% endfor %}
{%- for m in messages %}{% if m.tool_calls %}{{ raise_exception('both') if m.content and m.thinking }}
{{- m.thinking }}<|channel|>{{ m.tool_calls[0].function.arguments | tojson }};{% else %}{{ m.content }};{% endif %}
{%- endfor %}<|assistant|>"""


def without_ids(message):
    calls = [call["function"] for call in message.get("tool_calls", [])]
    parsed = [(call["name"], json.loads(call["arguments"])) for call in calls]
    return message.get("reasoning_content", ""), message["content"], parsed


def chat(client, model, **options):
    """Reasoning, content, calls and the finish reason, which must be the same streamed and not."""
    request = client.send("chat", model=model, messages=ASK, stream=True, **options)
    result, again = client.wait(request), client.call("chat", model=model, messages=ASK, **options)
    message, deltas = result["message"], client.deltas[request]
    assert all(all(delta.values()) for delta in deltas)
    for part in ("content", "reasoning_content"):
        assert "".join(delta.get(part, "") for delta in deltas) == message.get(part, "")
    calls = message.get("tool_calls", [])
    streamed = [call for delta in deltas for call in delta.get("tool_calls", [])]
    assert streamed == [call | {"index": index, "type": "function"} for index, call in enumerate(calls)]
    assert len({call["id"] for call in calls + again["message"].get("tool_calls", [])}) == 2 * len(calls)
    assert without_ids(again["message"]) == without_ids(message)
    return *without_ids(message), result["finish_reason"]


def calling(*zips, **members):
    calls = [{"id": f"call_{z}", "function": {"name": "forecast", "arguments": json.dumps({"zip": z})}} for z in zips]
    return {"role": "assistant", "content": "", "tool_calls": calls} | members


def result_of(zip_code):
    return {"role": "tool", "tool_call_id": f"call_{zip_code}", "content": f"rain in {zip_code}"}


FORECAST = ("forecast", ARGUMENTS)
HERMES_REPLY = ["<thi", "nk>\nHm.", "\n</think>\n\nWait.", "\n<tool_call>\n", CALL, f"</tool_call><tool_call>{CALL}"]
XML_REPLY = ["Hm.</think>", "<tool_call>\n<function=forecast>\n<parameter=zip>\n50667\n</parameter>\n"]
XML_REPLY += ["<parameter=days>\n3\n</parameter>\n", "</function>\n</tool_call>"]
HARMONY_CALL = [" to=functions.forecast", "<|channel|>", "commentary ", "<|constrain|>", "json", "<|message|>"]
HARMONY_CALL += [json.dumps(ARGUMENTS), "<|call|>", "never"]
