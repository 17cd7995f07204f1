"""GGUF files with FP8 and NVFP4 matrices and their scale tensors, against files that hold the products in F32."""

import math
import random
import re
import struct

import miniatures
import pytest
from gguf_files import F32, Tensor, edited, expected, first_file, read, zeros
from miniatures import assert_exact

client, daemons = miniatures.client, miniatures.daemons
NVFP4, FP8 = 40, 43
E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
SCALED = r"output|blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ffn_(gate|up|down|gate_up)(_exps|_shexp)?|ssm_(in|out))"


@pytest.fixture
def tier():
    """The other kernels round the inputs of NVFP4, and not those of F32."""
    return "reference"


def e4m3(byte):
    exponent, fraction = byte >> 3 & 15, byte & 7
    return (-1 if byte & 128 else 1) * math.ldexp(fraction + 8 * (exponent > 0), max(exponent, 1) - 10)


def random_fp8(chance, count):
    data = bytes(chance.randrange(0x39) | chance.choice((0, 128)) for _ in range(count))
    return data, list(map(e4m3, data))


def random_nvfp4(chance, count):
    data, values = b"", []
    for _ in range(count // 64):
        scales, codes = bytes(chance.randrange(0x10, 0x20) for _ in range(4)), chance.randbytes(32)
        data += scales + codes
        for group, scale in enumerate(scales):
            values += [e4m3(scale) * E2M1[code >> shift & 15] for shift in (0, 4) for code in codes[8 * group :][:8]]
    return data, values


def floats(shape, values):
    return Tensor(shape, F32, struct.pack(f"<{len(values)}f", *values))


@pytest.mark.parametrize("name", ["llama", "qwen3moe", "qwen35moe", "nemotron_h_moe", "mimo2", "gemma4", "gpt-oss"])
def test_each_matrix_and_each_expert_is_multiplied_by_its_scale(client, folder, name):
    chance, narrow, wide, own = random.Random(name), {}, {}, read(first_file(name))[1]
    for whole, tensor in own.items():
        stem = whole.removesuffix(".weight")
        if not re.fullmatch(SCALED, stem):
            continue
        count, kind = math.prod(tensor.shape), FP8 if tensor.shape[0] % 64 else NVFP4
        data, values = (random_fp8 if kind == FP8 else random_nvfp4)(chance, count)
        scales = [1]
        if stem != "blk.0.attn_output" and f"{stem}.scale" not in own:  # Gemma 4 has a use of its own for one
            scales = [chance.uniform(0.2, 0.9) for _ in range(math.prod(tensor.shape[2:]))]
            narrow |= {f"{stem}.scale": floats([len(scales)], scales), f"{stem}.input_scale": zeros(len(scales))}
        narrow[whole] = Tensor(tensor.shape, kind, data)
        wide[whole] = floats(
            tensor.shape, [value * scales[at * len(scales) // count] for at, value in enumerate(values)]
        )
    assert {FP8, NVFP4 if name == "nemotron_h_moe" else FP8} <= {tensor.type for tensor in narrow.values()}
    models = edited(name, folder / "narrow.gguf", None, narrow), edited(name, folder / "wide.gguf", None, wide)
    assert_exact(*(client.call("score", model=model, prompt=expected(name)["tokens"])["logprobs"] for model in models))


@pytest.mark.parametrize(
    ("scale", "words"), [(zeros(3), "up_proj.weight_scale has the shape [3]"), (floats([1], [math.nan]), "NaN")]
)
def test_a_bad_scale_is_refused(client, folder, scale, words):
    shape = read(first_file("llama"))[1]["blk.0.ffn_up.weight"].shape
    tensors = {"blk.0.ffn_up.weight": Tensor(shape, FP8, bytes(math.prod(shape))), "blk.0.ffn_up.scale": scale}
    model = edited("llama", folder / "m.gguf", None, tensors)
    assert words in client.refused("bad_checkpoint", "load", model=model)
