"""Anthropic's Messages API. Shapes are those of its reference; tests/clients holds them against its own package."""

import json

from apis import (
    IMAGE_PART,
    MESSAGES,
    PNG,
    SCHEMA,
    SHOWS_ALL,
    THINKS_AND_CALLS,
    assert_was_prompted_with,
    call,
    named_events,
)
from multimodal import MIMO
from tool_calls import ARGUMENTS, ASK, TOOLS

TOOL = {"name": "forecast", "input_schema": SCHEMA}
THINKING = {"thinking": {"type": "adaptive"}}


def text(words, **members):
    return {"type": "text", "text": words} | members


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def prompt_size(reply):
    return reply["usage"]["input_tokens"] + reply["usage"]["cache_read_input_tokens"]


def refusal(web, status, body, path=MESSAGES, **more):
    reply = web.json(path, body, status=status, **more)
    assert (reply["type"], set(reply["error"])) == ("error", {"type", "message"})
    return reply["error"]


def test_a_reply_is_the_same_blocks_whole_and_streamed(web, says):
    body = says(THINKS_AND_CALLS, template=SHOWS_ALL) | {"messages": ASK, "tools": [TOOL], "max_tokens": 99} | THINKING
    whole = web.json(MESSAGES + "?beta=true", body)
    assert (whole["type"], whole["role"], whole["model"], whole["id"][:4]) == ("message", "assistant", "m", "msg_")
    assert whole["content"][2].pop("id") and whole["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        text("Wait."),
        {"type": "tool_use", "name": "forecast", "input": ARGUMENTS},
    ]
    assert (whole["stop_reason"], whole["stop_sequence"], whole["usage"]["output_tokens"]) == ("tool_use", None, 8)

    start, *middle, delta, stop = named_events(web.open(MESSAGES, body | {"stream": True}))
    assert (start["type"], start["message"]["content"], stop) == ("message_start", [], {"type": "message_stop"})
    assert delta["delta"] == {"stop_reason": "tool_use", "stop_sequence": None}
    assert delta["usage"] == whole["usage"] | {"input_tokens": 1, "cache_read_input_tokens": prompt_size(whole) - 1}
    assert [event["index"] for event in middle] == sorted(event["index"] for event in middle)
    wanted = [("thinking", "thinking", "Hm."), ("text", "text", "Wait."), ("tool_use", "partial_json", ARGUMENTS)]
    for index, (kind, key, value) in enumerate(wanted):
        first, *deltas, last = (event for event in middle if event["index"] == index)
        assert (first["content_block"]["type"], last["type"]) == (kind, "content_block_stop")
        joined = "".join(event["delta"][key] for event in deltas)
        assert (json.loads(joined) if kind == "tool_use" else joined) == value

    *_, piece, _, delta, _ = named_events(web.open(MESSAGES, body | {"stream": True, "max_tokens": 5}))
    assert piece["delta"]["partial_json"].endswith('"50') and delta["delta"]["stop_reason"] == "max_tokens"

    stopped = web.json(MESSAGES, body | {"thinking": None, "stop_sequences": ["it."]})
    assert stopped["content"] == [text("Wa")]
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "it.")
    forced = body | {"tools": None, "thinking": None, "max_tokens": 500}
    forced["output_config"] = {"format": {"type": "json_schema", "schema": {"const": 7}}}
    assert json.loads(web.json(MESSAGES, forced)["content"][0]["text"]) == 7


def test_an_agents_history_becomes_the_same_prompt_as_in_openais_shape(web, says):
    use = {"type": "tool_use", "id": "toolu_1", "name": "forecast", "input": ARGUMENTS}
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
    found = [text("Found."), {"type": "tool_reference", "tool_name": "forecast"}, pdf]
    said = [{"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "redacted_thinking", "data": "x"}]
    body = says(["on"], template=SHOWS_ALL) | THINKING | {"output_config": {"effort": "high"}, "metadata": {}}
    body["system"] = [text("x-anthropic-billing-header: 1"), text("A", cache_control={"type": "ephemeral"}), text("B")]
    body["tools"] = [TOOL | {"defer_loading": True}]
    body["messages"] = [
        user(text("Rain?")),
        user({"type": "document", "title": "Notes", "source": {"type": "text", "data": "Wet."}}),
        {"role": "system", "content": "It is Monday."},
        {"role": "assistant", "content": [*said, text("Wait."), use, use | {"id": "toolu_2"}]},
        user(
            {"type": "tool_result", "tool_use_id": "toolu_1", "content": "No.", "is_error": True},
            {"type": "tool_result", "tool_use_id": "toolu_2", "content": found},
            text("Go on."),
        ),
    ]
    count = prompt_size(web.json(MESSAGES, body))
    assert web.json(MESSAGES + "/count_tokens", body) == {"input_tokens": count}
    calls = [call(id="toolu_1"), call(id="toolu_2")]
    notes = (
        "The tool forecast can now be called.\n\n[A PDF file, which this model cannot read. Extract its text instead.]"
    )
    messages = [
        {"role": "system", "content": "A\n\nB"},
        {"role": "user", "content": "Rain?\n\nNotes\n\nWet."},
        {"role": "system", "content": "It is Monday."},
        {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "toolu_1", "content": "The call failed.\n\nNo."},
        {"role": "tool", "tool_call_id": "toolu_2", "content": "Found.\n\n" + notes},
        {"role": "user", "content": "Go on."},
    ]
    assert_was_prompted_with(web, count, messages=messages, tools=TOOLS, reasoning_effort="high")

    begun = [*ASK, {"role": "assistant", "content": "It is"}]
    count = prompt_size(web.json(MESSAGES, {"model": "m", "messages": begun}))
    assert_was_prompted_with(web, count, messages=begun, continue_final_message=True, reasoning_effort="none")


def test_an_image_reaches_the_model_and_a_bad_one_is_named(web):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    body = {"model": web.name(MIMO), "system": "S", "messages": [user(image, text("What?"))], "max_tokens": 1}
    messages = [{"role": "system", "content": "S"}, user(IMAGE_PART, text("What?"))]
    assert_was_prompted_with(web, prompt_size(web.json(MESSAGES, body)), messages=messages, reasoning_effort="none")
    image["source"]["data"] = "AAAA"
    assert refusal(web, 400, body)["message"].startswith("messages[0].content[0].source.data")

    body["messages"] += [{"role": "assistant", "content": "A cat."}, *ASK]
    reply = web.json(MESSAGES, body)
    messages[1] = {"role": "user", "content": "[image omitted: its file cannot be read]What?"}
    assert_was_prompted_with(web, prompt_size(reply), messages=messages + body["messages"][1:], reasoning_effort="none")
    assert "left out of the history" in reply["notice"]


def test_errors_have_anthropics_shape_and_name_its_fields(web, says):
    body = says(["on"], template=SHOWS_ALL, context=64) | {"messages": ASK, "stream": True}
    long = body | {"messages": [user(text("x." * 99))]}
    count = web.json(MESSAGES + "/count_tokens", long)["input_tokens"]
    overflow = {"type": "invalid_request_error", "message": f"prompt is too long: {count} tokens > 64 maximum"}
    assert refusal(web, 400, long) == overflow
    assert refusal(web, 404, body | {"model": "absent"})["type"] == "not_found_error"
    assert refusal(web, 404, body, MESSAGES + "/batches")["type"] == "not_found_error"
    assert refusal(web, 400, b"{")["type"] == "invalid_request_error"
    for fields, start in [
        ({"messages": []}, "messages must hold"),
        ({"messages": [7]}, "messages[0] must be an object"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        ({"messages": [user(text("a"), {"type": "image_url"})]}, "messages[0].content[1].type"),
        ({"messages": [user({"type": "document", "source": {"type": "url"}})]}, "messages[0].content[0].source is a"),
        ({"system": 7}, "system must be"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": [TOOL | {"input_schema": 7}]}, "tools[0].input_schema"),
        ({"tool_choice": {"type": "some"}}, "tool_choice.type"),
        ({"stop_sequences": [7]}, "stop_sequences must be"),
        ({"thinking": {"type": "on"}}, "thinking.type"),
        ({"output_config": {"format": {"type": "json"}}}, "output_config.format"),
        ({"mcp_servers": [{}]}, "mcp_servers is not supported"),
    ]:
        assert refusal(web, 400, body | fields)["message"].startswith(start)


def test_the_key_may_be_in_either_header(serve):
    web, key = serve("--api-key", "0f3c9a7d51e8"), "0f3c9a7d51e8"
    body = {"model": "absent", "messages": ASK}
    assert refusal(web, 401, body, headers={"x-api-key": "wrong"})["type"] == "authentication_error"
    for headers in {"x-api-key": key}, {"x-api-key": "wrong", "Authorization": f"Bearer {key}"}:
        refusal(web, 404, body, headers=headers)
    for path in "/v1/responses", "/api/chat", "/api/pull", "/tokenize":
        web.json(path, body, status=401)
