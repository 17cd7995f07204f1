"""Writes tests/fixtures/gguf/ollama/: tiny random models, put through the converters of several releases of Ollama.

The expected results are what transformers computes in F32 from the model before it was converted. Run it from the
project's root, with the packages of requirements.txt, and give it an `ollama` program of each release in CASES.
"""

import argparse
import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import configs
import torch
import transformers
from configs import COMMON, wrapped
from formats import by_modelopt, oracle, spellings
from formats.files import Config, Tensors, read_config, read_tensors, write_json, write_tensors
from make_gguf import EXPERTS, GROUPS, LATENT, SCORED, nemotron
from models import rope, shape, write_tokenizer

OUT = Path("tests/fixtures/gguf/ollama")
Edit = Callable[[Config, Tensors], tuple[Config, Tensors]]


@dataclass
class Case:
    """The name is ARCHITECTURE[.VARIANT], with Ollama's name for the architecture. The family is the model_type."""

    name: str
    family: str
    config: Config
    edit: Edit | None = None  # makes the checkpoint as its publisher's is
    release: str = "0.24.0"


def gpt_oss(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    trained = config["rope_scaling"]["original_max_position_embeddings"]
    return config | {"experts_per_token": config["num_experts_per_tok"], "initial_context_length": trained}, tensors


def gpt_oss_original(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The checkpoint for OpenAI's own code, from which the first files were made."""
    config = gpt_oss(config, tensors)[0]
    config |= {"num_experts": config["num_local_experts"], "rope_scaling_factor": config["rope_scaling"]["factor"]}
    for name in [name for name in tensors if "q_proj" in name]:
        parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        tensors[name.replace("q_proj", "qkv")] = torch.cat(parts)
    names = {"model.layers": "block", "model.embed_tokens": "embedding", "lm_head": "unembedding", "model.": ""}
    names |= {"input_layernorm": "attn.norm", "post_attention_layernorm": "mlp.norm", "norm.weight": "norm.scale"}
    names |= {"self_attn": "attn", "o_proj": "out", "router": "gate"}
    names |= {"experts.gate_up_proj": "mlp1", "experts.down_proj": "mlp2"}
    names |= {"_blocks": "_weight.blocks", "_scales": "_weight.scales"}
    for old, new in names.items():
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    return config, tensors


def with_mtp(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    return config, tensors | {"mtp.norm.weight": torch.ones(4)}


def lfm2(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    kinds = ["full_attention" if at in config["full_attn_idxs"] else "conv" for at in range(3)]
    return config | {"layer_types": kinds, "intermediate_size": config["block_ff_dim"]}, tensors


def omni(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """A projector's norm stands for the towers."""
    outer = {"architectures": ["NemotronH_Nano_Omni_Reasoning_V3"], "vocab_size": config["vocab_size"]}
    inner = {f"language_model.{name}": values for name, values in tensors.items()}
    return outer | {"llm_config": config}, inner | {"mlp1.0.weight": torch.ones(4)}


# The converter drops YaRN's betas of gpt-oss, so they are the published ones. Its MXFP4 has blocks of 32.
GPT_OSS = COMMON | shape(32, 32, 4, 2) | EXPERTS | {"head_dim": 8, "sliding_window": 37}
GPT_OSS |= rope("yarn", factor=32.0, original_max_position_embeddings=128, truncate=False)
MISTRAL = COMMON | shape(16, 20, 4, 2) | rope("default") | {"head_dim": 10, "sliding_window": None}
MINISTRAL = configs.ministral3(model_type="ministral3")
MINISTRAL["rope_parameters"] |= {"mscale": 0.8, "beta_slow": 2.0}
NEXT = configs.qwen3_next("LF", norm_topk_prob=False)
CASES = [
    Case("gptoss", "gpt_oss", GPT_OSS, gpt_oss),
    Case("gptoss.first", "gpt_oss", GPT_OSS, gpt_oss_original, "0.11.4"),
    Case("qwen35", "qwen3_5", wrapped("qwen3_5", configs.qwen3_5("LF", tie_word_embeddings=True)), with_mtp),
    Case("qwen35moe", "qwen3_5_moe", wrapped("qwen3_5_moe", configs.qwen3_5_moe()), with_mtp),
    Case("qwen35moe.next", "qwen3_next", NEXT),
    Case("qwen3next", "qwen3_next", NEXT, release="0.15.6"),
    Case("gemma4", "gemma4", wrapped("gemma4", configs.gemma4_moe())),
    Case("gemma4.edge", "gemma4", wrapped("gemma4", configs.gemma4_edge(num_attention_heads=2))),
    Case("mistral3", "mistral3", wrapped("mistral3", MINISTRAL)),
    Case("mistral3.small", "mistral3", wrapped("mistral3", MISTRAL | {"model_type": "mistral"})),
    Case("glm4moelite", "glm4_moe_lite", configs.glm()),
    Case("lfm2", "lfm2", configs.lfm2(block_ffn_dim_multiplier=1.4, block_multiple_of=6), lfm2, "0.15.6"),
    Case("lfm2moe", "lfm2_moe", configs.lfm2_moe(routed_scaling_factor=1.6)),
    Case("nemotron_h_moe", "nemotron_h", COMMON | nemotron("ME*E", **LATENT, **GROUPS), with_mtp),
    Case(
        "nemotron_h_omni", "nemotron_h", COMMON | nemotron("ME*", **GROUPS) | LATENT | {"moe_latent_size": None}, omni
    ),
]


@contextmanager
def serving(program: Path, home: Path) -> Iterator[dict[str, str]]:
    """Yields the environment for a client."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    environment = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{address[1]}", "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen([program, "serve"], env=environment) as server:
        try:
            while server.poll() is None and subprocess.run([program, "list"], env=environment, check=False).returncode:
                time.sleep(0.2)
            yield environment
        finally:
            server.terminate()


def convert(program: Path, source: Path, target: Path) -> None:
    home = source.parent
    (home / "Modelfile").write_text(f"FROM {source}\n")
    with serving(program, home) as environment:
        subprocess.run([program, "create", "tiny"], env=environment, cwd=home, check=True)
    [manifest] = home.glob(".ollama/models/manifests/*/library/tiny/latest")
    [layer] = [each for each in json.loads(manifest.read_text())["layers"] if each["mediaType"].endswith(".model")]
    shutil.copyfile(home / ".ollama/models/blobs" / layer["digest"].replace(":", "-"), target)


def write(case: Case, scratch: Path, program: Path) -> None:
    floats, source = scratch / "floats", scratch / "published"
    source.mkdir()
    oracle.write_random(floats, case.family, case.config, False)
    if case.family == "gpt_oss":
        values = by_modelopt.openai_mxfp4(floats, source)
        config, tensors = read_config(source), read_tensors(source)
    else:
        config, values = spellings.published(read_config(floats)), read_tensors(floats)
        tensors = dict(values)
    tokens = oracle.TOKENS[:SCORED]
    scores = oracle.scores(oracle.load(read_config(floats), values), tokens)
    expected: Config = {"oracle": f"transformers {transformers.__version__}, F32", "ollama": case.release}
    expected |= {"tokens": tokens, "logprobs": [round(score, 5) for score in scores.tolist()]}
    write_json(OUT / f"{case.name}.json", expected)

    if case.edit:
        config, tensors = case.edit(config, tensors)
    write_json(source / "config.json", config)
    write_tensors(source, tensors)
    write_tokenizer(source)
    convert(program, source, OUT / f"{case.name}.gguf")


def release_of(program: Path, home: Path) -> str:
    with serving(program, home) as environment:
        return str(re.findall(r"[\d.]+", subprocess.check_output([program, "-v"], env=environment, text=True))[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, nargs="+", help="the `ollama` of each release")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="write only these (default: all)")
    args = parser.parse_args()
    OUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        programs = {release_of(program, Path(home)): program.resolve() for program in args.programs}
    cases = {case.name: case for case in CASES}
    for name in args.only or cases:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            write(cases[name], Path(scratch), programs[cases[name].release])


if __name__ == "__main__":
    main()
