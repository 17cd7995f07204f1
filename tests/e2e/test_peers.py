"""What `make bench` refuses before it times anything."""

import subprocess
import sys
from pathlib import Path

import pytest
from gguf_files import first_file
from harness import BUILD, environment

PEERS = Path(__file__).parents[1] / "bench/peers.py"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--llama ik", "ik is ik_llama.cpp's; give it as IK"),
        ("--ik llama", "llama is llama.cpp's; give it as LLAMA"),
        ("--llama other", "other is not a llama-bench"),
        ("--rounds 0", "1 or more"),
        ("--llama llama --ik ik --cpu-kernels none", "moed did not start"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_measured(folder, flags, cause):
    for name, usage in ("llama", "--n-gen"), ("ik", "--n-gen --run-time-repack"), ("other", ""):
        (folder / name).write_text(f"#!/bin/sh\necho {usage}\n")
        (folder / name).chmod(0o755)
    command = [sys.executable, PEERS, "--moed", BUILD / "moed", *flags.split(), first_file("llama")]
    done = subprocess.run(command, cwd=folder, env=environment(folder), capture_output=True, text=True, check=False)
    assert done.returncode != 0 and done.stdout == ""
    assert cause in done.stderr and "Traceback" not in done.stderr
