"""Streams tensors into sharded safetensors files or TensorStore's zarr arrays."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import zstandard

from .tensors import Tensor

Shards = dict[str, list[Tensor]]
SPARSE_KEPT = 1024  # bytes: enough for the tensors that describe a quantization


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def shards_of(tensors: Iterable[Tensor], limit: int) -> Shards:
    """Fills each file up to `limit` bytes, as transformers and mlx-lm do."""
    shards, used = [list[Tensor]()], 0
    for tensor in tensors:
        if used + tensor.size > limit:
            shards.append([])
            used = 0
        shards[-1].append(tensor)
        used += tensor.size
    return {f"model-{at:05}-of-{len(shards):05}.safetensors": shard for at, shard in enumerate(shards, 1)}


def write_safetensors(
    folder: Path, shards: Shards, sparse: bool = False, aligned: bool = True, **metadata: Any
) -> None:
    """A sparse file has holes in place of all but its smallest tensors."""
    for name, tensors in shards.items():
        header, end = {}, 0
        for tensor in tensors:
            offsets = [end, end := end + tensor.size]
            header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8 if aligned else 0)
        with (folder / name).open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for tensor in tensors:
                if sparse and tensor.size > SPARSE_KEPT:
                    file.seek(tensor.size, os.SEEK_CUR)
                else:
                    file.writelines(tensor.pieces)
            file.truncate()
    total = sum(tensor.size for tensors in shards.values() for tensor in tensors)
    places = {tensor.name: name for name, tensors in shards.items() for tensor in tensors}
    index = {"metadata": {"total_size": total} | metadata, "weight_map": dict(sorted(places.items()))}
    write_json(folder / "model.safetensors.index.json", index)


def write_zarr(folder: Path, tensors: Iterable[Tensor]) -> None:
    """BF16 arrays of one chunk each. As TensorStore's, a chunk is one zstd frame with no size and no checksum."""
    arrays: list[dict[str, Any]] = []
    compressor = zstandard.ZstdCompressor(level=1, write_content_size=False, threads=-1)
    for tensor in sorted(tensors, key=lambda tensor: tensor.name):
        path = "model/" + tensor.name.replace(".", "/")
        arrays.append({"path": path, "shape": tensor.shape, "dtype": "bfloat16"})
        (folder / path).mkdir(parents=True)
        layout = {"chunks": tensor.shape, "shape": tensor.shape, "order": "C", "dimension_separator": "."}
        coding = {"compressor": {"id": "zstd", "level": 1}, "dtype": "bfloat16", "fill_value": None, "filters": None}
        write_json(folder / path / ".zarray", layout | coding | {"zarr_format": 2})
        with compressor.stream_writer((folder / path / ".".join("0" * len(tensor.shape))).open("wb")) as chunk:
            for piece in tensor.pieces:
                chunk.write(piece)

    paths = [array["path"] for array in arrays]
    structure = {"format": "pytree-structure", "version": "0.0.84", "backend": "tensorstore", "prefix": "model"}
    names = {"array_keys": [path.replace("/", ".") for path in paths], "array_relpaths": paths}
    write_json(folder / "model_structure.json", structure | names)
    index = {"format": "tensorstore", "version": "0.0.84", "prefixes": {"model": arrays}}
    write_json(folder / "tensorstore_index.json", index)
