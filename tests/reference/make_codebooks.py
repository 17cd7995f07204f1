"""Writes kernels/codebook_entries.inc, from what the gguf package decodes a block with each index to.

Run it from the project's root, with the packages of requirements.txt.
"""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

OUT = Path("kernels/codebook_entries.inc")
ONE = np.float16(1).tobytes()
SHIFTS = (0, 8, 4, 12, 2, 10, 6, 14)  # of each column's code; see kernels/codebook.h
PER_LINE = 15

# For each codebook: its entries, their columns, and the start of a block whose first entry has a given index.
CODEBOOKS: dict[str, tuple[int, int, Callable[[int], bytes]]] = {
    "IQ1_S": (2048, 8, lambda index: ONE + bytes([index % 256]).ljust(32, b"\0") + bytes([index // 256])),
    "IQ2_XXS": (256, 8, lambda index: ONE + bytes([index])),
    "IQ2_XS": (512, 8, lambda index: ONE + index.to_bytes(2, "little")),
    "IQ2_S": (1024, 8, lambda index: ONE + bytes([index % 256]).ljust(64, b"\0") + bytes([index // 256])),
    "IQ3_XXS": (256, 4, lambda index: ONE + bytes([index])),
    "IQ3_S": (512, 4, lambda index: ONE + bytes([index % 256]).ljust(64, b"\0") + bytes([index // 256])),
}


def entries(name: str) -> list[int]:
    """A value's code is its rank among the codebook's values."""
    count, columns, start = CODEBOOKS[name]
    kind = gguf.GGMLQuantizationType[name]
    blocks = b"".join(start(index).ljust(gguf.GGML_QUANT_SIZES[kind][1], b"\0") for index in range(count))
    values = gguf.dequantize(np.frombuffer(blocks, np.uint8).reshape(count, -1), kind)[:, :columns]
    codes = np.searchsorted(np.unique(values), values)
    return [sum(int(code) << SHIFTS[col] for col, code in enumerate(entry)) for entry in codes]


def main() -> None:
    lines = ["/* The entries of llama.cpp's codebooks. tests/reference/make_codebooks.py writes this file. */"]
    for name in CODEBOOKS:
        words = [f"0x{word:04x}," for word in entries(name)]
        lines += ["", f"/* {name} */", *(" ".join(words[at : at + PER_LINE]) for at in range(0, len(words), PER_LINE))]
    OUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
