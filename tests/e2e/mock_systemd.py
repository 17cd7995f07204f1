"""Stand-ins for systemd's socket activation and its notify socket."""

import select
import socket

import pytest
from harness import eventually


def activator(folder, variables=()):
    """What a socket unit does: it listens, and executes the daemon for the first client."""
    kept = {"HOME", "MOE_HOME", "NOTIFY_SOCKET", "DBUS_SYSTEM_BUS_ADDRESS", "TSAN_OPTIONS", *variables}
    return ["systemd-socket-activate", f"--listen={folder}/moed.sock", *(f"--setenv={name}" for name in kept)]


class Manager:
    def __init__(self, path):
        self.path, self.heard = path, []
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))

    def hear(self, seconds=0):
        while select.select([self.socket], [], [], seconds)[0]:
            self.heard += self.socket.recv(4096).decode().splitlines()
            seconds = 0
        return self.heard

    def wait_for(self, start):
        return eventually(lambda: next((line for line in self.hear(0.1) if line.startswith(start)), None))


@pytest.fixture
def manager(folder):
    made = Manager(folder / "notify")
    with made.socket:
        yield made
