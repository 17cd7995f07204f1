"""Granite 3b-a800m as transformers 4 quantizes it: bitsandbytes FP4 attention and routers, F16 experts."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .containers import shards_of, write_json, write_safetensors
from .tensors import QUIET, Tensor, around, exactly, integers, matrix, norm, normal, rng

LAYERS, HIDDEN, KEYS, INNER, EXPERTS, VOCABULARY = 32, 1536, 512, 512, 40, 49152
FP4 = np.outer([1, -1], [0, 0.0625, 8, 12, 4, 6, 2, 3]).ravel() / 12
CONFIG = {
    "architectures": ["GraniteMoeForCausalLM"],
    "model_type": "granitemoe",
    "dtype": "float16",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": 8,
    "hidden_act": "silu",
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.015625,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e7,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
    "quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "fp4"},
}


def fp4(name: str, rows: int, gain: float = 1) -> Iterator[Tensor]:
    state = json.dumps({"quant_type": "fp4", "blocksize": 64, "dtype": "float16", "shape": [rows, HIDDEN]})
    yield integers("U8", 0, 255).tensor(f"{name}.weight", rows * HIDDEN // 2, 1)
    yield around("F32", gain / HIDDEN**0.5 / FP4.std()).tensor(f"{name}.weight.absmax", rows * HIDDEN // 64)
    yield exactly(f"{name}.weight.quant_map", "F32", FP4)
    yield exactly(f"{name}.weight.quant_state.bitsandbytes__fp4", "U8", np.frombuffer(state.encode(), np.uint8))


def tensors(layers: int) -> Iterator[Tensor]:
    yield normal("F16", 1 / 12).tensor("model.embed_tokens.weight", VOCABULARY, HIDDEN)
    for layer in (f"model.layers.{index}" for index in range(layers)):
        for part, rows, gain in ("q", HIDDEN, 1), ("k", KEYS, 1), ("v", KEYS, 1), ("o", HIDDEN, QUIET):
            yield from fp4(f"{layer}.self_attn.{part}_proj", rows, gain)
        yield matrix(f"{layer}.block_sparse_moe.input_linear.weight", "F16", EXPERTS, 2 * INNER, HIDDEN)
        yield matrix(f"{layer}.block_sparse_moe.output_linear.weight", "F16", EXPERTS, HIDDEN, INNER, gain=QUIET)
        yield from fp4(f"{layer}.block_sparse_moe.router.layer", EXPERTS)
        yield norm(f"{layer}.input_layernorm.weight", HIDDEN, "F16")
        yield norm(f"{layer}.post_attention_layernorm.weight", HIDDEN, "F16")
    # With gains of one sign, the tied head would predict the same token for ever.
    yield exactly("model.norm.weight", "F16", rng.permutation(np.resize([1, -1], HIDDEN)))


def write(folder: Path, layers: int, sparse: bool = False) -> None:
    write_json(folder / "config.json", CONFIG | {"num_hidden_layers": layers})
    write_safetensors(folder, shards_of(tensors(layers), 5 * 10**9), sparse)
