"""Measures a model that has room for only some of its experts. Needs only msgpack.

`chats` holds conversations with room for a quarter, and again with all. It writes them down for
tests/reference/replay_routes.py. `rate` times a model that is larger than the machine against the disk.
"""

import argparse
import json
import mmap
import os
import random
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rpc import Model, served

CHATS = [
    ["Why is the sky blue?", "And why are sunsets red?", "Put both in one sentence for a child."],
    ["Write a Python function that merges two sorted lists.", "Add a test for it.", "What is its complexity?"],
    ["Plan a weekend in Lisbon.", "Translate the first day into French.", "What would 3 nights at 85 euros cost?"],
]
REPLY, READ_BYTES, READERS, PROBE_SECONDS = 96, 4 << 20, 8, 5


def converse(model: Model) -> list[dict[str, Any]]:
    """The prompt is read first and apart, so that the counts are those of the reply."""
    turns = []
    for questions in CHATS:
        messages = []
        for question in questions:
            messages.append({"role": "user", "content": question})
            prompt = model.call("render", messages=messages)["tokens"]
            cached = model.call("complete", prompt=prompt[:-1], max_tokens=0)["usage"]["cached_tokens"]
            before = model.row()
            reply = model.call("chat", messages=messages, max_tokens=REPLY, temperature=0, draft="off")
            counts = {name: model.row()[f"expert_{name}"] - before[f"expert_{name}"] for name in ("hits", "misses")}
            messages.append(reply["message"])
            turn = {"prompt": prompt, "cached": cached, "reply": reply["tokens"], "ms": reply["timings"]["decode_ms"]}
            turns.append(turn | counts | {"room": before["expert_cache_bytes"] / before["expert_bytes"]})
    return turns


def summary(turns: list[dict[str, Any]]) -> str:
    hits, misses, ms = (sum(turn[key] for turn in turns) for key in ("hits", "misses", "ms"))
    rate = 1000 * sum(len(turn["reply"]) - 1 for turn in turns) / ms
    return f"room for {turns[-1]['room']:.1%}, hits {hits / (hits + misses):.1%}, decode {rate:.1f}"


def chats(moed: list[str], folder: Path, record: Path) -> None:
    with served(moed, folder) as model:
        whole, row = converse(model), model.row()
    budget = row["ram_bytes"] - row["context_bytes"] // 2 - row["expert_bytes"] * 3 // 4
    with served([*moed, "--ram-budget", str(budget)], folder) as model:
        part, peak = converse(model), 1024 * model.counter("status", "VmHWM")
    same = [turn["reply"] for turn in whole] == [turn["reply"] for turn in part]
    print(f"{summary(whole)}\n{summary(part)}, the same answers: {same}")
    print(f"peak memory {peak / 1e9:.3f} GB on a budget of {budget / 1e9:.3f}")
    record.write_text(json.dumps(part))


def probe(folder: Path, flags: int) -> float:
    """Bytes a second that several readers get from random places in the shards."""
    files = [os.open(path, os.O_RDONLY | flags) for path in folder.glob("*.safetensors")]
    began = time.monotonic()

    def read(_: int) -> int:
        total, aligned = 0, mmap.mmap(-1, READ_BYTES)
        while time.monotonic() < began + PROBE_SECONDS:
            file = random.choice(files)
            total += os.preadv(file, [aligned], random.randrange(os.fstat(file).st_size) & -4096)
        return total

    with ThreadPoolExecutor(READERS) as pool:
        total = sum(pool.map(read, range(READERS)))
    for file in files:
        os.close(file)
    return total / (time.monotonic() - began)


def disk_rate(folder: Path) -> float:
    """The better way. The model leaves the page cache too little memory to matter."""
    rates = probe(folder, os.O_DIRECT), probe(folder, 0)
    print("the disk: {:.2f} GB/s direct, {:.2f} buffered".format(*(each / 1e9 for each in rates)))
    return max(rates)


def rate(moed: list[str], folder: Path, bandwidth: float, count: int) -> None:
    options = {"temperature": 1, "ignore_eos": True, "draft": "off"}
    with served(moed, folder) as model:
        prompt = random.choices(range(250), k=128)
        cold = model.call("complete", prompt=prompt, max_tokens=8, **options)
        disks, before, began = [disk_rate(folder)], model.row(), time.monotonic()
        model.call("complete", prompt=prompt + cold["tokens"], max_tokens=count, **options)
        took, after = (time.monotonic() - began) / count, model.row()
        disks.append(disk_rate(folder))
        peak = 1024 * model.counter("status", "VmHWM")
    hits, misses = (after[name] - before[name] for name in ("expert_hits", "expert_misses"))
    config = json.loads((folder / "config.json").read_text())
    config = config.get("llm_config", config)
    chosen = config["num_experts_per_tok"] / config["n_routed_experts"]
    read = misses / (hits + misses) * chosen * after["expert_bytes"]
    disk, memory = read / (sum(disks) / 2), after["bytes_per_token"] / bandwidth
    print(f"room for {after['expert_cache_bytes'] / after['expert_bytes']:.0%}, hits {hits / (hits + misses):.0%}")
    print(f"{len(prompt)} tokens from cold in {cold['timings']['prefill_ms'] / 1000:.0f} s; peak {peak / 1e9:.1f} GB")
    print(f"{read / 1e9:.2f} GB missed for each token")
    print(f"decode {1 / took:.2f}: {max(disk, memory) / took:.0%} of the bound if the disk and memory work at once,")
    print(f"and {(disk + memory) / took:.0%} if they take turns")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["chats", "rate"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--record", type=Path, default="chats.json")
    parser.add_argument("--bandwidth", type=float, default=30, help="the memory's, in GB/s")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--moed", default="build/moed", help="with any flags")
    args = parser.parse_args()
    if args.what == "chats":
        chats(shlex.split(args.moed), args.model, args.record)
    else:
        rate(shlex.split(args.moed), args.model, args.bandwidth * 1e9, args.tokens)


if __name__ == "__main__":
    main()
