"""The real Claude Code, Codex and aider, as `moe launch` starts them.

They run with an empty environment, a scratch home and a dummy key, and only in a network namespace that has nothing
but loopback. clients.mk makes one with `unshare -rn`."""

import fcntl
import json
import socket
import struct
import subprocess
import tempfile
from itertools import pairwise, takewhile
from pathlib import Path

import pytest
from conftest import HOME, MODEL, VENVS
from harness import BUILD, Daemon
from mock_remote import other
from scripted_agent import ANSWER, MIXERS, scripted_agent

__all__ = ["other"]  # a fixture

PROGRAMS = {
    "claude": "claude/lib/*/site-packages/claude_agent_sdk/_bundled/claude",
    "codex": "codex/lib/*/site-packages/codex_cli_bin/bin/codex",
    "aider": "aider/bin/aider",
}
CLOSED = "http://127.0.0.1:1"
# Settings of the user's own, which point elsewhere. They must be outranked, and left as they are.
SETTINGS = {
    ".claude/settings.json": json.dumps({"model": "other", "env": {"ANTHROPIC_BASE_URL": CLOSED}}),
    ".codex/config.toml": f'model = "other"\nopenai_base_url = "{CLOSED}"\n',
    ".env": f"OPENAI_API_BASE={CLOSED}\nOPENAI_BASE_URL={CLOSED}\nOPENAI_API_KEY=dummy\n",
}
CAPITAL = "What is the capital of France? Answer in one sentence, and use no tool."
LEAST_SHARE = 0.95


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("the agents may run only where there is no network; use `make client-check`", 1)
    siocsifflags, iff_up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, siocsifflags, struct.pack("16sH22x", b"lo", iff_up))


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="moe-") as name:
        yield Path(name)


class Launcher:
    """A daemon with a key and no HTTP, and a user with a project."""

    def __init__(self, folder, *flags):
        self.daemon = Daemon(folder, "--api-key", "sesame", *flags)
        self.rpc = self.daemon.connect()
        self.home, self.project = folder / "user", folder / "user/project"
        self.claude_flags = []
        self.project.mkdir(parents=True)
        for name, text in SETTINGS.items():
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text(text)

    def launch(self, agent, model, *words):
        [program] = VENVS.glob(PROGRAMS[agent])
        variables = {"PATH": f"{program.parent}:/usr/bin:/bin", "HOME": self.home, "MOE_SOCKET": self.daemon.path}
        done = subprocess.run(
            [BUILD / "moe", "launch", agent, model, "--", *words],
            env=variables | {"ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy"},
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        assert {name: (self.home / name).read_text() for name in SETTINGS} == SETTINGS
        return done.stdout

    def claude(self, model, prompt):
        """The last answer, and for each request the tokens of its prompt and how many of those were cached."""
        flags = ["--allowedTools=Bash,Read,Edit", "--output-format=stream-json", "--include-partial-messages"]
        output = self.launch("claude", model, *self.claude_flags, *flags, "--verbose", "-p", prompt)
        events = [json.loads(line) for line in output.splitlines()]
        streamed = [event["event"] for event in events if event["type"] == "stream_event"]
        usages = [event["usage"] for event in streamed if event["type"] == "message_delta"]
        [result] = [event for event in events if event["type"] == "result"]
        cached = "cache_read_input_tokens"
        return result["result"], [(usage["input_tokens"] + usage[cached], usage[cached]) for usage in usages]

    def codex(self, model, prompt):
        """As claude(). The namespace and the scratch home stand in for Codex's own sandbox."""
        answer = self.launch("codex", model, "exec", "--skip-git-repo-check", "--sandbox=danger-full-access", prompt)
        record = max(self.home.glob(".codex/sessions/**/*.jsonl"), key=lambda path: path.stat().st_mtime)
        payloads = [json.loads(line)["payload"] for line in record.read_text().splitlines()]
        usages = [each["info"]["last_token_usage"] for each in payloads if each.get("type") == "token_count"]
        return answer.strip(), [(usage["input_tokens"], usage["cached_input_tokens"]) for usage in usages]


@pytest.fixture
def start(folder):
    launchers = []

    def start_launcher(*flags):
        launchers.append(Launcher(folder, *flags))
        return launchers[-1]

    yield start_launcher
    for launcher in launchers:
        launcher.daemon.stop()


def calls_of(agent, path):
    """They run a command, and then edit the file with the agent's own tool for that."""
    command = "echo $((6 * 7)) > ran.txt"
    if agent == "codex":
        patch = f"*** Begin Patch\n*** Update File: {path.name}\n@@\n-Hello\n+Goodbye\n*** End Patch"
        return [("exec_command", {"cmd": command}), ("exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\nEND"})]
    edit = {"file_path": str(path), "old_string": "Hello", "new_string": "Goodbye"}
    return [("Bash", {"command": command}), ("Read", {"file_path": str(path)}), ("Edit", edit)]


def assert_shares_the_system_prompt(launcher, agent, model, first, second, other):
    """The agent's request is forwarded to `other`, which shows how much of it is tools and leading instructions."""
    launcher.rpc.call("configure", model=model, settings={"remote": other.url})
    getattr(launcher, agent)(model, "Hello")
    launcher.rpc.call("configure", model=model, settings={"remote": None})
    [(_, _, body)] = other.asked
    instructions = list(takewhile(lambda message: message["role"] == "system", body["messages"]))
    size = len(launcher.rpc.call("render", model=model, messages=instructions, tools=body["tools"])["tokens"])
    print(f"{agent}: a second conversation had {second[0][1]} tokens cached, and its system prompt has {size}")
    assert instructions and first[0][1] == 0 and second[0][1] >= LEAST_SHARE * size


@pytest.mark.parametrize("mixer", MIXERS)
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_runs_a_tool_and_edits_a_file(start, folder, other, agent, mixer):
    launcher = start()
    greeting = launcher.project / "greeting.txt"
    calls = calls_of(agent, greeting)
    launcher.rpc.call("tag", model=scripted_agent(folder / "model", calls, mixer), name="scripted")
    conversations = []
    for prompt in "Change the greeting.", "Now do it once more.":
        greeting.write_text("Hello\n")
        answer, requests = getattr(launcher, agent)("scripted", prompt)
        print(agent, mixer, requests)
        assert (answer, greeting.read_text()) == (ANSWER, "Goodbye\n")
        assert (launcher.project / "ran.txt").read_text() == "42\n"
        assert len(requests) == len(calls) + 1
        assert all(cached >= LEAST_SHARE * earlier for (earlier, _), (_, cached) in pairwise(requests))
        conversations.append(requests)
    assert_shares_the_system_prompt(launcher, agent, "scripted", *conversations, other)


@pytest.fixture
def granite(start):
    launcher = start("--home", HOME)
    launcher.rpc.call("tag", model=MODEL, name="greedy")
    launcher.rpc.call("configure", model="greedy", settings={"temperature": 0, "context_size": 32768})
    launcher.claude_flags = ["--tools=Bash,Read,Edit,Write"]  # a third of the prompt, as docs/cli.md advises
    yield launcher
    launcher.rpc.call("remove", model="greedy")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_granite_answers_an_agent(granite, other, agent):
    answer, first = getattr(granite, agent)("greedy", CAPITAL)
    print(agent, first, answer)
    assert "Paris" in answer
    answer, second = getattr(granite, agent)("greedy", CAPITAL.replace("France", "Italy"))
    assert "Rome" in answer
    assert_shares_the_system_prompt(granite, agent, "greedy", first, second, other)


def test_granite_answers_aider(granite):
    flags = ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-git", "--no-pretty"]
    assert "Paris" in granite.launch("aider", "greedy", *flags, "--message", "/ask " + CAPITAL)
    assert "28,672 tokens max context" in granite.launch("aider", "greedy", *flags, "--message", "/tokens")
