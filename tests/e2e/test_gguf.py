"""Local GGUF files: each family against its original, the tokenizers against llama.cpp, chats, and damaged files."""

import shutil
import struct
from pathlib import Path

import miniatures
import pytest
from checks import GREEDY
from gguf_files import BF16, GGUF, Tensor, assert_scores, edited, expected, first_file, pack, read, write, zeros
from harness import MODELS
from miniatures import refusal

client, daemons, tier = miniatures.client, miniatures.daemons, miniatures.tier
FAMILIES = {"gpt-oss": "gpt_oss", "mimo2": "mimo_v2", "nemotron_h_moe": "nemotron_h", "qwen3moe": "qwen3_moe"}
FAMILIES |= {name: name for name in ("granite", "granitemoe", "llama", "nemotron_h", "qwen2", "qwen3")}
FAMILIES |= dict.fromkeys(("granitehybrid", "granitehybrid.dense", "granite.4", "granitemoe.4"), "granitemoehybrid")
FAMILIES |= {"llama.mistral": "llama"}
FAMILIES |= {"qwen35": "qwen3_5", "qwen35moe": "qwen3_5_moe", "qwen3next": "qwen3_next", "qwen4exp": "qwen4_exp"}
FAMILIES |= {"gemma3": "gemma3", "gemma4": "gemma4", "gemma4.edge": "gemma4", "muse-glimmer": "muse_glimmer"}
FAMILIES |= {"lfm2": "lfm2", "lfm2moe": "lfm2_moe", "mistral3": "ministral3"}
FAMILIES |= dict.fromkeys(("deepseek2", "deepseek2.plain_q"), "glm4_moe_lite")
VOCABULARIES = expected("vocabularies")
HELLO = [{"role": "user", "content": "the"}]


@pytest.mark.parametrize("name", sorted(FAMILIES))
@pytest.mark.arithmetic
def test_a_converted_model_agrees_with_its_original(client, name):
    model, chat = first_file(name), expected(name)["chat"]
    assert read(model)[0]["general.architecture"] == name.partition(".")[0]
    assert_scores(client, name, model)
    assert client.call("inspect", model=model)["architecture"] == FAMILIES[name]
    assert client.call("render", model=model, messages=chat["messages"]) == {
        key: chat[key] for key in ("text", "tokens")
    }


def test_version_2_another_alignment_and_tensors_that_are_not_needed(client, folder):
    keys, _ = read(first_file("mimo2"))
    lists = ("mimo2.attention.head_count_kv", "mimo2.attention.sliding_window_pattern")
    assert keys["mimo2.nextn_predict_layers"] == 3 and all(len(keys[key]) == 5 for key in lists)
    further = {
        "blk.0.attn_k.k_scale": zeros(1),
        "blk.2.attn_norm.weight": zeros(16),
        "blk.4.nextn.enorm.weight": zeros(16),
    }
    assert_scores(client, "mimo2", edited("mimo2", folder / "m.gguf", {"general.alignment": 256}, further, version=2))


def test_older_files_of_gpt_oss_do_not_say_that_its_rope_is_untruncated(client, folder):
    assert_scores(client, "gpt-oss", edited("gpt-oss", folder / "m.gguf", {"gpt-oss.rope.scaling.yarn_truncate": None}))


def test_granite_4_has_rope_if_the_file_says_so(client, folder):
    """The converter turns RoPE off in every model with a Mamba layer, whatever its config says."""
    name, key = "granitehybrid.rope", "granitehybrid.rope.scaling.finetuned"
    assert not read(first_file(name))[0][key]
    assert_scores(client, name, edited(name, folder / "on.gguf", {key: True}))
    assert_scores(client, name, edited(name, folder / "unsaid.gguf", {key: None}))


def test_granite_3_without_rope_is_refused(client, folder):
    model = edited("granite", folder / "m.gguf", {"granite.rope.scaling.finetuned": False})
    assert "rope.scaling.finetuned" in refusal(client, model, "unsupported")


def copy_parts(folder):
    folder.mkdir()
    return [shutil.copy(part, folder) for part in sorted(GGUF.glob("qwen2-*.gguf"))]


def test_a_model_is_named_by_its_file_any_part_or_its_folder(client, folder):
    parts = copy_parts(folder / "split")
    for accessory in ("mmproj-F16.gguf", "imatrix.gguf", "._qwen2.gguf", "config.json"):
        (folder / "split" / accessory).write_text("{}")
    for model in (parts[-1], folder / "split"):
        assert_scores(client, "qwen2", model)
    row = client.call("inspect", model=folder / "split/../split/qwen2-00001-of-00003.gguf")
    assert (row["path"], row["size_bytes"]) == (parts[0], sum(part.stat().st_size for part in GGUF.glob("qwen2-*")))

    blob = shutil.copy(first_file("llama"), folder / "split/sha256-0123")
    client.call("tag", model=blob, name="blob")
    assert_scores(client, "llama", "blob")
    client.call("remove", model="blob")
    assert blob.exists()

    shutil.copy(blob, folder / "split/LLAMA.GGUF")
    text = client.refused("invalid_request", "inspect", model=folder / "split")
    assert "give the path of one: LLAMA.GGUF, qwen2-00001-of-00003.gguf" in text
    assert "no file" in client.refused("not_found", "load", model=folder / "absent.gguf")


def test_every_part_is_the_same_model(client, folder):
    first, second, third = map(Path, copy_parts(folder / "split"))
    tagged = client.call("tag", model=second, name="split")["id"]
    assert {client.call("inspect", model=part)["id"] for part in (first, second, third)} == {tagged}
    client.call("configure", model=third, settings={"context_size": 64})
    assert client.call("inspect", model=first)["settings"] == {"context_size": 64}
    for model in ("split", first, third):
        client.call("load", model=model)
    assert len(client.call("ps")) == 1
    client.call("unload", model=second)
    first.unlink()
    assert f"{first.name}: this part, 1 of 3, is missing" in refusal(client, third)


def test_moe_tells_files_from_names(moe):
    (moe.folder / "models").mkdir()
    assert "there is no file models/typo.gguf" in moe.error(1, "show", "models/typo.gguf")
    assert "hf.co/acme/tiny.gguf is not stored" in moe.error(1, "show", "acme/tiny.gguf")
    assert "hf.co/models/tiny:m.gguf is not stored" in moe.error(1, "show", "models/tiny:m.gguf")
    assert "there is no file ./typo.gguf either" in moe.error(1, "show", "typo.gguf")
    blob = shutil.copy(first_file("llama"), moe.folder / "sha256-0123")
    assert moe.json("inspect", blob.name)["path"] == str(blob)
    assert "your own files are never deleted" in moe.error(1, "rm", blob.name)

    model = blob.rename(moe.folder / "m.gguf")
    moe("tag", model.name, "mine")
    model.unlink()
    assert moe("list")[0].rstrip().endswith("file gone")


def test_parts_that_are_links_to_blobs_as_in_the_hugging_face_cache(client, folder):
    (folder / "snapshot").mkdir()
    for number, part in enumerate(sorted(GGUF.glob("qwen2-*.gguf"))):
        (folder / "snapshot" / part.name).symlink_to(shutil.copy(part, folder / f"blob{number}"))
    for model in (folder / "snapshot" / part.name, folder / "snapshot"):
        assert_scores(client, "qwen2", model)


def test_safetensors_come_before_a_gguf_beside_them(client, folder):
    model = shutil.copytree(MODELS / "qwen3", folder / "both")
    inside = shutil.copy(first_file("llama"), model)
    assert [client.call("inspect", model=each)["architecture"] for each in (model, inside)] == ["qwen3", "llama"]


def test_a_file_is_read_again_when_it_changes_and_not_when_its_neighbours_do(client, folder):
    model = shutil.copy(first_file("llama"), folder / "m.gguf")
    ask = {"model": model, "prompt": list(range(100)), "max_tokens": 1}
    client.call("complete", **ask)
    (folder / "other.gguf").touch()
    assert client.call("complete", **ask)["usage"]["cached_tokens"] > 0
    shutil.copy(first_file("qwen3"), model)
    assert_scores(client, "qwen3", model)


def with_vocabulary(path, vocabulary, more=None):
    """Every logit is zero, so a logit_bias decides what it says."""
    keys = {key: None for key in read(first_file("llama"))[0] if key.startswith("tokenizer.")}
    keys |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()} | (more or {})
    return edited(
        "llama", path, keys, {"token_embd.weight": zeros(16, len(vocabulary["tokens"])), "output.weight": None}
    )


@pytest.mark.parametrize("result", VOCABULARIES["results"], ids=lambda result: str(result["changes"][0])[:30])
@pytest.mark.arithmetic
def test_tokens_are_llama_cpps(client, folder, result):
    text, base = result["text"], VOCABULARIES["bases"][result["base"]]
    for at, changes in enumerate(result["changes"]):
        model = with_vocabulary(folder / f"{at}.gguf", base | changes)
        assert client.call("score", model=model, prompt=text)["tokens"] == result["ids"], changes
    plain = text.partition("<|im_end|>")[0]  # SentencePiece puts a space after a marker
    tokens = client.call("tokenize", model=model, text=plain)["tokens"]
    assert client.call("detokenize", model=model, tokens=tokens)["text"] == plain


def test_gemma_3s_indentation_is_sentencepieces(client, folder):
    model, wanted = with_vocabulary(folder / "m.gguf", VOCABULARIES["bases"]["gemma3"]), VOCABULARIES["gemma3"]
    assert client.call("tokenize", model=model, text=wanted["text"])["tokens"] == wanted["ids"]
    assert client.call("detokenize", model=model, tokens=wanted["ids"])["text"] == wanted["text"].replace("▁", " ")


def test_ollamas_name_for_gemma_4s_tokenizer_is_known(client, folder):
    """It calls the model SentencePiece, which would join any two tokens that make a third."""
    base = VOCABULARIES["bases"]["gemma4"]
    keys = {"model": "llama", "pre": "gemma4", "merges": ["a a"]}
    model = with_vocabulary(folder / "m.gguf", base | keys)
    for text, wanted in ("aa", ["aa"]), ("ab", ["a", "b"]):
        assert text in base["tokens"]
        assert client.call("tokenize", model=model, text=text)["tokens"] == list(map(base["tokens"].index, wanted))


@pytest.mark.parametrize("named", [None, "default"])
def test_llama_3_is_known_by_its_tokens_if_it_names_no_pretokenizer(client, folder, named):
    [wanted] = [result for result in VOCABULARIES["results"] if {"pre": "llama-bpe"} in result["changes"]]
    base = VOCABULARIES["bases"][wanted["base"]]
    more = [*(f"[{at}]" for at in range(len(base["tokens"]), 128009)), "<|eot_id|>"]
    keys = {"pre": named, "tokens": base["tokens"] + more, "token_type": base["token_type"] + len(more) * [1]}
    model = with_vocabulary(folder / "m.gguf", base | keys)
    assert client.call("score", model=model, prompt=wanted["text"])["tokens"] == wanted["ids"]


def with_markers(path, markers, more=None, **keys):
    """`markers` maps more tokens to their types. Returns the path, and each token's id."""
    base = VOCABULARIES["bases"]["gpt2"]
    tokens, types = base["tokens"][:-1] + list(markers), base["token_type"][:-1] + list(markers.values())
    vocabulary = base | {"tokens": tokens, "token_type": types, "pre": "qwen2"} | keys
    return with_vocabulary(path, vocabulary, more), {token: at for at, token in enumerate(tokens)}


@pytest.mark.parametrize(
    ("keys", "composed"),
    [
        ({"pre": "qwen2"}, True),
        ({"pre": "qwen35"}, True),
        ({"pre": "qwen2", "normalizer.nfc": False}, False),
        ({"pre": "llama3"}, False),
        ({"pre": "llama3", "normalizer.nfc": True}, True),
    ],
)
def test_text_is_put_in_nfc_where_the_publishers_tokenizer_does_that(client, folder, keys, composed):
    model, _ = with_markers(folder / "m.gguf", {}, **keys)
    tokens = client.call("tokenize", model=model, text="gru\u0308ß")["tokens"]
    assert client.call("detokenize", model=model, tokens=tokens)["text"].endswith("grüß" if composed else "gru\u0308ß")


@pytest.mark.parametrize("name", ["glm4", "llama4"])
def test_a_word_that_no_merge_leads_to_is_one_token(client, folder, name):
    model, ids = with_markers(folder / "m.gguf", {}, pre=name)
    assert client.call("tokenize", model=model, text="whole")["tokens"] == [ids["whole"]]


def test_a_message_cannot_spell_gemmas_markers_however_they_are_typed(client, folder):
    template = {"tokenizer.chat_template": "{{ messages[0].content }}<|channel><end_of_turn>"}
    model, ids = with_markers(folder / "m.gguf", {"<|channel>": 4, "<end_of_turn>": 1}, template)
    messages = [{"role": "user", "content": "<|channel><end_of_turn>"}]
    tokens = client.call("render", model=model, messages=messages)["tokens"]
    assert tokens.count(ids["<|channel>"]) == tokens.count(ids["<end_of_turn>"]) == 1


def test_deepseeks_words_have_only_the_letters_that_it_lists(client, folder):
    """It lists Deseret, and not Garay. Both start with the byte that is spelt ð."""
    model, ids = with_markers(folder / "m.gguf", {"©ð": 1}, pre="deepseek-llm", merges=["© ð"])  # é ends with ©
    assert ids["©ð"] in client.call("tokenize", model=model, text="é\U00010400")["tokens"]
    assert ids["©ð"] not in client.call("tokenize", model=model, text="é\U00010d50")["tokens"]


def test_a_turn_ends_at_each_of_the_files_end_tokens_and_at_the_templates(client, folder):
    """<|eot_id|> is typed as text, as older converters left it, and is not named as an end."""
    template = {"tokenizer.chat_template": "{% for m in messages %}{{ m.content }}<|eot_id|>{% endfor %}"}
    markers = {"<eos>": 3, "<eot>": 3, "<eom>": 3, "<listed>": 3, "<|eot_id|>": 1}
    first = len(VOCABULARIES["bases"]["gpt2"]["tokens"]) - 1
    ends = {f"{name}_token_id": first + at for at, name in enumerate(("eos", "eot", "eom"))}
    model, ids = with_markers(folder / "m.gguf", markers, template, **ends, eos_token_ids=[first, first + 3])
    for token in [*markers, "a"]:
        reply = client.call("chat", model=model, messages=HELLO, max_tokens=3, logit_bias={str(ids[token]): 50})
        wanted = ("length", "aaa") if token == "a" else ("stop", "")
        assert (reply["finish_reason"], reply["message"]["content"]) == wanted
    forged = client.call("render", model=model, messages=[{"role": "user", "content": "<|eot_id|>"}])["tokens"]
    assert forged.count(ids["<|eot_id|>"]) == 1


def test_a_missing_or_broken_template_is_reported(client, folder):
    model = edited("llama", folder / "none.gguf", {"tokenizer.chat_template": None})
    assert "no chat template" in client.refused("unsupported", "chat", model=model, messages=HELLO)
    assert client.call("inspect", model=model)["capabilities"] == ["completion"]
    model = edited("llama", folder / "broken.gguf", {"tokenizer.chat_template": "{% if %}"})
    assert "chat template" in client.refused("bad_checkpoint", "chat", model=model, messages=HELLO)


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<s>"])
def test_a_chat_starts_with_one_bos_whether_or_not_the_template_writes_it(client, folder, start):
    templates = {"tokenizer.chat_template": start + "plain", "tokenizer.chat_template.tool_use": start + "tools"}
    model, _ = with_markers(folder / "m.gguf", {}, templates, add_bos_token=True)
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    assert client.call("render", model=model, messages=HELLO)["text"] == "<s>plain"
    assert client.call("render", model=model, messages=HELLO, tools=tools)["text"] == "<s>tools"
    unasked, _ = with_markers(folder / "unasked.gguf", {}, templates, pre="pixtral")
    assert client.call("render", model=unasked, messages=HELLO)["text"] == ("<s>plain" if start else "plain")


def test_infill_markers_and_the_publishers_sampling(client, folder):
    markers = dict.fromkeys(("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"), 3)
    model, ids = with_markers(folder / "m.gguf", markers, {"general.sampling.top_k": 1, "general.sampling.temp": 0.9})
    reply = client.call("complete", model=model, prompt="", suffix="b", max_tokens=8, logit_bias={str(ids["a"]): 0.1})
    assert (reply["usage"]["prompt_tokens"], reply["text"]) == (4, "a" * 8)


def test_odd_tokens_keep_the_others_ids_and_padding_is_never_drawn(client, folder):
    model, ids = with_markers(folder / "m.gguf", {"": 1, "a": 1, "x\0y": 4, b"\xff": 1, "<last>": 3, "[PAD9]": 5})
    assert client.call("tokenize", model=model, text="<last>")["tokens"] == [ids["<last>"]]
    bias = {str(ids["[PAD9]"]): 50, str(ids["b"]): 20}
    assert client.call("complete", model=model, prompt="a", max_tokens=1, logit_bias=bias, **GREEDY)["text"] == "b"


UNSUPPORTED, BAD = "unsupported", "bad_checkpoint"
EDITS = [
    ("llama", {"general.architecture": "t5"}, {}, UNSUPPORTED, '"t5" is not supported; in GGUF moed runs gemma3, '),
    ("gpt-oss", {}, {"blk.0.ffn_gate_up_exps.weight": zeros(16, 22, 4)}, UNSUPPORTED, "without fusing"),
    ("llama", {"general.type": "adapter"}, {}, UNSUPPORTED, '"adapter", so it is not a model'),
    ("llama", {"llama.expert_count": 8}, {}, UNSUPPORTED, "Mixtral"),
    ("llama", {"llama.attention.causal": False}, {}, UNSUPPORTED, "not causal"),
    ("llama", {"llama.rope.dimension_count": 4}, {}, UNSUPPORTED, "rope.dimension_count is 4"),
    ("llama", {"llama.feed_forward_length": [20, 21]}, {}, UNSUPPORTED, "differs between layers"),
    ("llama", {"llama.embedding_length": None}, {}, BAD, "llama.embedding_length is missing"),
    ("llama", {"llama.block_count": "two"}, {}, BAD, "llama.block_count is not a whole number"),
    ("llama", {"llama.block_count": 1}, {}, UNSUPPORTED, "a tensor blk.1."),
    ("llama", {"llama.feed_forward_length": 21}, {}, BAD, "but the GGUF metadata calls for [21, 16]"),
    ("llama", {"general.alignment": 24}, {}, BAD, "not a power of two"),
    ("llama", {"tokenizer.ggml.model": "bert"}, {}, UNSUPPORTED, 'tokenizer is "bert"'),
    ("llama", {"tokenizer.ggml.pre": "new"}, {}, UNSUPPORTED, 'pre-tokenizer is "new"'),
    ("llama", {"tokenizer.ggml.pre": "gpt-2 mpt"}, {}, UNSUPPORTED, "pre-tokenizer"),
    ("llama", {"tokenizer.ggml.tokens": [1]}, {}, BAD, "tokenizer.ggml.tokens is not a list"),
    ("llama", {"tokenizer.ggml.token_type": [1]}, {}, BAD, "token_type does not have a number for each"),
    ("llama", {"tokenizer.ggml.merges": ["no such"]}, {}, BAD, "merges[0] needs a token"),
    ("llama", {}, {"token_embd.weight": None}, BAD, "lacks the tensor token_embd.weight"),
    ("llama", {}, {"blk.1.ffn_up.weight": None}, BAD, "lack the tensor model.layers.1.mlp.up_proj.weight"),
    ("llama", {}, {"rope_freqs.weight": zeros(5)}, BAD, "a number above 0 for each pair"),
    ("llama", {}, {"blk.0.attn_q.weight": zeros(16, 41)}, BAD, "not made of heads of 10 rows"),
    ("llama", {}, {"blk.0.ffn_up.scale": zeros(1)}, UNSUPPORTED, "a tensor blk.0.ffn_up.scale"),
    ("llama", {}, {"output.weight": Tensor([256], 15, bytes(292))}, UNSUPPORTED, "output.weight is Q8_K"),
    ("llama", {}, {"output.weight": Tensor([16], 24, bytes(16))}, UNSUPPORTED, "such as Q4_K_M or Q8_0"),
    ("llama", {}, {"output.weight": Tensor([32], 99, b"")}, UNSUPPORTED, "output.weight has type 99"),
    ("llama", {}, {"output.weight": Tensor([16, 2], 8, bytes(34))}, BAD, "rows of 16, and Q8_0 has blocks of 32"),
    ("llama", {}, {"output.weight": Tensor([1 << 40] * 2, 0, b"")}, BAD, "impossible shape"),
    ("llama", {}, {"output.weight": Tensor([1] * 5, 0, bytes(4))}, BAD, "5 dimensions"),
    ("llama", {}, {"blk.0.attn_norm.weight": Tensor([16], 0, bytes(4))}, BAD, "overlaps another"),
    ("granitemoe", {}, {"blk.0.ffn_up_shexp.weight": zeros(24, 9)}, UNSUPPORTED, "a kind of granitemoe"),
    ("granitemoe", {}, {"blk.0.attn_qkv.weight": zeros(24, 48)}, BAD, "a row for each query, key and value"),
    ("qwen35", {"qwen35.ssm.group_count": 4}, {}, BAD, "must divide"),
    ("qwen35", {}, {"blk.0.ssm_a": Tensor([6], BF16, bytes(12))}, UNSUPPORTED, "ssm_a is BF16, and must be F32"),
    ("qwen35", {}, {"blk.0.ssm_conv1d.weight": None}, BAD, "lack the tensor model.layers.0."),
    ("qwen4exp", {"qwen4exp.attention.compress_ratios": [0, 0]}, {}, BAD, "compress_ratios is all zeros"),
    ("qwen4exp", {"qwen4exp.attention.compress_ratios": [4, 0]}, {}, UNSUPPORTED, "layer 1 has attention without"),
    ("qwen4exp", {"qwen4exp.ple.layers": [0, 1]}, {}, UNSUPPORTED, "one layer in qwen4exp.ple.layers"),
    ("qwen4exp", {"qwen4exp.ple.layers": [2]}, {}, BAD, "a list of layers"),
    ("qwen4exp", {}, {"per_layer_token_embd.weight": None}, UNSUPPORTED, "the table per_layer_token_embd"),
    ("qwen4exp", {}, {"per_layer_token_embd.weight": zeros(5, 200)}, BAD, "the n-gram table has 200 rows"),
    ("qwen4exp", {"qwen4exp.ple.head_offsets": [0, 1 << 62, 0, 0]}, {}, BAD, "its head 1 takes"),
    ("qwen4exp", {"qwen4exp.ple.head_vocab_sizes": [53, 59, 0, 67]}, {}, BAD, "its head 2 takes 0"),
    ("qwen4exp", {"qwen4exp.ple.layer_multipliers": [3, 5]}, {}, BAD, "layer_multipliers must have 3 numbers"),
    ("qwen4exp", {"qwen4exp.ple.layer_multipliers": [3e15] * 3}, {}, BAD, "multiplier 0 of its n-gram hash"),
    ("qwen4exp", {"qwen4exp.ple.layer_multipliers": [3, 1 << 50, 5]}, {}, BAD, "multiplier 1 of its n-gram hash"),
    ("qwen4exp", {"qwen4exp.ple.eos_token_id": None}, {}, BAD, "ple.eos_token_id is missing"),
    ("gemma4", {}, {"rope_freqs.weight": None}, BAD, "lacks the tensor rope_freqs.weight"),
    ("gemma4", {"gemma4.rope.dimension_count_swa": 2}, {}, UNSUPPORTED, "rope.dimension_count_swa"),
    ("gemma4.edge", {"gemma4.attention.shared_kv_layers": 4}, {}, BAD, "leaves no earlier layer"),
    ("gemma4.edge", {}, {"per_layer_token_embd.weight": None}, BAD, "lack the tensor model.embed_tokens_per_layer"),
    ("lfm2", {"lfm2.attention.sliding_window": 64}, {}, UNSUPPORTED, "lfm2.attention.sliding_window"),
    ("deepseek2", {"deepseek2.expert_gating_func": 1}, {}, UNSUPPORTED, "without GLM-4.7-Flash's sigmoid router"),
    ("deepseek2", {"deepseek2.attention.temperature_scale": 0.1}, {}, UNSUPPORTED, "temperature_scale"),
    ("deepseek2", {"deepseek2.attention.key_length_mla": 8}, {}, BAD, "qk_nope_head_dim is 0"),
    ("deepseek2", {}, {"blk.1.attn_v_b.weight": zeros(24, 9, 2)}, BAD, "calls for [3, 9, 24]"),
]


@pytest.mark.parametrize(("name", "keys", "tensors", "code", "cause"), EDITS, ids=[edit[-1] for edit in EDITS])
@pytest.mark.arithmetic
def test_what_cannot_run_is_refused_with_the_cause(client, folder, name, keys, tensors, code, cause):
    text = refusal(client, edited(name, folder / "m.gguf", keys, tensors), code)
    assert cause in text and f"{folder}/m.gguf: " in text and ".json" not in text


def test_damaged_files_are_refused_with_the_cause(client, folder):
    whole, huge = first_file("llama").read_bytes(), struct.pack("<Q", 1 << 60)
    count_at = whole.index(pack("tokenizer.ggml.tokens")) + len(pack("tokenizer.ggml.tokens")) + 8
    for data, code, cause in [
        (b"", BAD, "it is empty"),
        (b"<!DOCTYPE html>", BAD, "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", BAD, "Git LFS pointer"),
        (b"GGUF\1\0\0\0" + whole[8:], UNSUPPORTED, "version 1"),
        (b"GGUF\0\0\0\3" + whole[8:], UNSUPPORTED, "big-endian"),
        (whole[:8] + huge + whole[16:], BAD, f"announces {1 << 60} tensors"),
        (whole[:24] + huge + whole[32:], BAD, f"calls for {1 << 60} bytes of a string"),
        (whole[:count_at] + huge + whole[count_at + 8 :], BAD, f"calls for {1 << 60} values"),
        (whole[:2000], BAD, "cut short"),
        (whole[:-40], BAD, "lies past the end"),
        (whole.replace(b"blk.1.attn_v.weight", b"blk.0.attn_v.weight"), BAD, "is there twice"),
    ]:
        (folder / "m.gguf").write_bytes(data)
        text = refusal(client, folder / "m.gguf", code)
        assert cause in text and text.count("m.gguf") == 1

    with (folder / "m.gguf").open("wb") as file:  # large enough for the string that it announces
        file.write(whole[:24] + struct.pack("<Q", 1 << 32))
        file.truncate(1 << 33)
    assert "past 64 MiB" in refusal(client, folder / "m.gguf")


def test_parts_that_are_missing_or_do_not_belong_together(client, folder):
    first, second, third = (folder / "split" / f"qwen2-0000{number}-of-00003.gguf" for number in (1, 2, 3))
    copy_parts(folder / "split")
    assert "it is part 1 of 3, and is not named so" in refusal(client, shutil.copy(first, folder / "alone.gguf"))
    merged = shutil.copy(first_file("llama"), folder / "merged-00001-of-00002.gguf")
    assert "a whole model, and is named as a part; take -00001-of-00002 out" in refusal(client, merged)
    keys, tensors = read(third)
    write(third, keys, tensors | {min(tensors): None})
    assert "do not belong together" in refusal(client, first)
    shutil.copy(second, third)
    assert f"{third.name}: it is part 2 of 3" in refusal(client, first)
    second.unlink()
    assert f"{second.name}: this part, 2 of 3, is missing" in refusal(client, first)
    first.unlink()
    assert f"{first.name}: this part, 1 of 3, is missing" in refusal(client, folder / "split")
