"""Measures how far moed and llama.cpp each stray from F32 arithmetic on the same GGUF file. Needs only msgpack.

The reference is llama.cpp on an F32 copy of the file, with F32 keys and values. Each KL divergence is over the 64
tokens that moed ranks highest at a position, and the rest as one.
"""

import argparse
import math
import statistics
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rpc import served

WINDOW, TOP = 512, 64


class Saved:
    """What llama-perplexity saves: the tokens, and the distributions in the second half of each window."""

    def __init__(self, args: argparse.Namespace, file: Path, *flags: str) -> None:
        with tempfile.NamedTemporaryFile() as saved:
            command = [args.programs / "llama-perplexity", "-m", file, "-f", args.text, "--no-escape", *flags]
            command += ["-c", WINDOW, "-b", WINDOW, "--chunks", args.windows, "--kl-divergence-base", saved.name]
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
            self.data = saved.read()
        vocabulary, count = struct.unpack_from("<ii", self.data, 12)
        self.windows = [list(struct.unpack_from(f"<{WINDOW}i", self.data, 20 + 4 * WINDOW * i)) for i in range(count)]
        self.start, self.size = 20 + 4 * WINDOW * count, 8 + 2 * (vocabulary + vocabulary % 2)

    def logprobs(self, position: int, tokens: list[int]) -> list[float]:
        at = self.start + position * self.size
        scale, least = struct.unpack_from("<ff", self.data, at)
        return [least + scale * struct.unpack_from("<H", self.data, at + 8 + 2 * token)[0] for token in tokens]


def divergence(exact: list[float], rough: list[float]) -> float:
    def shares(logprobs: list[float]) -> Iterator[float]:
        yield from map(math.exp, logprobs)
        yield max(1 - math.fsum(map(math.exp, logprobs)), 1e-4)  # what is saved is no finer

    return math.fsum(p * math.log(p / q) - p + q for p, q in zip(shares(exact), shares(rough), strict=True))


def compare(args: argparse.Namespace, file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder, "F32.gguf")
        widen = [args.programs / "llama-quantize", "--allow-requantize", file, whole, "F32"]
        subprocess.run(widen, check=True, capture_output=True)
        exact = Saved(args, whole, "-ctk", "f32", "-ctv", "f32", "-fa", "off")
    peer = Saved(args, file)
    with served([args.moed], file) as model:
        prompts = [window[:end] for window in exact.windows for end in range(WINDOW // 2 + 1, WINDOW)]
        options = {"max_tokens": 1, "ignore_eos": True, "top_logprobs": TOP}
        tops = [model.call("complete", prompt=prompt, **options)["top_logprobs"][0] for prompt in prompts]
    values: dict[str, list[float]] = {"moed": [], "llama.cpp": []}
    for position, top in enumerate(tops):
        tokens, own = map(list, zip(*top, strict=True))
        values["moed"].append(divergence(exact.logprobs(position, tokens), own))
        values["llama.cpp"].append(divergence(exact.logprobs(position, tokens), peer.logprobs(position, tokens)))
    for name, each in values.items():
        error = statistics.stdev(each) / math.sqrt(len(each))
        print(f"{file.name}: {name} {statistics.fmean(each):.5f} ± {error:.5f} nats", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, help="the folder of llama-quantize and llama-perplexity")
    parser.add_argument("text", type=Path)
    parser.add_argument("files", type=Path, nargs="+", help="of a model that takes no BOS")
    parser.add_argument("--windows", type=int, default=2, help=f"of {WINDOW} tokens (default: 2)")
    parser.add_argument("--moed", default="build/moed")
    args = parser.parse_args()
    for file in args.files:
        compare(args, file)


if __name__ == "__main__":
    main()
