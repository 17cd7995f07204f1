"""A daemon of the benchmark's own, and one model on it. Needs only msgpack."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgpack


class Model:
    def __init__(self, connection: socket.socket, folder: Path, pid: int) -> None:
        self.connection, self.folder, self.pid = connection, str(folder.resolve()), pid
        self.unpacker, self.last_id = msgpack.Unpacker(), 0
        self.responses: dict[int, Any] = {}

    def send(self, method: str, **options: Any) -> int:
        self.last_id += 1
        self.connection.sendall(msgpack.packb([0, self.last_id, method, [options]]))
        return self.last_id

    def ask(self, method: str, **options: Any) -> int:
        return self.send(method, model=self.folder, **options)

    def wait(self, request: int) -> Any:
        while request not in self.responses:
            self.unpacker.feed(self.connection.recv(1 << 16) or sys.exit("moed closed the connection"))
            self.responses |= {message[1]: message[2:] for message in self.unpacker if message[0] == 1}
        error, result = self.responses.pop(request)
        return sys.exit(error[1]) if error else result

    def call(self, method: str, **options: Any) -> Any:
        return self.wait(self.ask(method, **options))

    def row(self) -> Any:
        return self.wait(self.send("ps"))[0]

    def counter(self, file: str, name: str) -> int:
        """A number that the system keeps of the daemon."""
        lines = Path(f"/proc/{self.pid}/{file}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


@contextmanager
def served(moed: list[str], folder: Path) -> Iterator[Model]:
    """Of the daemon's log only the warnings are shown, or all of it if the daemon fails."""
    with tempfile.TemporaryDirectory() as home, socket.socket(socket.AF_UNIX) as connection:
        path, log = f"{home}/moed.sock", Path(home, "log")
        with log.open("w") as to, subprocess.Popen([*moed, "--home", home, "--socket", path], stderr=to) as daemon:
            try:
                while connection.connect_ex(path):
                    if daemon.poll() is not None:
                        sys.exit("moed did not start")
                    time.sleep(0.05)
                yield Model(connection, folder, daemon.pid)
            finally:
                daemon.terminate()
                failed = daemon.wait() != 0
                sys.stderr.writelines(line for line in log.read_text().splitlines(True) if failed or "warning:" in line)
