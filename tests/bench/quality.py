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
PROMPT, DRAWS, TEXTS = 32, 128, 16  # the tokens of a prompt, those drawn after it, and how many prompts
TOLERANCE = 0.01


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

    def draw(self, prompt: list[int], seed: int) -> list[int]:
        """The prompt, and then tokens from the model's own distribution, with nothing cut from it."""
        plain = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "ignore_eos": True}
        return prompt + list(self.call("complete", prompt=prompt, max_tokens=DRAWS, seed=seed, **plain)["tokens"])

    def score_draws(self, texts: list[list[int]]) -> list[float]:
        return [score for text in texts for score in self.call("score", prompt=text)["logprobs"][-DRAWS:]]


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


def divergence(exact: list[float], rough: list[float]) -> str:
    """KL in nats. With r = q/p for a token drawn from p, it is the mean of r - 1 - ln r, which varies little."""
    values = [math.expm1(q - p) - (q - p) for p, q in zip(exact, rough, strict=True)]
    return f"KL {statistics.fmean(values):.4f} ± {statistics.stdev(values) / math.sqrt(len(values)):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("scores", type=Path, help="what score_text.py wrote for this model")
    parser.add_argument("--quantize", nargs="*", choices=MODES, help="these modes, or all of them")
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
        tokens = [token for window in windows for token in window]
        starts = range(0, len(tokens) - PROMPT, len(tokens) // TEXTS) if modes else []
        texts = [model.draw(tokens[start : start + PROMPT], start) for start in starts]
        exact = model.score_draws(texts)
    for mode in modes:
        with served(moed, args.model) as model:
            size = model.call("load", quantize=mode)["ram_bytes"]
            figures = divergence(exact, model.score_draws(texts))
            print(f"{mode}: {size / 1e9:.2f} GB, perplexity {model.perplexity(windows):.3f}, {figures}", flush=True)
    if not abs(got / wanted - 1) <= TOLERANCE:
        sys.exit(f"the perplexity is not within {TOLERANCE:.0%} of the reference's")


if __name__ == "__main__":
    main()
