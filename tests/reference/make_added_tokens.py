"""Writes tests/fixtures/added_tokens.json: what transformers makes of the files beside a tokenizer.json.

Each case's files go beside the tokenizer.json of tests/fixtures/models/llama. `ids` are those of the text,
`literal_ids` those with no special token recognised, and `prompt_ids` those with whatever goes before a prompt.

Run it from anywhere, with `transformers` installed.
"""

import json
import shutil
import tempfile
from pathlib import Path

import transformers
from make_tokenizers import OUTPUT, Json, layout

TOKENIZER = OUTPUT.parent / "models/llama/tokenizer.json"
CONFIG, MAP, LEGACY = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
TEXT = "the <think> a </think>b <a> <b> <c>x <d> <e> <f> <|end|> in!"


def token(content: str, **flags: bool) -> Json:
    return {"content": content, **flags}


def typed(content: str, **flags: bool) -> Json:
    return {"__type": "AddedToken", **token(content, **flags)}


def make_cases(size: int, end: int) -> dict[str, Json]:
    thinking = {size + 1: token("</think>", special=False), size: token("<think>", special=False)}
    flagged = [token("<a>", lstrip=True), token("<b>", rstrip=True, special=True), token("<c>", single_word=True)]
    names = {"pad_token": "<a>", "eos_token": "<b>", "image_token": "<c>", "bos_token": typed("<d>", lstrip=True)}
    return {
        "listed only in added_tokens_decoder": {CONFIG: {"added_tokens_decoder": thinking}},
        "flags": {CONFIG: {"added_tokens_decoder": dict(enumerate(flagged, size))}},
        "new flags for a known token": {
            CONFIG: {"added_tokens_decoder": {end: token("<|end|>", lstrip=True, rstrip=True, special=True)}}
        },
        "a gap between ids": {CONFIG: {"added_tokens_decoder": {size + 5: token("<a>"), size + 900: token("<b>")}}},
        "a name makes a token special": {CONFIG: {"added_tokens_decoder": thinking, "eos_token": "</think>"}},
        "named tokens": {CONFIG: names | {"audio_token": typed("<e>"), "extra_special_tokens": {"clip": "<f>"}}},
        "a named character of the vocabulary": {CONFIG: {"pad_token": "!", "unk_token": None}},
        "additional_special_tokens": {CONFIG: {"additional_special_tokens": ["<b>", "<a>"], "eos_token": "<c>"}},
        "extra_special_tokens": {CONFIG: {"extra_special_tokens": ["<b>"], "additional_special_tokens": ["<a>"]}},
        "special_tokens_map.json": {
            CONFIG: {"eos_token": "<a>", "pad_token": "<b>"},
            MAP: {"eos_token": token("<c>", lstrip=True), "pad_token": None, "additional_special_tokens": ["<d>"]},
        },
        "the config's list outranks the map's": {
            CONFIG: {"additional_special_tokens": ["<a>"]},
            MAP: {"additional_special_tokens": ["<b>"], "extra_special_tokens": ["<c>"]},
        },
        "added_tokens.json": {
            CONFIG: {"additional_special_tokens": ["<a>", "<c>"]},
            LEGACY: {"<a>": size + 1, "<b>": size, "<|end|>": end},
        },
        "the older files beside added_tokens_decoder": {
            CONFIG: {"added_tokens_decoder": {}},
            MAP: {"eos_token": "<a>"},
            LEGACY: {"<b>": size},
        },
        "add_bos_token": {CONFIG: {"bos_token": "<|end|>", "add_bos_token": True, "add_eos_token": True}},
        "no add_bos_token": {CONFIG: {"bos_token": "<|end|>", "add_bos_token": False}},
    }


def expect(files: Json) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(TOKENIZER, folder)
        for name, content in files.items():
            Path(folder, name).write_text(json.dumps(content))
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    ids = tokenizer.encode(TEXT, add_special_tokens=False)
    return {
        "files": files,
        "ids": ids,
        "decoded": tokenizer.decode(ids),
        "prompt_ids": tokenizer.encode(TEXT),
        "literal_ids": tokenizer.encode(TEXT, add_special_tokens=False, split_special_tokens=True),
    }


def main() -> None:
    file = json.loads(TOKENIZER.read_text())
    ids = file["model"]["vocab"] | {each["content"]: each["id"] for each in file["added_tokens"]}
    cases = {name: expect(files) for name, files in make_cases(len(ids), ids["<|end|>"]).items()}
    fixture = {"reference": f"transformers {transformers.__version__}", "text": TEXT, "cases": cases}
    OUTPUT.with_name("added_tokens.json").write_text(layout(fixture, 2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
