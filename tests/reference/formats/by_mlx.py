"""What mlx-lm writes."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import torch
from mlx.utils import tree_flatten
from mlx_lm import utils

from .files import Config, Producer, Tensors, read_config, read_tensors, write_json, write_tensors
from .spellings import published

Choice = Callable[[str], bool | Config]


def dequantize(module: Any) -> Any:
    settings = {"group_size": module.group_size, "bits": module.bits, "mode": module.mode, "dtype": mx.float32}
    if module.mode == "affine":  # it computes in the type of the scales
        return mx.dequantize(
            module.weight, *(module[key].astype(mx.float32) for key in ("scales", "biases")), **settings
        )
    if module.get("global_scale") is None:
        return mx.dequantize(module.weight, module.scales, **settings)
    experts = zip(module.weight, module.scales, module.global_scale, strict=True)
    return mx.stack([mx.dequantize(codes, scales, global_scale=top, **settings) for codes, scales, top in experts])


def for_transformers(tensors: Tensors) -> Tensors:
    """Undoes each family's `sanitize`."""
    result = Tensors()
    for name, value in tensors.items():
        if ".block_sparse_moe.switch_mlp." in name:
            stem = name.partition("switch_mlp.")[0]
            gate, up, down = (tensors[f"{stem}switch_mlp.{part}_proj.weight"] for part in ("gate", "up", "down"))
            result |= {f"{stem}input_linear.weight": torch.cat([gate, up], 1), f"{stem}output_linear.weight": down}
        elif ".switch_mlp." in name:
            name = name.replace(".fc1.", ".up_proj.").replace(".fc2.", ".down_proj.")
            result |= {name.replace("switch_mlp", f"experts.{at}"): expert for at, expert in enumerate(value)}
        elif ".mlp.experts." in name:  # gpt-oss
            stem, _, leaf = name.rsplit(".", 2)
            gate, up, down = (tensors[f"{stem}.{part}_proj.{leaf}"] for part in ("gate", "up", "down"))
            for part, rows in ("gate_up", torch.stack([gate, up], 2).flatten(1, 2)), ("down", down):
                result |= {f"{stem}.{part}_proj_bias": rows} if leaf == "bias" else {f"{stem}.{part}_proj": rows.mT}
        else:
            result[name] = value.mT if name.endswith("conv1d.weight") else value
    return result


def fuse_granite_mlps(tensors: Tensors) -> Tensors:
    """mlx-lm splits and renames the shared MLP of a Granite 4 that has no experts."""
    for name in [name for name in tensors if name.endswith(".mlp.down_proj.weight")]:
        stem = name.removesuffix("mlp.down_proj.weight")
        gate, up, down = (tensors.pop(f"{stem}mlp.{part}_proj.weight") for part in ("gate", "up", "down"))
        tensors[f"{stem}shared_mlp.input_linear.weight"] = torch.cat([gate, up])
        tensors[f"{stem}shared_mlp.output_linear.weight"] = down
    return tensors


def unpack(folder: Path) -> Tensors:
    """The values of a saved checkpoint, under the names of transformers."""
    model, _ = utils.load_model(folder)
    arrays = dict[str, Any](tree_flatten(model.parameters()))
    for path, module in model.named_modules():
        if "scales" in module:
            arrays[f"{path}.weight"] = dequantize(module)
            for part in "scales", "biases", "global_scale":
                arrays.pop(f"{path}.{part}", None)
    return for_transformers({name: torch.tensor(np.array(value.astype(mx.float32))) for name, value in arrays.items()})


def convert(
    source: Path, folder: Path, choose: Choice | None = None, dtype: str | None = None, **settings: Any
) -> None:
    """As mlx_lm.convert, less the tokenizer. `choose` gives a module its own settings, in place of the family's."""
    model, config = utils.load_model(source, lazy=True)
    if dtype:
        model.set_dtype(getattr(mx, dtype))
    predicate = (lambda path, _: choose(path)) if choose else None
    settings = {"group_size": None, "bits": None} | settings
    model, config = utils.quantize_model(model, config, quant_predicate=predicate, **settings)
    utils.save_model(folder, model)
    utils.save_config(config, folder / "config.json")


def converted(choose: Choice | None = None, **settings: Any) -> Producer:
    def produce(source: Path, folder: Path) -> Tensors:
        given = shutil.copytree(source, source.with_name("given"))
        write_json(given / "config.json", published(read_config(source)))
        tensors = read_tensors(source)
        for name in [name for name in tensors if name.endswith("_proj")]:  # it reads gpt-oss as OpenAI lays it out
            tensors[f"{name}.weight"] = tensors.pop(name).mT
        write_tensors(given, tensors)
        convert(given, folder, choose, **settings)
        hybrid = read_config(source)["model_type"] == "granitemoehybrid"
        return fuse_granite_mlps(unpack(folder)) if hybrid else unpack(folder)

    return produce


def every_width(path: str) -> bool | Config:
    """For two layers of Qwen3-MoE: all 18 pairs of bits and group size, one to a module."""
    attention = [f"self_attn.{part}_proj" for part in "qkvo"]
    layer = [*attention, "mlp.gate", *(f"mlp.switch_mlp.{part}_proj" for part in ("gate", "up", "down"))]
    paths = ["model.embed_tokens", *(f"model.layers.{at}.{name}" for at in range(2) for name in layer), "lm_head"]
    at = paths.index(path)
    return {"bits": (2, 3, 4, 5, 6, 8)[at % 6], "group_size": (64, 32, 128)[(at + at // 6) % 3]}
