"""A stand-in for another server of OpenAI's API."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(**parts):
    return event({"choices": [{"delta": parts}]})


def finish(reason="stop"):
    return (
        event({"choices": [{"finish_reason": reason}]}) + event({"choices": [], "usage": USAGE}) + b"data: [DONE]\n\n"
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        server.asked.append((self.path, self.headers, json.loads(server.bodies[-1])))
        self.send_response(server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        try:
            for piece in server.pieces:
                self.wfile.write(piece)
            if server.lingers:
                self.rfile.read(1)
        except OSError:
            pass
        server.ended.put(True)

    def log_message(self, *_):
        pass


@pytest.fixture
def other():
    """It answers with `status` and `pieces`, and then if it `lingers` waits for the client to hang up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked, server.ended = f"http://127.0.0.1:{server.server_port}/v1", [], queue.Queue()
        server.bodies = []
        server.status, server.pieces, server.lingers = (
            200,
            [delta(content="Grüß"), delta(content=" dich"), finish()],
            False,
        )
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def far(client, other):
    client.call("configure", model="far", settings={"remote": other.url})
    return client
