"""Imports from other programs' stores, which the tests lay out themselves."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from gguf_files import GGUF
from harness import HEEDING_MODES, MODELS, Client
from hub_fixtures import blobs, leftovers, runs
from mock_hub import commit_of, model_files, sha256, write_cache
from registries import (
    DOCKER,
    Artifact,
    Registry,
    digest_of,
    docker_model,
    modelpack,
    ollama_model,
    tiny_gguf,
    write,
    write_docker,
    write_files,
)

TINY = "ollama://tiny:1b"
PARTS = {path.name: path.read_bytes() for path in sorted(GGUF.glob("qwen2-*.gguf"))}


def ollama_blob(root, data):
    return root / f"blobs/sha256-{sha256(data)}"


def write_ollama(root, artifact, place="manifests/registry.ollama.ai/library/tiny/1b"):
    for data in artifact.blobs.values():
        write(ollama_blob(root, data), data)
    return write(root / place, artifact.text)


@pytest.fixture
def ollama(folder):
    return folder / ".ollama/models"


def found(client, **options):
    return {row.get("name", row["from"]): row for row in client.call("discover", **options)}


def state(*roots):
    paths = [path for root in roots for path in root.rglob("*")]
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_mode, path.lstat().st_size) for path in paths}


def test_each_programs_models_are_named_linked_and_outlive_its_store(moe, folder, ollama):
    write_ollama(ollama, ollama_model(tiny_gguf(1), system="Be brief.", params='{"top_k": 7}'))
    write_ollama(ollama, ollama_model(tiny_gguf(2)), "manifests/hf.co/Acme/Ol-GGUF/Q4_0")
    write_docker(folder / ".docker/models", docker_model(weights=tiny_gguf(3), context_size=24), "ai/tiny:latest")
    write_docker(folder / ".docker/models", modelpack(model_files("llama")), "me/tiny:v1", "ghcr.io/me/tiny:latest")
    studio = {"t-Q4_K_M.gguf": tiny_gguf(4), "t-Q8_0.gguf": tiny_gguf(5), "mmproj-F16.gguf": b"no model"}
    write_files(folder / ".lmstudio/models/Acme/Studio-GGUF", studio)
    write_files(folder / ".lmstudio/models/Acme/Studio-MLX", model_files())
    cache, first = folder / ".cache/llama.cpp", min(PARTS)
    file = {"rfilename": f"Q8_0/{first}", "lfs": {"sha256": sha256(PARTS[first])}}
    write(cache / "manifest=Acme=Split_GGUF=Q8_0.json", {"ggufFile": file})
    write_files(cache, PARTS, "Acme_Split_GGUF_Q8_0_")
    write(cache / "from-url.gguf", tiny_gguf(6))
    hub_files = model_files("qwen2") | {"t-Q6_K.gguf": tiny_gguf(7)}
    write_cache(folder / ".cache/huggingface/hub", "Acme/Both", hub_files)
    expected = {
        "huggingface": ["hf.co/Acme/Both", "hf.co/Acme/Both:Q6_K"],
        "ollama": ["hf.co/Acme/Ol-GGUF:Q4_0", TINY],
        "docker": ["ai/tiny", "oci://docker.io/me/tiny:v1", "oci://ghcr.io/me/tiny"],
        "llama.cpp": ["hf.co/Acme/Split_GGUF:Q8_0", "from-url"],
        "lmstudio": ["hf.co/Acme/Studio-GGUF:Q4_K_M", "hf.co/Acme/Studio-GGUF:Q8_0", "hf.co/Acme/Studio-MLX"],
    }
    names = [name for each in expected.values() for name in each]
    stores = [folder / name for name in (".ollama", ".docker", ".lmstudio", ".cache")]
    before = state(*stores)

    assert "12 models on this machine; `moe import`" in moe("list")[1] and moe("list", "-q") == ("", "")
    rows = moe.json("import")
    assert [(row["from"], row["name"]) for row in rows] == [(key, name) for key in expected for name in expected[key]]
    assert not any("error" in row or row["stored"] or row["copy_bytes"] for row in rows)
    assert rows[3]["size_bytes"] == len(tiny_gguf(1)) and not any((moe.home / "blobs").iterdir())
    assert [(row["name"], row["copied_bytes"]) for row in moe.json("import", "--all")] == [(name, 0) for name in names]
    assert (moe.home / "blobs" / sha256(tiny_gguf(1))).samefile(ollama_blob(ollama, tiny_gguf(1)))
    assert (moe.home / "blobs" / sha256(tiny_gguf(6))).samefile(cache / "from-url.gguf")
    assert re.search(rf"{TINY} +ollama .* llama .* name is stored", moe("import", "--from", "ollama")[0])
    assert moe("import", TINY)[0].startswith(f"Up to date: {TINY}") and moe("list")[1] == ""
    assert state(*stores) == before

    for store in stores:
        shutil.rmtree(store)
    assert moe.json("inspect", TINY)["settings"] == {"system": "Be brief.", "top_k": 7}
    assert moe.json("inspect", "ai/tiny")["settings"] == {"context_size": 24}
    assert moe.json("inspect", "hf.co/Acme/Both")["revision"] == commit_of(hub_files)
    client = Client(moe.socket)
    with client.socket:
        assert all(runs(client, name) for name in names)


def test_variables_and_settings_move_the_stores(client, folder):
    away = folder / "a [way]*"
    write_ollama(away / "ollama", ollama_model())
    write_docker(away / "docker", docker_model(), "bare")
    write_cache(away / "llama", "Acme/New", {"t-Q4_0.gguf": tiny_gguf()})
    snapshot = write_cache(away / "hf/hub", "Acme/Pinned", {"t-Q4_0.gguf": tiny_gguf()})
    shutil.rmtree(snapshot.parents[1] / "refs")
    env = {"OLLAMA_MODELS": f"{away}/ollama//", "MODELS_PATH": away / "docker", "LLAMA_CACHE": away / "llama"}
    env |= {"HF_HOME": away / "hf", "HOME": folder}
    pinned = f"hf.co/Acme/Pinned:Q4_0@{snapshot.name}"
    assert list(found(client, env=env)) == [pinned, TINY, "ai/bare", "hf.co/Acme/New:Q4_0"] and not found(client)

    def studio(place, **variables):
        write(place / "Acme" / place.parent.name / "t-Q4_0.gguf", tiny_gguf())
        return list(found(client, env=env | variables, **{"from": "lmstudio"}))

    assert studio(folder / ".cache/lm-studio/models") == ["hf.co/Acme/lm-studio:Q4_0"]
    write(folder / ".lmstudio-home-pointer", f"{away}/pointed\n".encode())
    assert studio(away / "pointed/models") == ["hf.co/Acme/pointed:Q4_0"]
    assert studio(away / "variable/models", LMSTUDIO_HOME=away / "variable") == ["hf.co/Acme/variable:Q4_0"]
    for name, settings in ("early", folder / ".config/LM Studio"), ("late", away / "pointed"):
        write(settings / "settings.json", {"downloadsFolder": f"{away}/{name}/files"})
        assert studio(away / name / "files") == [f"hf.co/Acme/{name}:Q4_0"]
    assert "lmstudio" in client.refused("invalid_request", "discover", **{"from": "other"})


def test_ollamas_second_tree_comes_first_and_may_list_a_manifest_for_each_runner(client, ollama):
    write_ollama(ollama, ollama_model(tiny_gguf(1)))
    own, wanted = ollama_model(tiny_gguf(2)), ollama_model(tiny_gguf(3))
    child = write_ollama(ollama, wanted, ollama_blob(ollama, wanted.text))
    write_ollama(ollama, own, "manifests-v2/localhost%3A5000/me/own/latest")
    children = [{"runner": "mlx", "format": "safetensors"}, own.document | {"runner": "ggml", "format": "gguf"}]
    write(ollama / "manifests-v2/ollama.com/me/inline/latest", {"manifests": children})
    write(ollama / "manifests-v2/ollama.com/me/mlx/latest", {"manifests": children[:1]})
    children.append({"runner": "llamacpp", "format": "gguf", "digest": digest_of(wanted.text)})
    write(ollama / "manifests-v2/ollama.com/library/tiny/1b", {"manifests": children})
    sizes = [(row["name"], row.get("size_bytes")) for row in client.call("discover")]
    second, third = len(tiny_gguf(2)), len(tiny_gguf(3))
    assert sizes[:2] == [("oci://localhost:5000/me/own", second), (TINY, third)]
    assert sizes[2:] == [("ollama://me/inline", second), ("ollama://me/mlx", None)]
    child.write_bytes(own.text)
    assert "does not match its digest" in client.refused("bad_checkpoint", "import", model=TINY)


def test_an_import_is_the_model_that_a_pull_gives(start, ollama):
    artifact = ollama_model(system="Be brief.")
    write_ollama(ollama, artifact, "manifests/registry.ollama.ai/library/tiny/1B")
    with Registry() as registry:
        registry.publish("library/tiny", artifact, "1B")
        client = start(MOE_OLLAMA_ENDPOINT=registry.url).connect()
        imported = client.call("import", model=TINY)
        assert imported["name"] == "ollama://tiny:1B" and not registry.requests
        pulled = client.call("pull", model=TINY)
    assert pulled["up_to_date"] and pulled["id"] == imported["id"]


def test_what_is_stored_keeps_its_meaning(client, daemon, folder, ollama):
    write_ollama(ollama, ollama_model(params='{"top_k": 7}'))
    first = client.call("import", model=TINY)
    client.call("configure", model=TINY, settings={"top_k": 9, "remote": "http://127.0.0.1:1"})
    assert client.call("import", model=TINY)["up_to_date"]
    write_ollama(ollama, ollama_model(tiny_gguf(1)))
    assert "`moe rm`" in client.refused("invalid_request", "import", model=TINY)
    kept = client.call("inspect", model=TINY)
    assert kept["id"] == first["id"] and kept["settings"]["top_k"] == 9 and kept["remotes"]
    assert list(blobs(daemon)) == [sha256(tiny_gguf())] and not leftovers(daemon)

    write(folder / ".cache/llama.cpp/mine.gguf", tiny_gguf(2))
    client.call("tag", model=MODELS / "llama", name="mine")
    assert "another model" in client.refused("invalid_request", "import", model="mine")

    # LM Studio knows no commit, so it neither replaces a known one nor yields to the cache's.
    files = {"t-Q4_0.gguf": tiny_gguf(3)}
    write_cache(folder / ".cache/huggingface/hub", "Acme/Tiny", files)
    write_files(folder / ".lmstudio/models/Acme/Same", files)
    write(folder / ".lmstudio/models/Acme/Tiny/t-Q4_0.gguf", tiny_gguf(4))
    name = "hf.co/Acme/Tiny:Q4_0"
    client.call("import", model=name, **{"from": "lmstudio"})
    assert "unchanged" in client.refused("network", "pull", model=name)
    client.call("remove", model=name)
    assert client.call("import", model=name)["id"] == client.call("import", model="Acme/Same:Q4_0")["id"]
    assert client.call("inspect", model=name)["revision"] == commit_of(files)


def test_bad_stores_are_explained_and_leave_nothing(client, daemon, folder, ollama):
    docker, expected = folder / ".docker/models", {}

    def add(name, code, text, artifact=None):
        weights = tiny_gguf(len(expected))
        expected[f"ollama://{name}"] = code, text
        artifact = artifact or ollama_model(weights, system=name)
        return write_ollama(ollama, artifact, f"manifests/ollama.com/library/{name}/latest"), weights

    ollama_blob(ollama, add("cleaned", "not_found", "is missing; let Ollama finish")[1]).unlink()
    os.truncate(ollama_blob(ollama, add("short", "bad_checkpoint", "has 100 bytes, not")[1]), 100)
    os.truncate(add("half", "bad_checkpoint", "half written")[0], 100)
    os.truncate(add("huge", "bad_checkpoint", "4.19 MB")[0], (4 << 20) + 1)
    add("prompt", "bad_checkpoint", "the system layer: it does not match its digest")
    write(ollama_blob(ollama, b"prompt"), b"edited")
    add("image", "unsupported", "not a model", Artifact("config", ("application/vnd.oci.image.layer.v1.tar", b"x")))
    add("path", "bad_checkpoint", "unsafe path", Artifact("config", (DOCKER + "gguf.v3", b"GGUF", "../../x.gguf")))
    add("text", "bad_checkpoint", "GGUF", ollama_model(b"These are no weights, but a text. " * 9))
    pipe = add("pipe", "bad_checkpoint", "not a regular file")[0]
    pipe.unlink()
    os.mkfifo(pipe)
    write_docker(docker, docker_model(), "ai/edited").write_bytes(ollama_model().text)
    expected["ai/edited"] = "bad_checkpoint", "does not match its digest"
    write_files(folder / ".lmstudio/models/Acme/Part", dict([min(PARTS.items())]))
    expected[f"hf.co/Acme/Part:{min(PARTS)}"] = "bad_checkpoint", "part 2 of 3, is missing"
    write(folder / ".cache/llama.cpp/manifest=Acme=Up=latest.json", {"ggufFile": {"rfilename": "../x.gguf"}})
    expected["hf.co/Acme/Up"] = "bad_checkpoint", "unsafe path"

    rows = found(client)
    assert rows.keys() == expected.keys()
    for name, (code, text) in expected.items():
        assert text in rows[name]["error"] and text in client.refused(code, "import", model=name), name

    weights = add("flipped", "", "")[1]
    write(ollama_blob(ollama, weights), weights[:-1] + b"x")
    assert "does not match its digest" in client.refused("bad_checkpoint", "import", model="ollama://flipped")
    assert "`moe import` lists" in client.refused("not_found", "import", model="ollama://absent")
    assert "`moe tag" in client.refused("invalid_request", "import", model=MODELS / "llama")
    assert client.call("list") == [] and not blobs(daemon) and not leftovers(daemon)
    os.truncate(docker / "models.json", (4 << 20) + 1)
    assert "models.json" in found(client)["docker"]["error"]


def test_a_broken_copy_yields_to_another_programs_and_a_new_import_repairs(client, folder):
    name, files = "hf.co/Acme/Tiny:Q4_0", {"t-Q4_0.gguf": tiny_gguf()}
    os.truncate(write_cache(folder / ".cache/huggingface/hub", "Acme/Tiny", files) / "t-Q4_0.gguf", 100)
    file = write(folder / ".lmstudio/models/Acme/Tiny/t-Q4_0.gguf", tiny_gguf())
    client.call("import", model=name)
    file.write_bytes(tiny_gguf()[:-1] + b"x")
    advice = client.refused("bad_checkpoint", "load", model=name)
    assert f"`moe import --from lmstudio {name}` repairs" in advice and f"published, `moe pull {name}`" in advice
    file.unlink()
    file.write_bytes(tiny_gguf())
    assert not client.call("import", model=name)["up_to_date"] and runs(client, name)


def test_a_model_that_cannot_be_pulled_is_repaired_by_an_import(moe, folder):
    file = write(folder / ".cache/llama.cpp/from-url.gguf", tiny_gguf())
    moe("import", "from-url")
    file.write_bytes(b"damaged")
    advice = moe.error(1, "run", "from-url", "a")
    assert "moe pull" not in advice and "import" not in moe.json("inspect", "from-url")
    file.unlink()
    file.write_bytes(tiny_gguf())
    moe(*re.search("`moe (.*)` repairs", advice)[1].split())
    assert (moe.home / "blobs" / sha256(tiny_gguf())).read_bytes() == tiny_gguf()


def test_weights_on_another_file_system_are_copied(moe, folder):
    if not os.access("/dev/shm", os.W_OK) or Path("/dev/shm").stat().st_dev == folder.stat().st_dev:
        pytest.skip("it needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
        write_ollama(Path(root), ollama_model())
        moe.env["OLLAMA_MODELS"] = root
        assert "ready to copy" in moe("import")[0]
        assert "were copied" in moe("import", TINY)[1]
    assert (moe.home / "blobs" / sha256(tiny_gguf())).read_bytes() == tiny_gguf()


def test_a_store_that_cannot_be_read_or_is_too_large_says_so(start, folder, ollama):
    ollama.mkdir(mode=0, parents=True)
    write_docker(folder / ".docker/models", docker_model(), *(f"ai/tiny:{tag}" for tag in range(5000)))
    rows = start(under=HEEDING_MODES).connect().call("discover", check=False)
    ollama.chmod(0o700)
    assert "Permission denied" in rows[0]["error"] and "first 4096" in rows[-1]["error"] and len(rows) == 4097


def test_moe_shows_odd_names_safely_and_goes_on_after_a_failure(moe, folder, ollama):
    assert moe("list")[1] == "" and "No models were found" in moe("import")[1]
    write_ollama(ollama, ollama_model())
    write(folder / ".lmstudio/models/Acme/a\x1b[2J\nb/t-Q4_0.gguf", tiny_gguf())
    out, err = moe("import")
    assert re.search(r"a␛\[2J␊b.* cannot run", out) and re.search(r"a␛\[2J␊b.*cannot have that name", err)
    assert moe("import", "ollama://absent", TINY, status=1)[0].startswith(f"Imported: {TINY}")
    assert "either names or --all" in moe.error(2, "import", TINY, "--all")


def test_removing_the_other_copy_is_no_fault_but_a_hidden_write_is(client, ollama):
    write_ollama(ollama, ollama_model(weights := tiny_gguf(1)))
    assert f"did you mean {TINY}?" in client.refused("not_found", "import", model="tiny")
    client.call("import", model=TINY)
    moved = ollama / "elsewhere"
    os.link(ollama_blob(ollama, weights), moved)
    ollama_blob(ollama, weights).unlink()
    assert client.call("check")["faults"] == []
    before = moved.stat()
    moved.chmod(0o600)
    moved.write_bytes(weights[:-1] + b"x")
    os.utime(moved, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [row["fault"] for row in client.call("check")["faults"]] == ["damaged"]
