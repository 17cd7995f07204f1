"""The socket, the life of the process, and clients that misbehave."""

import re
import socket
import stat
import subprocess
import sys

import msgpack
import pytest
from harness import BUILD, FOREVER, MODELS, ROOT, eventually, moed
from scripted import scripted_model

LLAMA = MODELS / "llama"


@pytest.fixture
def endless(folder):
    model = scripted_model(folder / "endless", ["on"], loop=True, context=FOREVER)
    return {"model": model, "prompt": [1], "stream": True}


def wait_until_idle(client):
    eventually(lambda: not any(row["active_requests"] for row in client.call("ps")))


def test_only_the_owner_has_access(daemon):
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (daemon.path, daemon.home)] == [0, 0]


def test_one_daemon_to_a_home_and_to_a_socket(client, folder):
    for flags in (["--socket", folder / "other.sock"], ["--home", folder / "other"]):
        second = moed(folder, *flags)
        assert second.returncode == 1 and "another moed" in second.stderr
    assert client.call("info")["protocol"] == 1 and (folder / "moed.sock").exists()


def test_a_dead_daemons_socket_is_replaced_but_no_other_file(start, folder):
    start().kill()
    start().stop()
    (folder / "moed.sock").write_text("precious")
    assert "not a socket" in moed(folder).stderr
    assert (folder / "moed.sock").read_text() == "precious"


def test_a_home_that_cannot_be_written_is_named(folder):
    (folder / "locked/lock").mkdir(parents=True)  # which stops root too, as no mode would
    (folder / "file").write_text("precious")
    for home in folder / "locked", folder / "file", folder / "file/home":
        run = moed(folder, "--home", home)
        assert run.returncode == 1 and str(folder / home.relative_to(folder).parts[0]) in run.stderr
    assert (folder / "file").read_text() == "precious"


@pytest.mark.parametrize(
    ("flags", "status", "named"),
    [
        (["--treads", "2"], 2, "--treads"),
        (["--threads", "0"], 2, "--threads"),
        (["--ram-budget", "lots"], 2, "lots"),
        (["run"], 2, "moe"),
        (["--cpu-kernels", "mmx"], 2, "portable"),
        (["--device", "cuda"], 1, "--device cuda cannot be used"),
        (["--socket", "x" * 200], 1, "MOE_SOCKET"),
    ],
)
def test_wrong_flags_are_named(folder, flags, status, named):
    run = moed(folder, *flags)
    assert run.returncode == status and named in run.stderr


def test_wrong_requests_are_named(client):
    client.refused("unknown_method", "dance")
    client.refused("not_found", "complete", model="hf.co/no/such-model", prompt="a")
    wrong = {"temprature": 0, "temperature": float("inf"), "top_p": 7, "max_tokens": 1.5, "stop": [""], "seed": "x"}
    wrong |= {"logit_bias": {"301": 1}, "priority": "now", "stream": 1, "context_size": 5000, "top_logprobs": 65}
    for name, value in [
        *wrong.items(),
        ("prompt", [301]),
        ("prompt", [-1]),
        ("prompt", ""),
        ("prompt", 5),
        ("model", "a\0"),
    ]:
        assert name in client.refused(
            "invalid_request", "complete", **({"model": LLAMA, "prompt": "a"} | {name: value})
        )
    assert "model" in client.refused("invalid_request", "complete", prompt="a")
    assert "suffix" in client.refused("unsupported", "complete", model=LLAMA, prompt="a", suffix="b")
    assert "keys" in client.refused("invalid_request", "complete", model=LLAMA, prompt="a", logit_bias={1: 1})


def test_framing_is_free(client):
    ignored = msgpack.packb([2, b"nvim_set_client_info", []]) + msgpack.packb([1, 0, "stray", None])
    for byte in ignored + msgpack.packb([0, 2**32 - 1, b"ps", [[]]]):
        client.socket.sendall(bytes([byte]))
    assert client.wait(2**32 - 1) == []
    client.socket.sendall(msgpack.packb([0, 7, "ps", {}]) + msgpack.packb([0, 8, "ps", []]))
    client.wait_for_error("invalid_request", 7)
    assert client.wait(8) == []


def test_an_oversized_message_gets_its_answer(daemon, client):
    assert "64 MiB" in client.refused("invalid_request", "tokenize", model=LLAMA, text="x" * (65 << 20))
    assert daemon.connect().call("ps") == []


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.1\r\n\r\n", b"\x91" * 99, b"\x90", b"\x94\x00\xff\xa0\x90"])
def test_junk_is_answered_and_harms_nobody(daemon, client, junk):
    vandal = daemon.connect()
    vandal.socket.sendall(junk)
    vandal.wait_for_error("invalid_request", 0)
    assert vandal.socket.recv(1) == b""
    assert client.call("ps") == []


def test_cancel_answers_once(client, endless):
    request = client.send("complete", **endless)
    client.wait_for_delta(request)
    client.socket.sendall(msgpack.packb([2, "cancel", [{"id": request}]]) * 2)
    client.wait_for_error("cancelled", request)
    wait_until_idle(client)
    assert client.call("cancel", id=request) is None


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_leaving_stops_a_prefill_and_the_queue(daemon, client, endless, half, stream):
    leaver = daemon.connect()
    request = leaver.send("complete", **endless | {"prompt": [1] * 1_000_000, "stream": stream}, progress=True)
    while not any(delta["progress"]["stage"] == "prefill" for delta in leaver.deltas[request]):
        leaver.receive()
    for _ in range(30):
        leaver.send("complete", **endless)
    eventually(lambda: client.call("ps")[0]["active_requests"] == 31)
    if half:
        leaver.socket.shutdown(socket.SHUT_WR)
        leaver.wait_for_error("cancelled", request)
    else:
        leaver.socket.close()
    wait_until_idle(client)


def test_an_interactive_prompt_goes_before_a_long_one(client, endless):
    long = client.send("complete", **endless | {"prompt": [1] * 1_000_000}, progress=True)
    client.wait_for_delta(long)
    assert (
        client.call("complete", **endless | {"prompt": [2] * 9}, priority="interactive", max_tokens=1)["text"] == "on"
    )
    assert long not in client.responses


def test_a_client_that_does_not_read_stalls_nobody(daemon, client, folder):
    model = scripted_model(folder / "model", ["x" * 500])
    [token] = client.call("complete", model=model, prompt=[1], max_tokens=1)["tokens"]
    deaf = daemon.connect()
    megabyte = msgpack.packb([0, 1, "detokenize", [{"model": model, "tokens": [token] * 2000}]])
    deaf.socket.sendall(megabyte * 60)

    def is_dropped():
        try:
            deaf.socket.sendall(megabyte)
        except OSError:
            return True

    eventually(is_dropped)
    assert "unread" in daemon.log.read_text()
    assert client.call("detokenize", model=model, tokens=[token]) == {"text": "x" * 500}


def test_unloading_tells_the_client(client, endless):
    request = client.send("complete", **endless)
    client.wait_for_delta(request)
    assert client.call("unload", model=endless["model"]) == {"unloaded": [endless["model"]]}
    assert "unloaded" in client.wait_for_error("interrupted", request)
    assert client.call("ps") == []


@pytest.mark.parametrize("by_signal", [False, True])
def test_shutdown_tells_the_client_and_cleans_up(daemon, client, endless, by_signal):
    request = client.send("complete", **endless | {"stream": False})
    eventually(lambda: [row for row in client.call("ps") if row["state"] == "ready"])
    if by_signal:
        daemon.process.terminate()
    else:
        daemon.connect().call("shutdown")
    client.wait_for_error("interrupted", request)
    assert daemon.process.wait(60) == 0 and not daemon.path.exists()


def test_the_manuals_example_runs(daemon, folder):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    command = [sys.executable, "-c", code, scripted_model(folder / "model", ["Hi", " there"])]
    assert subprocess.check_output(command, env=daemon.env | {"PATH": str(BUILD)}, text=True) == "Hi there"
