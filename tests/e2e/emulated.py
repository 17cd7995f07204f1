"""What the tests on the emulated GPU share: its daemon, and models that are large beside a daemon's fixed costs."""

import json
import random
import shutil
import struct
from pathlib import Path

import pytest
from harness import BUILD, MODELS

MB = 1 << 20
WIDTH, VOCABULARY, LAYERS, EXPERTS = 256, 300, 3, 16
EXPERT_BYTES = 3 * WIDTH * WIDTH * 2
PROMPT = [7 * at % 290 for at in range(40)]


class Card:
    """The emulator's knobs, for the daemons that this starts."""

    def __init__(self, folder, start):
        self.files = {name: folder / name.lower() for name in ("TAKEN_FILE", "FAULT_FILE", "LOG_FILE")}
        self.start_daemon = start
        self.files["LOG_FILE"].touch()
        self.take(0)

    def variables(self, **knobs):
        knobs = {"MEMORY": 256 * MB} | self.files | knobs
        return {"CUDA_VISIBLE_DEVICES": "0"} | {f"CUDA_EMU_{name}": str(value) for name, value in knobs.items()}

    def start(self, *flags, **knobs):
        return self.start_daemon(*map(str, flags), program=BUILD / "emu/moed", **self.variables(**knobs))

    def take(self, size):
        self.files["TAKEN_FILE"].write_text(str(size))

    def fail_soon(self):
        self.files["FAULT_FILE"].touch()

    def events(self, *kinds):
        return [line for line in self.files["LOG_FILE"].read_text().split() if line in kinds]


@pytest.fixture
def card(folder, start):
    return Card(folder, start)


def devices(client):
    rows = {row["name"]: row for row in client.call("info")["devices"]}
    assert all(row["used_bytes"] <= row["budget_bytes"] for row in rows.values())
    return rows


def row_of(client, model):
    [row] = [row for row in client.call("ps") if row["model"] == str(model)]
    return row


def bytes_read(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/io").read_text().split()[1])


def wide_model(folder, experts=0):
    """Random BF16 of 1/32 to 1/8: a Llama of 12 MB, or a Qwen3-MoE whose experts are 19 MB."""
    inner = WIDTH if experts else 9 * WIDTH
    shapes = {"model.embed_tokens": [VOCABULARY, WIDTH], "lm_head": [VOCABULARY, WIDTH], "model.norm": [WIDTH]}
    block = {f"self_attn.{name}_proj": [WIDTH, WIDTH] for name in "qkvo"}
    block |= {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH]}
    for mlp in [f"mlp.experts.{expert}" for expert in range(experts)] or ["mlp"]:
        block |= {f"{mlp}.gate_proj": [inner, WIDTH], f"{mlp}.up_proj": [inner, WIDTH]}
        block[f"{mlp}.down_proj"] = [WIDTH, inner]
    if experts:
        block |= {"mlp.gate": [experts, WIDTH], "self_attn.q_norm": [64], "self_attn.k_norm": [64]}
    shapes |= {f"model.layers.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in block.items()}

    generator, header, data = random.Random(folder.name), {}, bytearray()
    for name, shape in shapes.items():
        values = bytearray(generator.randbytes(2 * shape[0] * shape[1]) if shape[1:] else b"\x80\x3f" * shape[0])
        if shape[1:]:
            values[1::2] = values[1::2].translate(bytes(byte & 0x80 | 0x3D for byte in range(256)))
        offsets = [len(data), len(data) + len(values)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        data += values
    config = {"model_type": "llama", "hidden_size": WIDTH, "intermediate_size": inner, "num_hidden_layers": LAYERS}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64, "vocab_size": VOCABULARY}
    config |= {"max_position_embeddings": 4096, "eos_token_id": 1}
    if experts:
        config |= {"model_type": "qwen3_moe", "num_experts": experts, "num_experts_per_tok": 4}
        config |= {"moe_intermediate_size": inner, "norm_topk_prob": True}

    folder.mkdir()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(MODELS / "llama/tokenizer.json", folder)
    return folder
