"""Runs each C test program, so that one command and one summary cover all the tests."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MOE_BUILD", ROOT / "build"))
THREADED = {"unit/test_experts", "unit/test_faults", "unit/test_jinja", "unit/test_pool", "unit/test_scan"}
PROGRAMS = sorted(f"{path.parent.name}/{path.stem}" for path in ROOT.glob("tests/*/test_*.c"))
assert THREADED <= set(PROGRAMS)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.threaded] * (name in THREADED)) for name in PROGRAMS]
)
def test_program(name):
    run = subprocess.run([BUILD / "tests" / name], cwd=ROOT, capture_output=True, errors="replace", timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
