"""Writes tests/fixtures/gguf/: a tiny random model of each family, put through llama.cpp's converter.

The expected results are what transformers computes in F32 from the model before it was converted. Run it from the
project's root, with the packages of requirements.txt.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import transformers
from formats import oracle, spellings
from formats.files import Config, read_config, read_tensors, write_json
from models import (
    GRANITE,
    LLAMA3,
    MARKERS,
    MULTIPLIERS,
    TEMPLATE,
    VOCABULARY,
    YARN,
    granite4,
    rope,
    shape,
    write_tokenizer,
)

OUT = Path("tests/fixtures/gguf")
SCORED = 160  # past each window, and the trained length of Llama 3's scaling
CHAT = [{"role": "system", "content": "the daemon"}, {"role": "user", "content": "asks the model: Grüß dich"}]

# The converter knows a tokenizer by a hash of its output, so it has to be told what ours is.
CONVERT = """
import runpy, sys
script = sys.argv.pop(1)
sys.path.insert(0, script.rpartition("/")[0])
main = runpy.run_path(script)["main"]
sys.modules["conversion.base"].TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
main()
"""


@dataclass
class Case:
    """The name is ARCHITECTURE[.VARIANT], with llama.cpp's name for the architecture. The family is the model_type."""

    name: str
    family: str
    config: Config
    flags: list[str] = field(default_factory=list)


def nemotron(pattern: str, **more: float) -> Config:
    attention = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
    mamba = {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 5, "n_groups": 2, "conv_kernel": 3}
    sizes = {"hidden_size": 16, "intermediate_size": 20, "layer_norm_epsilon": 1e-3}
    return attention | mamba | sizes | {"hybrid_override_pattern": pattern, "pad_token_id": None} | more


def mimo() -> Config:
    ropes = {
        kind: {"rope_type": "default", "rope_theta": theta, "partial_rotary_factor": 0.334}
        for kind, theta in (("full_attention", 9000.0), ("sliding_attention", 300.0))
    }
    attention = {"head_dim": 12, "v_head_dim": 8, "sliding_window": 41, "rope_parameters": ropes}
    experts = {"n_routed_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 9}
    return shape(16, 20, 4, 1) | attention | experts | {"rms_norm_eps": 1e-3}


EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
UNTRUNCATED = rope("yarn", factor=32.0, original_max_position_embeddings=128, beta_fast=8.0, truncate=False)
LATENT = {"moe_latent_size": 12, "moe_intermediate_size": 9, "moe_shared_expert_intermediate_size": 14}
GROUPS = {"n_routed_experts": 9, "num_experts_per_tok": 3, "n_group": 3, "topk_group": 2, "routed_scaling_factor": 1.7}
BIASED = {"attention_bias": True, "mlp_bias": True}
PADDED: Config = {"vocab_size": 304}  # the converter pads a hybrid's tokens to a multiple of 8, but not its embedding
CASES = [
    Case(
        "llama",
        "llama",
        shape(16, 20, 4, 2) | LLAMA3 | {"head_dim": 10, "attention_bias": True, "mlp_bias": True, "rms_norm_eps": 1e-3},
    ),
    Case(
        "granitemoe",
        "granitemoe",
        shape(24, 9, 3, 1) | GRANITE | MULTIPLIERS | {"logits_scaling": 0.5},
        ["--fuse-qkv"],
    ),
    Case("qwen2", "qwen2", shape(16, 20, 2, 2) | YARN, ["--split-max-tensors", "10"]),
    Case("qwen3", "qwen3", shape(16, 20, 3, 1) | rope("linear", factor=2.0) | {"head_dim": 12}),
    Case(
        "qwen3moe",
        "qwen3_moe",
        shape(16, 7, 4, 2) | EXPERTS | {"head_dim": 8, "moe_intermediate_size": 11, "norm_topk_prob": True},
    ),
    Case("gpt-oss", "gpt_oss", shape(16, 11, 4, 2) | EXPERTS | UNTRUNCATED | {"head_dim": 8, "sliding_window": 37}),
    Case("nemotron_h", "nemotron_h", nemotron("M*-M")),
    Case("nemotron_h_moe", "nemotron_h", nemotron("ME*E", **LATENT, **GROUPS)),
    Case("mimo2", "mimo_v2_flash", mimo(), ["--fuse-qkv"]),
    Case("llama.mistral", "mistral", shape(16, 20, 4, 2) | rope("default") | {"head_dim": 10, "sliding_window": None}),
    Case("granite", "granite", shape(18, 20, 3, 1) | rope("default") | MULTIPLIERS | BIASED | {"logits_scaling": 0.5}),
    Case("granitehybrid", "granitemoehybrid", granite4("M*M", 5, **PADDED)),
    Case("granitehybrid.dense", "granitemoehybrid", granite4("*M", 0, **PADDED, mamba_conv_bias=False)),
    Case("granitehybrid.rope", "granitemoehybrid", granite4("M*", 0, "rope", **PADDED, mamba_proj_bias=True)),
    Case("granite.4", "granitemoehybrid", granite4("**", 0, "rope")),
    Case("granitemoe.4", "granitemoehybrid", granite4("*", 5, "rope", attention_bias=True)),
]


def respell(case: Case, source: Path) -> None:
    """Leaves the config as the converter expects a published one."""
    config = spellings.published(read_config(source))
    if case.name == "nemotron_h":
        config = {key: value for key, value in config.items() if "expert" not in key and "group" not in key}
        config["n_groups"] = case.config["n_groups"]
    if case.family in ("mimo_v2_flash", "nemotron_h"):  # transformers would give the converter its own keys back
        config["model_type"] = "as_published"
    write_json(source / "config.json", config)
    tokens = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": MARKERS[0], "chat_template": TEMPLATE}
    write_json(source / "tokenizer_config.json", tokens)


def write(case: Case, source: Path, converter: Path) -> None:
    source.mkdir()
    common = {"vocab_size": VOCABULARY, "max_position_embeddings": 4096, "bos_token_id": None}
    oracle.write_random(source, case.family, common | {"eos_token_id": write_tokenizer(source)} | case.config, False)
    tokens = oracle.TOKENS[:SCORED]
    scores = oracle.scores(oracle.load(read_config(source), read_tensors(source)), tokens)
    expected: Config = {"oracle": f"transformers {transformers.__version__}, F32", "tokens": tokens}
    expected["logprobs"] = [round(score, 5) for score in scores.tolist()]

    respell(case, source)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    text = tokenizer.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
    expected["chat"] = {"messages": CHAT, "text": text, "tokens": tokenizer.encode(text)}
    write_json(OUT / f"{case.name}.json", expected)

    convert = [sys.executable, "-c", CONVERT, str(converter), str(source), "--outtype", "bf16", *case.flags]
    done = subprocess.run(
        [*convert, "--outfile", OUT / f"{case.name}.gguf"], capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(done.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("converter", type=Path, help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("names", nargs="*", help="write only these (default: all)")
    args = parser.parse_args()
    OUT.mkdir(exist_ok=True)
    cases = {case.name: case for case in CASES}
    for name in args.names or cases:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            write(cases[name], Path(scratch) / "miniature", args.converter.resolve())


if __name__ == "__main__":
    main()
