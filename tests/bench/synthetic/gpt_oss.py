"""gpt-oss-20b, as OpenAI publishes it, as mlx-lm writes it at 5 bits and as EasyDeL writes it in BF16."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import containers
from .tensors import DTYPES, E2M1, POOL, QUIET, Pool, Tensor, bias, integers, matrix, mxfp4_exponent, norm, normal, rng

LAYERS, HIDDEN, QUERIES, KEYS, INNER, EXPERTS, VOCABULARY = 24, 2880, 4096, 512, 2880, 32, 201088
BITS, GROUP = 5, 32
LINEARS = {  # outputs, inputs, gain
    "self_attn.q_proj": ((QUERIES,), HIDDEN, 1),
    "self_attn.k_proj": ((KEYS,), HIDDEN, 1),
    "self_attn.v_proj": ((KEYS,), HIDDEN, 1),
    "self_attn.o_proj": ((HIDDEN,), QUERIES, QUIET),
    "mlp.experts.gate_proj": ((EXPERTS, INNER), HIDDEN, 1),
    "mlp.experts.up_proj": ((EXPERTS, INNER), HIDDEN, 1),
    "mlp.experts.down_proj": ((EXPERTS, HIDDEN), INNER, QUIET),
    "mlp.router": ((EXPERTS,), HIDDEN, 1),
}
CONFIG = {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "attention_bias": True,
    "sliding_window": 128,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": 4,
    "hidden_act": "silu",
    "swiglu_limit": 7.0,
    "rms_norm_eps": 1e-5,
    "rope_theta": 150000,
    "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "truncate": False},
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}


def write_config(folder: Path, layers: int, **extra: Any) -> None:
    kinds = ["full_attention" if index % 2 else "sliding_attention" for index in range(layers)]
    containers.write_json(folder / "config.json", CONFIG | {"num_hidden_layers": layers, "layer_types": kinds} | extra)


@cache
def scales_and_offsets(deviation: float) -> tuple[Pool, Pool]:
    """The two advance in step, so each offset centres the codes of its scale. Half the scales are negative."""
    scales = rng.uniform(0.8, 1.2, POOL) * rng.choice([-1, 1], POOL) * deviation / np.arange(2**BITS).std()
    return Pool("BF16", scales), Pool("BF16", scales * -(2**BITS - 1) / 2)


def affine(name: str, outputs: tuple[int, ...], inputs: int, deviation: float) -> Iterator[Tensor]:
    scales, offsets = scales_and_offsets(deviation)
    yield integers("U32", 0, 2**32 - 1).tensor(f"{name}.weight", *outputs, inputs * BITS // 32)
    yield scales.tensor(f"{name}.scales", *outputs, inputs // GROUP)
    yield offsets.tensor(f"{name}.biases", *outputs, inputs // GROUP)


def mlx_tensors(layers: int) -> Iterator[Tensor]:
    yield from affine("model.embed_tokens", (VOCABULARY,), HIDDEN, 1)
    yield norm("model.norm.weight", HIDDEN)
    for layer in (f"model.layers.{index}" for index in range(layers)):
        yield bias(f"{layer}.self_attn.sinks", 64)
        for name, (outputs, inputs, gain) in LINEARS.items():
            yield from affine(f"{layer}.{name}", outputs, inputs, gain / inputs**0.5)
            yield bias(f"{layer}.{name}.bias", *outputs)
        yield norm(f"{layer}.input_layernorm.weight", HIDDEN)
        yield norm(f"{layer}.post_attention_layernorm.weight", HIDDEN)
    yield from affine("lm_head", (VOCABULARY,), HIDDEN, HIDDEN**-0.5)


def write_mlx(folder: Path, layers: int, sparse: bool = False) -> None:
    settings = {"group_size": GROUP, "bits": BITS, "mode": "affine"}
    write_config(folder, layers, quantization=settings, quantization_config=settings)
    containers.write_safetensors(folder, containers.shards_of(mlx_tensors(layers), 5 << 30), sparse, aligned=False)


def openai_experts(name: str, outputs: int, inputs: int, gain: float) -> Iterator[Tensor]:
    scale = 127 + mxfp4_exponent(inputs, gain)
    yield integers("U8", 0, 255).tensor(f"{name}_blocks", EXPERTS, outputs, inputs // 32, 16)
    yield integers("U8", scale - 1, scale).tensor(f"{name}_scales", EXPERTS, outputs, inputs // 32)
    yield bias(f"{name}_bias", EXPERTS, outputs)


def openai_tensors(layers: int) -> Iterator[Tensor]:
    yield normal("BF16", 1).tensor("model.embed_tokens.weight", VOCABULARY, HIDDEN)
    yield norm("model.norm.weight", HIDDEN)
    yield matrix("lm_head.weight", "BF16", VOCABULARY, HIDDEN)
    for layer in (f"model.layers.{index}" for index in range(layers)):
        yield bias(f"{layer}.self_attn.sinks", 64)
        for name, (outputs, inputs, gain) in LINEARS.items():
            if "experts" not in name:
                yield matrix(f"{layer}.{name}.weight", "BF16", *outputs, inputs, gain=gain)
                yield bias(f"{layer}.{name}.bias", *outputs)
        yield from openai_experts(f"{layer}.mlp.experts.gate_up_proj", 2 * INNER, HIDDEN, 1)
        yield from openai_experts(f"{layer}.mlp.experts.down_proj", HIDDEN, INNER, QUIET)
        yield norm(f"{layer}.input_layernorm.weight", HIDDEN)
        yield norm(f"{layer}.post_attention_layernorm.weight", HIDDEN)


def write_openai(folder: Path, layers: int, sparse: bool = False) -> None:
    write_config(folder, layers, quantization_config={"quant_method": "mxfp4"})
    containers.write_safetensors(folder, containers.shards_of(openai_tensors(layers), 5 << 30), sparse)


@cache
def mxfp4_strips(inputs: int, outputs: int, gain: float) -> NDArray[Any]:
    """Strips of 32 inputs by all outputs, of which each column is one MXFP4 block."""
    scales = 2.0 ** (mxfp4_exponent(inputs, gain) - rng.integers(0, 2, (97, 1, outputs)))
    strips: NDArray[Any] = (rng.choice(E2M1, (97, 32, outputs)) * scales).astype(DTYPES["BF16"])
    return strips.reshape(97, -1).view(np.uint8)


def expanded_experts(name: str, inputs: int, outputs: int, gain: float) -> Tensor:
    strips = mxfp4_strips(inputs, outputs, gain)
    order = np.resize(rng.permutation(len(strips)), EXPERTS * inputs // 32)
    return Tensor(name, "BF16", (EXPERTS, inputs, outputs), (strips[at].data for at in order))


def zarr_tensors(layers: int) -> Iterator[Tensor]:
    yield normal("BF16", 1).tensor("model.embed_tokens.embedding", VOCABULARY, HIDDEN)
    yield norm("model.norm.kernel", HIDDEN)
    yield normal("BF16", HIDDEN**-0.5).tensor("lm_head.kernel", HIDDEN, VOCABULARY)
    for layer in (f"model.layers.{index}" for index in range(layers)):
        yield bias(f"{layer}.self_attn.sinks", 64)
        for name, (outputs, inputs, gain) in LINEARS.items():
            if "experts" in name:
                yield expanded_experts(f"{layer}.{name}.kernel", inputs, outputs[-1], gain)
            else:
                yield normal("BF16", gain / inputs**0.5).tensor(f"{layer}.{name}.kernel", inputs, *outputs)
            yield bias(f"{layer}.{name}.bias", *outputs)
        yield norm(f"{layer}.input_layernorm.kernel", HIDDEN)
        yield norm(f"{layer}.post_attention_layernorm.kernel", HIDDEN)


def write_zarr(folder: Path, layers: int) -> None:
    write_config(folder, layers, mlp_activations_limit=7.0)
    containers.write_zarr(folder, zarr_tensors(layers))
