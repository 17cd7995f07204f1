"""The ways in for media and for the options of drafts: moe, HTTP, another server, and a pull."""

import base64
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import hub_fixtures
import pytest
from cli_fixtures import chat, enter, pasted
from harness import BUILD, HEEDING_MODES, eventually
from mock_hub import NAME, model_files, write_cache
from multimodal import COMET, MIMO, asking, copy, data_url, part
from web import CHAT, HELLO, joined

files, hub = hub_fixtures.files, hub_fixtures.hub

IMAGE, VIDEO, SOUND = (part(MIMO, name) for name in ("small.png", "clip.mkv", "stereo.wav"))
PNG, MKV, WAV = (each[each["type"]]["data"] for each in (IMAGE, VIDEO, SOUND))
LINK = "http://127.0.0.1:1/a.wav"
BRIEF = {"max_tokens": 4, "temperature": 0, "ignore_eos": True}
MIB = 1 << 20


def text(words):
    return {"type": "text", "text": words}


def given(kind, **value):
    return {"type": kind, kind: value}


def sparse(path, size):
    path.write_bytes(PNG)
    os.truncate(path, size)


def contents(stand_in):
    """Without the files' names, which are for errors."""

    def nameless(value):
        if isinstance(value, dict):
            return {key: nameless(item) for key, item in value.items() if key != "filename"}
        return list(map(nameless, value)) if isinstance(value, list) else value

    return nameless(stand_in.said())


@pytest.fixture
def seer(moe, stand_in):
    """A stand-in whose model takes every kind of media, and some files for it."""
    stand_in.results["inspect"]["capabilities"] += ["image", "video", "audio"]
    for name, data in {"a.png": PNG, "it's é.png": PNG, "b.mkv": MKV, "c.wav": WAV, "nameless": WAV}.items():
        (moe.folder / name).write_bytes(data)
    return stand_in


def test_a_named_file_reaches_a_real_model(moe):
    shutil.copy(MIMO.parent / "small.png", moe.folder / "a.png")
    flags = "--max-tokens=4", "--temperature=0", "--ignore-eos", "--json"
    out, err = moe("run", MIMO, "What is this? ./a.png", "-v", *flags)
    assert "Attached ./a.png (image, 617 B)" in err and "encoded in" in err
    (moe.folder / "cut.png").write_bytes(PNG[:99])
    assert "cut.png: the PNG" in moe("run", MIMO, "a.png or cut.png?", status=1)[1]
    messages = [{"role": "user", "content": [text("What is this? "), given("image_url", url=data_url(PNG))]}]
    asked = moe("rpc", "chat", json.dumps({"model": str(MIMO), "messages": messages, "stream": False} | BRIEF))[0]
    result, wanted = json.loads(out), json.loads(asked)["result"]
    assert result["tokens"] == wanted["tokens"] and wanted["timings"]["encode_ms"] == 0


def test_parts_keep_their_places_and_piped_text_stays_text(moe, seer):
    moe("run", "m", "Is a.png in b.mkv?", "it's é.png", "--attach", "nameless", "--attach", LINK, piped=b"c.wav\n")
    link = given("input_audio", url=LINK)
    assert contents(seer) == [
        [SOUND, link, text("Is "), IMAGE, text(" in "), VIDEO, text("? "), IMAGE, text("\n\nc.wav")]
    ]
    assert "Attached standard input" in moe("run", "m", "What?", piped=PNG)[1]
    assert contents(seer) == [[IMAGE, text("What?")]]
    moe("run", "m", piped=WAV)
    assert contents(seer) == [[SOUND]]
    moe("run", "m", piped=b"ID3 is a tag")
    assert contents(seer) == ["ID3 is a tag"]


def test_a_name_that_is_not_attached_is_sent_as_text_with_the_reason(moe, seer):
    def reason(prompt):
        err = moe("run", "m", prompt)[1]
        assert contents(seer) == [prompt] and "Attached" not in err
        return err

    (moe.folder / "folder.png").mkdir()
    assert "name of ./typo.png: there is no such file" in reason("What is ./typo.png?")
    assert "no such file" in reason("folder.png") and "only with --attach" in reason(LINK)
    assert reason("Rename `a.png` to `b.png`") == "" and "names of 95 more" in reason("x.png " * 100)
    assert "only text" in moe("run", "m", "--raw", "a.png")[1] and seer.last("complete")["prompt"] == "a.png"
    seer.results["inspect"]["capabilities"] = ["chat"]
    assert "name of ./a.png: it cannot take images" in reason("why is ./a.png blurry in my CSS?")
    seer.results["inspect"]["settings"] = {"remote": "http://127.0.0.1:1"}
    assert "another server" in reason("a.png")
    moe("run", "m", "--attach", "a.png")
    assert contents(seer) == [[IMAGE]]


def test_a_file_that_cannot_be_sent_stops_the_run(moe, seer):
    sparse(moe.folder / "huge.mp4", 1 << 40)
    (moe.folder / "empty.png").touch()
    (moe.folder / "notes").write_text("text")
    (moe.folder / "a.png").chmod(0)
    assert "limit is 64 MiB; shorten it" in moe.error(1, "run", "m", "huge.mp4")
    assert "is empty" in moe.error(1, "run", "m", "empty.png")
    assert "Permission denied" in moe.error(
        1, *HEEDING_MODES[1:], BUILD / "moe", "run", "m", "a.png", program=HEEDING_MODES[0]
    )
    assert "only text" in moe.error(2, "run", "m", "--raw", "--attach", "c.wav")
    assert "no prompt" in moe.error(2, "run", "m", "--detach", "--attach", "c.wav")
    assert not seer.last("chat")
    seer.requests.clear()
    assert "No such file" in moe.error(1, "run", "m", "--attach", "typo.png")
    assert "pipe or paste" in moe.error(1, "run", "m", "--attach", "notes") and not seer.requests


def test_files_are_dropped_into_a_chat_and_stay_in_it(moe, seer):
    terminal, here = chat(moe), moe.folder
    for dropped in (
        rf"'{here}/it'\''s é.png' ",
        f'"{here}/it\'s é.png"',
        r"~/it\'s\ é.png ",
        f"{here}/it's é.png",
        (here / "it's é.png").as_uri() + "\r\n",
    ):
        assert "Attached" in enter(terminal, pasted(dropped))
        assert contents(seer)[-1] == [IMAGE]
    enter(terminal, "/set system a.png")
    (here / "it's é.png").unlink()
    enter(terminal, "And c.wav?")
    assert contents(seer) == ["a.png", *[[IMAGE], "Indeed."] * 5, [text("And "), SOUND, text("?")]]


def test_attach_adds_to_the_next_message_alone(moe, seer):
    terminal = chat(moe, "m", "--attach", "a.png")
    enter(terminal, "/attach 'b.mkv' ")
    assert "No such file" in enter(terminal, "/attach typo.png") and "give a path" in enter(terminal, "/attach")
    enter(terminal, "one")
    enter(terminal, "two")
    assert contents(seer) == [[IMAGE, VIDEO, text("one")], "Indeed.", "two"]
    enter(terminal, "/attach a.png")
    enter(terminal, "/clear")
    enter(terminal, "three")
    assert contents(seer) == ["three"]

    sparse(moe.folder / "most.png", 64 * MIB - 100)
    enter(terminal, "a.png")
    enter(terminal, "/attach c.wav")
    said = " ".join(enter(terminal, "most.png").split())
    assert "/clear" in said and "/attach again" in said
    enter(terminal, "four")
    assert contents(seer) == ["three", "Indeed.", [IMAGE], "Indeed.", "four"]


@pytest.mark.parametrize(("stage", "count", "words"), [("media", 0, "Reading the att"), ("encode", 9, "Encoding the")])
def test_the_wait_for_media_is_shown(moe, seer, stage, count, words):
    seer.withheld.add("chat")
    seer.deltas["chat"] = [{"progress": {"stage": stage, "done": count, "total": count}}]
    moe.terminal("run", "m", "a.png").expect_exact(words)


def test_drafts_are_flags_and_settings_and_a_benchmark_has_none(moe, stand_in):
    stand_in.results["chat"]["timings"] = {"drafted_tokens": 9, "accepted_tokens": 7}
    assert "7 of 9 tokens accepted" in moe("run", "m", "Hi", "-v", "--draft", "lookup", "--draft-tokens", "3")[1]
    assert stand_in.last("chat").items() >= {"draft": "lookup", "draft_tokens": 3}.items()
    assert "0 to 15" in moe.error(2, "run", "m", "Hi", "--draft-tokens", "16")
    stand_in.results |= {"configure": {}, "load": {"gpu_blocks": 1}}
    moe("configure", "m", "--draft", "off")
    assert stand_in.last("configure")["settings"] == {"draft": "off"}
    moe("bench", "m", "--rounds", "1")
    assert stand_in.last("complete")["draft"] == "off"


def test_openais_parts_work_whole_and_streamed_and_in_a_large_body(web):
    sound = given("input_audio", data=base64.b64encode(WAV).decode(), format="wav")
    body = {"model": web.name(MIMO), "messages": asking(given("image_url", url=data_url(PNG), detail="low"), sound)}
    wanted = web.rpc.call("chat", model=MIMO, messages=asking(IMAGE, SOUND), **BRIEF)
    for more in {"draft": "mtp", "draft_tokens": 2}, {"padding": "x" * 2 * MIB}:
        reply = web.json(CHAT, body | BRIEF | more)
        assert reply["usage"]["prompt_tokens"] == wanted["usage"]["prompt_tokens"]
        streamed = joined(web.stream(CHAT, body | BRIEF | more), "content")
        assert reply["choices"][0]["message"]["content"] == streamed == wanted["message"]["content"]
    assert web.refused(400, CHAT, body | {"draft": "always"})["param"] == "draft"
    assert "JSON" in web.refused(400, CHAT, b"{" + b" " * 2 * MIB)["message"]
    for _ in range(8):
        web.send(CHAT, body | {"padding": "x" * 2 * MIB}).close()
    eventually(lambda: web.active() == 0)


def test_a_bad_part_is_the_callers_fault_over_http(serve):
    class Nothing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    web = serve("--media-urls", "any")
    with HTTPServer(("127.0.0.1", 0), Nothing) as site:
        threading.Thread(target=site.handle_request, daemon=True).start()
        for content, code in (
            (given("image_url", url=data_url(PNG[:99])), None),
            (given("input_audio", data="AAAA"), "unsupported"),
            (given("image_url", url=f"http://127.0.0.1:{site.server_port}/a.png"), "invalid_image_url"),
        ):
            error = web.refused(400, CHAT, {"model": web.name(COMET), "messages": asking(content), "stream": True})
            assert (error["code"], error["param"]) == (code, "messages[0].content[0]")


def test_another_server_gets_openais_parts_and_no_drafts(far, other):
    png, mkv, wav = (base64.b64encode(data).decode() for data in (PNG, MKV, WAV))
    image, sound = given("image_url", url=f"data:image/png;base64,{png}"), given("input_audio", data=wav, format="wav")
    pairs = [
        (IMAGE, image),
        ({"type": "image_url", "image_url": data_url(PNG)}, image),
        (given("image_url", data=png, detail="low"), given("image_url", **image["image_url"], detail="low")),
        ({"type": "image_url", "image_url": LINK}, given("image_url", url=LINK)),
        (VIDEO, given("video_url", url=f"data:video/webm;base64,{mkv}")),
        (SOUND, sound),
        (given("input_audio", url=data_url(WAV)), sound),
        (given("input_audio", url=LINK), given("audio_url", url=LINK)),
    ]
    sent, wanted = zip(*pairs, strict=True)
    assert "draft" in far.call("chat", model="far", messages=asking(*sent), draft="lookup")["notice"]
    assert "content[0]" in far.refused(
        "invalid_request", "chat", model="far", messages=asking(given("image_url", data=b""))
    )
    [(_, _, body)] = other.asked
    assert body["messages"] == asking(*wanted) and "draft" not in body
    far.call("chat", model="far", messages=HELLO)


def tree(model):
    return {str(path.relative_to(model)): path.read_bytes() for path in model.rglob("*") if path.is_file()}


STRAYS = {f"audio_tokenizer/{name}": b"{}" for name in ("tokenizer_config.json", "chat_template.jinja")}
STRAYS |= {"dflash/config.json": b"{,}", "dflash/model.safetensors": b"x"}
CODEC = {name: data for name, data in tree(MIMO).items() if "/" in name}


@pytest.mark.parametrize(
    ("needed", "unneeded"),
    [
        (tree(MIMO), STRAYS),
        (tree(COMET) | {"video_preprocessor_config.json": b"{}"}, CODEC),
        (model_files(), CODEC | {"preprocessor_config.json": b"{}"}),
    ],
    ids=["mimo", "comet", "text"],
)
def test_a_pull_brings_what_the_towers_need_and_no_more(client, hub, needed, unneeded):
    hub.publish(needed | unneeded)
    env = {"HF_ENDPOINT": hub.url}
    remote = client.call("inspect", model=NAME, remote=True, env=env)
    assert hub.cdn.requests == []
    client.call("pull", model=NAME, env=env)
    stored = client.call("inspect", model=NAME)
    assert remote | {"created": stored["created"]} == stored and hub.fetched() == set(needed)
    assert stored["size_bytes"] == sum(map(len, needed.values()))
    assert ("audio" in stored["capabilities"]) == (unneeded is STRAYS)


def test_the_codec_comes_from_the_hugging_face_cache_too(client, folder):
    write_cache(folder / "cache", "Acme/Tiny", tree(MIMO) | STRAYS)
    client.call("pull", model=NAME, env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "cache")})
    assert {file["name"] for file in client.call("inspect", model=NAME)["files"]} == set(tree(MIMO))
    client.call("chat", model=NAME, messages=asking(SOUND), **BRIEF)


def test_a_codec_that_comes_to_a_folder_or_changes_is_noticed(client, folder):
    model = copy(MIMO, folder)
    (model / "audio_tokenizer").rename(folder / "aside")
    request = {"model": model, "messages": asking(SOUND), **BRIEF}
    client.call("load", model=model)
    client.refused("bad_checkpoint", "chat", **request)
    (folder / "aside").rename(model / "audio_tokenizer")
    client.call("chat", **request)
    (model / "audio_tokenizer/config.json").write_text("{")
    client.refused("bad_checkpoint", "chat", **request)
