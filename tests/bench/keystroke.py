"""Types into the middle of a source file, and measures what the daemon adds to the model's own time for each
keystroke's completion: the round trip, less `prefill_ms` and `decode_ms`. Needs only msgpack.
"""

import argparse
import shlex
import statistics
import time
from pathlib import Path

from rpc import Model, served

SOURCE = Path(__file__).resolve().parents[2] / "daemon/residency/residency.c"


def report(name: str, values: list[float]) -> None:
    late = statistics.quantiles(values, n=20, method="inclusive")[-1]
    print(f"{name}: median {statistics.median(values):.2f}, 95th percentile {late:.2f}, most {max(values):.2f}")


def type_into(model: Model, lines: list[str], line: int, keystrokes: int) -> None:
    before, typed = "".join(lines[:line]), "".join(lines[line:])[:keystrokes]
    suffix = "".join(lines[line + typed.count("\n") + 1 :][:64])
    options = {"suffix": f"\n{suffix}", "filename": "typed", "max_tokens": 1, "temperature": 0, "stream": True}
    cold = model.call("complete", prompt=before, **options)
    print(f"{cold['usage']['prompt_tokens']} tokens, read in {cold['timings']['prefill_ms'] / 1000:.1f} s")

    added, own, fresh = [], [], []
    for count in range(1, len(typed) + 1):
        prompt = before + typed[:count]
        began = time.perf_counter()
        result = model.call("complete", prompt=prompt, **options)
        whole = 1000 * (time.perf_counter() - began)
        own.append(result["timings"]["prefill_ms"] + result["timings"]["decode_ms"])
        added.append(whole - own[-1])
        fresh.append(result["usage"]["prompt_tokens"] - result["usage"]["cached_tokens"])
    report("tokens read for a keystroke", fresh)
    report("the model's ms", own)
    report("the daemon's ms", added)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint's folder")
    parser.add_argument("--source", type=Path, default=SOURCE)
    parser.add_argument("--line", type=int, default=256, help="how many lines are above the cursor")
    parser.add_argument("--keystrokes", type=int, default=100)
    parser.add_argument("--moed", default="build/moed", help="with any flags")
    args = parser.parse_args()
    lines = args.source.read_text().splitlines(keepends=True)
    if len(lines) <= args.line + 1:
        parser.error(f"{args.source} has only {len(lines)} lines")
    with served(shlex.split(args.moed), args.model) as model:
        type_into(model, lines, args.line, args.keystrokes)


if __name__ == "__main__":
    main()
