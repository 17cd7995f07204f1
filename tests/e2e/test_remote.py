"""What is learnt of a model on the Hub from its headers alone."""

import json
import struct

import hub_fixtures
import pytest
from cli_fixtures import ending
from harness import MODELS
from hub_fixtures import blobs, leftovers, notices
from mock_hub import NAME, WEIGHTS, Reply, model_files, write_cache

files, hub, daemon = hub_fixtures.files, hub_fixtures.hub, hub_fixtures.daemon


def assert_foretells(client, **options):
    remote = client.call("inspect", model=NAME, remote=True, **options)
    client.call("pull", model=NAME, **options)
    stored = client.call("inspect", model=NAME)
    assert remote | {"created": stored["created"]} == stored


@pytest.mark.parametrize("family", ["granitemoe", "llama"])
def test_it_reads_headers_alone_and_keeps_nothing(client, daemon, hub, family):
    published = model_files(family)
    hub.publish(published)
    client.call("inspect", model=NAME, remote=True)
    headers = sum(8 + struct.unpack_from("<Q", data)[0] for path, data in published.items() if path.endswith("tensors"))
    assert hub.cdn.requests == [] and sum(len(request.range) for request in hub.peeks.requests) == headers
    assert (client.call("list"), blobs(daemon), leftovers(daemon)) == ([], {}, [])
    assert_foretells(client)


def test_every_format_is_known_by_its_headers(client, hub):
    paths = [path for path in (MODELS.parent / "checkpoints").iterdir() if path.is_dir()]
    assert paths
    for path in paths:
        hub.publish(model_files(path))
        remote, local = client.call("inspect", model=NAME, remote=True), client.call("inspect", model=path)
        for key in ("architecture", "encodings", "active_parameters", "bytes_per_token", "memory_bytes"):
            assert remote[key] == local[key], path
    assert hub.cdn.requests == []


@pytest.mark.parametrize("budget, warned", [("100K", True), ("1G", False)])
def test_a_pull_says_when_the_model_is_over_the_budget(start, hub, budget, warned):
    client = start("--ram-budget", budget, HF_ENDPOINT=hub.url).connect()
    request = client.send("pull", model=NAME, stream=True)
    client.wait(request)
    assert ("will not load" in notices(client, request)) == warned


def test_it_leaves_a_stored_revision_alone(client, daemon, hub):
    client.call("pull", model=NAME)
    before = (client.call("list"), blobs(daemon))
    hub.publish(model_files("llama"))
    assert client.call("inspect", model=NAME, remote=True)["architecture"] == "llama"
    assert (client.call("list"), blobs(daemon)) == before


def test_the_cache_can_answer(client, folder, files):
    write_cache(folder / "cache", "Acme/Tiny", files)
    assert_foretells(client, env={"HF_HUB_CACHE": folder / "cache", "HF_HUB_OFFLINE": "1"})


@pytest.mark.parametrize("fault", ["whole", "short", "cut"])
def test_servers_that_misbehave(client, hub, files, fault):
    changes = {
        "whole": lambda request, reply: Reply(200, files[WEIGHTS]),
        "short": lambda request, reply: setattr(reply, "body", reply.body[:5]),
        "cut": lambda request, reply: setattr(reply, "cut_at", 11),
    }
    hub.peeks.tamper_times(3, changes[fault])
    assert_foretells(client)


def test_an_error_page_is_not_a_header(client, hub):
    hub.peeks.tamper = lambda request, reply: Reply(200, b"<html>Try later</html>")
    assert WEIGHTS in client.refused("network", "inspect", model=NAME, remote=True)


def test_tensors_that_cannot_run_are_refused_before_they_are_fetched(client, daemon, hub, files):
    wider = json.dumps(json.loads(files["config.json"]) | {"intermediate_size": 64}).encode()
    for change, code, words in [
        ({"config.json": wider}, "bad_checkpoint", "config.json calls for"),
        ({WEIGHTS: files[WEIGHTS].replace(b"model.norm", b"model.nurm")}, "bad_checkpoint", "model.norm"),
        ({WEIGHTS: files[WEIGHTS].replace(b'"BF16"', b' "I16"')}, "unsupported", "I16"),
        ({WEIGHTS: files[WEIGHTS][:-1]}, "bad_checkpoint", "its header lists"),
    ]:
        hub.publish(files | change)
        assert words in client.refused(code, "pull", model=NAME)
        assert words in client.refused(code, "inspect", model=NAME, remote=True)
    assert (hub.cdn.requests, blobs(daemon), leftovers(daemon)) == ([], {}, [])


def test_moe_inspect_is_text_on_a_terminal_and_json_in_a_pipe(moe, hub, files):
    hub.publish(files, guard="gated")
    moe("ps")
    moe.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.TOKEN}
    assert json.loads(moe("inspect", "-r", NAME)[0])["architecture"] == "granitemoe"
    terminal = moe.terminal("inspect", NAME, "--remote")
    terminal.expect("Family +granitemoe")
    assert ending(terminal) == 0 and moe.json("list") == []


def test_moe_show_gives_the_figures(moe, stand_in):
    encodings = [
        {"name": "MXFP4", "parameters": 19e9, "bytes": 10.1e9},
        {"name": "BF16", "parameters": 2e9, "bytes": 4e9},
    ]
    row = {"parameters": 21e9, "active_parameters": 3.6e9, "bytes_per_token": 3.7e9, "encodings": encodings}
    row |= {"memory_bytes": 14.2e9, "context_bytes_per_token": 25000, "sequence_bytes": 5.2e6, "context_length": 10**5}
    stand_in.results["inspect"] = row
    text = moe("show", NAME)[0]
    for words in ("21.0 B, of which 3.60 B", "MXFP4: 19.0 B parameters in 10.1 GB", "BF16: 2.00 B", "3.70 GB for each"):
        assert words in text
    assert "14.2 GB to load" in text and "210 MB more for each chat of 8192 tokens" in text
