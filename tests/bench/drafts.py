"""Times greedy replies with drafts and without, in turn, and checks that they are the same. Needs only msgpack."""

import argparse
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from rpc import Model, served

CHATS = [
    "Why is the sky blue, and a sunset red?",
    "Plan three days in Lisbon for a family with two children.",
    "Write a short story about a lighthouse keeper who is afraid of the dark.",
    "What should I think about before I choose between renting and buying a flat?",
]


def rewriting(file: Path) -> str:
    text = "".join(file.read_text().splitlines(keepends=True)[:100])
    return f"```\n{text}```\n\nRename `model` to `network` in this file. Reply with the whole file, and nothing else."


def compare(model: Model, name: str, questions: list[str], most: int, rounds: int) -> None:
    def reply(question: str, draft: str, most: int = most) -> Any:
        messages = [{"role": "user", "content": question}]
        return model.call("chat", messages=messages, temperature=0, max_tokens=most, draft=draft)

    for question in questions:  # a long prompt's last row can differ in its last bits when it is read alone
        reply(question, "off", 0)
    ratios = []
    for turn in range(rounds):
        order = ["off", "auto"] if turn % 2 else ["auto", "off"]
        pairs = [{draft: reply(question, draft) for draft in order} for question in questions]
        if any(pair["off"]["tokens"] != pair["auto"]["tokens"] for pair in pairs):
            sys.exit(f"{name}: drafts changed a reply")
        plain, drafted = (sum(pair[draft]["timings"]["decode_ms"] for pair in pairs) for draft in ("off", "auto"))
        ratios.append(plain / drafted)
    tokens = sum(len(pair["auto"]["tokens"]) for pair in pairs)
    kept, made = (sum(pair["auto"]["timings"][f"{key}_tokens"] for pair in pairs) for key in ("accepted", "drafted"))
    print(
        f"{name}: {statistics.median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f}). "
        f"Last round: {tokens} tokens, {1000 * tokens / drafted:.1f} a second, {kept} of {made} drafts kept",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint's folder, or a GGUF")
    parser.add_argument("--file", type=Path, default=Path(__file__).with_name("expert_cache.py"), help="to rewrite")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--moed", default="build/moed", help="with any flags")
    args = parser.parse_args()
    with served(shlex.split(args.moed), args.model) as model:
        compare(model, "a rewrite of 100 lines", [rewriting(args.file)], 2000, args.rounds)
        compare(model, "chat", CHATS, 200, args.rounds)


if __name__ == "__main__":
    main()
