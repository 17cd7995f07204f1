"""Prints the CUDA backend's counts, and fails if one has got worse than its goal allows. See README.md."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import models
import sass

RESIDENT = 200  # GiB: a card that holds any of the models
CARDS = [RESIDENT, 24, 16, 8]
GOAL_RUNS = {"gpt-oss-20b": [RESIDENT], "qwen3.5-35b": [RESIDENT], "mimo": [24]}
GOAL_ARCH = 90
PROMPT_TOKENS = 4096

Runs = dict[tuple[str, int], Any]


@dataclass
class Goal:
    name: str
    count: float
    target: float
    allowed: float | None = None  # while the target is missed, the most that the count may be

    def verdict(self) -> str:
        if self.count <= self.target:
            return "met" if self.allowed is None else "FAILED: it is now met, so delete what it is allowed"
        return "missed" if self.allowed is not None and self.count <= self.allowed else "FAILED"


def budget_of(card: int) -> int:
    """The daemon's margin is a sixteenth, and CUDA's context is taken to be half a GiB."""
    return (card << 30) * 15 // 16 - (1 << 29)


def count_models(program: Path, wanted: dict[str, list[int]]) -> Runs:
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, cards in wanted.items():
            path = models.write(name, Path(folder))
            for card in cards:
                runs[name, card] = json.loads(subprocess.check_output([program, path, str(budget_of(card))]))
    return runs


def print_models(runs: Runs) -> None:
    print(f"{'':45}| a token after 2,048 positions{'':17}| 32 tokens | {PROMPT_TOKENS:,} tokens")
    print(f"{'':45}| {'':15}{'MB read by':>17}{'MB over':>13} | {'GB over':>9} | {'MB a token':>10}")
    print(f"{'model':13}{'card':>9}{'experts':>9}{'CPU blocks':>13} | launches  waits{'GPU':>9}{'CPU':>8}", end="")
    print(f"{'PCIe':>13} | {'PCIe':>9} | {'over PCIe':>10}{'waits':>7}")
    for (name, card), run in runs.items():
        token, prompt = run["token"], run["prompt"]
        print(
            f"{name:13}{'resident' if card == RESIDENT else f'{card} GB':>9}{run['cached']:9.0%}{run['cpu_blocks']:13}"
            f" | {token['launches']:8.0f}{token['waits']:7.0f}{token['gpu_bytes'] / 1e6:9.0f}"
            f"{token['cpu_bytes'] / 1e6:8.0f}{token['link_bytes'] / 1e6:13.2f} | {run['turn']['link_bytes'] / 1e9:9.2f}"
            f" | {prompt['link_bytes'] / PROMPT_TOKENS / 1e6:10.2f}{prompt['waits']:7.0f}"
        )


def count_instructions(program: Path, gemv: sass.ObjectFile, archs: list[int]) -> dict[str, float]:
    """Prints a table for each architecture, and returns GOAL_ARCH's instructions for a KiB, by encoding."""
    launches = [json.loads(line) for line in subprocess.check_output([program, "--kernels"]).splitlines()]
    counts = {}
    for arch in archs:
        kernels = gemv.kernels(arch)
        print(f"\n{f'decoding, sm_{arch}':18}{'instructions a KiB':>19}{'registers':>11}{'blocks an SM':>14}")
        for launch in launches:
            kernel = kernels[launch["format"]]
            each = round(kernel.instructions_per_turn(launch["copied_bytes"]) * 1024 / launch["weight_bytes"])
            blocks = kernel.blocks_per_sm(arch, launch["threads"], launch["shared"])
            print(f"{launch['name']:18}{each:19}{kernel.registers:11}{blocks:14}")
            if arch == GOAL_ARCH:
                counts[launch["name"]] = float(each)
    return counts


def layer_launches(run: Any, mixer: str) -> float:
    """The mean over the layers that have this mixer and then experts."""
    pairs = zip(run["blocks"], run["blocks"][1:], strict=False)
    return mean(float(first[1] + second[1]) for first, second in pairs if (first[0], second[0]) == (mixer, "moe"))


def model_goals(runs: Runs) -> list[Goal]:
    mimo, gpt_oss, qwen = runs["mimo", 24], runs["gpt-oss-20b", RESIDENT], runs["qwen3.5-35b", RESIDENT]
    prompt, layers = mimo["prompt"], len(mimo["blocks"]) // 2
    return [
        Goal(
            "MiB over PCIe for a token of a long prompt, MiMo on 24 GB",
            prompt["link_bytes"] / PROMPT_TOKENS / 2**20,
            16,
        ),
        Goal("GB over PCIe for a chat turn of 32 tokens, the same", mimo["turn"]["link_bytes"] / 1e9, 5),
        Goal("host waits for a layer of that long prompt", prompt["waits"] / layers, 1.5, allowed=1.75),
        Goal("host waits with the card idle, for a resident token", gpt_oss["token"]["waits"], 0, allowed=1),
        Goal("launches for a layer of gpt-oss, decoding", layer_launches(gpt_oss, "other"), 6),
        Goal("launches for a DeltaNet layer with its experts", layer_launches(qwen, "delta"), 7, allowed=12),
    ]


def instruction_goals(counts: dict[str, float]) -> list[Goal]:
    def goal(encoding: str, target: int, allowed: int | None = None) -> Goal:
        return Goal(f"decode instructions for a KiB of {encoding}", counts[encoding], target, allowed)

    return [
        goal("Q4_K", 270),
        goal("Q6_K", 270),
        goal("Q8_0", 170),
        goal("IQ4_XS", 350, 373),
        goal("IQ3_XXS", 600),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where make has put `count` and the packages")
    parser.add_argument("gemv", type=Path, nargs="?", help="the object that nvcc made of gemv.cu")
    parser.add_argument("--goals", action="store_true", help="count only what the goals need")
    args = parser.parse_args()
    program = args.folder / "count"
    runs = count_models(program, GOAL_RUNS if args.goals else dict.fromkeys(models.NAMES, CARDS))
    print_models(runs)
    goals = model_goals(runs)

    gemv = sass.ObjectFile(args.gemv, args.folder.resolve() / "packages/nvidia/cu13/bin")
    archs = [arch for arch in gemv.architectures() if arch == GOAL_ARCH or not args.goals] if args.gemv else []
    if counts := count_instructions(program, gemv, archs):
        goals += instruction_goals(counts)
    else:
        print(f"\nThe goals for instructions are left out: they need nvcc, and {GOAL_ARCH} in CUDA_ARCHS.")

    print(f"\n{'goal':60}{'count':>8}{'target':>8}")
    for goal in goals:
        print(f"{goal.name:60}{goal.count:8.4g}{goal.target:8g}  {goal.verdict()}")
    failed = sum(goal.verdict().startswith("FAILED") for goal in goals)
    print(f"{len(goals) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
