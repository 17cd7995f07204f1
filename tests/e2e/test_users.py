"""What one user of a machine can learn of another's prompts. Only root can connect as somebody else."""

import os
import signal
import socket
import struct
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest
from harness import MODELS, PATIENCE, Client, RpcError, eventually
from mock_hub import Hub
from mock_systemd import activator
from multimodal import COMET, asking, part
from web import TEXT

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second user")
LLAMA, ANN, BOB = MODELS / "llama", 61001, 61002
SECRET = {"prompt": list(range(5, 105)), "max_tokens": 1}
KEY = {"Authorization": "Bearer k"}


@contextmanager
def acting_as(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def connect_as(uid, web, host="127.0.0.1"):
    with acting_as(uid):
        sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.settimeout(PATIENCE)
    sock.connect((host, web.port))
    web.connections.append(HTTPConnection(host, web.port))
    web.connections[-1].sock = sock
    return web.connections[-1]


@pytest.fixture
def members(start, folder):
    """Two clients of a socket that is shared, as the system service's is."""
    daemon = start(under=activator(folder))
    folder.chmod(0o711)
    daemon.path.chmod(0o666)
    for uid in ANN, BOB:
        with acting_as(uid):
            daemon.clients.append(Client(daemon.path))
    return daemon.clients[-2:]


def test_a_member_cannot_open_http_that_would_refuse_them(members):
    assert "api-key-file" in members[0].refused("unsupported", "listen")
    assert "http" not in members[0].call("info")


def test_a_member_is_not_told_the_key(start, folder):
    daemon = start("--api-key", "k", under=activator(folder))
    folder.chmod(0o711)
    daemon.path.chmod(0o666)
    with acting_as(ANN):
        daemon.clients.append(Client(daemon.path))
    assert daemon.clients[-1].call("listen").keys() == {"url", "needs_key"}


@pytest.mark.parametrize(
    ("address", "host"),
    [("0", "127.0.0.1"), ("0", "::ffff:127.0.0.1"), ("127.9.9.9:0", "127.9.9.9"), ("[::1]:0", "::1")],
)
def test_with_no_key_http_serves_only_its_owner(serve, address, host):
    web = serve("--http", address)
    body = SECRET | {"model": web.name(LLAMA)}
    for request in [TEXT, body], ["/v1/models"], ["/metrics"], [TEXT, body, KEY]:
        assert "api-key-file" in web.refused(401, *request, connection=connect_as(ANN, web, host))["message"]
    assert web.rpc.call("ps") == [] and web.json("/health", connection=connect_as(ANN, web, host))
    assert web.json(TEXT, body, connection=connect_as(0, web, host))["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("reset", [False, True])
def test_a_stranger_who_hangs_up_before_it_is_accepted_is_not_taken_for_root(web, reset):
    web.daemon.process.send_signal(signal.SIGSTOP)
    sock = connect_as(ANN, web).sock
    sock.sendall(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    sock.close()
    web.daemon.process.send_signal(signal.SIGCONT)
    assert 'moed_http_responses_total{code="200"}' not in web.metrics()
    assert reset or eventually(lambda: web.metrics().get('moed_http_responses_total{code="401"}')) == 1


def test_holders_of_the_key_have_a_prefix_cache_each(serve):
    web = serve("--api-key", "k")
    body = SECRET | {"model": web.name(LLAMA)}

    def cached(uid):
        usage = web.json(TEXT, body, KEY, connection=connect_as(uid, web))["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    web.rpc.call("complete", **body)
    assert [cached(uid) for uid in (ANN, BOB, ANN, 0, BOB)] == [0, 0, 99, 99, 99]


def test_members_share_no_prompt_that_is_still_being_read(members):
    long = {"model": LLAMA, "prompt": list(range(5, 105)) * 4, "max_tokens": 50, "ignore_eos": True}
    sent = [(member, member.send("complete", **long)) for member in members]
    assert [member.wait(request)["usage"]["cached_tokens"] for member, request in sent] == [0, 0]


def test_members_share_no_encoded_media(members):
    ann, bob = members
    options = {"model": COMET, "messages": asking(part(COMET, "wide.png")), "max_tokens": 1}
    replies = [member.call("chat", **options) for member in (ann, bob, ann)]
    assert [reply["timings"]["encode_ms"] > 0 for reply in replies] == [True, True, False]
    assert [reply["usage"]["cached_tokens"] > 0 for reply in replies] == [False, False, True]


@pytest.mark.parametrize(("method", "options"), [("pull", {"model": "no/such"}), ("search", {})])
def test_a_member_cannot_have_a_file_sent_as_a_token(members, folder, method, options):
    secret = folder / "key"
    secret.write_text("secret")
    secret.chmod(0o600)
    with Hub() as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_TOKEN_PATH": secret}
        with suppress(RpcError):
            members[0].call(method, env=env, **options)
        assert hub.requests and not any(request.token for request in hub.requests)


def test_a_member_cannot_have_other_programs_stores_read(members):
    assert "own user" in members[0].refused("unauthorized", "discover")
    assert "own user" in members[0].refused("unauthorized", "import", model="ollama://tiny")
