"""Listing, naming and removing models, and the home that holds them."""

import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import hub_fixtures
import pytest
from harness import BUILD, MODELS, PATIENCE, environment, eventually
from hub_fixtures import STALL, blobs, leftovers, notices, runs, stalled_pull
from mock_hub import NAME, WEIGHTS, commit_of, digest, is_lfs, with_padding

files, hub, daemon = hub_fixtures.files, hub_fixtures.hub, hub_fixtures.daemon


@pytest.fixture
def stored(client):
    return client.call("pull", model=NAME)["id"]


@pytest.fixture
def local(folder):
    return shutil.copytree(MODELS / "granitemoe", folder.resolve() / "My Model")


def names(client):
    return sorted(row["names"] for row in client.call("list"))


def refusal_to_start(folder):
    env = environment(folder, MOE_SOCKET=folder / "other.sock")
    run = subprocess.run([BUILD / "moed"], env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert run.returncode == 1
    return run.stderr


def test_list_inspect_and_df(client, daemon, files, stored):
    size = sum(map(len, files.values()))
    [row] = client.call("list")
    assert re.fullmatch("sha256:[0-9a-f]{64}", stored)
    assert row | {"id": stored, "names": [NAME], "architecture": "granitemoe", "size_bytes": size} == row
    assert {"quantization", "parameters", "context_length", "capabilities", "created"} <= set(row)

    listed = [
        {
            "name": path,
            "size_bytes": len(data),
            "digest": ("sha256:" if is_lfs(path) else "git-sha1:") + digest(path, data),
        }
        for path, data in sorted(files.items())
    ]
    assert client.call("inspect", model=NAME) == row | {"revision": commit_of(files), "files": listed}

    usage = client.call("df")
    assert usage.pop("free_bytes") > 0
    home, unpacked = str(daemon.home.resolve()), {"unpacked_bytes": 0, "unpacked": []}
    assert usage == {"home": home, "models": 1, "models_bytes": size, "partial_bytes": 0, "partials": []} | unpacked


def test_every_kind_of_name_finds_the_model(client, stored):
    assert client.call("tag", model=stored[7:19], name="Coder") == {"id": stored, "name": "Coder"}
    assert client.call("tag", model="coder", name="me/fast:v1")["name"] == "me/fast:v1"
    for model in ("ACME/TINY", "huggingface.co/acme/tiny@main", "CODER:latest", "Me/Fast:V1", stored, stored[7:11]):
        assert client.call("inspect", model=model)["id"] == stored
        assert runs(client, model)
    assert len(client.call("ps")) == 1


def test_wrong_requests(client, folder, stored):
    (folder / "tiny.gguf").touch()
    assert "moe pull hf.co/no/such" in client.refused("not_found", "inspect", model="no/such")
    assert "GGUF" in client.refused("bad_checkpoint", "load", model=folder / "tiny.gguf")
    assert "folder" in client.refused("invalid_request", "load", model=MODELS / "granitemoe/config.json")
    assert client.refused("not_found", "load", model=NAME + ":Q8_0").endswith("or use " + NAME)
    client.refused("invalid_request", "inspect", model=MODELS / "llama", remote=True)
    client.refused("not_found", "load", model=folder / "absent")
    client.refused("not_found", "remove", model="nothing")
    client.refused("not_found", "tag", model="nothing", name="a")
    client.refused("bad_checkpoint", "tag", model=folder, name="a")
    client.refused("invalid_request", "pull", model=stored)
    client.refused("invalid_request", "remove")
    client.refused("invalid_request", "remove", model=NAME, partials=True)
    client.refused("invalid_request", "tag", model=NAME)
    for tag in ("", "a b", "/path", "0123456789ab", "sha256:x", "oci://a"):
        assert "cannot be a tag" in client.refused("invalid_request", "tag", model=NAME, name=tag)
    assert names(client) == [[NAME]]


def test_a_model_goes_with_its_last_name(client, daemon, files, stored):
    client.call("tag", model=NAME, name="coder")
    assert runs(client)
    assert client.call("remove", model="acme/tiny") == {"untagged": [NAME], "deleted": [], "freed_bytes": 0}
    assert len(client.call("ps")) == 1
    size = sum(map(len, files.values()))
    assert client.call("remove", model="coder") == {"untagged": ["coder"], "deleted": [stored], "freed_bytes": size}
    assert (client.call("list"), blobs(daemon)) == ([], {})
    eventually(lambda: client.call("ps") == [])


def test_an_id_with_several_names_needs_force(client, stored):
    client.call("tag", model=NAME, name="coder")
    assert "--force" in client.refused("invalid_request", "remove", model=stored)
    assert client.call("remove", model=stored, force=True)["untagged"] == ["coder", NAME]
    assert client.call("list") == []


def test_shared_files_stay_for_the_other_model(client, hub, files, stored):
    small = with_padding(files, 8)
    hub.publish(small, repo="Acme/Small")
    client.call("pull", model="acme/small")
    assert client.call("df")["models_bytes"] == sum(map(len, files.values())) + len(small[WEIGHTS])
    assert client.call("remove", model=NAME)["freed_bytes"] == len(files[WEIGHTS])
    assert runs(client, "acme/small")


def test_a_tag_keeps_an_old_revision_and_moving_it_deletes_nothing(client, hub, files, stored):
    client.call("tag", model=NAME, name="old")
    hub.publish(with_padding(files, 8))
    client.call("pull", model=NAME)
    assert names(client) == [[NAME], ["old"]]
    client.call("tag", model=NAME, name="old")
    assert names(client) == [[], [NAME, "old"]]
    assert client.call("remove", model=stored)["deleted"] == [stored]


def keep_busy(client):
    """A queue of answers that outlasts a test."""
    options = {"model": NAME, "prompt": "a", "ignore_eos": True, "stream": True}
    requests = [client.send("complete", **options) for _ in range(50)]
    client.wait_for_delta(requests[0])
    return requests[-1]


def test_a_busy_model_is_removed_only_by_force(client, daemon, stored):
    user = daemon.connect()
    request = keep_busy(user)
    client.refused("busy", "remove", model=NAME)
    assert client.call("remove", model=NAME, force=True)["deleted"] == [stored]
    user.wait_for_error("interrupted", request)


def test_a_busy_revision_outlives_its_name(client, daemon, hub, files, stored):
    hub.publish(with_padding(files, 3 << 20, b"newer"))
    request = stalled_pull(client, hub)
    keep_busy(daemon.connect())
    hub.cdn.release()
    client.wait(request)
    assert f"moe rm {stored[7:19]}" in notices(client, request)
    assert names(client) == [[], [NAME]]


def test_a_folder_is_used_in_place_and_never_deleted(client, daemon, folder, local):
    (folder / "link").symlink_to(local)
    row = client.call("inspect", model=f"{folder}//link/.")
    assert (row["path"], row["names"], row["architecture"]) == (str(local), [], "granitemoe")
    assert client.call("list") == []
    client.refused("not_found", "remove", model=local)

    assert client.call("tag", model=local, name="mine") == {"id": row["id"], "name": "mine"}
    assert client.call("inspect", model="mine") == client.call("list")[0]
    assert runs(client, "mine") and runs(client, folder / "link")
    assert (len(client.call("ps")), client.call("df")["models"], blobs(daemon)) == (1, 0, {})
    assert client.call("remove", model="mine") == {"untagged": ["mine"], "deleted": [], "freed_bytes": 0}
    assert runs(client, local)


def test_the_tag_of_a_folder_that_has_gone(client, local):
    client.call("tag", model=local, name="mine")
    shutil.rmtree(local)
    assert str(local) in client.refused("not_found", "load", model="mine")
    assert client.call("remove", model=local)["untagged"] == ["mine"]


def test_unfinished_downloads_go_only_when_asked(start, client, daemon, hub, local):
    stalled_pull(client, hub)
    daemon.stop()
    client = start().connect()
    client.call("tag", model=local, name="mine")
    client.call("remove", model="mine")
    assert client.call("df")["partial_bytes"] == STALL
    assert client.call("remove", partials=True) == {"untagged": [], "deleted": [], "freed_bytes": STALL}
    assert (client.call("df")["partials"], leftovers(daemon), blobs(daemon)) == ([], [], {})


def test_a_kill_at_any_moment_leaves_a_whole_home(start, hub, files):
    for pause in (0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, None):
        daemon = start(HF_ENDPOINT=hub.url)
        client = daemon.connect()
        for row in client.call("list"):
            assert runs(client, row["id"])
        if pause is None:
            break
        client.send("remove", model=NAME)
        client.send("pull", model=NAME)
        time.sleep(pause)
        daemon.kill()
    client.call("pull", model=NAME)
    assert (sorted(blobs(daemon).values()), leftovers(daemon)) == (sorted(files.values()), [])


def test_a_home_has_one_daemon(client, folder, stored):
    assert "another moed" in refusal_to_start(folder)
    assert runs(client)


def test_a_registry_from_a_newer_version_is_refused_and_kept(start, daemon, folder, stored):
    def set_version(version):
        with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
            assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            (previous,) = db.execute("PRAGMA user_version").fetchone()
            db.execute(f"PRAGMA user_version = {version}")
        return previous

    daemon.stop()
    current = set_version(99)
    assert "a newer moed" in refusal_to_start(folder)
    assert set_version(current) == 99
    assert runs(start().connect())
