"""kill -9 in the middle of changes to the store."""

import sqlite3
from contextlib import closing

import hub_fixtures
from hub_fixtures import runs
from mock_hub import NAME

files, hub = hub_fixtures.files, hub_fixtures.hub
SETTINGS = {"top_k": 3, "system": "x" * 20_000}  # of several pages

# Each step, and the names with their settings once it is done.
STEPS = [
    ("pull", {"model": NAME}, {NAME: {}}),
    ("configure", {"model": NAME, "settings": SETTINGS}, {NAME: SETTINGS}),
    ("tag", {"model": NAME, "name": "mine"}, {NAME: SETTINGS, "mine": SETTINGS}),
    ("remove", {"model": NAME}, {"mine": SETTINGS}),
    ("remove", {"model": "mine"}, {}),
]


def state(client):
    names = [name for model in client.call("list") for name in model["names"]]
    return {name: client.call("configure", model=name) for name in names}


def test_a_kill_between_any_two_writes_leaves_the_registry_before_or_after_a_step(start, hub):
    """A killed process leaves the log of the registry cut at some write, so every such cut is tried."""
    daemon = start(HF_ENDPOINT=hub.url)
    client, log = daemon.connect(), daemon.home / "registry.db-wal"
    database = (daemon.home / "registry.db").read_bytes()
    for method, options, expected in STEPS:
        client.call(method, **options)
        assert state(client) == expected
    daemon.kill()
    written = log.read_bytes()
    assert (daemon.home / "registry.db").read_bytes() == database

    seen, frame = [], 24 + int.from_bytes(written[8:12], "big")  # a header and a page, after 32 bytes for the file
    for end in range(32, len(written) + 1, frame):
        (daemon.home / "registry.db").write_bytes(database)
        (daemon.home / "registry.db-shm").unlink(missing_ok=True)
        log.write_bytes(written[: end + frame // 2])
        with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            if db.execute("PRAGMA user_version").fetchone() == (0,):
                assert db.execute("SELECT * FROM sqlite_master").fetchall() == []
                continue
            tables = ("models", "files", "names", "settings")
            counts = tuple(db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables)
        if counts not in seen[-1:]:
            seen.append(counts)
    count = len(hub.fetched())
    assert seen == [(0, 0, 0, 0), *((1, count, *rest) for rest in ((1, 0), (1, 1), (2, 2), (1, 1))), (0, 0, 0, 0)]


def test_a_daemon_killed_during_each_step_starts_again_with_models_that_run(start, hub):
    daemon, before = start(HF_ENDPOINT=hub.url), {}
    for method, options, after in STEPS:
        client = daemon.connect()
        request = client.send(method, stream=True, **options)
        if method == "pull":
            client.wait_for_delta(request)
        else:
            client.call("info")
        daemon.kill()

        daemon = start(HF_ENDPOINT=hub.url)
        client = daemon.connect()
        found = state(client)
        assert found in (before, after) and all(runs(client, name) for name in found)
        if found != after:
            client.call(method, **options)
        assert state(client) == after
        before = after
