"""Checkpoints as EasyDeL saves them: unpacked once, from a folder or the Hub."""

import json
import os
import shutil
import struct

import hub_fixtures
import pytest
from harness import MODELS, eventually
from hub_fixtures import blobs, leftovers, runs
from mock_hub import NAME, Reply, digest

files, hub, daemon = hub_fixtures.files, hub_fixtures.hub, hub_fixtures.daemon

INDEX, STRUCTURE = "tensorstore_index.json", "model_structure.json"
HEAD, TENSOR = "model/lm_head/kernel", "lm_head.weight"
PROMPT = list(range(40))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assemble(folder, arrays, original):
    path = shutil.copytree(MODELS.parent / "zarr" / arrays, folder.resolve() / "zarr")
    return shutil.copytree(original, path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.fixture
def model(folder):
    return assemble(folder, "qwen3", MODELS / "qwen3")


def scores(client, model):
    return client.call("score", model=model, prompt=PROMPT)["logprobs"]


def assert_is_qwen3(client, model):
    assert scores(client, model) == scores(client, MODELS / "qwen3")


def copies(daemon):
    return {path: path.stat().st_mtime_ns for path in daemon.home.glob("unpacked/*/*")}


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def zeros(size):
    """A zstd frame of run-length blocks."""
    block = 1 << 17
    headers = [struct.pack("<I", block << 3 | 2 | last) for last in (0, 1)]
    return b"\x28\xb5\x2f\xfd\x00\x38" + headers[0] * (size // block - 1) + headers[1]


def add_array(model, path, shape, chunk):
    index = json.loads((model / INDEX).read_text())
    index["prefixes"]["model"].append({"path": path})
    edit(model / INDEX, **index)
    (model / path).mkdir(parents=True)
    edit(shutil.copy(model / HEAD / ".zarray", model / path / ".zarray"), shape=shape, chunks=shape)
    (model / path / ".".join("0" * len(shape))).write_bytes(chunk)


def begin_long_unpack(client, model):
    add_array(model, "model/ballast/kernel", [256, 2048, 4096], zeros(4 << 30))
    request = client.send("load", model=model, progress=True, stream=True)
    while not client.deltas[request] or client.deltas[request][-1]["progress"]["done"] < 1 << 26:
        assert request not in client.responses
        client.receive()
    progress = client.deltas[request][-1]["progress"]
    assert progress["stage"] == "unpack" and progress["done"] < progress["total"] > 4 << 30
    return request


def shrink_ballast(model):
    edit(model / "model/ballast/kernel/.zarray", shape=[1, 256, 256], chunks=[1, 256, 256])
    (model / "model/ballast/kernel/0.0.0").write_bytes(zeros(1 << 17))


# From a folder


def test_it_is_described_and_tokenizes_without_unpacking(client, daemon, model):
    row, plain = client.call("inspect", model=model), client.call("inspect", model=MODELS / "qwen3")
    for key in ("architecture", "quantization", "parameters", "bytes_per_token"):
        assert row[key] == plain[key]
    assert row["needs_unpacking"] and client.call("tokenize", model=model, text="the")["tokens"]
    client.refused("invalid_request", "score", model=model, prompt=[1, 10**6])
    assert copies(daemon) == {}


def test_it_is_unpacked_once_and_never_into_its_folder(start, client, daemon, model):
    before = contents(model)
    requests = [client.send("load", model=model, progress=True, stream=True) for _ in range(3)]
    for request in requests:
        client.wait(request)
    assert any(delta["progress"]["stage"] == "unpack" for delta in client.deltas[requests[0]])
    assert_is_qwen3(client, model)
    made = copies(daemon)
    daemon.stop()
    client = start().connect()
    assert_is_qwen3(client, model)
    assert "needs_unpacking" not in client.call("inspect", model=model)
    assert copies(daemon) == made != {} and contents(model) == before


def test_the_load_that_unpacks_it_can_quantize_it(client, folder):
    original = MODELS.parent / "checkpoints/gpt_oss-mxfp4"
    models = (assemble(folder, "gpt_oss", original), original)
    unpacked, packed = (client.call("load", model=each, quantize="q4") for each in models)
    assert unpacked["bytes_per_token"] == packed["bytes_per_token"]
    assert scores(client, models[0]) == pytest.approx(scores(client, original), abs=1e-4)


@pytest.mark.parametrize("form", ["structure", "bare", "training"])
def test_every_form_of_index(client, model, form):
    rows = json.loads((model / INDEX).read_text())["prefixes"]["model"]
    (model / INDEX).unlink()
    if form == "structure":
        index = {"prefix": "model", "treedef_b64": "gASV", "array_relpaths": [row["path"] for row in rows]}
    elif form == "training":
        index = {"prefixes": {"tx": [{"path": "tx/absent"}], "model": rows}}
    else:
        for path in (model / "model").rename(model / "aside").iterdir():
            path.rename(model / path.name)
        index = {"arrays": [{"path": row["path"].removeprefix("model/")} for row in rows]}
    (model / (STRUCTURE if form == "structure" else INDEX)).write_text(json.dumps(index))
    assert_is_qwen3(client, model)


def test_a_changed_chunk_or_a_damaged_copy_is_unpacked_again(client, daemon, model):
    first, chunk = scores(client, model), model / HEAD / "0.0"
    original = chunk.read_bytes()
    shutil.copy(model / HEAD / "0.1", chunk)
    assert scores(client, model) != first
    chunk.write_bytes(original)
    assert scores(client, model) == first
    count = len(copies(daemon))

    client.call("unload", all=True)
    shard = min(daemon.home.glob("unpacked/*/*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])
    assert scores(client, model) == first
    assert len(copies(daemon)) == count

    client.call("unload", all=True)
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-64] + b"\x55" * 64)
    os.utime(shard, ns=(0, max(copies(daemon).values()) + 1))  # later than the index, even within a tick of the clock
    assert scores(client, model) == first and shard.read_bytes() == whole


def test_damage_names_the_file_and_the_tensor(client, daemon, folder, model):
    def layout(**changes):
        return lambda data: json.dumps(json.loads(data) | changes).encode()

    cases = [
        ("1.1", None, "bad_checkpoint", "missing"),
        ("1.1", lambda data: b"", "bad_checkpoint", "unpacks to 0 bytes"),
        ("1.1", lambda data: data[:-1], "bad_checkpoint", "download it again"),
        ("1.1", lambda data: data + data, "bad_checkpoint", "holds more"),
        ("1.1", lambda data: data + data[:5], "bad_checkpoint", "cut short"),
        ("1.1", lambda data: data[::-1], "bad_checkpoint", "damaged"),
        ("1.1", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "bad_checkpoint", "git lfs pull"),
        (".zarray", None, "bad_checkpoint", "dot-files"),
        (".zarray", lambda data: data[:20], "bad_checkpoint", "not valid JSON"),
        (".zarray", layout(shape=[2**40, 2**40]), "bad_checkpoint", "shape"),
        (".zarray", layout(shape=[2**24, 2**24]), "bad_checkpoint", "shape"),
        (".zarray", layout(shape=[-1, 3]), "bad_checkpoint", "shape"),
        (".zarray", layout(shape=[1] * 9), "bad_checkpoint", "shape"),
        (".zarray", layout(shape=[27, 300]), "bad_checkpoint", "config.json calls for"),
        (".zarray", layout(chunks=[0, 5]), "bad_checkpoint", "chunks"),
        (".zarray", layout(chunks=[14]), "bad_checkpoint", "chunks"),
        (".zarray", layout(shape=[10**5, 10**5], chunks=[1, 1]), "unsupported", "200000 chunks"),
        (".zarray", layout(dtype="<f4"), "bad_checkpoint", ".zarray calls for"),
        (".zarray", layout(dtype="<f8"), "unsupported", "<f8"),
        (".zarray", layout(compressor={"id": "blosc"}), "unsupported", "blosc"),
        (".zarray", layout(order="F"), "unsupported", "order"),
    ]
    for number, (name, spoil, code, words) in enumerate(cases):
        spoilt = shutil.copytree(model, folder / str(number))
        path = spoilt / HEAD / name
        if spoil:
            path.write_bytes(spoil(path.read_bytes()))
        else:
            path.unlink()
        text = client.refused(code, "load", model=spoilt)
        assert words in text and TENSOR in text and (HEAD if spoil and name != "1.1" else f"{HEAD}/{name}") in text

    for path in ("../zarr/" + HEAD, str(model / HEAD), "model//x", ""):
        edit(spoilt / INDEX, prefixes={"model": [{"path": path}]})
        assert f'{INDEX} lists the array "{path}"' in client.refused("bad_checkpoint", "load", model=spoilt)
    assert list(daemon.home.glob("unpacked/*")) == []
    assert_is_qwen3(client, model)


def test_space_is_checked_first(client, daemon, model):
    for number in range(300):
        add_array(model, f"model/extra{number}", [2**17, 2**18], b"")
    text = client.refused("no_space", "load", model=model)
    assert "needs 20.6 TB" in text and "are free" in text
    assert list(daemon.home.glob("unpacked/*")) == []


def test_others_run_meanwhile_and_cancelling_leaves_nothing(client, daemon, model):
    request = begin_long_unpack(client, model)
    assert runs(client, MODELS / "llama")
    assert client.call("remove", partials=True)["freed_bytes"] == 0
    client.call("cancel", id=request)
    client.wait_for_error("cancelled", request)
    eventually(lambda: list(daemon.home.glob("unpacked/*")) == [])
    shrink_ballast(model)
    assert_is_qwen3(client, model)


@pytest.mark.parametrize("swept", [False, True])
def test_what_a_kill_leaves_is_never_used(start, client, daemon, model, swept):
    begin_long_unpack(client, model)
    daemon.kill()
    client = start().connect()
    left = client.call("df")["unpacked_bytes"]
    assert left > 1 << 20 and client.call("inspect", model=model)["needs_unpacking"]
    if swept:
        assert client.call("remove", partials=True)["freed_bytes"] == left
    shrink_ballast(model)
    assert_is_qwen3(client, model)
    assert client.call("df")["unpacked_bytes"] < 1 << 20


@pytest.mark.parametrize("way", ["path", "tag", "deleted"])
def test_a_copy_is_counted_and_goes_with_its_model(client, daemon, model, way):
    client.call("load", model=model)
    size = sum(path.stat().st_size for path in copies(daemon))
    assert client.call("remove", partials=True)["freed_bytes"] == 0
    usage = client.call("df")
    assert (usage["unpacked_bytes"], usage["unpacked"]) == (size, [{"model": str(model), "size_bytes": size}])
    if way == "tag":
        client.call("tag", model=model, name="mine")
    if way == "deleted":
        shutil.rmtree(model)
    options = {"path": {"model": model}, "tag": {"model": "mine"}, "deleted": {"partials": True}}[way]
    assert client.call("remove", **options)["freed_bytes"] == size
    assert client.call("df")["unpacked"] == [] and (way == "deleted" or (model / HEAD).exists())


# From the Hub


def test_a_pull_brings_what_is_needed_and_it_runs(client, daemon, hub, model):
    needed = contents(model)
    decoys = [STRUCTURE, "checkpoint_metadata.json", f"{HEAD}/7.7", "tx/mu/.zarray", "tx/mu/0", ".gitattributes"]
    hub.publish(needed | dict.fromkeys(decoys, b"decoy"))
    client.call("pull", model=NAME)
    assert blobs(daemon) == {digest(path, data): data for path, data in needed.items()}
    assert len(hub.fetched()) == len(blobs(daemon)) < len(needed) and leftovers(daemon) == []
    assert client.call("inspect", model=NAME)["needs_unpacking"]

    assert_is_qwen3(client, NAME)
    assert client.call("pull", model=NAME)["up_to_date"]
    row, usage = client.call("inspect", model=NAME), client.call("df")
    assert "needs_unpacking" not in row and row["size_bytes"] == sum(map(len, needed.values()))
    assert usage["unpacked"] == [{"model": NAME, "size_bytes": usage["unpacked_bytes"]}]
    assert client.call("remove", model=NAME)["freed_bytes"] == usage["models_bytes"] + usage["unpacked_bytes"]


def test_expanded_gpt_oss_experts_are_mxfp4_again(start, folder, hub):
    original = MODELS.parent / "checkpoints/gpt_oss-mxfp4"
    hub.publish(contents(assemble(folder, "gpt_oss", original)))
    client = start("--cpu-kernels", "reference", HF_ENDPOINT=hub.url).connect()
    client.call("pull", model=NAME)
    before = client.call("inspect", model=NAME)
    wanted = json.loads(original.with_suffix(".json").read_text())
    got = client.call("score", model=NAME, prompt=wanted["tokens"])["logprobs"]
    assert got == pytest.approx(wanted["logprobs"], abs=2e-4)

    after, packed = client.call("inspect", model=NAME), client.call("inspect", model=original)
    assert [each["name"] for each in before["encodings"]] == ["BF16"] and after["encodings"] == packed["encodings"]
    assert before["memory_bytes"] > after["memory_bytes"] == packed["memory_bytes"]


def test_a_new_revision_takes_the_old_copy_away(client, daemon, hub, model):
    hub.publish(contents(model))
    client.call("pull", model=NAME)
    assert runs(client)
    hub.publish(contents(model) | {f"{HEAD}/0.0": (model / HEAD / "0.1").read_bytes()})
    client.call("pull", model=NAME)
    assert copies(daemon) == {}


def test_small_files_come_together_and_survive_faults(client, hub, model):
    hub.publish(contents(model))
    hub.cdn.stall_from(1)
    request = client.send("pull", model=NAME)
    eventually(lambda: len({each.path for each in hub.cdn.requests}) >= 6)
    client.call("cancel", id=request)
    hub.cdn.release()

    hub.cdn.tamper_times(9, lambda _, reply: setattr(reply, "body", bytes(len(reply.body))))
    assert "does not match its hash" in client.refused("bad_checkpoint", "pull", model=NAME)
    faults = iter([lambda _: Reply(503, headers={"Retry-After": "0"}), lambda reply: setattr(reply, "cut_at", 9)] * 2)
    hub.cdn.tamper = lambda _, reply: next(faults, lambda _: None)(reply)
    client.call("pull", model=NAME)
    assert_is_qwen3(client, NAME)


def test_no_chunk_is_fetched_to_inspect_or_to_refuse_it(client, daemon, hub, model):
    whole = contents(model)
    hub.publish(whole)
    assert (
        client.call("inspect", model=NAME, remote=True)["parameters"]
        == client.call("inspect", model=model)["parameters"]
    )
    for missing in (f"{HEAD}/1.1", f"{HEAD}/.zarray"):
        hub.publish({path: data for path, data in whole.items() if path != missing})
        assert f"{missing}, of tensor {TENSOR}" in client.refused("bad_checkpoint", "pull", model=NAME)
    assert all(path.endswith((".json", ".zarray")) for path in hub.fetched()) and blobs(daemon) == {}


def test_moe_runs_it_from_the_hub(moe, hub, model):
    hub.publish(contents(model))
    moe.env["HF_ENDPOINT"] = hub.url
    assert "unpacked when it first runs" in moe("show", "--remote", NAME)[1]
    _, notes = moe("run", NAME, "the", "--max-tokens", "2")
    assert "more of the disk" in notes and "small files" in notes and ".zarray" not in notes
    assert NAME in moe("df")[0].partition("UNPACKED COPY OF")[2]
