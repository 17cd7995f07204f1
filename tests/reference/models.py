"""Writes tests/fixtures/models/: a tiny random checkpoint of each family, with what transformers computes from it.

Sizes are chosen to be awkward: odd widths, rows that end inside a panel, heads that end inside a vector.
Run it from the project's root, with the packages of requirements.txt.
"""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

OUT = Path("tests/fixtures/models")
MARKERS = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TEXT = "the daemon keeps the model in memory and the client asks the model for the next token of the answer"
VOCABULARY = 301  # the tokenizer has fewer, as real ones do
WITH_TEXT = 294  # the others are never drawn
SCORED, GENERATED = 700, 12  # more than one batch, and more than one line of keys


@dataclass
class Case:
    name: str
    family: str
    dtype: torch.dtype
    config: dict[str, Any]
    shard: str = "1GB"


def shape(hidden: int, inner: int, heads: int, kv_heads: int, layers: int = 2) -> dict[str, Any]:
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": kv_heads}


def rope(kind: str, **values: float) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **values}}


GRANITE = {"num_local_experts": 7, "num_experts_per_tok": 3, "tie_word_embeddings": True}
MULTIPLIERS = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.7}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
SLIDING = {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}
YARN = rope("yarn", factor=16.0, original_max_position_embeddings=256)
CASES = [
    Case(
        "granitemoe",
        "granitemoe",
        torch.bfloat16,
        shape(36, 21, 3, 1) | GRANITE | MULTIPLIERS | {"logits_scaling": 0.5},
    ),
    Case(
        "llama",
        "llama",
        torch.float16,
        shape(36, 51, 4, 2) | LLAMA3 | {"head_dim": 10, "attention_bias": True, "mlp_bias": True},
        shard="40KB",
    ),
    Case("qwen2", "qwen2", torch.float32, shape(24, 35, 2, 2) | SLIDING | YARN),
    Case("qwen3", "qwen3", torch.bfloat16, shape(27, 40, 3, 1) | rope("linear", factor=2.0) | {"head_dim": 40}),
]


def granite4(pattern: str, experts: int, positions: str | None = "nope", **more: Any) -> dict[str, Any]:
    """In the pattern, M is a layer of Mamba-2, and * one of attention."""
    types = ["linear_attention" if letter == "M" else "full_attention" for letter in pattern]
    mamba = {"mamba_expand": 3, "mamba_n_heads": 6, "mamba_n_groups": 2, "mamba_d_state": 5, "mamba_d_conv": 3}
    mlps = {"num_local_experts": experts, "num_experts_per_tok": min(experts, 3), "shared_intermediate_size": 13}
    rest = {"layer_types": types, "position_embedding_type": positions, "rms_norm_eps": 1e-3, "logits_scaling": 0.8}
    rest |= {"tie_word_embeddings": True, "mamba_chunk_size": 32}
    return shape(18, 7, 3, 1, len(types)) | rope("default") | MULTIPLIERS | mamba | mlps | rest | more


def write_tokenizer(folder: Path) -> int:
    """Returns the id that ends a turn."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        [TEXT], trainers.BpeTrainer(vocab_size=290, initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": MARKERS[0], "chat_template": TEMPLATE}) + "\n"
    )
    return int(tokenizer.get_vocab()[MARKERS[0]])


def randomize(model: Any) -> None:
    """Large enough that every weight, gain and bias shows in the result."""
    with torch.no_grad():
        for name, values in model.named_parameters():
            if "norm" in name:
                values.uniform_(0.5, 1.5)
            else:
                values.normal_(0, 0.3 if name.endswith("bias") else 1.3 / values.shape[-1] ** 0.5)


def logprobs(model: Any, tokens: list[int]) -> Any:
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def expect(folder: Path) -> dict[str, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    tokens = random.Random(1).choices(range(VOCABULARY), k=SCORED)
    table = logprobs(model, tokens)
    scores = [round(table[at, token].item(), 5) for at, token in enumerate(tokens[1:])]

    prompt, greedy, drawn, tops = tokens[:60], list[int](), [], []
    for _ in range(GENERATED):
        row = logprobs(model, prompt + greedy)[-1]
        best = row.topk(3)
        greedy.append(int(row[:WITH_TEXT].argmax()))
        drawn.append(round(float(row[greedy[-1]]), 5))
        tops.append([[int(token), round(float(score), 5)] for score, token in zip(*best, strict=True)])

    penalized = model.generate(
        torch.tensor([prompt]),
        do_sample=False,
        repetition_penalty=1.8,
        max_new_tokens=GENERATED,
        eos_token_id=None,
        suppress_tokens=list(range(WITH_TEXT, VOCABULARY)),
    )
    return {
        "oracle": f"transformers {transformers.__version__}, F32",
        "parameters": model.num_parameters(),
        "tokens": tokens,
        "logprobs": scores,
        "prompt": prompt,
        "greedy": greedy,
        "greedy_logprobs": drawn,
        "top_logprobs": tops,
        "repetition_penalty_1.8": penalized[0, len(prompt) :].tolist(),
        "next_logprobs": [round(value, 5) for value in table[len(prompt) - 1].tolist()],
    }


def main() -> None:
    for case in CASES:
        folder = OUT / case.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        common = {"vocab_size": VOCABULARY, "max_position_embeddings": 4096, "bos_token_id": None}
        config = transformers.AutoConfig.for_model(
            case.family, eos_token_id=write_tokenizer(folder), **common, **case.config
        )
        torch.manual_seed(1)
        model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        randomize(model)
        model.to(case.dtype).save_pretrained(folder, max_shard_size=case.shard)
        (OUT / f"{case.name}.json").write_text(json.dumps(expect(folder), separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
