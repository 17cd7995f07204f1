"""With prompt-cache-disk, long prompts outlast the daemon. A file that is damaged or stale is only a miss."""

import os
import random
import stat

import pytest
from checks import GREEDY, TIERS
from emulated import MB
from harness import eventually, used
from hub_fixtures import files, hub
from miniatures import SPELT, copy, edit_json
from mock_hub import NAME
from multimodal import COMET, asking, part
from scripted import scripted_model

__all__ = ["files", "hub"]  # fixtures

ON = ("--threads", "1", "--prompt-cache-disk", "64M")
PAGE, LONG = 64, 1100
ALL = LONG - 1  # a prompt's last token is always computed
TEMPLATE = "{% for message in messages %}<|user|>{{ message.content }}<|end|>{% endfor %}<|assistant|>"


def text(seed, tokens):
    """The miniatures' tokenizer has a token for each capital."""
    return "".join(random.Random(seed).choices("ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=tokens))


def ids(seed, count=LONG):
    return random.Random(seed).choices(range(SPELT), k=count)


def long_model(name, folder):
    model = copy(name, folder / name)
    edit_json(model / "config.json", lambda config: config.update(max_position_embeddings=1 << 16))
    (model / "chat_template.jinja").write_text(TEMPLATE)
    return model


@pytest.fixture
def dense(folder):
    return long_model("granite", folder)


def complete(client, model, prompt, **options):
    """How many tokens were cached, and the reply."""
    reply = client.call("complete", model=model, prompt=prompt, max_tokens=3, logprobs=True, **GREEDY, **options)
    return reply["usage"]["cached_tokens"], reply["logprobs"]


def afresh(client, model, prompt, **options):
    client.call("unload", all=True)
    return complete(client, model, prompt, **options)


def chat(client, model, *turns):
    messages = [{"role": "system", "content": text(0, LONG)}]
    messages += [{"role": "assistant" if at % 2 else "user", "content": turn} for at, turn in enumerate(turns)]
    reply = client.call("chat", model=model, messages=messages, max_tokens=3, logprobs=True, **GREEDY)
    return reply["usage"]["cached_tokens"], reply["logprobs"]


def end_of(path):
    return int(path.name.split("-")[0])


def stored(daemon):
    return sorted(daemon.home.glob("prompt-cache/*/*-*"), key=end_of)


def forget(daemon, beyond=0):
    for path in stored(daemon):
        if end_of(path) > beyond:
            path.unlink()


# Latent attention, sliding windows alone and with shared pages, and DeltaNet with sparse attention.
@pytest.mark.parametrize("name", ["glm4_moe_lite", "mistral", "gemma4_text", "qwen4_moe"])
def test_a_system_prompt_outlasts_a_kill(start, folder, name):
    model, daemon = long_model(name, folder), start(*ON)
    client = daemon.connect()
    assert chat(client, model, "A" + text(1, 100))[0] == 0
    repeat, other, third = [chat(client, model, letter + text(1, 100)) for letter in "ABC"]
    assert repeat[0] > LONG + 90 and other[0] >= LONG
    daemon.kill()

    client = start(*ON).connect()
    cached, reply = chat(client, model, "A" + text(1, 100))
    assert cached > LONG + 90 and reply == repeat[1]
    client.call("unload", all=True)
    forget(daemon, beyond=other[0])
    for letter, from_memory in ("B", other), ("C", third):
        cached, reply = chat(client, model, letter + text(1, 100))
        assert cached >= LONG and reply == from_memory[1]


def test_a_turn_writes_only_its_own_pages(start, folder):
    model, daemon = long_model("granitemoehybrid", folder), start(*ON)
    client = daemon.connect()
    chat(client, model, text(1, 100))
    before = {path: path.stat().st_ino for path in stored(daemon)}
    wanted = chat(client, model, text(1, 100), text(2, 100), text(3, 100))[1]
    assert all(path.stat().st_ino == inode for path, inode in before.items())
    assert {path.suffix for path in set(stored(daemon)) - set(before)} == {".kv"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored(daemon)} == {0o600}

    client.call("unload", all=True)
    chat(client, model, text(4, 100))  # so the longer prefix on disk goes on from pages that are in memory
    cached, reply = chat(client, model, text(1, 100), text(2, 100), text(3, 100))
    assert cached > LONG + 90 and reply == wanted


def test_nothing_is_kept_unless_it_is_asked_for(daemon, dense):
    complete(daemon.connect(), dense, ids(0))
    assert not (daemon.home / "prompt-cache").exists()


def test_a_prefix_is_bound_to_all_that_it_depends_on(start, dense):
    daemon = start(*ON)
    client = daemon.connect()
    complete(client, dense, ids(0))
    assert afresh(client, dense, ids(0))[0] == ALL
    assert afresh(client, dense, ids(1, PAGE) + ids(0)[PAGE:])[0] == 0
    assert afresh(client, dense, ids(0), cache_salt="other")[0] == 0
    assert afresh(client, dense, ids(0), cache_salt="other")[0] == ALL
    assert afresh(client, dense, ids(0), quantize="q8")[0] == 0
    os.utime(dense / "model.safetensors")
    assert afresh(client, dense, ids(0))[0] == 0
    daemon.stop()
    other = "reference" if TIERS[-1] == "portable" else "portable"
    assert complete(start(*ON, "--cpu-kernels", other).connect(), dense, ids(0))[0] == 0


def test_a_damaged_file_is_a_miss_and_is_written_again(start, dense):
    daemon = start(*ON)
    client = daemon.connect()
    computed, from_memory = complete(client, dense, ids(0)), complete(client, dense, ids(0))
    pages = stored(daemon)
    good = pages[5].read_bytes()
    for bad in (good[:-1], bytes([good[0] ^ 1]) + good[1:], pages[4].read_bytes()):
        pages[5].write_bytes(bad)
        pages[9].write_bytes(bad)
        assert afresh(client, dense, ids(0)) == (5 * PAGE, computed[1])
        assert afresh(client, dense, ids(0)) == from_memory


def test_the_least_recently_used_go_from_their_ends(start, dense):
    daemon = start(*ON)
    client = daemon.connect()
    complete(client, dense, ids(0))
    limit = client.call("df")["prompt_cache_bytes"] * 5 // 2
    daemon.stop()
    client = start(*ON, "--prompt-cache-disk", str(limit)).connect()
    for seed in (1, 0, 2):
        complete(client, dense, ids(seed))
    assert client.call("df")["prompt_cache_bytes"] <= limit
    assert afresh(client, dense, ids(0))[0] == afresh(client, dense, ids(2))[0] == ALL
    assert 0 < afresh(client, dense, ids(1))[0] <= len(stored(daemon)) // 5 * PAGE  # half of one prompt's files


def test_a_write_that_fails_fails_no_request(start, dense):
    daemon = start(*ON)
    client = daemon.connect()
    wanted = complete(client, dense, ids(0))
    [cache] = daemon.home.glob("prompt-cache/*")
    forget(daemon)
    (cache / "draft").mkdir()
    assert afresh(client, dense, ids(0)) == afresh(client, dense, ids(0)) == wanted
    assert daemon.log.read_text().count("cannot write the prompt cache") == 1


def test_requests_at_once_and_cancels_leave_no_memory_taken(start, dense):
    client = start(*ON).connect()
    complete(client, dense, ids(0))
    wanted = complete(client, dense, ids(0))[1]
    client.call("unload", all=True)
    options = {"model": dense, "prompt": ids(0), "max_tokens": 3, "logprobs": True, **GREEDY}
    client.call("load", model=dense)
    requests = [client.send("complete", **options) for _ in range(6)]
    for request in requests[:2]:
        client.send("cancel", id=request)
    for reply in map(client.wait, requests[2:]):
        assert reply["usage"]["cached_tokens"] >= ALL and reply["logprobs"] == wanted
    client.call("unload", all=True)
    eventually(lambda: used(client) == 0)


def test_only_the_text_before_an_image_is_kept(start):
    client = start(*ON).connect()
    messages = [{"role": "system", "content": text(0, LONG)}, *asking(part(COMET, "wide.png"), text=text(1, 200))]
    first = client.call("chat", model=COMET, messages=messages, max_tokens=3, logprobs=True, **GREEDY)
    client.call("unload", all=True)
    again = client.call("chat", model=COMET, messages=messages, max_tokens=3, logprobs=True, **GREEDY)
    assert LONG <= again["usage"]["cached_tokens"] < LONG + PAGE and again["logprobs"] == first["logprobs"]


def test_prompts_go_with_their_model(start, hub, dense):
    daemon = start(*ON, HF_ENDPOINT=hub.url)
    client = daemon.connect()
    client.call("pull", model=NAME)
    complete(client, dense, ids(0))
    local = client.call("df")["prompt_cache_bytes"]
    complete(client, NAME, [1] * LONG)
    assert (
        client.call("df")["prompt_cache_bytes"]
        > local
        == sum(path.stat().st_size for path in daemon.home.glob("prompt-cache/local-*/*"))
    )
    assert client.call("check")["faults"] == [] and "unlisted_bytes" not in client.call("df")
    client.call("remove", model=NAME)
    assert client.call("df")["prompt_cache_bytes"] == local
    assert client.call("remove", model=dense)["freed_bytes"] == local
    complete(client, dense, ids(0))
    assert client.call("remove", unlisted=True)["freed_bytes"] == local
    assert list(daemon.home.glob("prompt-cache/*")) == []


def test_cached_sequences_make_room_for_a_prefix(start, folder):
    model, daemon = scripted_model(folder / "model", ["on"], heads=8, head_size=64), start(*ON)
    client = daemon.connect()
    client.call("complete", model=model, prompt=[1] * LONG, max_tokens=1)
    budget = used(client) + MB
    daemon.stop()
    client = start(*ON, "--ram-budget", str(budget)).connect()
    for token, cached in (2, 0), (1, ALL):
        reply = client.call("complete", model=model, prompt=[token] * LONG, max_tokens=1)
        assert reply["usage"]["cached_tokens"] == cached and reply["text"] == "on"
    assert used(client) <= budget
