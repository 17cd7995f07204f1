"""The twins of the PTX wrappers, against CuTe's layouts and against exact arithmetic."""

import json
import math
import random
import struct
import subprocess
from fractions import Fraction

import pytest
from trials import ROOT, TRIALS

pytestmark = pytest.mark.emulator

LAYOUTS = json.loads((ROOT / "tests/fixtures/fragments.json").read_text())


def through(name, records, kind):
    output = subprocess.run([TRIALS, name], input=records, capture_output=True, check=True).stdout
    return [value for (value,) in struct.iter_unpack(kind, output.removesuffix(b"ok\n"))]


def pack(kind, values):
    return struct.pack(f"{len(values)}{kind}", *values)


def from_bf16(bits):
    return struct.unpack("f", struct.pack("I", bits << 16))[0]


def to_bf16(exact):
    """The bits nearest to a fraction that is not zero. round() takes a tie to the even side."""
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), -126)
    bits = ((exponent + 126) << 7) + round(size / Fraction(2) ** (exponent - 7))
    return min(bits, 0x7F80) | (0x8000 if exact < 0 else 0)


def held(name, matrix):
    return [matrix[place] for lane in LAYOUTS[name] for place in lane]


@pytest.mark.parametrize("name", ["mma_bf16", "mma_f16"])
def test_mma(name):
    draw = random.Random(1)
    a, b, c = ([draw.randint(1, 200) * draw.choice((-1, 1)) for _ in range(count)] for count in (256, 128, 128))
    product = [
        c[m + 16 * n] + sum(a[m + 16 * k] * b[n + 8 * k] for k in range(16)) for n in range(8) for m in range(16)
    ]
    factors = held("a", a) + held("b", b)
    halves = pack("e", factors) if name == "mma_f16" else pack("H", [to_bf16(Fraction(value)) for value in factors])
    assert through(name, halves + pack("f", held("c", c)), "f") == held("c", product)


@pytest.mark.parametrize("name", ["load_matrices", "load_matrices_transposed"])
def test_load_matrices(name):
    assert through(name, pack("H", range(256)), "H") == held(name, range(256))


def test_widen_f16():
    every = pack("H", range(1 << 16))
    expected = struct.unpack(f"{1 << 16}e", every)
    assert [value.hex() for value in through("widen_f16", every, "f")] == [value.hex() for value in expected]


def floats_about_ties(exponents, dropped):
    draw = random.Random(2)
    ties = [draw.getrandbits(24 - dropped) << (dropped - 1) | exponent << 23 for exponent in list(exponents) * 20]
    bits = [(tie + step) | draw.getrandbits(1) << 31 for tie in ties for step in (-1, 0, 1) if tie > 1]
    return list(struct.unpack(f"{len(bits)}f", pack("I", bits)))[: len(bits) // 2 * 2]


def test_pack_bf16():
    values = floats_about_ties(range(255), 16)
    expected = [to_bf16(Fraction(value)) for value in values] + [0x7FFF, 0xFF80]
    assert through("pack_bf16", pack("f", [*values, math.nan, -math.inf]), "H") == expected


def test_pack_f16():
    values = floats_about_ties(range(100, 142), 13) + [half * 2.0**-25 for half in range(2049)] + [65519.99]
    expected = pack("e", [*values, math.inf, -math.inf, 0]) + pack("H", [0x7FFF])
    assert pack("H", through("pack_f16", pack("f", [*values, 65520, -1e30, 0, math.nan]), "H")) == expected


def test_fma_bf16():
    draw = random.Random(3)

    def number(low, high):
        return draw.getrandbits(1) << 15 | draw.randint(low, high) << 7 | draw.randint(1, 127)

    # Any sizes; like sizes; subnormal factors and sums; and products that tie, which a tiny addend decides.
    cases = [(number(0, 254), number(0, 254), number(0, 254)) for _ in range(2000)]
    cases += [(number(125, 128), number(125, 128), number(120, 132)) for _ in range(2000)]
    cases += [(number(0, 0), number(120, 254), number(0, 1)) for _ in range(2000)]
    cases += [(0x3FC0, number(127, 127), number(0, 100)) for _ in range(2000)]
    sums = [Fraction(from_bf16(a)) * Fraction(from_bf16(b)) + Fraction(from_bf16(c)) for a, b, c in cases]
    pairs = [
        half for low, high in zip(cases[::2], cases[1::2], strict=True) for i in range(3) for half in (low[i], high[i])
    ]
    assert through("fma_bf16", pack("H", pairs), "H") == [to_bf16(exact) if exact else 0 for exact in sums]
