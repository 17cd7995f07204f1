"""Fill-in-the-middle. The layouts that are expected are those of each family's paper or model card."""

import json
from pathlib import Path

import pytest
from harness import MODELS
from infill_markers import GRANITE, ids
from scripted import scripted_model

QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
DEEPSEEK = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"]
SEED = ["<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>"]
LLAMA = ["▁<PRE>", "▁<SUF>", "▁<MID>"]
ABOVE = "one\n" * 8
OTHERS = {"context": [{"filename": "a.c", "text": "int a;"}], "filename": "b.c"}


def edit_tokenizer(model, edit):
    path = Path(model) / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    edit(tokenizer)
    path.write_text(json.dumps(tokenizer))


def coder(folder, markers, pieces=("ALPHA", "BETA")):
    """Qwen and DeepSeek do not flag their markers as special."""

    def unflag(tokenizer):
        for token in tokenizer["added_tokens"]:
            token["special"] = token["content"] not in QWEN + DEEPSEEK

    model = scripted_model(folder / "coder", pieces, special=markers)
    edit_tokenizer(model, unflag)
    return model


def assert_prompt(client, model, expected, **options):
    """The prefix cache shows what a request was laid out as."""
    usage = client.call("complete", model=model, max_tokens=0, **options)["usage"]
    probe = client.call("complete", model=model, prompt=[*expected, 0], max_tokens=0)["usage"]
    assert usage["prompt_tokens"] == probe["cached_tokens"] == len(expected)


@pytest.mark.parametrize(
    ("markers", "options", "parts"),
    [
        (GRANITE, {}, [f"<fim_prefix>{ABOVE}<fim_suffix>END<fim_middle>"]),
        (
            GRANITE,
            OTHERS,
            ["<fim_prefix><filename>a.c\nint a;\n<filename>b.c\n", f"{ABOVE}<fim_suffix>END<fim_middle>"],
        ),
        (
            QWEN,
            OTHERS,
            [f"<|file_sep|>a.c\nint a;\n<|file_sep|>b.c\n<|fim_prefix|>{ABOVE}<|fim_suffix|>END<|fim_middle|>"],
        ),
        (DEEPSEEK, OTHERS, ["<｜fim▁begin｜># a.c\nint a;\n", "# b.c\n", f"{ABOVE}<｜fim▁hole｜>END<｜fim▁end｜>"]),
        (SEED, {}, [f"<[fim-suffix]>END<[fim-prefix]>{ABOVE}<[fim-middle]>"]),
    ],
)
def test_each_family_gets_its_layout(client, folder, markers, options, parts):
    model = coder(folder, markers)
    expected = ids(client, model, *parts, "two\nthree")
    assert_prompt(client, model, expected, prompt=f"\ufeff{ABOVE}two\nthree", suffix="END", **options)


def test_sentencepiece_puts_a_space_before_the_prefix_alone(client, folder):
    model = coder(folder, LLAMA)
    letters = ["▁", "\n", "o", "n", "e", "<s>", *LLAMA]

    def respell(tokenizer):
        space = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        tokenizer["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, space]}
        tokenizer["decoder"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
        tokenizer["pre_tokenizer"] = None
        tokenizer["model"] |= {"vocab": {letter: at for at, letter in enumerate(letters)}, "merges": []}
        tokenizer["added_tokens"] = [
            tokenizer["added_tokens"][0] | {"id": letters.index(marker), "content": marker} for marker in LLAMA
        ]

    edit_tokenizer(model, respell)
    expected = [letters.index(each) for each in ["▁<PRE>", "▁", *ABOVE, "▁<SUF>", *"no", "▁<MID>", *"on"]]
    assert_prompt(client, model, expected, prompt=f"{ABOVE}on", suffix="no")


@pytest.mark.parametrize("markers", [GRANITE, QWEN, DEEPSEEK])
def test_typed_markers_stay_text(client, folder, markers):
    model = coder(folder, markers)
    plain = str(MODELS / "llama")  # the same vocabulary, without the markers
    for marker in markers:
        text = ids(client, plain, marker[0], marker[1:]) if markers != GRANITE else ids(client, plain, marker)
        expected = [*ids(client, model, *markers[:2]), *text, *ids(client, model, markers[2]), *text]
        assert_prompt(client, model, expected, prompt=marker, suffix=marker)


@pytest.mark.parametrize("markers", [GRANITE, QWEN])
def test_a_reply_ends_where_another_file_would_begin(client, folder, markers):
    model = coder(folder, markers, ["ALPHA", markers[3], "BETA"])
    reply = client.call("complete", model=model, prompt="", suffix="")
    assert (reply["text"], reply["finish_reason"], len(reply["tokens"])) == ("ALPHA", "stop", 2)
    assert client.call("complete", model=model, prompt="", suffix="", ignore_eos=True, max_tokens=3)["text"].endswith(
        "BETA"
    )
    assert client.call("complete", model=model, prompt="a")["text"].endswith("BETA")


def test_texts_that_come_again_get_their_own_tokens(client, folder):
    model = coder(folder, GRANITE)
    for number in [*range(30), 29, 28, 0]:  # more than are remembered
        suffix = "a line below\n" * 20 + f"{number:02}"
        expected = ids(client, model, f"<fim_prefix><fim_suffix>{suffix}<fim_middle>")
        assert_prompt(client, model, expected, prompt="", suffix=suffix)


def test_a_keystroke_costs_only_its_own_tokens(client, folder):
    model = coder(folder, GRANITE)
    before, typed = "a line above the cursor\n" * 64, "x = 1\n  y = 2\n"
    options = {"model": model, "suffix": "\na line below" * 20, "max_tokens": 2, **OTHERS}
    assert client.call("complete", prompt=before, **options)["usage"]["prompt_tokens"] > 300
    for count in range(1, len(typed) + 1):
        usage = client.call("complete", prompt=before + typed[:count], **options)["usage"]
        assert usage["prompt_tokens"] - usage["cached_tokens"] <= 3, typed[:count]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_token_that_is_half_typed_is_finished(client, folder, temperature):
    options = {"model": coder(folder, GRANITE, ["QUIT", " NOW"]), "suffix": "", "temperature": temperature}
    assert client.call("complete", prompt="x = Q", **options)["text"] == "UIT NOW"
    assert not client.call("complete", prompt="x = Z", max_tokens=1, **options)["text"]


def test_wrong_requests_are_refused_by_name(client, folder):
    model = coder(folder, GRANITE)
    for named, options in [
        ("suffix", {"suffix": 5}),
        ("suffix", {"suffix": b"\xff"}),
        ("prompt", {"suffix": "", "prompt": [1, 2]}),
        ("suffix", {"context": []}),
        ("suffix", {"filename": "a.c"}),
        ("context[0]", {"suffix": "", "context": ["text"]}),
        ("context[1]", {"suffix": "", "context": [{"text": ""}, {"filename": 1, "text": ""}]}),
        ("1024", {"suffix": "", "context": [{"text": ""}] * 1025}),
    ]:
        assert named in client.refused("invalid_request", "complete", **({"model": model, "prompt": "a"} | options))
    client.refused("context_overflow", "complete", model=model, prompt="a", suffix="b " * 5000)


def test_a_model_needs_all_three_markers(client, folder):
    model = coder(folder, GRANITE[:2])
    assert "fill-in-the-middle" in client.refused("unsupported", "complete", model=model, prompt="a", suffix="")
