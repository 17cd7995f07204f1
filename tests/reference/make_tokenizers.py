"""Writes tests/fixtures/tokenizers.json: small tokenizers, and what the `tokenizers` library makes of some texts.

Run it from anywhere, with `tokenizers` installed.
"""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures/tokenizers.json"
LONG_RUN = 131072

CORPUS = [
    "The keeper of the lighthouse wrote the weather in the log, and then he wrote that the lamp was lit.",
    "It's the other keeper's turn; they'll row there in the morning, won't they?",
    "def tide(hour):\n    return 12.42 * hour  # in 2024, 77 or 7777 times\n\n\n\n",
    "Grüße vom Café am Meer. 灯台 灯台 の 光",
    "ZZZZZZZZ        \n\n\n\n < / >",
]

TEXTS = [
    "",
    "The keeper's lamp: THEY'LL see 1234567 ships, won't they?",
    "  two,   three\tand\r\n\n\n    then the end ",
    "Grüße, cafe\u0301! 灯台の光 🌊🌊x \x00\x7f\xad",
    "<s>the<s> then </s><s></s",
    "a <left> b <right> c<left><right>  <left>",
    "log dialog logs log_ élog (log) LAMP Lamp <s><s>>",
]

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
O200K = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)

# Mostly what PCRE2 would read in another way than Oniguruma does.
PATTERNS = r"""
    \s+ \S+ [\S\n]+ \w+ [\w]+ \W+ [^\W_]+ \d+ \D+ \p{Han}+ \p{^L}+ \P{Lu}+ [\p{L}&&[^\p{Han}]]+ [^a-z&&[b-y]]+
    [^(\s|[.,!])]+ []a-]+ \d{1,2}+ \d{2}? \d{,2} \d{2,}? \d++ a{x ^. .$ \A. .\z a(?i)b|c (?<=a)b|(?<!\d)\d a*
    \u706f|\x41|\x{53f0}|\v|\. (a|b)+ (?i:[^a]) (?i:\p{Lu}) (?i:[a-c&&[^B]]) (?i:a(?-i:b)|ⓐ) (?i:[^\W_\d]) [a&&b]?.
""".split()
PATTERN_TEXT = "aB aC ab_a{x ]-, 12345 ²Ⅷ٣ e\u0301ⓐ\u200d\u180e\u3000\x0b灯台、の!\n\nA.\n"

NORMALIZER_TEXT = (
    " \u3000İΣ ﬁ² e\u0301 é\u0323 q\u0307\u0323 a\u0305\u0301 \u212b 한\u1100\u1161\u11a8 가\u11a7 \u0958\n"
)


def stage(kind: str, **fields: object) -> Json:
    return {"type": kind, **fields}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return stage("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def byte_level(use_regex: bool = True, add_prefix_space: bool = False) -> Json:
    return stage("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def split_bytes(regex: str) -> Json:
    return stage("Sequence", pretokenizers=[split(regex), byte_level(use_regex=False)])


def metaspace(scheme: str, cut: bool) -> Json:
    return stage("Metaspace", replacement="▁", prepend_scheme=scheme, split=cut)


def replace(old: str, new: str) -> Json:
    return stage("Replace", pattern={"String": old}, content=new)


def added(content: str, *flags: str) -> Json:
    names = ("special", "single_word", "lstrip", "rstrip", "normalized")
    return {"id": 0, "content": content, **{name: name in flags for name in names}}


def bos_template(bos_id: int) -> Json:
    bos, end = ({"SpecialToken": {"id": name, "type_id": 0}} for name in ("<s>", "</s>"))
    text = {"Sequence": {"id": "A", "type_id": 0}}
    names = {name: {"id": name, "ids": [bos_id + i], "tokens": [name]} for i, name in enumerate(["<s>", "</s>"])}
    return stage("TemplateProcessing", single=[bos, text, end], pair=[text], special_tokens=names)


MARKERS = [added("<s>", "special"), added("</s>", "special")]


def train(pre_tokenizer: Any, first: list[str], alphabet: list[str], size: int) -> Json:
    """A model whose ids start with `first`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=first, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"type": "BPE", "vocab": model["vocab"], "merges": model["merges"]}


def make_models() -> dict[str, Json]:
    whole_lines = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = pre_tokenizers.Metaspace(split=False)
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    few = train(pieces, ["<unk>", "<s>", "</s>", "<0x09>", "<0x0D>"], [], 100)
    return {
        "bytes": train(whole_lines, [], pre_tokenizers.ByteLevel.alphabet(), 330),
        "fallback": train(pieces, ["<unk>", "<s>", "</s>", *byte_tokens], [], 370),
        "few": few | {"merges": [" ".join(pair) for pair in few["merges"]]},
    }


def make_variants(size_of_bytes: int) -> dict[str, Json]:
    """Each is a tokenizer.json whose "model" has only options, and names the one that they apply to."""
    on_bytes = {"model": {"base": "bytes"}, "added_tokens": MARKERS, "decoder": byte_level()}
    whole_words = {"base": "bytes", "ignore_merges": True}
    to_text = [replace("▁", " "), stage("ByteFallback"), stage("Fuse"), stage("Strip", content=" ", start=1, stop=0)]
    llama2 = {
        "model": {"base": "fallback", "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
        "added_tokens": MARKERS,
        "post_processor": bos_template(1),
        "decoder": stage("Sequence", decoders=to_text),
    }
    marks_spaces = stage("Sequence", normalizers=[stage("Prepend", prepend="▁"), replace(" ", "▁")])
    on_few = {"pre_tokenizer": metaspace("always", True), "decoder": metaspace("always", True)}
    return {
        "gpt2": on_bytes | {"pre_tokenizer": byte_level(), "post_processor": byte_level()},
        "prefix_space": on_bytes | {"pre_tokenizer": byte_level(add_prefix_space=True)},
        "llama3": on_bytes
        | {
            "model": whole_words,
            "pre_tokenizer": split_bytes(LLAMA3),
            "post_processor": stage("Sequence", processors=[byte_level(), bos_template(size_of_bytes)]),
        },
        "qwen2": on_bytes | {"normalizer": stage("NFC"), "pre_tokenizer": split_bytes(QWEN2)},
        "o200k": on_bytes | {"model": whole_words, "pre_tokenizer": split_bytes(O200K)},
        "added": on_bytes
        | {
            "normalizer": stage("Lowercase"),
            "pre_tokenizer": byte_level(),
            "added_tokens": [
                added("<s>", "special"),
                added("<s>>"),
                added("</s>", "special", "normalized"),
                added("<left>", "lstrip"),
                added("<right>", "rstrip", "special"),
                added("log", "single_word"),
                added("LAMP", "normalized"),
                added("灯台"),
            ],
        },
        "llama2": llama2 | {"normalizer": marks_spaces},
        "llama2_normalized": llama2
        | {"normalizer": marks_spaces, "added_tokens": [added("</s>", "special", "normalized")]},
        "mistral": llama2 | {"pre_tokenizer": metaspace("first", False)},
        "stripped": llama2
        | {"normalizer": stage("Strip", strip_left=True, strip_right=True), "pre_tokenizer": metaspace("first", True)},
        "unknown": on_few | {"model": {"base": "few", "unk_token": "<unk>"}},
        "fused": on_few | {"model": {"base": "few", "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}},
        "dropped": {"model": {"base": "few"}, "pre_tokenizer": stage("Whitespace")},
    }


def build(file: Json, model: Json) -> Any:
    return Tokenizer.from_str(json.dumps(file | {"model": model | file.get("model", {})}))


def encode(tokenizer: Any, text: str, literal: bool = False) -> list[int]:
    tokenizer.encode_special_tokens = literal
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def checksum(ids: list[int]) -> int:
    total = len(ids)
    for token in ids:
        total = (total * 1000003 + token) % 2**32
    return total


def expect(file: Json, tokenizer: Any) -> Json:
    ids = [encode(tokenizer, text) for text in TEXTS]
    shuffled = ids[3][::-2] + ids[3][:-6]  # which breaks characters up
    return {
        "file": file,
        "ids": ids,
        "literal_ids": [encode(tokenizer, text, literal=True) for text in TEXTS],
        "decoded": [tokenizer.decode(row, skip_special_tokens=False) for row in ids],
        "shuffled_ids": shuffled,
        "shuffled_decoded": tokenizer.decode(shuffled, skip_special_tokens=False),
        "runs": {text: checksum(encode(tokenizer, text * LONG_RUN)) for text in "Z\n 7"},
    }


def make_pretokenizers(model: Json) -> list[Json]:
    behaviors = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    short = "-a--b c-"
    cases = [(split(regex, "Removed", invert=True), PATTERN_TEXT) for regex in PATTERNS]
    cases += [(split(regex), " ".join(TEXTS[1:4])) for regex in (GPT2, LLAMA3, O200K)]
    cases += [(split("-", behavior, invert), short) for behavior in behaviors for invert in (False, True)]
    cases += [(split("-*", behavior), short) for behavior in behaviors]
    cases += [(stage("Split", pattern={"String": "."}, behavior="Isolated", invert=False), "a.b")]
    cases += [(metaspace(scheme, cut), "a  b▁c") for scheme in ("always", "first", "never") for cut in (False, True)]
    cases += [(stage("Sequence", pretokenizers=[stage("WhitespaceSplit"), metaspace("first", True)]), short)]
    cases += [(stage("Digits", individual_digits=each), PATTERN_TEXT) for each in (False, True)]
    cases += [(stage("Punctuation", behavior="Contiguous"), "a$+b、«c»€")]
    cases += [(stage(kind), PATTERN_TEXT) for kind in ("Punctuation", "Whitespace", "WhitespaceSplit")]

    def words(part: Json, text: str) -> list[str]:
        return [word for word, _ in build({"pre_tokenizer": part}, model).pre_tokenizer.pre_tokenize_str(text)]

    return [{"part": part, "text": text, "words": words(part, text)} for part, text in cases]


def make_normalizers(model: Json) -> list[Json]:
    parts = [stage(kind) for kind in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")]
    parts += [stage("Strip", strip_left=left, strip_right=not left) for left in (False, True)]
    parts += [stage("Replace", pattern={"Regex": r"\s+"}, content="_"), replace(" ", ""), stage("Prepend", prepend="▁")]
    parts += [stage("Sequence", normalizers=[stage("NFKD"), stage("Sequence", normalizers=parts[4:6]), stage("NFC")])]

    def normalize(part: Json) -> str:
        return str(build({"normalizer": part}, model).normalizer.normalize_str(NORMALIZER_TEXT))

    return [{"part": part, "text": NORMALIZER_TEXT, "normalized": normalize(part)} for part in parts]


def make_first_pieces(model: Json) -> list[Json]:
    """Metaspace's `first` marks each piece that starts with something that the text's first character became."""
    each, insert = split("."), stage("Replace", pattern={"Regex": "^"}, content="c")
    cases: list[tuple[Json | None, list[Json], str]] = [
        (stage("NFKC"), [each], "ﬁx"),
        (stage("NFKD"), [stage("WhitespaceSplit")], "´a b"),
        (stage("NFD"), [each], "é\u0323a"),
        (stage("NFD"), [each], "\u0301\u0323a"),
        (stage("NFC"), [each], "é\u0323a"),
        (stage("NFC"), [each], "\u0344\u0323a"),
        (stage("NFD"), [each], "한a"),
        (stage("Lowercase"), [each], "İa"),
        (stage("Prepend", prepend="ab"), [each], "cd"),
        (replace("a", "bc"), [each], "aa"),
        (replace("ab", "c"), [each], "abd"),
        (
            stage("Sequence", normalizers=[replace("a", ""), insert]),
            [],
            "ab",
        ),
        (None, [byte_level(use_regex=False), each], "灯a"),
        (None, [byte_level(add_prefix_space=True), each], "ab"),
        (None, [metaspace("always", False), each], "ab"),
        (None, [split("a", "Removed")], "ab"),
    ]

    def case(normalizer: Json | None, before: list[Json], text: str) -> Json:
        stages = stage("Sequence", pretokenizers=[*before, metaspace("first", False)])
        file = {"normalizer": normalizer, "pre_tokenizer": stages}
        return {"file": file, "text": text, "ids": encode(build(file, model | {"byte_fallback": True}), text)}

    return [case(*each_case) for each_case in cases]


def layout(value: object, depth: int) -> str:
    """JSON with a line for each member down to `depth`, so that a change shows in a diff as the case that changed."""
    if depth > 0 and isinstance(value, dict):
        return "{\n" + ",\n".join(f'"{key}":{layout(member, depth - 1)}' for key, member in value.items()) + "\n}"
    if depth > 0 and isinstance(value, list):
        return "[\n" + ",\n".join(layout(member, depth - 1) for member in value) + "\n]"
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def main() -> None:
    trained = make_models()
    variants = make_variants(len(trained["bytes"]["vocab"]))
    fixture = {
        "reference": f"tokenizers {tokenizers.__version__}",
        "texts": TEXTS,
        "run_length": LONG_RUN,
        "models": trained,
        "variants": {
            name: expect(file, build(file, trained[file["model"]["base"]])) for name, file in variants.items()
        },
        "pretokenizers": make_pretokenizers(trained["few"]),
        "normalizers": make_normalizers(trained["few"]),
        "first_pieces": make_first_pieces(trained["fallback"]),
    }
    OUTPUT.write_text(layout(fixture, 2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
