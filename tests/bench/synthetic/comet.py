"""Comet 60B-A12B: Nemotron-H Omni with ModelOpt's FP8. A layer is one block of PATTERN."""

from collections.abc import Iterator
from pathlib import Path

from .containers import shards_of, write_json, write_safetensors
from .tensors import FP8_DEVIATION, QUIET, Tensor, around, bias, fp8, matrix, norm, normal

PATTERN = "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME"
HIDDEN, VOCABULARY, KEYS = 4096, 131072, 256
HEADS, MAMBA, CHANNELS = 128, 8192, 10240
EXPERTS, LATENT, INNER, SHARED = 256, 1024, 2432, 5376
TRUNK = {
    "architectures": ["NemotronHForCausalLM"],
    "model_type": "nemotron_h",
    "hidden_size": HIDDEN,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 32,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "mamba_num_heads": HEADS,
    "mamba_head_dim": 64,
    "mamba_hidden_act": "silu",
    "ssm_state_size": 128,
    "n_groups": 8,
    "conv_kernel": 4,
    "use_conv_bias": True,
    "time_step_limit": [0.0, {"__float__": "Infinity"}],
    "intermediate_size": 2688,
    "mlp_hidden_act": "relu2",
    "n_routed_experts": EXPERTS,
    "num_experts_per_tok": 22,
    "moe_latent_size": LATENT,
    "moe_intermediate_size": INNER,
    "n_shared_experts": 1,
    "moe_shared_expert_intermediate_size": SHARED,
    "n_group": 1,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 5.0,
    "layer_norm_epsilon": 1e-5,
    "max_position_embeddings": 1048576,
    "tie_word_embeddings": False,
}
CONFIG = {
    "architectures": ["NemotronH_Omni_Reasoning_V3"],
    "model_type": "nemotron_h_omni",
    "dtype": "bfloat16",
    "tie_word_embeddings": False,
    "quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8"},
}


def scaled(name: str, rows: int, columns: int, gain: float = 1) -> Iterator[Tensor]:
    yield fp8().tensor(f"{name}.weight", rows, columns)
    yield around("F32", gain / columns**0.5 / FP8_DEVIATION).tensor(f"{name}.weight_scale")
    yield around("F32", 0.02).tensor(f"{name}.input_scale")


def mamba(mixer: str) -> Iterator[Tensor]:
    yield from scaled(f"{mixer}.in_proj", MAMBA + CHANNELS + HEADS, HIDDEN)
    yield matrix(f"{mixer}.conv1d.weight", "BF16", CHANNELS, 1, 4)
    yield bias(f"{mixer}.conv1d.bias", CHANNELS)
    for name, value in ("A_log", 1), ("D", 1), ("dt_bias", -4):
        yield around("BF16", value).tensor(f"{mixer}.{name}", HEADS)
    yield norm(f"{mixer}.norm.weight", MAMBA)
    yield from scaled(f"{mixer}.out_proj", HIDDEN, MAMBA, QUIET)


def attention(mixer: str) -> Iterator[Tensor]:
    for part, rows, gain in ("q", HIDDEN, 1), ("k", KEYS, 1), ("v", KEYS, 1), ("o", HIDDEN, QUIET):
        yield matrix(f"{mixer}.{part}_proj.weight", "BF16", rows, HIDDEN, gain=gain)


def moe(mixer: str) -> Iterator[Tensor]:
    yield matrix(f"{mixer}.gate.weight", "F32", EXPERTS, HIDDEN)
    yield bias(f"{mixer}.gate.e_score_correction_bias", EXPERTS, dtype="F32")
    yield matrix(f"{mixer}.fc1_latent_proj.weight", "BF16", LATENT, HIDDEN)
    yield matrix(f"{mixer}.fc2_latent_proj.weight", "BF16", HIDDEN, LATENT, gain=QUIET)
    for expert in range(EXPERTS):
        yield from scaled(f"{mixer}.experts.{expert}.up_proj", INNER, LATENT)
        yield from scaled(f"{mixer}.experts.{expert}.down_proj", LATENT, INNER)
    yield from scaled(f"{mixer}.shared_experts.up_proj", SHARED, HIDDEN)
    yield from scaled(f"{mixer}.shared_experts.down_proj", HIDDEN, SHARED, QUIET)


BLOCKS = {"M": mamba, "*": attention, "E": moe}


def tensors(layers: int) -> Iterator[Tensor]:
    yield normal("BF16", 1).tensor("language_model.backbone.embeddings.weight", VOCABULARY, HIDDEN)
    for index, kind in enumerate(PATTERN[:layers]):
        yield norm(f"language_model.backbone.layers.{index}.norm.weight", HIDDEN)
        yield from BLOCKS[kind](f"language_model.backbone.layers.{index}.mixer")
    yield norm("language_model.backbone.norm_f.weight", HIDDEN)
    yield matrix("language_model.lm_head.weight", "BF16", VOCABULARY, HIDDEN)


def write(folder: Path, layers: int, sparse: bool = False) -> None:
    kinds = [BLOCKS[kind].__name__ for kind in PATTERN[:layers]]
    write_json(folder / "config.json", CONFIG | {"llm_config": TRUNK | {"layers_block_type": kinds}})
    write_safetensors(folder, shards_of(tensors(layers), 10**10), sparse)
