"""Writes a checkpoint of random weights with the widths, tensor names and file layout of a published model.

It is for measuring speed and memory where the real weights are not at hand. Only the text model is written: no towers
and no draft layers. Needs numpy, ml_dtypes and zstandard, as pinned in tests/reference/requirements.txt.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

from synthetic import comet, gpt_oss, granite, mimo

TOKENIZER = Path(__file__).resolve().parents[1] / "fixtures/models/llama"
TARGETS: dict[str, tuple[Callable[[Path, int], None], int]] = {
    "granite-bnb": (granite.write, granite.LAYERS),
    "gpt-oss-20b": (gpt_oss.write_openai, gpt_oss.LAYERS),
    "gpt-oss-mlx": (gpt_oss.write_mlx, gpt_oss.LAYERS),
    "gpt-oss-zarr": (gpt_oss.write_zarr, gpt_oss.LAYERS),
    "comet-fp8": (comet.write, len(comet.PATTERN)),
    "mimo": (mimo.write, mimo.LAYERS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path, help="where to write it; must be new or empty")
    parser.add_argument("--layers", type=int, help="write only the first LAYERS (default: all)")
    args = parser.parse_args()
    write, depth = TARGETS[args.target]
    layers = depth if args.layers is None else args.layers
    if not 1 <= layers <= depth:
        parser.error(f"{args.target} has 1 to {depth} layers")
    args.folder.mkdir(parents=True, exist_ok=True)
    if any(args.folder.iterdir()):
        parser.error(f"{args.folder} is not empty")

    write(args.folder, layers)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(TOKENIZER / name, args.folder / name)
    size = sum(path.stat().st_size for path in args.folder.rglob("*") if path.is_file())
    print(f"{args.folder}: {layers} of {depth} layers, {size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
