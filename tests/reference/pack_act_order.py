"""Packs a float checkpoint's matrices with compressed-tensors 0.12, in the act-order that later releases have dropped.

It writes the checkpoint's tensors, the values that they stand for, and its quantization_config.
"""

import argparse
import json
import re
from pathlib import Path

import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file

GROUP = 32


def pack(weight: torch.Tensor, settings: QuantizationArgs) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    order = torch.randperm(weight.shape[1])  # GPTQ sorts by the Hessian's diagonal
    groups, g_idx = weight[:, order].unflatten(1, (-1, GROUP)), order.argsort().int() // GROUP
    scales = calculate_qparams(groups.amin(2), groups.amax(2), settings)[0].bfloat16()
    compressor = PackedQuantizationCompressor()
    parts = compressor.compress_weight(weight, scales.float(), settings, g_idx=g_idx) | {"weight_g_idx": g_idx}
    values = compressor.decompress_weight(parts | {"weight_scale": scales.float()}, settings)
    return parts | {"weight_scale": scales}, values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("widths", type=json.loads, help="the bits for each pattern of modules, as JSON")
    args = parser.parse_args()
    torch.manual_seed(0)
    values = load_file(args.source / "model.safetensors")
    stored, schemes = dict(values), {}
    for at, (pattern, bits) in enumerate(args.widths.items()):
        settings = QuantizationArgs(num_bits=bits, strategy="group", group_size=GROUP, actorder="group")
        schemes[f"group_{at}"] = QuantizationScheme(targets=[f"re:.*{pattern}"], weights=settings)
        for name in [name for name in values if re.search(rf"{pattern}\.weight$", name)]:
            parts, values[name] = pack(stored.pop(name).float(), settings)
            stored |= {name.removesuffix("weight") + part: value for part, value in parts.items()}
    config = QuantizationConfig(config_groups=schemes, format="pack-quantized", quantization_status="compressed")
    for name, tensors in ("stored", stored), ("values", values):
        (args.out / name).mkdir()
        save_file({key: value.contiguous() for key, value in tensors.items()}, args.out / name / "model.safetensors")
    (args.out / "config.json").write_text(json.dumps({"quantization_config": config.model_dump(mode="json")}))


if __name__ == "__main__":
    main()
