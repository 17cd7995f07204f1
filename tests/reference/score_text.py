"""Scores a text with transformers in F32, for tests/bench/quality.py to compare moed with.

The checkpoint is of floats, or is quantized by bitsandbytes or mlx-lm, and then that library unpacks it.
"""

import argparse
from pathlib import Path

import transformers
from formats import by_mlx, by_transformers, oracle
from formats.files import read_config, read_tensors, write_json
from tokenizers import Tokenizer

WINDOW = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("scores", type=Path, help="the JSON file to write")
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument(
        "--windows", type=int, default=4, help=f"how many runs of {WINDOW} tokens to score (default: 4)"
    )
    args = parser.parse_args()

    text = "\n".join(path.read_text() for path in args.texts)
    tokens = Tokenizer.from_file(str(args.model / "tokenizer.json")).encode(text, add_special_tokens=False).ids
    if len(tokens) < args.windows * WINDOW:
        parser.error(f"the text has only {len(tokens)} tokens")
    config = read_config(args.model)
    config.pop("quantization_config", None)
    if config.pop("quantization", None):
        model = oracle.load(config, by_mlx.unpack(args.model))
    else:
        model = oracle.load(config, by_transformers.unpack_bitsandbytes(read_tensors(args.model)))

    windows = []
    for index in range(args.windows):
        print(f"window {index + 1} of {args.windows}", flush=True)
        window = tokens[index * WINDOW : (index + 1) * WINDOW]
        windows.append({"tokens": window, "logprobs": oracle.scores(model, window).tolist()})
    write_json(args.scores, {"oracle": f"transformers {transformers.__version__}, F32", "windows": windows})


if __name__ == "__main__":
    main()
