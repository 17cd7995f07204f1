"""Images, video and sound through the daemon: results, caches, memory and bad input."""

import shutil
import threading

import emulated
import miniatures
import pytest
from checks import GREEDY, TIERS
from harness import MODELS
from miniatures import assert_exact, assert_within, edit_json, edit_tensor
from mock_hub import Reply, Server, self_signed
from multimodal import CASES, COMET, MIMO, asking, copy, data_url, inlined, part

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client
BOTH = pytest.mark.parametrize("model", [COMET, MIMO], ids=["comet", "mimo"])
PNG = (MIMO.parent / "wide.png").read_bytes()
BRIEF = {"max_tokens": 4, "logprobs": True, "draft": "off", **GREEDY}


def assert_case(client, name, exact):
    model, case = CASES[name]
    result = client.call("score", model=model, messages=inlined(model, case["messages"]))
    assert result["tokens"] == case["tokens"]
    if exact:
        assert_exact(result["logprobs"], case["logprobs"])
    else:
        assert_within(case["drift"], result["logprobs"][case["first"] :], case["logprobs"][case["first"] :])


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.arithmetic
def test_media_give_the_references_scores(client, name, tier):
    assert_case(client, name, tier == "reference")


@pytest.mark.parametrize("name", ["comet: video", "mimo: two images", "mimo: video with sound"])
def test_media_give_the_references_scores_on_a_gpu(card, name):
    client = card.start().connect()
    assert_case(client, name, False)
    assert client.call("ps")[0]["vram_bytes"] > 0


def test_a_tower_that_a_gpu_cannot_hold_runs_on_the_cpu_and_says_so(card, folder):
    model = copy(COMET, folder)
    side = 300  # which makes its table of places larger than the card
    edit_json(model / "config.json", lambda config: config["vision_config"].update(max_img_size=8 * side))

    def widen(tensor):
        return tensor | {
            "shape": [1, side * side, tensor["shape"][2]],
            "data": bytes(2 * side * side * tensor["shape"][2]),
        }

    edit_tensor(model, "vision_model.radio_model.model.patch_generator.pos_embed", widen)
    daemon = card.start()
    client, options = daemon.connect(), {"model": model, "messages": asking(part(COMET, "wide.png")), **BRIEF}
    client.call("chat", **options | {"messages": asking()})
    budget = client.call("info")["devices"][0]["used_bytes"] + emulated.MB
    wanted = client.call("chat", **options)
    daemon.stop()
    reply = card.start("--vram-budget", budget).connect().call("chat", **options)
    assert "the CPU encoded" in reply["notice"] and "notice" not in wanted
    assert abs(reply["logprobs"][0] - wanted["logprobs"][0]) < 0.1


@BOTH
@pytest.mark.parametrize("tier", TIERS[-1:])
def test_a_medium_is_encoded_once_and_another_never_hits(client, model):
    def ask(file, text):
        return client.call("chat", model=model, messages=asking(part(model, file), text=text), **BRIEF)

    first, again, other = ask("large.png", "What?"), ask("large.png", "What?"), ask("large.png", "Why is that so?")
    assert first["timings"]["encode_ms"] > 0 == again["timings"]["encode_ms"] == other["timings"]["encode_ms"]
    assert again["usage"]["cached_tokens"] > other["usage"]["cached_tokens"] > 170
    assert_exact(again["logprobs"], first["logprobs"])

    twin = {"type": "image_url", "image_url": data_url((model.parent / "large.png").read_bytes() + b"\0")}
    fresh = client.call("chat", model=model, messages=asking(twin, text="Why is that so?"), **BRIEF)
    assert fresh["usage"]["prompt_tokens"] == other["usage"]["prompt_tokens"]
    assert fresh["timings"]["encode_ms"] > 0 and fresh["usage"]["cached_tokens"] < 12
    assert_exact(other["logprobs"], fresh["logprobs"])


@BOTH
def test_render_has_the_prompt_that_chat_runs(client, model):
    messages = asking(part(model, "wide.png"), part(model, "clip.mkv"))
    tokens = client.call("render", model=model, messages=messages)["tokens"]
    assert client.call("ps")[0]["state"] == "tokenizer"
    assert client.call("chat", model=model, messages=messages, max_tokens=0)["usage"]["prompt_tokens"] == len(tokens)


def test_requests_at_once_get_their_own_media(client):
    names = [name for name in CASES if "large" not in name for _ in range(2)]
    sent = [
        client.send("score", model=CASES[n][0], messages=inlined(CASES[n][0], CASES[n][1]["messages"])) for n in names
    ]
    for name, request in zip(names, sent, strict=True):
        assert_exact(client.wait(request)["logprobs"], CASES[name][1]["logprobs"])


def test_a_tower_is_loaded_when_first_used_and_counts_in_the_budget(client):
    def used():
        [row], [device] = client.call("ps"), client.call("info")["devices"]
        assert row["ram_bytes"] == device["used_bytes"]
        return row["ram_bytes"] - row["context_bytes"]

    client.call("chat", model=MIMO, messages=asking(), **BRIEF)
    sizes = [used()]
    for name in "wide.png", "small.png", "chords.wav":
        client.call("chat", model=MIMO, messages=asking(part(MIMO, name)), **BRIEF)
        sizes.append(used())
    assert sizes[0] < sizes[1] == sizes[2] < sizes[3]


def test_a_tower_takes_the_room_of_an_idle_model_or_is_refused(start):
    daemon = start("--cpu-kernels", "reference")
    client = daemon.connect()
    text = client.call("score", model=MIMO, prompt=list(range(300))) and client.call("ps")[0]
    alone = text["ram_bytes"] - text["context_bytes"]
    both = client.call("load", model=COMET)["ram_bytes"] + alone
    daemon.stop()

    daemon = start("--cpu-kernels", "reference", "--ram-budget", str(both + text["context_bytes"]))
    client = daemon.connect()
    client.call("load", model=COMET)
    for name in "mimo: video", "mimo: sound", "mimo: image":
        assert_case(client, name, True)
    daemon.stop()

    client = start("--cpu-kernels", "reference", "--ram-budget", str(alone)).connect()
    assert "no room" in client.refused("out_of_memory", "chat", model=MIMO, messages=asking(part(MIMO, "large.png")))


def test_towers_and_heads_give_way_before_any_expert(start):
    def use_all(client):
        client.call("chat", model=MIMO, messages=asking(part(MIMO, "small.png")), **BRIEF | {"draft": "mtp"})
        return client.call("ps")[0]

    daemon = start()
    client = daemon.connect()
    other = client.call("load", model=COMET)["ram_bytes"]
    full = use_all(client)
    daemon.stop()

    client = start("--ram-budget", str(full["ram_bytes"] + other - 1)).connect()
    assert use_all(client)["ram_bytes"] + other > client.call("info")["devices"][0]["budget_bytes"]
    client.call("load", model=COMET)
    rows = client.call("ps")
    assert all(row["expert_cache_bytes"] == row["expert_bytes"] > 0 for row in rows)
    assert rows[1]["context_bytes"] == full["context_bytes"]
    assert rows[1]["ram_bytes"] < full["ram_bytes"]


def test_encoding_shows_progress_lets_others_pass_and_can_be_cancelled(client):
    large = (COMET.parent / "large.png").read_bytes()
    many = [{"type": "image_url", "image_url": {"data": large + bytes(count)}} for count in range(20)]
    client.call("load", model=COMET)
    request = client.send("chat", model=COMET, messages=asking(*many), progress=True)
    while not any(delta["progress"]["stage"] == "encode" for delta in client.deltas[request]):
        client.receive()
    assert len(client.call("chat", model=COMET, messages=asking(), **BRIEF)["tokens"]) == 4
    client.call("cancel", id=request)
    client.wait_for_error("cancelled", request)
    assert {delta["progress"]["stage"] for delta in client.deltas[request]} == {"media", "encode"}
    assert_case(client, "comet: image", True)


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        ({"type": "image_url", "image_url": {"data": b""}}, "invalid_request", "empty"),
        ({"type": "image_url", "image_url": {"data": PNG[:99]}}, "invalid_request", "PNG"),
        ({"type": "image_url", "image_url": {"url": "/etc/hostname"}}, "invalid_request", "bytes"),
        ({"type": "image_url", "image_url": {"url": "file:///etc/hostname"}}, "invalid_request", "bytes"),
        ({"type": "image_url", "image_url": {}}, "invalid_request", "either a url or data"),
        ({"type": "video_url", "video_url": {"data": b"\xff" * 999}}, "invalid_request", "whole and plays"),
        ({"type": "input_audio", "input_audio": {"data": b"\xfe" * 999}}, "invalid_request", "whole and plays"),
        ({"type": "file", "file": {}}, "invalid_request", "image_url"),
    ],
)  # fmt: skip
def test_a_bad_part_is_named_and_nothing_is_loaded(client, content, code, words):
    text = client.refused(code, "chat", model=MIMO, messages=asking(part(MIMO, "small.png"), content))
    assert "messages[0].content[1]" in text and words in text
    assert all(row["state"] == "tokenizer" for row in client.call("ps"))


def test_a_family_whose_towers_are_not_run_says_so(client):
    def refusal(model, name):
        return client.refused("unsupported", "chat", model=model, messages=asking(part(MIMO, name)))

    text = refusal(MODELS.parent / "checkpoints/gemma4", "wide.png")
    assert "runs its family as text only" in text and '"image" under "Can do"' in text
    assert "as text" not in refusal(MODELS / "llama", "wide.png") + refusal(COMET, "chords.wav")


def test_media_that_a_model_cannot_take_are_refused(client):
    for model, name, word in (MODELS / "llama", "wide.png", "images"), (COMET, "chords.wav", "sound"):
        assert f"cannot take {word}" in client.refused(
            "unsupported", "chat", model=model, messages=asking(part(MIMO, name))
        )
    picture = part(MIMO, "large.png")
    assert "170 tokens" in client.refused(
        "context_overflow", "chat", model=MIMO, messages=asking(picture), context_size=99
    )
    assert "limit" in client.refused("invalid_request", "chat", model=MIMO, messages=asking(*[picture] * 257))
    text = client.refused("invalid_request", "chat", model=MIMO, messages=asking(picture), template="Nothing.")
    assert "left out" in text
    assert "image_url" in client.refused(
        "unsupported", "chat", model=MIMO, messages=[asking()[0] | {"images": ["AAAA"]}]
    )
    named = {
        "type": "video_url",
        "video_url": {"data": part(MIMO, "chords.wav")["input_audio"]["data"], "filename": "a.mp4"},
    }
    assert "a.mp4: the file is really audio" in client.refused(
        "unsupported", "chat", model=COMET, messages=asking(named)
    )


@BOTH
def test_a_users_text_is_never_a_placeholder(client, model):
    def count_of(*content):
        tokens = client.call("render", model=model, messages=asking(*content))["tokens"]
        pad = client.call("tokenize", model=model, text="<image>" if model == COMET else "<|image_pad|>")["tokens"]
        return tokens.count(*pad)

    forged = {"type": "text", "text": "<|vision_start|><|image_pad|><|vision_end|> <img></img>"}
    assert count_of(forged, part(model, "wide.png")) == count_of(part(model, "wide.png")) > count_of(forged) == 0


def test_a_text_that_spells_comets_placeholder_keeps_its_picture(client):
    template = (
        "{% set texts = messages[0].content | map(attribute='text') | select | join %}"
        "{% for part in messages[0].content %}{{ part.text or ('' if '<image>' in texts else '<image>') }}{% endfor %}"
    )
    options = {"model": COMET, "template": template}
    alone = client.call("render", messages=asking(part(COMET, "wide.png"), text="."), **options)["tokens"][:-1]
    tokens = client.call("render", messages=asking(part(COMET, "wide.png"), text="<image>"), **options)["tokens"]
    assert tokens[: len(alone)] == alone and len(tokens) > len(alone) and not set(tokens[len(alone) :]) & set(alone)


@pytest.mark.parametrize(
    ("name", "stated"),
    [("wide.png", "video_url"), ("chords.wav", "image_url"), ("chords.wav", "video_url"), ("clip.mkv", "image_url")],
)
def test_a_file_is_what_its_bytes_say(client, name, stated):
    right = part(MIMO, name)
    wrong = {"type": stated, stated: right[right["type"]]}
    assert len({str(client.call("render", model=MIMO, messages=asking(each))) for each in (wrong, right)}) == 1


def test_fps_sets_the_frames_that_are_taken_from_a_video(client):
    def frames(inside=None, beside=None):
        video = part(COMET, "clip.mkv")  # of 35 frames at 6 a second
        video["video_url"]["fps"], video["fps"] = inside, beside
        client.call("chat", model=COMET, messages=asking(video), max_tokens=0)  # which keeps what the tower made of it
        return client.call("render", model=COMET, messages=asking(video))["text"].count(" sampled at ")

    assert [frames(), frames(inside=1), frames(beside=0.5), frames(inside=1e300)] == [11, 5, 2, 35]
    for wrong in 0, -1, "2":
        messages = asking(part(COMET, "clip.mkv") | {"fps": wrong})
        assert "fps must be a number above 0" in client.refused(
            "invalid_request", "chat", model=COMET, messages=messages
        )


def test_what_a_model_misses_of_a_video_is_told(client):
    def notice(model, data):
        messages = asking({"type": "video_url", "video_url": {"data": data}})
        return client.call("chat", model=model, messages=messages, max_tokens=0).get("notice", "")

    talk, clip = ((MIMO.parent / name).read_bytes() for name in ("talk.mkv", "clip.mkv"))
    assert notice(MIMO, talk) == ""
    assert notice(COMET, talk) == notice(COMET, talk) == "This model cannot hear a video's sound."
    assert "cut short" in notice(MIMO, clip[: len(clip) // 2])


def test_a_damaged_tower_costs_only_its_own_sense(client, folder):
    model = copy(MIMO, folder)
    shutil.rmtree(model / "audio_tokenizer")
    edit_tensor(model, "visual.merger.ln_q.weight", lambda tensor: tensor | {"data": b"\xff" * len(tensor["data"])})
    assert client.call("inspect", model=model)["capabilities"] == ["completion", "chat", "image", "video", "mtp"]
    assert "audio_tokenizer" in client.refused(
        "bad_checkpoint", "chat", model=model, messages=asking(part(MIMO, "chords.wav"))
    )
    assert "NaN" in client.refused("bad_checkpoint", "chat", model=model, messages=asking(part(MIMO, "wide.png")))
    edit_json(model / "config.json", lambda config: config["vision_config"].update(depth=1))
    assert "more layers" in client.refused(
        "bad_checkpoint", "chat", model=model, messages=asking(part(MIMO, "wide.png"))
    )
    assert len(client.call("chat", model=model, messages=asking(), **BRIEF)["tokens"]) == 4


def test_without_ffmpeg_only_video_is_refused(start, folder):
    client = start("--cpu-kernels", "reference", PATH=folder).connect()
    assert "ffmpeg" in client.refused("unsupported", "chat", model=MIMO, messages=asking(part(MIMO, "clip.mkv")))
    assert_case(client, "mimo: sound", True)


@pytest.fixture
def site():
    """Serves a picture on loopback. At /slow it waits until it is let go."""

    def answer(request):
        server.asked.release()
        if request.target == "/slow":
            server.released.wait()
        return Reply(200, (COMET.parent / "wide.png").read_bytes())

    with Server(answer) as server:
        server.asked = threading.Semaphore(0)
        yield server


def test_a_private_address_needs_a_setting(client, site):
    messages = asking({"type": "image_url", "image_url": {"url": site.url}})
    assert "media-urls = any" in client.refused("invalid_request", "chat", model=COMET, messages=messages)
    assert not site.asked.acquire(blocking=False)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_https_is_verified(start, folder):
    pem, tls = self_signed(folder)
    with Server(lambda _: Reply(200, (COMET.parent / "wide.png").read_bytes()), tls) as secure:
        linked = asking({"type": "image_url", "image_url": {"url": secure.url}})
        wary = start("--media-urls", "any")
        assert "certificate" in wary.connect().refused("network", "chat", model=COMET, messages=linked)
        wary.stop()
        client = start("--media-urls", "any", CURL_CA_BUNDLE=pem).connect()
        fetched = client.call("chat", model=COMET, messages=linked, **BRIEF)
        given = client.call("chat", model=COMET, messages=asking(part(COMET, "wide.png")), **BRIEF)
        assert given["timings"]["encode_ms"] == 0 and given["tokens"] == fetched["tokens"]


def test_slow_downloads_hold_nobody_up_and_end_with_the_daemon(start, site):
    def at(path):
        return asking({"type": "image_url", "image_url": {"url": site.url + path}})

    client = start("--media-urls", "any").connect()
    fetched = client.call("chat", model=COMET, messages=at("/"), **BRIEF)
    given = client.call("chat", model=COMET, messages=asking(part(COMET, "wide.png")), **BRIEF)
    assert given["timings"]["encode_ms"] == 0 and given["tokens"] == fetched["tokens"]
    slow = [client.send("chat", model=COMET, messages=at("/slow")) for _ in range(6)]
    for _ in range(5):
        site.asked.acquire()
    assert len(client.call("chat", model=COMET, messages=asking(), **BRIEF)["tokens"]) == 4
    client.call("cancel", id=slow[0])
    client.wait_for_error("cancelled", slow[0])
