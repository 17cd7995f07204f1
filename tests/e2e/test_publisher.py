"""What a checkpoint's publisher asks for beside its weights: how to sample, and tokens that tokenizer.json lacks."""

import json
import shutil
from pathlib import Path

import gguf_files
import miniatures
import pytest
from harness import MODELS
from miniatures import CHECKPOINTS, edit_json
from scripted import scripted_model

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client
NEUTRAL = {"top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
OWN_DEFAULTS = {"temperature": 0.7, "min_p": 0.05}


def drawn(client, model, **options):
    options = {"prompt": [5, 6, 7], "max_tokens": 100, "ignore_eos": True, "seed": 1, "draft": "off"} | options
    return client.call("complete", model=model, **options)["tokens"]


def with_generation_config(original, folder, config):
    model = shutil.copytree(original, folder / "model")
    (model / "generation_config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(
    ("name", "config", "meant"),
    [
        ("llama", {"do_sample": False, "temperature": 1.0, "top_p": 0.95}, {"temperature": 1, "top_p": 0.95}),
        ("llama", {"do_sample": False, "top_k": 20}, {"temperature": 1, "top_k": 20}),
        ("llama", {"do_sample": True, "top_p": 0.9}, {"temperature": 1, "top_p": 0.9}),
        ("llama", {"do_sample": False}, {"temperature": 0}),
        ("llama", {"do_sample": True}, OWN_DEFAULTS),
        ("llama", {"presence_penalty": 1.5}, OWN_DEFAULTS | {"presence_penalty": 1.5}),
        ("llama", {"frequency_penalty": 0.5}, OWN_DEFAULTS | {"frequency_penalty": 0.5}),
        ("gpt_oss", {"do_sample": True}, {"temperature": 1}),
        ("gpt_oss", {"temperature": 0.6}, {"temperature": 0.6}),
        ("gpt_oss", {"top_k": 9}, {"temperature": 1, "top_k": 9}),
    ],
)
def test_the_defaults_are_what_the_publisher_means(client, folder, name, config, meant):
    model = with_generation_config((CHECKPOINTS if name == "gpt_oss" else MODELS) / name, folder, config)
    assert drawn(client, model) == drawn(client, model, **NEUTRAL | meant)


def test_a_familys_advice_holds_for_its_gguf(client):
    model = gguf_files.first_file("gpt-oss")
    assert drawn(client, model) == drawn(client, model, temperature=1, **NEUTRAL)


def test_suppressed_tokens_are_never_drawn(client, folder):
    config = {"suppress_tokens": [10, 10**6], "bad_words_ids": [[11], [12, 13]]}
    gguf = gguf_files.edited("gpt-oss", folder / "m.gguf", {"tokenizer.ggml.suppress_tokens": [10, 11]})
    for model in with_generation_config(MODELS / "llama", folder, config), gguf:
        assert drawn(client, model, logit_bias={"10": 100, "11": 100, "12": 60}, max_tokens=3) == [12] * 3


@pytest.mark.parametrize(("last_n", "window"), [(None, 64), (3, 3), (-1, 100), (0, 0)])
@pytest.mark.arithmetic
def test_a_ggufs_repetition_penalty_is_for_its_last_tokens(client, folder, last_n, window):
    """As in llama.cpp. The penalty reorders the two likeliest tokens just when the prompt has the first that late."""
    keys = {"general.sampling.penalty_repeat": 100.0, "general.sampling.penalty_last_n": last_n}
    model = gguf_files.edited("gpt-oss", folder / "m.gguf", keys)
    seen = set()
    for token in range(10, 50):
        for distance in 3, 4, 64, 65:
            options = {"prompt": [token] + [5] * (distance - 1), "max_tokens": 1, "temperature": 0}
            options["logit_bias"] = {str(token): 3}
            plain, penalised = (drawn(client, model, repetition_penalty=each, **options) for each in (1, 100))
            if plain == [token] != penalised:
                assert drawn(client, model, **options) == (penalised if distance <= window else plain)
                seen.add(distance)
    assert len(seen) == 4


def test_stop_strings_end_a_reply_beside_those_of_the_request(client, folder):
    model = scripted_model(folder / "model", ["one", " two", " User:", " three"])
    Path(model, "generation_config.json").write_text('{"stop_strings": ["User:"]}')
    options = {"model": model, "prompt": "x", "max_tokens": 4}
    assert client.call("complete", **options)["text"] == "one two "
    assert client.call("complete", stop="three", **options)["text"] == "one two "
    assert client.call("complete", stop="two", **options)["text"] == "one "
    assert client.call("complete", ignore_eos=True, **options)["text"] == "one two User: three"


def test_a_token_that_only_the_tokenizers_config_lists_is_one_token_and_is_drawn(client, folder):
    model = Path(scripted_model(folder / "model", ["one", "<mark>"]))
    moved = {}
    edit_json(model / "tokenizer.json", lambda file: moved.update({file["model"]["vocab"].pop("<mark>"): "<mark>"}))
    decoder = {number: {"content": content, "special": False} for number, content in moved.items()}
    edit_json(model / "tokenizer_config.json", lambda config: config.update(added_tokens_decoder=decoder))
    assert client.call("tokenize", model=model, text="<mark>")["tokens"] == list(moved)
    assert client.call("complete", model=model, prompt="x", max_tokens=5)["text"] == "one<mark>"


def test_a_ggufs_token_stays_of_its_type_whatever_it_is_named(client, folder):
    keys, _ = gguf_files.read(gguf_files.first_file("gpt-oss"))
    model = gguf_files.edited(
        "gpt-oss", folder / "m.gguf", {"tokenizer.ggml.padding_token_id": keys["tokenizer.ggml.tokens"].index("h")}
    )
    original = client.call("tokenize", model=gguf_files.first_file("gpt-oss"), text="the other")
    assert client.call("tokenize", model=model, text="the other") == original
