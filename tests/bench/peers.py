"""Times moed in turn with llama.cpp and ik_llama.cpp on the same GGUF files, and prints medians and ratios.

The first round tries each of a peer's settings, and later rounds only those near its best. Each median is followed by
the slowest and fastest round. Needs only msgpack. The kinds of work are:

  short    a prompt of 512 tokens, and a reply of 64
  deep     the same after 8,192 tokens, which is slow; ik_llama.cpp needs llama-sweep-bench beside its llama-bench
  streams  eight replies at once, against llama.cpp alone, which needs llama-batched-bench there
  start    from no process to the first token
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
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


@dataclass
class Result:
    setting: str
    rates: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rates)

    def __str__(self) -> str:
        return f"{self.median:7.1f}  ({min(self.rates):.1f} to {max(self.rates):.1f})  {self.setting}".rstrip()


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

    def _own(self) -> AbstractContextManager[Model]:
        flags = ["--device", "cpu", "--threads", str(self.args.threads), "--cpu-kernels", self.args.cpu_kernels]
        return served([str(self.args.moed), *flags], self.file)

    def _command(self, program: Path, flags: str) -> list[str]:
        return [str(program), "-m", str(self.file), "-t", str(self.args.threads), "-ngl", "0", *flags.split()]

    def _peer(self, bench: Path, flags: str, sibling: str = "") -> list[Any]:
        """The rows of JSON that it prints, or that another of its programs does."""
        command = self._command(bench.with_name(sibling or bench.name), flags)
        with tempfile.TemporaryDirectory() as folder:  # for its log
            done = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace", cwd=folder)
        if not sibling:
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
        prefill, decode = self._peer(bench, f"{flags} -p {PROMPT} -n {REPLY} -r 1 -o json")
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
            last = self._peer(bench, flags, "llama-sweep-bench")[-1]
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
            return {"decode": self._peer(bench, flags, "llama-batched-bench")[0]["speed_tg"]}

        return self._runs(own, theirs, "-fa off, -fa on", "")

    def start(self) -> Runs:
        """From no process to the first token, with the file cached. llama.cpp repacks unasked."""

        def own() -> Rates:
            began = time.perf_counter()
            with self._own() as model:
                seconds(model, [prompt(1)], 1)
                return {"starts": 60 / (time.perf_counter() - began)}

        def theirs(bench: Path, setting: str) -> Rates:
            """Its exit is not timed, just as ours is not."""
            command, began = self._command(bench, f"{setting} -p 0 -n 1 -r 1 -o json"), time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as peer:
                took = [time.perf_counter() - began for line in peer.stdout or () if b'"avg_ts"' in line]
            if not took:
                raise subprocess.CalledProcessError(peer.returncode, command)
            return {"starts": 60 / took[0]}

        return self._runs(own, theirs, "--no-warmup", "-w 0 -rtr 1")


def ceiling(trial: Trial) -> float:
    """The decode rate that the memory's bandwidth allows, by `moe bench`."""
    with trial._own() as model:
        brief = ["--json", "--rounds", "1", "--prefill-tokens", "1", "--decode-tokens", "2"]
        command = [trial.args.moed.with_name("moe"), "bench", *brief, trial.file]
        environment = os.environ | {"MOE_SOCKET": model.connection.getpeername()}
        report = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{report['cpu']}, {report['kernels']}: memory gives {report['memory_bytes_per_second'] / 1e9:.1f} GB/s")
    return float(report["memory_bytes_per_second"] / report["bytes_per_token"])


def race(runs: Runs, rounds: int) -> dict[str, dict[str, Result]]:
    """For each measure and engine, the result of the setting with the best median."""
    samples: dict[tuple[str, str], list[Rates]] = {}
    best: dict[str, dict[str, Result]] = {}
    for number in range(rounds):
        for key, run in runs.items():
            print(f"round {number + 1} of {rounds}:", *key, file=sys.stderr)
            samples.setdefault(key, []).append(run())
        best = {measure: {} for measure in samples["moed", ""][0]}
        results = {(m, key): Result(key[1], [rates[m] for rates in samples[key]]) for m in best for key in runs}
        for (measure, (name, _)), result in results.items():
            best[measure][name] = max(best[measure].get(name, result), result, key=lambda each: each.median)
        runs = {key: runs[key] for (m, key), each in results.items() if each.median >= NEAR * best[m][key[0]].median}
    return best


def report(trial: Trial, work: str) -> None:
    limit = ceiling(trial) if work == "short" else 0
    for measure, results in race(getattr(trial, work)(), trial.args.rounds).items():
        print(f"{trial.file.name}, {work}:", "starts a minute" if work == "start" else f"{measure}, tokens a second")
        for name, result in results.items():
            print(f"  {name:13}{result}")
        if limit and measure == "decode":
            print(f"  {'ceiling':13}{limit:7.1f}  at the bandwidth above, which may have changed since")
        own = results.pop("moed").median
        rival = max(results, key=lambda name: results[name].median, default=None)
        print(f"  {own / results[rival].median:.2f} times {rival}" if rival else "  no peer was timed", flush=True)


def physical_cores() -> int:
    siblings = (Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list") for cpu in os.sched_getaffinity(0))
    return len({path.read_text() for path in siblings})


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def peer(is_ik: bool, text: str) -> Path:
    """Both programs have one name, and ik_llama.cpp's at the other's settings would be slower than it can be."""
    usage = subprocess.run([existing(text), "--help"], check=False, capture_output=True, text=True).stdout
    if "--n-gen" not in usage:
        raise argparse.ArgumentTypeError(f"{text} is not a llama-bench")
    if ("--run-time-repack" in usage) != is_ik:
        owner, variable = ("llama.cpp", "LLAMA") if is_ik else ("ik_llama.cpp", "IK")
        raise argparse.ArgumentTypeError(f"{text} is {owner}'s; give it as {variable}")
    return existing(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main() -> None:
    works = [name for name in vars(Trial) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=existing, nargs="+", help="GGUF files, which `make bench` takes as FILES")
    parser.add_argument("--llama", type=partial(peer, False), help="the path of llama.cpp's llama-bench (LLAMA)")
    parser.add_argument("--ik", type=partial(peer, True), help="the path of ik_llama.cpp's (IK)")
    parser.add_argument("--work", action="append", choices=works, help="may be repeated (default: short)")
    parser.add_argument("--rounds", type=positive, default=3, help="timings behind each median (default: %(default)s)")
    parser.add_argument("--threads", type=positive, default=physical_cores(), help="for each (default: %(default)s)")
    parser.add_argument("--moed", type=existing, default="build/moed", help="(default: %(default)s)")
    parser.add_argument("--cpu-kernels", default="auto", help="moed's (default: %(default)s)")
    args = parser.parse_args()
    for file in args.files:
        for work in args.work or ["short"]:
            report(Trial(args, file), work)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{(failure.stderr or '')[-2000:]}this failed: {' '.join(map(str, failure.cmd))}")
    except OSError as failure:
        sys.exit(f"{failure}; --help says what is needed")
