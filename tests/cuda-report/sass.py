"""Reads the machine code of the GEMV kernels: the instructions in a turn of each one's loop, and its registers."""

import math
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# For each architecture, an SM's threads and its KiB of shared memory. A block takes 1 KiB more than it asks for.
SM_LIMITS = {80: (2048, 164), 86: (1536, 100), 89: (1536, 100), 90: (2048, 228), 120: (1536, 100)}
SM_REGISTERS, REGISTER_UNIT = 65536, 8
WARP_COPY_BYTES = 512
FUNCTION = r"Function[ :]+_Z4gemvILi(\d+)E"


@dataclass
class Instruction:
    text: str
    target: int | None  # of a branch, as an index


@dataclass
class Kernel:
    code: list[Instruction]
    registers: int

    def blocks_per_sm(self, arch: int, threads: int, shared: int) -> int:
        most_threads, kibibytes = SM_LIMITS[arch]
        registers = math.ceil(self.registers / REGISTER_UNIT) * REGISTER_UNIT * threads
        return min(most_threads // threads, SM_REGISTERS // registers, kibibytes * 1024 // (shared + 1024))

    def loops(self) -> list[range]:
        return [
            range(each.target, at + 1)
            for at, each in enumerate(self.code)
            if each.target is not None and each.target < at
        ]

    def has(self, opcode: str, places: range | set[int]) -> bool:
        return any(opcode in self.code[at].text for at in places)

    def instructions_per_turn(self, copied_bytes: int) -> int:
        """The longest path through the loop that multiplies.

        An inner loop copies the next chunk. Where the kernel also has straight code for that, the inner loop is only
        for a panel's last chunk, and the path avoids it.
        """
        (main,) = (loop for loop in self.loops() if self.has("HMMA", loop))
        inner = {at for loop in self.loops() if loop != main and loop[0] in main and loop[-1] in main for at in loop}
        repeats = -math.inf if self.has("LDGSTS", set(main) - inner) else math.ceil(copied_bytes / WARP_COPY_BYTES)
        longest: dict[int, float] = {main.stop: 0}
        for at in reversed(main):
            each = self.code[at]
            following = [] if each.text.startswith("BRA 0x") else [at + 1]
            following += [each.target] if each.target is not None and at < each.target < main.stop else []
            rest = max((longest[place] for place in following), default=-math.inf)
            longest[at] = rest + (repeats if at in inner else 1)
        return int(longest[main.start])


def parse_code(listing: str) -> list[Instruction]:
    code = []
    for text in re.findall(r"^\s+/\*[0-9a-f]{4,}\*/\s+(.*?) *;", listing, re.MULTILINE):
        branch = re.search(r"\bBRA\b.* 0x([0-9a-f]+)$", text)
        code.append(Instruction(text, int(branch[1], 16) // 16 if branch else None))
    return code


class ObjectFile:
    def __init__(self, path: Path, tools: Path) -> None:
        self.path, self.tools = path, tools

    def dump(self, *flags: str) -> str:
        command = [str(self.tools / "cuobjdump"), *flags, str(self.path)]
        return subprocess.check_output(command, text=True, env=os.environ | {"PATH": str(self.tools)})

    def architectures(self) -> list[int]:
        return sorted({int(arch) for arch in re.findall(r"sm_(\d+)", self.dump("--list-elf"))} & SM_LIMITS.keys())

    def kernels(self, arch: int) -> dict[int, Kernel]:
        """By format, as matmul.h numbers them."""
        usage = self.dump("-arch", f"sm_{arch}", "-res-usage")
        registers = dict(re.findall(FUNCTION + r".*\n\s*REG:(\d+)", usage))
        parts = re.split(FUNCTION, self.dump("-arch", f"sm_{arch}", "-sass"))
        listings = zip(parts[1::2], parts[2::2], strict=True)
        return {int(number): Kernel(parse_code(listing), int(registers[number])) for number, listing in listings}
