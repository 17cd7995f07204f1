"""Times moed in turn with llama.cpp and ik_llama.cpp on the same GGUF files, and prints medians and ratios.

The first round tries each of a peer's settings, and later rounds only those near its best. The peers' other
programs must lie beside their llama-bench. Needs only msgpack. The kinds of work are:

  short    a prompt of 512 tokens, and a reply of 64
  deep     the same after 8,192 tokens
  streams  eight replies at once
  start    from no process to the first token
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rpc import Model, served

PROMPT, REPLY, DEPTH, STREAMS, STREAM_PROMPT = 512, 64, 8192, 8, 128
NEAR = 0.85
# Tokens spread over the experts, as the peers' do, and each takes a pass.
DRAWN = {"temperature": 5, "top_k": 40, "ignore_eos": True, "draft": "off"}

Rates = dict[str, float]  # more is better
Runs = dict[tuple[str, str], Callable[[], Rates]]  # by engine and setting


def prompt(length: int) -> list[int]:
    return random.choices(range(100, 20000), k=length)


def seconds(model: Model, prompts: list[list[int]], reply: int) -> float:
    began = time.perf_counter()
    for request in [model.ask("complete", prompt=each, max_tokens=reply, **DRAWN) for each in prompts]:
        model.wait(request)
    return time.perf_counter() - began


@dataclass
class Trial:
    """One file. Each public method is a kind of work."""

    args: argparse.Namespace
    file: Path

    def _moed(self) -> list[str]:
        flags = ["--device", "cpu", "--threads", str(self.args.threads), "--cpu-kernels", self.args.cpu_kernels]
        return [str(self.args.moed), *flags]

    def _own(self) -> AbstractContextManager[Model]:
        return served(self._moed(), self.file)

    def _command(self, program: Path, flags: str) -> list[str]:
        return [str(program), "-m", str(self.file), "-t", str(self.args.threads), "-ngl", "0", *flags.split()]

    def _peer(self, bench: Path, program: str, flags: str) -> list[Any]:
        """The rows of JSON that it prints."""
        command = self._command(bench.with_name(program), flags)
        with tempfile.TemporaryDirectory() as folder:  # for its log
            done = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace", cwd=folder)
        if program == "llama-bench":
            return list(json.loads(done.stdout[done.stdout.index("[\n") :]))
        return [json.loads(line) for line in (done.stdout + done.stderr).splitlines() if line.startswith('{"')]

    def _runs(self, own: Callable[[], Rates], theirs: Callable[[Path, str], Rates], llama: str, ik: str) -> Runs:
        """The last two are each peer's settings, with commas between."""
        runs: Runs = {("moed", ""): own}
        for name, bench, settings in ("llama.cpp", self.args.llama, llama), ("ik_llama.cpp", self.args.ik, ik):
            if bench and settings:
                runs |= {(name, setting): partial(theirs, bench, setting) for setting in settings.split(", ")}
        return runs

    def _bench(self, bench: Path, flags: str) -> Rates:
        prefill, decode = self._peer(bench, "llama-bench", f"{flags} -p {PROMPT} -n {REPLY} -r 1 -o json")
        return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"]}

    def _after(self, depth: int) -> Rates:
        with self._own() as model:
            before = prompt(depth)
            seconds(model, [before or prompt(PROMPT)], 1)
            prefill = PROMPT / seconds(model, [before + prompt(PROMPT)], 1)
            return {"prefill": prefill, "decode": REPLY / seconds(model, [before + prompt(1)], REPLY)}

    def short(self) -> Runs:
        ik = "-fa 0, -fa 1, -fa 0 -rtr 1, -fa 1 -rtr 1"
        return self._runs(partial(self._after, 0), self._bench, "-fa 0, -fa 1", ik)

    def deep(self) -> Runs:
        def theirs(bench: Path, setting: str) -> Rates:
            if bench == self.args.llama:
                return self._bench(bench, f"{setting} -d {DEPTH} --no-warmup")
            flags = f"{setting} -c {DEPTH + PROMPT} -ub {PROMPT} -n 16 --output-format jsonl"
            last = self._peer(bench, "llama-sweep-bench", flags)[-1]
            return {"prefill": last["speed_pp"], "decode": last["speed_tg"]}

        return self._runs(partial(self._after, DEPTH), theirs, "-fa 0, -fa 1", "-fa on, -fa on -rtr")

    def streams(self) -> Runs:
        def own() -> Rates:
            with self._own() as model:
                prompts = [prompt(STREAM_PROMPT) for _ in range(STREAMS)]
                seconds(model, prompts, 0)
                return {"decode": STREAMS * REPLY / seconds(model, prompts, REPLY)}

        def theirs(bench: Path, setting: str) -> Rates:
            flags = f"{setting} -c 4096 -npp {STREAM_PROMPT} -ntg {REPLY} -npl {STREAMS} --output-format jsonl"
            return {"decode": self._peer(bench, "llama-batched-bench", flags)[0]["speed_tg"]}

        return self._runs(own, theirs, "-fa off, -fa on", "")

    def start(self) -> Runs:
        """From no process to the first token, with the file cached. llama.cpp repacks unasked."""

        def own() -> Rates:
            began = time.perf_counter()
            with self._own() as model:
                seconds(model, [prompt(1)], 1)
                return {"starts a minute": 60 / (time.perf_counter() - began)}

        def theirs(bench: Path, setting: str) -> Rates:
            """Its exit is not timed, just as ours is not."""
            command, began = self._command(bench, f"{setting} -p 0 -n 1 -r 1 -o json"), time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as peer:
                (took,) = (time.perf_counter() - began for line in peer.stdout or () if b'"avg_ts"' in line)
            return {"starts a minute": 60 / took}

        return self._runs(own, theirs, "--no-warmup", "-w 0 -rtr 1")


def ceiling(trial: Trial) -> float:
    """The decode rate that the memory's bandwidth allows, by `moe bench`."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"MOE_HOME": home, "MOE_SOCKET": f"{home}/moed.sock"}
        moe = partial(subprocess.run, env=environment, check=True, stdout=subprocess.PIPE)
        with subprocess.Popen(trial._moed(), env=environment) as daemon:
            try:
                while not Path(environment["MOE_SOCKET"]).exists() and daemon.poll() is None:
                    time.sleep(0.05)
                brief = ["--json", "--rounds", "1", "--prefill-tokens", "1", "--decode-tokens", "2"]
                report = json.loads(moe([trial.args.moed.with_name("moe"), "bench", *brief, trial.file]).stdout)
            finally:
                daemon.terminate()
    print(f"{report['cpu']}, {report['kernels']}: memory gives {report['memory_bytes_per_second'] / 1e9:.1f} GB/s")
    return float(report["memory_bytes_per_second"] / report["bytes_per_token"])


def race(runs: Runs, rounds: int) -> dict[str, dict[str, tuple[float, str]]]:
    """For each measure and engine, its best median and the setting that gave it."""
    samples: dict[tuple[str, str], list[Rates]] = {}
    best: dict[str, dict[str, tuple[float, str]]] = {}
    for _ in range(rounds):
        for key, run in runs.items():
            samples.setdefault(key, []).append(run())
        best = {measure: {} for measure in samples["moed", ""][0]}
        medians = {(m, key): statistics.median(rates[m] for rates in samples[key]) for m in best for key in runs}
        for (measure, (name, setting)), median in medians.items():
            best[measure][name] = max(best[measure].get(name, (0, "")), (median, setting))
        runs = {key: runs[key] for (m, key), median in medians.items() if median >= NEAR * best[m][key[0]][0]}
    return best


def report(trial: Trial, work: str) -> None:
    limit = ceiling(trial) if work == "short" else 0
    for measure, engines in race(getattr(trial, work)(), trial.args.rounds).items():
        cells = [
            f"{name} {rate:.1f}" + (f" ({setting})" if setting else "") for name, (rate, setting) in engines.items()
        ]
        own, *others = (rate for rate, _ in engines.values())
        cells += [f"{own / max(others):.2f} times the best peer"] if others else []
        cells += [f"{own / limit:.0%} of the memory's {limit:.1f}"] if limit and measure == "decode" else []
        print(f"{trial.file.name}, {work}, {measure}: {'; '.join(cells)}", flush=True)


def physical_cores() -> int:
    siblings = (Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list") for cpu in os.sched_getaffinity(0))
    return len({path.read_text() for path in siblings})


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def main() -> None:
    works = [name for name in vars(Trial) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=existing, nargs="+", help="GGUF files, which `make bench` takes as FILES")
    parser.add_argument("--llama", type=existing, help="the path of llama.cpp's llama-bench (LLAMA)")
    parser.add_argument("--ik", type=existing, help="the path of ik_llama.cpp's (IK)")
    parser.add_argument("--work", action="append", choices=works, help="may be repeated (default: short)")
    parser.add_argument("--rounds", type=int, default=3, help="timings behind each median (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=physical_cores(), help="for each (default: %(default)s)")
    parser.add_argument("--moed", type=existing, default="build/moed", help="(default: %(default)s)")
    parser.add_argument("--cpu-kernels", default="auto", help="moed's (default: %(default)s)")
    args = parser.parse_args()
    for file in args.files:
        for work in args.work or ["short"]:
            report(Trial(args, file), work)


if __name__ == "__main__":
    main()
