"""While a model is silent, each API sends something that its clients count as a sign of life."""

from apis import MESSAGES, OLLAMA_CHAT, RESPONSES, lines_of, named_events
from mock_remote import delta
from tool_calls import ASK


def test_silence_is_filled_with_events(web, other):
    web.rpc.call("configure", model="far", settings={"remote": other.url})
    body = {"model": "far", "messages": ASK, "input": ASK, "stream": True}
    other.pieces, other.lingers = [delta(content="Well")], True
    begun = named_events(web.open(MESSAGES, body))
    assert [next(begun) for _ in range(3)][-1]["delta"]["text"] == "Well"
    other.pieces = []
    messages, responses, ollama = [web.send(path, body) for path in (MESSAGES, RESPONSES, OLLAMA_CHAT)]

    assert next(begun)["delta"] == {"type": "text_delta", "text": ""}
    for connection, wanted in [
        (messages, ["message_start", "ping"]),
        (responses, ["response.created", "response.in_progress", "response.in_progress"]),
    ]:
        events = named_events(connection.getresponse())
        assert [next(events)["type"] for _ in wanted] == wanted
    line = next(lines_of(ollama.getresponse()))
    assert (line["message"], line["done"]) == ({"role": "assistant", "content": ""}, False)
