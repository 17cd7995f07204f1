"""Random tensors that are cut from small pools as they are written, so that size costs neither time nor memory.

Embeddings have a deviation of 1 and matrices keep the size of their input, except that a block's last matrix has the
gain QUIET. The residual stream then stays mostly the token's own at any depth, which spreads the routing evenly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
QUIET = 0.05
POOL = 2_097_169  # values: a prime, so that no two rows start at the same place, and beyond zstd's window
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
DTYPES: dict[str, Any] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "U8": np.uint8,
    "U32": np.uint32,
    "I64": np.int64,
}
FP8_DEVIATION = 90.0
rng = np.random.default_rng(1)


@dataclass
class Tensor:
    name: str
    dtype: str
    shape: Shape
    pieces: Iterator[memoryview]  # can be read once

    @property
    def size(self) -> int:
        return math.prod(self.shape) * int(np.dtype(DTYPES[self.dtype]).itemsize)


class Pool:
    """An endless ring of values. Each tensor goes on where the last one stopped."""

    def __init__(self, dtype: str, values: NDArray[Any]) -> None:
        self.dtype, self.values, self.at = dtype, values.astype(DTYPES[dtype]), 0

    def tensor(self, name: str, *shape: int) -> Tensor:
        start, self.at = self.at, (self.at + math.prod(shape)) % len(self.values)
        return Tensor(name, self.dtype, shape, self._pieces(start, math.prod(shape)))

    def _pieces(self, start: int, count: int) -> Iterator[memoryview]:
        while count:
            piece = self.values[start : start + count]
            yield piece.view(np.uint8).data
            start, count = 0, count - len(piece)


@cache
def normal(dtype: str, deviation: float) -> Pool:
    return Pool(dtype, rng.normal(0, deviation, POOL))


@cache
def around(dtype: str, value: float) -> Pool:
    return Pool(dtype, rng.uniform(0.8, 1.2, POOL) * value)


@cache
def integers(dtype: str, low: int, high: int) -> Pool:
    return Pool(dtype, rng.integers(low, high, POOL, endpoint=True))


@cache
def fp8() -> Pool:
    """Codes of deviation FP8_DEVIATION. Values beyond the largest code would become NaN."""
    return Pool("F8_E4M3", rng.normal(0, FP8_DEVIATION, POOL).clip(-448, 448))


def exactly(name: str, dtype: str, values: NDArray[Any]) -> Tensor:
    return Pool(dtype, values.ravel()).tensor(name, *values.shape)


def matrix(name: str, dtype: str, *shape: int, gain: float = 1) -> Tensor:
    return normal(dtype, gain / math.sqrt(shape[-1])).tensor(name, *shape)


def norm(name: str, width: int, dtype: str = "BF16") -> Tensor:
    return around(dtype, 1).tensor(name, width)


def bias(name: str, *shape: int, dtype: str = "BF16") -> Tensor:
    return normal(dtype, 0.002).tensor(name, *shape)


def mxfp4_exponent(inputs: int, gain: float) -> int:
    """The power of two by which uniform E2M1 codes make a matrix of about this gain."""
    return round(math.log2(gain / math.sqrt(inputs) / E2M1.std()))


def dense(shapes: dict[str, Shape]) -> Iterator[Tensor]:
    """BF16 matrices, biases and norms, as the shapes and names suggest. No matrix is QUIET, so that all show."""
    for name, shape in shapes.items():
        if len(shape) > 1:
            yield normal("BF16", 1 / math.sqrt(math.prod(shape[1:]))).tensor(name, *shape)
        else:
            yield bias(name, *shape) if name.endswith("bias") else norm(name, shape[0])
