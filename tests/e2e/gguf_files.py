"""The GGUF files of tests/reference/make_gguf.py, and a way to read, edit and write one."""

import io
import json
import math
import struct
from dataclasses import dataclass

from harness import ROOT
from miniatures import assert_exact

GGUF = ROOT / "tests/fixtures/gguf"
STRING, LIST, I64 = 8, 9, 11
FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
TYPES = {bool: 7, int: 5, float: 6, str: STRING, bytes: STRING, list: LIST}
F32, BF16 = 0, 30
BYTES_OF_32 = {F32: 128, 4: 17, 39: 17}  # the last two are MXFP4
ALIGNMENT = 32


@dataclass
class Tensor:
    shape: list  # the fastest dimension first
    type: int
    data: bytes


def zeros(*shape):
    return Tensor(list(shape), F32, bytes(4 * math.prod(shape)))


def expected(name):
    return json.loads((GGUF / f"{name}.json").read_text())


def assert_scores(client, name, model):
    wanted = expected(name)
    assert_exact(client.call("score", model=model, prompt=wanted["tokens"])["logprobs"], wanted["logprobs"])


def first_file(name):
    return min([*GGUF.glob(f"{name}.gguf"), *GGUF.glob(f"{name}-0*.gguf")])


def read_value(file, kind):
    if kind == STRING:
        return file.read(read_value(file, 10)).decode()
    if kind == LIST:
        inner = read_value(file, 4)
        return [read_value(file, inner) for _ in range(read_value(file, 10))]
    return struct.unpack("<" + FORMATS[kind], file.read(struct.calcsize(FORMATS[kind])))[0]


def read(path):
    """The metadata, and the tensors, which must be F32, of 16 bits or MXFP4."""
    data = path.read_bytes()
    file = io.BytesIO(data)
    tensor_count, key_count = struct.unpack("<8xQQ", file.read(24))
    keys = {read_value(file, STRING): read_value(file, read_value(file, 4)) for _ in range(key_count)}
    places = {}
    for _ in range(tensor_count):
        name = read_value(file, STRING)
        places[name] = [read_value(file, 10) for _ in range(read_value(file, 4))], *struct.unpack("<IQ", file.read(12))
    data = data[file.tell() + -file.tell() % ALIGNMENT :]
    return keys, {
        name: Tensor(shape, kind, data[offset : offset + math.prod(shape) * BYTES_OF_32.get(kind, 64) // 32])
        for name, (shape, kind, offset) in places.items()
    }


def type_of(value):
    return I64 if isinstance(value, int) and abs(value) >= 1 << 31 else TYPES[type(value)]


def pack(value, kind=None):
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return struct.pack("<Q", len(data)) + data
    if isinstance(value, list):
        kind = max(map(type_of, value))
        return struct.pack("<IQ", kind, len(value)) + b"".join(pack(item, kind) for item in value)
    return struct.pack("<" + FORMATS[kind or type_of(value)], value)


def write(path, keys, tensors, version=3):
    """What is None is left out. Returns the path."""
    keys, tensors = ({name: each for name, each in part.items() if each is not None} for part in (keys, tensors))
    alignment = keys.get("general.alignment", ALIGNMENT)
    header, data = struct.pack("<4sIQQ", b"GGUF", version, len(tensors), len(keys)), b""
    for key, value in keys.items():
        header += pack(key) + struct.pack("<I", type_of(value)) + pack(value)
    for name, tensor in tensors.items():
        rank = len(tensor.shape)
        header += pack(name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type, len(data))
        data += tensor.data + bytes(-len(tensor.data) % alignment)
    path.write_bytes(header + bytes(-len(header) % alignment) + data)
    return path


def edited(name, path, keys=None, tensors=None, **options):
    """A copy of a fixture, with these keys and tensors in place of its own."""
    own_keys, own_tensors = read(first_file(name))
    return write(path, own_keys | (keys or {}), own_tensors | (tensors or {}), **options)
