"""Pulls from a mock registry: names, formats, settings, logins and bad input."""

import json

import pytest
from gguf_files import GGUF, edited
from harness import MODELS
from hub_fixtures import blobs, leftovers, notices, runs
from mock_hub import MIB, WEIGHTS, Hub, Reply, Server, model_files, redirect, self_signed, sha256
from registries import (
    AUTH,
    DOCKER,
    IDENTITY,
    MODELPACK,
    OLLAMA,
    PASSWORD,
    USER,
    Artifact,
    Registry,
    digest_of,
    docker_model,
    index_of,
    modelpack,
    ollama_model,
    tiny_gguf,
    write_docker_config,
)

TINY = "ai/tiny"
PARTS = {path.name: path.read_bytes() for path in sorted(GGUF.glob("qwen2-*.gguf"))}


@pytest.fixture
def registry():
    with Registry() as server:
        server.publish(TINY, docker_model())
        yield server


@pytest.fixture
def hub():
    with Hub() as server:
        yield server


@pytest.fixture
def daemon(start, registry, hub):
    return start(
        MOE_DOCKER_ENDPOINT=registry.url, MOE_OLLAMA_ENDPOINT=registry.url, HF_ENDPOINT=hub.url, HF_TOKEN=hub.TOKEN
    )


def pull(client, model=TINY, **options):
    """What was announced."""
    client.wait(request := client.send("pull", model=model, stream=True, **options))
    return notices(client, request)


def names(client):
    return sorted(name for row in client.call("list") for name in row["names"])


def settings(client, model):
    return client.call("inspect", model=model).get("settings", {})


def credentials(*servers):
    return {request.token for server in servers for request in server.requests} - {None}


# Names


def test_a_bare_name_in_ai_is_docker_hubs(client, registry, hub):
    registry.publish(TINY, docker_model(weights=tiny_gguf(1)), "1B-Q8_0")
    assert "run `moe pull ai/tiny`" in client.refused("not_found", "inspect", model=TINY)
    assert client.call("pull", model="AI/Tiny:latest")["name"] == TINY and runs(client, TINY)
    assert client.call("pull", model="oci://index.docker.io/ai/tiny")["up_to_date"]
    assert "letter case" in client.refused("not_found", "pull", model=TINY + ":1b-q8_0")
    assert not client.call("pull", model=TINY + ":1B-Q8_0")["up_to_date"]
    assert client.call("pull", model=TINY + ":1b-q8_0")["up_to_date"]
    assert names(client) == [TINY, TINY + ":1B-Q8_0"]
    assert not hub.requests and not credentials(registry, registry.cdn)


def test_a_name_that_is_stored_keeps_its_meaning(client, registry, hub):
    """Earlier releases kept a tag ai/NAME, too, as hf.co/ai/NAME."""
    first = client.call("tag", model=MODELS / "llama", name="hf.co/" + TINY)["id"]
    assert client.call("pull", model="oci://docker.io/" + TINY)["name"] == "oci://docker.io/" + TINY
    assert client.call("inspect", model=TINY)["id"] == first
    client.refused("not_found", "pull", model=TINY)
    assert hub.requests

    client.call("remove", model=TINY)
    second = client.call("pull", model=TINY)["id"]
    client.call("tag", model=MODELS / "llama", name="hf.co/" + TINY)
    assert client.call("inspect", model=TINY)["id"] == second != first
    assert client.call("tag", model=TINY, name="ai/Mine")["name"] == "ai/Mine"


def test_a_digest_pins_a_model_and_repairs_it(client, daemon, registry):
    name, pin = f"oci://{registry.host}/{TINY}", digest_of(docker_model().text)
    pull(client, name)
    client.call("tag", model=name, name="mine")
    (daemon.home / "blobs" / sha256(tiny_gguf())).write_bytes(b"damaged")
    assert f"`moe pull {name}` repairs" in client.refused("bad_checkpoint", "complete", model=name, prompt="a")
    registry.publish(TINY, docker_model(weights=tiny_gguf(1)))
    pull(client, name)
    assert f"`moe pull {name}@{pin}` repairs" in client.refused("bad_checkpoint", "complete", model="mine", prompt="a")
    pull(client, f"{name}@{pin}")
    assert runs(client, "mine") and client.call("inspect", model="mine")["revision"] == pin.removeprefix("sha256:")


def test_names_and_settings_outlast_the_database(start, daemon, client, registry):
    registry.publish("library/tiny", ollama_model(system="Be brief."))
    pull(client)
    pull(client, "ollama://tiny")
    daemon.stop()
    for path in daemon.home.glob("registry.db*"):
        path.unlink()
    client = start().connect()
    assert names(client) == [TINY, "ollama://tiny"] and settings(client, "ollama://tiny") == {"system": "Be brief."}
    assert "runs without a network" in client.refused("network", "pull", model=TINY) and runs(client, TINY)


# Formats


def docker_folder(files):
    layers = ((DOCKER + ("safetensors" if "safet" in name else "model.file"), files[name], name) for name in files)
    return Artifact(DOCKER + "model.config.v0.2+json", *layers)


SPLIT = [f"model-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
FORMATS = {
    "docker-split": (Artifact("a/b", *((DOCKER + "gguf.v3", data) for data in PARTS.values())), SPLIT),
    "docker-folder": (docker_folder(model_files() | {"README.md": b"unused"}), sorted(model_files())),
    "modelpack-gguf": (modelpack({"a/M.gguf": tiny_gguf(), "mmproj-M.gguf": b"unused"}), ["model.gguf"]),
    "modelpack-split": (modelpack(dict(reversed(PARTS.items()))), SPLIT),
    "modelpack-folder": (modelpack(model_files()), sorted(model_files())),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_formats(client, daemon, registry, kind):
    artifact, files = FORMATS[kind]
    registry.publish(TINY, artifact)
    remote = client.call("inspect", model=TINY, remote=True)
    assert [file["name"] for file in remote["files"]] == files and remote["names"] == [TINY] and not blobs(daemon)
    assert ("projector is left out" in pull(client)) == (kind == "modelpack-gguf")
    assert client.call("inspect", model=TINY)["id"] == remote["id"] and runs(client, TINY)
    assert b"unused" not in blobs(daemon).values()


def test_an_index_leads_to_its_model(client, registry):
    image, model = Artifact("a/b", ("a/b", b"x")), docker_model()
    registry.publish(TINY, image, "image")
    attestation = image, {"annotations": {"vnd.docker.reference.type": "attestation-manifest"}}
    marked = model, {"artifactType": MODELPACK + "manifest.v1+json"}
    for entries in [attestation, (model, {})], [(image, {}), marked], [(model, {}), (image, {})]:
        registry.publish(TINY, index_of(*entries))
        assert ("first of the 2" in pull(client)) == (entries[0][0] is model)
        assert "sha256:" + client.call("inspect", model=TINY)["revision"] == digest_of(model.text)


# Settings


def test_ollamas_layers_become_settings(client, registry):
    params = {"stop": ["<a>"], "temperature": 0.25, "num_ctx": 32, "repeat_penalty": 1.5, "num_predict": -1}
    params |= {"top_p": 7, "mirostat": 1, "remote": "http://127.0.0.1:1", "a" + "é" * 30: 1}
    registry.publish("library/tiny", ollama_model(params=json.dumps(params), system="Hi.", template="{{ .X }}"), "1b")
    wanted = {"stop": ["<a>"], "temperature": 0.25, "context_size": 32, "system": "Hi."}
    wanted |= {"repetition_penalty": 1.5, "repetition_window": 64}
    name = "ollama://tiny:1b"
    assert client.call("inspect", model=name, remote=True)["settings"] == wanted
    said = pull(client, "ollama://library/tiny:1b")
    assert "Go template cannot be used" in said and "mirostat, remote" in said and "top_p is left out" in said
    assert settings(client, name) == wanted and runs(client, name)
    client.refused("context_overflow", "complete", model=name, prompt=[5] * 33)

    client.call("configure", model=name, settings={"system": "Mine."})
    registry.publish("library/tiny", ollama_model(system="Theirs."), "1b")
    assert "differ in system" in pull(client, name)
    assert settings(client, name) == wanted | {"system": "Mine."}


@pytest.mark.parametrize(
    "params, wanted",
    [
        ({"num_ctx": 1 << 30, "seed": -1, "num_predict": 9}, {"max_tokens": 9}),
        ({"repeat_penalty": 2, "repeat_last_n": 0}, {}),
        ({"repeat_penalty": 2, "repeat_last_n": -1}, {"repetition_penalty": 2}),
    ],
)
def test_ollamas_special_values(client, registry, params, wanted):
    registry.publish("ann/tiny", ollama_model(params=json.dumps(params)))
    assert "left out" not in pull(client, "ollama://ann/tiny")
    assert settings(client, "ollama://ann/tiny") == wanted


def test_dockers_template_and_context_become_settings(client, registry):
    registry.publish(
        TINY, docker_model((DOCKER + "chat.template.jinja", b"{{ messages[0].content }}"), context_size=32)
    )
    assert "from the publisher: template, context_size" in pull(client)
    assert settings(client, TINY) == {"template": "{{ messages[0].content }}", "context_size": 32}


def test_dockers_other_template_files_are_only_files(client, registry):
    """Docker gives them the media type of a template. The names are as `find .` would write them."""
    files = model_files() | {"chat_template.jinja": b"A", "chat_template.json": b'{"chat_template": "B"}'}
    kinds = {name: "chat.template.jinja" if "template" in name else "model.file" for name in files}
    layers = [(DOCKER + kinds[name], files[name], f"./{name}") for name in files if name != WEIGHTS]
    weights = DOCKER + "safetensors", files[WEIGHTS], WEIGHTS
    registry.publish(TINY, Artifact(DOCKER + "model.config.v0.2+json", weights, *layers))
    pull(client)
    assert settings(client, TINY) == {}
    assert client.call("render", model=TINY, messages=[{"role": "user", "content": "hi"}])["text"] == "A"


# Logins


@pytest.mark.parametrize("guard", ["basic", "private"])
def test_a_login_goes_nowhere_else(client, daemon, registry, folder, guard):
    registry.guard = guard
    write_docker_config(folder, auths={registry.host: {"auth": AUTH}})  # the daemon's own user's, which it never lends
    assert "docker login" in client.refused("unauthorized" if guard == "basic" else "not_found", "pull", model=TINY)
    other = registry.login | {"serveraddress": "127.0.0.1:1"}
    assert "is for 127.0.0.1:1 and not" in client.refused("unauthorized", "pull", model=TINY, login=other)
    assert "Basic " + AUTH not in credentials(registry, registry.token_service)

    with Server(lambda _: Reply(502)) as proxy:
        env = {"MOE_DOCKER_ENDPOINT": registry.url, "http_proxy": proxy.url}
        pull(client, env=env, login={"serveraddress": registry.url, "username": USER, "password": PASSWORD})
        assert not proxy.requests
    assert registry.cdn.requests and not credentials(registry.cdn)
    assert ("Basic " + AUTH in credentials(registry)) == (guard == "basic")
    assert AUTH not in daemon.log.read_text()


def test_a_token_service_on_another_host_must_be_named(client, registry):
    registry.guard, registry.realm = "private", registry.realm.replace("127.0.0.1", "localhost")
    assert "MOE_TOKEN_HOST=localhost" in client.refused("unauthorized", "pull", model=TINY, login=registry.login)
    assert not credentials(registry.token_service)
    pull(client, login=registry.login, env={"MOE_DOCKER_ENDPOINT": registry.url, "MOE_TOKEN_HOST": "localhost"})
    assert registry.token_service.requests[-1].query == {"service": "a b", "scope": "repository:ai/tiny:pull"}


@pytest.mark.parametrize("secret", [{"auth": AUTH}, {"identitytoken": IDENTITY}])
def test_a_token_service_cannot_redirect_a_login(client, registry, secret):
    registry.guard = "public"
    with Server(registry.grant) as elsewhere:
        elsewhere.RequestHandlerClass = registry.token_service.RequestHandlerClass
        registry.token_service.tamper = lambda *_: redirect(307, elsewhere.url + "/?scope=repository:ai/tiny:pull")
        pull(client, login={"serveraddress": registry.host} | secret)
        assert [(each.method, each.token) for each in elsewhere.requests] == [("GET", None)]


@pytest.mark.parametrize("guard", ["basic", "private"])
def test_no_login_goes_over_plain_http(client, registry, guard):
    """The mock is the proxy for a host that does not exist, and answers in its place."""
    registry.guard = guard
    env = {"MOE_DOCKER_ENDPOINT": "http://mirror.invalid", "http_proxy": registry.url, "MOE_TOKEN_HOST": "127.0.0.1"}
    login = {"serveraddress": "mirror.invalid", "auth": AUTH}
    assert "plain HTTP" in client.refused("unauthorized", "pull", model=TINY, env=env, login=login)
    assert "Basic " + AUTH not in credentials(registry, registry.token_service)


def test_tls(client, registry, folder):
    certificate, tls = self_signed(folder)
    with Registry(tls) as secure:
        secure.guard = "private"
        secure.publish(TINY, docker_model())
        options = {"model": f"oci://{secure.host}/{TINY}", "login": secure.login}
        assert "SSL_CERT_FILE" in client.refused("network", "pull", **options)
        pull(client, env={"SSL_CERT_FILE": certificate}, **options)
        secure.realm = registry.realm
        assert "HTTPS" in client.refused("network", "pull", env={"SSL_CERT_FILE": certificate}, **options)
        assert not registry.token_service.requests


def test_a_stale_login_does_not_bar_a_public_model(client, registry):
    registry.guard = "public"
    assert "renew it with `docker login" in pull(client, login=registry.login | {"auth": "YTpi"})


def test_a_token_that_expires_is_renewed(client, daemon, registry):
    weights = tiny_gguf(4 * MIB)
    registry.guard = "private"
    registry.publish(TINY, docker_model(weights=weights))
    registry.tamper = lambda request, reply: registry.tokens.clear() if reply.status in (200, 307) else None
    pull(client, login=registry.login)
    assert registry.granted >= 4 and blobs(daemon) == {sha256(weights): weights}


@pytest.mark.parametrize(
    "login", [{"auth": AUTH}, {"serveraddress": "a", "auth": "a\r\nb: c"}, {"serveraddress": 1}, {"user": "a"}]
)
def test_malformed_logins(client, login):
    assert "login: " in client.refused("invalid_request", "pull", model=TINY, login=login)


def write_helper(moe, name, script):
    path = moe.folder / f"docker-credential-{name}"
    path.write_text(f'#!/bin/sh\necho "$1 $(cat)" >"$HOME/asked"\n{script}\n')
    path.chmod(0o755)
    moe.env["PATH"] += f":{moe.folder}"


def test_moe_asks_credential_helpers(moe, registry, folder):
    registry.guard = "private"
    moe.env["MOE_DOCKER_ENDPOINT"] = registry.url
    write_helper(moe, "pass", f"echo '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'")
    write_helper(moe, "cloud", f"echo '{json.dumps({'Username': '<token>', 'Secret': IDENTITY})}'")
    write_helper(moe, "empty", "echo credentials not found in native keychain; exit 1")
    for config in (
        {"credsStore": "pass", "auths": {registry.host: {}}},
        {"credsStore": "empty", "credHelpers": {registry.host: "cloud"}},
        {"credsStore": "empty", "auths": {f"https://{registry.host}/v1/": {"auth": AUTH}}},
    ):
        write_docker_config(folder, **config)
        assert "without" not in moe("pull", TINY)[1]
        assert (folder / "asked").read_text() == f"get {registry.host}\n"

    write_docker_config(folder, credsStore="absent", auths={"https://index.docker.io/v1/": {"auth": AUTH}})
    registry.token_service.requests.clear()
    assert "docker-credential-absent gave no login" in moe.error(1, "pull", TINY)
    assert not credentials(registry.token_service)  # Docker Hub's login is not its mirror's

    (folder / ".docker/config.json").write_text("{")
    assert "cannot be read" in moe.error(1, "pull", TINY)
    write_docker_config(folder, auths={registry.host: {"auth": AUTH}})
    moe.env["DOCKER_CONFIG"] = str((folder / ".docker").rename(folder / "elsewhere"))
    moe("pull", TINY)


# Bad input


def changed(artifact, change):
    change(artifact.document)
    return artifact


def nested(registry, depth):
    artifact = docker_model()
    for _ in range(depth):
        registry.publish(TINY, artifact, "inner")
        artifact = index_of((artifact, {}))
    return artifact


BAD = {
    "image": (Artifact("a/b", ("application/vnd.oci.image.layer.v1.tar+gzip", b"x")), "unsupported", "is not a model"),
    "schema": (changed(docker_model(), lambda it: it.update(schemaVersion=1)), "unsupported", "schema version 2"),
    "adapter": (docker_model((OLLAMA + "adapter", b"x")), "unsupported", "LoRA"),
    "two": (modelpack({"a.gguf": b"a", "b.gguf": b"b"}), "unsupported", "not the parts of one model"),
    "up": (modelpack({"../../m.gguf": tiny_gguf(1)}), "bad_checkpoint", "unsafe path"),
    "root": (modelpack(model_files() | {"/tmp/a.json": b"{}"}), "bad_checkpoint", "unsafe path"),
    "digest": (
        changed(docker_model(), lambda it: it["layers"][0].update(digest="sha256:" + "../" * 21 + "a")),
        "bad_checkpoint",
        "SHA-256",
    ),
    "layers": (docker_model(*[("a/b", b"x")] * 4095), "unsupported", "over 4096 layers"),
    "manifest": (changed(docker_model(), lambda it: it.update(a="a" * 4 * MIB)), "network", "over 4.19 MB"),
    "index": (index_of(*[(docker_model(), {})] * 257), "unsupported", "over 256 entries"),
    "no-entry": (index_of(), "unsupported", "lists no model"),
    "system": (ollama_model(system="a" * (MIB + 1)), "unsupported", "system layer: it is over the limit"),
    "params": (ollama_model(params="{"), "bad_checkpoint", "params layer: not valid JSON"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_artifact_leaves_the_stored_model(client, daemon, registry, case):
    artifact, code, words = BAD[case]
    before = client.call("pull", model=TINY)["id"], blobs(daemon)
    registry.publish(TINY, artifact)
    assert words in client.refused(code, "pull", model=TINY)
    assert (client.call("inspect", model=TINY)["id"], blobs(daemon)) == before and not leftovers(daemon)


def test_indexes_nest_two_deep(client, registry):
    registry.publish(TINY, nested(registry, 3))
    assert "nested over 2 deep" in client.refused("unsupported", "pull", model=TINY)
    registry.publish(TINY, nested(registry, 2))
    pull(client)


def test_wrong_bytes(client, daemon, registry):
    pin = digest_of(docker_model().text)
    registry.manifests[TINY, pin] = docker_model(context_size=1)
    assert "does not match its digest" in client.refused("bad_checkpoint", "pull", model=f"{TINY}@{pin}")
    for data in tiny_gguf(1), b"Be brief.":
        registry.publish(TINY, ollama_model(tiny_gguf(1), system="Be brief."))
        registry.blobs[digest_of(data)] = data[:-1] + b"!"
        assert "match" in client.refused("bad_checkpoint", "pull", model=TINY)
        assert not names(client) and not blobs(daemon)
    registry.tamper = lambda *_: Reply(200, b"<html>Log in to the hotel's network")
    assert "does not answer as a registry" in client.refused("network", "pull", model=TINY)


def test_what_cannot_run_is_refused_from_its_header(client, registry, folder):
    weights = edited("llama", folder / "m.gguf", {"general.architecture": "bert"}).read_bytes() + bytes(MIB)
    registry.publish(TINY, docker_model(weights=weights))
    assert "bert" in client.refused("unsupported", "pull", model=TINY)
    assert sum(len(request.range or ()) for request in registry.cdn.requests) == MIB // 4
