"""Models that are larger than the budget, alone and beside others."""

import itertools
import math
import os
import random
import shutil
import struct
import tempfile
from pathlib import Path

import pytest
from gguf_files import F32, Tensor, edited, first_file, read
from harness import MODELS, RpcError, eventually, used
from miniatures import CHECKPOINTS, edit_json, read_tensors, write_tensors

EXPERTS, WIDTH, MB = 32, 1024, 1 << 20
OPTIONS = {"temperature": 0, "ignore_eos": True, "logprobs": True}


def large_gguf(path):
    """Types take turns, so that they differ within an expert and between layers. Even the routers are quantized."""
    generator, hidden = random.Random(1), 256
    types = itertools.cycle([(12, 144), (14, 210), (10, 84), (8, 8 * 34), (23, 136), (11, 110), (13, 176)])
    small = bytes(byte & 0x8F for byte in range(256))  # as an F16, wherever a block has its scales
    tensors = {}
    for name, tensor in read(first_file("qwen3moe"))[1].items():
        shape = [{16: hidden, 32: 2 * hidden, 8: 128, 11: WIDTH, 4: EXPERTS}.get(size, size) for size in tensor.shape]
        if len(shape) == 1:
            tensors[name] = Tensor(shape, F32, struct.pack("<f", 1) * shape[0])
        else:
            kind, size = next(types)  # in bytes, of 256 values
            tensors[name] = Tensor(shape, kind, generator.randbytes(math.prod(shape) // 256 * size).translate(small))
    sizes = {"embedding_length": hidden, "expert_feed_forward_length": WIDTH, "expert_count": EXPERTS}
    sizes |= {"attention.key_length": 128, "attention.value_length": 128}
    return edited("qwen3moe", path, {f"qwen3moe.{key}": size for key, size in sizes.items()}, tensors)


@pytest.fixture(scope="module")
def large(request):
    """A fixture with more and wider experts, which make it 13 MB; or else a GGUF."""
    with tempfile.TemporaryDirectory(prefix="moe-") as folder:
        if getattr(request, "param", None) == "gguf":
            yield large_gguf(Path(folder) / "large.gguf")
            return
        model, generator = shutil.copytree(CHECKPOINTS / "qwen3_moe", Path(folder) / "large"), random.Random(1)
        tensors = read_tensors(model / "model.safetensors")
        shapes = {"experts.gate_up_proj": [2 * WIDTH, 64], "experts.down_proj": [64, WIDTH], "mlp.gate.weight": [64]}
        for name, tensor in tensors.items():
            for shape in (shape for ending, shape in shapes.items() if name.endswith(ending)):
                data = bytearray(generator.randbytes(2 * EXPERTS * math.prod(shape)))
                data[1::2] = data[1::2].translate(bytes(byte & 0x80 | 0x3D for byte in range(256)))
                tensor.update(dtype="BF16", shape=[EXPERTS, *shape], data=bytes(data))
        write_tensors(model / "model.safetensors", tensors)
        counts = dict.fromkeys(("num_experts", "num_local_experts"), EXPERTS)
        edit_json(model / "config.json", lambda config: config.update(counts, moe_intermediate_size=WIDTH))
        yield model


@pytest.fixture
def tight(start, large):
    """Gives a client of a daemon with room for `part` of the experts, one slab of context, and `more`."""

    def connect(part, more=0):
        daemon = start()
        row = daemon.connect().call("inspect", model=large)
        daemon.stop()
        least, most = row["least_memory_bytes"], row["memory_bytes"]
        return start("--ram-budget", str(int(least + (most - least) * part) + 2 * MB + more)).connect()

    return connect


def prompt(seed, length):
    return random.Random(seed).choices(range(280), k=length)


def answer(client, model, seed=0, length=40, count=20):
    result = client.call("complete", model=model, prompt=prompt(seed, length), max_tokens=count, **OPTIONS)
    return result["tokens"], result["logprobs"]


def row_of(client, model):
    used(client)
    return next(row for row in client.call("ps") if row["model"] == str(model))


@pytest.mark.parametrize("part", [0, 0.3])
@pytest.mark.parametrize("large", ["safetensors", "gguf"], indirect=True)
def test_the_answer_has_the_same_bits_with_any_budget(start, tight, large, part):
    daemon = start()
    wanted = answer(daemon.connect(), large)
    daemon.stop()
    client = tight(part)
    assert answer(client, large) == wanted
    row = row_of(client, large)
    assert row["expert_misses"] > 0 and row["expert_cache_bytes"] <= (part + 0.1) * row["expert_bytes"]


def test_a_long_prompt_leaves_the_experts_of_a_reply_in_memory(tight, large):
    client = tight(0.6)
    answer(client, large, seed=1, length=400, count=0)  # which fills the slots

    def misses():
        before = row_of(client, large)["expert_misses"]
        client.call("score", model=large, prompt=prompt(0, 3))
        return row_of(client, large)["expert_misses"] - before

    assert misses() > 0
    answer(client, large, seed=2, length=400, count=0)
    assert misses() == 0


def test_an_idle_model_gives_up_experts_and_takes_them_back(tight, large, folder):
    client, other = tight(1, more=12 * MB), shutil.copytree(large, folder / "other")
    wanted = answer(client, large)
    assert answer(client, other) == wanted
    first, second = row_of(client, large), row_of(client, other)
    assert 0 < first["expert_cache_bytes"] < first["expert_bytes"] == second["expert_cache_bytes"]
    assert answer(client, large)[0] == wanted[0]
    eventually(lambda: answer(client, large) and row_of(client, large)["expert_cache_bytes"] == first["expert_bytes"])
    assert row_of(client, other)["state"] == "ready"


def test_a_small_model_loads_beside_a_busy_one_that_streams(tight, large):
    client = tight(0.6)
    request = client.send("complete", model=large, prompt=[1], **OPTIONS)
    eventually(lambda: any(row["expert_misses"] for row in client.call("ps")))
    assert len(answer(client, MODELS / "llama", count=2)[0]) == 2
    assert row_of(client, large)["active_requests"] == 1
    client.call("cancel", id=request)
    with pytest.raises(RpcError, match="cancelled"):
        client.wait(request)


def test_requests_for_several_models_at_once_with_cancels_get_their_own_answers(start, tight, large, folder):
    models, generator = [large, shutil.copytree(large, folder / "other"), MODELS / "llama"], random.Random(1)
    daemon = start()
    alone = daemon.connect()
    wanted = {(model, seed): answer(alone, model, seed, count=8)[0] for model in models for seed in range(4)}
    daemon.stop()
    client = tight(0.8, more=6 * MB)
    for _ in range(6):
        requests = {}
        for model, seed in generator.sample(list(wanted), 8):
            priority = generator.choice(["interactive", "normal"])
            options = {"prompt": prompt(seed, 40), "max_tokens": 8, "priority": priority, **OPTIONS}
            requests[client.send("complete", model=model, **options)] = model, seed
        doomed = generator.choice(list(requests))
        client.call("cancel", id=doomed)
        for request in requests.keys() - {doomed}:
            assert client.wait(request)["tokens"] == wanted[requests[request]]
            used(client)
    client.call("unload", all=True)
    eventually(lambda: used(client) == 0)


def test_a_file_that_is_cut_under_a_reply_fails_that_reply_alone(tight, large, folder):
    client, model = tight(0), shutil.copytree(large, folder / "model")
    request = client.send("complete", model=model, prompt=[1], temperature=1, ignore_eos=True)
    eventually(lambda: any(row["expert_misses"] for row in client.call("ps")))
    os.truncate(model / "model.safetensors", 1000)
    with pytest.raises(RpcError, match=r"bad_checkpoint: .*model\.safetensors: tensor .*experts"):
        client.wait(request)
    assert len(answer(client, large)[0]) == 20


def test_a_file_that_is_overwritten_under_a_reply_fails_that_reply(tight, large, folder):
    client, model = tight(0), shutil.copytree(large, folder / "model")
    request = client.send("complete", model=model, prompt=[1], temperature=1, ignore_eos=True)
    eventually(lambda: any(row["expert_misses"] for row in client.call("ps")))
    with (model / "model.safetensors").open("r+b") as file:
        file.seek(5 * MB)
        file.write(b"\0\0")
    assert "was changed while it was in use" in client.wait_for_error("bad_checkpoint", request)
    assert len(answer(client, model)[0]) == 20
