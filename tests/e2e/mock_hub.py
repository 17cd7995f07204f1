"""A Hugging Face Hub on loopback, with its CDN on another port, and ways to make either misbehave."""

import hashlib
import json
import re
import ssl
import struct
import subprocess
import threading
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from harness import MODELS

MIB = 1 << 20
NAME = "hf.co/Acme/Tiny"
WEIGHTS = "model.safetensors"


def model_files(fixture="granitemoe"):
    return {path.name: path.read_bytes() for path in (MODELS / fixture).iterdir()}


def header_size(data):
    return 8 + int.from_bytes(data[:8], "little")


def with_padding(files, size, salt=b""):
    """The same model with a large tensor that it has no use for, so that its weights take several ranges."""
    data = files[WEIGHTS]
    start = header_size(data)
    end = len(data) - start
    padding = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
    text = json.dumps(json.loads(data[8:start]) | {f"padding{end}": padding}).encode()
    text += b" " * (-len(text) % 8)
    return files | {WEIGHTS: struct.pack("<Q", len(text)) + text + data[start:] + hashlib.shake_128(salt).digest(size)}


@cache
def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@cache
def sha256(data):
    return hashlib.sha256(data).hexdigest()


def is_lfs(path):
    return path.endswith((".safetensors", ".bin", ".gguf", ".onnx")) or bool(re.search(r"/[\d.]+$", path))


def digest(path, data):
    return sha256(data) if is_lfs(path) else git_hash(data)


def commit_of(files):
    return hashlib.sha1(repr(sorted((path, git_hash(data)) for path, data in files.items())).encode()).hexdigest()


def write_cache(cache_folder, repo, files, links=True):
    """Lays files out as huggingface_hub does, and returns the snapshot's folder."""
    folder = cache_folder / ("models--" + repo.replace("/", "--"))
    snapshot = folder / "snapshots" / commit_of(files)
    for part in (folder / "blobs", folder / "refs", snapshot):
        part.mkdir(parents=True, exist_ok=True)
    (folder / "refs/main").write_text(snapshot.name)
    for path, data in files.items():
        (snapshot / path).parent.mkdir(exist_ok=True)
        if links:
            (snapshot / path).symlink_to("../" * path.count("/") + f"../../blobs/{digest(path, data)}")
        (snapshot / path).write_bytes(data)
    return snapshot


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # the connection is closed after this much of the body
    stall_at: int | None = None  # or the rest waits for Server.release()


def refusal(status, code=None, message=None):
    headers = {"X-Error-Code": code, "X-Error-Message": message}
    return Reply(status, b"<html>an error page</html>", {name: text for name, text in headers.items() if text})


def redirect(status, location):
    return Reply(status, b"moved", {"Location": location})


class Request:
    def __init__(self, method, target, headers):
        parts = urlsplit(target)
        self.method, self.target, self.headers = method, target, headers
        self.path, self.query = parts.path, {name: values[0] for name, values in parse_qs(parts.query).items()}
        self.token = headers.get("Authorization", "").removeprefix("Bearer ") or None
        bounds = re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", ""))
        self.range = range(int(bounds[1]), int(bounds[2]) + 1) if bounds else None


def ranged(request, data):
    if request.range is None:
        return Reply(200, data)
    first, end = request.range.start, min(request.range.stop, len(data))
    if first >= end:
        return Reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
    return Reply(206, data[first:end], {"Content-Range": f"bytes {first}-{end - 1}/{len(data)}"})


def self_signed(folder):
    """A certificate for loopback, and the TLS of a server that has it."""
    pem = folder / "loopback.pem"
    options = (
        "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", "req", *options.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return pem, tls


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.command, self.path, self.headers)
        reply = self.server.answer(request)
        with self.server.lock:
            reply = self.server.tamper(request, reply) or reply
            self.server.requests.append(request)
        self.send_response(reply.status)
        for name, text in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(reply.body[: reply.cut_at][: reply.stall_at])
        self.close_connection = reply.cut_at is not None
        if reply.stall_at is not None:
            self.server.released.wait()
            self.wfile.write(reply.body[reply.stall_at :])

    do_CONNECT = do_GET

    def handle(self):
        try:
            super().handle()
        except OSError:  # the daemon hangs up on purpose
            pass

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Answers with answer(request). A test may set tamper(request, reply), to change that reply or give another."""

    request_queue_size = 64

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer, self.requests = answer, []
        self.lock, self.released = threading.Lock(), threading.Event()
        self.behave()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def behave(self):
        self.tamper = lambda request, reply: None

    def tamper_times(self, count, change):
        """The next `count` requests get change(request, reply)."""
        remaining = iter(range(count))
        self.tamper = lambda request, reply: change(request, reply) if next(remaining, None) is not None else None

    def stall_from(self, offset):
        """Sends no byte of a file from that offset on, until release()."""

        def stall(request, reply):
            if request.range.stop > offset:
                reply.stall_at = max(0, offset - request.range.start)

        self.tamper = stall

    def release(self):
        self.behave()
        self.released.set()

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()


@dataclass
class Repo:
    id: str
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    guard: str | None = None  # "gated" or "private"


class Hub(Server):
    TOKEN, EXPIRED = "hf_right", "hf_expired"
    EXPIRY = 'User Access Token "laptop" is expired'
    PAGE = 3

    def __init__(self, tls=None):
        super().__init__(self.route, tls)
        self.cdn = Server(self.serve_signed, tls)
        self.peeks = Server(self.serve_signed, tls)  # stands in for the CDN when only a header is asked for
        self.repos, self.blobs = {}, {}
        self.signature = 0  # raise it to make the CDN's addresses lapse
        # Which ranges a signed address serves. "asked": the one that /resolve was asked with, or any if it had none,
        # as the Xet bridge has been seen to do. "exact": only that one, even if it was none. "any": all.
        self.signs_for = "asked"
        self.resolves_left = 3000  # the Hub's documented quota for five minutes, without a token
        self.edit_listing = lambda entries: None

    def __exit__(self, *_):
        self.cdn.__exit__()
        self.peeks.__exit__()
        super().__exit__()

    def publish(self, files, repo="Acme/Tiny", ref="main", guard=None):
        entry = self.repos.setdefault(repo.lower(), Repo(repo))
        commit = commit_of(files)
        entry.refs[ref], entry.commits[commit], entry.guard = commit, files, guard
        self.blobs |= {sha256(data): data for path, data in files.items() if is_lfs(path)}
        return commit

    def fetched(self):
        """The files that have been asked for."""
        found = (re.fullmatch(r"/[^/]+/[^/]+/resolve/\w+/(.+)", request.path) for request in self.requests)
        return {unquote(match[1]) for match in found if match}

    def resolves(self, path):
        """How many times /resolve has been asked for that file, but for its header."""
        asked = sum("/resolve/" in request.path and request.path.endswith(path) for request in self.requests)
        return asked - len(self.peeks.requests)

    def search(self, request):
        found = [repo.id for key, repo in self.repos.items() if request.query.get("search", "").lower() in key]
        entries = [{"id": name, "downloads": 1200, "likes": 7, "pipeline_tag": "text-generation"} for name in found]
        return Reply(200, json.dumps(entries[: int(request.query["limit"])]).encode())

    def route(self, request):
        if request.token == self.EXPIRED:
            return refusal(401, message=self.EXPIRY)
        if request.token not in (None, self.TOKEN):
            return refusal(401, message="Invalid credentials in Authorization header")
        if request.path == "/api/models":
            return self.search(request)
        target = re.sub(r"^/api/resolve-cache/models(/[^/]+/[^/]+)", r"\1/resolve", request.path)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/(\w+)/([^/]+)/?(.*)", target)
        repo, verb, revision, path = self.repos.get(match[1].lower()), match[2], unquote(match[3]), unquote(match[4])
        if not repo or (repo.guard == "private" and not request.token):
            return (
                refusal(404, "RepoNotFound") if request.token else refusal(401, message="Invalid username or password.")
            )
        commit = repo.refs.get(revision, revision) if verb == "revision" else revision  # all else must be pinned
        if commit not in repo.commits:
            return refusal(404, "RevisionNotFound")
        if verb == "revision":
            return Reply(200, json.dumps({"id": repo.id, "sha": commit}).encode())
        barred = repo.guard == "gated" and not request.token
        if verb == "tree":
            return self.list_page(request, repo.commits[commit], barred)
        return refusal(401, "GatedRepo") if barred else self.resolve(request, path, repo.commits[commit])

    def list_page(self, request, files, barred):
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40, "size": 0}]
        for path, data in files.items():
            entries.append({"type": "file", "path": path, "size": len(data), "oid": git_hash(data)})
            if is_lfs(path):
                entries[-1] |= {
                    "oid": "1" * 40,
                    "lfs": {"oid": "*" * 64 if barred else sha256(data), "size": len(data)},
                }
        self.edit_listing(entries)
        start = int(request.query.get("cursor", 0))
        reply = Reply(200, json.dumps(entries[start : start + self.PAGE]).encode())
        if start + self.PAGE < len(entries):
            reply.headers["Link"] = f'<{self.url}{request.path}?recursive=true&cursor={start + self.PAGE}>; rel="next"'
        return reply

    def resolve(self, request, path, files):
        cached = request.path.startswith("/api/resolve-cache/")
        with self.lock:
            self.resolves_left -= not cached
        if self.resolves_left < 0:
            return Reply(429, headers={"RateLimit": '"resolvers";r=0;t=299'})
        if path not in files:
            return refusal(404, "EntryNotFound")
        if is_lfs(path):
            peek = path.endswith(".safetensors") and request.range and request.range.stop <= header_size(files[path])
            cdn = self.peeks if peek else self.cdn
            query = f"signature=secret{self.signature}&range={quote(request.headers.get('Range', 'none'))}"
            return redirect(302, f"{cdn.url}/{sha256(files[path])}?{query}")
        etag = f'"{git_hash(files[path])}"'
        if not cached:
            place = request.path.replace("/resolve/", "/", 1)
            return redirect(307, f"/api/resolve-cache/models{place}?etag={quote(etag)}")
        return ranged(request, files[path]) if request.query.get("etag") == etag else refusal(400)

    def serve_signed(self, request):
        if request.query.get("signature") != f"secret{self.signature}":
            return refusal(403)
        signed = request.query["range"]
        is_open = self.signs_for == "any" or (self.signs_for == "asked" and signed == "none")
        if not is_open and signed != request.headers.get("Range", "none"):
            return Reply(403, b"Auth failed: invalid range")
        return ranged(request, self.blobs[request.path[1:]])
