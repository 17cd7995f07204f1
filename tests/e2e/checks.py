"""Expected results of the smallest checkpoints, and the options that reproduce them."""

import json
import platform
from pathlib import Path

from harness import MODELS

FLAGS = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
TIERS = ["reference", "portable", *["avx2"] * ("avx2" in FLAGS), *["avx512"] * ("avx512vl" in FLAGS)]
GREEDY = {"temperature": 0, "ignore_eos": True}


def expected(family):
    return json.loads((MODELS / f"{family}.json").read_text())


def assert_close(got, wanted, tier="tuned"):
    """The tuned tiers keep keys and values in F16, which can also tip a router that is all but tied."""
    errors = sorted(abs(a - b) for a, b in zip(got, wanted, strict=True))
    assert all(error < (2e-4 if tier == "reference" else 1) for error in errors)
    assert errors[len(errors) * 98 // 100] < 0.01
