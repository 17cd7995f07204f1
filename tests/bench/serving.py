"""Measures how a model serves several requests: an interactive request beside a long prompt, and a repeated
prompt. Needs only msgpack.
"""

import argparse
import random
import shlex
import statistics
import time
from pathlib import Path

from rpc import Model, served

LONG, REPEATED, BRIEF = 16000, 4000, 32
PLAIN = {"temperature": 1, "ignore_eos": True, "draft": "off"}


def prompt(length: int) -> list[int]:
    return random.choices(range(1000, 30000), k=length)


def seconds(model: Model, prompts: list[list[int]], **options: int | str) -> float:
    began = time.monotonic()
    for request in [model.ask("complete", prompt=each, **PLAIN, **options) for each in prompts]:
        model.wait(request)
    return time.monotonic() - began


def overtaking(model: Model) -> None:
    def first_token() -> float:
        return 1000 * seconds(model, [prompt(BRIEF)], max_tokens=1, priority="interactive")

    alone = statistics.median(first_token() for _ in range(9))
    undisturbed = seconds(model, [prompt(LONG)], max_tokens=1)
    request, delays = model.ask("complete", prompt=prompt(LONG), max_tokens=1), []
    while request not in model.responses:
        time.sleep(random.uniform(1, 3))
        delays.append(first_token() - alone)
    print(f"{LONG} tokens at {LONG / undisturbed:.1f} a second; a first token alone in {alone:.0f} ms")
    print(
        f"beside them, later by {statistics.median(delays):.0f} ms, and at worst of {len(delays)} by {max(delays):.0f}"
    )


def repeat(model: Model) -> None:
    same = [prompt(REPEATED)]
    cold, warm = (seconds(model, same, max_tokens=1) for _ in range(2))
    print(f"{REPEATED} tokens: {cold:.2f} s, and again {warm * 1000:.0f} ms, {cold / warm:.0f} times sooner")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["overtaking", "repeat"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--moed", default="build/moed", help="with any flags")
    parser.add_argument("--quantize", default="none")
    args = parser.parse_args()
    with served(shlex.split(args.moed), args.model) as model:
        model.call("load", quantize=args.quantize)
        {"overtaking": overtaking, "repeat": repeat}[args.what](model)


if __name__ == "__main__":
    main()
