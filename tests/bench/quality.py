"""Measures what quantization costs, on the tokens that tests/reference/score_text.py has scored.

It compares moed's perplexity with the reference's on the same weights, and fails if they are more than 1% apart.
With --quantize it also gives each mode's perplexity, memory, and KL divergence from the model as it is stored.
Needs only msgpack.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

from rpc import Model, served

MODES = ["q8", "q8-trunk", "q4", "q4-trunk"]
PROMPT, DRAWS, TEXTS = 32, 128, 16  # the tokens of a prompt, those drawn after it, and how many prompts
TOLERANCE = 0.01


def perplexity_of(model: Model, windows: list[list[int]]) -> float:
    return perplexity([model.call("score", prompt=window)["logprobs"] for window in windows])


def draw(model: Model, prompt: list[int], seed: int) -> list[int]:
    """The prompt, and then tokens from the model's own distribution, with nothing cut from it."""
    plain = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "ignore_eos": True}
    return prompt + list(model.call("complete", prompt=prompt, max_tokens=DRAWS, seed=seed, **plain)["tokens"])


def score_draws(model: Model, texts: list[list[int]]) -> list[float]:
    return [score for text in texts for score in model.call("score", prompt=text)["logprobs"][-DRAWS:]]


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
        size, got = model.call("load")["ram_bytes"], perplexity_of(model, windows)
        figures = f"perplexity {got:.3f}, the reference's {wanted:.3f} ({got / wanted - 1:+.2%})"
        print(f"as stored: {size / 1e9:.2f} GB, {figures}", flush=True)
        tokens = [token for window in windows for token in window]
        starts = range(0, len(tokens) - PROMPT, len(tokens) // TEXTS) if modes else []
        texts = [draw(model, tokens[start : start + PROMPT], start) for start in starts]
        exact = score_draws(model, texts)
    for mode in modes:
        with served(moed, args.model) as model:
            size = model.call("load", quantize=mode)["ram_bytes"]
            figures = divergence(exact, score_draws(model, texts))
            print(f"{mode}: {size / 1e9:.2f} GB, perplexity {perplexity_of(model, windows):.3f}, {figures}", flush=True)
    if not abs(got / wanted - 1) <= TOLERANCE:
        sys.exit(f"the perplexity is not within {TOLERANCE:.0%} of the reference's")


if __name__ == "__main__":
    main()
