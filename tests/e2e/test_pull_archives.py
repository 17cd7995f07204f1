"""Pulls and imports of models whose files are in tar layers. GNU tar and tarfile write the archives."""

import gzip
import io
import json
import os
import subprocess
import tarfile

import pytest
from gguf_files import GGUF
from harness import eventually
from hub_fixtures import blobs, leftovers, progress, runs
from mock_hub import MIB, WEIGHTS, model_files, sha256, with_padding
from registries import (
    DOCKER,
    MODELPACK,
    Artifact,
    RealRegistry,
    Registry,
    digest_of,
    modelpack,
    tiny_gguf,
    write_docker,
    write_files,
)

FILES = model_files()
SMALL = {name: data for name, data in FILES.items() if name != WEIGHTS}
WEIGHTS_TAR, CONFIG_TAR = MODELPACK + "weight.v1.tar", MODELPACK + "weight.config.v1.tar"


def member(name, **fields):
    made = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(made, key, value)
    return made


def tar(files, *bare):
    """`bare` are further members, of which only the headers are written."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in files.items():
            archive.addfile(member(name, size=len(data)), io.BytesIO(data))
        end = out.tell()
    return out.getvalue()[:end] + b"".join(each.tobuf() for each in bare) + bytes(1024)


def gnu_tar(folder, files, *flags):
    write_files(folder, files)
    return subprocess.check_output(["tar", "-c", "--sort=name", *flags, "-C", folder, "."])


def packed(*layers):
    return Artifact(MODELPACK + "config.v1+json", *layers)


def one_layer_each(files):
    """As modctl writes a model."""
    return packed(*((CONFIG_TAR if name in SMALL else WEIGHTS_TAR, tar({name: files[name]}), name) for name in files))


def dockers(config_tar, *layers):
    """As Docker's early releases write one: the weights have no name."""
    own = (DOCKER + "safetensors", FILES[WEIGHTS]), (DOCKER + "vllm.config.tar", config_tar)
    return Artifact(DOCKER + "model.config.v0.1+json", *own, *layers)


def lists(daemon):
    return list(daemon.home.glob("archives/*"))


def fetched(registry):
    """The digests that were asked for since the last call."""
    digests = {request.path[1:] for request in registry.cdn.requests}
    registry.cdn.requests.clear()
    return digests


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


def publish(registry, artifact, tag="latest"):
    registry.publish("team/tiny", artifact, tag)
    return f"oci://{registry.host}/team/tiny:{tag}"


def test_each_packing_gives_the_model_that_raw_layers_do(client, daemon, folder, registry):
    parts = {path.name: path.read_bytes() for path in GGUF.glob("qwen2-*.gguf")}
    extras = {"docs/" + "é" * 90: b"a name that needs an extended header", "empty": b""}
    template = {"additional_chat_templates/tools.jinja": b"{{ messages }}"}
    holed = tiny_gguf(MIB)
    write_files(folder / "d", {"m.gguf": tiny_gguf()})
    os.truncate(folder / "d/m.gguf", len(holed))
    gzipped = CONFIG_TAR + "+gzip", gnu_tar(folder / "a", SMALL | extras, "--gzip", "--format=pax")
    zstd = WEIGHTS_TAR + "+zstd", gnu_tar(folder / "b", {WEIGHTS: FILES[WEIGHTS]}, "--zstd")
    cases = [
        (FILES, one_layer_each(FILES)),
        (FILES, packed(zstd, gzipped)),
        (FILES, packed((WEIGHTS_TAR, tar(FILES | extras)))),
        (FILES, dockers(tar(SMALL), (DOCKER + "model.file", FILES["config.json"], "config.json"))),
        (FILES | template, dockers(tar(SMALL), (DOCKER + "dir.tar", gnu_tar(folder / "c", template)))),
        ({"m.gguf": tiny_gguf()}, one_layer_each({"m.gguf": tiny_gguf(), "mmproj.gguf": b"x", "config.json": b"{}"})),
        ({"m.gguf": holed}, packed((WEIGHTS_TAR, gnu_tar(folder / "d", {}, "--sparse")))),
        (parts, packed((WEIGHTS_TAR, tar(parts | {"mmproj.gguf": b"x"})))),
    ]
    with RealRegistry(folder) as real:
        for files, artifact in cases:
            name = publish(real, artifact, "tar")
            model, stored = client.call("pull", model=name)["id"], blobs(daemon)
            assert runs(client, name) and not leftovers(daemon)
            client.call("remove", model=name)
            assert not blobs(daemon) and not lists(daemon)
            assert client.call("pull", model=publish(registry, modelpack(files)))["id"] == model
            assert blobs(daemon) == stored
            client.call("remove", model=model)


def test_only_new_or_damaged_layers_are_fetched_again(client, daemon, registry):
    unused = {"consolidated.safetensors": b"other weights", "pytorch_model.bin": b"a pickle"}
    name = publish(registry, one_layer_each(FILES | unused))
    assert "pull it first" in client.refused("unsupported", "inspect", model=name, remote=True)
    model = client.call("pull", model=name)["id"]
    assert digest_of(tar({"pytorch_model.bin": b"a pickle"})) not in fetched(registry) and not leftovers(daemon)
    assert client.call("pull", model=name)["up_to_date"]
    assert client.call("inspect", model=name, remote=True)["id"] == model and not fetched(registry)

    weights_tar = digest_of(tar({WEIGHTS: FILES[WEIGHTS]}))
    for path in daemon.home / "blobs" / sha256(FILES[WEIGHTS]), daemon.home / "archives" / weights_tar[7:]:
        path.write_bytes(path.read_bytes().replace(b"model", b"medal"))
        assert client.call("pull", model=name)["id"] == model and fetched(registry) == {weights_tar}
        assert runs(client, name) and not leftovers(daemon)

    config = {"config.json": FILES["config.json"] + b"\n"}
    publish(registry, one_layer_each(FILES | unused | config))
    assert client.call("pull", model=name)["id"] != model and fetched(registry) == {digest_of(tar(config))}


def test_a_model_that_cannot_run_or_fit_is_refused_before_its_weights(client, daemon, registry):
    bert = json.dumps(json.loads(FILES["config.json"]) | {"model_type": "bert"}).encode()
    weights_tar = tar({WEIGHTS: FILES[WEIGHTS]})
    for change, size, code, words in [
        ({"config.json": bert}, len(weights_tar), "unsupported", "bert"),
        ({"tokenizer.json": b"{"}, len(weights_tar), "bad_checkpoint", "tokenizer.json"),
        ({}, 8 * 10**12, "no_space", "needs 16 TB"),
    ]:
        artifact = packed((WEIGHTS_TAR, weights_tar), (CONFIG_TAR, tar(SMALL | change)))
        artifact.document["layers"][0]["size"] = size
        assert words in client.refused(code, "pull", model=publish(registry, artifact))
        assert fetched(registry) == {digest_of(tar(SMALL | change))}
        assert not blobs(daemon) and not leftovers(daemon) and not lists(daemon)


def test_a_bad_archive_leaves_the_stored_model(client, daemon, registry):
    name = publish(registry, modelpack(FILES))
    before = client.call("pull", model=name)["id"], blobs(daemon)
    good = {WEIGHTS: FILES[WEIGHTS], "new": b"new" * 1000}

    def refused(code, data, *layers):
        publish(registry, packed((WEIGHTS_TAR, data, "all"), *layers))
        text = client.refused(code, "pull", model=name)
        assert (client.call("inspect", model=name)["id"], blobs(daemon)) == before and not leftovers(daemon)
        return text

    for bad, words in [
        (member("../up"), 'all.tar: its member "../up" has an unsafe path'),
        (member("/root"), "unsafe path"),
        (member("a", type=tarfile.SYMTYPE, linkname="new"), "is a link"),
        (member("a", type=tarfile.LNKTYPE, linkname="new"), "is a link"),
        (member("a", type=tarfile.CHRTYPE), "not a regular file"),
        (member("./new"), "comes twice"),
        (member("a" * 1025), "over 1024 bytes"),
        (member("a", size=MIB), "not a whole tar"),
    ]:
        assert words in refused("bad_checkpoint", tar(good, bad))
    assert "over 4096 members" in refused("unsupported", tar(good, *[member("a", type=tarfile.DIRTYPE)] * 4095))
    assert "unpacks to over" in refused("unsupported", gzip.compress(tar(good, member("a", size=300 * MIB)), 1))
    assert "not a whole tar" in refused("bad_checkpoint", b"no archive" * 99)
    assert "not a whole tar" in refused("bad_checkpoint", gzip.compress(tar(good), 1)[:-200])
    assert "more than once" in refused("bad_checkpoint", gzip.compress(gzip.compress(tar(good), 1), 1))
    assert "stored file" in refused("bad_checkpoint", FILES[WEIGHTS])
    assert "twice" in refused("bad_checkpoint", b"x", (CONFIG_TAR, tar({"a": b"1"})), (CONFIG_TAR, tar({"a": b"2"})))

    publish(registry, packed((WEIGHTS_TAR, tar(good))))
    registry.blobs[digest_of(tar(good))] = tar(good).replace(b"newnew", b"oldold")
    client.wait_for_error("bad_checkpoint", request := client.send("pull", model=name, stream=True))
    assert not progress(client, request) and blobs(daemon) == before[1] and not leftovers(daemon)


def test_a_killed_pull_keeps_its_members_and_resumes_its_archive(start, registry):
    files = {"first.safetensors": b"first"} | with_padding(FILES, 2 * MIB)
    name, weights_tar = publish(registry, one_layer_each(files)), tar({WEIGHTS: files[WEIGHTS]})

    def stall(request, reply):
        if request.path[1:] == digest_of(weights_tar) and request.range.start >= MIB:
            reply.stall_at = 0

    registry.cdn.tamper = stall
    daemon = start()
    client = daemon.connect()
    client.send("pull", model=name)
    eventually(lambda: MIB in (each["done_bytes"] for each in client.call("df")["partials"]))
    daemon.kill()
    registry.cdn.release()

    daemon = start()
    clients = daemon.connect(), daemon.connect()
    requests = [each.send("pull", model=name, stream=True) for each in clients]
    assert len({each.wait(request)["id"] for each, request in zip(clients, requests, strict=True)}) == 1
    asked = [request.path[1:] for request in registry.cdn.requests if request.range.start == 0]
    assert asked.count(digest_of(weights_tar)) == asked.count(digest_of(tar({"first.safetensors": b"first"}))) == 1
    assert runs(clients[0], name) and not leftovers(daemon) and sha256(b"first") not in blobs(daemon)


def test_a_cancelled_unpacking_keeps_the_archive(client, daemon, folder, registry):
    write_files(folder / "a", {WEIGHTS: b""})
    os.truncate(folder / "a" / WEIGHTS, 600 * MIB)
    data = gnu_tar(folder / "a", {"padding": b"x" * 4 * MIB}, "--sparse")
    request = client.send("pull", model=publish(registry, packed((WEIGHTS_TAR, data, "all"))), stream=True)
    while not progress(client, request):
        client.receive()
    client.call("cancel", id=request)
    client.wait_for_error("cancelled", request)
    assert progress(client, request)[-1] < 600 * MIB and progress(client, request, "all.tar")[-1] == len(data)
    assert [(each["file"], each["done_bytes"]) for each in client.call("df")["partials"]] == [("all.tar", len(data))]
    eventually(lambda: sorted(leftovers(daemon)) == [sha256(data), sha256(data) + ".record"])
    assert not blobs(daemon)


def test_dockers_store_is_imported(client, daemon, folder):
    store, other = folder / ".docker/models", with_padding(FILES, 9)
    write_docker(store, dockers(tar(SMALL)), "ai/early")
    write_docker(store, one_layer_each(other), "ai/packed")
    write_docker(store, dockers(edited := tar(SMALL | {"a": b"edit"})), "ai/edited")
    write_docker(store, dockers(gone := tar(SMALL | {"a": b"gone"})), "ai/gone")
    (store / "blobs/sha256" / sha256(edited)).write_bytes(gone)
    (store / "blobs/sha256" / sha256(gone)).unlink()

    rows = client.call("discover")
    assert rows[0]["architecture"] == "granitemoe" and rows[0]["copy_bytes"] == 0
    assert rows[1]["copy_bytes"] > len(other[WEIGHTS]) and "error" not in rows[1]
    assert "does not match its digest" in rows[2]["error"] and "is missing" in rows[3]["error"]
    assert not blobs(daemon) and not leftovers(daemon) and not lists(daemon)

    assert client.call("import", model="ai/early")["copied_bytes"] == 0
    assert client.call("import", model="ai/packed")["copied_bytes"] == len(other[WEIGHTS])
    assert client.call("import", model="ai/packed")["up_to_date"] and not leftovers(daemon)
    store.rename(folder / "away")
    assert runs(client, "ai/early") and runs(client, "ai/packed")


def test_a_model_inside_a_folder_is_refused_before_its_weights(client, registry):
    inside = tar({f"m/{name}": data for name, data in SMALL.items()})
    name = publish(registry, packed((WEIGHTS_TAR, tar({f"m/{WEIGHTS}": FILES[WEIGHTS]})), (CONFIG_TAR, inside)))
    assert "but m/config.json" in client.refused("unsupported", "pull", model=name)
    assert fetched(registry) == {digest_of(inside)}
