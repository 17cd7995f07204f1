"""The same model in the layouts that older and newer converters write, made by moving a fixture's bytes."""

import miniatures
import pytest
from checks import TIERS
from gguf_files import F32, Tensor, assert_scores, edited, expected, first_file, read, write, zeros

client, daemons, tier = miniatures.client, miniatures.daemons, miniatures.tier


def chunks(data, count):
    size = len(data) // count
    return [data[at : at + size] for at in range(0, len(data), size)]


def interleaved(parts, groups):
    """One tensor that has the first of each part's equal runs of rows, then the second of each, and so on."""
    runs = zip(*(chunks(part.data, groups) for part in parts), strict=True)
    cols, _, *rest = parts[0].shape
    return Tensor([cols, sum(part.shape[1] for part in parts), *rest], parts[0].type, b"".join(map(b"".join, runs)))


def split(tensor, rows, groups=1):
    """Undoes interleaved(), for parts of so many rows."""
    cols, total, *rest = tensor.shape
    runs, parts, first = chunks(tensor.data, groups), [], 0
    for count in rows:
        start, end = (len(runs[0]) * row // total for row in (first, first + count))
        parts.append(Tensor([cols, count, *rest], tensor.type, b"".join(run[start:end] for run in runs)))
        first += count
    return parts


def stems(tensors, module):
    """The "blk.N." of each layer that has the module."""
    found = [name.removesuffix(f"{module}.weight") for name in tensors if name.endswith(f".{module}.weight")]
    assert found
    return found


MERGES = [
    ("hc_attn_down_inject", "hc_attn_down", "hc_attn_inject"),
    ("hc_ffn_down_inject", "hc_ffn_down", "hc_ffn_inject"),
    ("attn_qkv_gate", "attn_qkv", "attn_gate"),
    ("ssm_beta_alpha", "ssm_beta", "ssm_alpha"),
]


def test_qwen4_before_its_matrices_were_merged(client, folder):
    keys, tensors = read(first_file("qwen4exp"))
    for (merged, first, second), second_rows in zip(MERGES, (3, 3, 30, 6), strict=True):
        for stem in stems(tensors, merged):
            both = tensors.pop(f"{stem}{merged}.weight")
            halves = split(both, [both.shape[1] - second_rows, second_rows])
            tensors[f"{stem}{first}.weight"], tensors[f"{stem}{second}.weight"] = halves
    assert_scores(client, "qwen4exp", write(folder / "m.gguf", keys, tensors))


def test_qwen4_with_only_metadata_in_its_first_part(client, folder):
    keys, tensors = read(first_file("qwen4exp"))
    parts = {"split.count": 2, "split.tensors.count": len(tensors)}
    write(folder / "m-00002-of-00002.gguf", parts | {"split.no": 1}, tensors)
    assert_scores(client, "qwen4exp", write(folder / "m-00001-of-00002.gguf", keys | parts | {"split.no": 0}, {}))


def test_qwen3_5_with_merged_matrices(client, folder):
    keys, tensors = read(first_file("qwen35moe"))
    for merged, *parts in MERGES[2:]:
        for stem in stems(tensors, parts[1]):
            tensors[f"{stem}{merged}.weight"] = interleaved([tensors.pop(f"{stem}{part}.weight") for part in parts], 1)
    assert_scores(client, "qwen35moe", write(folder / "m.gguf", keys, tensors))


def test_qwen3_next_with_q_k_v_and_z_still_grouped_by_key_head(client, folder):
    keys, tensors = read(first_file("qwen3next"))
    qkv, z = (tensors.pop(f"blk.0.{module}.weight") for module in ("attn_qkv", "attn_gate"))
    tensors["blk.0.ssm_in.weight"] = interleaved([*split(qkv, [14, 14, 30]), z], 2)
    assert_scores(client, "qwen3next", write(folder / "m.gguf", keys, tensors))


@pytest.mark.parametrize("name", ["qwen3next", "qwen4exp", "deepseek2"])
def test_separate_gate_and_up_experts_may_be_fused(client, folder, name):
    keys, tensors = read(first_file(name))
    for stem in stems(tensors, "ffn_gate_exps"):
        parts = [tensors.pop(f"{stem}ffn_{part}_exps.weight") for part in ("gate", "up")]
        tensors[f"{stem}ffn_gate_up_exps.weight"] = interleaved(parts, parts[0].shape[2])
    assert_scores(client, name, write(folder / "m.gguf", keys, tensors))


@pytest.mark.parametrize("name", ["qwen35moe", "gemma4"])
def test_fused_gate_and_up_experts_may_be_separate(client, folder, name):
    keys, tensors = read(first_file(name))
    for stem in stems(tensors, "ffn_gate_up_exps"):
        both = tensors.pop(f"{stem}ffn_gate_up_exps.weight")
        halves = split(both, 2 * [both.shape[1] // 2], both.shape[2])
        tensors[f"{stem}ffn_gate_exps.weight"], tensors[f"{stem}ffn_up_exps.weight"] = halves
    assert_scores(client, name, write(folder / "m.gguf", keys, tensors))


def test_glm_with_a_whole_kv_b_and_no_word_of_its_router(client, folder):
    keys, tensors = read(first_file("deepseek2"))
    for stem in stems(tensors, "attn_k_b"):
        transposed, values = (tensors.pop(f"{stem}attn_{part}_b.weight") for part in "kv")
        rows, rank, heads = transposed.shape
        each = (memoryview(head).cast("I" if values.type == F32 else "H") for head in chunks(transposed.data, heads))
        data = b"".join(head[row::rows].tobytes() for head in each for row in range(rows))
        both = interleaved([Tensor([rank, rows, heads], values.type, data), values], heads)
        tensors[f"{stem}attn_kv_b.weight"] = Tensor([rank, both.shape[1] * heads], both.type, both.data)
    for kind in "key", "value":
        keys[f"deepseek2.attention.{kind}_length"] = keys.pop(f"deepseek2.attention.{kind}_length_mla")
    keys |= {"deepseek2.attention.head_count_kv": heads, "deepseek2.expert_gating_func": None}
    assert_scores(client, "deepseek2", write(folder / "m.gguf", keys, tensors))


@pytest.mark.parametrize("pattern", [4, None])
def test_muse_with_one_number_for_its_windows_or_none(client, folder, pattern):
    keys = {"muse-glimmer.attention.sliding_window_pattern": pattern}
    assert_scores(client, "muse-glimmer", edited("muse-glimmer", folder / "m.gguf", keys))


def test_gemma_3_in_ollamas_words(client, folder):
    keys = dict.fromkeys(("rope.freq_base", "rope.freq_base_swa", "rope.scaling.type", "rope.scaling.factor"))
    keys |= {"rope.global.freq_base": 9000.0, "rope.local.freq_base": 300.0, "context_length": 131072}
    model = edited("gemma3", folder / "m.gguf", {f"gemma3.{key}": value for key, value in keys.items()})
    assert_scores(client, "gemma3", model)


def test_gemma_4_with_keys_and_values_in_the_layers_that_share(client, folder):
    tensors = {f"blk.{layer}.attn_{part}.weight": zeros(18, 12) for layer in (3, 4) for part in "kv"}
    tensors["blk.4.attn_k_norm.weight"] = zeros(12)
    assert_scores(client, "gemma4.edge", edited("gemma4.edge", folder / "m.gguf", {}, tensors))


@pytest.mark.parametrize("name", ["qwen35", "qwen3next", "qwen4exp", "deepseek2"])
def test_an_mtp_layer_and_a_tower_in_the_file_are_passed_over(client, folder, name):
    keys, tensors = read(first_file(name))
    layers = keys[f"{name}.block_count"]
    keys |= {f"{name}.block_count": layers + 1, f"{name}.nextn_predict_layers": 1}
    if name == "qwen4exp":
        keys[f"{name}.attention.compress_ratios"].append(4)
    unused = f"blk.{layers}.attn_norm", f"blk.{layers}.nextn.eh_proj", "v.blk.0.attn_q", "mm.0"
    tensors |= {f"{module}.weight": zeros(3) for module in unused}
    assert_scores(client, name, write(folder / "m.gguf", keys, tensors))


@pytest.mark.parametrize("tier", TIERS[-1:])
def test_compress_ratios_of_zero_stand_for_4_with_the_published_budget(client, folder):
    def scores(ratio):
        keys = {"qwen4exp.attention.indexer.top_k": 2048, "qwen4exp.attention.compress_ratios": [0, ratio]}
        model = edited("qwen4exp", folder / f"{ratio}.gguf", keys)
        return client.call("score", model=model, prompt=14 * expected("qwen4exp")["tokens"])["logprobs"]

    assert scores(0) == scores(4) != scores(8)


def test_the_mtp_layer_keeps_the_ratio_that_the_others_have_lost(client, folder):
    keys = {"block_count": 3, "nextn_predict_layers": 1, "attention.compress_ratios": [0, 0, 4]}
    model = edited("qwen4exp", folder / "m.gguf", {f"qwen4exp.{key}": value for key, value in keys.items()})
    assert_scores(client, "qwen4exp", model)
