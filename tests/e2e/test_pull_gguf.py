"""Pulls of GGUF repositories from a mock Hub: which files a name means, and what is refused from the headers."""

import hub_fixtures
import pytest
from gguf_files import GGUF, Tensor, edited, expected, first_file
from hub_fixtures import blobs, leftovers, notices, runs
from mock_hub import MIB, NAME, Hub, Reply, model_files, sha256, write_cache
from web import TEXT

daemon = hub_fixtures.daemon

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


@pytest.fixture
def hub():
    with Hub() as server:
        yield server


def singles(*paths):
    """The same model with different bytes in each, after its last tensor. The later is the larger."""
    data = first_file("llama").read_bytes()
    return {path: data + path.encode().ljust(1000 * (i + 1)) for i, path in enumerate(paths)}


def split(stem):
    return {stem + part.name.removeprefix("qwen2"): part.read_bytes() for part in sorted(GGUF.glob("qwen2-*.gguf"))}


def decoys(*paths):
    return dict.fromkeys(paths, b"decoy")


def pull(client, model=NAME, **options):
    """The stored model's files, and what was announced."""
    request = client.send("pull", model=model, stream=True, **options)
    client.wait(request)
    return [file["name"] for file in client.call("inspect", model=model)["files"]], notices(client, request)


def names(client):
    return sorted(name for row in client.call("list") for name in row["names"])


# Which files


def test_a_label_takes_exactly_one_set_of_files(client, hub):
    dynamic = split("UD-Q4_K_XL/Tiny-UD-Q4_K_XL")
    whole = singles("Tiny-Q4_K_M.gguf", "Tiny-Q6_K.gguf", "Tiny-Q6_K_L.gguf", "Tiny-UD-Q6_K.gguf")
    hub.publish(dynamic | whole | decoys("README.md", "config.json", "params"))
    sets = {"UD-Q4_K_XL": list(dynamic)} | {path[5:-5]: [path] for path in whole}
    for label, paths in sets.items():
        hub.requests.clear()
        assert pull(client, f"{NAME}:{label}") == (paths, "")
        assert hub.fetched() == set(paths)
    assert names(client) == sorted(f"{NAME}:{label}" for label in sets)
    paths, said = pull(client, NAME + ":Q4_K_XL")
    assert paths == list(dynamic) and said.startswith("Taking UD-Q4_K_XL (")


@pytest.mark.parametrize("label", ["nope", "Q6", "K_M", "Tiny", "BF16", "Tiny.gguf"])
@pytest.mark.arithmetic
def test_a_miss_lists_the_choices_at_once(client, hub, label):
    hub.publish({"Tiny-Q6_K.gguf": bytes(2_500_000), "Tiny-BF16-Q4_K_M.gguf": bytes(1_250_000)})
    message = client.refused("not_found", "pull", model=f"{NAME}:{label}")
    assert message.endswith("one of Q4_K_M (1.25 MB), Q6_K (2.5 MB)")
    assert len(hub.requests) == 2


def test_a_long_list_of_choices_says_that_it_is_cut(client, hub):
    hub.publish(decoys(*(f"Tiny-Q4_{number}.gguf" for number in range(100))))
    assert client.refused("not_found", "pull", model=NAME + ":nope").endswith(" larger")


def test_letter_case_makes_no_second_model_and_accessories_are_passed_over(client, hub):
    others = ["mmproj-f16.gguf", "Tiny.mmproj-F16.gguf", "mtp-Tiny-F16.gguf", "MTP/Tiny-F16.gguf", "._Tiny-F16.gguf"]
    others += ["Tiny-draft-F16.gguf", "Tiny-imatrix.gguf", "imatrix_unsloth.gguf"]
    hub.publish(singles("Tiny-BF16.gguf", "Tiny-F16.gguf") | decoys(*others))
    first = client.call("pull", model="acme/tiny:f16")
    assert first["name"] == NAME + ":F16" and hub.fetched() == {"Tiny-F16.gguf"}
    hub.requests.clear()
    assert client.call("pull", model=NAME + ":F16") == first | {"up_to_date": True}
    assert hub.fetched() == set() and names(client) == [NAME + ":F16"]
    assert client.refused("not_found", "pull", model=NAME + ":mmproj-f16.gguf").count(" (") == 2


@pytest.mark.parametrize(
    "label, wanted, beside",
    [
        ("", "Tiny-Q4_K_M.gguf", ["Tiny-Q2_K.gguf", "Tiny-Q4_0.gguf", "Tiny-UD-Q4_K_XL.gguf"]),
        ("", "tiny-mxfp4.gguf", ["Tiny-BF16.gguf", "Tiny-IQ1_S.gguf", "Tiny-Q8_0.gguf"]),
        ("", "model.GGUF", ["mmproj-Q4_K_M.gguf", "eagle3-Q4_K_M.gguf"]),
        ("", "Tiny-MTP-Q8_0.gguf", []),
        (":Q4_K_M", "Tiny-Q4_K_M-imatrix.gguf", ["Tiny-Q4_K_S.gguf"]),
        (":q4_k_m", "Tiny.i1-Q4_K_M.gguf", ["Tiny.i1-IQ4_K_M.gguf"]),
        (":i1-Q4_K_M", "Tiny.i1-Q4_K_M.gguf", ["Tiny.Q4_K_M.gguf"]),
        (":Q8_0", "Q8_0/model.gguf", ["Q4_0/model.gguf"]),
        (":Q4_0", "tiny_q4_0_final.gguf", ["tiny_q4_0_4_4.gguf"]),
        (":compact", "Tiny-Compact.gguf", ["Tiny-Quality.gguf"]),
        (":Q8_0", "Tiny-Q8_0.gguf", ["Tiny-Q8_0-00001-of-00002.gguf", "Tiny-Q8_0-00002-of-00002.gguf"]),
        (":tiny-mtp-q8_0.gguf", "Tiny-MTP-Q8_0.gguf", ["Tiny-Q8_0.gguf"]),
        (":model.gguf", "model.gguf", ["old/model.gguf"]),
        ("/blob/main/old/model.gguf?download=true", "old/model.gguf", ["model.gguf"]),
    ],
)
@pytest.mark.arithmetic
def test_publishers_ways_of_naming(client, hub, label, wanted, beside):
    hub.publish(singles(wanted) | decoys(*beside))
    assert pull(client, NAME + label)[0] == [wanted]


def test_a_tie_lists_labels_that_tell_them_apart(client, hub):
    paths = ["Base-Q4_K_M.gguf", "a/Chat-Q4_K_M.gguf", "b/Chat-Q4_K_M.gguf"]
    hub.publish(singles(*paths))
    for label in ("", ":Q4_K_M"):
        message = client.refused("invalid_request", "pull", model=NAME + label)
        assert "could be 3" in message and all(f" {path} (" in message for path in paths)
    assert [pull(client, f"{NAME}:{path}")[0] for path in paths] == [[path] for path in paths]


def test_the_default_is_announced_and_a_name_keeps_it(client, hub):
    files = singles("Tiny-Q4_0.gguf", "Tiny-Q8_0.gguf")
    hub.publish(files)
    paths, said = pull(client)
    assert paths == ["Tiny-Q4_0.gguf"] and said.startswith("Taking Q4_0 (") and "one of Q8_0 (" in said
    hub.publish(files | singles("Tiny-Q4_K_M.gguf") | model_files())
    assert pull(client)[0] == paths
    hub.cdn.requests.clear()
    assert pull(client, NAME + ":Q4_0")[0] == paths
    assert hub.cdn.requests == [] and len(client.call("list")) == 1


def test_safetensors_come_first_unless_a_label_is_given(client, hub):
    hub.publish(model_files() | singles("Tiny-Q8_0.gguf"))
    paths, said = pull(client)
    assert paths == sorted(model_files()) and "one of Q8_0 (" in said
    assert pull(client, NAME + ":Q8_0")[0] == ["Tiny-Q8_0.gguf"]


def test_parts_on_several_pages_run_unmerged(client, daemon, hub):
    parts = split("Q8_0/Tiny-Q8_0")
    hub.publish(decoys("README.md") | parts)
    assert pull(client, NAME + ":Tiny-Q8_0-00002-of-00003.gguf")[0] == list(parts)
    assert blobs(daemon) == {sha256(data): data for data in parts.values()}
    scores = [
        client.call("score", model=model, prompt=expected("qwen2")["tokens"])
        for model in (names(client)[0], first_file("qwen2"))
    ]
    assert scores[0] == scores[1]


# Refusals


def test_a_missing_part_is_named(client, hub):
    parts = split("Tiny-Q8_0")
    for missing in parts:
        hub.publish({path: data for path, data in parts.items() if path != missing})
        assert missing + ", part" in client.refused("bad_checkpoint", "pull", model=NAME)
    assert "Q8_0 (incomplete)" in client.refused("not_found", "pull", model=NAME + ":Q4_0")
    assert hub.fetched() == set()


def test_a_part_that_was_uploaded_wrong_is_named(client, hub):
    parts = split("Tiny-Q8_0")
    path, data = list(parts.items())[1]
    for wrong, words in [
        (POINTER, "LFS pointer"),
        (data[:-100], "cut short"),
        (data[:30], "cut short"),
        (b"", "empty"),
    ]:
        hub.publish(parts | {path: wrong})
        message = client.refused("bad_checkpoint", "pull", model=NAME)
        assert path in message and words in message and "publisher" in message and "download" not in message
    assert client.call("list") == []


@pytest.mark.parametrize(
    "keys, tensors, words",
    [
        ({"general.architecture": "bert"}, {}, "bert"),
        ({"tokenizer.ggml.model": "rwkv"}, {}, "rwkv"),
        ({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "novel"}, {}, "novel"),
        ({}, {"blk.0.ffn_up.weight": Tensor([256, 1], 15, bytes(292))}, "Q8_K"),
        ({}, {"blk.0.ffn_up.weight": Tensor([256, 1], 999, bytes(66))}, "type 999"),
    ],
)
def test_what_cannot_run_is_refused_from_its_header(client, daemon, hub, folder, keys, tensors, words):
    hub.publish({"Tiny-Q8_0.gguf": edited("llama", folder / "m.gguf", keys, tensors).read_bytes() + bytes(MIB)})
    assert words in client.refused("unsupported", "pull", model=NAME)
    assert sum(len(request.range) for request in hub.cdn.requests) == MIB // 4
    assert (blobs(daemon), leftovers(daemon)) == ({}, [])


def test_a_long_header_is_read_in_a_few_ranges(client, daemon, hub, folder):
    data = edited("llama", folder / "m.gguf", {"general.tags": ["word" * 25] * 10_000}).read_bytes() + bytes(8 * MIB)
    hub.publish({"Tiny-Q8_0.gguf": data})
    remote = client.call("inspect", model=NAME, remote=True)
    ranges = [request.range for request in hub.cdn.requests]
    assert len(ranges) <= 4 and sum(map(len, ranges)) == ranges[-1].stop < 3 * MIB
    assert blobs(daemon) == {}
    hub.cdn.tamper = lambda request, reply: Reply(200, data)  # a server that knows no ranges
    assert client.call("inspect", model=NAME, remote=True) == remote
    client.call("pull", model=NAME)
    assert remote.items() <= client.call("inspect", model=NAME).items()


@pytest.mark.parametrize("name", ["qwen4exp", "gemma4.edge", "deepseek2"])
def test_a_header_tells_the_needs_of_a_model_with_tables_or_latents(client, hub, name):
    hub.publish({"Tiny-BF16.gguf": first_file(name).read_bytes()})
    remote = client.call("inspect", model=NAME, remote=True)
    client.call("pull", model=NAME)
    assert "memory_bytes" in remote and remote.items() <= client.call("inspect", model=NAME).items()


def test_a_gated_repository_says_where_to_ask(client, hub):
    hub.publish(singles("Tiny-Q8_0.gguf"), guard="gated")
    assert "ask for access at" in client.refused("unauthorized", "pull", model=NAME)
    assert pull(client, env={"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.TOKEN})[0] == ["Tiny-Q8_0.gguf"]


# The Hugging Face cache


def test_files_in_the_cache_are_linked(client, daemon, hub, folder):
    parts = {path: data + bytes(MIB) for path, data in split("Q8_0/Tiny-Q8_0").items()}
    hub.publish(parts)
    snapshot = write_cache(folder / ".cache/huggingface/hub", "Acme/Tiny", parts)
    pull(client, NAME + ":Q8_0")
    assert all((daemon.home / "blobs" / sha256(data)).samefile(snapshot / path) for path, data in parts.items())
    assert all(request.range.stop <= MIB // 4 for request in hub.cdn.requests)


@pytest.mark.parametrize("links", [True, False])
def test_without_the_hub_the_cache_has_the_choices(client, hub, folder, links):
    parts = split("Q8_0/Tiny-Q8_0")
    write_cache(folder / "cache", "Acme/Tiny", parts, links)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": folder / "cache"}
    message = client.refused("not_found", "pull", model=NAME + ":Q4_K_M", env=offline)
    assert "cache" in message and "one of Q8_0 (" in message
    assert pull(client, env=offline)[0] == list(parts)
    assert runs(client) and hub.requests == []


def test_the_cache_does_not_move_a_name_to_another_quantization(client, hub, folder):
    files = singles("Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf")
    hub.publish(files)
    pull(client)
    (write_cache(folder / "cache", "Acme/Tiny", files) / "Tiny-Q4_K_M.gguf").unlink()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": folder / "cache"}
    assert "unchanged" in client.refused("network", "pull", model=NAME, env=offline)
    assert runs(client)


# Side by side


def test_quantizations_are_models_of_their_own(serve, hub):
    hub.publish(singles("Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf"))
    web = serve(HF_ENDPOINT=hub.url)
    client, small, large = web.rpc, NAME + ":Q4_K_M", NAME + ":Q8_0"
    assert client.call("pull", model=small)["id"] != client.call("pull", model=large)["id"]
    client.call("configure", model="acme/tiny:q8_0", settings={"max_tokens": 1})
    assert "settings" not in client.call("inspect", model=small)
    assert sorted(model["id"] for model in web.json("/v1/models")["data"]) == [small, large]
    assert web.json("/v1/models/" + large)["id"] == large
    assert web.json(TEXT, {"model": large.lower(), "prompt": "a"})["usage"]["completion_tokens"] == 1
    assert f"or use {small} or {large}" in web.refused(404, TEXT, {"model": NAME, "prompt": "a"})["message"]

    client.call("tag", model=small, name="fast")
    assert client.call("remove", model=small)["deleted"] == []
    assert client.call("remove", model=large)["freed_bytes"] > 0
    assert names(client) == ["fast"] and runs(client, "fast") and len(blobs(web.daemon)) == 1


def test_moe_pulls_runs_lists_and_completes_them(moe, hub):
    hub.publish(singles("Tiny-Q4_K_M.gguf", "Tiny-Q8_0.gguf"))
    moe.env["HF_ENDPOINT"] = hub.url
    assert "Taking Q4_K_M" in moe("run", NAME, "hi", "--max-tokens", "1")[1]
    assert "Tiny-Q8_0.gguf" in moe("run", "acme/tiny:q8_0", "hi", "--max-tokens", "1")[1]
    assert "one of Q4_K_M (" in moe.error(1, "run", NAME + ":Q5_0", "hi")
    assert [line.split()[0] for line in moe("list")[0].splitlines()[1:]] == [NAME, NAME + ":Q8_0"]
    assert moe("__complete", "rm", "acme/tiny:q")[0] == "nothing\nAcme/Tiny:Q8_0\tllama\n"
