"""An HTTP client for a daemon of the test's own."""

import http.client
import json
from urllib.parse import urlsplit

from harness import PATIENCE

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]


def strictly(data):
    """Python would also take NaN, and UTF-16."""

    def refuse(word):
        raise ValueError(word)

    return json.loads(data.decode(), parse_constant=refuse)


def events_of(response):
    """The data of each event, as it comes."""
    assert response.status == 200, response.read()
    assert response.headers["Content-Type"].startswith("text/event-stream")
    while line := response.readline():
        assert response.readline() == b"\n" and line.startswith((b":", b"data: "))
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]\n" else strictly(line[6:])


class Web:
    def __init__(self, daemon):
        self.daemon, self.rpc, self.connections = daemon, daemon.connect(), []
        self.port = urlsplit(self.rpc.call("info")["http"]).port

    def name(self, folder, name="m"):
        self.rpc.call("tag", model=folder, name=name)
        return name

    def connect(self):
        self.connections.append(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))
        self.connections[-1].connect()
        return self.connections[-1]

    def send(self, path, body=None, headers=None, method=None, connection=None):
        """The connection, whose response has not been read. A body of bytes is sent as it is."""
        connection = connection or self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        usual = {} if body is None else {"Content-Type": "application/json"}
        connection.request(method or ("GET" if body is None else "POST"), path, data, usual | (headers or {}))
        return connection

    def open(self, *request, **more):
        return self.send(*request, **more).getresponse()

    def json(self, *request, status=200, **more):
        response = self.open(*request, **more)
        data = response.read()
        assert (response.status, response.headers["Content-Type"]) == (status, "application/json"), data
        return strictly(data)

    def refused(self, status, *request, **more):
        [(key, error)] = self.json(*request, status=status, **more).items()
        assert key == "error" and set(error) == {"message", "type", "param", "code"}
        return error

    def stream(self, path, body):
        *chunks, last = events_of(self.open(path, body | {"stream": True}))
        assert last == "[DONE]" and len({chunk["id"] for chunk in chunks}) == 1
        return chunks

    def active(self):
        return sum(row["active_requests"] for row in self.rpc.call("ps"))

    def metrics(self):
        lines = self.open("/metrics").read().decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    def close(self):
        while self.connections:
            self.connections.pop().close()


def choices_of(chunks, index=0):
    return [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]


def joined(chunks, part, index=0):
    return "".join(choice.get("delta", choice).get(part, "") for choice in choices_of(chunks, index))
