"""Requests that share a model, its prefix cache, and too little memory for their contexts."""

import random
import shutil

import pytest
from checks import GREEDY
from harness import FOREVER, MODELS, RpcError, eventually, used
from miniatures import CHECKPOINTS, SLOW_FORGETFUL, SPELT, assert_exact, expected
from scripted import scripted_model

MB = 1 << 20


def reference(start, *flags):
    return start("--cpu-kernels", "reference", *map(str, flags))


def solo_runs(start, model, requests):
    """The reply to each, from a cold model."""
    daemon, replies = reference(start), []
    client = daemon.connect()
    for options in requests:
        replies.append(client.call("complete", model=model, **options))
        client.call("unload", all=True)
    daemon.stop()
    return replies


@pytest.mark.parametrize("name", SLOW_FORGETFUL)
def test_prompts_that_come_together_read_their_shared_start_once(start, folder, name):
    model, shared = CHECKPOINTS / name, expected(name)["tokens"][:500]
    requests = [{"prompt": shared + [own] * 9, "max_tokens": 5, "logprobs": True, **GREEDY} for own in range(20, 24)]
    wanted = solo_runs(start, model, requests)
    daemon = reference(start)
    clients = [daemon.connect() for _ in requests]
    # An interactive reply holds the four back until all have started, so that none can finish and fill the cache.
    blocker, endless = daemon.connect(), scripted_model(folder / "endless", ["on"], loop=True, context=FOREVER)
    blocking = blocker.send("complete", model=endless, prompt=[1], priority="interactive", stream=True)
    blocker.wait_for_delta(blocking)
    more = {"model": model, "stream": True, "progress": True}
    sent = [client.send("complete", **more, **options) for client, options in zip(clients, requests, strict=True)]
    for client, request in zip(clients, sent, strict=True):
        while not any(delta.get("progress", {}).get("stage") == "prefill" for delta in client.deltas[request]):
            client.receive()
    blocker.socket.close()
    replies = [client.wait(request) for client, request in zip(clients, sent, strict=True)]
    for reply, alone in zip(replies, wanted, strict=True):
        assert_exact(reply["logprobs"], alone["logprobs"])
    assert sorted(reply["usage"]["cached_tokens"] for reply in replies) == [0, 500, 500, 500]


@pytest.mark.parametrize("name", ["nemotron_h", "gpt_oss"])
def test_chats_with_one_system_prompt_and_random_cancels_never_mix(start, name):
    model, system, generator = CHECKPOINTS / name, expected(name)["tokens"][:150], random.Random(1)
    words = [generator.choices(range(SPELT), k=6) for _ in range(8)]
    requests = [{"prompt": system + word, "max_tokens": 25, "logprobs": True, **GREEDY} for word in words]
    wanted = solo_runs(start, model, requests)
    assert len({tuple(reply["logprobs"]) for reply in wanted}) == 8
    client = reference(start).connect()
    for _ in range(4):
        order = generator.sample(range(8), 8)
        sent = {client.send("complete", model=model, stream=True, **requests[chat]): chat for chat in order}
        doomed = generator.sample(list(sent), 3)
        client.receive()
        for request in doomed:
            client.send("cancel", id=request)
        for request, chat in sent.items():
            try:
                assert_exact(client.wait(request)["logprobs"], wanted[chat]["logprobs"])
            except RpcError as error:
                assert error.code == "cancelled" and request in doomed


def test_the_cache_outlasts_its_models_weights(start, folder):
    a, b = (shutil.copytree(MODELS / "llama", folder / name) for name in "ab")
    options = {"prompt": list(range(200)), "max_tokens": 5, "logprobs": True, **GREEDY}
    daemon = reference(start)
    client = daemon.connect()
    client.call("complete", model=a, **options)
    [row] = client.call("ps")
    daemon.stop()

    client = reference(start, "--ram-budget", row["ram_bytes"] * 3 // 2 - row["context_bytes"] // 2).connect()
    first = client.call("complete", model=a, **options)
    client.call("load", model=b)
    rows = client.call("ps")
    assert [(each["state"], each["context_bytes"]) for each in rows] == [("ready", 0), ("cache", row["context_bytes"])]
    assert sum(each["ram_bytes"] for each in rows) == used(client)
    again = client.call("complete", model=a, **options)
    assert again["usage"]["cached_tokens"] == 199
    assert_exact(again["logprobs"], first["logprobs"])


def test_replies_that_outgrow_the_memory_together_are_recomputed_and_right(start):
    model, options = MODELS / "qwen3", {"max_tokens": 500, "logprobs": True, **GREEDY}
    requests = [{"prompt": [own] * 10, **options} for own in range(20, 36)]
    daemon = reference(start)
    roomy = daemon.connect()
    wanted = [roomy.wait(each) for each in [roomy.send("complete", model=model, **each) for each in requests]]
    row = daemon.connect().call("inspect", model=model)
    daemon.stop()
    assert len(requests) * 500 * row["context_bytes_per_token"] > 5 * MB // 2

    daemon = reference(start, "--ram-budget", row["memory_bytes"] + 5 * MB // 2)
    client = daemon.connect()
    sent = [client.send("complete", model=model, **each) for each in requests]
    for request, alone in zip(sent, wanted, strict=True):
        assert_exact(client.wait(request)["logprobs"], alone["logprobs"])
    assert "gives up its" in daemon.log.read_text()


def test_queued_requests_of_a_client_that_left_load_nothing(start, folder):
    a, b = (scripted_model(folder / name, ["on"], loop=True, context=1 << 22) for name in "ab")
    daemon = start()
    size = daemon.connect().call("inspect", model=a)["memory_bytes"]
    daemon.stop()
    daemon = start("--ram-budget", str(size * 3 // 2 + 2 * MB))
    client, leaver = daemon.connect(), daemon.connect()
    running = client.send("complete", model=a, prompt=[1], stream=True)
    client.wait_for_delta(running)
    queued = [leaver.send("complete", model=b, prompt=[1], progress=True) for _ in range(5)]
    for request in queued:
        leaver.wait_for_delta(request)
        assert leaver.deltas[request][0]["progress"]["stage"] == "memory"
    leaver.socket.close()
    eventually(lambda: sum(row["active_requests"] for row in client.call("ps")) == 1)
    client.call("cancel", id=running)
    client.wait_for_error("cancelled", running)
    assert {row["model"] for row in client.call("ps") if row["state"] == "ready"} == {a}
    assert f"loaded {b}" not in daemon.log.read_text()


def test_a_stream_that_is_not_read_is_cut_off_and_stalls_nobody(daemon, client, folder):
    model = scripted_model(folder / "model", ["on" * 2000], loop=True, context=1 << 22)
    daemon.connect().send("complete", model=model, prompt=[1], stream=True)
    while "unread" not in daemon.log.read_text():
        assert client.call("complete", model=model, prompt=[1], max_tokens=1)["finish_reason"] == "length"
    eventually(lambda: client.call("ps")[0]["active_requests"] == 0)
