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


FIRST_GEMMA_3 = {
    "gemma3.rope.freq_base": None,
    "gemma3.rope.freq_base_swa": None,
    "gemma3.rope.global.freq_base": 9000.0,
    "gemma3.rope.local.freq_base": 300.0,
}


def test_the_cap_that_the_first_converter_gave_gemma_3_is_dropped(client, folder):
    cap = {"gemma3.final_logit_softcapping": 30.0}
    assert_scores(client, "gemma3", edited("gemma3", folder / "first.gguf", FIRST_GEMMA_3 | cap))
    wanted = expected("gemma3")
    capped = client.call("score", model=edited("gemma3", folder / "later.gguf", cap), prompt=wanted["tokens"])
    assert capped["logprobs"] != pytest.approx(wanted["logprobs"], abs=miniatures.EXACT)


def test_gemma_3_with_a_tower_gets_the_context_and_the_scaling_that_the_first_converter_lost(client, folder):
    lost = {"gemma3.context_length": 8192, "gemma3.rope.scaling.type": None, "gemma3.rope.scaling.factor": None}
    model = edited("gemma3", folder / "tower.gguf", FIRST_GEMMA_3 | lost | {"gemma3.vision.block_count": 2})
    assert_scores(client, "gemma3", model)
    assert client.call("inspect", model=model)["context_length"] == 131072
    text = edited("gemma3", folder / "text.gguf", FIRST_GEMMA_3 | lost)
    assert client.call("inspect", model=text)["context_length"] == 8192


def test_gemma_3_puts_no_space_before_a_text_though_the_file_does_not_say_so(client, folder):
    """The file also has an image's token, beyond the rows of the embedding."""
    base, wanted = VOCABULARIES["bases"]["gemma3"], VOCABULARIES["gemma3"]
    vocabulary = base | {"add_space_prefix": None, "pre": "default", "eos_token_id": 2}
    for key, more in ("tokens", "<image_soft_token>"), ("token_type", 4), ("scores", -1000.0):
        vocabulary[key] = [*base[key], more]
    keys = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    model = edited("gemma3", folder / "m.gguf", keys, {"token_embd.weight": zeros(12, len(base["tokens"]))})
    assert client.call("score", model=model, prompt=wanted["text"])["tokens"] == [1, *wanted["ids"]]
    assert client.call("detokenize", model=model, tokens=wanted["ids"])["text"] == wanted["text"].replace("▁", " ")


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
