"""What the tests of Anthropic's, Ollama's and the Responses API share."""

import base64
import json

from multimodal import MIMO
from tool_calls import ARGUMENTS, TOOLS
from web import strictly

MESSAGES, RESPONSES, OLLAMA_CHAT, OLLAMA_GENERATE = "/v1/messages", "/v1/responses", "/api/chat", "/api/generate"
SCHEMA = TOOLS[0]["function"]["parameters"]
PNG = base64.b64encode(min(MIMO.parent.glob("*.png")).read_bytes()).decode()
IMAGE_PART = {"type": "image_url", "image_url": {"data": PNG}}

# This writes every part of a conversation but the ids of its calls.
SHOWS_ALL = """{{ tools | tojson }}{{ reasoning_effort }}{% for m in messages %}
<|{{ m.role }}|>{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content -}}
{{ m.content }}{{ m.tool_call_id }}
{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}
<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"""
THINKS_AND_CALLS = ["<think>Hm.", "</think>", "Wait.", '<tool_call>{"name": "forecast", "arguments": ']
THINKS_AND_CALLS += [json.dumps(ARGUMENTS)[:11], json.dumps(ARGUMENTS)[11:], "}</tool_call>"]


def call(name="forecast", arguments=ARGUMENTS, **members):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}} | members


def named_events(response):
    """Each server-sent event as it comes, which must be named for its type."""
    assert response.status == 200 and response.headers["Content-Type"].startswith("text/event-stream"), response.read()
    while name := response.readline():
        event = strictly(response.readline().removeprefix(b"data: "))
        assert (name, response.readline()) == (f"event: {event['type']}\n".encode(), b"\n")
        yield event


def lines_of(response):
    assert (response.status, response.headers["Content-Type"]) == (200, "application/x-ndjson"), response.read()
    return map(strictly, response)


def assert_was_prompted_with(web, count, model="m", **conversation):
    """The last request, of `count` tokens, had just the prompt of this conversation, which is thus all in the cache."""
    usage = web.rpc.call("chat", model=model, max_tokens=0, **conversation)["usage"]
    assert (usage["prompt_tokens"], usage["cached_tokens"]) == (count, count - 1)
