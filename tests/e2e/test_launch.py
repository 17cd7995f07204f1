"""`moe launch` and the method `listen`. A script stands in for each agent; tests/clients/ runs the real ones."""

import json
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from tool_calls import THINKS

ODD = 'it\'s $HOME `a` "b"\n'


def names_at(url, key="none"):
    request = Request(url + "/v1/models", headers={"Authorization": f"Bearer {key}"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return [model["id"] for model in json.load(response)["data"]]


@pytest.fixture
def agents(moe):
    """Each prints its arguments, its environment and the signals that it ignores."""
    (moe.folder / "bin").mkdir()
    for name in "claude", "codex", "aider":
        path = moe.folder / "bin" / name
        path.write_text("#!/bin/sh\nprintf '%s\\0' \"$@\" ''; env -0; grep SigIgn /proc/$$/status >&2\n")
        path.chmod(0o755)
    moe.env["PATH"] = f"{moe.folder}/bin:/usr/bin:/bin"
    moe("tag", moe.model("m", template=THINKS, context=65536), "coder")


def seen(output):
    words, variables = output.split("\0\0")
    pairs = (each.split("=", 1) for each in variables.split("\0") if each)
    return words.split("\0"), {name: value for name, value in pairs if name not in ("_", "SHLVL")}


@pytest.mark.usefixtures("agents")
def test_each_agent_is_pointed_at_moed(moe):
    moe("configure", "coder", "--context-size", "40000")
    moe.env |= {"ANTHROPIC_API_KEY": "real", "CLAUDE_CODE_USE_BEDROCK": "1"}
    moe.env |= {"https_proxy": "http://127.0.0.1:1", "no_proxy": "desk"}
    out, err = moe("launch", "claude", "coder", "--", "-p", ODD)
    (words, variables), url = seen(out), moe.ask_daemon("info")["http"]
    assert words[-2:] == ["-p", ODD] and not int(err.split()[1], 16) & 1 << 12  # SIGPIPE is not ignored
    assert names_at(variables["ANTHROPIC_BASE_URL"]) == [variables["ANTHROPIC_MODEL"]] == ["coder"]
    assert (variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"], variables["NO_PROXY"]) == ("40000", "desk,127.0.0.1")
    assert not {"ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK"} & set(variables)

    script = moe("launch", "--print", "claude", "coder", "--", "-p", ODD)[0]
    by_shell = subprocess.run(["sh", "-c", script], env=moe.env, cwd=moe.folder, capture_output=True, text=True)
    assert seen(by_shell.stdout) == (words, variables)

    words = seen(moe("launch", "codex", "coder")[0])[0]
    assert {f'--config=model_providers.moed.base_url="{url}/v1"', "--config=model_context_window=40000"} < set(words)
    flags = dict(word.split("=", 1) for word in seen(moe("launch", "aider", "coder")[0])[0])
    sizes = json.loads(Path(flags["--model-metadata-file"]).read_text())[flags["--model"]]
    assert sizes["max_input_tokens"] + sizes["max_output_tokens"] == 40000 and flags["--openai-api-base"] == url + "/v1"


@pytest.mark.usefixtures("agents")
def test_what_cannot_work_gets_its_remedy(moe):
    moe("tag", moe.model("s", template=THINKS), "short")
    moe("tag", moe.model("p", template="{{ messages[0].content }}", context=65536), "plain")
    moe("configure", "coder", "--context-size", "4096")
    assert "claude, codex or aider" in moe.error(2, "launch", "vim", "coder")
    assert "put -- before it" in moe.error(2, "launch", "claude", "coder", "-p")
    assert "moe tag ./m NAME" in moe.error(1, "launch", "claude", "./m")
    assert "a longer one" in moe.error(1, "launch", "codex", "short")
    assert "moe configure coder --context-size" in moe.error(1, "launch", "codex", "coder")
    moe("configure", "far", "--remote", "http://127.0.0.1:1")
    assert "is not known" in moe.error(1, "launch", "codex", "far")
    assert "cannot call tools" in moe.error(1, "launch", "claude", "plain")
    moe("tag", moe.model("b", template=False, context=65536), "base")
    assert "no chat template" in moe.error(1, "launch", "aider", "base")
    moe.env["PATH"] = str(moe.folder)
    assert "npm install -g @openai/codex" in moe.error(1, "launch", "codex", "plain")
    assert "http" not in moe.ask_daemon("info")
    assert "--model=openai/plain" in moe("launch", "aider", "plain", "--print")[0]


def test_listen_takes_a_free_port_once_and_keeps_the_daemon(start):
    with socket.socket() as usual:
        with suppress(OSError):  # something else has taken it
            usual.bind(("127.0.0.1", 12434))
            usual.listen()
        daemon = start("--idle-exit", "0.2s", "--api-key", "k")
        [client] = daemon.clients
        http = client.call("listen")
    assert http == client.call("listen") == {"url": client.call("info")["http"], "needs_key": True, "key": "k"}
    assert urlsplit(http["url"]).hostname == "127.0.0.1"
    client.socket.close()
    time.sleep(0.7)
    assert names_at(http["url"], "k") == []


def test_listen_gives_the_loopback_address_of_a_server_that_is_on(serve):
    web = serve("--http", "0.0.0.0:0", "--api-key", "k")
    assert web.rpc.call("listen")["url"] == f"http://127.0.0.1:{web.port}"
