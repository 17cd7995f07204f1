"""Models as OCI artifacts, and two registries on loopback for them: a mock, and Debian's docker-registry."""

import base64
import json
import re
import ssl
import subprocess
import time
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlsplit

from gguf_files import first_file
from harness import eventually
from mock_hub import Handler, Reply, Server, ranged, redirect, sha256

DOCKER, MODELPACK, OLLAMA = "application/vnd.docker.ai.", "application/vnd.cncf.model.", "application/vnd.ollama.image."
MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"

USER, PASSWORD = "ann", "open:sesame"
HTPASSWD = "ann:$2b$04$vR2tOt.9PR5fpZ.FKVFoZ.Jn9k/qefL0RCXwkgdtly5UbXBdhHF9a"  # bcrypt, of PASSWORD
AUTH = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
IDENTITY = "refresh+me/now"


def digest_of(data):
    return "sha256:" + sha256(data)


def tiny_gguf(padding=0):
    return first_file("llama").read_bytes() + bytes(padding)


class Artifact:
    """Each layer is (media type, bytes), or that and a file's name."""

    def __init__(self, config_type, *layers, config=None, media_type=MANIFEST):
        self.blobs, self.media_type = {}, media_type
        self.document = {
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": self.describe(config_type, json.dumps(config or {}).encode()),
            "layers": [self.describe(*layer) for layer in layers],
        }

    def describe(self, media_type, data, name=None):
        self.blobs[digest_of(data)] = data
        notes = {"annotations": {"org.cncf.model.filepath": name}} if name else {}
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)} | notes

    @property
    def text(self):
        return json.dumps(self.document).encode()


def docker_model(*layers, weights=None, **config):
    own = (DOCKER + "gguf.v3", weights or tiny_gguf()), (DOCKER + "license", b"a licence")
    return Artifact(DOCKER + "model.config.v0.1+json", *own, *layers, config={"config": {"format": "gguf"} | config})


def modelpack(files):
    def kind(name):
        return "weight.v1.raw" if name.endswith((".gguf", ".safetensors")) else "weight.config.v1.raw"

    made = Artifact(MODELPACK + "config.v1+json", *((MODELPACK + kind(name), files[name], name) for name in files))
    made.document["artifactType"] = MODELPACK + "manifest.v1+json"
    return made


def ollama_model(weights=None, **texts):
    layers = [(OLLAMA + "model", weights or tiny_gguf())] + [(OLLAMA + kind, texts[kind].encode()) for kind in texts]
    return Artifact("application/vnd.docker.container.image.v1+json", *layers, media_type=DOCKER_MANIFEST)


def index_of(*entries):
    """Each entry is an artifact, and more members for its descriptor."""
    made = Artifact(INDEX, media_type=INDEX)
    manifests = [made.describe(each.media_type, each.text) | more for each, more in entries]
    made.document = {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}
    return made


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def write_docker(root, artifact, *tags):
    for data in artifact.blobs.values():
        write(root / "blobs/sha256" / sha256(data), data)
    index = root / "models.json"
    before = json.loads(index.read_text())["models"] if index.exists() else []
    write(index, {"models": [*before, {"id": digest_of(artifact.text), "tags": tags, "files": list(artifact.blobs)}]})
    return write(root / "manifests/sha256" / sha256(artifact.text), artifact.text)


def write_files(root, files, prefix=""):
    for name, data in files.items():
        write(root / (prefix + name), data)


def write_docker_config(folder, **config):
    (folder / ".docker").mkdir(exist_ok=True)
    (folder / ".docker/config.json").write_text(json.dumps(config))


class PostHandler(Handler):
    def do_POST(self):
        """The form is seen as the request's query."""
        self.path += "?" + self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.do_GET()


class Registry(Server):
    """It redirects for blobs. `guard` is None, "basic", "public" (a token for anybody) or "private"."""

    def __init__(self, tls=None):
        super().__init__(self.route, tls)
        self.host, self.guard = f"127.0.0.1:{self.server_port}", None
        self.manifests, self.blobs, self.tokens, self.granted = {}, {}, set(), 0
        self.cdn = Server(lambda request: ranged(request, self.blobs[request.path[1:]]), tls)
        self.token_service = Server(self.grant, tls)
        self.token_service.RequestHandlerClass = PostHandler
        self.realm = self.token_service.url + "/token"
        self.login = {"serveraddress": self.host, "auth": AUTH}

    def publish(self, repo, artifact, tag="latest"):
        self.manifests[repo, tag] = self.manifests[repo, digest_of(artifact.text)] = artifact
        self.blobs |= artifact.blobs

    def grant(self, request):
        known = request.token == "Basic " + AUTH
        if request.method == "POST":
            known = request.query.get("grant_type") == "refresh_token" and request.query["refresh_token"] == IDENTITY
        if (request.token or request.method == "POST") and not known:
            return Reply(401)
        self.granted += 1
        token = f"{request.query['scope']}#{self.granted}"
        if known or self.guard == "public":
            self.tokens.add(token)
        return Reply(200, json.dumps({"access_token" if request.method == "POST" else "token": token}).encode())

    def route(self, request):
        match = re.fullmatch(r"/v2/(.+)/(manifests|blobs)/(.+)", request.path)
        if not match:
            return Reply(200, b"{}")
        repo, kind, reference = match.groups()
        scope = f"repository:{repo}:pull"
        if self.guard == "basic" and request.token != "Basic " + AUTH:
            return Reply(401, headers={"WWW-Authenticate": 'Basic realm="mock"'})
        if self.guard in ("public", "private") and not (request.token in self.tokens and scope in request.token):
            return Reply(
                401, headers={"WWW-Authenticate": f'Bearer realm="{self.realm}",service="a b",scope="{scope}"'}
            )
        if kind == "blobs":
            return redirect(307, f"{self.cdn.url}/{reference}") if reference in self.blobs else Reply(404)
        artifact = self.manifests.get((repo, reference))
        return (
            Reply(200, artifact.text) if artifact and artifact.media_type in request.headers["Accept"] else Reply(404)
        )

    def __exit__(self, *_):
        self.cdn.__exit__()
        self.token_service.__exit__()
        super().__exit__()


def unpadded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")


class TokenService(Server):
    """Signs the tokens that docker-registry checks, for USER alone."""

    def __init__(self, folder):
        super().__init__(self.grant)
        self.key, self.certificate = folder / "token.key", folder / "token.pem"
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tokens"]
        subprocess.run([*command, "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True)

    def sign(self, scopes, audience="registry"):
        chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(self.certificate.read_text())).decode()]
        parts = (scope.split(":") for scope in scopes)
        access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in parts]
        claims = {"iss": "tokens", "aud": audience, "exp": int(time.time()) + 3600, "access": access}
        signed = unpadded({"typ": "JWT", "alg": "RS256", "x5c": chain}) + b"." + unpadded(claims)
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key], input=signed)
        return (signed + b"." + unpadded(signature)).decode()

    def grant(self, request):
        if request.token != "Basic " + AUTH:
            return Reply(401)
        scopes = parse_qs(urlsplit(request.target).query)["scope"]
        return Reply(200, json.dumps({"token": self.sign(scopes, request.query["service"])}).encode())


class RealRegistry:
    """`guard` is None, "htpasswd" or "token"."""

    def __init__(self, folder, guard=None):
        self.guard, self.log = guard, folder / "registry.log"
        self.tokens = TokenService(folder) if guard == "token" else None
        storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}
        if guard == "htpasswd":
            (folder / "htpasswd").write_text(HTPASSWD)
            config["auth"] = {guard: {"realm": "test", "path": str(folder / "htpasswd")}}
        if self.tokens:
            trust = {"issuer": "tokens", "rootcertbundle": str(self.tokens.certificate)}
            config["auth"] = {guard: {"realm": self.tokens.url, "service": "registry"} | trust}
        (folder / "registry.yml").write_text(json.dumps(config))
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                ["docker-registry", "serve", folder / "registry.yml"], stdout=log, stderr=log
            )

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r'listening on ([\d.:]+)"', self.log.read_text())

        self.host = eventually(address)[1]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        if self.tokens:
            self.tokens.__exit__()

    def publish(self, repo, artifact, tag="latest"):
        proof = "Bearer " + self.tokens.sign([f"repository:{repo}:pull,push"]) if self.tokens else "Basic " + AUTH

        def send(method, target, body=None, media_type="application/octet-stream"):
            connection = HTTPConnection(self.host)
            connection.request(method, target, body, {"Authorization": proof, "Content-Type": media_type})
            response = connection.getresponse()
            assert response.status in (201, 202), response.read()
            connection.close()
            return response.headers["Location"]

        for digest, data in artifact.blobs.items():
            send("PUT", send("POST", f"/v2/{repo}/blobs/uploads/") + "&digest=" + digest, data)
        send("PUT", f"/v2/{repo}/manifests/{tag}", artifact.text, artifact.media_type)
