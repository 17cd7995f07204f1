"""A real checkpoint that says what a test wants: each token of the script predicts the next, whatever came before."""

import json
import math
import shutil
import struct

from harness import MODELS

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {byte: chr(256 + at) for at, byte in enumerate(OTHERS)}


def write_safetensors(path, tensors):
    """`tensors` maps each name to its shape and its F32 values."""
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def scripted_model(folder, pieces, loop=False, template=True, context=4096, special=(), heads=1, head_size=2, spare=()):
    """Writes a model whose reply is `pieces` (distinct str or bytes, a token each) and then its end token, or with
    `loop` the pieces for ever. A prompt must not end in one of them. `template` may be the source of one, and
    `special` lists more special tokens and `spare` more ordinary ones. Returns the folder's path."""
    folder.mkdir()
    tokenizer = json.loads((MODELS / "llama/tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    for marker in sorted(set(special) - set(vocabulary)):
        vocabulary[marker] = len(vocabulary)
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": vocabulary[marker], "content": marker})
    spelt = ["".join(map(SPELLING.get, piece.encode() if isinstance(piece, str) else piece)) for piece in pieces]
    script = [vocabulary.setdefault(piece, len(vocabulary)) for piece in spelt]
    for piece in sorted(spare):
        vocabulary.setdefault("".join(map(SPELLING.get, piece.encode())), len(vocabulary))
    assert len(set(script)) == len(script)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    if template:
        shutil.copy(MODELS / "llama/tokenizer_config.json", folder)
    if isinstance(template, str):
        (folder / "chat_template.jinja").write_text(template)

    # The one layer adds nothing, so the head sees the embedding: one hot at the token's place in the script.
    size, width, end = len(vocabulary), len(script) + 1, vocabulary["<|end|>"]
    places = {token: at + 1 for at, token in enumerate(script)}
    follows = [*script, script[0] if loop else end]
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    layer |= {f"self_attn.{name}_proj": [heads * head_size, width] for name in "qkv"}
    layer |= {"self_attn.o_proj": [width, heads * head_size], "mlp.down_proj": [width, 2]}
    layer |= {f"mlp.{name}_proj": [2, width] for name in ("gate", "up")}
    tensors = {f"model.layers.0.{name}.weight": (shape, [0] * math.prod(shape)) for name, shape in layer.items()}
    embedding = [places.get(token, 0) == at for token in range(size) for at in range(width)]
    head = [50 * (follows[at] == token) for token in range(size) for at in range(width)]
    tensors |= {"model.embed_tokens.weight": ([size, width], embedding), "lm_head.weight": ([size, width], head)}
    write_safetensors(folder / "model.safetensors", tensors | {"model.norm.weight": ([width], [1] * width)})

    config = {"model_type": "llama", "hidden_size": width, "intermediate_size": 2, "num_hidden_layers": 1}
    config |= {"num_attention_heads": heads, "head_dim": head_size, "vocab_size": size}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": context, "eos_token_id": end}))
    return str(folder)
