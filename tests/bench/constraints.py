"""Draws 10 samples for each of 21 schemas, validates each, and compares the decode rate with that of free replies
to the same prompts, of the same lengths. Needs msgpack and jsonschema.
"""

import argparse
import json
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from rpc import Model, served

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from schemas import CASES, Case, response_format, validator


def is_valid(case: Case, reply: Any) -> bool:
    text = reply["message"]["content"]
    valid: bool = reply["finish_reason"] == "stop" and validator(case.schema).is_valid(json.loads(text))
    if not valid:
        print(f"{case.subject}: {reply['finish_reason']}: {text}")
    return valid


def sample(model: Model, case: Case, args: argparse.Namespace) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """All the replies; and those that ran alone, each with its free twin. The rest run together, to save time."""
    question = f"Describe {case.subject} as one short line of JSON."
    question += "" if args.blind else f" Follow this schema: {json.dumps(case.schema)}"
    free = {"messages": [{"role": "user", "content": question}], "draft": "off"}
    held = free | {"response_format": response_format(case.schema), "max_tokens": 1000}
    pairs = []
    for seed in range(args.timed):
        reply = model.call("chat", seed=seed, **held)
        pairs.append((reply, model.call("chat", seed=seed, max_tokens=len(reply["tokens"]), ignore_eos=True, **free)))
    rest = [model.ask("chat", seed=seed, **held) for seed in range(args.timed, args.samples)]
    return [reply for reply, _ in pairs] + [model.wait(request) for request in rest], pairs


def rate(replies: list[Any]) -> float:
    steps = sum(len(reply["tokens"]) - 1 for reply in replies)
    return float(1000 * steps / sum(reply["timings"]["decode_ms"] for reply in replies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint's folder")
    parser.add_argument("--samples", type=int, default=10, help="for each schema")
    parser.add_argument("--timed", type=int, default=1, help="how many of those run alone, to be timed")
    parser.add_argument("--blind", action="store_true", help="keep the schema out of the prompt: more is refused")
    parser.add_argument("--moed", default="build/moed", help="with any flags")
    args = parser.parse_args()
    verdicts: list[bool] = []
    pairs: list[tuple[Any, Any]] = []
    with served(shlex.split(args.moed), args.model) as model:
        for case in CASES:
            replies, timed = sample(model, case, args)
            verdicts += [is_valid(case, reply) for reply in replies]
            pairs += timed
            print(f"{case.subject}: {replies[0]['message']['content'][:100]!r}", flush=True)
    held, free = rate([pair[0] for pair in pairs]), rate([pair[1] for pair in pairs])
    median = statistics.median(rate([one]) / rate([twin]) for one, twin in pairs)
    print(f"{sum(verdicts)} of {len(verdicts)} samples are valid")
    print(f"constrained {held:.1f} tokens/s, free {free:.1f}: a ratio of {held / free:.3f}; median pair {median:.3f}")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
