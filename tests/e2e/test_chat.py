"""The chat of `moe run`, on a terminal."""

import os
import signal
import stat
import termios

import pytest
from cli_fixtures import HELLO, await_prompt, chat, ending, enter, pasted
from harness import BUILD, eventually

UP, LEFT, RUB_OUT = "\x1b[A", "\x1b[D", "\x7f"
PASTES_ON, PASTES_OFF = "\x1b[?2004h", "\x1b[?2004l"


def test_turns_add_up_until_they_are_cleared(moe, stand_in):
    terminal = chat(moe, "m", "--system", "Be brief.", "--keep-alive", "5")
    assert eventually(lambda: stand_in.last("load"))["keep_alive"] == 5
    assert "Indeed." in enter(terminal, "one")
    enter(terminal, " ")
    enter(terminal, "/etc/passwd is a file")
    assert stand_in.said() == ["Be brief.", "one", "Indeed.", "/etc/passwd is a file"]
    enter(terminal, "/clear")
    enter(terminal, "three")
    assert stand_in.said() == ["Be brief.", "three"]


@pytest.mark.parametrize(
    "keys, message",
    [
        (f"世界é👋{RUB_OUT}{LEFT}{LEFT}ü", "世ü界é"),
        ("one two\x17three\tfour", "one three\tfour"),
        ('"""\rone\r\r/bye\r"""', "one\n\n/bye"),
        ('"""one\rtwo""" ', "one\ntwo"),
        ('"""/bye"""', "/bye"),
        (" /bye", " /bye"),
        ('say """', 'say """'),
        ("Fix: " + pasted("if x:\r\treturn é\r\r/bye\r") + "please", "Fix: if x:\n\treturn é\n\n/bye\nplease"),
        (pasted("\ufeffone\r\n\r\ntwo\r\n"), "one\n\ntwo"),
        (pasted("// a comment\rcode"), "// a comment\ncode"),
    ],
)
def test_what_is_typed_is_one_message(moe, stand_in, keys, message):
    moe.env["LANG"] = "C"
    enter(chat(moe), keys)
    assert stand_in.said() == [message]


def test_a_long_paste_arrives_whole_and_cannot_steer_the_terminal(moe, stand_in):
    text = "".join(f"line {number}\t\x1b]0;title\x07\x9b\n" for number in range(500)) + "end"
    shown = enter(chat(moe), pasted(text))
    assert stand_in.said() == [text]
    assert "\x1b]" not in shown and "\x9b" not in shown


def test_settings(moe, stand_in):
    terminal = chat(moe, "m", "--top-k", "4")
    for line in ("/set temperature 0.5 ", "/set max_tokens 9", "/set stop a b", "/set ignore-eos", "/unset top-k"):
        assert "moe:" not in enter(terminal, line)
    enter(terminal, '/set system """Be\rbrief."""')
    for line, advice in [
        ("/set temperature hot", "a number"),
        ("/set temperature", "give a value"),
        ("/set temp 1", "did you mean temperature"),
        ("/set context-size 101", "whole context is 100"),
        ("/set logit-bias 50=1", "end at 49"),
        ("/claer", "did you mean /clear"),
        ("/set", "temperature is 0.5"),
        ("/set logprobs", "--json"),
        ("/? set", "/set top-p X"),
        ("/?", "/bye"),
        ("/help", "Ctrl-C"),
    ]:
        assert advice in enter(terminal, line)
    enter(terminal, "hi")
    sent = stand_in.last("chat")
    assert stand_in.said() == ["Be\nbrief.", "hi"]
    settings = {name: sent[name] for name in sent.keys() - {"model", "messages", "stream", "progress"}}
    assert settings == {"temperature": 0.5, "max_tokens": 9, "stop": ["a b"], "ignore_eos": True}


def test_settings_as_other_programs_spell_them(moe, stand_in):
    terminal = chat(moe)
    assert "All options are at their defaults" in enter(terminal, "/set")
    for line in ('system "Say "hi""', r"stop '\n\t'", r"stop \\n\d", "parameter num_ctx 50", "think false", "verbose"):
        assert "moe:" not in enter(terminal, f"/set {line}")
    assert "tokens/s" in enter(terminal, "hi")
    sent = stand_in.last("chat")
    assert stand_in.said() == ['Say "hi"', "hi"] and sent["stop"] == ["\n\t", r"\n\d"]
    assert sent["context_size"] == 50 and sent["chat_template_kwargs"] == {"enable_thinking": False}
    enter(terminal, "/unset verbose")
    assert "tokens/s" not in enter(terminal, "hi")


def test_replies_follow_the_width_of_the_terminal(moe, stand_in):
    stand_in.deltas["chat"] = [{"content": "one two three four five"}]
    terminal = chat(moe)
    assert "four five" in enter(terminal, "hi")
    terminal.setwinsize(24, 20)
    assert "four \r\nfive" in enter(terminal, "hi")


def test_ctrl_c_drops_a_line_or_a_turn(moe, stand_in):
    terminal = chat(moe)
    enter(terminal, "kept")
    for keys in ("junk", '"""more\rjunk'):
        terminal.send(keys)
        terminal.expect("junk")
        terminal.sendintr()
        await_prompt(terminal)

    stand_in.withheld.add("chat")
    terminal.send("dropped\r")
    terminal.expect("Indeed.")
    terminal.sendintr()
    assert "forgotten" in await_prompt(terminal)
    eventually(lambda: stand_in.said()[-1] == "dropped")
    stand_in.withheld.clear()
    enter(terminal, "next")
    assert stand_in.said() == ["kept", "Indeed.", "next"]


def test_ctrl_c_stops_the_model(moe):
    terminal = chat(moe, moe.endless_model())
    terminal.send("hi\r")
    terminal.expect("di")
    terminal.sendintr()
    await_prompt(terminal)
    eventually(lambda: moe.ask_daemon("ps")[0]["active_requests"] == 0)
    enter(terminal, "/set max-tokens 3")
    assert enter(terminal, "again").count("la\r\n") == 2


def test_the_chat_outlives_an_overflow_and_the_daemon(moe):
    terminal = chat(moe, moe.model("hello", context=80))
    eventually(lambda: [model["state"] for model in moe.ask_daemon("ps")] == ["ready"])
    assert HELLO in enter(terminal, "hi")
    shown = enter(terminal, "long " * 100)
    assert "context_overflow" in shown and "/clear" in shown
    assert HELLO in enter(terminal, "hi")

    daemon = moe.ask_daemon("info")["pid"]
    os.kill(daemon, signal.SIGKILL)
    eventually(lambda: "not running" in moe("version")[0])
    shown = enter(terminal, "hi")
    assert "connecting again" in shown and HELLO in shown


def test_a_base_model_continues_each_message(moe, stand_in):
    stand_in.results["inspect"]["capabilities"] = ["completion"]
    terminal = moe.terminal("run", "m")
    assert "no chat template" in await_prompt(terminal)
    for line in ("one", "two"):
        assert "Indeed." in enter(terminal, line)
        assert stand_in.last("complete")["prompt"] == line


def test_history_is_private_shared_and_optional(moe, stand_in):
    file = moe.folder / ".local/state/moe/history"
    first, second = chat(moe), chat(moe)
    enter(first, '"""é\rb"""')
    enter(second, "other")
    enter(chat(moe), UP + UP)
    assert stand_in.said() == ["é\nb"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    before = file.read_bytes()
    moe.env["MOE_NOHISTORY"] = "1"
    terminal = chat(moe)
    enter(terminal, "secret")
    enter(terminal, UP)
    assert stand_in.said()[-1] == "secret" and file.read_bytes() == before


def test_answers_can_go_to_a_file(moe, stand_in):
    terminal = moe.terminal("-c", '"$0" run m >answers', str(BUILD / "moe"), program="sh")
    await_prompt(terminal)
    terminal.send("one\rtwo\r\x04")
    assert ending(terminal) == 0
    assert (moe.folder / "answers").read_text() == "Indeed.\nIndeed.\n"


@pytest.mark.parametrize("way", ["/bye\r", "/exit\r", "/quit\r", "\x04", signal.SIGTERM, signal.SIGHUP])
def test_the_terminal_is_left_as_it_was_found(moe, stand_in, way):
    script = 'stty -g; sh -c \'echo $$; exec "$0" run m\' "$0"; echo status $?; stty -g'
    terminal = moe.terminal("-c", script, str(BUILD / "moe"), program="sh")
    modes, process, rest = await_prompt(terminal).split(maxsplit=2)
    assert PASTES_ON in rest and not termios.tcgetattr(terminal.child_fd)[3] & termios.ICANON
    if isinstance(way, str):
        terminal.send(way)
    else:
        os.kill(int(process), way)
    assert ending(terminal) == 0
    assert PASTES_OFF in terminal.before
    assert terminal.before.split()[-2:] == [str(0 if isinstance(way, str) else 128 + way), modes]
