"""What GPTQModel packs. Weights are rounded to the nearest: GPTQ's own search only chooses other codes."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from .by_autoawq import linear_of
from .by_modelopt import pack
from .files import Config, Producer, Tensors, read_config, read_tensors, without_replaced, write_json, write_tensors
from .spellings import published


def library(module: str) -> Any:
    """GPTQModel patches transformers as it is imported, so only its own checkpoints import it."""
    return import_module(f"gptqmodel.{module}")


def settings_of(options: Config) -> Any:
    return library("quantization").QuantizeConfig(**options, offload_to_disk=False)


def gptq(settings: Any, scale_type: torch.dtype, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    rows, cols = weight.shape
    group = cols if settings.group_size == -1 else settings.group_size
    if not settings.sym:
        weight[3, :group] = weight[3, :group].abs() / 4  # a zero point of 0, from which the first format takes 1
    quantizer, scales, zeros = library("quantization").Quantizer(settings), [], []
    quantizer.configure(perchannel=True)
    order = torch.randperm(cols) if settings.desc_act else torch.arange(cols)  # GPTQ sorts by the Hessian's diagonal
    for run in weight[:, order].split(group, 1):
        quantizer.find_params(run, weight=True)
        scales.append(quantizer.scale.to(scale_type).float())
        zeros.append(quantizer.zero)
    layer = library("nn_modules.qlinear.torch").TorchLinear(
        settings.bits, settings.group_size, settings.sym, settings.desc_act, cols, rows
    )
    g_idx = order.argsort().int() // group
    layer.pack_original(linear_of(weight), torch.cat(scales, 1), torch.cat(zeros, 1), g_idx)
    values = layer.float().dequantize_weight().T
    assert values.dtype == torch.float32
    if settings.format == "gptq":
        library("utils.model").convert_gptq_v2_to_v1_format_module(layer, settings)
    return {name: layer.half().state_dict()[name] for name in ("qweight", "qzeros", "scales", "g_idx")}, values


def quantized(plan: dict[str, Config], scale_type: torch.dtype = torch.float32, **common: object) -> Producer:
    """`plan` maps patterns of modules to what they override of the common settings. Scales are rounded to
    `scale_type` before they are stored as F16."""

    def produce(source: Path, folder: Path) -> Tensors:
        stored, values = read_tensors(source), read_tensors(source)
        for pattern, own in plan.items():
            pack(stored, values, pattern, partial(gptq, settings_of(common | own), scale_type))
        overrides = {f"+:.*{pattern}": own for pattern, own in plan.items() if own}
        settings = settings_of(common | {"dynamic": overrides}).to_dict()
        write_json(folder / "config.json", published(read_config(source)) | {"quantization_config": settings})
        write_tensors(folder, without_replaced(stored))
        return values

    return produce
