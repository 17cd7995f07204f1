"""A home that release 0.1.0 wrote, in format 2. tests/reference/make_old_home.py made it."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import MODELS
from hub_fixtures import blobs, runs

OLD = MODELS.parent / "homes/format2"
ANSWERS = json.loads(OLD.with_suffix(".json").read_text())
REMOTE = "http://127.0.0.1:1/v1"  # where nothing listens
REMOTE_NAMES = {"big", "both", "hf.co/Acme/Twin"}


@pytest.fixture(autouse=True)
def home(folder):
    return shutil.copytree(OLD, folder / "home")


def with_remotes(row):
    remotes = {name: REMOTE for name in row["names"] if name in REMOTE_NAMES}
    return row | {"remotes": remotes} if remotes else row


def assert_whole(daemon):
    """All is as the old release had it, but that a name which a tag had moved to local weights is local."""
    client = daemon.connect()
    named = [row for row in ANSWERS["list"] if row["names"]]
    assert client.call("list") == [with_remotes(row) for row in named]
    for name, row in ANSWERS["inspect"].items():
        expected = row | {"settings": {"top_k": 3}} if name == "tagged-over" else row
        shown = client.call("inspect", model=name)
        assert shown.pop("format", None) in ([None] if "weightless" in row else ["gguf", "safetensors"])
        assert shown == with_remotes(expected)
    for row in named:
        if "revision" in row:
            assert client.call("inspect", model=row["id"]).get("settings") == ANSWERS["settings_by_id"][row["id"]]
    for name, tokens in ANSWERS["tokens"].items():
        reply = client.call("complete", model=name, prompt="a", temperature=0, max_tokens=4, ignore_eos=True)
        assert reply["tokens"] == tokens
    assert blobs(daemon) == {path.name: path.read_bytes() for path in (OLD / "blobs").iterdir()}
    with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
        [(settings,)] = db.execute("SELECT map FROM settings WHERE key = 'big'")
    assert json.loads(settings)["remote_key"] == "sesame"


def test_it_opens_whole_and_can_then_lose_its_registry(start, home):
    daemon = start()
    assert_whole(daemon)
    daemon.stop()
    assert "rebuilt" not in daemon.log.read_text()
    (home / "registry.db").unlink()
    assert_whole(start())


def test_an_old_models_capabilities_are_found_anew(start, home):
    with closing(sqlite3.connect(home / "registry.db")) as db, db:
        db.execute(
            "UPDATE models SET summary = json_set(summary, '$.capabilities', json('[]')) WHERE revision NOT NULL"
        )
    client = start().connect()
    stored = [row for row in ANSWERS["list"] if "revision" in row]
    assert stored and all(
        client.call("inspect", model=row["id"])["capabilities"] == row["capabilities"] for row in stored
    )


def test_only_names_that_show_as_remote_are_forwarded(start, home):
    path = MODELS / "llama"
    with closing(sqlite3.connect(home / "registry.db")) as db, db:
        key = "sha256:" + hashlib.sha256(bytes(path)).hexdigest()
        db.execute("INSERT INTO settings VALUES (?, ?)", (key, json.dumps({"remote": REMOTE, "top_k": 5})))
    daemon = start()
    client = daemon.connect()
    assert runs(client, path) and client.call("configure", model=path) == {"top_k": 5}
    for row in client.call("list"):
        assert "weightless" in row or runs(client, row["id"])
        for name in row["names"]:
            if name in row.get("remotes", {}):
                assert REMOTE in client.refused("network", "complete", model=name, prompt="a")
            else:
                assert runs(client, name)
    assert "Tagged-Over looked local" in daemon.log.read_text()


def test_a_blob_that_was_damaged_before_the_upgrade_is_noticed(start, home):
    blob = max((home / "blobs").iterdir(), key=lambda path: path.stat().st_size)
    blob.write_bytes(blob.read_bytes()[:-64] + bytes(range(64)))
    assert "moe pull" in start().connect().refused("bad_checkpoint", "load", model="acme/tiny")


def test_its_blobs_outlive_a_registry_that_was_lost_before_the_upgrade(start, home):
    (home / "registry.db").write_bytes(b"x" * 5000)
    daemon = start()
    client = daemon.connect()
    client.call("remove", partials=True)
    size = sum(path.stat().st_size for path in (OLD / "blobs").iterdir())
    assert client.call("df")["unlisted_bytes"] == sum(map(len, blobs(daemon).values())) == size


def test_what_its_corrupt_registry_still_gives_is_kept(start, home):
    with (home / "registry.db").open("r+b") as database:
        database.seek(36)  # the number of free pages, which SQLite checks and no query needs
        database.write((7).to_bytes(4, "big"))
    daemon = start()
    assert runs(daemon.connect(), "coder:fast") and "is corrupt" in daemon.log.read_text()
