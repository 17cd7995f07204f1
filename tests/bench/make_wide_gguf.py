"""Writes a GGUF of a published model's shapes with random weights, for timing. Needs numpy, gguf and tokenizers.

gemma4   Gemma 4 26B-A4B: a Q8_0 trunk, and experts in Q4_K with Q5_0 for down, whose rows no K type fits
qwen35   Qwen3.5-35B-A3B: a Q8_0 trunk, and experts in Q4_K
qwen4    Qwen4-35B-A3B: a Q8_0 trunk, experts in IQ4_XS and the n-gram table in IQ4_NL, which come to 32 GB
"""

import argparse
import os
from dataclasses import dataclass, field
from itertools import accumulate, count, islice
from math import isqrt, prod
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

Tensors = dict[str, tuple[str, list[int]]]
# The F16 scales at the start of a block, which give each type's weights about the same spread.
SCALES = {"Q8_0": [2e-4], "Q5_0": [1.6e-3], "Q4_K": [2e-4, 1.5e-3], "IQ4_NL": [2e-4], "IQ4_XS": [1.2e-5]}
END = 257


@dataclass
class Layout:
    architecture: str
    vocabulary: int
    settings: dict[str, Any]
    tensors: Tensors = field(default_factory=dict)

    def add_layer(self, layer: int, tensors: Tensors) -> None:
        self.tensors |= {f"blk.{layer}.{name}": each for name, each in tensors.items()}


def weights(kind: str, **shapes: list[int]) -> Tensors:
    return {f"{name}.weight": (kind, shape) for name, shape in shapes.items()}


def gemma4(layers: int = 30) -> Layout:
    hidden, heads, mlp, experts, width = 2816, 16, 2112, 128, 704
    sliding = [layer % 6 != 5 for layer in range(layers)]
    settings: dict[str, Any] = {"block_count": layers, "embedding_length": hidden, "feed_forward_length": mlp}
    settings |= {"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": width}
    settings |= {"attention.head_count": heads, "attention.head_count_kv": [8 if each else 2 for each in sliding]}
    for key in "attention.key_length", "attention.value_length", "rope.dimension_count":
        settings |= {key: 512, f"{key}_swa": 256}
    settings |= {"attention.sliding_window": 1024, "attention.sliding_window_pattern": sliding}
    settings |= {"attention.shared_kv_layers": 0, "embedding_length_per_layer_input": 0}
    settings |= {"rope.freq_base": 1e6, "rope.freq_base_swa": 1e4, "final_logit_softcapping": 30.0}
    layout = Layout("gemma4", 262144, settings)
    layout.tensors |= weights("Q8_0", token_embd=[layout.vocabulary, hidden])
    layout.tensors |= weights("F32", output_norm=[hidden], rope_freqs=[256])
    for layer, slides in enumerate(sliding):
        size, keys = (256, 8 * 256) if slides else (512, 2 * 512)
        own = weights("Q8_0", attn_q=[heads * size, hidden], attn_k=[keys, hidden], attn_output=[hidden, heads * size])
        own |= weights("Q8_0", attn_v=[keys, hidden]) if slides else {}
        own |= weights("Q8_0", ffn_gate=[mlp, hidden], ffn_up=[mlp, hidden], ffn_down=[hidden, mlp])
        own |= weights("Q4_K", ffn_gate_up_exps=[experts, 2 * width, hidden])
        own |= weights("Q5_0", ffn_down_exps=[experts, hidden, width])
        own |= weights("F32", attn_q_norm=[size], attn_k_norm=[size], ffn_gate_inp=[experts, hidden])
        norms = "attn_norm post_attention_norm ffn_norm pre_ffw_norm_2 post_ffw_norm post_ffw_norm_1 post_ffw_norm_2"
        own |= weights("F32", layer_output_scale=[1], **{name: [hidden] for name in norms.split()})
        own |= {"ffn_gate_inp.scale": ("F32", [hidden]), "ffn_down_exps.scale": ("F32", [experts])}
        layout.add_layer(layer, own)
    return layout


def qwen_layer(attends: bool, hidden: int, experts: str) -> Tensors:
    """What the layers of Qwen3.5 and Qwen4 have in common."""
    if attends:
        own = weights("Q8_0", attn_q=[8192, hidden], attn_k=[512, hidden], attn_v=[512, hidden])
        own |= weights("Q8_0", attn_output=[hidden, 4096]) | weights("F32", attn_q_norm=[256], attn_k_norm=[256])
    else:
        own = weights("Q8_0", attn_qkv=[8192, hidden], attn_gate=[4096, hidden], ssm_out=[hidden, 4096])
        own |= weights("Q8_0", ssm_alpha=[32, hidden], ssm_beta=[32, hidden])
        own |= weights("F32", ssm_conv1d=[8192, 4], ssm_norm=[128])
        own |= {"ssm_dt.bias": ("F32", [32]), "ssm_a": ("F32", [32])}
    for part, shape in ("gate", [512, hidden]), ("up", [512, hidden]), ("down", [hidden, 512]):
        own |= weights(experts, **{f"ffn_{part}_exps": [256, *shape]})
        own |= weights("Q8_0", **{f"ffn_{part}_shexp": shape})
    return own | weights("F32", ffn_gate_inp=[256, hidden], ffn_gate_inp_shexp=[hidden])


def qwen_settings(layers: int, hidden: int) -> dict[str, Any]:
    settings: dict[str, Any] = {"block_count": layers, "embedding_length": hidden, "full_attention_interval": 4}
    settings |= {"expert_count": 256, "expert_used_count": 8, "expert_feed_forward_length": 512}
    settings |= {"expert_shared_feed_forward_length": 512, "attention.head_count": 16, "attention.head_count_kv": 2}
    settings |= {"attention.key_length": 256, "attention.value_length": 256, "rope.freq_base": 1e7}
    settings |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0], "ssm.conv_kernel": 4}
    return settings | {"ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 32, "ssm.inner_size": 4096}


def qwen35(layers: int = 40) -> Layout:
    hidden = 2048
    layout = Layout("qwen35moe", 248320, qwen_settings(layers, hidden))
    layout.tensors |= weights("Q8_0", token_embd=[layout.vocabulary, hidden], output=[layout.vocabulary, hidden])
    layout.tensors |= weights("F32", output_norm=[hidden])
    for layer in range(layers):
        norms = weights("F32", attn_norm=[hidden], post_attention_norm=[hidden])
        layout.add_layer(layer, qwen_layer(layer % 4 == 3, hidden, "Q4_K") | norms)
    return layout


def qwen4_layer(attends: bool, hidden: int, rank: int) -> Tensors:
    own = qwen_layer(attends, hidden, "IQ4_XS")
    if attends:
        own |= weights("Q8_0", **{"indexer.q_proj": [512, hidden], "indexer.k_proj": [128, hidden]})
        own |= weights("F32", **{"indexer.q_norm": [128], "indexer.k_norm": [128]})
    for mix in "hc_attn", "hc_ffn":
        own |= weights("Q8_0", **{f"{mix}_down": [rank, 4 * hidden], f"{mix}_up": [4 * hidden, rank]})
        own |= weights("F32", **{f"{mix}_norm": [4 * hidden], f"{mix}_inject": [4, 4 * hidden]})
    return own


def qwen4(layers: int = 40) -> Layout:
    """The table has 16 heads of 10 million rows, which make the published 20 billion parameters."""
    hidden, rank = 2048, 320
    sizes = list(islice((n for n in count(10_000_000) if all(n % d for d in range(2, isqrt(n) + 1))), 16))
    settings = qwen_settings(layers, hidden)
    settings |= {"hyper_connection.count": 4, "hyper_connection.low_rank": rank, "attention.indexer.top_k": 2048}
    settings |= {"attention.indexer.head_count": 4, "attention.indexer.key_length": 128}
    settings |= {"attention.compress_ratios": [4 * (layer % 4 == 3) for layer in range(layers)]}
    settings |= {"ple.layers": [1], "ple.ngram_size": 3, "ple.heads_per_ngram": 8, "ple.conv_kernel": 4}
    settings |= {"ple.eos_token_id": END, "embedding_length_per_layer_input": 128}
    settings |= {"ple.layer_multipliers": np.uint64([23703573157769, 20109073645365, 8052911324071])}
    settings |= {"ple.head_vocab_sizes": np.uint64(sizes), "ple.head_offsets": np.uint64([0, *accumulate(sizes[:-1])])}
    layout = Layout("qwen4exp", 248320, settings)
    layout.tensors |= weights("Q8_0", token_embd=[layout.vocabulary, hidden], output=[layout.vocabulary, hidden])
    layout.tensors |= weights("Q8_0", output_hc_down=[rank, 4 * hidden], output_hc_up=[4 * hidden, rank])
    layout.tensors |= weights("F32", output_hc_norm=[4 * hidden])
    layout.tensors |= weights("IQ4_NL", per_layer_token_embd=[sum(sizes), 128])
    for layer in range(layers):
        layout.add_layer(layer, qwen4_layer(layer % 4 == 3, hidden, rank))
    norms = {f"ple_norm_{name}": [4 * hidden] for name in ("key", "query", "conv")}
    layout.add_layer(1, weights("Q8_0", ple_key=[4 * hidden, hidden], ple_value=[hidden, hidden]))
    layout.add_layer(1, weights("F32", ple_conv1d=[4 * hidden, 4], **norms))
    return layout


def floats(name: str, shape: list[int], random: Any) -> Any:
    if name == "rope_freqs.weight":
        return np.where(np.arange(shape[0]) < shape[0] // 4, 1, 1e30)
    if name.endswith("ssm_a"):
        return -random.uniform(0.01, 1, shape)
    if "norm" in name or "scale" in name:
        return np.full(shape, 0.25 if "attn_q_norm" in name else 1)
    return random.normal(0, 0.5 if "conv" in name else 0.02, shape)


def write_values(file: Any, name: str, kind: str, shape: list[int], random: Any) -> None:
    """The embedding is large beside the layers' outputs, so that tokens spread over all the experts."""
    if kind == "F32":
        file.write(floats(name, shape, random).astype(np.float32).tobytes())
        return
    block, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    scales = np.float16([0.1] if name == "token_embd.weight" else SCALES[kind]).view(np.uint8)
    total, most = prod(shape) // block, 1 << 20
    for first in range(0, total, most):
        length = min(most, total - first) * size
        blocks = random.bit_generator.random_raw(length // 8 + 1).view(np.uint8)[:length].reshape(-1, size)
        if kind == "Q8_0":
            blocks[blocks == 128] = 0  # no quantizer writes -128
        blocks[:, : len(scales)] = scales
        file.write(blocks.data)


def add_settings(writer: Any, layout: Layout) -> None:
    common = {"context_length": 262144, "attention.layer_norm_rms_epsilon": 1e-6}
    for name, value in (common | layout.settings).items():
        key, types = f"{layout.architecture}.{name}", gguf.GGUFValueType
        if isinstance(value, np.ndarray):
            writer.add_key_value(key, value.tolist(), types.ARRAY, types.UINT64)
        else:
            {list: writer.add_array, float: writer.add_float32, int: writer.add_uint32}[type(value)](key, value)
    tokens = [*sorted(ByteLevel.alphabet()), "ab", "<|im_end|>", "<|im_start|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(tokens + [f"w{number}" for number in range(len(tokens), layout.vocabulary)])
    writer.add_token_types([3 if number in (END, END + 1) else 1 for number in range(layout.vocabulary)])
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(END)
    turn = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    writer.add_chat_template(turn + "<|im_start|>assistant\n")


def stored_bytes(kind: str, shape: list[int]) -> int:
    block, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    return int(prod(shape) // block * size)


def write(path: Path, layout: Layout, sparse: bool = False) -> None:
    """A sparse file has holes in place of its matrices."""
    writer = gguf.GGUFWriter(path, layout.architecture)
    add_settings(writer, layout)
    for name, (kind, shape) in layout.tensors.items():
        stored = gguf.GGMLQuantizationType[kind]
        writer.add_tensor_info(name, shape, np.dtype(np.float32), stored_bytes(kind, shape), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    random = np.random.default_rng(1)
    with path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        for name, (kind, shape) in layout.tensors.items():
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            if sparse and (kind != "F32" or len(shape) > 1):
                file.seek(stored_bytes(kind, shape), os.SEEK_CUR)
            else:
                write_values(file, name, kind, shape, random)
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
        file.truncate()


def main() -> None:
    models = {"gemma4": gemma4, "qwen35": qwen35, "qwen4": qwen4}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=models)
    parser.add_argument("file", type=Path)
    parser.add_argument("--layers", type=int, help="(default: all)")
    args = parser.parse_args()
    layout = models[args.model](args.layers) if args.layers else models[args.model]()
    write(args.file, layout)


if __name__ == "__main__":
    main()
