"""Measures how a model serves several requests: eight streams, an interactive request beside a long prompt, and a
repeated prompt. Needs only msgpack.
"""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import time
from pathlib import Path

from rpc import Model, served

STREAMS, PROMPT, REPLY, ROUNDS = 8, 128, 64, 3
LONG, REPEATED, BRIEF = 16000, 4000, 32
PLAIN = {"temperature": 1, "ignore_eos": True}  # drawn, so that the streams do not settle on the same experts


def prompt(length: int) -> list[int]:
    return random.choices(range(1000, 30000), k=length)


def seconds(model: Model, prompts: list[list[int]], **options: int | str) -> float:
    began = time.monotonic()
    for request in [model.ask("complete", prompt=each, **PLAIN, **options) for each in prompts]:
        model.wait(request)
    return time.monotonic() - began


def streams(model: Model, peer: str | None) -> None:
    """As llama-batched-bench does: all the prompts, and then all the replies."""
    rates: dict[str, list[tuple[float, ...]]] = {}
    for _ in range(ROUNDS):
        prompts = [prompt(PROMPT) for _ in range(STREAMS)]
        times = seconds(model, prompts, max_tokens=0), seconds(model, prompts, max_tokens=REPLY)
        runs = {"moed": times}
        for attention in ("off", "on") if peer else ():
            flags = f"-fa {attention} -c 4096 -npp {PROMPT} -ntg {REPLY} -npl {STREAMS} --output-format jsonl"
            output = subprocess.run(shlex.split(f"{peer} {flags}"), capture_output=True, text=True, check=True).stdout
            row = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
            runs[f"peer, -fa {attention}"] = row["t_pp"], row["t_tg"]
        for name, (read, wrote) in runs.items():
            each = PROMPT / read, REPLY / wrote, (PROMPT + REPLY) / (read + wrote)
            rates.setdefault(name, []).append(tuple(STREAMS * rate for rate in each))
    for name, rounds in rates.items():
        prefill, decode, total = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: prefill {prefill:.0f}, decode {decode:.1f}, total {total:.0f}")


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
    parser.add_argument("what", choices=["streams", "overtaking", "repeat"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", help="for streams, such as 'llama-batched-bench -m model.gguf'")
    parser.add_argument("--moed", default="build/moed", help="with any flags")
    parser.add_argument("--quantize", default="none")
    args = parser.parse_args()
    with served(shlex.split(args.moed), args.model) as model:
        model.call("load", quantize=args.quantize)
        if args.what == "streams":
            streams(model, args.peer)
        else:
            {"overtaking": overtaking, "repeat": repeat}[args.what](model)


if __name__ == "__main__":
    main()
