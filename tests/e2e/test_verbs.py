"""moe's verbs for scripts and for upkeep."""

import json
import os
import signal
import time
from itertools import pairwise

import hub_fixtures
from cli_fixtures import HELLO, ending
from harness import PATIENCE, eventually
from mock_hub import MIB, NAME, Reply, refusal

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
    (last,) = lines(moe("rpc", "load", '{"model": "nobody"}', status=1)[0])
    assert last["error"]["code"] == "not_found" and last["error"]["message"].startswith("no model")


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


def test_a_pull_keeps_to_its_rate_and_can_be_stopped(moe, hub):
    moe.env["HF_ENDPOINT"] = hub.url
    for wrong in ("fast", "5", "2X", "-1M", "nan"):
        assert "500K" in moe.error(2, "pull", NAME, "--limit-rate", wrong)
    with moe.start("pull", NAME, "--limit-rate", "50KB") as process:
        eventually(lambda: hub.cdn.requests)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130

    began = time.monotonic()
    assert moe("pull", NAME, "--limit-rate", "4M")[0].startswith("Pulled")
    assert time.monotonic() - began > 3 * MIB / (4 * MIB)  # a lower bound, which a busy machine cannot break


def test_search_lists_names_that_can_be_pulled(moe, hub, files):
    moe.env["HF_ENDPOINT"] = hub.url
    hub.publish(files, "Acme/Other")
    assert moe("search", "tiny")[0].split()[4:] == [NAME, "text-generation", "1200", "7"]
    assert [len(moe.json("search", *flags)) for flags in ([], ["-n", "1"])] == [2, 1]
    assert moe.json("search", "é &limit=1#") == []
    asked = {"search": "é &limit=1#", "limit": "32", "sort": "downloads", "direction": "-1"}
    assert [each.query for each in hub.requests[-2:]] == [asked | {"filter": kind} for kind in ("safetensors", "gguf")]
    moe.env["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE" in moe.error(1, "search")


def test_search_ranks_safetensors_and_gguf_together(moe, hub):
    moe.env["HF_ENDPOINT"] = hub.url
    downloads = {"safetensors": {"a/both": 5, "a/plain": 3, "a/rare": 1}, "gguf": {"a/gguf": 9, "a/both": 5}}

    def answer(request, *_):
        entries = [{"id": name, "downloads": count} for name, count in downloads[request.query["filter"]].items()]
        return Reply(200, json.dumps(entries).encode())

    hub.tamper = answer
    assert [row["name"] for row in moe.json("search", "-n", "3")] == ["hf.co/a/gguf", "hf.co/a/both", "hf.co/a/plain"]


def test_search_trusts_nothing_in_the_answer(moe, hub):
    moe.env["HF_ENDPOINT"] = hub.url
    entries = [None, 7, {"id": 7}, *({"id": name} for name in ("a/b; echo", "a/$(b)", "a/b@c", "a/b\n", "../b"))]
    entries.append({"id": "a/b", "pipeline_tag": "\x1b[2J\nx", "downloads": "many"})
    hub.tamper = lambda *_: Reply(200, json.dumps(entries).encode())
    assert moe("search")[0].split()[4:] == ["hf.co/a/b", "␛[2J␊x", "0", "0"]
    for reply in (Reply(200, b"{}"), Reply(200, b"<html>"), refusal(404)):
        hub.tamper = lambda *_, reply=reply: reply
        assert "HF_ENDPOINT" in moe.error(1, "search")


def problems(moe):
    """By the name of their check, but for those that depend on the machine's room."""
    with moe.start("doctor", "--json") as process:
        found = {each["check"]: each for each in json.loads(process.communicate()[0]) if not each["ok"]}
    assert process.returncode == bool(found) and all(each["remedy"] for each in found.values())
    return {check: each["detail"] for check, each in found.items() if check not in ("disk", "memory")}


def test_doctor_works_with_and_without_a_daemon(moe):
    assert problems(moe) == {} and not moe.home.exists()
    moe.home.write_text("")
    moe.socket.write_text("")
    found = problems(moe)
    assert "Not a directory" in found["home"] and "not a socket" in found["socket"]
    moe.home.unlink()
    moe.socket.unlink()

    moe("ps")
    assert problems(moe) == {}
    moe.env["MOE_HOME"] = str(moe.folder)
    assert list(problems(moe)) == ["home"]
    moe.env["MOE_SOCKET"] = "x" * 200
    assert list(problems(moe)) == ["socket"]


def test_doctor_reads_the_daemons_troubles(moe, stand_in):
    cpu = {"name": "cpu", "kernels": "reference", "threads": 1, "budget_bytes": 5_000_000, "used_bytes": 0}
    stand_in.results["info"] |= {"version": "0.0.1", "devices": [cpu], "gpu_unused": "the driver is too old"}
    moe.home.mkdir()
    rows = moe("doctor", status=1)[0].splitlines()
    found = {row.split()[1]: row + after for row, after in pairwise(rows) if row.startswith("PROBLEM")}
    assert "0.0.1" in found["version"] and "moe shutdown" in found["version"]
    assert "ram-budget" in found["memory"] and "cpu-kernels" in found["kernels"] and "too old" in found["gpu"]
