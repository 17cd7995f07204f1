"""OpenAI's API. Shapes and wording are those of its reference; tests/clients holds them against its own package."""

import json
import socket

import pytest
from checks import GREEDY, assert_close, expected
from harness import FOREVER, MODELS, eventually
from schemas import response_format
from scripted import scripted_model
from tool_calls import ARGUMENTS, ASK, HERMES_REPLY, THINKS, TOOLS
from web import CHAT, HELLO, TEXT, choices_of, events_of, joined

EMOJI = "👋".encode()
FIRST_ONLY = (
    "{% for m in messages if m.role != 'system' or m == messages[0] %}{{ m.role }}:{{ m.content }};{% endfor %}"
)
REFUSES = "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('no') }}{% endfor %}" + FIRST_ONLY
SHOWS_ALL = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"


def test_a_chat_has_openais_shape_whole_and_streamed(web, says):
    body = says(["Hi ", EMOJI[:2], EMOJI[2:], '"\n\0']) | {"messages": HELLO}
    prompt = len(web.rpc.call("render", **body)["tokens"])
    usage = {"prompt_tokens": prompt, "completion_tokens": 5, "total_tokens": prompt + 5}
    reply, message = web.json(CHAT, body), {"role": "assistant", "content": 'Hi 👋"\n\0', "refusal": None}
    assert reply["choices"] == [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}]
    assert (reply["object"], reply["model"], reply["id"][:9]) == ("chat.completion", "m", "chatcmpl-")
    assert reply["usage"] == usage | {"prompt_tokens_details": {"cached_tokens": 0}} and reply["created"] > 1.7e9

    *chunks, last = web.stream(CHAT, body | {"stream_options": {"include_usage": True}})
    assert last["choices"] == [] and last["usage"] == usage | {"prompt_tokens_details": {"cached_tokens": prompt - 1}}
    assert {(chunk["object"], chunk["usage"]) for chunk in chunks} == {("chat.completion.chunk", None)}
    first, *middle, end = choices_of(chunks)
    assert first["delta"] == {"role": "assistant", "content": ""} and joined(chunks, "content") == message["content"]
    assert not any(choice["finish_reason"] for choice in middle) and (end["delta"], end["finish_reason"]) == (
        {},
        "stop",
    )
    assert not any("usage" in chunk for chunk in web.stream(CHAT, body))


def test_two_calls_have_their_indexes_ids_and_strings(web, says):
    body = says(HERMES_REPLY, template=THINKS) | {"messages": ASK, "tools": TOOLS}
    [whole], chunks = web.json(CHAT, body)["choices"], web.stream(CHAT, body)
    streamed = [call for choice in choices_of(chunks) for call in choice["delta"].get("tool_calls", [])]
    assert [call.pop("index") for call in streamed] == [0, 1]
    calls = whole["message"]["tool_calls"] + streamed
    assert len({call.pop("id") for call in calls} - {""}) == len(calls) == 4
    assert [json.loads(call["function"].pop("arguments")) for call in calls] == [ARGUMENTS] * 4
    assert calls == [{"type": "function", "function": {"name": "forecast"}}] * 4
    assert whole["finish_reason"] == choices_of(chunks)[-1]["finish_reason"] == "tool_calls"
    for part, text in ("reasoning_content", "Hm."), ("content", "Wait."):
        assert whole["message"][part] == joined(chunks, part) == text

    body |= {"parallel_tool_calls": False}
    assert len(web.json(CHAT, body)["choices"][0]["message"]["tool_calls"]) == 1
    assert sum(len(choice["delta"].get("tool_calls", [])) for choice in choices_of(web.stream(CHAT, body))) == 1


def test_a_reply_of_calls_alone_has_no_content_and_can_be_sent_back(web, says):
    body = says(["<tool_call>", *HERMES_REPLY[4:5]], template=THINKS) | {"tools": TOOLS}
    message = web.json(CHAT, body | {"messages": ASK})["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "rain"}
    assert message["content"] is None and web.json(CHAT, body | {"messages": [*ASK, message, result]})["choices"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_gets_400_with_both_counts_and_no_stream(web, says, stream):
    body = says(["on"], context=512) | {"stream": stream}
    assert web.json(TEXT, body | {"prompt": [1] * 511, "stream": False})["choices"][0]["text"] == "on"
    messages = [{"role": "user", "content": "x." * 1000}]
    spelt = len(web.rpc.call("render", model="m", messages=messages)["tokens"])
    asks = [(TEXT, {"prompt": [1] * 512}, 512), (TEXT, {"prompt": [[1]] * 9 + [[1] * 2000]}, 2000)]
    for path, ask, length in [*asks, (CHAT, {"messages": messages}, spelt)]:
        error = web.refused(400, path, body | ask)
        wording = (
            f"This model's maximum context length is 512 tokens. However, your messages resulted in {length} tokens"
        )
        assert error["code"] == "context_length_exceeded" and error["message"].startswith(wording)


@pytest.mark.parametrize(("stream", "half"), [(False, False), (False, True), (True, False)])
def test_leaving_stops_a_prefill(web, says, stream, half):
    body = says(["on"], loop=True, context=FOREVER) | {"prompt": [1] * 500_000, "stream": stream}
    connection = web.send(TEXT, body)
    eventually(lambda: any(row["context_bytes"] for row in web.rpc.call("ps")))
    if stream:
        with connection.getresponse() as response:
            assert response.status == 200 and response.readline() == b": keep-alive\n"
    assert web.active() == 1
    connection.sock.shutdown(socket.SHUT_WR) if half else connection.close()
    eventually(lambda: web.active() == 0)
    assert web.metrics()['moed_replies_total{outcome="cancelled"}'] == 1


def test_leaving_stops_every_choice_and_an_unload_is_told_in_the_stream(web, says):
    body = says(["on"], loop=True, context=FOREVER) | {"messages": HELLO, "stream": True, "n": 3}
    with web.open(CHAT, body) as response:
        next(events_of(response))
        assert web.active() == 3
    web.close()
    eventually(lambda: web.active() == 0)
    next(events := events_of(web.open(CHAT, body)))
    web.rpc.call("unload", all=True)
    *_, last = events
    assert (last["error"]["code"], last["error"]["type"]) == ("interrupted", "server_error")


def test_texts_come_for_each_prompt_and_choice(web, says):
    body = says(["on"], loop=True) | {"prompt": [[1, 2], [3]], "n": 2}
    reply = web.json(TEXT, body)
    assert reply["object"] == "text_completion" and reply["usage"]["prompt_tokens"] == 3
    assert reply["usage"]["completion_tokens"] == 4 * 16
    assert reply["choices"] == [
        {"index": index, "text": "on" * 16, "logprobs": None, "finish_reason": "length"} for index in range(4)
    ]
    web.rpc.call("configure", model="m", settings={"max_tokens": 3})
    chunks = web.stream(TEXT, body | {"prompt": ["a", "b"]})
    assert [joined(chunks, "text", index) for index in range(4)] == ["ononon"] * 4


def test_a_schema_holds_for_a_chat_and_for_a_text(web, says):
    body = says(["on"], loop=True) | {"messages": HELLO, "prompt": "a", "max_tokens": 200}
    body |= {"response_format": response_format({"const": 7})}
    assert json.loads(web.json(CHAT, body)["choices"][0]["message"]["content"]) == 7
    assert json.loads(web.json(TEXT, body)["choices"][0]["text"]) == 7
    body |= {"response_format": response_format({"uniqueItems": True}), "stream": True}
    assert all("uniqueItems" in web.refused(400, path, body)["message"] for path in (CHAT, TEXT))


def test_a_configured_context_holds(web, says):
    body = says(["on"], loop=True) | {"messages": [{"role": "user", "content": "x." * 50}], "prompt": [1] * 50}
    web.rpc.call("configure", model="m", settings={"context_size": 24})
    assert all("is 24 tokens" in web.refused(400, path, body)["message"] for path in (CHAT, TEXT))
    assert web.json(TEXT, body | {"prompt": [1] * 20})["usage"]["completion_tokens"] == 4
    assert [row["context_size"] for row in web.rpc.call("ps")] == [24]


def test_choices_with_one_seed_differ_and_repeat(web):
    body = {
        "model": web.name(MODELS / "llama"),
        "messages": HELLO,
        "n": 3,
        "seed": 7,
        "temperature": 2,
        "max_tokens": 9,
    }
    first, second = ([each["message"]["content"] for each in web.json(CHAT, body)["choices"]] for _ in range(2))
    assert first == second and len(set(first)) == 3
    web.rpc.call("configure", model="m", settings={"seed": body.pop("seed")})
    assert [each["message"]["content"] for each in web.json(CHAT, body)["choices"]] == first


def test_a_texts_logprobs_are_those_of_transformers(serve):
    web, wanted = serve("--cpu-kernels", "reference"), expected("llama")
    body = {"model": web.name(MODELS / "llama"), "prompt": wanted["prompt"], "max_tokens": 12, "logprobs": 3, **GREEDY}
    whole, lists = web.json(TEXT, body)["choices"][0]["logprobs"], ("tokens", "token_logprobs", "top_logprobs")
    parts = [choice["logprobs"] for choice in choices_of(web.stream(TEXT, body)) if choice["logprobs"]]
    streamed = {key: [item for part in parts for item in part[key]] for key in (*lists, "text_offset")}
    assert (streamed["tokens"], streamed["text_offset"]) == (whole["tokens"], whole["text_offset"])
    for got in whole, streamed:
        assert_close(got["token_logprobs"], wanted["greedy_logprobs"], "reference")
        tops = [score for top in got["top_logprobs"] for score in top.values()]
        assert_close(tops, [score for pairs in wanted["top_logprobs"] for _, score in pairs], "reference")


def test_logprobs_spell_their_tokens(web, says):
    pieces = ['é"'.encode(), EMOJI[:1], EMOJI[1:], b"!!"]
    tokens = ['é"', r"bytes:\xf0", r"bytes:\x9f\x91\x8b", "!!"]
    model = says(pieces)
    body = model | {"messages": HELLO, "logprobs": True, "top_logprobs": 2}
    parts = [choice["logprobs"] for choice in choices_of(web.stream(CHAT, body)) if choice["logprobs"]]
    whole = web.json(CHAT, body)["choices"][0]["logprobs"]["content"]
    for entries in whole, [entry for part in parts for entry in part["content"]]:
        assert [(entry["token"], bytes(entry["bytes"])) for entry in entries] == list(zip(tokens, pieces, strict=True))
        for entry in entries:
            best, second = entry.pop("top_logprobs")
            assert best == entry and best["logprob"] > -1e-3 and second["logprob"] < -50
    text = web.json(TEXT, model | {"prompt": "a", "logprobs": 0})["choices"][0]["logprobs"]
    assert (text["tokens"], text["text_offset"]) == (tokens, [0, 2, 3, 3])


def test_what_clients_send_is_taken_or_passed_over(web, says):
    parts = [{"type": "text", "text": "Hel", "cache_control": {}}, {"type": "text", "text": "lo"}]
    body = says(["on"], loop=True) | {"messages": [{"role": "user", "content": parts, "name": None}]}
    body |= dict.fromkeys(["n", "stream", "stream_options", "tools", "tool_choice", "seed", "logprobs", "temperature"])
    body |= {"max_completion_tokens": 2.0, "max_tokens": 9, "stop": [""], "top_k": -1, "user": "me", "store": False}
    body |= {"pin": True, "keep_alive": "5m", "priority": 3}
    for prefix in "", "/engines", "/engines/llama.cpp":
        reply = web.json(f"{prefix}{CHAT}?api-version=1", body)
        assert reply["choices"][0]["message"]["content"] == "onon"
        assert reply["usage"]["prompt_tokens"] == len(web.rpc.call("render", model="m", messages=HELLO)["tokens"])
    assert [(row["pinned"], row["quantize"]) for row in web.rpc.call("ps")] == [(False, "none")]


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (SHOWS_ALL, "system:A;system:B;user:Q;system:C;"),
        (FIRST_ONLY, "system:A\n\nB;user:Q;user:C;"),
        (REFUSES, "system:A\n\nB;user:Q;user:C;"),
    ],
)
def test_no_instruction_is_lost_whatever_the_template(web, says, template, wanted):
    turns = [("developer", "A"), ("system", [{"type": "text", "text": "B"}]), ("user", "Q"), ("developer", "C")]
    body = says(["on"], template=template) | {"messages": [{"role": role, "content": text} for role, text in turns]}
    usage = web.json(CHAT, body | {"max_tokens": 0})["usage"]
    tokens = web.rpc.call("tokenize", model="m", text=wanted)["tokens"]
    probe = web.rpc.call("complete", model="m", prompt=[*tokens, 0], max_tokens=0)["usage"]
    assert usage["prompt_tokens"] == probe["cached_tokens"] == len(tokens)  # so the cache holds just that prompt


def test_wrong_requests_are_named(web, says):
    body = says(["on"]) | {"messages": HELLO}
    for change, param in [
        ({"temperature": -1}, "temperature"),
        ({"messages": "Hello"}, "messages"),
        ({"messages": [{"role": "user", "content": 1}], "stream": True}, "messages[0].content"),
        ({"n": 129}, "n"),
        ({"model": 5}, "model"),
        ({"model": ""}, "model"),
        ({"stream": "yes"}, "stream"),
    ]:
        error = web.refused(400, CHAT, body | change)
        assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert "default-model" in web.refused(400, CHAT, {"messages": HELLO})["message"]
    assert "use tools" in web.refused(400, CHAT, body | {"functions": [{}]})["message"]
    assert "prompt" in web.refused(400, TEXT, body)["message"]
    assert "130 choices" in web.refused(400, TEXT, body | {"prompt": ["a"] * 65, "n": 2})["message"]
    assert web.refused(400, CHAT, body | {"model": "x" + "é" * 300})["message"].startswith('"xé')
    error = web.refused(404, CHAT, body | {"model": "org/name", "stream": True})
    assert error["code"] == "model_not_found" and error["message"].startswith("The model `org/name` does not exist")
    assert web.refused(404, "/v1/embeddings", body)["message"].startswith("Invalid URL (POST /v1/embeddings): ")
    assert web.refused(405, CHAT) and web.open(CHAT).headers["Allow"] == "POST"


def test_models_are_listed_by_name_and_the_default_stands_in_for_none(serve):
    web = serve("--default-model", "org/small")
    assert web.json("/v1/models") == {"object": "list", "data": []}
    for name in "org/small", "whole":
        web.name(MODELS / "llama", name)
    web.rpc.call("configure", model="org/small", settings={"context_size": 99})
    context = json.loads((MODELS / "llama/config.json").read_text())["max_position_embeddings"]
    listed = {model["id"]: model for model in web.json("/engines/v1/models")["data"]}
    assert {name: model["context_length"] for name, model in listed.items()} == {"org/small": 99, "whole": context}
    for path in "org/small", "org%2Fsmall":
        assert web.json(f"/v1/models/{path}") == listed["org/small"]
    assert web.refused(404, "/v1/models/typo")["code"] == "model_not_found"
    for model in {}, {"model": ""}:
        assert web.json(TEXT, model | {"prompt": "a"})["model"] == "org/small"
    assert web.refused(404, TEXT, {"model": "typo", "prompt": "a"})


def test_metrics_count_both_transports(web, folder):
    model = scripted_model(folder / 'a"b\\', ["on"], loop=True)
    web.rpc.call("complete", model=model, prompt=[1, 2, 3], max_tokens=2)
    web.json(TEXT, {"model": web.name(model), "prompt": [4], "max_tokens": 5})
    web.refused(400, TEXT, {"model": "m", "prompt": [1] * 5000})
    assert web.json("/health") == {"status": "ok"}
    wanted = {'replies_total{outcome="finished"}': 2, 'replies_total{outcome="failed"}': 1, "prompt_tokens_total": 4}
    wanted |= {"completion_tokens_total": 7, 'http_responses_total{code="200"}': 2}
    [row], metrics = web.rpc.call("ps"), web.metrics()
    wanted[f"model_ram_bytes{{model={json.dumps(row['model'])}}}"] = row["ram_bytes"]
    assert {name: metrics[f"moed_{name}"] for name in wanted} == wanted
