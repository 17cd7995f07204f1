"""moe as scripts and people call it: verbs, flags, pipes, pulls, and starting the daemon."""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess

import hub_fixtures
import pytest
from cli_fixtures import CONTROLS, HELLO, ending
from harness import BUILD, HEEDING_MODES, MODELS, PATIENCE, ROOT, eventually
from mock_hub import NAME, WEIGHTS

files, hub = hub_fixtures.files, hub_fixtures.hub


def cells(text):
    return [re.split(r"  +", line) for line in text.splitlines()]


def on_terminal(moe, *arguments, status=0, **options):
    terminal = moe.terminal(*map(str, arguments), **options)
    assert ending(terminal) == status
    return terminal.before.replace("\r\n", "\n")


def fake_daemon(moe, script):
    """A copy of moe with no moed beside it, and this shell script as the moed on PATH."""
    for name in ("alone", "bin"):
        (moe.folder / name).mkdir()
    moe.env["PATH"] = str(moe.folder / "bin")
    if script:
        (moe.folder / "bin/moed").write_text(f"#!/bin/sh\n{script}\n")
        (moe.folder / "bin/moed").chmod(0o755)
    return shutil.copy(BUILD / "moe", moe.folder / "alone")


@pytest.mark.parametrize(
    "arguments, advice",
    [
        (["rnu"], "`moe run`"),
        (["frobnicate"], "moe help"),
        (["org/model"], "moe run org/model"),
        (["run"], "needs a model"),
        (["run", "m"], "prompt is empty"),
        (["run", "", "hi"], "name is empty"),
        (["run", "m", "hi", "--temprature", "1"], "did you mean --temperature"),
        (["run", "m", "hi", "--max_tokens=1"], "did you mean --max-tokens"),
        (["run", "m", "-x", "squared"], "put -- before it"),
        (["run", "-m", "m.gguf"], "give the model with no flag"),
        (["run", "m", "--ctx-size", "512"], "use --context-size"),
        (["run", "m", "hi", "--keep-alive", "5d"], "seconds, or a time such as 90s, 5m"),
        (["run", "m", "hi", "--keep-alive", "m"], "seconds"),
        (["run", "m", "hi", "--logprobs"], "--json"),
        (["run", "m", "hi", "--top-logprobs", "2"], "--json"),
        (["serve"], "`moed`"),
        (["cp", "a", "b"], "`moe tag"),
        (["help", "--json"], "no flag --json"),
        (["run", "m", "hi", "--seed"], "needs a value"),
        (["run", "m", "hi", "--top-p", "1.5"], "from 0 to 1"),
        (["run", "m", "hi", "--temperature", "nan"], "a number"),
        (["run", "m", "hi", "--max-tokens", "2.5"], "whole number"),
        (["run", "m", "hi", "--seed", str(1 << 64)], "64 bits"),
        (["run", "m", "hi", "--logit-bias", "7"], "42=-5"),
        (["run", "m", "hi", "--priority", "normal|background"], "one of"),
        (["run", "m", "hi", "--stop", ""], "1 to 1024 bytes"),
        (["run", "m", b"caf\xe9"], "not UTF-8"),
        (["ps", "extra"], 'no use for "extra"'),
        (["tag", "m"], "MODEL NAME"),
        (["rm"], "--partials"),
        (["unload", "m", "--all"], "either"),
        (["run", "a/b", "--think", "false", "hi"], "--think=false"),
    ],
)
def test_a_wrong_call_gets_advice_and_starts_nothing(moe, arguments, advice):
    assert advice in moe.error(2, *arguments)
    assert not moe.home.exists()


def test_each_verb_has_help_and_the_manual_has_each_flag(moe):
    manual = (ROOT / "docs/cli.md").read_text()
    verbs = re.findall(r"^  (\w+)  ", moe("help")[0], re.M)
    assert {"run", "bench", "shutdown"} < set(verbs)
    for verb in verbs:
        text = moe(verb, "--help")[0]
        assert text.startswith(f"Usage: moe {verb}") and text == moe("help", verb)[0]
        assert max(map(len, text.splitlines())) <= 80
        assert [word for word in [f"`{verb}", *re.findall(r"--[a-z-]+", text)] if word not in manual] == []


def test_a_reply_ends_at_a_token_that_a_flag_or_a_setting_names(moe):
    model = moe.model("m")
    first, second, *_ = moe.json("run", model, "Hi")["tokens"]
    assert moe.json("run", model, "Hi", "--stop-token-ids", "0", "--stop-token-ids", str(first))["tokens"] == [first]
    moe("configure", model, "--stop-token-ids", str(second))
    assert moe.json("run", model, "Hi")["tokens"] == [first, second]


def test_each_option_of_the_protocol_is_a_flag(moe):
    tables = re.search(r"### Sampling(.*?)\n## ", (ROOT / "docs/protocol.md").read_text(), re.S)[1]
    options = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", tables, re.M)))
    flags = re.findall(r"--([a-z-]+)", moe("run", "--help")[0])
    assert len(options) > 10 and {option.replace("_", "-") for option in options} <= set(flags)


def test_flags_become_options_that_the_daemon_accepts(moe, stand_in):
    flags = "--max-tokens 3 --max-time-ms=9e4 --temperature 0.7 --top-k 5 --top-p 1 --min-p 0 --stop a --stop b"
    flags += " --presence-penalty -1 --frequency-penalty 1 --repetition-penalty 1.1 --logit-bias 7=-2 --logit-bias 8=1"
    flags += f" --ignore-eos --logprobs --top-logprobs 2 --context-size 99 --seed {(1 << 64) - 1}"
    flags += " --priority background --keep-alive -1 --pin=false --think=false --reasoning-effort low --json"
    moe("run", "--system", "Be brief.", "m", "two", *flags.split(), "words", "--", "--raw")
    sent = stand_in.last("chat")
    assert stand_in.said() == ["Be brief.", "two words --raw"]
    assert sent["chat_template_kwargs"] == {"enable_thinking": False} and sent["reasoning_effort"] == "low"
    assert sent["stop"] == ["a", "b"] and sent["logit_bias"] == {"7": -2, "8": 1}
    assert (sent["temperature"], sent["seed"], sent["pin"], sent["keep_alive"]) == (0.7, (1 << 64) - 1, False, -1)

    moe.env["MOE_SOCKET"] += "2"
    try:
        result = moe.json("run", MODELS / "llama", "hi", *flags.split(), "--stop", "c")
    finally:
        moe("shutdown")
    assert len(result["top_logprobs"][0]) == 2


@pytest.mark.parametrize("time, seconds", [("90s", 90), ("5m", 300), ("1.5h", 5400), ("-1m", -60)])
def test_keep_alive_takes_a_unit(moe, stand_in, time, seconds):
    moe("run", "m", "hi", "--keep-alive", time)
    assert stand_in.last("chat")["keep_alive"] == seconds


def test_a_negative_number_is_part_of_the_prompt(moe, stand_in):
    moe("run", "m", "is", "-5", "--seed", "-7", "-.5", "-v", "-3?")
    assert stand_in.said() == ["is -5 -.5 -3?"] and stand_in.last("chat")["seed"] == -7


def test_json_has_the_shortest_numbers_that_are_exact(moe, stand_in):
    numbers = [0.125292, 0.1 + 0.2, 1 / 3, 100.0, -2.5e-9, 1e300]
    stand_in.results["df"] = {"numbers": numbers}
    assert re.findall(r"-?\d[^,\s]*", moe("df", "--json")[0]) == list(map(repr, numbers))


def test_the_answer_alone_goes_to_stdout(moe):
    moe.model("hello")
    assert moe("run", "hello", "hi") == (HELLO, "")
    out, err = moe("run", "./hello/", "hi", "--verbose")
    assert out == HELLO and re.search(r"reply: +4 tokens .* tokens/s", err)
    assert moe.json("run", "hello", "hi")["message"]["content"] == HELLO
    assert moe.json("run", "hello", "hi", "--raw")["text"] == HELLO
    assert "no system message" in moe.error(2, "run", "hello", "hi", "--raw", "--system", "s")
    assert "thinking" in moe.error(2, "run", "hello", "hi", "--raw", "--think")
    assert "whole context is 4096" in moe.error(2, "run", "hello", "hi", "--context-size", "5000")
    assert "context_overflow" in moe.error(1, "run", "hello", "hi " * 20, "--context-size", "8")
    assert "there is no folder ./gone" in moe.error(1, "run", "./gone", "hi")
    assert "moe list" in moe.error(1, "run", "gone", "hi")


def test_a_base_model_completes_and_says_so(moe):
    out, err = moe("run", moe.model("base", template=False), "hi")
    assert out == HELLO and "no chat template" in err


def test_a_cut_is_told_unless_a_script_asked_for_it(moe):
    model = moe.model("short", ["la ", "di "], loop=True, context=32)
    assert "context of 32 tokens is full" in moe("run", model, "hi")[1]
    assert "context of 32 tokens is full" in moe("run", model, "hi", "--max-tokens", "500")[1]
    assert moe("run", model, "hi", "--max-tokens", "2") == ("la di ", "")
    for limit in ("max-tokens", "max-time-ms"):
        assert f"cut short by {limit}" in on_terminal(moe, "run", moe.folder / "short", "hi", f"--{limit}", "0")
    assert "cut" not in on_terminal(moe, "run", moe.model("hello"), "hi", "--max-tokens", "9")


def test_words_are_wrapped_for_a_terminal_alone(moe, stand_in):
    pieces = ["one two thr", "ee four"]
    stand_in.deltas["chat"] = [{"content": piece} for piece in pieces]
    assert moe("run", "m", "hi")[0] == "".join(pieces)
    assert on_terminal(moe, "run", "m", "hi", columns=13).endswith("one two thr\x1b[3D\x1b[K\nthree four\n")
    notice = on_terminal(moe, "serve", columns=30, status=2)
    assert max(map(len, notice.splitlines())) < 30 and notice.split() == moe.error(2, "serve").split()


def test_tables_drop_columns_to_fit_a_terminal(moe):
    name = "a-name-as-long-as-those-of-models-on-the-hub-are"
    moe("tag", moe.model("hello"), name)
    moe("run", name, "hi")
    for verb, kept in [("ls", "SIZE"), ("ps", "MEMORY")]:
        shown = on_terminal(moe, verb)
        assert max(map(len, shown.splitlines())) < 80 and name in shown and kept in shown
        assert on_terminal(moe, verb, columns=20) == f"MODEL NAME\n{name}\n"
        wide, piped = cells(on_terminal(moe, verb, columns=200))[0], cells(moe(verb)[0])[0]
        assert wide == [heading for heading in piped if heading != "MODE"]


def test_piped_input(moe, stand_in):
    for piped in ("é\nb", "é\nb\n", "\ufeffé\r\nb\r\n"):
        moe("run", "m", piped=piped.encode())
        assert stand_in.said() == ["é\nb"]
    moe("run", "m", "Sum", "up:", piped=b"text " * 500_000)
    assert stand_in.said() == ["Sum up:\n\n" + "text " * 500_000]
    for piped, cause in [("hi".encode("utf-16"), "is UTF-16"), (b"a\ncaf\xe9", "line 2"), (b"a\0", "binary")]:
        assert cause in moe.error(1, "run", "m", piped=piped)
    with open("/dev/zero") as endless:
        assert "too much" in moe.error(1, "run", "m", stdin=endless)


def test_controls_reach_a_pipe_but_no_terminal(moe):
    model = moe.model("rogue", CONTROLS)
    assert moe("run", model, "hi")[0] == "".join(CONTROLS)
    for flags in ([], ["--json"]):
        terminal = moe.terminal("run", model, "hi", *flags)
        assert ending(terminal) == 0
        shown = re.sub(r"(\r[^\r]*\x1b\[K\r?)+", "", terminal.before).replace("\r\n", "\n")  # less any progress
        assert "[2J" in shown and shown.endswith("\n") and not re.search(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", shown)


def test_names_and_errors_cannot_steer_a_terminal(moe, stand_in):
    stand_in.results |= {"ps": [{"model": "a\x1b[2J\nb"}], "pull": Exception("network: \x1b[2J")}
    stand_in.deltas["pull"] = [{"notice": "\x1b[2J"}, {"file": "\x1b[2J", "done_bytes": 1, "total_bytes": 1}]
    assert cells(moe("ps")[0])[1][0] == "a␛[2J␊b"
    assert moe.error(1, "pull", "a/b").count("␛[2J") == 3


def test_a_slow_start_shows_progress_and_clears_it(moe, stand_in):
    stand_in.withheld.add("chat")
    for stage, shown in [("load", r"Loading the model \[=+ +\]  25%"), ("prefill", r"Reading .* 100 / 400 tokens")]:
        stand_in.deltas["chat"] = [{"progress": {"stage": stage, "done": 100, "total": 400}}]
        terminal = moe.terminal("run", "m", "hi")
        terminal.expect(shown)
        terminal.sendintr()
        assert ending(terminal) == 130 and terminal.before.endswith("\r\x1b[K")


@pytest.mark.parametrize("how, status", [("reader leaves", 0), ("Ctrl-C", 130), ("daemon dies", 1)])
def test_a_reply_that_is_cut_off(moe, how, status):
    with moe.start("run", moe.endless_model(), "hi") as process:
        assert process.stdout.readline() == b"la\n"
        if how == "reader leaves":
            process.stdout.close()
        elif how == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            os.kill(moe.ask_daemon("info")["pid"], signal.SIGKILL)
        try:
            err = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert process.returncode == status
    assert b"moed went away" in err if status == 1 else err == b""
    eventually(lambda: not any(model["active_requests"] for model in moe.json("ps")))


def test_a_full_or_closed_stdout_is_an_error(moe):
    with open("/dev/full", "w") as full:
        assert "No space left" in moe.error(1, "run", moe.endless_model(), "hi", stdout=full)
        assert "No space left" in moe.error(1, "ps", stdout=full)
    assert "cannot write" in moe.error(1, "-c", '"$0" ps >&-', BUILD / "moe", program="sh")


def test_the_life_of_a_model(moe, hub):
    moe.env["HF_ENDPOINT"] = hub.url
    run = ("run", NAME, "hi", "--max-tokens", "1")
    err = moe(*run)[1]
    assert f"Pulling {NAME}" in err and WEIGHTS in err and not re.search("[\r\x1b]", err)
    asked = len(hub.requests)
    assert moe(*run)[1] == "" and len(hub.requests) == asked
    assert moe("pull", NAME)[0].startswith(f"Up to date: {NAME}")

    model = moe.json("inspect", NAME)
    short = model["id"].removeprefix("sha256:")[:12]
    assert moe("tag", short, "Able")[0] == f"Tagged: Able ({short})\n"
    head, *rows = cells(moe("ls")[0])
    assert head == "MODEL NAME,PARAMETERS,QUANTIZATION,ARCHITECTURE,MODEL ID,CREATED,CONTEXT,SIZE".split(",")
    assert [(row[0], row[3], row[4]) for row in rows] == [(name, "granitemoe", short) for name in ("Able", NAME)]
    assert moe("list", "-q")[0] == f"{short}\n"
    assert [row["names"] for row in moe.json("list", "tiny")] == [[NAME]] and moe.json("list", "other") == []
    assert re.fullmatch(r"Models +\d\.\d\d MB", moe("df")[0].splitlines()[1])

    assert re.search(rf"{NAME} +cpu +completion +30 minutes from now +[\d.]+ [kM]B", moe("ps")[0])
    assert re.fullmatch(rf"Loaded: {NAME} \([\d.]+ [kM]B, pinned\)\n", moe("load", "able", "--pin")[0])
    row = moe.json("load", "able", "--pin=false", "--keep-alive", "-1")
    assert (row["state"], row["pinned"], row["expires_at"]) == ("ready", False, None)
    assert moe("unload", "able")[0] == f"Unloaded: {NAME}\n"
    assert moe.json("unload", "--all") == {"unloaded": []} and moe.json("ps") == []

    assert "--force" in moe.error(1, "rm", short)
    removed = moe.json("rm", "Able", "missing", NAME, status=1)
    assert (removed["untagged"], removed["deleted"]) == (["Able", NAME], [model["id"]])
    assert moe.json("df")["models_bytes"] == 0


def test_a_folder_that_has_gone_can_still_be_unloaded_and_untagged(moe):
    model = moe.model("hello")
    for name in ("one", "two"):
        moe("tag", "hello", name)
    moe("run", "hello", "hi")
    assert "folder gone" not in moe("ls")[0]
    shutil.rmtree(model)
    assert [row[-1] for row in cells(moe("ls")[0])[1:]] == ["folder gone"] * 2
    assert "did you mean" not in moe.error(1, "run", "one", "hi")
    assert moe.json("unload", "./hello")["unloaded"] == [model]
    assert moe.json("rm", "-f", model)["untagged"] == ["one", "two"]


def test_only_a_model_shadows_a_tag(moe):
    moe("tag", moe.model("hello"), "smol")
    (moe.folder / "smol").mkdir()
    assert moe("run", "smol", "hi")[0] == HELLO
    assert moe.json("rm", "smol")["untagged"] == ["smol"]
    assert "config.json" in moe.error(1, "run", "smol", "hi")

    moe("tag", "hello", "other")
    moe.model("other", ["folder"])
    assert moe("run", "other", "hi")[0] == "folder"
    (moe.folder / "file.gguf").touch()
    assert "not a GGUF" in moe.error(1, "run", "file.gguf", "hi")


def test_part_of_a_name_gets_suggestions(moe):
    model = moe.model("hello")
    for name in ("granite-1b", "granite-3b", "a-1", "a-2", "a-3", "a-4"):
        moe("tag", model, name)
    for call in (["run", "Granite", "hi"], ["inspect", "granite"], ["rm", "granite"], ["tag", "granite", "new"]):
        assert "did you mean granite-1b or granite-3b?" in moe.error(1, *call)
    for word in ("a", "other"):
        assert "did you mean" not in moe.error(1, "run", word, "hi")


def test_tag_says_when_it_takes_a_name_over(moe):
    first, second = moe.model("first"), moe.model("second")
    assert [moe("tag", first, "name")[1] for _ in range(2)] == ["", ""]
    assert f"from {first}" in moe("tag", second, "NAME")[1]


def test_a_pull_has_a_bar_and_ctrl_c_keeps_what_arrived(moe, hub):
    moe.env["HF_ENDPOINT"] = hub.url
    hub.cdn.stall_from(hub_fixtures.STALL)
    terminal = moe.terminal("pull", NAME, columns=76)
    terminal.expect(r"\r(model.safetensors \[=+ +\] +4\d%  2.11 MB / 4.\d\d MB .*?)\x1b")
    assert len(terminal.match[1]) < 76
    terminal.sendintr()
    assert ending(terminal) == 130 and "resume" in terminal.before

    eventually(lambda: re.search(rf"{NAME} +{WEIGHTS} +2.11 MB", moe("df")[0]))
    eventually(lambda: moe("rm", "--partials") and moe.json("df")["partials"] == [])
    hub.cdn.release()
    assert moe.json("pull", NAME)["up_to_date"] is False


def test_a_pull_uses_the_environment_of_the_command(moe, hub, files):
    hub.publish(files, guard="gated")
    moe("ps")
    moe.env["HF_ENDPOINT"] = hub.url
    assert "unauthorized" in moe.error(1, "pull", NAME)
    (moe.folder / "token").write_text(hub.TOKEN)
    moe.env["HF_TOKEN_PATH"] = "token"
    assert moe("pull", NAME)[0].startswith("Pulled")


def test_bench(moe):
    model = moe.model("hello", context=100)
    assert "room for 99" in moe.error(2, "bench", model, "--prefill-tokens", "100")
    for wrong in ("0", "1,,2", "65", "2,", "x"):
        assert "1,2,4,8" in moe.error(2, "bench", model, "--concurrency", wrong)
    report = moe.json("bench", model, "--decode-tokens", "8", "--rounds", "2", "--concurrency", "1,3")
    assert [(each["clients"], each["tokens"]) for each in report["concurrency"]] == [(1, 9), (3, 27)]
    assert all(0 < each["slowest"] <= each["tokens_per_second"] <= each["fastest"] for each in report["concurrency"])
    prefill, decode = report["prefill"], report["decode"]
    assert (prefill["tokens"], decode["tokens"], report["rounds"]) == (99, 8, 2)
    assert all(0 < each["slowest"] <= each["tokens_per_second"] <= each["fastest"] for each in (prefill, decode))
    read = moe.json("inspect", model)["bytes_per_token"] * decode["tokens_per_second"]
    assert report["decode_share_of_bandwidth"] == pytest.approx(read / report["memory_bytes_per_second"])

    terminal = moe.terminal("bench", model)
    terminal.expect("Measuring")
    terminal.sendintr()
    assert ending(terminal) == 130


def test_asking_about_the_daemon_does_not_start_it(moe):
    assert "not running" in moe("status", status=1)[0] and moe.json("status", status=1)["running"] is False
    assert "not running" in moe("version")[0] and moe.json("version")["moed"] is None
    assert moe("-v") == moe("--version") == moe("version")
    assert "not running" in moe("shutdown")[0]
    assert not moe.home.exists()


def test_the_daemon_is_detached(moe):
    moe.env |= {"MOE_HOME": "home", "MOE_SOCKET": "moed.sock"}
    moe.home.mkdir()
    (moe.home / "moed.log").write_text("old\n" * 300_000)
    reader, writer = os.pipe()
    moe("ps", pass_fds=[writer])
    os.close(writer)
    os.set_blocking(reader, False)
    assert os.read(reader, 1) == b""  # nobody else holds it open
    os.close(reader)

    status = moe.json("status")
    assert (status["home"], status["socket"]) == (str(moe.home), str(moe.socket))
    assert os.getsid(status["pid"]) == status["pid"] and os.readlink(f"/proc/{status['pid']}/cwd") == "/"
    assert (moe.home / "moed.log").read_text().count("\n") == 1 and (moe.home / "moed.log.1").exists()
    assert "kernels" in moe("status")[0]
    moe.env["MOE_HOME"] = "elsewhere"
    assert f"keeps its models in {moe.home}" in moe("ps")[1]


@pytest.mark.parametrize("starter", ["login", "cron"])
def test_cron_and_a_login_reach_the_same_daemon(moe, starter):
    cron = {name: value for name, value in moe.env.items() if name != "MOE_SOCKET"}
    login = cron | {"XDG_RUNTIME_DIR": str(moe.folder / "run")}
    first, second = (login, cron) if starter == "login" else (cron, login)
    moe.home.mkdir()
    (moe.home / "socket").symlink_to(moe.folder / "left by a crash")
    moe.env = first
    moe("ls")
    try:
        status = moe.json("status")
        moe.env = second | {"MOE_SOCKET": str(moe.socket)}
        moe("status", status=1)
        moe.env = second
        assert moe("ls")[1] == "" and moe.json("status") | {"devices": None} == status | {"devices": None}  # RAM moves
        assert moe.json("shutdown") == {"stopped": True} and not (moe.home / "socket").is_symlink()
    finally:
        moe.env = first
        moe("shutdown")


def test_clients_race_to_start_it_right_after_a_shutdown(moe):
    for _ in range(3):
        racers = [moe.start("ps") for _ in range(4)]
        assert [(racer.communicate()[1], racer.returncode) for racer in racers] == [(b"", 0)] * 4
        moe.ask_daemon("shutdown")
    assert (moe.home / "moed.log").read_text().count("is listening") == 3


def test_a_start_waits_for_the_last_daemon_to_let_go(moe):
    moe("ps")
    assert moe.json("shutdown") == {"stopped": True}
    with open(moe.home / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = moe.start("ps")
        eventually(lambda: "another moed" in (moe.home / "moed.log").read_text())
    assert (process.communicate()[1], process.returncode) == (b"", 0)


@pytest.mark.parametrize(
    "script, message",
    [(None, "no moed beside moe or on PATH"), ("echo last words >&2; exit 3", "(status 3):\nlast words\n")],
)
def test_a_daemon_that_cannot_start(moe, script, message):
    assert message in moe.error(1, "ps", program=fake_daemon(moe, script))


def test_places_that_cannot_be_used(moe):
    (moe.folder / "file").touch()
    moe.env["MOE_HOME"] = "file/home"
    assert "set MOE_HOME" in moe.error(1, "ps")
    moe.env["MOE_SOCKET"] = "x" * 120
    assert "shorter" in moe.error(1, "ps")


def test_a_socket_that_is_closed_to_us_names_the_group(moe, stand_in):
    moe.socket.chmod(0)
    assert "join the group moed" in moe.error(1, *HEEDING_MODES[1:], BUILD / "moe", "ps", program=HEEDING_MODES[0])


def test_a_daemon_of_another_version(moe, stand_in):
    stand_in.results["info"]["version"] = "9.9"
    assert "moed is 9.9; `moe shutdown`" in moe("ps")[1]
    stand_in.results["info"]["protocol"] = 2
    assert "another protocol; `moe shutdown`" in moe.error(1, "run", "m", "hi")
    assert stand_in.last("chat") is None and "moed 9.9" in moe("version")[0]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
def test_the_socket_of_another_user_is_sent_nothing(moe):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(moe.socket))
        subprocess.run(["true"], preexec_fn=lambda: (os.setuid(65534), server.listen()), check=True)
        assert "another user" in moe.error(1, "pull", NAME)
        with server.accept()[0] as connection:
            assert connection.recv(1) == b""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
def test_a_system_account_is_trusted_on_a_socket_that_root_made(moe, stand_in):
    subprocess.run(["true"], preexec_fn=lambda: (os.setuid(999), stand_in.socket.listen()), check=True)
    moe("ps")
    os.chown(moe.socket, 999, -1)
    assert "another user" in moe.error(1, "ps")
