"""The HTTP server's guards and limits, and its life beside the daemon's."""

import json
import socket

import pytest
from harness import BUILD, FOREVER, MODELS, PATIENCE, eventually, moed, write_conf
from mock_systemd import activator
from scripted import scripted_model
from web import CHAT, HELLO, TEXT, Web, events_of

LLAMA, MB = MODELS / "llama", 1 << 20
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-own"}


def endless(web, folder, piece="on"):
    model = web.name(scripted_model(folder / "endless", [piece], loop=True, context=FOREVER))
    return {"model": model, "prompt": [1], "max_tokens": FOREVER, "stream": True}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_it_is_off_unless_asked_for_and_then_on_loopback(start, folder):
    write_conf(folder, "http = 0")
    daemon = start("--http", "off")
    assert "http" not in daemon.connect().call("info")
    daemon.stop()
    url = start().connect().call("info")["http"]
    assert url.startswith("http://127.0.0.1:")
    second = moed(folder, "--home", folder / "other", "--http", url.removeprefix("http://"))
    assert second.returncode == 1 and f"already listening at {url}" in second.stderr


def test_wrong_settings_stop_it_from_starting(folder):
    for address in "", "65536", "-1", "example.org:80", "::1:80", "[:80", "127.0.0.1", "localhost:":
        run = moed(folder, "--http", address)
        assert run.returncode == 2 and "is not a port" in run.stderr
    for address in "0.0.0.0:0", "[::]:0":
        run = moed(folder, "--http", address)
        assert run.returncode == 1 and "needs a key" in run.stderr
    (folder / "empty").write_text("\n")
    for flags in ["--api-key", "my secret"], ["--api-key-file", folder / "empty"], ["--api-key-file", folder / "none"]:
        run = moed(folder, *flags)
        assert run.returncode == 2 and "api-key" in run.stderr and "secret" not in run.stderr


@pytest.mark.parametrize("line", ["api-key = sesame", "api-key-file = ~/key"])
def test_a_key_guards_all_but_health(serve, folder, line):
    (folder / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    write_conf(folder, line)
    web = serve()
    for wrong in "Bearer sesam", "Bearer sesame!", "Bearer ", "sesame":
        assert web.refused(401, "/v1/models", headers={"Authorization": wrong})["code"] == "invalid_api_key"
    assert web.refused(401, "/metrics") and web.refused(401, CHAT, b" " * 8 * MB) and web.json("/health")
    assert web.json("/v1/models", headers={"Authorization": "bearer sesame"})["data"] == []
    assert "sesame" not in web.daemon.log.read_text()


def test_a_web_page_cannot_drive_it(web):
    body = {"model": web.name(LLAMA), "messages": HELLO}
    for status, headers in [
        (403, {"Host": "rebound.example:12434"}),
        (403, {"Host": "localhost.example"}),
        (403, {"Host": "127.0.0.1.example"}),
        (403, {"Origin": "https://page.example"}),
        (403, {"Origin": "http://localhost:8000"}),
        (403, {"Origin": "null"}),
        (403, {"Sec-Fetch-Site": "cross-site"}),
        (415, {"Content-Type": "text/plain;charset=UTF-8"}),
    ]:
        assert web.refused(status, CHAT, body, headers)
    preflight = web.open(CHAT, None, PREFLIGHT | {"Origin": "https://page.example"}, "OPTIONS")
    assert preflight.status == 403 and "Access-Control-Allow-Origin" not in preflight.headers
    assert web.rpc.call("ps") == []
    for host in "LocalHost:1", "[::1]:12434", "127.0.0.1":
        assert web.json("/health", headers={"Host": host})


def test_the_log_names_the_first_origins_that_are_refused(serve):
    web = serve()
    for i in range(25):
        assert web.refused(403, "/health", headers={"Origin": f"app://{i}"})
    logged = [line for line in web.daemon.log.read_text().splitlines() if "http-origins" in line]
    assert len(logged) == 20 and "Origin app://0:" in logged[0]


def test_the_user_can_allow_hosts_and_pages(serve):
    web = serve("--http-hosts", "desk, *.lan", "--http-origins", "http://localhost:*,app://a", "--api-key", "k")
    assert web.json("/health", headers={"Host": "desk:80"}) and web.json("/health", headers={"Host": "a.lan"})
    assert web.refused(403, "/health", headers={"Host": "desktop"})
    assert web.refused(403, "/health", headers={"Origin": "http://localhost.example"})
    page = {"Origin": "http://localhost:5173", "Sec-Fetch-Site": "cross-site"}
    preflight = web.open(CHAT, None, PREFLIGHT | page, "OPTIONS")
    allowed = [preflight.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Methods", "Headers")]
    assert preflight.status == 204 and allowed == [page["Origin"], "POST", "authorization,x-own"]
    for status, key in (401, {}), (200, {"Authorization": "Bearer k"}):
        response = web.open("/v1/models", headers=page | key)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, page["Origin"])


def test_it_opens_no_path_and_tells_nothing_of_one(web):
    gap = {"input_prefix": "", "input_suffix": "", "prompt": "a", "messages": HELLO}
    for model in str(LLAMA), "/no/such/folder":
        for request in [f"/v1/models/{model}"], *([path, gap | {"model": model}] for path in (CHAT, TEXT, "/infill")):
            assert "a path is not opened" in web.refused(404, *request)["message"]
    assert web.rpc.call("ps") == []


def test_a_body_that_is_wrong_or_too_much_is_refused(web):
    for body, cause in [
        (b"", "JSON"),
        (b'{"a": 1', "JSON"),
        (b"[]", "an object"),
        (b'{"a": "\xe9"}', "UTF-8"),
        (b"{'a\"': 1}", "single quotes"),
        (b'{"a":' + b"[" * 100_000, "60 deep"),
        (b'{"a":[' + b"0," * MB + b"0]}", "1,048,576 values"),
        (b'{"a":[' + b"{}," * 70_000 + b"0]}", "65,536 objects"),
    ]:
        assert cause in web.refused(400, CHAT, body)["message"]
    assert "64 MiB" in web.refused(413, CHAT, b" " * 65 * MB)["message"]
    assert web.refused(413, CHAT, iter([b" " * MB] * 65))  # in chunks, with no length
    assert web.refused(413, CHAT, b"", {"Content-Length": str(1 << 40)})
    assert "256 MiB" in web.refused(413, TEXT, {"model": "m", "prompt": "x" * 3 * MB, "n": 128})["message"]
    text = json.dumps({"model": web.name(LLAMA), "prompt": "it's /* \\\" " + "[" * 99, "max_tokens": 1}).encode()
    connection = web.connect()
    for body in text, b"\xef\xbb\xbf" + text, iter([text[:9], text[9:]]):
        assert web.json(TEXT, body, connection=connection)["usage"]["completion_tokens"] == 1


def test_connections_beyond_the_limit_are_told_so(web):
    for _ in range(512):
        web.connect()
    assert "512" in web.refused(429, "/health")["message"]
    web.close()
    eventually(lambda: web.open("/health").status == 200)


def test_idle_and_dawdling_clients_are_dropped_but_not_those_that_wait(serve, folder):
    web = serve("--http-timeout", "0.5")
    waiting = web.send(TEXT, endless(web, folder) | {"stream": False})
    idle, dawdler = web.connect().sock, web.connect().sock
    dawdler.sendall(b"GET /health HTTP/1.1\r\nX: ")
    with pytest.raises(ConnectionError):
        eventually(lambda: dawdler.sendall(b"x"))
    assert idle.recv(1) == b"" and web.active() == 1
    web.rpc.call("unload", all=True)
    assert waiting.getresponse().status == 503


def test_a_client_that_does_not_read_is_dropped(web, folder):
    web.send(TEXT, endless(web, folder, "x" * 4000) | {"n": 16})
    eventually(lambda: "unread" in web.daemon.log.read_text())
    eventually(lambda: web.active() == 0)


def test_a_shutdown_tells_open_requests(web, folder):
    body = endless(web, folder)
    waiting, events = web.send(TEXT, body | {"stream": False}), events_of(web.open(TEXT, body | {"prompt": [1] * 999}))
    web.send(TEXT, b"{", {"Content-Length": "99"})
    eventually(lambda: web.active() == 2)
    web.daemon.process.terminate()
    *_, last = events
    assert "shutting down" in last["error"]["message"] and waiting.getresponse().status == 503
    assert web.daemon.process.wait(PATIENCE) == 0


def test_systemd_passes_it_a_socket_and_its_clients_keep_the_daemon(start, folder, manager):
    port = free_port()
    under = [*activator(folder), f"--listen=127.0.0.1:{port}", "--fdname=moed.socket:http"]
    web = Web(start("--idle-exit", "0.2", under=under, NOTIFY_SOCKET=manager.path))
    connection = web.connect()
    assert web.port == port and web.json("/health", connection=connection)
    for client in web.daemon.clients:
        client.socket.close()
    manager.wait_for("STATUS=")
    assert "STOPPING=1" not in manager.hear(0.6) and web.json("/health", connection=connection)
    web.close()
    assert web.daemon.process.wait(PATIENCE) == 0


def test_moe_still_finds_it_after_a_logout(serve, moe):
    web = serve()
    web.name(LLAMA)
    del moe.env["MOE_SOCKET"]
    moe.env["XDG_RUNTIME_DIR"] = str(moe.folder / "next")
    web.daemon.path.unlink()
    eventually(lambda: (web.daemon.home / "socket").exists())
    assert [row["names"] for row in moe.json("list")] == [["m"]] and web.json("/health")
    moe("shutdown")
    assert web.daemon.process.wait(PATIENCE) == 0 and not list(web.daemon.home.glob("*sock*"))


def test_it_outlasts_a_lost_context(card):
    web = Web(card.start_daemon("--http", "0", program=BUILD / "emu/moed", **card.variables()))
    body = {"model": web.name(LLAMA), "prompt": [1], "max_tokens": 1}
    web.rpc.call("load", model="m")
    card.fail_soon()
    assert "the GPU failed" in web.refused(503, TEXT, body)["message"]
    assert web.json(TEXT, body)["usage"]["completion_tokens"] == 1
    web.close()
