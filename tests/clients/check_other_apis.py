"""Anthropic's, Ollama's and the Responses API through their makers' packages, which check the types of each reply."""

import json

import anthropic
import ollama
import openai
import pytest
from check_openai import CAPITAL, CITY, TOOLS, WEATHER
from conftest import KEY, MODEL

STRICT = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
RESULT = "17 degrees and sunny"


def test_anthropic(url):
    client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), **STRICT)
    ask = {"model": MODEL, "tools": [{"name": "get_weather", "input_schema": CITY}]}
    greedy = ask | {"max_tokens": 80, "extra_body": {"temperature": 0}}
    with client.messages.stream(messages=WEATHER, tool_choice={"type": "any"}, **greedy) as stream:
        pieces, message = [event for event in stream if event.type == "input_json"], stream.get_final_message()
    [call] = message.content
    assert "Boston" in call.input["city"] and len(pieces) > 1 and message.stop_reason == "tool_use"
    count = client.messages.count_tokens(messages=WEATHER, **ask).input_tokens
    assert count == message.usage.input_tokens + message.usage.cache_read_input_tokens

    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]}
    answer = client.messages.create(
        messages=[*WEATHER, message.to_param(), result], tool_choice={"type": "none"}, **greedy
    )
    assert "17" in answer.content[0].text
    with pytest.raises(anthropic.NotFoundError):
        client.messages.create(model="absent", messages=CAPITAL, max_tokens=1)


def test_responses(url):
    client = openai.OpenAI(base_url=url, **STRICT)
    tools = [{"type": "function", "name": "get_weather", "parameters": CITY, "strict": False}]
    ask = {"model": MODEL, "temperature": 0, "max_output_tokens": 80, "tools": tools}
    with client.responses.stream(input=WEATHER, tool_choice="required", **ask) as stream:
        pieces = [event.delta for event in stream if event.type == "response.function_call_arguments.delta"]
        [call] = stream.get_final_response().output
    assert "Boston" in json.loads(call.arguments)["city"] and len(pieces) > 1 and "".join(pieces) == call.arguments

    history = [*WEATHER, call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    with client.responses.stream(input=history, tool_choice="none", **ask) as stream:
        assert "17" in stream.get_final_response().output_text
    assert "Paris" in client.responses.create(input=CAPITAL, tool_choice="none", **ask).output_text
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        client.responses.create(input="And?", previous_response_id="resp_1", **ask)


def test_ollama(url):
    client = ollama.Client(url.removesuffix("/v1"), headers={"Authorization": f"Bearer {KEY}"})
    [name] = [model.model for model in client.list().models if MODEL in model.model]
    assert {"completion", "tools", "insert"} <= set(client.show(name).capabilities)
    ask = {"model": name, "options": {"temperature": 0, "num_predict": 80}}
    assert "Paris" in "".join(part.message.content for part in client.chat(messages=CAPITAL, stream=True, **ask))
    [call] = client.chat(messages=WEATHER, tools=TOOLS, **ask).message.tool_calls
    assert call.function.name == "get_weather" and "Boston" in call.function.arguments["city"]
    assert "b" in client.generate(prompt="def add(a, b):\n    return ", suffix="\n\nadd(1, 2)\n", **ask).response
    assert [model.model for model in client.ps().models] == [name]
    with pytest.raises(ollama.ResponseError, match="moe pull"):
        client.pull("smollm2")
