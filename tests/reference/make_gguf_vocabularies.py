"""Writes tests/fixtures/gguf/vocabularies.json: small vocabularies, and the ids that llama.cpp gives a text with each.

The byte-pair one is trained on the text uncut, so its merges cross every place where a pre-tokenizer might cut.
Run it from the project's root, with the packages of requirements.txt.
"""

import argparse
import io
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
from formats.files import write_json
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

OUT = Path("tests/fixtures/gguf/vocabularies.json")
NAMES = """default gpt-2 mpt olmo phi-2 mellum starcoder refact smollm command-r minerva-7b falcon llama3 llama-v3
llama-bpe falcon3 midm-2.0 dbrx smaug-bpe qwen2 deepseek-r1-qwen megrez stablelm2 qwen35 seed-coder gpt-4o tekken
deepseek-coder deepseek-llm lfm2 glm4 llama4 pixtral minicpm5 falcon-h1 glm5 chatglm-bpe kormo f2llmv2 ufakzeka trillion
a.x-4.0 gigachat granite-docling exaone viking kanana2 tekken-num3 nemotron-3.5-embed deepseek-v3 joyai-llm youtu
bailingmoe k2-horizon""".split()
TEXT = (
    "It's 1234567 o'clock, WE'LL say.\n\n  parseHTTPReply(x_1)=`a`+$2;\n// path/to\r\n\tgrüß  \n"
    "中文，字x かなカナ、ㄅㄆ한a 12 x.Ab a\u200cb\n 한글 नमस्ते 🦙 a.\n/b<|im_end|> so<think>aaaaa\nwhole   ababab  "
)
WHOLE_WORDS = {"llama4"}  # its publisher sets ignore_merges, and llama.cpp does not
CASELESS = {"youtu"}  # its pattern cuts before a capital, but llama.cpp takes \p{Lu} and \p{Ll} for any letter
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
Vocabulary = dict[str, Any]  # keys under tokenizer.ggml


def byte_pairs() -> Vocabulary:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=520, initial_alphabet=alphabet, show_progress=False)
    text = TEXT.replace("whole", "")
    tokenizer.train_from_iterator([text[at : at + 3] for at in range(len(text))], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = [*sorted(model["vocab"], key=model["vocab"].get), "whole"]  # no merge leads to the last
    return {
        "model": "gpt2",
        "tokens": [*tokens, "<s>", "<|im_end|>", "<think>", "[PAD]"],
        "token_type": [NORMAL] * len(tokens) + [CONTROL, CONTROL, USER_DEFINED, UNUSED],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": len(tokens),
    }


def sentence_pieces() -> Vocabulary:
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.replace("🦙", "").split("\n")),
        model_writer=trained,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        control_symbols=["<|im_end|>"],
        minloglevel=2,
    )
    return vocabulary_of(sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()))


def vocabulary_of(model: Any) -> Vocabulary:
    ids = range(model.vocab_size())
    kinds = {UNKNOWN: model.is_unknown, CONTROL: model.is_control, BYTE: model.is_byte}
    return {
        "model": "llama",
        "tokens": [model.id_to_piece(token) for token in ids],
        "token_type": [next((kind for kind, test in kinds.items() if test(token)), NORMAL) for token in ids],
        "scores": [model.get_score(token) for token in ids],
    }


def character_pairs() -> Vocabulary:
    """Gemma 4's kind. No merge joins a newline to other text, since llama.cpp cuts there and Gemma's has none."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    lines = [*TEXT.replace("🦙", "").split("\n"), "\n\n"]
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=130, show_progress=False))
    model = json.loads(tokenizer.to_str())["model"]
    markers, pieces = ["<unk>", "<bos>", "<|im_end|>"], sorted(model["vocab"], key=model["vocab"].get)
    return {
        "model": "gemma4",
        "tokens": [*markers, *(f"<0x{byte:02X}>" for byte in range(256)), *pieces],
        "token_type": [CONTROL] * len(markers) + [BYTE] * 256 + [NORMAL] * len(pieces),
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": 1,
        "unknown_token_id": 0,
        "add_space_prefix": False,
    }


def indented_pieces() -> tuple[Vocabulary, dict[str, Any]]:
    """Gemma 3's kind, as the converter writes it, and SentencePiece's own ids for a text."""
    text, own = "a   b\n\n     ab▁▁ ▁a\n", ["▁▁", "▁▁▁", "\n", "\n\n"]
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab ba a b"]),
        model_writer=trained,
        model_type="bpe",
        vocab_size=270,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        user_defined_symbols=own,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    vocabulary: Vocabulary = vocabulary_of(model) | {"add_space_prefix": False}
    for token in map(model.piece_to_id, own):
        vocabulary["tokens"][token] = vocabulary["tokens"][token].replace("▁", " ")
        vocabulary["token_type"][token], vocabulary["scores"][token] = USER_DEFINED, -1000.0
    return vocabulary, {"text": text, "ids": model.encode(text)}


def kimi(vocabulary: Vocabulary) -> dict[str, Any]:
    """By tokenizers, with the pattern of Moonshot's tokenization_kimi.py. Like tiktoken, it looks a word up whole."""
    upper, lower = (rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
    lead, contraction = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    words = [r"[\p{Han}]+", f"{lead}{upper}*{lower}+{contraction}", f"{lead}{upper}+{lower}*{contraction}"]
    pattern = "|".join([*words, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"])
    ids = {token: at for at, token in enumerate(vocabulary["tokens"])}
    tokenizer = Tokenizer(models.BPE(ids, [tuple(pair.split()) for pair in vocabulary["merges"]], ignore_merges=True))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), to_bytes])
    tokenizer.add_tokens(["<|im_end|>", "<think>"])
    text = TEXT + "x中文a A字 字，字"
    return {"base": "gpt2", "changes": [{"pre": "kimi-k2"}], "text": text, "ids": tokenizer.encode(text).ids}


def ids_of(vocabulary: Vocabulary, text: str, program: Path) -> list[int]:
    """With the BOS, if llama.cpp adds one."""
    with tempfile.TemporaryDirectory() as scratch:
        writer = gguf.GGUFWriter(f"{scratch}/vocabulary.gguf", "llama")
        for key, value in vocabulary.items():
            kind = gguf.GGUFValueType.UINT32 if key.endswith("_id") else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        command = [str(program), "-m", f"{scratch}/vocabulary.gguf", "--ids", "--stdin", "--no-escape", "--log-disable"]
        return list(json.loads(subprocess.check_output(command, input=text.encode())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="llama-tokenize, from the llama.cpp of llama-cpp-python 0.3.38")
    program = parser.parse_args().program
    bases = {"gpt2": byte_pairs(), "llama": sentence_pieces(), "gemma4": character_pairs()}
    tied = [-1000.0] * len(bases["llama"]["scores"])  # as the converter has them without a tokenizer.model
    variants: list[tuple[str, Vocabulary]] = [("gpt2", {"pre": name}) for name in NAMES]
    variants += [("gpt2", {}), ("gpt2", {"pre": "llama-bpe", "add_bos_token": False})]
    variants += [("llama", {}), ("llama", {"add_space_prefix": False}), ("llama", {"scores": tied})]
    variants += [("gemma4", {}), ("gemma4", {"add_bos_token": False})]
    results: dict[str, Any] = {}
    for base, changes in variants:
        text = TEXT.replace("whole", "") if changes.get("pre") in WHOLE_WORDS else TEXT
        text = text.replace("parseHTTPReply", "parse") if changes.get("pre") in CASELESS else text
        ids = ids_of(bases[base] | changes, text, program)
        results.setdefault(str(ids), {"base": base, "changes": [], "text": text, "ids": ids})["changes"].append(changes)
    results["kimi-k2"] = kimi(bases["gpt2"])
    bases["gemma3"], indented = indented_pieces()
    write_json(OUT, {"oracle": "llama-tokenize", "bases": bases, "results": list(results.values()), "gemma3": indented})


if __name__ == "__main__":
    main()
