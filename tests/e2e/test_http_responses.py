"""OpenAI's Responses API. Shapes are those of its reference; tests/clients holds them against its own package."""

import json

from apis import (
    IMAGE_PART,
    PNG,
    RESPONSES,
    SCHEMA,
    SHOWS_ALL,
    THINKS_AND_CALLS,
    assert_was_prompted_with,
    call,
    named_events,
)
from harness import FOREVER
from multimodal import MIMO
from tool_calls import ARGUMENTS, TOOLS

TOOL = {"type": "function", "name": "forecast", "parameters": SCHEMA}
SKY = {"type": "namespace", "name": "sky", "description": "Weather.", "tools": [TOOL]}


def stream(web, body):
    events = list(named_events(web.open(RESPONSES, body | {"stream": True})))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def of_type(events, kind, key):
    return [event[key] for event in events if event["type"] == f"response.{kind}"]


def without_ids(items):
    return [{key: value for key, value in item.items() if key not in ("id", "call_id")} for item in items]


def test_a_reply_is_the_same_items_whole_and_streamed(web, says):
    body = says(THINKS_AND_CALLS, template=SHOWS_ALL) | {"input": "Rain?", "tools": [SKY, {"type": "web_search"}]}
    whole, events = web.json(RESPONSES, body), stream(web, body)
    assert (whole["object"], whole["status"], whole["tools"]) == ("response", "completed", body["tools"])
    assert json.loads(whole["output"][2]["arguments"]) == ARGUMENTS
    said = {"type": "output_text", "text": "Wait.", "annotations": [], "logprobs": []}
    called = {"type": "function_call", "name": "forecast", "namespace": "sky"}
    wanted = [
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [said]},
        called | {"arguments": whole["output"][2]["arguments"]},
    ]
    done = of_type(events, "output_item.done", "item")
    assert without_ids(whole["output"]) == without_ids(done) == [item | {"status": "completed"} for item in wanted]
    assert of_type(events[-1:], "completed", "response")[0]["output"] == done
    usage = whole["usage"]
    assert (usage["output_tokens"], usage["total_tokens"] - usage["input_tokens"]) == (8, 8)
    assert 1 <= usage["output_tokens_details"]["reasoning_tokens"] <= 2

    kinds = [event["type"].removeprefix("response.") for event in events]
    part = "output_item.added content_part.added {0}.delta {0}.done content_part.done output_item.done"
    order = f"created in_progress {part.format('reasoning_text')} {part.format('output_text')} output_item.added"
    order += " function_call_arguments.delta function_call_arguments.done output_item.done completed"
    assert [kind for kind, after in zip(kinds, [*kinds[1:], ""], strict=True) if kind != after] == order.split()
    assert "".join(of_type(events, "function_call_arguments.delta", "delta")) == done[2]["arguments"]
    assert all(event["item_id"] == done[event["output_index"]]["id"] for event in events if "item_id" in event)

    [cut] = of_type(stream(web, body | {"max_output_tokens": 5}), "incomplete", "response")
    assert cut["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in cut["output"]] == ["completed", "completed", "incomplete"]


def test_a_custom_tools_input_streams_as_plain_text(web, says):
    pieces = [
        '<tool_call>{"name": "patch", "arguments": {"input": "a',
        "\\n\\",
        '"b\\ud83d',
        '\\udc4b c"}}',
        "</tool_call>",
    ]
    tool = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    }
    body = says(pieces, template=SHOWS_ALL) | {"input": [{"type": "additional_tools", "tools": [tool]}]}
    body["input"].append({"role": "user", "content": "Edit."})
    events = stream(web, body)
    wanted = {"type": "custom_tool_call", "status": "completed", "name": "patch", "input": 'a\n"b👋 c'}
    assert without_ids(of_type(events, "output_item.done", "item")) == [wanted]
    assert without_ids(web.json(RESPONSES, body)["output"]) == [wanted]
    assert "".join(of_type(events, "custom_tool_call_input.delta", "delta")) == wanted["input"]
    for limit, begun in enumerate(["a", "a\n", 'a\n"b'], 1):
        events = stream(web, body | {"max_output_tokens": limit})
        assert "".join(of_type(events, "custom_tool_call_input.delta", "delta")) == begun
        assert not of_type(events, "output_item.done", "item")


def test_an_agents_history_becomes_the_same_prompt_as_in_a_chat(web, says):
    body = says(["on"], template=SHOWS_ALL) | {"instructions": "A", "reasoning": {"effort": "low", "summary": "auto"}}
    body |= {"tools": [TOOL, SKY], "store": False, "include": ["reasoning.encrypted_content"]}
    body["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "forecast"}]}
    body["input"] = [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text} for text in "BC"]},
        {"role": "user", "content": "Rain?"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "a", "namespace": "sky"} | call()["function"],
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
        {"type": "function_call_output", "call_id": "a", "output": "Wet."},
        {"type": "custom_tool_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "Done."}]},
    ]
    calls = [call("sky__forecast", id="a"), call("patch", {"input": "+x"}, id="b")]
    messages = [
        {"role": "system", "content": "A"},
        {"role": "developer", "content": "B\n\nC"},
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "Wet."},
        {"role": "tool", "tool_call_id": "b", "content": "Done."},
    ]
    count = web.json(RESPONSES, body)["usage"]["input_tokens"]
    assert_was_prompted_with(web, count, messages=messages, tools=TOOLS, reasoning_effort="low")

    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    body = {"model": web.name(MIMO, "sees"), "input": [{"role": "user", "content": [image]}], "max_output_tokens": 1}
    count = web.json(RESPONSES, body)["usage"]["input_tokens"]
    assert_was_prompted_with(web, count, "sees", messages=[{"role": "user", "content": [IMAGE_PART]}])


def test_errors_name_the_fields_of_this_api(web, says):
    body = says(["on"], template=SHOWS_ALL, context=64) | {"input": "Rain?", "stream": True}
    assert web.refused(400, RESPONSES, body | {"input": "x." * 99})["code"] == "context_length_exceeded"
    for fields, param in [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"input": None}, "input"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input[0].content[0]"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"tools": [{"type": "file_search"}]}, "tools[0].type"),
        ({"tools": [SKY | {"name": "n" * 257}]}, "tools[0].name"),
        ({"tools": [TOOL, TOOL]}, "tools[1].name"),
        ({"tools": [{"type": "web_search"}, TOOL | {"parameters": 7}]}, "tools[1].parameters"),
        ({"max_output_tokens": "9"}, "max_output_tokens"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format"),
    ]:
        assert web.refused(400, RESPONSES, body | fields)["param"] == param


def test_a_failure_in_a_stream_is_a_failed_response(web, says):
    body = says(["on"], loop=True, context=FOREVER) | {"input": "Go.", "stream": True}
    next(events := named_events(web.open(RESPONSES, body)))
    web.rpc.call("unload", all=True)
    *_, last = events
    assert (last["type"], last["response"]["status"]) == ("response.failed", "failed")
    assert last["response"]["error"]["code"] == "server_error"
