"""What stays in memory, and how it counts in the budget."""

import shutil
from pathlib import Path

import pytest
from harness import MODELS, eventually, used
from scripted import scripted_model


def resident(client):
    return "".join(Path(row["model"]).name for row in client.call("ps"))


@pytest.fixture
def room_for_two(start, folder):
    """A client of such a daemon, and three dense models of one size."""
    models = [shutil.copytree(MODELS / "llama", folder / name) for name in "abc"]
    daemon = start()
    client = daemon.connect()
    size, needed = (
        client.call("load", model=models[0])["ram_bytes"],
        client.call("inspect", model=models[0])["memory_bytes"],
    )
    daemon.stop()
    return start("--ram-budget", str(needed + size * 3 // 2)).connect(), *models


def test_the_memory_in_use_adds_up_and_returns_to_zero(client):
    assert len(client.call("tokenize", model=MODELS / "llama", text="the")["tokens"]) == 1
    client.call("complete", model=MODELS / "granitemoe", prompt=[1] * 10, max_tokens=1)
    rows = client.call("ps")
    assert [(row["state"], row["expert_hits"]) for row in rows] == [("ready", 10 * 2 * 3), ("tokenizer", 0)]
    assert sum(row["ram_bytes"] for row in rows) == used(client)
    assert len(client.call("unload", all=True)["unloaded"]) == 2
    eventually(lambda: used(client) == 0)


def test_the_least_recently_used_leaves(room_for_two):
    client, a, b, c = room_for_two
    for model, wanted in [(a, "a"), (b, "ba"), (a, "ab"), (c, "ca"), (b, "bc")]:
        client.call("load", model=model)
        assert resident(client) == wanted


def test_a_pinned_model_stays(room_for_two):
    client, a, b, c = room_for_two
    assert client.call("load", model=a, pin=True)["expires_at"] is None
    client.call("load", model=b)
    client.call("load", model=c, pin=True)
    assert "it needs at least" in client.refused("out_of_memory", "load", model=b)
    assert resident(client) == "ca"


def test_loads_at_once_all_succeed(room_for_two):
    client, *models = room_for_two
    requests = [client.send("load", model=model) for model in models * 4]
    rows = [client.wait(request) for request in requests]
    assert [row["model"] for row in rows] == [str(model) for model in models * 4]
    assert all(row["ram_bytes"] == rows[0]["ram_bytes"] for row in rows)
    eventually(lambda: [row["state"] for row in client.call("ps")] == ["ready", "ready"])


def test_loads_at_once_that_fit_together_are_all_ready(room_for_two):
    client, *models = room_for_two
    requests = [client.send("load", model=model) for model in models[:2] * 4]
    assert [client.wait(request)["state"] for request in requests] == ["ready"] * 8


def test_a_busy_model_finishes_and_more_work_for_it_starves_nobody(start, folder):
    a, b = (shutil.copytree(MODELS / "llama", folder / name) for name in "ab")
    daemon = start()
    client = daemon.connect()
    client.call("complete", model=a, prompt=[1], max_tokens=1)
    alone = used(client)
    daemon.stop()

    client, options = start("--ram-budget", str(alone + 200_000)).connect(), {"prompt": [1], "ignore_eos": True}
    client.call("load", model=a)
    requests = [client.send("complete", model=a, max_tokens=500, **options)]
    eventually(lambda: used(client) == alone)
    other = client.send("complete", model=b, max_tokens=1, **options)
    while other not in client.responses:  # so that a is never idle
        assert len(requests) < 200
        requests.append(client.send("complete", model=a, max_tokens=500, **options))
        assert len(client.wait(requests[-2])["tokens"]) == 500
    assert len(client.wait(other)["tokens"]) == 1


def test_an_idle_model_expires(client):
    assert client.call("load", model=MODELS / "llama", keep_alive=-1)["expires_at"] is None
    assert client.call("load", model=MODELS / "qwen2", keep_alive=0.05)["expires_at"] > 0
    eventually(lambda: resident(client) == "llama")


def test_a_context_that_outgrows_the_budget_fails_alone(start, folder):
    client = start("--ram-budget", "3M").connect()
    model = scripted_model(folder / "model", ["on"], context=1 << 20)
    assert client.call("complete", model=model, prompt=[2] * 9000)["text"] == "on"
    assert client.call("complete", model=model, prompt=[3] * 9000)["text"] == "on"  # the cache gives way
    assert "no room for the context" in client.refused("out_of_memory", "complete", model=model, prompt=[1] * 100_000)
    assert client.call("complete", model=model, prompt=[1])["text"] == "on"


def test_an_idle_model_gives_way_to_anothers_context(start, folder):
    client = start("--ram-budget", "3M").connect()  # two models, but one slab of pages
    a, b = (scripted_model(folder / name, ["on"]) for name in "ab")
    for model in (a, b, a):
        assert client.call("complete", model=model, prompt=[1])["text"] == "on"
        assert resident(client) == model[-1]


def test_an_idle_model_gives_way_to_anothers_tokenizer(start):
    daemon = start()
    client = daemon.connect()
    client.call("complete", model=MODELS / "llama", prompt=[1], max_tokens=1)
    full = used(client)
    daemon.stop()
    client = start("--ram-budget", str(full)).connect()
    client.call("complete", model=MODELS / "llama", prompt=[1], max_tokens=1)
    assert len(client.call("tokenize", model=MODELS / "qwen2", text="the")["tokens"]) == 1
    assert [row["state"] for row in client.call("ps")] == ["tokenizer", "cache"]


def test_a_pinned_model_serves_until_its_quantized_copy_is_loaded(client):
    model = MODELS / "qwen3"
    client.call("load", model=model, pin=True)
    running = client.send("complete", model=model, prompt=[1], ignore_eos=True, stream=True, max_tokens=4000)
    client.wait_for_delta(running)
    assert client.call("load", model=model, quantize="q8")["pinned"]
    assert "quantize" not in client.wait(running)
    eventually(lambda: [row["quantize"] for row in client.call("ps")] == ["q8"])
