"""moed as systemd runs it: with a socket that is passed, a notify socket, a watchdog, and logind on a private bus."""

import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from emulated import devices, row_of
from harness import BUILD, MODELS, PATIENCE, Daemon, eventually, moed, write_conf
from jeepney import DBusAddress, HeaderFields, MessageType, new_method_return, new_signal
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection
from mock_systemd import activator
from scripted import scripted_model

LLAMA = MODELS / "llama"


def test_it_serves_a_passed_socket_reports_its_state_and_leaves_the_socket(start, folder, manager):
    daemon = start(under=activator(folder), NOTIFY_SOCKET=manager.path)
    daemon.connect().call("complete", model=LLAMA, prompt="a secret", max_tokens=1)
    assert manager.wait_for("STATUS=1 model in ").endswith("0 requests") and manager.heard[0] == "READY=1"
    assert (daemon.home / "socket").readlink() == daemon.path
    second = moed(folder, "--home", folder / "other")
    assert second.returncode == 1 and "systemctl" in second.stderr
    daemon.stop()
    assert "STOPPING=1" in manager.hear() and daemon.path.is_socket() and "secret" not in daemon.log.read_text()


def test_it_leaves_when_it_has_neither_client_nor_model(start, folder, manager):
    daemon = start("--idle-exit", "0.2", under=activator(folder), NOTIFY_SOCKET=manager.path)
    daemon.clients[0].call("load", model=LLAMA, keep_alive=1)
    daemon.clients[0].socket.close()
    manager.wait_for("STOPPING=1")
    assert daemon.process.wait(PATIENCE) == 0
    lines = daemon.log.read_text().splitlines()
    assert "unloaded" in lines[-2] and "no client and no model" in lines[-1]


@pytest.mark.parametrize(("http", "leaves"), [("off", True), ("0", False)])
def test_it_stays_for_a_port_that_systemd_does_not_hold(start, folder, http, leaves):
    daemon = start("--http", http, under=activator(folder))
    daemon.connect().call("ps")
    assert ("will stop once it has been idle for 600 s" in daemon.log.read_text()) == leaves


def test_the_client_that_started_it_is_told_why_it_cannot_run(folder):
    write_conf(folder, "threads = many")
    daemon = Daemon(folder, under=activator(folder))
    assert "moed.conf, line 1" in daemon.connect().refused("invalid_request", "info")
    assert daemon.process.wait(PATIENCE) == 2


def test_it_leaves_once_its_socket_and_its_last_client_have_gone(daemon):
    daemon.path.unlink()
    eventually(lambda: "has been removed" in daemon.log.read_text())
    assert daemon.clients[0].call("ps") == []
    daemon.clients[0].socket.close()
    assert daemon.process.wait(PATIENCE) == 0


def test_the_watchdog_is_fed_unless_the_engine_is_stuck(card, folder, manager):
    variables = card.variables() | {"NOTIFY_SOCKET": manager.path, "WATCHDOG_USEC": 2_000_000}
    daemon = card.start_daemon(program=BUILD / "emu/moed", **variables)
    client, model = daemon.connect(), scripted_model(folder / "model", ["on"], loop=True, context=1 << 22)
    client.wait_for_delta(client.send("complete", model=model, prompt=[1], stream=True))
    manager.wait_for("WATCHDOG=1")
    tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    [emulator] = [int(child) for task in tasks for child in task.read_text().split()]
    warnings = daemon.log.read_text().count("no longer fed")
    os.kill(emulator, signal.SIGSTOP)
    try:
        eventually(lambda: manager.hear() and daemon.log.read_text().count("no longer fed") > warnings)
        manager.hear().clear()
        assert daemon.connect().call("ps") and "WATCHDOG=1" not in manager.hear(1)
    finally:
        os.kill(emulator, signal.SIGCONT)
    manager.wait_for("WATCHDOG=1")


def test_a_passed_socket_outlasts_a_lost_context(card, folder, manager):
    variables = card.variables() | {"NOTIFY_SOCKET": manager.path}
    daemon = card.start_daemon(program=BUILD / "emu/moed", under=activator(folder, variables), **variables)
    daemon.connect().call("load", model=LLAMA)
    card.fail_soon()
    daemon.connect().refused("interrupted", "complete", model=LLAMA, prompt=[1])
    assert len(daemon.connect().call("complete", model=LLAMA, prompt=[1], max_tokens=1)["tokens"]) == 1
    assert "STOPPING=1" not in manager.hear()
    daemon.stop()
    assert daemon.path.is_socket()


class Logind:
    """It has the name, hands out delays, and announces suspends."""

    ADDRESS = DBusAddress("/org/freedesktop/login1", interface="org.freedesktop.login1.Manager")

    def __init__(self, address):
        self.bus = open_dbus_connection(address, enable_fds=True)
        self.bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.login1"))

    def grant_delay(self):
        """A pipe, which ends when the daemon lets go."""
        while (call := self.bus.receive(timeout=PATIENCE)).header.message_type != MessageType.method_call:
            pass
        assert call.header.fields[HeaderFields.member] == "Inhibit" and call.body[::3] == ("sleep", "delay")
        ours, theirs = os.pipe()
        self.bus.send(new_method_return(call, "h", (theirs,)))
        os.close(theirs)
        return os.fdopen(ours, "rb")

    def announce(self, sleeping):
        self.bus.send(new_signal(self.ADDRESS, "PrepareForSleep", "b", (sleeping,)))


@pytest.fixture
def logind(folder):
    (folder / "bus.conf").write_text(
        f"<busconfig><listen>unix:path={folder}/bus</listen><policy context='default'>"
        "<allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/></policy></busconfig>"
    )
    command = ["dbus-daemon", f"--config-file={folder}/bus.conf", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bus:
        try:
            made = Logind(bus.stdout.readline().strip())
            with made.bus:
                yield made
        finally:
            bus.terminate()


def test_the_gpu_is_released_before_a_suspend_and_pinned_models_come_back(logind, card, folder):
    client, model = card.start().connect(), scripted_model(folder / "model", ["on"], loop=True, context=1 << 22)
    client.call("load", model=LLAMA, pin=True)
    for round_ in 1, 2:
        with logind.grant_delay() as delay:
            client.wait_for_delta(open_request := client.send("complete", model=model, prompt=[1], stream=True))
            assert not select.select([delay], [], [], 0)[0]
            logind.announce(True)
            assert "suspended" in client.wait_for_error("interrupted", open_request)
            assert delay.read() == b"" and card.events("context", "reset") == ["context", "reset"] * round_
        waiting = client.send("complete", model=model, prompt=[1], max_tokens=2)
        assert devices(client)["cuda:0"]["used_bytes"] == 0 and waiting not in client.responses
        logind.announce(False)
        assert client.wait(waiting)["text"] == "onon"
        eventually(lambda: row_of(client, LLAMA)["state"] == "ready")
        assert row_of(client, LLAMA)["pinned"]


def test_a_gpu_that_appears_later_is_released_before_a_suspend_too(logind, card, folder):
    (absent := folder / "absent").touch()
    client = card.start(ABSENT_FILE=absent).connect()
    absent.unlink()
    client.call("load", model=LLAMA)
    with logind.grant_delay():
        logind.announce(True)
        eventually(lambda: card.events("reset"))
