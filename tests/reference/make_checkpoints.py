"""Writes tests/fixtures/checkpoints/: tiny random models in each family, layout and storage format.

Each is packed by the format's own library. Its expected results are what transformers computes in F32 from the values
that the same library unpacks. Run it from the project's root, with the packages of requirements.txt, and with
TRANSFORMERS4 naming a folder that holds transformers 4, and the compressed-tensors of its time:

    pip install --no-deps --target FOLDER transformers==4.57.6 'tokenizers<0.23' 'huggingface_hub<1' \\
        compressed-tensors==0.12.2 frozendict loguru
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import configs
import torch
from configs import YARN_WITH_GAIN, delta, wrapped
from formats import by_autoawq, by_compressed_tensors, by_gptqmodel, by_mlx, by_modelopt, by_transformers, oracle
from formats.files import Config, Producer, read_config, write_json
from models import GRANITE, MULTIPLIERS, VOCABULARY, granite4, rope, shape, write_tokenizer

OUT = Path("tests/fixtures/checkpoints")
END = 290  # the tokenizer's first marker
COMMON = {"vocab_size": VOCABULARY, "max_position_embeddings": 4096, "bos_token_id": None, "eos_token_id": END}
TIED: Config = {"tie_word_embeddings": True}


@dataclass
class Case:
    """The name is FAMILY[.VARIANT][-FORMAT], where FAMILY is the model_type. With no format, the weights are floats."""

    name: str
    config: Config
    produce: Producer = by_transformers.unchanged
    stacked: bool = False

    @property
    def family(self) -> str:
        """transformers has MiMo under one name."""
        family = self.name.partition("-")[0].partition(".")[0]
        return "mimo_v2_flash" if family == "mimo_v2" else family


def granite(hidden: int, inner: int, layers: int = 1) -> Config:
    experts = {"num_local_experts": 5, "num_experts_per_tok": 2, "logits_scaling": 0.8}
    return COMMON | shape(hidden, inner, 4, 2, layers) | GRANITE | MULTIPLIERS | experts


def gpt_oss(hidden: int, inner: int, head: int = 16) -> Config:
    yarn = rope("yarn", factor=32.0, original_max_position_embeddings=128, beta_fast=8.0, beta_slow=1.0, truncate=False)
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2}
    return COMMON | shape(hidden, inner, 4, 2) | yarn | experts | {"head_dim": head, "sliding_window": 37}


def qwen(hidden: int, inner: int, dense: int = 0, head: int = 16, **more: Any) -> Config:
    """One layer of experts, after a dense one if that has a width."""
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": inner, "norm_topk_prob": True}
    layers = shape(hidden, dense or 7, 4, 2, 2 if dense else 1) | {"mlp_only_layers": [0] if dense else []}
    return COMMON | layers | experts | TIED | {"head_dim": head} | more


def nemotron(pattern: str, hidden: int, inner: int, dense: int = 7, **more: Any) -> Config:
    attention = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    mamba = {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 16, "n_groups": 2, "chunk_size": 32}
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "routed_scaling_factor": 1.7}
    widths = {"hidden_size": hidden, "intermediate_size": dense, "moe_intermediate_size": inner}
    rest = {"hybrid_override_pattern": pattern, "moe_shared_expert_intermediate_size": 48, "pad_token_id": None}
    return COMMON | attention | mamba | experts | widths | rest | more


def omni(trunk: Config) -> Config:
    tower = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4, "max_img_size": 16}
    tower["video_temporal_patch_size"] = 2
    projector = {"vision_hidden_size": 8, "projector_hidden_size": 8, "image_token_id": VOCABULARY}
    return {"text_config": trunk, "vision_config": tower, "eos_token_id": END} | projector


def mimo(hidden: int, inner: int, dense: int, heads: int = 4, kv_heads: int = 1, **more: Any) -> Config:
    ropes = {
        kind: {"rope_type": "default", "rope_theta": theta, "partial_rotary_factor": 0.334}
        for kind, theta in (("full_attention", 9000.0), ("sliding_attention", 300.0))
    }
    attention = {"head_dim": 24, "v_head_dim": 16, "sliding_window": 41, "rope_parameters": ropes}
    experts = {"n_routed_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": inner}
    return COMMON | shape(hidden, dense, heads, kv_heads) | attention | experts | {"rms_norm_eps": 1e-3} | more


def nvfp4_modules(path: str) -> bool | Config:
    """A global scale on one of the experts' two matrices, and one module left in floats."""
    if path.endswith("switch_mlp.fc1"):
        return {"group_size": 16, "bits": 4, "mode": "nvfp4", "global_scale": True}
    return not path.endswith("k_proj")


GROUPS = {"n_routed_experts": 9, "num_experts_per_tok": 3, "n_group": 3, "topk_group": 2}
ODD_MAMBA = {"mamba_num_heads": 6, "mamba_head_dim": 7, "ssm_state_size": 11, "conv_kernel": 3}
ALTERNATING = {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 37, "head_dim": 6}
BIASED = {"attention_bias": True, "mlp_bias": True}
ODD_BIASES = {"attention_bias": True, "mamba_proj_bias": True, "mamba_conv_bias": False}
IN_GROUPS: Config = shape(32, 32, 4, 2) | {"shared_intermediate_size": 32, "time_step_limit": (0.001, 100.0)}
FOUR_BITS: Config = {"load_in_4bit": True}
NF4 = FOUR_BITS | {"bnb_4bit_quant_type": "nf4"}
MIXED = {
    r"\.experts\.": "NVFP4",
    "shared_experts": "W4A16_NVFP4",
    "(in|out)_proj|lm_head": "FP8",
    r"\.[qkv]_proj": "FP8_PER_CHANNEL_PER_TOKEN",
    r"mixer\.(up|down)_proj": "FP8_PB_WO",
}
PLAIN_QUERIES: Config = {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False}
ADJUSTED: Config = {"block_ffn_dim_multiplier": 1.4, "block_multiple_of": 6, "conv_bias": True}
LONG_NGRAMS: Config = {"ngram_size": 4, "heads_per_ngram": 1, "ple_embed_dim": 21, "ple_layer_ids": [1]}
OTHER_QWEN4: Config = {"hc_count": 2, "output_gate_type": None, "indexer_compress_ratio": 2, "norm_topk_prob": False}
DELTA_32 = delta(2, 4, 8, 8) | {"head_dim": 16, "num_experts": 4, "full_attention_interval": 2}
QWEN4_32 = configs.qwen4("LF", 32, 32, 32, **DELTA_32, ple_layer_ids=[1], ple_embed_dim=128, hc_lowrank=32)
GLM_32 = configs.glm(32, 32, 32, q_lora_rank=32, kv_lora_rank=32, qk_nope_head_dim=32, v_head_dim=32)
IN_4_BITS = by_mlx.sanitized(lambda _: True, bits=4, group_size=32)
QWEN_MIXED = {r"in_proj_(qkv|z)$|out_proj$|self_attn\.\w_proj$": "FP8", r"expert(s\.\d+)?\.|lm_head": "W4A16_NVFP4"}
LFM2_SCHEMES = {r"\.w[123]$": "FP8_BLOCK", r"self_attn\.\w+_proj$": "FP8_DYNAMIC", r"conv\.\w+_proj$": "FP8"}
GPTQ_WIDTHS: dict[str, Config] = {
    r"[qk]_proj": {},
    "v_proj": {"bits": 8, "group_size": -1},
    "o_proj": {"bits": 2},
    "(gate|up)_proj": {"bits": 3, "group_size": 64},
    "down_proj": {"group_size": -1},
}
GPTQ_LONG: dict[str, Config] = {"([qkvo]|gate|up)_proj": {}, "down_proj": {"bits": 2, "group_size": 1024}}
BY_ROW: Config = {"strategy": "channel", "group_size": None}
BY_TENSOR: Config = {"strategy": "tensor", "group_size": None}
ASYMMETRIC: Config = {"symmetric": False}
PACKED_INTEGERS = {
    r"experts\.\d+\.(gate|up)_proj": ("pack-quantized", "W4A16", {"group_size": 32, "actorder": "weight"}),
    r"experts\.\d+\.down_proj": ("pack-quantized", "W4A16", BY_ROW),
    "q_proj": ("pack-quantized", "W4A16_ASYM", {"group_size": 32}),
    "k_proj": ("pack-quantized", "W3A16", ASYMMETRIC | {"group_size": 32}),
    "v_proj": ("pack-quantized", "W8A16", BY_ROW),
    "o_proj": ("pack-quantized", "W2A16", {"group_size": 32}),
    r"mlp\.gate_proj": ("pack-quantized", "W5A16", ASYMMETRIC | BY_ROW),
    r"mlp\.up_proj": ("pack-quantized", "W6A16", ASYMMETRIC | BY_TENSOR),
    r"mlp\.down_proj": ("pack-quantized", "W4A16_ASYM", BY_ROW),
}
BYTES_AND_FP4 = {
    r"experts\.\d+\.(gate|up)_proj": ("nvfp4-pack-quantized", "NVFP4A16", {}),
    r"experts\.\d+\.down_proj": ("mxfp4-pack-quantized", "MXFP4A16", {}),
    "q_proj": ("int-quantized", "W8A8", {}),
    "k_proj": ("int-quantized", "W8A8", BY_TENSOR),
    "v_proj": ("int-quantized", "W8A8", ASYMMETRIC | {"strategy": "group", "group_size": 32}),
    "o_proj": ("mxfp8-quantized", "MXFP8A16", {}),
}
CASES = [
    # Floats, at awkward widths.
    Case("gpt_oss", gpt_oss(30, 21, head=12), by_transformers.resaved(4)),
    Case("qwen3_moe", qwen(64, 96, dense=40, norm_topk_prob=False, tie_word_embeddings=False), stacked=True),
    Case("nemotron_h", nemotron("ME*-M", 28, 19, 33, **ODD_MAMBA, **GROUPS, time_step_limit=(0.002, 0.4))),
    Case("nemotron_h_omni", omni(nemotron("M*E", 32, 24, moe_latent_size=20)), stacked=True),
    Case("mimo_v2_flash", mimo(26, 17, 35, **GROUPS, routed_scaling_factor=1.5), stacked=True),
    Case("mistral", COMMON | shape(18, 23, 4, 2) | rope("default") | {"head_dim": 10, "sliding_window": 37}),
    Case("ministral", COMMON | shape(18, 23, 3, 1) | TIED | ALTERNATING),
    Case("granite", COMMON | shape(18, 23, 3, 1) | rope("default") | MULTIPLIERS | BIASED | {"logits_scaling": 0.8}),
    Case("granitemoehybrid", COMMON | granite4("M*M", 5, time_step_limit=(0.002, 0.4)), by_transformers.as_published),
    Case("granitemoehybrid.dense", COMMON | granite4("*M", 0, "rope", **ODD_BIASES)),
    Case("granitemoehybrid.attention", COMMON | granite4("**", 0, "rope"), by_transformers.as_published),
    Case("granitemoehybrid.attention_moe", COMMON | granite4("*", 5, None), stacked=True),
    Case("qwen3_5", wrapped("qwen3_5", configs.qwen3_5(**TIED))),
    Case("qwen3_5_moe_text", configs.qwen3_5_moe(), stacked=True),
    Case("qwen3_next", configs.qwen3_next(mlp_only_layers=[1], norm_topk_prob=False), by_transformers.as_published),
    Case("qwen4_moe", wrapped("qwen4_moe", configs.qwen4(ple_layer_ids=[1, 2])), by_transformers.as_published),
    Case("qwen4_exp_text", configs.qwen4("LF", **LONG_NGRAMS, **OTHER_QWEN4), stacked=True),
    Case("gemma3", wrapped("gemma3", configs.gemma3()), by_transformers.as_published),
    Case("gemma3_text", configs.gemma3("FS", final_logit_softcapping=4.0, attention_bias=True)),
    Case("gemma4", wrapped("gemma4", configs.gemma4_moe()), by_transformers.as_published),
    Case("gemma4_text", configs.gemma4_edge()),
    Case(
        "gemma4_unified",
        wrapped(
            "gemma4_unified",
            configs.gemma4("SFF", **configs.KEYS_AS_VALUES, num_kv_shared_layers=1, attention_bias=True),
        ),
    ),
    Case("muse_glimmer", wrapped("muse_glimmer", configs.muse("SFS", layer_rope_theta=[0, 1, 1], post_norm_eps=0.03))),
    Case("lfm2", configs.lfm2(**ADJUSTED), by_transformers.as_published),
    Case("lfm2_moe", configs.lfm2_moe(routed_scaling_factor=1.6, tie_word_embeddings=False)),
    Case("glm4_moe_lite", configs.glm(), by_transformers.as_published),
    Case("glm4_moe_lite.plain_q", configs.glm(**PLAIN_QUERIES, **YARN_WITH_GAIN, **GROUPS), stacked=True),
    Case("mistral3", wrapped("mistral3", configs.ministral3(model_type="ministral3", tie_word_embeddings=False))),
    # bitsandbytes. Its blocks of 64 cross the rows of all but the first.
    Case("granitemoe-bnb-fp4", granite(64, 24, layers=2), by_transformers.resaved(4, "90KB", **FOUR_BITS)),
    Case(
        "qwen3_moe-bnb-nf4-nested",
        qwen(80, 48, dense=224),  # more than 256 blocks in a matrix
        by_transformers.resaved(4, **NF4, bnb_4bit_use_double_quant=True),
    ),
    Case(
        "llama-bnb-fp4-in-bf16",
        COMMON | shape(36, 51, 3, 1) | TIED | {"attention_bias": True},
        by_transformers.resaved(5, **FOUR_BITS, bnb_4bit_quant_storage="bfloat16"),
    ),
    Case(
        "nemotron_h-bnb-nf4-in-f32",
        nemotron("M*E", 32, 24, moe_latent_size=16),
        by_transformers.resaved(5, **NF4, bnb_4bit_quant_storage="float32"),
    ),
    Case("qwen3_moe-bnb-int8", qwen(44, 27), by_transformers.resaved(4, load_in_8bit=True)),
    Case("qwen3_next-bnb-nf4", configs.qwen3_next("LF", 32), by_transformers.resaved(5, **NF4)),
    Case("glm4_moe_lite-bnb-nf4", configs.glm(20), by_transformers.resaved(5, **NF4)),
    # MLX.
    Case("gpt_oss-mlx-5bit", gpt_oss(64, 32), by_mlx.converted(lambda _: True, bits=5, group_size=32)),
    Case(
        "qwen3_moe-mlx-mixed",
        qwen(128, 64, head=64, num_key_value_heads=1, num_hidden_layers=2, num_experts=3, tie_word_embeddings=False),
        by_mlx.converted(by_mlx.every_width, dtype="float16"),
    ),
    Case("granitemoe-mlx-mxfp4", granite(64, 128), by_mlx.converted(mode="mxfp4")),
    Case("mimo_v2_flash-mlx-mxfp8", mimo(32, 64, 96), by_mlx.converted(mode="mxfp8")),
    Case(
        "nemotron_h-mlx-nvfp4",
        nemotron("M*E", 64, 80, moe_latent_size=32),
        by_mlx.converted(nvfp4_modules, mode="nvfp4"),
    ),
    Case(
        "granitemoehybrid-mlx-4bit",
        COMMON | granite4("M*", 4, **IN_GROUPS),
        by_mlx.converted(lambda _: True, bits=4, group_size=32),
    ),
    Case(
        "granitemoehybrid.dense-mlx-4bit",
        COMMON | granite4("M*", 0, **IN_GROUPS),
        by_mlx.converted(lambda _: True, bits=4, group_size=32),
    ),
    Case(
        "qwen3_5_moe-mlx-4bit",
        wrapped("qwen3_5_moe", configs.qwen3_5_moe("LF", 32, 32, 32, **DELTA_32)),
        IN_4_BITS,
        stacked=True,
    ),
    Case("qwen4_exp-mlx-vlm", wrapped("qwen4_exp", QWEN4_32), by_mlx.qwen4(of_vlm=True), stacked=True),
    Case("qwen4_moe-mlx-lm", wrapped("qwen4_moe", QWEN4_32), by_mlx.qwen4(of_vlm=False), stacked=True),
    Case(
        "gemma4-mlx-4bit",
        wrapped("gemma4", configs.gemma4_edge(32, 32, 32, head_dim=8, global_head_dim=16)) | {"vocab_size": VOCABULARY},
        IN_4_BITS,
    ),
    Case("glm4_moe_lite-mlx-4bit", GLM_32, IN_4_BITS),
    # OpenAI and ModelOpt.
    Case("gpt_oss-mxfp4", gpt_oss(64, 96, head=8), by_modelopt.openai_mxfp4),
    Case(
        "nemotron_h_omni-modelopt-fp8",
        omni(nemotron("MEM*E", 40, 36, moe_latent_size=24)),
        by_modelopt.exported({r"experts\.|mixer\.(in|out)_proj": "FP8"}),
    ),
    Case("qwen3_moe-modelopt-nvfp4", qwen(48, 80), by_modelopt.exported({"_proj$": "NVFP4"}, in_config=False)),
    Case("nemotron_h-modelopt-mixed", nemotron("M*E-", 128, 32, 256), by_modelopt.exported(MIXED)),
    Case(
        "qwen3_5_moe-modelopt-mixed",
        wrapped("qwen3_5_moe", configs.qwen3_5_moe("LF", 32, 16, 16)),
        by_modelopt.exported(QWEN_MIXED),
    ),
    Case("glm4_moe_lite-modelopt-mxfp4", GLM_32, by_modelopt.exported({"_proj(_with_mqa)?$": "MXFP4"})),
    Case("ministral3-fp8-static", configs.ministral3(), by_modelopt.static_fp8),
    Case(
        "qwen4_exp-nvfp4",
        wrapped("qwen4_exp", configs.qwen4("LF", ple_layer_ids=[1], ple_embed_dim=128)),
        by_modelopt.qwen4_nvfp4,
    ),
    # AWQ, GPTQ, and compressed-tensors beyond FP8.
    Case("qwen3_moe-awq", qwen(64, 32, dense=96, num_experts=3), by_autoawq.quantized("_proj$", 32)),
    Case(
        "qwen3_next-awq",
        configs.qwen3_next("LF", 32, **delta(2, 4, 6, 5)),  # heads begin within a word of rows
        by_autoawq.quantized("in_proj_qkvz$", 32),
    ),
    Case(
        "qwen2-gptq-asymmetric",
        COMMON | shape(64, 96, 4, 2, 1) | TIED,
        by_gptqmodel.quantized(GPTQ_WIDTHS, bits=4, group_size=32, sym=False),
    ),
    Case(
        "qwen3_moe-gptq-symmetric",
        qwen(96, 32, num_experts=3),  # its last group of 64 is short
        by_gptqmodel.quantized(GPTQ_WIDTHS, bits=4, group_size=32, sym=True),
    ),
    Case(
        "llama-gptq-v2",
        COMMON | shape(32, 1056, 2, 2, 1) | TIED,
        by_gptqmodel.quantized(GPTQ_LONG, bits=4, group_size=32, sym=False, format="gptq_v2"),
    ),
    Case(
        "qwen3_moe-gptq-act-order",
        qwen(96, 64, num_experts=3),
        by_gptqmodel.quantized(GPTQ_WIDTHS | {"down_proj": {}}, bits=4, group_size=32, sym=True, desc_act=True),
    ),
    Case(
        "glm4_moe_lite-gptq-act-order",
        configs.glm(32, 8, 8, q_lora_rank=64, kv_lora_rank=64, qk_nope_head_dim=24, v_head_dim=8),
        # The keys' half of kv_b_proj is widened to F16, which holds 3 bits times a BF16 scale exactly.
        by_gptqmodel.quantized(
            {r"(q_b|kv_b)_proj": {}}, torch.bfloat16, bits=3, group_size=32, sym=False, desc_act=True
        ),
    ),
    Case(
        "llama-compressed-act-order",
        COMMON | shape(64, 96, 4, 2, 1),
        by_compressed_tensors.act_order({"_proj": 4, "lm_head": 8}),
    ),
    Case("qwen3_moe-compressed-packed", qwen(64, 21, dense=37), by_compressed_tensors.mixed(PACKED_INTEGERS)),
    Case("qwen3_moe-compressed-mixed", qwen(64, 32, num_experts=3), by_compressed_tensors.mixed(BYTES_AND_FP4)),
    # Block FP8.
    Case("qwen4_exp-fp8", wrapped("qwen4_exp", configs.qwen4("LF", ple_layer_ids=[1])), by_modelopt.qwen4_fp8),
    Case(
        "lfm2_moe-compressed-fp8",
        configs.lfm2_moe(36, 70, 11, num_experts=3),  # blocks both ways, in one row, and in one column
        by_compressed_tensors.float_quantized(LFM2_SCHEMES, [16, 32]),
    ),
    Case("qwen3_moe-fp8-ragged", qwen(136, 20, dense=132, head=8), by_modelopt.block_fp8),
    Case("granitemoe-fp8-stacked", granite(64, 96), by_transformers.fine_grained_fp8, stacked=True),
    Case("mimo_v2-mxfp4", mimo(64, 32, 160, heads=8, kv_heads=4, head_dim=48, v_head_dim=24), by_modelopt.mimo_v2),
    Case(
        "mimo_v2_flash-fp8", mimo(16, 24, 40, heads=4, kv_heads=2, head_dim=192, v_head_dim=128), by_modelopt.mimo_flash
    ),
]


def write(case: Case, source: Path) -> None:
    folder = OUT / case.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    oracle.write_random(source, case.family, case.config, case.stacked)
    model = oracle.load(read_config(source), case.produce(source, folder))
    assert write_tokenizer(folder) == END
    write_json(OUT / f"{case.name}.json", oracle.expect(model, floats="-" not in case.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="write only these (default: all)")
    cases = {case.name: case for case in CASES}
    for name in parser.parse_args().names or cases:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            write(cases[name], Path(scratch) / "source")


if __name__ == "__main__":
    main()
