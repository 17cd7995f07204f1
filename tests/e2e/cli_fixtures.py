"""What the tests of moe share: running it, in pipes or on a terminal, and a stand-in for its daemon."""

import json
import socketserver
import subprocess
import threading

import msgpack
import pexpect
import pytest
from harness import BUILD, PATIENCE, Client, environment
from scripted import scripted_model

HELLO = "Grüß dich, 世界"
CONTROLS = ["\x1b]0;title\x07", "\x1b[2J", "\x9b31m", "over\rwrite\x7f\x00", "\ttab\r\n", "end"]


class Moe:
    def __init__(self, folder):
        self.folder, self.terminals = folder, []
        self.env = environment(folder)
        self.socket, self.home = folder / "moed.sock", folder / "home"

    def start(self, *arguments, program=BUILD / "moe", **options):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE) | {"stdin": subprocess.DEVNULL}
        return subprocess.Popen([program, *arguments], env=self.env, cwd=self.folder, **pipes | options)

    def __call__(self, *arguments, status=0, piped=None, **options):
        """Its stdout and stderr, as text."""
        with self.start(*arguments, **options | ({} if piped is None else {"stdin": subprocess.PIPE})) as process:
            try:
                out, err = process.communicate(piped, PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, err
        return (out or b"").decode(), err.decode()

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options)[0])

    def error(self, status, *arguments, **options):
        out, err = self(*arguments, status=status, **options)
        assert out == ""
        return err

    def terminal(self, *arguments, program=BUILD / "moe", columns=80):
        options = {"env": self.env, "cwd": self.folder, "dimensions": (24, columns), "timeout": PATIENCE}
        terminal = pexpect.spawn(str(program), list(arguments), encoding="utf-8", **options)
        terminal.delaybeforesend = None
        terminal.ptyproc.delayafterclose = 0
        self.terminals.append(terminal)
        return terminal

    def model(self, name, pieces=("Grüß", " dich,", " 世界"), **options):
        return scripted_model(self.folder / name, pieces, **options)

    def endless_model(self):
        return self.model("endless", ["la\n", "di\n"], loop=True, context=1 << 22)

    def ask_daemon(self, method):
        client = Client(self.socket)
        with client.socket:
            return client.call(method)


def ending(terminal):
    """The exit status of what runs on a terminal. `before` is then the last that it wrote."""
    terminal.expect(pexpect.EOF)
    return terminal.wait()


@pytest.fixture
def moe(folder):
    runner = Moe(folder)
    yield runner
    for terminal in runner.terminals:
        terminal.ptyproc.delayafterclose = 0.1 if terminal.isalive() else 0
        terminal.close(force=True)
    runner.env = environment(folder)
    runner("shutdown")
    log = runner.home / "moed.log"
    assert not log.exists() or "Sanitizer" not in log.read_text()


class Conversation(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        try:
            for kind, *rest in msgpack.Unpacker(self.rfile):
                if kind == 0:
                    self.respond(rest[0], rest[1], *rest[2])
        except ConnectionError:
            pass

    def respond(self, request, method, options=None):
        self.server.requests.append((method, options))
        for delta in self.server.deltas.get(method, []):
            self.request.sendall(msgpack.packb([2, "delta", [request, delta]]))
        result = self.server.results.get(method)
        error = [1, str(result)] if isinstance(result, Exception) else None
        if method not in self.server.withheld:
            self.request.sendall(msgpack.packb([1, request, error, None if error else result]))


class StandIn(socketserver.ThreadingUnixStreamServer):
    """Records each request, and answers with `deltas` and `results` (an Exception is an error) unless `withheld`."""

    daemon_threads = True

    def __init__(self, moe):
        version = moe.json("version")["moe"]
        super().__init__(str(moe.socket), Conversation)
        self.requests, self.withheld = [], set()
        self.deltas = {"chat": [{"content": "Indeed."}], "complete": [{"text": "Indeed."}]}
        self.results = {
            "info": {"protocol": 1, "version": version},
            "inspect": {"capabilities": ["completion", "chat"], "context_length": 100, "vocabulary": 50},
            "chat": {"message": {"role": "assistant", "content": "Indeed."}, "finish_reason": "stop"},
            "complete": {"text": "Indeed.", "finish_reason": "stop"},
        }

    def last(self, method):
        return next((options for name, options in reversed(self.requests) if name == method), None)

    def said(self):
        return [message["content"] for message in self.last("chat")["messages"]]


@pytest.fixture
def stand_in(moe):
    with StandIn(moe) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()
    moe.socket.unlink()


def await_prompt(terminal):
    """What came before it."""
    terminal.expect_exact("\n> ")
    return terminal.before


def chat(moe, model="m", *flags):
    terminal = moe.terminal("run", model, *flags)
    await_prompt(terminal)
    return terminal


def enter(terminal, keys):
    terminal.send(keys + "\r")
    return await_prompt(terminal)


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"
