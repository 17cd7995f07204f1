"""Settings: whose they are, when they apply, and that they last."""

import math
import shutil
import sqlite3
from contextlib import closing

import hub_fixtures
import pytest
from harness import MODELS, eventually
from mock_hub import NAME
from scripted import scripted_model

files, hub, daemon = hub_fixtures.files, hub_fixtures.hub, hub_fixtures.daemon
HI = [{"role": "user", "content": "hi"}]


@pytest.fixture
def endless(folder):
    return scripted_model(folder / "endless", ["la\n", "di\n"], loop=True, context=1 << 17)


def configure(client, model, **settings):
    return client.call("configure", model=model, settings=settings)


def test_a_context_size_holds_by_each_alias_and_method_after_eviction_and_restart(start, daemon, client):
    stored = client.call("pull", model=NAME)["id"]
    assert configure(client, "acme/tiny", context_size=24, ignore_eos=True) == {"context_size": 24, "ignore_eos": True}
    client.call("tag", model=NAME, name="mine")

    def check(client):
        for alias in (NAME, "https://huggingface.co/ACME/tiny", "Acme/Tiny@main", "MINE", stored, stored[7:19]):
            usage = client.call("complete", model=alias, prompt=[1] * 20)["usage"]
            assert usage["completion_tokens"] == 4
            long = [{"role": "user", "content": "a b " * 30}]
            assert "holds 24" in client.refused("context_overflow", "chat", model=alias, messages=long)
            assert "holds 24" in client.refused("context_overflow", "score", model=alias, prompt=[1] * 25)
            assert [row["context_size"] for row in client.call("ps")] == [24]
            assert client.call("load", model=alias, keep_alive=0)["context_size"] == 24
            eventually(lambda: not client.call("ps"))

    check(client)
    daemon.stop()
    check(start().connect())


def test_other_context_sizes_reload_nothing(daemon, client, endless):
    for size in (4096, 16384):
        client.call("tag", model=endless, name=f"c{size}")
        configure(client, f"c{size}", context_size=size)
    for options in [{"model": "c4096"}, {"model": "c16384"}, {"model": "c4096", "context_size": 16384}] * 2:
        client.call("complete", prompt="a", max_tokens=1, **options)
    assert daemon.log.read_text().count("loaded ") == 1
    assert len(client.call("ps")) == 1


def test_a_request_outranks_a_setting_and_a_setting_the_checkpoint(client, folder, endless):
    (folder / "endless/generation_config.json").write_text('{"temperature": 1e6, "top_k": 0, "top_p": 1}')

    def text(**options):
        return client.call("complete", model=endless, prompt="a", seed=1, **options)["text"]

    assert text(max_tokens=3) != "la\ndi\nla\n"
    configure(client, endless, temperature=0, max_tokens=3)
    assert (text(), text(max_tokens=1), text(max_tokens=None)) == ("la\ndi\nla\n", "la\n", "la\ndi\nla\n")
    configure(client, endless, stop=["di"])
    assert (text(), text(stop=[])) == ("la\n", "la\ndi\nla\n")
    assert client.call("tokenize", model=endless, text="la")["tokens"]


def test_a_system_message_stands_in_for_one_that_is_missing(client, endless):
    def prompt(messages):
        return client.call("render", model=endless, messages=messages)["text"]

    french, own = ([{"role": "system", "content": text}, *HI] for text in ("Réponds.", "Mine."))
    expected = [prompt(french), prompt(own)]
    configure(client, endless, system="Réponds.", max_tokens=1)
    assert [prompt(HI), prompt(own)] == expected
    counted = client.call("chat", model=endless, messages=HI)["usage"]["prompt_tokens"]
    assert counted == len(client.call("render", model=endless, messages=french)["tokens"])


TEMPLATE = "{% for turn in messages %}\nÉ: {{ turn.content }}\n{% endfor %}\n<think>\n"


def test_a_template_replaces_the_models_and_says_how_replies_are_read(client, folder):
    model = scripted_model(folder / "m", ["hm", "</think>", "yes"])
    assert client.call("chat", model=model, messages=HI)["message"]["content"] == "hm</think>yes"
    configure(client, model, template=TEMPLATE)
    assert client.call("render", model=model, messages=HI)["text"] == "É: hi\n<think>"
    message = client.call("chat", model=model, messages=HI)["message"]
    assert (message["reasoning_content"], message["content"]) == ("hm", "yes")
    assert client.call("render", model=model, messages=HI, template="{{ eos_token }}")["text"] == "<|end|>"
    assert client.call("score", model=model, prompt="a b")["logprobs"]


@pytest.mark.parametrize("saved", [TEMPLATE, "\ufeff" + TEMPLATE, TEMPLATE.replace("\n", "\r\n"), TEMPLATE[:-1]])
def test_a_template_file_makes_a_base_model_chat(moe, saved):
    model = moe.model("base", ["hm", "</think>", "yes"], template=False)
    (moe.folder / "t.jinja").write_bytes(saved.encode())
    assert moe("run", model, "hi", "--template", "t.jinja")[0] == "yes"
    assert moe.json("configure", model, "--template", "t.jinja") == {"template": TEMPLATE[:-1]}
    assert moe("run", model, "hi")[0] == "yes"


def test_a_template_file_that_cannot_be_used_is_named(moe):
    (moe.folder / "wide.jinja").write_bytes(TEMPLATE.encode("utf-16"))
    assert "wide.jinja is UTF-16" in moe.error(2, "configure", "m", "--template", "wide.jinja")
    assert "cannot read none.jinja" in moe.error(2, "configure", "m", "--template", "none.jinja")


def test_every_load_heeds_the_settings(client):
    model = MODELS / "llama"
    configure(client, model, quantize="q8", keep_alive=-1, pin=True)
    for method, options in (("load", {}), ("complete", {"prompt": "a", "max_tokens": 1})):
        client.call(method, model=model, **options)
        assert [(row["quantize"], row["pinned"]) for row in client.call("ps")] == [("q8", True)]
        row = client.call("load", model=model, pin=False, quantize="none")
        assert (row["quantize"], row["pinned"]) == ("none", False)
        assert client.call("ps")[0]["expires_at"] is None
        client.call("unload", all=True)


def test_wrong_settings_change_nothing(client, endless):
    before = configure(client, endless, top_k=5, seed=(1 << 64) - 1)
    wrong = {"temperature": -1, "context_size": (1 << 17) + 1, "quantize": "q3", "system": 7, "priority": "normal"}
    wrong |= {"temprature": None, "stop": [""], "logit_bias": {"99999": 1}, "keep_alive": "5m"}
    for name, value in [*wrong.items(), ("logit_bias", {"1": -math.inf})]:
        settings = {"top_k": 9, name: value}
        assert name in client.refused("invalid_request", "configure", model=endless, settings=settings, reset=True)
    assert "line 2" in client.refused("invalid_request", "configure", model=endless, settings={"template": "\n{% if"})
    client.refused("not_found", "configure", model="nobody", settings={"top_k": 9})
    client.refused("not_found", "configure", model=endless + "x", settings={"top_k": 9})
    assert client.call("configure", model=endless, settings=[]) == before == {"top_k": 5, "seed": (1 << 64) - 1}


def test_settings_belong_to_a_name(client, hub, files, endless):
    client.call("pull", model=NAME)
    configure(client, NAME, top_k=1, seed=2)
    client.call("tag", model=NAME, name="other")
    assert configure(client, "other", top_k=3, seed=None) == {"top_k": 3}
    client.call("tag", model=NAME, name="other")
    hub.publish(files | {"config.json": files["config.json"] + b"\n"})
    assert not client.call("pull", model=NAME)["up_to_date"]
    assert (configure(client, NAME), configure(client, "other")) == ({"top_k": 1, "seed": 2}, {"top_k": 3})

    client.call("remove", model="other")
    client.call("tag", model=endless, name="other")
    assert configure(client, "other") == {}
    configure(client, endless, top_k=4)
    shutil.rmtree(endless)
    assert client.call("configure", model=endless, reset=True) == {}


def test_a_registry_of_the_first_format_opens_whole(start, daemon, client, endless):
    client.call("pull", model=NAME)
    client.call("tag", model=NAME, name="mine")
    client.call("tag", model=endless, name="local")
    before = client.call("list"), client.call("inspect", model="mine")
    daemon.stop()
    with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
        db.executescript("DROP TABLE garbage; DROP TABLE state; DROP INDEX names_by_model; DROP INDEX files_by_digest")
        db.executescript("DROP TRIGGER forget_settings; DROP TABLE settings; PRAGMA user_version = 1")
        assert {*db.execute("SELECT DISTINCT tbl_name FROM sqlite_master")} == {("models",), ("files",), ("names",)}
    shutil.rmtree(daemon.home / "manifests")
    client = start().connect()
    assert (client.call("list"), client.call("inspect", model="mine")) == before
    assert configure(client, "mine", top_k=1) == {"top_k": 1}
    assert hub_fixtures.runs(client, "mine")


def test_the_verb_sets_shows_and_resets(moe):
    moe("tag", moe.endless_model(), "m")
    out = moe("configure", "m", "--context-size", "64", "--keep-alive", "2m", "--temperature", "0.2")[0]
    assert out.split() == ["temperature", "0.2", "context-size", "64", "keep-alive", "120.0"]
    assert moe("configure", "show", "m")[0] == out
    assert "context of 64 tokens is full" in moe("run", "m", "hi")[1]
    heading, row = moe("ps")[0].splitlines()
    assert (heading.split()[-1], row.split()[-1]) == ("CONTEXT", "64")
    assert "Setting context-size 64" in " ".join(moe("show", "m")[0].split())

    assert "no setting" in moe.error(2, "configure", "m", "--unset", "think")
    assert "no flag --think" in moe.error(2, "configure", "m", "--think")
    assert "whole context" in moe.error(1, "configure", "m", "--context-size", "99999999")
    assert moe.json("config", "m", "--unset", "keep-alive") == {"context_size": 64, "temperature": 0.2}
    assert moe.json("configure", "m", "--reset", "--seed", "1") == {"seed": 1}
    assert moe("configure", "m", "--reset") == ("", "Nothing is set.\n")


def test_a_name_keeps_its_repetition_window(client):
    model, options = MODELS / "llama", {"prompt": [5, 6, 7] * 9, "max_tokens": 40, "temperature": 0, "ignore_eos": True}
    whole, windowed = (
        client.call("complete", model=model, repetition_penalty=9, repetition_window=window, **options)["tokens"]
        for window in (0, 1)
    )
    configure(client, model, repetition_penalty=9, repetition_window=1)
    assert client.call("complete", model=model, **options)["tokens"] == windowed != whole
