"""OpenAI's own package, which here checks every response against its types."""

import json
import math
from typing import Literal

import openai
import pydantic
import pytest
from conftest import KEY, MODEL
from harness import eventually

CAPITAL = [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}]
WEATHER = [{"role": "user", "content": "What is the weather in Boston right now?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": f"Get the current {what} in a city", "parameters": CITY},
    }
    for name, what in [("get_weather", "weather"), ("get_time", "time")]
]
GREEDY = {"model": MODEL, "temperature": 0, "max_completion_tokens": 80}


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, _strict_response_validation=True) as made:
        yield made


def test_models(client):
    assert f"hf.co/{MODEL}" in [model.id for model in client.models.list()]
    assert client.models.retrieve(MODEL).id == MODEL


def test_a_stream_adds_up_to_the_whole_reply(client):
    ask = GREEDY | {"messages": CAPITAL, "logprobs": True, "top_logprobs": 3}
    whole = client.chat.completions.create(**ask)
    with client.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        streamed = stream.get_final_completion()
    assert len(pieces) > 3 and "".join(pieces) == whole.choices[0].message.content and "Paris" in "".join(pieces)
    assert (
        streamed.usage.total_tokens == whole.usage.total_tokens and streamed.usage.prompt_tokens_details.cached_tokens
    )
    for [choice] in whole.choices, streamed.choices:
        entries = choice.logprobs.content
        assert choice.finish_reason == "stop" and "".join(entry.token for entry in entries) == choice.message.content
        assert all(0 < sum(math.exp(top.logprob) for top in entry.top_logprobs) <= 1.0001 for entry in entries)


def test_instructions_in_parts_and_in_several_turns(client):
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "The user's cat is called Mirabel."}]},
        {"role": "system", "content": "The user's dog is called Otto."},
        {"role": "user", "content": "What are my cat and my dog called?"},
    ]
    reply = client.chat.completions.create(**GREEDY, messages=messages, extra_body={"unheard_of": 1}, seed=None)
    assert "Mirabel" in reply.choices[0].message.content and "Otto" in reply.choices[0].message.content


def test_a_text_is_completed(client):
    reply = client.completions.create(model=MODEL, prompt="1, 2, 3, 4,", temperature=0, max_tokens=5, logprobs=2, n=2)
    assert [choice.text[:3] for choice in reply.choices] == [" 5,"] * 2
    assert "".join(reply.choices[1].logprobs.tokens) == reply.choices[1].text


def test_a_tool_is_called_and_its_result_used(client):
    with client.chat.completions.stream(**GREEDY, messages=WEATHER, tools=TOOLS) as stream:
        [streamed] = stream.get_final_completion().choices
    [whole] = client.chat.completions.create(**GREEDY, messages=WEATHER, tools=TOOLS).choices
    for choice in streamed, whole:
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
        assert "Boston" in json.loads(call.function.arguments)["city"]
        result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17, "sky": "cloudy"}'}
        reply = client.chat.completions.create(**GREEDY, messages=[*WEATHER, choice.message, result], tools=TOOLS)
        assert "17" in reply.choices[0].message.content


class Capital(pydantic.BaseModel):
    city: str
    continent: Literal["Africa", "America", "Asia", "Europe"]
    millions_of_people: int


def test_structured_output(client):
    parsed = (
        client.chat.completions.parse(**GREEDY, messages=CAPITAL, response_format=Capital).choices[0].message.parsed
    )
    assert parsed.city == "Paris"
    reply = client.chat.completions.create(**GREEDY, messages=CAPITAL, response_format={"type": "json_object"})
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


def test_a_forced_tool_is_called(client):
    forced = {"type": "function", "function": {"name": "get_time"}}
    for choice, names in (forced, ["get_time"]), ("required", ["get_time", "get_weather"]):
        reply = client.chat.completions.create(**GREEDY, messages=CAPITAL, tools=TOOLS, tool_choice=choice)
        function = reply.choices[0].message.tool_calls[0].function
        assert function.name in names and isinstance(json.loads(function.arguments)["city"], str)


@pytest.mark.parametrize("stream", [False, True])
def test_errors_are_its_own_exceptions(client, stream):
    def refused(kind, asker=client, **change):
        with pytest.raises(kind) as caught:
            asker.chat.completions.create(**GREEDY | {"messages": CAPITAL, "stream": stream} | change)
        return caught.value

    assert refused(openai.NotFoundError, model="gpt-4o").code == "model_not_found"
    assert refused(openai.BadRequestError, temperature=-1).param == "temperature"
    assert refused(openai.AuthenticationError, client.with_options(api_key="wrong")).code == "invalid_api_key"
    long = [{"role": "user", "content": "word " * 140_000}]
    assert refused(openai.BadRequestError, messages=long).code == "context_length_exceeded"


def test_leaving_stops_the_work(client, web):
    endless = {"model": MODEL, "messages": CAPITAL, "extra_body": {"ignore_eos": True}}
    with client.chat.completions.create(**endless, stream=True) as stream:
        next(stream)
        assert web.active() == 1
    eventually(lambda: web.active() == 0)
    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(**endless, timeout=1)
    eventually(lambda: web.active() == 0)


def test_a_long_prefill_outlasts_the_clients_timeout_and_an_unload_raises(client, web):
    long = [{"role": "user", "content": "word " * 100_000}]
    stream = client.chat.completions.create(model=MODEL, messages=long, stream=True, timeout=5)
    with stream:
        lines = (line for line in stream.response.iter_lines() if line)
        assert [next(lines) for _ in range(4)] == [": keep-alive"] * 4
    eventually(lambda: web.active() == 0)
    stream = client.chat.completions.create(model=MODEL, messages=CAPITAL, stream=True, extra_body={"ignore_eos": True})
    web.rpc.call("unload", all=True)
    with pytest.raises(openai.APIError, match="unloaded"):
        list(stream)
