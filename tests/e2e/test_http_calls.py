"""Tool calls in the streams of every API."""

import pytest
from apis import MESSAGES, RESPONSES, SCHEMA, SHOWS_ALL, named_events
from tool_calls import ASK, CALL, TOOLS
from web import CHAT, events_of

GOOD = f"<tool_call>{CALL}</tool_call>"
ANTHROPIC = {"messages": ASK, "tools": [{"name": "forecast", "input_schema": SCHEMA}]}


@pytest.mark.parametrize("rest", ['"say "hi" now"}}', '"5"}, "days": 3}}'], ids=["bare quote", "early brace"])
def test_a_call_that_proves_unreadable_is_never_finished(web, says, rest):
    pieces = ['<tool_call>{"name": "forecast", "arguments": {"zip": ', rest, "</tool_call>", GOOD]
    model = says(pieces, template=SHOWS_ALL) | {"stream": True}
    *_, last = events_of(web.open(CHAT, model | {"messages": ASK, "tools": TOOLS}))
    assert last["error"]["code"] == "unreadable_tool_call"
    kinds = [event["type"] for event in named_events(web.open(MESSAGES, model | ANTHROPIC))]
    assert kinds[-1] == "error" and "content_block_stop" not in kinds
    body = model | {"input": ASK, "tools": [{"type": "function", "name": "forecast"}]}
    kinds = [event["type"] for event in named_events(web.open(RESPONSES, body))]
    assert kinds[-1] == "response.failed" and "response.output_item.done" not in kinds


def test_text_and_calls_keep_their_order_within_one_token(web, says):
    body = says([f"Before.{GOOD}Between.{GOOD}After."], template=SHOWS_ALL) | ANTHROPIC
    wanted = ["Before.", "forecast", "Between.", "forecast", "After."]
    assert [block.get("name") or block["text"].strip() for block in web.json(MESSAGES, body)["content"]] == wanted
    events = named_events(web.open(MESSAGES, body | {"stream": True}))
    kinds = [event["content_block"]["type"] for event in events if "content_block" in event]
    assert kinds == ["text", "tool_use", "text", "tool_use", "text"]
