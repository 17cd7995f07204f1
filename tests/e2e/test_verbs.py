"""moe's verbs for scripts and for upkeep."""

import json
import os
import signal

import cli_fixtures
import hub_fixtures
from cli_fixtures import HELLO, ending
from harness import PATIENCE, eventually
from mock_hub import NAME

moe, stand_in = cli_fixtures.moe, cli_fixtures.stand_in
files, hub = hub_fixtures.files, hub_fixtures.hub


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_rpc_prints_deltas_and_then_the_result(moe):
    options = {"model": moe.model("m"), "messages": [{"role": "user", "content": "é"}]}
    *deltas, last = lines(moe("rpc", "chat", json.dumps(options))[0])
    assert "".join(line["delta"]["content"] for line in deltas) == last["result"]["message"]["content"] == HELLO

    saved = json.dumps(options | {"stream": False}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (only,) = lines(moe("rpc", "chat", "-", piped=saved.encode("utf-8-sig"))[0])
    assert only["result"]["message"] == last["result"]["message"]
    assert lines(moe("rpc", "list")[0]) == [{"result": []}]
    (refusal,) = lines(moe("rpc", "load", '{"model": "nobody"}', status=1)[0])
    assert refusal["error"]["code"] == "not_found" and refusal["error"]["message"].startswith("no model")


def test_rpc_refuses_what_is_not_one_object(moe):
    for text in ("{model: 1}", '{"a": 1} x', '{"a": 1', "[]", "null", ""):
        assert "JSON" in moe.error(2, "rpc", "info", text)
    assert "needs METHOD" in moe.error(2, "rpc")


def test_rpc_streams_until_its_reader_leaves(moe):
    with moe.start("rpc", "complete", json.dumps({"model": moe.endless_model(), "prompt": "a"})) as process:
        assert json.loads(process.stdout.readline())["delta"]["text"].startswith("la")
        process.stdout.close()
        assert process.wait(PATIENCE) == 0
    eventually(lambda: moe.ask_daemon("ps")[0]["active_requests"] == 0)


def test_run_detached_only_loads(moe):
    model = moe.model("m")
    assert "no prompt" in moe.error(2, "run", "-d", model, "hi")
    assert "moe configure" in moe.error(2, "run", "-d", model, "--temperature", "0")
    assert moe("run", "-d", model, "--pin")[0].startswith("Loaded: ")
    assert [(row["state"], row["pinned"]) for row in moe.json("ps")] == [("ready", True)]


def test_purge_asks_and_then_removes_all_but_folders(moe, hub):
    moe.env["HF_ENDPOINT"] = hub.url
    moe("pull", NAME)
    moe("tag", NAME, "second")
    moe("tag", moe.model("m"), "local")
    moe("load", "second")
    assert "--force" in moe.error(2, "purge")
    for answer, status, left in (("", 1, 2), ("y", 0, 0)):
        terminal = moe.terminal("purge")
        terminal.expect_exact("[y/N]")
        terminal.sendline(answer)
        assert (ending(terminal), len(moe.json("list"))) == (status, left)
    assert (moe.json("ps"), os.listdir(moe.home / "blobs")) == ([], [])
    moe("tag", moe.folder / "m", "local")
    assert moe.json("purge", "-f")["untagged"] == ["local"]


def test_logs_shows_the_file_and_follows_it_to_a_new_one(moe):
    assert "there is no log" in moe.error(1, "logs")
    moe("load", moe.model("m"))
    assert "loaded" in moe("logs")[0]
    moe("shutdown")
    log = moe.home / "moed.log"
    assert moe("logs")[0] == log.read_text()

    log.write_text("one\ntw")
    with moe.start("logs", "-f") as process:
        try:
            assert process.stdout.readline() == b"one\n"
            with log.open("a") as old:
                old.write("o\n")
            log.rename(moe.home / "moed.log.1")
            log.write_text("three\n")
            assert [process.stdout.readline() for _ in range(2)] == [b"two\n", b"three\n"]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130


def test_logs_hands_over_to_journalctl(moe):
    moe.env["PATH"] = str(moe.folder)
    assert "journalctl cannot be run" in moe.error(1, "logs", "--journal")
    (moe.folder / "journalctl").write_text('#!/bin/sh\necho "$@"\n')
    (moe.folder / "journalctl").chmod(0o755)
    assert moe("logs", "--journal", "-f")[0] == "--user --unit=moed --no-pager --follow\n"
