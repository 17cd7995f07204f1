"""The small set of tests/gpu/check, on the emulated card. Each case runs on one of these machines."""

import os
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.emulator

ROOT = Path(__file__).resolve().parents[2]
CHECK = Path(os.environ.get("MOE_BUILD", ROOT / "build")) / "emu/check"
MACHINES = {
    "forward": {},
    "large": {"CUDA_EMU_PROCESSORS": "132"},
    "large-reverse": {"CUDA_EMU_PROCESSORS": "132", "CUDA_EMU_ORDER": "reverse"},
    "reverse": {"CUDA_EMU_ORDER": "reverse"},
}


def check(*arguments, **variables):
    return subprocess.run([CHECK, *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=600)


def troubles(run):
    return "\n".join(line for line in run.stdout.splitlines() if not re.search(r"\bok ", line)) + run.stderr


@pytest.mark.parametrize("machine", MACHINES)
def test_the_kernels_match_the_reference(machine):
    run = check("--shard", f"{list(MACHINES).index(machine)}/{len(MACHINES)}", **MACHINES[machine])
    assert run.returncode == 0, troubles(run)
    assert re.fullmatch(r"\d{3,} passed, 0 failed", run.stdout.splitlines()[-1])


@pytest.mark.heavy
def test_every_operation_of_every_target_can_be_timed():
    run = check("--time", "--quick")
    assert run.returncode == 0, troubles(run)
    assert "its times mean nothing" in run.stdout
    assert len(re.findall(r"in all( +\|? *[\d.]+%?){8}\n", run.stdout)) == 9
