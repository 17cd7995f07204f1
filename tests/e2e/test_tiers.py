"""Models between VRAM, RAM and the disk, on the emulated GPU."""

import re
import statistics
import tempfile
import time
from pathlib import Path

import pytest
from checks import GREEDY
from emulated import EXPERT_BYTES, EXPERTS, LAYERS, MB, PROMPT, bytes_read, devices, row_of, wide_model
from harness import Daemon, eventually
from miniatures import CHECKPOINTS, assert_within, expected
from scripted import scripted_model

pytestmark = pytest.mark.heavy

ALL_EXPERTS = LAYERS * EXPERTS * EXPERT_BYTES


class Zoo:
    """Two dense models and a mixture, and the reference kernels to hold results against."""

    def __init__(self, folder):
        self.a, self.b = wide_model(folder / "a"), wide_model(folder / "b")
        self.mixture = wide_model(folder / "mixture", EXPERTS)
        self.daemon = Daemon(folder, "--cpu-kernels", "portable")

    def assert_scores(self, scores, model, tokens):
        """`scores` are of the last tokens. A router that is tipped moves a few of them, but one wrong expert or weight
        moves most by tenths."""
        wanted = self.daemon.connect().call("score", model=model, prompt=tokens)["logprobs"]
        errors = [abs(a - b) for a, b in zip(scores, wanted[-len(scores) :], strict=True)]
        assert statistics.median(errors) < 0.03 and all(error < 3 for error in errors)

    def assert_writes(self, client, model, tokens=8, prompt=PROMPT[:3]):
        reply = client.call("complete", model=model, prompt=prompt, max_tokens=tokens, logprobs=True, **GREEDY)
        assert len(reply["logprobs"]) == tokens
        self.assert_scores(reply["logprobs"], model, prompt + reply["tokens"])
        return reply


@pytest.fixture(scope="module")
def zoo():
    with tempfile.TemporaryDirectory(prefix="moe-") as name:
        made = Zoo(Path(name))
        yield made
        made.daemon.stop()


@pytest.mark.essential
def test_what_leaves_the_card_comes_back_from_ram(card, zoo, moe):
    daemon = card.start("--vram-budget", "32M")
    client = daemon.connect()
    zoo.assert_writes(client, zoo.a)
    assert row_of(client, zoo.a)["ram_bytes"] < MB  # there is no copy of what is on the card
    zoo.assert_writes(client, zoo.b)
    row = row_of(client, zoo.a)
    assert row["state"] == "standby" and row["ram_bytes"] > 12e6 and row["vram_bytes"] <= 2 * MB
    assert "standby" in moe("ps")[0]

    before = bytes_read(daemon)
    for model in zoo.a, zoo.b, zoo.a:
        client.call("load", model=model)
    assert bytes_read(daemon) - before < MB
    zoo.assert_writes(client, zoo.a)
    client.call("unload", all=True)
    eventually(lambda: not any(row["used_bytes"] for row in devices(client).values()))


def test_ram_keeps_what_it_has_room_for_and_the_rest_is_read_again(card, zoo):
    client = card.start("--vram-budget", "32M", "--ram-budget", "16M").connect()
    for model in zoo.a, zoo.b, zoo.a, zoo.b:
        zoo.assert_writes(client, model, tokens=3)
        devices(client)
    assert 0 < row_of(client, zoo.a)["ram_bytes"] < 8 * MB


def test_experts_that_gave_way_return_from_ram_until_the_model_is_whole(card, zoo):
    daemon = card.start("--vram-budget", "46M", "--expert-misses", "cpu")
    client = daemon.connect()
    client.call("load", model=zoo.mixture)
    client.call("load", model=zoo.a)
    row = row_of(client, zoo.mixture)
    assert row["state"] == "ready" and row["ram_bytes"] > ALL_EXPERTS - row["expert_cache_bytes"] > 2 * MB

    def used_by_others():
        own = row_of(client, zoo.mixture)["vram_bytes"]
        return client.call("info")["devices"][0]["used_bytes"] - own

    # The weights are freed after `unload` has answered. Until then, a context would take the room of some experts.
    before, size = bytes_read(daemon), row_of(client, zoo.a)["vram_bytes"]
    client.call("unload", model=zoo.a)
    eventually(lambda: used_by_others() < size // 2)

    def misses_nothing():
        misses = row_of(client, zoo.mixture)["expert_misses"]
        zoo.assert_writes(client, zoo.mixture)
        row = row_of(client, zoo.mixture)
        return row["expert_cache_bytes"] == ALL_EXPERTS and row["expert_misses"] == misses

    eventually(misses_nothing)
    assert bytes_read(daemon) - before < 2 * MB


@pytest.mark.parametrize(
    ("way", "ram"),
    [("cpu", "1G"), pytest.param("cpu", "14M", marks=pytest.mark.essential), ("copy", "1G"), ("copy", "14M")],
)
def test_a_model_larger_than_the_card_gives_the_same_results(card, zoo, way, ram):
    daemon = card.start("--vram-budget", "24M", "--ram-budget", ram, "--expert-misses", way)
    client, before = daemon.connect(), bytes_read(daemon)
    zoo.assert_writes(client, zoo.mixture, prompt=PROMPT)
    beside = [client.send("complete", model=zoo.mixture, prompt=[own], max_tokens=6, **GREEDY) for own in (3, 4, 5)]
    zoo.assert_writes(client, zoo.mixture, tokens=16)
    assert all(len(client.wait(request)["tokens"]) == 6 for request in beside)
    row = row_of(client, zoo.mixture)
    assert row["expert_cache_bytes"] < ALL_EXPERTS / 2 and row["gpu_blocks"] == row["blocks"]
    assert row["expert_hits"] > 0 and row["expert_misses"] > LAYERS * EXPERTS
    assert (bytes_read(daemon) - before < 1.5 * ALL_EXPERTS) == (ram == "1G")  # with room, each is read once
    devices(client)


def test_prompts_that_share_their_misses_between_the_cpu_and_the_link_give_the_same_results(card, zoo):
    """With `cpu`, experts of over about 50 rows are copied. Two priorities are two passes, which take turns."""
    client = card.start("--vram-budget", "24M", "--expert-misses", "cpu").connect()
    client.call("score", model=zoo.mixture, prompt=PROMPT)  # which brings the experts into RAM
    prompts = {"normal": [11 * at % 290 for at in range(1, 160)], "interactive": PROMPT[::-1]}
    sent = {key: client.send("score", model=zoo.mixture, prompt=own, priority=key) for key, own in prompts.items()}
    for key, request in sent.items():
        zoo.assert_scores(client.wait(request)["logprobs"], zoo.mixture, prompts[key])


def test_a_long_prompt_reads_each_expert_once_and_gives_the_same_results(card, zoo, folder):
    """RAM keeps few experts, so two ordinary passes would read many of them twice."""
    daemon, model = card.start("--vram-budget", "36M", "--ram-budget", "16M"), wide_model(folder / "model", 2 * EXPERTS)
    client, prompt = daemon.connect(), [13 * at % 290 for at in range(530)]
    client.call("load", model=model)
    before = bytes_read(daemon)
    scores = client.call("score", model=model, prompt=prompt)["logprobs"]
    assert bytes_read(daemon) - before < 2 * ALL_EXPERTS + MB
    zoo.assert_scores(scores, model, prompt)
    zoo.assert_scores(scores[-17:], model, prompt)


def test_the_way_with_misses_is_measured_once(card, zoo):
    daemon = card.start()
    for _ in range(2):
        daemon.connect().call("load", model=zoo.a, keep_alive=0)
        eventually(lambda: devices(daemon.connect())["cuda:0"]["used_bytes"] == 0)
    assert daemon.log.read_text().count("the CPU computes experts at") == 1


@pytest.mark.essential
def test_a_trunk_that_does_not_fit_is_divided(card, zoo, moe):
    client = card.start("--vram-budget", "24M").connect()
    reply, row = zoo.assert_writes(client, zoo.a, prompt=PROMPT), row_of(client, zoo.a)
    on_gpu, on_cpu = row["gpu_blocks"], row["blocks"] - row["gpu_blocks"]
    assert on_gpu > 0 and on_cpu > 0 and f"on the CPU for {on_cpu} of its 6 blocks" in reply["notice"]
    assert f"cuda+cpu ({on_gpu}+{on_cpu} blocks)" in moe("ps")[0] and reply["notice"] in moe("load", zoo.a)[1]
    assert zoo.assert_writes(client, zoo.a, prompt=PROMPT)["usage"]["cached_tokens"] > 30


@pytest.mark.parametrize("name", ["nemotron_h", "gpt_oss-mxfp4", "mimo_v2-mxfp4", "qwen4_moe", "gemma4_text", "gemma4"])
@pytest.mark.arithmetic
def test_any_division_matches_transformers(card, name):
    client, wanted, seen = card.start("--expert-misses", "cpu", MEMORY=16 * MB).connect(), expected(name), set()
    client.call("load", model=CHECKPOINTS / "qwen3_moe", pin=True)
    left = devices(client)["cuda:0"]
    for room in range(0, 6 * MB, MB // 2):
        card.take(left["budget_bytes"] - left["used_bytes"] - room)
        blocks = client.call("load", model=CHECKPOINTS / name)["gpu_blocks"]
        if blocks not in seen:
            scores = client.call("score", model=CHECKPOINTS / name, prompt=wanted["tokens"][:150])["logprobs"]
            assert_within(wanted["drift"]["activations"], scores, wanted["logprobs"][:149])
        seen.add(blocks)
        client.call("unload", model=CHECKPOINTS / name)
        eventually(lambda: devices(client)["cuda:0"]["used_bytes"] == left["used_bytes"])
    assert len(seen) >= 3 and 0 in seen


def test_what_other_programs_take_is_heeded(card, zoo):
    client = card.start(MEMORY=64 * MB).connect()
    client.call("load", model=zoo.a)
    card.take(28 * MB)
    zoo.assert_writes(client, zoo.b)
    assert row_of(client, zoo.a)["state"] == "standby" and devices(client)["cuda:0"]["budget_bytes"] == 32 * MB
    card.take(0)
    client.call("load", model=zoo.a)
    assert [row["state"] for row in client.call("ps")] == ["ready", "ready"]


def test_a_request_goes_on_on_the_cpu_if_the_card_has_just_filled_up_and_later_returns(card, zoo):
    client = card.start().connect()
    client.call("load", model=zoo.a, pin=True)
    card.take(256 * MB)
    assert "runs on the CPU" in zoo.assert_writes(client, zoo.a, tokens=3)["notice"]
    card.take(0)
    eventually(lambda: devices(client)["cuda:0"]["budget_bytes"] > 200 * MB)
    assert "notice" not in zoo.assert_writes(client, zoo.a, tokens=3) and row_of(client, zoo.a)["pinned"]
    assert card.events("context") == ["context"]


def test_an_idle_model_leaves_the_card_to_another_program_and_the_daemon_then_sleeps(card, zoo):
    def wakeups():
        return re.findall(r"ctxt_switches:\s+(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())

    daemon = card.start(MEMORY=64 * MB)
    client = daemon.connect()
    client.call("load", model=zoo.a)
    card.take(64 * MB - devices(client)["cuda:0"]["used_bytes"] - MB)
    eventually(lambda: card.events("reset"))
    assert row_of(client, zoo.a)["state"] == "standby" and "the GPU is short" in daemon.log.read_text()
    eventually(lambda: (before := wakeups()) and not time.sleep(0.7) and wakeups() == before)


@pytest.mark.parametrize("growth", ["prompt", "reply"])
def test_a_context_that_outgrows_the_card_moves_blocks_to_the_cpu(card, folder, growth):
    """Its pages are 4 kB a token, so a slab holds 512."""
    model = scripted_model(folder / "model", ["la", "di"], loop=True, heads=16, head_size=64)
    client = card.start(MEMORY=32 * MB).connect()
    client.call("load", model=model)
    unused = devices(client)["cuda:0"]["budget_bytes"] - devices(client)["cuda:0"]["used_bytes"]
    client.call("unload", all=True)
    card.take(unused - 3 * MB)
    assert client.call("load", model=model, pin=True)["gpu_blocks"] == 2
    prompt, count = (600, 2) if growth == "prompt" else (250, 300)
    reply = client.call("complete", model=model, prompt=[1] * prompt, max_tokens=count)
    assert reply["text"] == "ladi" * (count // 2) and "runs on the CPU" in reply["notice"]
    assert row_of(client, model)["gpu_blocks"] < 2 and row_of(client, model)["pinned"]


def test_a_prompt_that_fits_nowhere_is_refused_and_moves_nothing(card, folder):
    model = scripted_model(folder / "model", ["on"], context=1 << 20, heads=16, head_size=64)
    client = card.start("--vram-budget", "32M", "--ram-budget", "32M").connect()
    client.call("load", model=model)
    assert "shorten it" in client.refused("out_of_memory", "complete", model=model, prompt=[1] * 30_000)
    assert row_of(client, model)["gpu_blocks"] == 2


def test_an_eviction_does_not_push_out_what_is_about_to_be_loaded(card, zoo):
    daemon = card.start("--vram-budget", "32M", "--ram-budget", "26M")  # RAM holds one and a third
    client = daemon.connect()
    for model in zoo.a, zoo.b:
        client.call("load", model=model)
    before = bytes_read(daemon)
    client.call("load", model=zoo.a)
    assert bytes_read(daemon) - before < MB


def test_a_cache_of_experts_gives_way_to_a_context_at_any_budget(card, folder):
    model, client = wide_model(folder / "model", 24), card.start("--expert-misses", "copy", MEMORY=32 * MB).connect()
    for taken in range(4, 9):
        card.take(taken * MB)
        assert len(client.call("complete", model=model, prompt=[1], max_tokens=1)["tokens"]) == 1
        client.call("unload", all=True)


def test_a_card_that_others_have_filled_is_shared_out_as_it_is_now(card, zoo):
    client = card.start(MEMORY=64 * MB).connect()
    client.call("load", model=zoo.a)
    card.take(64 * MB - devices(client)["cuda:0"]["used_bytes"] - MB)  # more than the margin allows
    assert "runs on the CPU" in zoo.assert_writes(client, zoo.b)["notice"]
    assert devices(client)["cuda:0"]["budget_bytes"] < 24 * MB


def test_a_model_comes_back_from_standby_as_it_was_rounded(card, zoo):
    client = card.start("--vram-budget", "30M").connect()
    client.call("load", model=zoo.a, quantize="q8")
    client.call("load", model=zoo.b)
    assert row_of(client, zoo.a)["state"] == "standby" and client.call("load", model=zoo.a)["quantize"] == "q8"


def test_an_integrated_gpu_has_the_budget_of_ram_and_offloads_nothing(card, zoo):
    card.take(960 * MB)  # CUDA takes the page cache for used
    client = card.start("--ram-budget", "41M", INTEGRATED=1, MEMORY=1024 * MB).connect()
    for model in zoo.a, zoo.b, zoo.mixture:
        assert "notice" not in zoo.assert_writes(client, model, tokens=3)
        assert sum(row["used_bytes"] for row in devices(client).values()) <= 41 * MB
        assert all(row["ram_bytes"] < MB and row["state"] != "standby" for row in client.call("ps"))


def test_an_integrated_gpu_reads_experts_from_the_disk_and_splits_nothing(card, zoo):
    client = card.start("--ram-budget", "28M", INTEGRATED=1).connect()
    zoo.assert_writes(client, zoo.mixture, tokens=3)
    row = row_of(client, zoo.mixture)
    assert row["expert_cache_bytes"] < ALL_EXPERTS and row["ram_bytes"] < MB
    assert "it needs at least" in client.refused("out_of_memory", "load", model=zoo.a)
