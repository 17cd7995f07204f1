"""Writes tests/fixtures/zarr/ with TensorStore, named and oriented as EasyDeL saves a model.

`qwen3` and `gpt_oss` hold the weights of other fixtures. `arrays` holds odd layouts, and `expected` their tensors.
Run it from the project's root after models.py and make_checkpoints.py, with the packages of requirements.txt.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import tensorstore
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

OUT = Path("tests/fixtures/zarr")
TYPES = {torch.bfloat16: "bfloat16", torch.float16: "<f2", torch.float32: "<f4", torch.int32: "<i4"}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def write_array(folder: Path, path: str, values: torch.Tensor, chunks: list[int], **layout: Any) -> dict[str, Any]:
    """Returns its row of the index."""
    metadata: dict[str, Any] = {"shape": list(values.shape), "chunks": chunks, "dtype": TYPES[values.dtype]}
    metadata |= {"compressor": {"id": "zstd"}} | layout
    store = {"driver": "file", "path": str((folder / path).resolve())}
    array = tensorstore.open({"driver": "zarr", "kvstore": store, "metadata": metadata}, create=True).result()
    array.write(values.float().numpy().astype(array.dtype.numpy_dtype)).result()
    return {"path": path, "shape": metadata["shape"], "dtype": array.dtype.name}


def write_model(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    rows = []
    for name, values in tensors.items():
        path = "model/" + name.replace(".", "/")
        if name.endswith(".weight"):
            path = path.removesuffix("weight") + ("embedding" if "embed" in name else "kernel")
        stored = values.mT if path.endswith("kernel") and values.ndim > 1 else values
        splits = {"embed_tokens": (3, 1), "lm_head": (2, 2), "q_proj": (1, 2), "down_proj": (1, 1, 2)}
        split = splits.get(name.split(".")[-2], (1, 1, 1))
        chunks = [-(-side // parts) for side, parts in zip(stored.shape, split, strict=False)]
        rows.append(write_array(folder, path, stored, chunks))
    index = {"format": "tensorstore", "version": "easydel", "prefixes": {"model": rows}}
    (folder / "tensorstore_index.json").write_text(json.dumps(index) + "\n")


def expanded(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """OpenAI's MXFP4 experts in BF16, with gate and up apart."""
    result = {name: values for name, values in tensors.items() if ".experts." not in name}
    for module in (name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")):
        weight = convert_moe_packed_tensors(tensors[module + "_blocks"], tensors[module + "_scales"]).mT
        parts = ["gate_proj", "up_proj"] if module.endswith("gate_up_proj") else ["down_proj"]
        for at, part in enumerate(parts):
            name = f"{module.rpartition('.')[0]}.{part}"
            result[name + ".weight"] = weight[:, at :: len(parts)]
            result[name + ".bias"] = tensors[module + "_bias"][:, at :: len(parts)]
    return result


def mxfp4(*shape: int, spread: int = 40) -> torch.Tensor:
    """Blocks along the last axis. Some lack the larger codes, and some are all zeros."""
    blocks = (*shape[:-1], shape[-1] // 32, 1)
    codes = torch.randint(0, 840, (*blocks[:-1], 32)) % torch.randint(1, 9, blocks)
    signs = 1 - 2 * torch.randint(0, 2, codes.shape)
    return (E2M1[codes] * signs * 2.0 ** torch.randint(-spread, spread, blocks)).reshape(shape)


def write_arrays(folder: Path) -> None:
    paths, tensors = [], {}

    def add(path: str, tensor: torch.Tensor, axes: list[int], chunks: list[int], **layout: Any) -> None:
        paths.append(write_array(folder, "model/" + path, tensor.permute(axes), chunks, **layout)["path"])
        module, _, leaf = path.replace("/", ".").rpartition(".")
        tensors[f"{module}.{'weight' if leaf in ('kernel', 'embedding', 'scale') else leaf}"] = tensor

    add("exact/experts/kernel", mxfp4(3, 21, 96).bfloat16(), [0, 2, 1], [2, 50, 12])
    add("exact/f16/kernel", mxfp4(9, 64, spread=8).half(), [1, 0], [64, 9])
    add("exact/f32/embedding", mxfp4(11, 64), [0, 1], [6, 40], dimension_separator="/")
    for name, spoiler in [("fine", 1 + 2.0**-20), ("coarse", 0.75), ("small", 0.25), ("nan", torch.nan)]:
        almost = mxfp4(2, 10, 32)
        almost[-1, -1] = 6
        almost[-1, -1, -1] = spoiler
        add(f"almost/{name}/kernel", almost, [0, 2, 1], [1, 32, 10])
    add("plain/experts/bias", mxfp4(3, 32).bfloat16(), [0, 1], [3, 32])
    add("plain/raw/kernel", torch.randn(7, 37).half(), [1, 0], [20, 9], compressor=None)
    add("plain/level22/kernel", torch.randn(5, 32), [1, 0], [32, 3], compressor={"id": "zstd", "level": 22})
    add("plain/conv1d/kernel", torch.randn(10, 1, 4).bfloat16(), [2, 1, 0], [3, 1, 10])
    add("plain/norm/scale", torch.randn(45), [0], [20])
    add("plain/gain", torch.tensor(2.5), [], [])
    paths.append(write_array(folder, "model/steps", torch.arange(4, dtype=torch.int32), [4])["path"])

    structure = {"format": "pytree-structure", "prefix": "model", "treedef_b64": "not even base64"}
    (folder / "model_structure.json").write_text(json.dumps(structure | {"array_relpaths": paths}) + "\n")
    (OUT / "expected").mkdir()
    save_file(tensors, OUT / "expected/model.safetensors")


if __name__ == "__main__":
    torch.manual_seed(1)
    shutil.rmtree(OUT, ignore_errors=True)
    write_model(OUT / "qwen3", load_file("tests/fixtures/models/qwen3/model.safetensors"))
    write_model(OUT / "gpt_oss", expanded(load_file("tests/fixtures/checkpoints/gpt_oss-mxfp4/model.safetensors")))
    write_arrays(OUT / "arrays")
