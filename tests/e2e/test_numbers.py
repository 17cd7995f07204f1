"""Numbers keep their digits on their way to a prompt, a grammar or a remote server. Python's json reads them back."""

import json
from decimal import Decimal

import msgpack
import pytest
from harness import MODELS
from web import CHAT, HELLO, TEXT

NUMBERS = ["25000000000000000000", "-9223372036854775809", "0.12345678901234567890123", "1e400", "0.1", "7"]
LIST = f"[{', '.join(NUMBERS)}]"
SHOWS = "{{ messages[0].tool_calls[0].function.arguments.n }} {{ tools[0].function.parameters.enum | tojson }} {{ n }}"
CALLER = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": f'{{"n": {LIST}}}'}}]}


def exactly(text):
    return json.loads(text, parse_float=Decimal)


def request(numbers="LIST", **more):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"enum": numbers}}}]
    return {"messages": [CALLER], "tools": tools, "chat_template_kwargs": {"n": numbers}} | more


def as_json(body):
    return json.dumps(body).replace('"LIST"', LIST)


def test_over_the_socket_a_number_is_an_extension(client):
    numbers = [msgpack.ExtType(1, number.encode()) for number in NUMBERS]
    assert client.call("render", **request(numbers, model=MODELS / "llama", template=SHOWS))["text"] == " ".join(
        [LIST] * 3
    )
    assert "extension" in client.refused("invalid_request", "render", model=msgpack.ExtType(1, b"1,2"))


def test_moe_sends_the_digits(moe):
    printed = moe("rpc", "render", as_json(request(model=str(MODELS / "llama"), template=SHOWS)))[0]
    assert json.loads(printed)["result"]["text"] == " ".join([LIST] * 3)


def test_over_http_the_prompt_has_the_digits(web):
    web.rpc.call("configure", model=web.name(MODELS / "llama"), settings={"template": SHOWS})
    usage = web.json(CHAT, as_json(request(model="m", max_tokens=0)).encode())["usage"]
    tokens = web.rpc.call("tokenize", model="m", text=" ".join([LIST] * 3))["tokens"]
    cached = web.rpc.call("complete", model="m", prompt=[*tokens, 0], max_tokens=0)["usage"]["cached_tokens"]
    assert usage["prompt_tokens"] == cached == len(tokens)


@pytest.mark.parametrize("number", NUMBERS[:3])
@pytest.mark.parametrize("schema", ['{"const": N}', '{"enum": [N]}', '{"minimum": N, "maximum": N}'])
def test_a_schema_gives_the_digits(web, schema, number):
    body = {"model": web.name(MODELS / "llama"), "prompt": "a", "max_tokens": 200, "seed": 1}
    body = json.dumps(body | {"response_format": {"type": "json_schema", "json_schema": {"schema": "SCHEMA"}}})
    reply = web.json(TEXT, body.replace('"SCHEMA"', schema.replace("N", number)).encode())
    assert exactly(reply["choices"][0]["text"]) == exactly(number)


def test_a_remote_server_gets_the_digits(web, other):
    web.rpc.call("configure", model="far", settings={"remote": other.url})
    web.json(CHAT, as_json(request(model="far")).encode())
    web.rpc.call("chat", model="far", messages=HELLO, chat_template_kwargs={"n": [0.1, 0.7]})
    over_http, over_socket = map(exactly, other.bodies)
    assert over_http["tools"][0]["function"]["parameters"]["enum"] == exactly(LIST)
    assert over_socket["chat_template_kwargs"]["n"] == exactly("[0.1, 0.7]")


def test_a_seed_beyond_64_bits_is_refused(web):
    for seed in 2**64, -(2**63) - 1:
        body = {"model": web.name(MODELS / "llama"), "prompt": "a", "seed": seed}
        assert web.refused(400, TEXT, body)["param"] == "seed"
