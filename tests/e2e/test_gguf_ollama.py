"""The files that Ollama's own converter writes, from tests/reference/make_gguf_ollama.py."""

import miniatures
import pytest
from checks import GREEDY
from gguf_files import GGUF, assert_scores, edited, expected, first_file, read, write, zeros

client, daemons, tier = miniatures.client, miniatures.daemons, miniatures.tier
NAMES = sorted(path.stem for path in GGUF.glob("ollama/*.json"))
VOCABULARIES = expected("vocabularies")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.arithmetic
def test_a_converted_model_agrees_with_its_original(client, name):
    model = first_file(f"ollama/{name}")
    assert read(model)[0]["general.architecture"] == name.partition(".")[0]
    assert_scores(client, f"ollama/{name}", model)


def test_gemma_4_as_it_was_first_published(client, folder):
    keys, tensors = read(first_file("ollama/gemma4"))
    for layer in range(2):
        tensors[f"blk.{layer}.ffn_gate_inp.per_expert_scale"] = tensors.pop(f"blk.{layer}.ffn_down_exps.scale")
    tensors["model.vision_tower.std_bias"] = zeros(4)
    assert_scores(client, "ollama/gemma4", write(folder / "m.gguf", keys, tensors))


@pytest.mark.parametrize(
    ("name", "meant"), [("gptoss", "gpt-4o"), ("mistral3", "tekken"), ("lfm2", "lfm2"), ("nemotron_h_moe", "pixtral")]
)
def test_the_default_pretokenizer_stands_for_the_familys(client, folder, name, meant):
    own_keys, tensors = read(first_file(f"ollama/{name}"))
    assert own_keys["tokenizer.ggml.pre"] == "default"
    [wanted] = [result for result in VOCABULARIES["results"] if {"pre": meant} in result["changes"]]
    base = VOCABULARIES["bases"][wanted["base"]]
    keys = {f"tokenizer.ggml.{key}": value for key, value in base.items()}
    embedding = zeros(tensors["token_embd.weight"].shape[0], len(base["tokens"]))
    model = edited(f"ollama/{name}", folder / "m.gguf", keys, {"token_embd.weight": embedding, "output.weight": None})
    assert client.call("score", model=model, prompt=wanted["text"])["tokens"] == wanted["ids"]


def test_padding_is_neither_read_nor_drawn(client):
    model = first_file("ollama/qwen35")
    padding = read(model)[0]["tokenizer.ggml.tokens"].index("[PAD0]")
    assert max(client.call("tokenize", model=model, text="[PAD0]")["tokens"]) < padding
    reply = client.call("complete", model=model, prompt=[1], max_tokens=1, logit_bias={str(padding): 100}, **GREEDY)
    assert reply["tokens"][0] < padding


def test_a_file_without_a_template_chats_once_it_is_given_one(client, folder):
    model = edited("ollama/gptoss", folder / "m.gguf", {"tokenizer.chat_template": None})
    ask = {"model": model, "messages": [{"role": "user", "content": "the"}], "max_tokens": 2, "ignore_eos": True}
    assert "`moe configure --template`" in client.refused("unsupported", "chat", **ask)
    client.call("configure", model=model, settings={"template": "{{ messages[0].content }}"})
    assert client.call("chat", **ask)["usage"]["completion_tokens"] == 2
