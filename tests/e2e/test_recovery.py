"""A registry that is lost or damaged, and blobs that change after they were stored."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import cli_fixtures
import hub_fixtures
import pytest
from harness import MODELS, eventually
from hub_fixtures import blobs, notices, runs
from mock_hub import NAME, WEIGHTS, digest, model_files, sha256, write_cache

files, hub, daemon = hub_fixtures.files, hub_fixtures.hub, hub_fixtures.daemon
OTHER = "hf.co/Acme/Other"
REMOTE = {"remote": "http://127.0.0.1:1/v1", "remote_key": "sesame"}


def fill(client, hub):
    hub.publish(model_files("llama"), repo="Acme/Other")
    client.call("pull", model=NAME)
    client.call("configure", model=NAME, settings={"top_k": 3, "system": "Grüß\ndich"})
    client.call("tag", model=NAME, name="A-Copy")
    client.call("configure", model="a-copy", settings={"top_k": 4})
    client.call("tag", model=MODELS / "qwen2", name="folder")
    client.call("configure", model=MODELS / "qwen3", settings={"seed": 1})
    client.call("configure", model="far", settings=REMOTE)


def state(client):
    models = client.call("list")
    keys = [MODELS / "qwen3", *(key for model in models for key in [model["id"], *model["names"]])]
    return models, [client.call("inspect", model=key) for key in keys]


def problems(moe, *flags):
    """What the doctor finds wrong with the store, by the name of the check."""
    with moe.start("doctor", "--json", *flags) as process:
        found = {each["check"]: each["detail"] for each in json.loads(process.communicate()[0]) if not each["ok"]}
    assert process.returncode == bool(found)
    return {check: detail for check, detail in found.items() if check not in ("disk", "memory")}


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def zero_page_of(database, name):
    with closing(sqlite3.connect(database)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name])
    overwrite(database, (page - 1) * 4096, bytes(4096))


DAMAGES = {
    "deleted": lambda database: database.unlink(),
    "emptied": lambda database: os.truncate(database, 0),
    "cut short": lambda database: os.truncate(database, 10_000),
    "bad header": lambda database: overwrite(database, 0, b"x" * 100),
    "bad table": lambda database: zero_page_of(database, "files"),
    "bad index": lambda database: zero_page_of(database, "sqlite_autoindex_names_1"),
}


def assert_recovers(start, hub, moe, before, stored):
    assert list(problems(moe)) == ["registry"]
    daemon = start(HF_ENDPOINT=hub.url)
    client = daemon.connect()
    assert state(client) == before
    assert "rebuilt from the manifests" in daemon.log.read_text()
    assert problems(moe) == {} and "rebuilt" in moe.start("doctor").communicate()[0].decode()
    client.call("pull", model=OTHER)
    assert stored.items() <= blobs(daemon).items() and runs(client)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_registry_is_rebuilt(start, daemon, client, hub, moe, damage):
    fill(client, hub)
    before = state(client)
    daemon.stop()
    assert problems(moe) == {}
    DAMAGES[damage](daemon.home / "registry.db")
    assert_recovers(start, hub, moe, before, blobs(daemon))


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_registry_that_has_lost_its_log_is_rebuilt(start, daemon, client, hub, moe, checkpointed):
    client.call("configure", model="gone", settings=REMOTE)
    if checkpointed:
        daemon.stop()
        daemon = start(HF_ENDPOINT=hub.url)
        client = daemon.connect()
    client.call("remove", model="gone")
    fill(client, hub)
    before = state(client)
    daemon.kill()
    (daemon.home / "registry.db-wal").unlink()
    assert_recovers(start, hub, moe, before, blobs(daemon))


def test_a_setting_that_has_rotted_in_the_registry_is_put_right(start, daemon, client, hub):
    fill(client, hub)
    before = state(client)
    daemon.stop()
    database = daemon.home / "registry.db"
    database.write_bytes(database.read_bytes().replace(b'"top_k":4', b'"top_k":5'))
    assert state(start().connect()) == before


def test_a_registry_that_is_damaged_under_a_daemon(start, daemon, client, hub, moe):
    fill(client, hub)
    before = state(client)
    with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    zero_page_of(daemon.home / "registry.db", "names")
    assert state(client) == before and "rebuilt" in daemon.log.read_text()
    (daemon.home / "registry.db").unlink()
    assert "missing" in problems(moe)["registry"]
    client.call("configure", model="far", settings={"top_k": 9})
    before = state(client)
    daemon.stop()
    assert state(start().connect()) == before


def test_the_remote_key_is_only_ever_in_files_of_the_owner(daemon, client, hub):
    fill(client, hub)
    holders = [path for path in daemon.home.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]
    assert any("manifests" in path.parts for path in holders)
    assert all(path.stat().st_mode & 0o077 == 0 for path in holders)
    client.call("remove", model="far")
    assert not any(b"sesame" in path.read_bytes() for path in daemon.home.glob("manifests/*/*"))


@pytest.mark.parametrize("damage", ["deleted", "emptied", "edited"])
def test_damaged_manifests_are_written_again(start, daemon, client, hub, damage):
    fill(client, hub)
    before = state(client)
    daemon.stop()
    for path in daemon.home.glob("manifests/*/*"):
        text = path.read_bytes()
        path.unlink()
        if damage != "deleted":
            path.write_bytes(text.replace(b"3", b"4") if damage == "edited" else b"")
    start().stop()
    assert "rebuilt" not in daemon.log.read_text()
    (daemon.home / "registry.db").unlink()
    assert state(start().connect()) == before


@pytest.mark.parametrize("written", [[], ["models"], ["models", "names"]], ids=len)
@pytest.mark.parametrize("method", ["pull", "remove"])
def test_a_kill_between_the_registry_and_the_manifests(start, daemon, client, folder, hub, method, written):
    """The manifests that a kill would have left behind are put back."""
    fill(client, hub)
    manifests = daemon.home / "manifests"
    old = shutil.copytree(manifests, folder / "old")
    client.call(method, model=OTHER if method == "pull" else "folder")
    after = state(client)
    daemon.kill()
    for kind in written:
        shutil.rmtree(old / kind)
        shutil.copytree(manifests / kind, old / kind)
    shutil.rmtree(manifests)
    old.rename(manifests)
    daemon = start()
    assert state(daemon.connect()) == after
    daemon.stop()
    (daemon.home / "registry.db").unlink()
    assert state(start().connect()) == after


def test_a_change_whose_manifest_finds_no_room_is_refused_whole(start, daemon, client, hub):
    fill(client, hub)
    before = state(client)
    staged = daemon.home / "manifests/names" / (sha256(b"a-copy") + ".new")
    staged.symlink_to("/dev/full")
    client.refused("no_space", "configure", model="a-copy", settings={"top_k": 5})
    assert state(client) == before
    staged.symlink_to("/dev/full")
    assert client.call("remove", model="a-copy")["untagged"] == ["A-Copy"]
    after = state(client)
    daemon.stop()
    (daemon.home / "registry.db").unlink()
    assert state(start().connect()) == after


def test_blobs_that_nothing_lists_go_only_when_asked(start, daemon, client, hub, moe, files):
    fill(client, hub)
    daemon.stop()
    (daemon.home / "registry.db").unlink()
    shutil.rmtree(daemon.home / "manifests", ignore_errors=True)
    stored, size = blobs(daemon), sum(map(len, files.values()))
    client = start(HF_ENDPOINT=hub.url).connect()
    hub.publish({"llama.gguf": (MODELS.parent / "gguf/llama.gguf").read_bytes()}, repo="Acme/Other")
    client.call("pull", model=OTHER)
    client.call("inspect", model=NAME, remote=True)
    client.call("remove", partials=True)
    assert stored.items() <= blobs(daemon).items()
    assert client.call("df")["unlisted_bytes"] == size and list(problems(moe)) == ["blobs"]
    assert moe.json("rm", "--unlisted")["freed_bytes"] == size
    assert problems(moe) == {} and runs(client, OTHER)


def test_a_removal_that_a_kill_cut_short_is_finished_by_the_next(start, daemon, client, files):
    client.call("pull", model=NAME)
    daemon.stop()
    with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
        db.executescript("""PRAGMA foreign_keys = ON; INSERT INTO garbage SELECT digest FROM files;
                            DELETE FROM models; UPDATE state SET generation = generation + 1""")
    assert start().connect().call("remove", partials=True)["freed_bytes"] == sum(map(len, files.values()))
    assert blobs(daemon) == {} and list((daemon.home / "verified").iterdir()) == []


# Power cuts, and rebuilds that lose something


def manifest_of(daemon, kind, key):
    return daemon.home / "manifests" / kind / sha256(key.lower().encode())


@pytest.mark.parametrize("generation", ["old", "new"])
def test_a_name_is_not_moved_to_a_model_whose_manifest_is_empty(start, daemon, client, folder, hub, generation):
    fill(client, hub)
    before = state(client)
    daemon.stop()
    old = shutil.copytree(daemon.home, folder / "old", ignore=shutil.ignore_patterns("socket"))
    daemon = start(HF_ENDPOINT=hub.url)
    client = daemon.connect()
    hub.publish(model_files("llama"))
    moved = client.call("pull", model=NAME)["id"]
    daemon.stop()
    manifest_of(daemon, "models", moved).write_bytes(b"")
    shutil.copy(old / "registry.db", daemon.home)
    for path in (old / "manifests").iterdir():
        if path.is_file() and generation == "old":
            shutil.copy(path, daemon.home / "manifests")
    assert state(start().connect()) == before


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_old_manifest_does_not_bring_back_a_remote(start, daemon, client, ending):
    client.call("pull", model=NAME)
    client.call("configure", model=NAME, settings=REMOTE)
    old = manifest_of(daemon, "names", NAME).read_bytes()
    client.call("configure", model=NAME, reset=True)
    getattr(daemon, ending)()
    manifest_of(daemon, "names", NAME).write_bytes(old)
    assert start().connect().call("configure", model=NAME) == {}


@pytest.fixture(scope="session")
def disk_faults(tmp_path_factory):
    """The variables that load disk_faults.c into a daemon."""
    library = tmp_path_factory.mktemp("preload") / "disk_faults.so"
    source = os.path.join(os.path.dirname(__file__), "preload/disk_faults.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library, source], check=True)
    return {"LD_PRELOAD": library, "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}


def test_the_generation_waits_for_the_disk_and_requests_do_not(start, folder, disk_faults):
    daemon = start(**disk_faults, STALL_SYNCS_WHILE=str(folder / "stall"))
    client, generation = daemon.connect(), daemon.home / "manifests/generation"
    first = eventually(lambda: generation.exists() and generation.read_text())
    (folder / "stall").touch()
    try:
        client.call("configure", model="far", settings=REMOTE)
        for number in range(20):
            client.call("tag", model="far", name=f"tag{number}")
        assert generation.read_text() == first
    finally:
        (folder / "stall").unlink()
    eventually(lambda: generation.read_text().startswith(f"{22:019}"))


def test_an_old_home_that_loses_its_registry_says_so(start, folder, moe):
    home = shutil.copytree(MODELS.parent / "homes/format2", folder / "home")
    os.truncate(home / "registry.db", 5000)
    daemon = start()
    reports = [daemon.log.read_text(), problems(moe)["registry"]]
    daemon.stop()
    for report in [*reports, problems(moe)["registry"]]:
        assert "lost the names and settings of all models" in report and "registry.db.damaged" in report
    (home / "registry.lost").unlink()
    assert problems(moe) == {}


def test_the_names_of_a_lost_model_come_back_with_it(start, daemon, client, hub, moe):
    fill(client, hub)
    rows = {name: client.call("inspect", model=name) for name in (NAME, "a-copy", "folder", "far")}
    daemon.stop()
    for row in rows.values():
        manifest_of(daemon, "models", row["id"]).write_bytes(b"")
    DAMAGES["bad header"](daemon.home / "registry.db")
    start().stop()
    client = start(HF_ENDPOINT=hub.url).connect()
    for report in daemon.log.read_text(), problems(moe)["registry"]:
        assert all(word in report for word in (NAME, "A-Copy", "folder", "registry.db.damaged"))
    assert "moe pull" in client.refused("not_found", "load", model="a-copy")
    assert not client.call("pull", model=NAME)["up_to_date"]
    client.call("tag", model=MODELS / "qwen2", name="folder")
    for name, row in rows.items():
        assert client.call("inspect", model=name) | {"created": 0} == row | {"created": 0}
    assert problems(moe) == {} and runs(client, "a-copy") and runs(client, "folder")


def test_a_name_that_is_lost_with_the_registry_is_reported(start, daemon, client, hub, moe):
    fill(client, hub)
    daemon.stop()
    manifest_of(daemon, "names", "a-copy").write_bytes(b"")
    (daemon.home / "registry.db").unlink()
    assert "1 names with their settings" in start().log.read_text()
    assert "1 names with their settings" in problems(moe)["registry"]


def test_the_upgrade_names_the_path_that_loses_its_remote(start, folder):
    home = shutil.copytree(MODELS.parent / "homes/format2", folder / "home")
    tagged, untagged = ("sha256:" + sha256(path) for path in (b"/srv/tagged", b"/srv/untagged"))
    with closing(sqlite3.connect(home / "registry.db")) as db, db:
        db.execute("INSERT INTO models VALUES (?, 1, '{}', NULL, '/srv/tagged')", [tagged])
        db.executemany("INSERT INTO settings VALUES (?, ?)", [(key, json.dumps(REMOTE)) for key in (tagged, untagged)])
    log = start().log.read_text()
    assert "/srv/tagged looked local" in log and f"{untagged} looked local" in log


def test_the_id_of_a_remote_cannot_be_tagged(client):
    client.call("configure", model="far", settings=REMOTE)
    [row] = client.call("list")
    assert "tag its name" in client.refused("invalid_request", "tag", model=row["id"], name="near")
    assert client.call("list") == [row]


# Blobs


def bytes_read(daemon):
    with open(f"/proc/{daemon.process.pid}/io") as counts:
        return int(counts.readline().removeprefix("rchar:"))


def damage(path, keep_times=False):
    before = path.stat()
    overwrite(path, 40_000, b"\x55" * 4000)
    if keep_times:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("keep_times", [False, True])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_file_that_is_overwritten_in_the_hugging_face_cache(client, daemon, folder, files, loaded, keep_times):
    cached = write_cache(folder / ".cache/huggingface/hub", "Acme/Tiny", files) / WEIGHTS
    client.call("pull", model=NAME)
    assert not loaded or runs(client)
    damage(cached, keep_times)
    text = client.refused("bad_checkpoint", "complete", model=NAME, prompt="a")
    assert WEIGHTS in text and "moe pull" in text

    damaged = cached.read_bytes()
    assert not client.call("pull", model=NAME)["up_to_date"]
    assert runs(client) and blobs(daemon)[sha256(files[WEIGHTS])] == files[WEIGHTS] and cached.read_bytes() == damaged


@pytest.mark.parametrize("linked", [False, True])
def test_a_blob_is_hashed_only_after_it_has_been_touched_and_then_once(start, daemon, client, folder, files, linked):
    def load_hashes():
        fresh = start()
        user, before = fresh.connect(), bytes_read(fresh)
        user.call("load", model=NAME)
        read = bytes_read(fresh) - before
        fresh.stop()
        return read > len(files[WEIGHTS])  # nearly all of which is padding that no load reads

    if linked:
        write_cache(folder / ".cache/huggingface/hub", "Acme/Tiny", files)
    client.call("pull", model=NAME)
    daemon.stop()
    assert not load_hashes()
    (daemon.home / "blobs" / sha256(files[WEIGHTS])).touch()
    assert [load_hashes(), load_hashes()] == [True, False]


@pytest.mark.parametrize("file", [WEIGHTS, "config.json", "tokenizer.json"])
def test_a_pull_repairs_a_blob_that_was_zeroed(client, daemon, hub, files, file):
    client.call("pull", model=NAME)
    stored = blobs(daemon)
    (daemon.home / "blobs" / digest(file, files[file])).write_bytes(bytes(len(files[file])))
    hub.requests.clear()
    assert not client.wait(request := client.send("pull", model=NAME, stream=True))["up_to_date"]
    assert f"{file} is damaged" in notices(client, request)
    assert (blobs(daemon), hub.fetched()) == (stored, {file}) and runs(client)


def test_the_doctor_hashes_everything(client, daemon, moe, files):
    client.call("pull", model=NAME)
    assert runs(client) and problems(moe, "--verify") == {}
    result = client.wait(request := client.send("check", verify=True, stream=True))
    assert result["verified_bytes"] == client.deltas[request][0]["total_bytes"] == sum(map(len, files.values()))

    # A disk that rots moves no timestamp, so the verdict is made to fit the damaged file.
    blob = daemon.home / "blobs" / sha256(files[WEIGHTS])
    damage(blob)
    times = (f"{time // 10**9}.{time % 10**9:09}" for time in (blob.stat().st_mtime_ns, blob.stat().st_ctime_ns))
    (daemon.home / "verified" / blob.name).write_text(f"intact {blob.stat().st_size} {' '.join(times)}\n")
    assert runs(client) and problems(moe) == {}
    assert problems(moe, "--verify") == problems(moe) == {"models": f"{WEIGHTS} of {NAME} is damaged"}
    client.refused("bad_checkpoint", "load", model=NAME)

    client.call("pull", model=NAME)
    assert runs(client) and problems(moe) == {}
    blob.unlink()
    assert problems(moe) == {"models": f"{WEIGHTS} of {NAME} is missing"}


@pytest.mark.parametrize("method, options", [("check", {"verify": True}), ("load", {"model": NAME, "progress": True})])
def test_hashing_shows_progress_and_can_be_cancelled(client, daemon, files, method, options):
    client.call("pull", model=NAME)
    os.truncate(daemon.home / "blobs" / sha256(files[WEIGHTS]), 1 << 40)  # a hole that would take an hour to hash
    request = client.send(method, stream=True, **options)
    client.wait_for_delta(request)
    assert method == "check" or client.deltas[request][0]["progress"]["stage"] == "verify"
    assert client.call("list")
    client.call("cancel", id=request)
    client.wait_for_error("cancelled", request)
    eventually(lambda: client.call("ps") == [])


def test_the_doctor_starts_a_daemon_to_verify_and_stops_at_ctrl_c(client, daemon, moe, files):
    client.call("pull", model=NAME)
    daemon.stop()
    os.truncate(daemon.home / "blobs" / sha256(files[WEIGHTS]), 1 << 40)
    terminal = moe.terminal("doctor", "--verify")
    terminal.expect("Verifying")
    terminal.sendintr()
    assert cli_fixtures.ending(terminal) == 130


@pytest.mark.parametrize("passes", [True, False])
def test_a_read_error_is_not_remembered(start, folder, hub, files, disk_faults, passes):
    daemon = start(**disk_faults, HF_ENDPOINT=hub.url, FAIL_READS_OF=str(folder / "unreadable"))
    client, blob = daemon.connect(), daemon.home / "blobs" / sha256(files[WEIGHTS])
    client.call("pull", model=NAME)
    os.link(blob, folder / "unreadable")
    assert "Input/output error" in client.refused("io", "load", model=NAME)
    if passes:
        (folder / "unreadable").unlink()
    else:
        assert not client.call("pull", model=NAME)["up_to_date"]
    assert runs(client)


def test_a_damaged_blob_stays_until_it_is_replaced(client, daemon, hub, files):
    client.call("pull", model=NAME)
    damage(daemon.home / "blobs" / sha256(files[WEIGHTS]))
    damaged = blobs(daemon)
    request = hub_fixtures.stalled_pull(client, hub)
    client.call("cancel", id=request)
    client.wait_for_error("cancelled", request)
    assert blobs(daemon) == damaged
    hub.cdn.release()
    client.wait(request := client.send("pull", model=NAME, stream=True))
    assert hub_fixtures.progress(client, request)[0] >= hub_fixtures.STALL and runs(client)


def test_a_remote_inspection_that_fails_deletes_nothing(client, daemon, folder, files):
    config = write_cache(folder / ".cache/huggingface/hub", "Acme/Tiny", files) / "config.json"
    client.call("pull", model=NAME)
    for path in config, daemon.home / "blobs" / digest("config.json", files["config.json"]):
        overwrite(path, 0, b"x")
    damaged, env = blobs(daemon), {"HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    client.refused("bad_checkpoint", "inspect", model=NAME, remote=True, env=env)
    assert blobs(daemon) == damaged


@pytest.mark.parametrize("gguf", [False, True])
def test_a_model_that_has_only_a_tag_gets_the_command_that_repairs_it(client, daemon, hub, moe, files, gguf):
    weights = (MODELS.parent / "gguf/llama.gguf").read_bytes() if gguf else files[WEIGHTS]
    if gguf:
        hub.publish({"Q8_0/m-Q8_0.gguf": weights, "m-Q4_K_M.gguf": weights + b"\0"})
    name = NAME + ":Q8_0" * gguf
    client.call("pull", model=name)
    client.call("tag", model=name, name="mine")
    client.call("remove", model=name)
    overwrite(daemon.home / "blobs" / sha256(weights), 0, b"x")
    [advised] = re.findall("`moe pull (.*?)`", client.refused("bad_checkpoint", "load", model="mine"))
    assert advised in client.refused("invalid_request", "pull", model="mine")
    assert advised in moe.start("doctor").communicate()[0].decode()
    client.call("pull", model=advised)
    assert runs(client, "mine")


def test_a_changed_blob_is_not_called_sound(client, daemon, moe, files):
    client.call("pull", model=NAME)
    blob = daemon.home / "blobs" / sha256(files[WEIGHTS])
    blob.touch()
    assert problems(moe) == {"models": f"{WEIGHTS} of {NAME} has changed since it was verified"}
    assert problems(moe, "--verify") == problems(moe) == {}


def test_an_offline_pull_does_not_call_a_damaged_model_unchanged(client, daemon, files):
    client.call("pull", model=NAME)
    damage(daemon.home / "blobs" / sha256(files[WEIGHTS]))
    assert f"{WEIGHTS} is damaged" in client.refused("network", "pull", model=NAME, env={"HF_HUB_OFFLINE": "1"})


def test_syncing_goes_on_after_a_failure_that_lost_nothing(start):
    daemon = start()
    client, generation = daemon.connect(), daemon.home / "manifests/generation"
    client.call("tag", model=MODELS / "qwen2", name="first")
    eventually(lambda: generation.is_file() and generation.read_text().startswith(f"{1:019}"))
    generation.unlink()
    generation.mkdir()
    client.call("tag", model="first", name="second")
    eventually(lambda: "may not outlast a power cut" in daemon.log.read_text())
    generation.rmdir()
    names = (f"name{i}" for i in range(10_000))
    eventually(lambda: client.call("tag", model="first", name=next(names)) and generation.is_file())
