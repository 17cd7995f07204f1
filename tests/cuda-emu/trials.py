"""Where the emulator's own test program is."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TRIALS = Path(os.environ.get("MOE_BUILD", ROOT / "build")) / "emu" / "trials"
