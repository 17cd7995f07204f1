"""Runs each C test program, so that one command and one summary cover all the tests."""

import os
import re
import subprocess
from collections import defaultdict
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


@pytest.mark.parametrize("archive", ["libdaemon.a", "libclient.a"])
def test_an_archive_defines_each_symbol_once(archive):
    """Of two objects that define a symbol, the linker may take either, and says nothing."""
    listing = subprocess.check_output(["nm", "-A", "-P", "--defined-only", BUILD / archive], text=True)
    definers = defaultdict(list)
    for member, symbol, kind in re.findall(r"\[(.+)\]: (\S+) (\S)", listing):
        if kind in "TDBR" and not symbol.startswith("__"):  # strong and global, and not a sanitizer's own
            definers[symbol].append(member)
    assert "xcalloc" in definers
    assert {symbol: members for symbol, members in definers.items() if len(members) > 1} == {}
