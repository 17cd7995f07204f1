"""Writes tests/fixtures/unicode.json: what the stages of the `tokenizers` library make of every code point.

The text of each case of `every` is every code point in order, each in the place of the @ of its `setting`, up to the
end of its first `planes`. The file holds a checksum of the result, in which each word ends with a NUL. Names of
properties are tried on `samples`, and patterns that ignore case on `cased`.

Run it from anywhere, with `tokenizers` installed.
"""

import tokenizers
from make_tokenizers import OUTPUT, Json, build, checksum, layout, split, stage
from make_unicode_tables import CATEGORIES, EVERY, matching, read_scripts


def digest(part: Json, key: str, text: str) -> int:
    tokenizer = build({key: part}, stage("BPE", vocab={}, merges=[]))
    if key == "normalizer":
        return checksum(list(tokenizer.normalizer.normalize_str(text).encode()))
    return checksum(list("".join(word + "\0" for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)).encode()))


def over_every(key: str, part: Json, setting: str = "@", planes: int = 17) -> Json:
    before, after = setting.split("@")
    text = "".join(before + each + after for each in EVERY if ord(each) < planes << 16)
    return {key: part, "setting": setting, "planes": planes, "checksum": digest(part, key, text)}


def main() -> None:
    scripts, script_of = read_scripts()
    patterns = [r"\s+", r"\w+", r"[\w]+", r"\d+", r"[\p{L}&&\P{Han}]+"]
    patterns += ["|".join(rf"\p{{{name}}}+" for name in CATEGORIES)]
    parts = [*map(split, patterns), *map(stage, ["Punctuation", "Whitespace", "WhitespaceSplit"])]
    cases = [over_every("pre_tokenizer", part) for part in [*parts, stage("Digits", individual_digits=False)]]
    cases += [over_every("normalizer", stage(kind)) for kind in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")]
    # These put each character among marks of a low, a middling and a high class, and after what it may compose with.
    settings = ["a\u0345@\u0323\u0334", "@\u0301", "\u1100@", "\uac00@"]
    cases += [over_every("normalizer", stage("NFKC"), setting, 2) for setting in settings]
    cases += [over_every("normalizer", stage("Sequence", normalizers=[stage("NFD"), stage("NFC")]), planes=3)]

    # Each property by each of its names, on the first character of every category and script.
    samples = {matching(rf"\p{{{name}}}")[:1] for name in CATEGORIES}
    samples |= set({script: each for each, script in reversed(script_of.items())}.values())
    text = "".join(sorted(samples))
    names = [*CATEGORIES, *"CLMNPSZ", "Any", "Old_Italic", *(name for aliases in scripts for name in aliases)]
    cased = "".join(each for each in matching(r"\p{Changes_When_Casemapped}") if len(each.casefold()) == 1)
    fixture = {
        "reference": f"tokenizers {tokenizers.__version__}",
        "every": cases,
        "samples": text,
        "properties": {name: matching(rf"\p{{{name}}}", text) for name in names},
        "cased": cased,
        # Half of the characters at a time, by each bit of their places, which tells any two apart.
        "halves": [
            digest(split(f"(?i:[{half}])"), "pre_tokenizer", "  ".join(cased))
            for bit in range(len(cased).bit_length())
            for half in ["".join(each for at, each in enumerate(cased) if at >> bit & 1)]
        ],
    }
    OUTPUT.with_name("unicode.json").write_text(layout(fixture, 2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
