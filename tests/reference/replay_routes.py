"""Replays the chats of tests/bench/expert_cache.py through transformers' routers and a plain LRU cache for each layer.

It prints the hit rate of the replies, beside the one that moed had.
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("record", type=Path)
    args = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    experts, active = model.config.num_local_experts, model.config.num_experts_per_tok
    routes: list[list[list[int]]] = []  # by layer and position

    def record(router: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        [weight] = router.parameters()
        routes.append((inputs[0].flatten(0, -2) @ weight.T).topk(active).indices.tolist())

    for name, module in model.named_modules():
        if name.endswith(".router"):
            module.register_forward_pre_hook(record)

    turns = json.loads(args.record.read_text())
    caches: dict[int, list[int]] = {}  # the most recently used first
    hits = choices = 0
    for turn in turns:
        routes.clear()
        with torch.no_grad():
            model(torch.tensor([turn["prompt"] + turn["reply"][:-1]]))
        for layer, route in enumerate(routes):
            for position in range(turn["cached"], len(route)):
                cache, chosen = caches.get(layer, []), route[position]
                if position >= len(turn["prompt"]) - 1:
                    hits, choices = hits + len(set(cache) & set(chosen)), choices + active
                caches[layer] = list(dict.fromkeys(chosen + cache))[: round(turn["room"] * experts)]
    own, missed = (sum(turn[key] for turn in turns) for key in ("hits", "misses"))
    print(f"the replay: {hits / choices:.1%} of {choices}; moed: {own / (own + missed):.1%} of {own + missed}")


if __name__ == "__main__":
    main()
