"""The daemon on a machine that is short of descriptors, starts it oddly, or has its own networks and certificates."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import MODELS, Client, eventually
from mock_hub import self_signed
from multimodal import COMET, asking
from web import HELLO

UNSHARE = ["unshare", "--map-root-user", "--net"]


def leave_descriptors(pid, count):
    """Returns the limit from before."""
    taken = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = sorted(set(range(max(taken) + count + 2)) - taken)
    return resource.prlimit(
        pid, resource.RLIMIT_NOFILE, (free[count], resource.prlimit(pid, resource.RLIMIT_NOFILE)[1])
    )


def test_out_of_descriptors_clients_wait_and_the_daemon_sleeps(web):
    pid = web.daemon.process.pid
    usual = leave_descriptors(pid, 0)
    over_http, over_rpc = web.send("/health"), Client(web.daemon.path)
    web.daemon.clients.append(over_rpc)
    request = over_rpc.send("ps")
    eventually(lambda: "Too many open files" in web.daemon.log.read_text())
    eventually(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    assert over_http.getresponse().status == 200 and over_rpc.wait(request) == []


def test_with_its_last_descriptor_it_still_knows_its_owner_and_its_memory(web):
    body = {"model": web.name(MODELS / "llama"), "prompt": [1], "max_tokens": 1}
    web.rpc.call("complete", **body)
    usual = leave_descriptors(web.daemon.process.pid, 1)
    assert web.json("/v1/models")["data"] and web.rpc.call("info")["devices"][0]["budget_bytes"] > 0
    resource.prlimit(web.daemon.process.pid, resource.RLIMIT_NOFILE, usual)


def test_it_runs_and_stops_with_no_standard_descriptors(start):
    daemon = start("--http", "0", under=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert daemon.connect().call("ps") == []
    assert [os.readlink(f"/proc/{daemon.process.pid}/fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3
    daemon.stop()


def test_the_client_fails_if_its_answer_has_nowhere_to_go(moe):
    model = moe.model("m")
    moe("ps")
    _, said = moe("run", model, "Hi", status=1, preexec_fn=lambda: os.close(1))
    assert "Bad file descriptor" in said


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_forwarding_trusts_the_certificates_that_the_environment_names(start, folder, other, variable):
    pem, tls = self_signed(folder)
    other.socket = tls.wrap_socket(other.socket, server_side=True)
    wary = start()
    wary.connect().call("configure", model="far", settings={"remote": other.url.replace("http:", "https:")})
    assert "certificate" in wary.connect().refused("network", "chat", model="far", messages=HELLO)
    wary.stop()
    client = start(**{"CURL_CA_BUNDLE": "", variable: pem}).connect()
    assert client.call("chat", model="far", messages=HELLO)["message"]["content"] == "Grüß dich"


@pytest.mark.skipif(subprocess.run([*UNSHARE, "true"]).returncode != 0, reason="it needs a network namespace")
def test_a_link_into_a_network_of_this_machine_is_refused(start):
    """The daemon's namespace has nothing but loopback, so no packet leaves it."""
    script = "ip link set lo up && ip address add 2a00:1:2:3::5/128 dev lo && ip address add 11.1.2.3/24 dev lo"
    client = start(under=[*UNSHARE, "sh", "-c", f'{script} && exec "$@"', "sh"]).connect()

    def refusal(code, host):
        linked = asking({"type": "image_url", "image_url": {"url": f"http://{host}/a.png"}})
        return client.refused(code, "chat", model=COMET, messages=linked)

    for host in "[2a00:1:2:3::5]", "[2a00:1:2:3::9]", "11.1.2.9", "[::ffff:11.1.2.9]":
        assert "not at a public address" in refusal("invalid_request", host)
    for host in "[2a00:1:2:4::9]", "11.1.3.9", "[::ffff:11.1.3.9]":
        assert "cannot fetch" in refusal("network", host)
