"""Measures what quantization costs, on the tokens that tests/reference/score_text.py has scored.

It compares moed's perplexity with the reference's on the same weights, and fails if they are more than 1% apart.
With --quantize it also gives each mode's perplexity, memory, and KL divergence from the model as it is stored.
Needs only msgpack.
"""

import argparse
import json
import math
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgpack

MODES = ["q8", "q8-trunk", "q4", "q4-trunk"]
TOP = 64  # the most of a distribution that the daemon reports
TOLERANCE = 0.01

Distribution = dict[int, float]  # the likeliest tokens and their probabilities, best first


class Model:
    def __init__(self, connection: socket.socket, folder: Path) -> None:
        self.connection, self.folder, self.unpacker = connection, str(folder.resolve()), msgpack.Unpacker()

    def call(self, method: str, **options: Any) -> Any:
        self.connection.sendall(msgpack.packb([0, 1, method, [{"model": self.folder} | options]]))
        while (response := next(self.unpacker, None)) is None:
            self.unpacker.feed(self.connection.recv(1 << 16) or sys.exit("moed closed the connection"))
        if response[2]:
            sys.exit(response[2][1])
        return response[3]

    def perplexity(self, windows: list[list[int]]) -> float:
        return perplexity([self.call("score", prompt=window)["logprobs"] for window in windows])

    def distributions(self, windows: list[list[int]], stride: int) -> list[Distribution]:
        """What follows every `stride`th token. The prompt cache holds all that comes before."""
        prompts = [window[:end] for window in windows for end in range(stride, len(window) + 1, stride)]
        options = {"max_tokens": 1, "ignore_eos": True, "top_logprobs": TOP}
        tops = (self.call("complete", prompt=prompt, **options)["top_logprobs"][0] for prompt in prompts)
        return [{token: math.exp(score) for token, score in top} for top in tops]


@contextmanager
def served(moed: list[str], folder: Path) -> Iterator[Model]:
    with tempfile.TemporaryDirectory() as home, socket.socket(socket.AF_UNIX) as connection:
        path = f"{home}/moed.sock"
        with subprocess.Popen([*moed, "--home", home, "--socket", path]) as daemon:
            try:
                while connection.connect_ex(path):
                    if daemon.poll() is not None:
                        sys.exit("moed did not start")
                    time.sleep(0.05)
                yield Model(connection, folder)
            finally:
                daemon.terminate()


def perplexity(scores: list[list[float]]) -> float:
    return math.exp(-statistics.fmean(score for window in scores for score in window))


def divergence(exact: Distribution, rough: Distribution) -> float:
    """KL in nats. Tokens that either list lacks count as one, which can only make it smaller."""
    pairs = [(exact[token], rough[token]) for token in exact if token in rough]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    return sum(p * math.log(p / q) for p, q in pairs if min(p, q) > 1e-7)


def compare(exact: list[Distribution], rough: list[Distribution]) -> str:
    pairs = list(zip(exact, rough, strict=True))
    values = [divergence(*pair) for pair in pairs]
    error = statistics.stdev(values) / math.sqrt(len(values))
    agreement = statistics.fmean(next(iter(p)) == next(iter(q)) for p, q in pairs)
    return f"KL {statistics.fmean(values):.4f} ± {error:.4f}, same best token {agreement:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("scores", type=Path, help="what score_text.py wrote for this model")
    parser.add_argument("--quantize", nargs="*", choices=MODES, help="these modes, or all of them")
    parser.add_argument("--stride", type=int, default=4, help="take the KL at every STRIDEth token (default: 4)")
    parser.add_argument("--moed", default="build/moed")
    parser.add_argument("--cpu-kernels", default="auto")
    args = parser.parse_args()
    moed = [args.moed, "--cpu-kernels", args.cpu_kernels]
    modes = [] if args.quantize is None else args.quantize or MODES
    reference = json.loads(args.scores.read_text())["windows"]
    windows, wanted = [each["tokens"] for each in reference], perplexity([each["logprobs"] for each in reference])

    with served(moed, args.model) as model:
        size, got = model.call("load")["ram_bytes"], model.perplexity(windows)
        figures = f"perplexity {got:.3f}, the reference's {wanted:.3f} ({got / wanted - 1:+.2%})"
        print(f"as stored: {size / 1e9:.2f} GB, {figures}", flush=True)
        exact = model.distributions(windows, args.stride) if modes else []
    if modes:
        share = statistics.fmean(sum(each.values()) for each in exact)
        print(f"KL is over {len(exact)} positions, whose best {TOP} tokens hold {share:.1%} of the probability")
    for mode in modes:
        with served(moed, args.model) as model:
            size = model.call("load", quantize=mode)["ram_bytes"]
            figures = compare(exact, model.distributions(windows, args.stride))
            print(f"{mode}: {size / 1e9:.2f} GB, perplexity {model.perplexity(windows):.3f}, {figures}", flush=True)
    if not abs(got / wanted - 1) <= TOLERANCE:
        sys.exit(f"the perplexity is not within {TOLERANCE:.0%} of the reference's")


if __name__ == "__main__":
    main()
