"""What compressed-tensors packs, which is llm-compressor's container."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor, FloatQuantizationCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme, preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

from .by_modelopt import pack
from .files import Config, Producer, Tensors, read_config, read_tensors, without_replaced, write_json, write_tensors
from .spellings import published


def peaks(weight: torch.Tensor, scheme: QuantizationScheme) -> torch.Tensor:
    """The largest magnitude under each scale, which llm-compressor's observers would find."""
    if scheme.weights.strategy == "tensor":
        return weight.abs().max().reshape(1)
    if scheme.weights.strategy == "channel":
        return weight.abs().amax(1, keepdim=True)
    return torch.nn.functional.max_pool2d(weight.abs()[None], scheme.weights.block_structure, ceil_mode=True)[0]


def fp8(scheme: QuantizationScheme, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    top = peaks(weight, scheme)
    scales = calculate_qparams(-top, top, scheme.weights)[0].bfloat16()
    parts = FloatQuantizationCompressor.compress({"weight": weight, "weight_scale": scales.float()}, scheme)
    return parts | {"weight_scale": scales}, FloatQuantizationCompressor.decompress(parts, scheme)["weight"]


def float_quantized(plan: dict[str, str], block: list[int]) -> Producer:
    """`plan` maps patterns of modules to the library's preset schemes. `block` replaces their 128 x 128."""

    def produce(source: Path, folder: Path) -> Tensors:
        stored, values = read_tensors(source), read_tensors(source)
        groups = {preset: preset_name_to_scheme(preset, [f"re:.*{pattern}"]) for pattern, preset in plan.items()}
        for pattern, preset in plan.items():
            if groups[preset].weights.block_structure:
                groups[preset].weights.block_structure = block
            pack(stored, values, pattern, partial(fp8, groups[preset]))
        settings = QuantizationConfig(config_groups=groups, format="float-quantized", quantization_status="compressed")
        section = {"quantization_config": settings.model_dump(mode="json")}
        write_json(folder / "config.json", published(read_config(source)) | section)
        write_tensors(folder, stored)
        return values

    return produce


def ranges(weight: torch.Tensor, scheme: QuantizationScheme) -> tuple[torch.Tensor, torch.Tensor]:
    """The least and the greatest value under each scale."""
    if scheme.weights.strategy == "tensor":
        return weight.min().reshape(1), weight.max().reshape(1)
    runs = weight.split(scheme.weights.group_size or weight.shape[1], 1)
    return torch.stack([run.amin(1) for run in runs], 1), torch.stack([run.amax(1) for run in runs], 1)


def compress(scheme: QuantizationScheme, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    overall = generate_gparam(weight.min(), weight.max()) if scheme.weights.strategy == "tensor_group" else None
    scales, zeros = calculate_qparams(*ranges(weight, scheme), scheme.weights, overall)
    state = {"weight": weight, "weight_scale": scales.bfloat16().float(), "weight_zero_point": zeros}
    parts = compressor.compress(state | ({} if overall is None else {"weight_global_scale": overall}), scheme)
    unpacked = compressor.decompress(parts, scheme)
    if scheme.weights.type == "int":
        assert unpacked["weight"].dtype == torch.float32
        return parts | {"weight_scale": scales.bfloat16()}, unpacked["weight"]
    if overall is None:  # scales that are powers of two make every value exact in BF16
        return parts, unpacked["weight"].float()
    codes = unpack_fp4_from_uint8(parts["weight_packed"], *weight.shape, dtype=torch.float32)
    scales = parts["weight_scale"].float()  # as decompress() does, but for its rounding to BF16
    return parts, dequantize(codes, scales, args=scheme.weights, global_scale=overall, dtype=torch.float32)


def mixed(plan: dict[str, tuple[str, str, Config]]) -> Producer:
    """`plan` maps patterns of modules to a format, a preset scheme, and changes to that scheme's weights."""

    def produce(source: Path, folder: Path) -> Tensors:
        stored, values, groups = read_tensors(source), read_tensors(source), {}
        for at, (pattern, (form, preset, changes)) in enumerate(plan.items()):
            scheme = groups[f"group_{at}"] = preset_name_to_scheme(preset, [f"re:.*{pattern}"])
            scheme.weights, scheme.format = scheme.weights.model_copy(update=changes), form
            pack(stored, values, pattern, partial(compress, scheme))
        forms = {form for form, _, _ in plan.values()}
        form = forms.pop() if len(forms) == 1 else "mixed-precision"
        settings = QuantizationConfig(config_groups=groups, format=form, quantization_status="compressed")
        section = {"quantization_config": settings.model_dump(mode="json")}
        write_json(folder / "config.json", published(read_config(source)) | section)
        write_tensors(folder, without_replaced(stored))
        return values

    return produce


def act_order(widths: dict[str, int]) -> Producer:
    """`widths` maps patterns of modules to their bits."""

    def produce(source: Path, folder: Path) -> Tensors:
        script, out = Path(__file__).parents[1] / "pack_act_order.py", source.parent
        environment = os.environ | {"PYTHONPATH": os.environ["TRANSFORMERS4"]}
        subprocess.run([sys.executable, script, source, out, json.dumps(widths)], env=environment, check=True)
        write_json(folder / "config.json", published(read_config(source)) | read_config(out))
        write_tensors(folder, read_tensors(out / "stored"))
        return read_tensors(out / "values")

    return produce
