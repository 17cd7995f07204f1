"""MiMo-V2.6-Flash pruned to 128 experts: MXFP4 experts over 64 files, and a block-FP8 qkv in four shards."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from .containers import Shards, write_json, write_safetensors
from .tensors import (
    FP8_DEVIATION,
    QUIET,
    Tensor,
    around,
    bias,
    fp8,
    integers,
    matrix,
    mxfp4_exponent,
    norm,
    normal,
    rng,
)

LAYERS, HIDDEN, DENSE, INNER, EXPERTS, VOCABULARY = 48, 4096, 16384, 2048, 128, 152576
HEADS, KEY, VALUE, QKV_SHARDS = 64, 192, 128, 4
FULL = {0, *range(5, LAYERS, 6)}
FILE = "model_pp0_ep{}_shard0.safetensors"
CONFIG = {
    "architectures": ["MiMoV2ForCausalLM"],
    "model_type": "mimo_v2",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": DENSE,
    "moe_intermediate_size": INNER,
    "vocab_size": VOCABULARY,
    "hidden_act": "silu",
    "num_attention_heads": HEADS,
    "num_key_value_heads": 4,
    "head_dim": KEY,
    "v_head_dim": VALUE,
    "swa_num_attention_heads": HEADS,
    "swa_num_key_value_heads": 8,
    "swa_head_dim": KEY,
    "swa_v_head_dim": VALUE,
    "rope_theta": 1e7,
    "swa_rope_theta": 1e4,
    "partial_rotary_factor": 0.334,
    "sliding_window": 128,
    "sliding_window_size": 128,
    "attention_value_scale": 0.707,
    "attention_bias": False,
    "attention_projection_layout": "fused_qkv",
    "add_swa_attention_sink_bias": True,
    "add_full_attention_sink_bias": False,
    "n_routed_experts": EXPERTS,
    "num_experts_per_tok": 8,
    "n_shared_experts": None,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": None,
    "layernorm_epsilon": 1e-6,
    "max_position_embeddings": 1048576,
    "tie_word_embeddings": False,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128], "store_dtype": "mxfp4"},
}


def block_fp8(name: str, rows: int, columns: int, gain: float = 1, shards: int = 1) -> Iterator[Tensor]:
    """`rows` are those of one shard, which has scales of its own."""
    scales = around("F32", gain / columns**0.5 / FP8_DEVIATION)
    yield fp8().tensor(f"{name}.weight", shards * rows, columns)
    yield scales.tensor(f"{name}.weight_scale_inv", shards * -(-rows // 128), columns // 128)


def mlp(inner: int) -> list[tuple[str, int, int, float]]:
    return [("down_proj", HIDDEN, inner, QUIET), ("gate_proj", inner, HIDDEN, 1), ("up_proj", inner, HIDDEN, 1)]


def expert(name: str) -> Iterator[Tensor]:
    for part, rows, columns, gain in mlp(INNER):
        scale = 127 + mxfp4_exponent(columns, gain)
        yield integers("U8", 0, 255).tensor(f"{name}.{part}.weight", rows, columns // 2)
        yield integers("U8", scale - 1, scale).tensor(f"{name}.{part}.weight_scale", rows, columns // 32)


def trunk(layers: int) -> Iterator[Tensor]:
    yield normal("BF16", 1).tensor("model.embed_tokens.weight", VOCABULARY, HIDDEN)
    yield norm("model.norm.weight", HIDDEN)
    yield matrix("lm_head.weight", "BF16", VOCABULARY, HIDDEN)
    for part, rows, columns, gain in mlp(DENSE):
        yield from block_fp8(f"model.layers.0.mlp.{part}", rows, columns, gain)
    for index in range(layers):
        layer = f"model.layers.{index}"
        yield norm(f"{layer}.input_layernorm.weight", HIDDEN)
        yield norm(f"{layer}.post_attention_layernorm.weight", HIDDEN)
        rows = HEADS * KEY + (4 if index in FULL else 8) * (KEY + VALUE)
        yield from block_fp8(f"{layer}.self_attn.qkv_proj", rows // QKV_SHARDS, HIDDEN, shards=QKV_SHARDS)
        yield matrix(f"{layer}.self_attn.o_proj.weight", "BF16", HIDDEN, HEADS * VALUE, gain=QUIET)
        if index not in FULL:
            yield bias(f"{layer}.self_attn.attention_sink_bias", HEADS)
        if index > 0:
            yield matrix(f"{layer}.mlp.gate.weight", "BF16", EXPERTS, HIDDEN)
            yield bias(f"{layer}.mlp.gate.e_score_correction_bias", EXPERTS, dtype="F32")


def shards(layers: int) -> Shards:
    """Before the prune each file had four of a layer's 256 experts. The survivors stay where they were."""
    files = defaultdict(list, {FILE.format(0): list(trunk(layers))})
    for index in range(1, layers):
        for number, original in enumerate(sorted(rng.choice(256, EXPERTS, replace=False))):
            files[FILE.format(original // 4)] += expert(f"model.layers.{index}.mlp.experts.{number}")
    return files


def write(folder: Path, layers: int, sparse: bool = False) -> None:
    sliding = [int(index not in FULL) for index in range(layers)]
    depth = {"num_hidden_layers": layers, "hybrid_layer_pattern": sliding, "moe_layer_freq": [0] + [1] * (layers - 1)}
    write_json(folder / "config.json", CONFIG | depth)
    write_safetensors(folder, shards(layers), sparse, save_format="mxfp4", tp_size=QKV_SHARDS)
