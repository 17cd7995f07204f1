"""Calls in a syntax that is learnt from the template: whole, with streamed arguments, forced, and refused."""

import json

from scripted import scripted_model
from tool_calls import ASK, TOOLS, TURNS, chat
from web import CHAT, choices_of


def writing(call):
    """A template that writes each call `f` so."""
    calls = "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + call + "{% endfor %}"
    return "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}" + calls + "{% endfor %}"


MISTRAL = writing("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}")
NESTED_TAGS = writing("<do {{ f.name }}>{% for k, v in f.arguments.items() %}<{{ k }}>{{ v }}</{{ k }}>{% endfor %}")
UMLAUT = "ö".encode()
PIECES = ["Wait.", "[TOOL_CALLS]", "forecast", "[ARGS]", '{"zip":"K', UMLAUT[:1], UMLAUT[1:], "ln", '"}']
ARGUMENTS = '{"zip": "Köln"}'


def mistral(folder):
    return scripted_model(folder / "model", PIECES, template=MISTRAL, special=["[TOOL_CALLS]", "[ARGS]"])


def joined(deltas):
    """The one call that deltas in OpenAI's shapes add up to."""
    first, *later = (call for delta in deltas for call in delta.get("tool_calls", []))
    assert first.pop("index") == 0
    for call in later:
        assert call == {"index": 0, "function": {"arguments": call["function"]["arguments"]}}
        first["function"]["arguments"] += call["function"]["arguments"]
    return first


def test_a_call_comes_whole_unless_its_arguments_are_streamed(client, folder):
    model = mistral(folder)
    calls = [("forecast", json.loads(ARGUMENTS))]
    strict = [TOOLS[0] | {"function": TOOLS[0]["function"] | {"strict": True}}]
    for tools in TOOLS, strict:
        assert chat(client, model, tools=tools) == ("", "Wait.", calls, "tool_calls")

    options = {"model": model, "messages": ASK, "tools": TOOLS, "stream_arguments": True}
    for limit, arguments in (3, None), (4, ""), (6, '{"zip": "K\ufffd'), (8, '{"zip": "Köln'), (20, ARGUMENTS):
        request = client.send("chat", stream=True, max_tokens=limit, **options)
        result = client.wait(request)
        assert result["finish_reason"] == ("tool_calls" if arguments == ARGUMENTS else "length")
        if arguments is None:  # the name may not be whole yet
            assert "tool_calls" not in result["message"]
            continue
        [call] = result["message"]["tool_calls"]
        assert call.pop("incomplete", False) == (arguments != ARGUMENTS)
        assert call["function"] == {"name": "forecast", "arguments": arguments}
        assert call == joined(client.deltas[request]) and result["message"]["content"] == "Wait."
    assert "tool_calls" not in client.call("chat", max_tokens=8, **options)["message"]


def test_openais_stream_has_the_arguments_so_far(web, folder):
    chunks = web.stream(CHAT, {"model": web.name(mistral(folder)), "messages": ASK, "tools": TOOLS, "max_tokens": 8})
    call = joined(choice["delta"] for choice in choices_of(chunks))
    assert call.pop("id") and choices_of(chunks)[-1]["finish_reason"] == "length"
    assert call == {"type": "function", "function": {"name": "forecast", "arguments": '{"zip": "Köln'}}


def test_capabilities_say_what_a_request_may_have(client, folder):
    plain = "{% for m in messages %}{{ m.content }}{% endfor %}"
    cases = [(MISTRAL, ["tools"]), (TURNS + "<think>", ["tools", "reasoning"]), (plain, []), (NESTED_TAGS, [])]
    for at, (template, wanted) in enumerate(cases):
        model = scripted_model(folder / str(at), ["Hi"], template=template)
        assert client.call("inspect", model=model)["capabilities"] == ["completion", "chat", *wanted]
    refusal = client.refused("unsupported", "chat", model=model, messages=ASK, tools=TOOLS)
    assert "syntax that moed cannot read" in refusal and "--template" in refusal
    assert client.call("chat", model=model, messages=ASK, tools=TOOLS, tool_choice="none")["message"]["content"] == "Hi"
