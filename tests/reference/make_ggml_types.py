"""Writes tests/fixtures/ggml/TYPE: three rows of random blocks, and then what the gguf package decodes them to, in F32.

Run it from the project's root, with the packages of requirements.txt. Q1_0 and Q2_0 need a later gguf
than its 0.19.0 release, such as the gguf-py in the source of llama-cpp-python 0.3.38.
"""

from pathlib import Path

import gguf
import numpy as np

OUT = Path("tests/fixtures/ggml")
TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
TYPES += " IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 TQ2_0 Q1_0 Q2_0 NVFP4"
ROWS, COLS = 3, 512


def main() -> None:
    random = np.random.default_rng(1)
    OUT.mkdir(exist_ok=True)
    for name in TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        values, size = gguf.GGML_QUANT_SIZES[kind]
        count = ROWS * COLS // values
        blocks = random.integers(0, 256, (4 * count, size), np.uint8)
        if name == "NVFP4":
            blocks[:, :4][blocks[:, :4] == 0xFF] = 0x7F  # NaN, which moed refuses, and its unsigned form, which is zero
        with np.errstate(all="ignore"):
            decoded = gguf.dequantize(blocks, kind)
        sound = np.flatnonzero((np.abs(decoded) < 1e30).all(axis=1))[:count]  # some scales are NaN or huge
        (OUT / name).write_bytes(blocks[sound].tobytes() + decoded[sound].astype("<f4").tobytes())


if __name__ == "__main__":
    main()
