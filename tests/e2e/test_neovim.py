"""The Neovim plugin, against a real daemon unless a test must see or time the messages themselves."""

import re
import socket
import subprocess

import msgpack
import pytest
from harness import BUILD, PATIENCE, ROOT, RpcError, environment
from headless import PLUGIN, Neovim
from scripted import scripted_model

MARKERS = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
CODE = ["ALPHA", " BÉTA", "\n\tGAMMA"]
ENDLESS = {"loop": True, "context": 1 << 20}


@pytest.fixture
def launch(folder):
    editors = []

    def launch_editor():
        for editor in editors:
            editor.close()
        editors.append(Neovim(folder, environment(folder)))
        return editors[-1]

    yield launch_editor
    try:
        editors[-1].assert_no_error()
    finally:
        editors[-1].close()


@pytest.fixture
def nvim(daemon, launch):
    return launch()


class StandIn:
    """The daemon's end of the plugin's connection."""

    def __init__(self, listener):
        self.listener, self.connection = listener, None

    def receive(self):
        if not self.connection:
            self.connection, self.unpacker = self.listener.accept()[0], msgpack.Unpacker()
            self.connection.settimeout(PATIENCE)
        while not (message := next(self.unpacker, None)):
            self.unpacker.feed(self.connection.recv(1 << 16) or pytest.fail("the plugin hung up"))
        return message

    def request(self):
        _, request, _, [options] = self.receive()
        return request, options

    def delta(self, request, **delta):
        self.connection.sendall(msgpack.packb([2, "delta", [request, delta]]))

    def answer(self, request, content, finish_reason="stop"):
        self.delta(request, content=content)
        result = {"message": {"content": content}, "finish_reason": finish_reason}
        self.connection.sendall(msgpack.packb([1, request, None, result]))

    def hang_up(self):
        if self.connection:
            self.connection.close()
        self.connection = None


@pytest.fixture
def staged(folder, launch):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "stand-in.sock"))
        listener.listen()
        listener.settimeout(PATIENCE)
        nvim, stand_in = launch(), StandIn(listener)
        nvim.setup(socket=str(folder / "stand-in.sock"), chat_model="talker", completion_model="coder")
        yield nvim, stand_in
        stand_in.hang_up()


def busy(client):
    return sum(row["active_requests"] for row in client.call("ps"))


def test_a_suggestion_is_shown_typed_along_and_accepted_in_parts(nvim, folder):
    nvim.setup(completion_model=scripted_model(folder / "coder", CODE, special=MARKERS))
    nvim.type("ié=")
    nvim.until(lambda: nvim.shown() == "ALPHA BÉTA\n        GAMMA")
    assert nvim.text() == "é="
    nvim.type("AL")
    nvim.until(lambda: nvim.shown().startswith("PHA"))
    for key, text in [("<M-w>", "é=ALPHA"), ("<M-j>", "é=ALPHA BÉTA"), ("<M-l>;", "é=ALPHA BÉTA\n\tGAMMA;")]:
        nvim.type(key)
        nvim.until(lambda text=text: nvim.text() == text)
    for key in ["<M-e>", "<Esc>", "<C-c>"]:
        nvim.type("<Esc>A;")
        nvim.until(lambda: nvim.text().endswith(";;") and nvim.shown())
        nvim.type(key)
        nvim.until(lambda: not nvim.shown())
    nvim.type("0i")
    nvim.until(lambda: nvim.shown() == "ALPHA BÉTA")
    assert nvim.said() == []


def test_a_suggestion_ends_at_an_empty_line(nvim, client, folder):
    nvim.setup(completion_model=scripted_model(folder / "coder", [*CODE, "\n\nDELTA"], special=MARKERS))
    nvim.type("i")
    nvim.until(lambda: nvim.shown().endswith("GAMMA") and busy(client) == 0)
    nvim.type("<M-l>")
    nvim.until(lambda: nvim.text() == "".join(CODE))


def test_leaving_insert_mode_frees_the_model(nvim, client, folder):
    model = scripted_model(folder / "coder", ["ALPHA"], special=MARKERS, **ENDLESS)
    nvim.setup(completion_model=model, completion={"max_tokens": 1 << 20})
    nvim.type("i")
    nvim.until(nvim.shown)
    assert busy(client) == 1
    nvim.type("<Esc>")
    nvim.until(lambda: busy(client) == 0 and not nvim.shown())


def test_typing_cancels_and_never_waits(staged):
    nvim, stand_in = staged
    nvim.type("i")
    first, _ = stand_in.request()
    nvim.type("x")
    assert stand_in.receive() == [2, "cancel", [{"id": first}]]
    second, options = stand_in.request()
    assert (options["prompt"], nvim.text()) == ("x", "x")
    stand_in.delta(first, text="stale")
    for byte in msgpack.packb([2, "delta", [second, {"text": "frésh"}]]):
        stand_in.connection.sendall(bytes([byte]))
        nvim.text()  # so that each is read apart
    nvim.until(lambda: nvim.shown() == "frésh")
    nvim.type("f")
    nvim.until(lambda: nvim.shown() == "résh")
    stand_in.delta(second, text="er")
    nvim.until(lambda: nvim.shown() == "résher")


def test_the_rest_of_the_line_is_not_suggested_again(staged):
    nvim, stand_in = staged
    nvim.write("f()")
    nvim.type("$i")
    request, _ = stand_in.request()
    for text, shown in [("g(1)", "g(1)"), (", 2)", "g(1), 2")]:
        stand_in.delta(request, text=text)
        nvim.until(lambda shown=shown: nvim.shown() == shown)


def test_the_prompt_keeps_its_start_and_has_other_files(staged, folder):
    nvim, stand_in = staged
    (folder / "other.txt").write_bytes(b"\xef\xbb\xbfcaf\xc3\xa9\r\nau lait")
    (folder / "secret.txt").write_text("hidden\n")
    (folder / "long.txt").write_text("".join(f"{number}\n" for number in range(400)))
    for line in ["edit other.txt", "edit secret.txt", "let b:moe_suggest = 0", "edit long.txt", "301"]:
        nvim.command(line)
    nvim.type("a")
    _, options = stand_in.request()
    assert options["prompt"] == "".join(f"{number}\n" for number in range(128, 300)) + "3"
    assert options["suffix"] == "00\n" + "".join(f"{number}\n" for number in range(301, 333))
    assert options["filename"] == "long.txt"
    assert options["context"] == [{"filename": "other.txt", "text": "café\nau lait"}]
    nvim.type("<CR>")
    stand_in.receive()
    assert stand_in.request()[1] == options | {"prompt": options["prompt"] + "\n"}


def test_a_refusal_is_told_once(nvim, client, folder):
    nvim.setup(completion_model=scripted_model(folder / "plain", CODE), delay_ms=0)
    nvim.lua(
        """local rpc = require("moe.rpc")
        local request = rpc.request
        rpc.request = function(method, options, on_done, on_delta)
          return request(method, options, function(...) on_done(...); vim.g.answered = options.prompt end, on_delta)
        end"""
    )
    for keys, prompt in [("ia", "a"), ("b", "ab")]:
        nvim.type(keys)
        nvim.until(lambda prompt=prompt: nvim.lua("return vim.g.answered") == prompt)
    [message] = nvim.said()
    assert "no fill-in-the-middle markers" in message


def test_the_chat_streams_and_stops(nvim, client, folder):
    model = scripted_model(folder / "talker", ["Héllo", "\nthere"])
    nvim.setup(chat_model=model)
    nvim.command("Moe chat Hi | %s")
    nvim.until(lambda: nvim.text() == f"## You\n\nHi | %s\n\n## {model}\n\nHéllo\nthere\n\n## You\n\n")
    nvim.setup(chat_model=scripted_model(folder / "endless", ["MORE\n"], **ENDLESS))
    nvim.type("iGo on<Esc><CR>")
    nvim.until(lambda: "MORE\nMORE" in nvim.text())
    nvim.command("Moe stop")
    nvim.until(lambda: busy(client) == 0)
    assert nvim.text().endswith("MORE\n\n\n## You\n\n")
    nvim.command("Moe chat Again")
    nvim.until(lambda: busy(client) == 1)
    nvim.command("bdelete")
    nvim.until(lambda: busy(client) == 0)
    nvim.command("Moe chat")
    assert (nvim.text(), nvim.said()) == ("## You\n\n", [])


def test_the_chat_keeps_its_turns_and_outlives_a_connection(staged):
    nvim, stand_in = staged
    nvim.write("skipped", "```")
    nvim.command("2Moe chat Why?")
    request, options = stand_in.request()
    asked = {"role": "user", "content": "````\n```\n````\n\nWhy?"}
    assert options["messages"] == [asked]
    stand_in.delta(request, reasoning_content="Hmm.")
    stand_in.answer(request, "## You\nasked")
    nvim.until(lambda: nvim.text().endswith("Hmm.\n\n## You\nasked\n\n## You\n\n"))
    nvim.command("Moe chat So?")
    stand_in.request()
    stand_in.hang_up()
    nvim.until(lambda: nvim.said() == ["moe: the connection to moed was lost"])
    assert nvim.text().endswith("## You\n\nSo?")
    nvim.type("<CR>")
    answered = {"role": "assistant", "content": "## You\nasked"}
    assert stand_in.request()[1]["messages"] == [asked, answered, {"role": "user", "content": "So?"}]


def test_a_selection_is_rewritten_in_one_change(nvim, folder):
    nvim.setup(chat_model=scripted_model(folder / "talker", ["Sure:\n```c\n", "  NEW\n\nLINES", "\n```\nDone."]))
    nvim.write("one", "two", "three", "four")
    nvim.type("jVj:Moe rewrite shout<CR>")
    nvim.until(lambda: nvim.text() == "one\n  NEW\n\nLINES\nfour")
    assert not nvim.shown("rewrite")
    nvim.command("undo")
    assert nvim.text() == "one\ntwo\nthree\nfour"


@pytest.mark.parametrize(
    ("meanwhile", "finish_reason", "text", "complaint"),
    [
        ("normal! ggOzero", "stop", "zero\none\nNEW\nthree", None),
        ("normal! 2GA!", "stop", "one\ntwo!\nthree", "changed meanwhile"),
        ("2,3delete", "stop", "one", "changed meanwhile"),
        ("", "length", "one\ntwo\nthree", "cut short"),
    ],
)
def test_a_rewrite_loses_nothing(staged, meanwhile, finish_reason, text, complaint):
    nvim, stand_in = staged
    nvim.setup(suggest=False)
    nvim.write("one", "two", "three")
    nvim.command("2Moe rewrite 100% louder")
    request, options = stand_in.request()
    assert re.search("\ntwo\n.*100% louder", options["messages"][0]["content"], re.DOTALL)
    stand_in.delta(request, content="NE")
    nvim.until(lambda: nvim.shown("rewrite") == "NE")
    nvim.command(meanwhile)
    stand_in.answer(request, "NEW", finish_reason)
    nvim.until(lambda: not nvim.shown("rewrite"))
    assert nvim.text() == text
    assert complaint in nvim.said()[0] if complaint else not nvim.said()


def health(nvim):
    nvim.command("checkhealth moe")
    return nvim.until(lambda: "moed" in nvim.text() and nvim.text())


def test_a_picked_model_is_remembered_and_checked(client, launch, folder):
    client.call("tag", model=scripted_model(folder / "coder", CODE, special=MARKERS, template=False), name="coder")
    client.call("tag", model=scripted_model(folder / "talker", CODE), name="talker")
    nvim = launch()
    nvim.lua(
        """vim.ui.select = function(choices, how, choose)
          vim.g.offered = table.concat(vim.tbl_map(how.format_item, choices), ",")
          choose(choices[1])
        end"""
    )
    nvim.command("Moe chat Hi")
    nvim.until(lambda: "GAMMA" in nvim.text())
    assert nvim.lua("return vim.g.offered") == "talker (0.0 GB)"
    nvim = launch()
    assert re.search("OK:? chat: talker.*no model is chosen for completion", health(nvim), re.DOTALL)
    nvim.setup(completion_model="coder")
    assert re.search("OK:? completion: coder", health(nvim))
    nvim.setup(completion_model="talker")
    assert re.search("ERROR:? completion: talker: unsupported", health(nvim))
    client.call("configure", model="talker", settings={"remote": "http://127.0.0.1:0"})
    assert len(re.findall(r"OK:? \w+: talker, which is forwarded", health(nvim))) == 2


def test_the_daemon_is_started_or_its_absence_explained(launch, folder):
    nvim = launch()
    nvim.setup(moe="absent")
    assert 'there is no program "absent"' in health(nvim)
    nvim.setup(moe="moe")
    try:
        assert re.search("OK:? moed .* runs on cpu", health(nvim))
    finally:
        subprocess.run([BUILD / "moe", "shutdown"], env=environment(folder), check=True)


def test_mistakes_are_named_and_help_is_there(launch):
    nvim = launch()
    for options, named in [({"modle": "a"}, "modle"), ({"delay_ms": "1"}, "delay_ms must be a number")]:
        with pytest.raises(RpcError, match=named):
            nvim.setup(**options)
    nvim.command("Moe caht")
    assert nvim.said() == ["moe: there is no :Moe caht; try chat, model, rewrite, stop, toggle"]
    assert nvim.call("call_function", "getcompletion", ["Moe model co", "cmdline"]) == ["completion"]
    for tag in re.findall(r"\*(\S+)\*", (PLUGIN / "doc/moe.txt").read_text()):
        assert f"{tag}\tmoe.txt\t" in (PLUGIN / "doc/tags").read_text()
    nvim.command("help moe-options")
    for option in nvim.lua("return vim.tbl_keys(require('moe.config').options)"):
        assert f"\n{option}\t" in nvim.text()


def test_the_manuals_plugin_runs(daemon, nvim, folder):
    [code] = re.findall(r"```lua\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    nvim.lua(code)
    nvim.write("x = ;")
    nvim.command("normal! $")
    nvim.command(f"Fill {scripted_model(folder / 'coder', CODE, special=MARKERS)}")
    nvim.until(lambda: nvim.text() == "x = ALPHA BÉTA\n\tGAMMA;")
    nvim.command("Fill absent")
    assert nvim.until(nvim.said)[0].startswith("not_found:")
