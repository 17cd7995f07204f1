"""A name that another server answers for."""

import pytest
from harness import MODELS, PATIENCE
from hub_fixtures import notices
from mock_hub import NAME, Hub, model_files
from mock_remote import delta, event, finish
from web import CHAT, HELLO, TEXT


def test_a_chat_goes_with_its_settings_and_comes_back_as_a_local_one_would(far, other):
    far.call("configure", model="far", settings={"remote_model": "big", "system": "Be brief.", "temperature": 0.25})
    result = far.wait(
        request := far.send("chat", model="far", messages=HELLO, stream=True, max_tokens=9, context_size=50)
    )
    assert result["message"] == {"role": "assistant", "content": "Grüß dich"} and result["remote"] == other.url
    assert "".join(part["content"] for part in far.deltas[request]) == "Grüß dich"
    assert result["usage"] == {"prompt_tokens": 7, "cached_tokens": 2, "completion_tokens": 3}
    assert "context_size" in result["notice"] and far.call("ps") == []
    [(path, headers, body)] = other.asked
    assert path == CHAT and "Authorization" not in headers
    assert body == {
        "model": "big",
        "messages": [{"role": "system", "content": "Be brief."}, *HELLO],
        "temperature": 0.25,
        "max_tokens": 9,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_gap_is_filled(far, other):
    other.pieces = [event({"choices": [{"text": "世"}]}), finish("length")]
    result = far.call("complete", model="far", prompt="a", suffix="b")
    assert (result["text"], result["finish_reason"]) == ("世", "length")
    [(path, _, body)] = other.asked
    assert (path, body["prompt"], body["suffix"], body["max_tokens"]) == (TEXT, "a", "b", None)


def test_calls_that_come_in_pieces_reach_a_client_of_http_whole(web, other):
    web.rpc.call("configure", model="far", settings={"remote": other.url})
    other.pieces = [
        delta(reasoning="Hm."),
        delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x":'}}]),
        delta(tool_calls=[{"index": 1, "id": "b", "function": {"name": "g", "arguments": "{}"}}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": " 1}"}}]),
        finish("tool_calls"),
    ]
    calls = [
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}},
        {"id": "b", "type": "function", "function": {"name": "g", "arguments": "{}"}},
    ]
    [choice] = web.json(CHAT, {"model": "far", "messages": HELLO})["choices"]
    assert (choice["message"]["tool_calls"], choice["message"]["reasoning_content"]) == (calls, "Hm.")
    *_, streamed, last = (chunk["choices"][0] for chunk in web.stream(CHAT, {"model": "far", "messages": HELLO}))
    assert streamed["delta"]["tool_calls"] == [call | {"index": at} for at, call in enumerate(calls)]
    assert last["finish_reason"] == "tool_calls" and web.json("/v1/models")["data"][0]["id"] == "far"


@pytest.mark.parametrize("indexes", [(0, 0), (3, 1), (-1, -1), (None, None)])
def test_calls_are_told_apart_however_they_are_numbered(far, other, indexes):
    other.pieces = []
    for index, call in zip(indexes, "ab", strict=True):
        other.pieces += [
            delta(tool_calls=[{"index": index, "id": call, "function": {"name": "f", "arguments": '{"x":'}}]),
            delta(tool_calls=[{"index": index, "function": {"arguments": f'"{call}"}}'}}]),
        ]
    other.pieces += [delta(tool_calls=[{"function": {"name": "g"}}] * 2), finish("stop")]
    result = far.call("chat", model="far", messages=HELLO)
    calls = result["message"]["tool_calls"]
    wanted = [("f", '{"x":"a"}'), ("f", '{"x":"b"}'), ("g", "{}"), ("g", "{}")]
    assert [(call["function"]["name"], call["function"]["arguments"]) for call in calls] == wanted
    ids = [call["id"] for call in calls]
    assert ids[:2] == ["a", "b"] and len(set(ids) - {""}) == 4 and result["finish_reason"] == "tool_calls"


def test_a_stream_is_kept_alive_while_the_other_server_is_silent(web, other):
    web.rpc.call("configure", model="far", settings={"remote": other.url})
    other.pieces, other.lingers = [], True
    with web.open(CHAT, {"model": "far", "messages": HELLO, "stream": True, "top_k": -1}) as response:
        assert response.readline() == b": keep-alive\n"
    web.close()
    assert other.ended.get(timeout=PATIENCE) and other.asked[0][2]["top_k"] == -1
    other.status, other.lingers = 400, False
    assert web.refused(400, CHAT, {"model": "far", "messages": HELLO, "stream": True})


@pytest.mark.parametrize("how", ["cancel", "leave", "shutdown"])
def test_the_other_server_is_hung_up_on(far, other, daemon, how):
    other.pieces, other.lingers = [delta(content="One")], True
    far.wait_for_delta(request := far.send("chat", model="far", messages=HELLO, stream=True))
    assert other.ended.empty()
    if how == "cancel":
        far.send("cancel", id=request)
        far.wait_for_error("cancelled", request)
    elif how == "leave":
        far.socket.close()
    else:
        daemon.connect().call("shutdown")
        far.wait_for_error("interrupted", request)
        assert daemon.process.wait(PATIENCE) == 0
    assert other.ended.get(timeout=PATIENCE)


@pytest.mark.parametrize(
    ("status", "pieces", "code", "words"),
    [
        (401, [b'{"error": {"message": "who?"}}'], "unauthorized", "who?; check the setting remote-key"),
        (404, [b"<html>\xff"], "not_found", "remote-model"),
        (400, [b'{"message": "over the context length"}'], "context_overflow", "over the context length"),
        (400, [b'{"message": "over the maximum model length"}'], "context_overflow", "model length"),
        (429, [], "busy", "429"),
        (200, [delta(content="Half"), finish("abort")], "interrupted", "abort"),
        (200, [delta(content="Half"), finish("error")], "interrupted", "error"),
        (307, [], "network", "307"),
        (200, [b"<html>"], "network", "not a whole stream"),
        (200, [delta(content="Half")], "network", "not a whole stream"),
        (200, [b"data: {\n\n"], "network", "not JSON"),
        (200, [delta(content="a"), event({"error": {"message": "it broke"}})], "network", "it broke"),
        (200, [delta(tool_calls=[{"index": 7}])], "network", "out of order"),
        (200, [b"x" * (1 << 20)] * 17, "network", "16 MiB"),
    ],
)
def test_its_faults_are_named(far, other, status, pieces, code, words):
    other.status, other.pieces = status, pieces
    error = far.refused(code, "chat", model="far", messages=HELLO)
    assert words in error and other.url in error and len(other.asked) == 1


def test_what_cannot_be_forwarded_is_refused(far, other):
    for method, options in ("tokenize", {"text": "a"}), ("load", {}), ("complete", {"prompt": "a", "logprobs": True}):
        assert "only chat and complete" in far.refused("unsupported", method, model="far", **options)
    for address in "host:8000", "file:///x", "http://me:secret@127.0.0.1/v1", other.url + "/chat/completions":
        far.refused("invalid_request", "configure", model="new", settings={"remote": address})
    far.refused("invalid_request", "configure", model="far", settings={"remote_key": "a\r\nB: c"})
    assert [row["names"] for row in far.call("list")] == [["far"]] and not other.asked
    other.server_close()
    assert "cannot reach" in far.refused("network", "chat", model="far", messages=HELLO)


def test_a_key_is_never_shown_and_does_not_follow_a_new_address(moe, other):
    (moe.folder / "key").write_bytes(b"\xef\xbb\xbfsesame \r\n\r\n")
    shown = moe("configure", "far", "--remote", other.url.removesuffix("/v1"), "--remote-key", "key")
    assert moe("run", "far", "Hello")[0] == "Grüß dich"
    shown += moe("show", "far") + moe("inspect", "far", "--json") + moe("configure", "far", "--json") + moe("list")
    assert "sesame" not in "".join(shown)
    assert "far has no weights on this machine" in moe.error(1, "bench", "far")
    moe("configure", "far", "--remote", other.url + "/other")
    moe("run", "far", "Hello")
    assert [(path, headers["Authorization"]) for path, headers, _ in other.asked] == [
        (CHAT, "Bearer sesame"),
        ("/v1/other/chat/completions", None),
    ]
    moe("configure", "far", "--unset", "remote")
    assert "no weights and no server" in moe.error(1, "run", "far", "Hello")
    moe("rm", "far")
    assert moe.json("list") == []


def test_a_stored_name_is_local_again_once_that_is_unset(client, other):
    client.call("tag", model=MODELS / "llama", name="both")
    client.call("configure", model="both", settings={"remote": other.url})
    assert client.call("chat", model="both", messages=HELLO)["remote"] == other.url
    assert client.call("configure", model="both", settings={"remote": None}) == {}
    assert len(client.call("chat", model="both", messages=HELLO, max_tokens=1)["tokens"]) == 1


def goes_out(client, other, model):
    """Whether a prompt to that model reaches the other server. It must be answered either way."""
    before = len(other.asked)
    client.call("chat", model=model, messages=HELLO, max_tokens=1)
    return len(other.asked) > before


def test_a_tag_over_a_remote_name_makes_it_local(far, other):
    far.call("configure", model="far", settings={"remote_key": "sesame", "top_k": 3})
    tagged = far.call("tag", model=MODELS / "llama", name="far")
    assert not any(goes_out(far, other, model) for model in ("far", tagged["id"], tagged["id"][7:11], MODELS / "llama"))
    assert far.call("configure", model="far") == {"top_k": 3}
    assert [(row["names"], row.get("remotes")) for row in far.call("list")] == [(["far"], None)]


def test_a_pull_over_a_remote_name_makes_it_local(client, other):
    client.call("configure", model=NAME, settings={"remote": other.url})
    with Hub() as hub:
        hub.publish(model_files("llama"))
        client.wait(request := client.send("pull", model=NAME, stream=True, env={"HF_ENDPOINT": hub.url}))
    assert not goes_out(client, other, NAME) and other.url in notices(client, request)


def test_an_id_or_a_path_is_never_remote(far, other):
    local = far.call("tag", model=MODELS / "llama", name="both")["id"]
    far.call("configure", model="both", settings={"remote": other.url, "top_k": 3})
    assert goes_out(far, other, "both")
    for model in (local, local[7:11], MODELS / "llama"):
        assert not goes_out(far, other, model)
        assert "only a name" in far.refused("invalid_request", "configure", model=model, settings={"remote": other.url})
    assert far.call("configure", model=local) == far.call("inspect", model=local)["settings"] == {"top_k": 3}
    far.call("tag", model=local, name="copy")
    assert not goes_out(far, other, "copy")
    weightless = far.call("inspect", model="far")["id"]
    assert "give its name" in far.refused("not_found", "chat", model=weightless[7:11], messages=HELLO)


def test_every_name_that_is_remote_shows_so(web, moe, other):
    rpc = web.rpc
    rpc.call("configure", model="far", settings={"remote": other.url})
    for name in ("here", "both", "taken"):
        rpc.call("tag", model=MODELS / "llama", name=name)
    rpc.call("configure", model="both", settings={"remote": other.url})
    assert other.url in moe("tag", "both", "copy")[1]
    rpc.call("tag", model="far", name="taken")

    listed = {line.split()[0]: line for line in moe("list")[0].splitlines()[1:]}
    served = {model["id"]: model for model in web.json("/v1/models")["data"]}
    assert set(listed) == set(served) == {"far", "here", "both", "copy", "taken"}
    for name in listed:
        remote = name != "here"
        assert goes_out(rpc, other, name) == remote
        assert (other.url in listed[name], "remote" in listed[name]) == (remote, remote)
        assert (f"{name} (remote: {other.url})" in moe("show", name)[0]) == remote
        assert web.json(f"/v1/models/{name}") == served[name]
        assert (served[name]["owned_by"], served[name].get("remote")) == (
            ("remote", other.url) if remote else ("moed", None)
        )
