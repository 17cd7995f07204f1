"""A daemon of the test's own, and a msgpack-RPC client for it."""

import os
import socket
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import msgpack
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MOE_BUILD", ROOT / "build"))
MODELS = ROOT / "tests/fixtures/models"
PATIENCE = 120  # seconds before a test is taken to hang
# What a program runs under if the modes of files are to stop it, even as root.
HEEDING_MODES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else ["env"]


def environment(folder, **extra):
    """Nothing of the user's: their home, tokens, caches, proxies, GPU and bus. Each default host is a closed port."""
    kept = {name: value for name, value in os.environ.items() if name == "PATH" or name.endswith("SAN_OPTIONS")}
    own = {"HOME": folder, "MOE_HOME": folder / "home", "MOE_SOCKET": folder / "moed.sock"}
    own |= {"HF_ENDPOINT": "http://127.0.0.1:1", "LANG": "C.UTF-8", "TERM": "xterm", "CUDA_VISIBLE_DEVICES": ""}
    own |= dict.fromkeys(("MOE_DOCKER_ENDPOINT", "MOE_OLLAMA_ENDPOINT"), "http://127.0.0.1:1")
    own |= {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/bus"}
    own |= {"OLLAMA_MODELS": folder / ".ollama/models"}  # or the store of Ollama's service is read too
    return kept | {name: str(value) for name, value in (own | extra).items()}


def eventually(condition):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class RpcError(Exception):
    def __init__(self, text):
        super().__init__(text)
        self.code = text.partition(":")[0]


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.unpacker = msgpack.Unpacker()  # it refuses a str that is not UTF-8
        self.last_id = 0
        self.responses = {}
        self.deltas = defaultdict(list)

    def send(self, method, **options):
        self.last_id += 1
        self.socket.sendall(msgpack.packb([0, self.last_id, method, [options]], default=str))
        return self.last_id

    def receive(self):
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionError("the daemon closed the connection")
        self.unpacker.feed(data)
        for kind, *rest in self.unpacker:
            request = rest[0] if kind == 1 else rest[1][0]
            assert request not in self.responses, f"a message after the response to {request}"
            if kind == 1:
                self.responses[request] = rest[1:]
            else:
                self.deltas[request].append(rest[1][1])

    def wait(self, request):
        while request not in self.responses:
            self.receive()
        error, result = self.responses[request]
        if error is not None:
            raise RpcError(error[1])
        return result

    def wait_for_delta(self, request):
        while not self.deltas[request]:
            assert request not in self.responses, self.responses[request]
            self.receive()

    def wait_for_error(self, code, request):
        with pytest.raises(RpcError) as caught:
            self.wait(request)
        assert caught.value.code == code, caught.value
        return str(caught.value)

    def call(self, method, **options):
        return self.wait(self.send(method, **options))

    def refused(self, code, method, **options):
        """The text of the error with which this request must be answered."""
        return self.wait_for_error(code, self.send(method, **options))


class Daemon:
    def __init__(self, folder, *flags, program=BUILD / "moed", under=(), **variables):
        self.env = environment(folder, **variables)
        self.home, self.path, self.log = folder / "home", folder / "moed.sock", folder / "moed.log"
        self.clients = []
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*under, program, *flags], env=self.env, stdout=log, stderr=log)
        self.ended = False

    def connect(self):
        def attempt():
            assert self.process.poll() is None, self.log.read_text()
            try:
                return Client(self.path)
            except OSError:
                return None

        self.clients.append(eventually(attempt))
        return self.clients[-1]

    def kill(self):
        self.ended = True
        self.process.kill()
        self.process.wait()

    def stop(self):
        """It must end with status 0, so a sanitizer's report fails the test."""
        for client in self.clients:
            client.socket.close()
        if self.ended:
            return
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0, self.log.read_text()
        finally:
            self.kill()


FOREVER = 1 << 22  # tokens, which at their quadratic cost would outlast any test


def moed(folder, *flags):
    return subprocess.run([BUILD / "moed", *flags], env=environment(folder), capture_output=True, text=True, timeout=60)


def write_conf(folder, data):
    path = folder / ".config/moe/moed.conf"
    path.parent.mkdir(parents=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def used(client):
    [device] = client.call("info")["devices"]
    assert device["used_bytes"] <= device["budget_bytes"]
    return device["used_bytes"]
