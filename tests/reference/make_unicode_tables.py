"""Writes daemon/text/unicode_tables.c: the Unicode properties that the `tokenizers` library acts on.

The library's stages follow several versions of Unicode, since Oniguruma, Rust's standard library and three crates each
bring their own data. So each property is read from the stage that uses it, by giving that stage every code point. The
`regex` package supplies only the names of scripts to ask about.

Run it from anywhere, with `tokenizers` and `regex` installed, and then run make_unicode.py.
"""

import importlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

OUTPUT = Path(__file__).resolve().parents[2] / "daemon/text/unicode_tables.c"
EVERY = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
CATEGORIES = "Cs Cn Co Lo So Ll Mn Lu Sm No Nd Po Mc Lm Nl Cf Sk Ps Pe Cc Sc Lt Pd Zs Me Pi Pf Pc Zl Zp".split()
HANGUL = range(0xAC00, 0xD7A4)  # syllables, which are composed and decomposed by arithmetic
JAMO_AFTER_FIRST = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]
VALUE_BITS, WIDTH = 11, 120

# These flags are those of daemon/text/unicode_tables.h.
SPACE, ONIGURUMA_WORD, WORD, NUMERIC, PUNCTUATION = (32 << bit for bit in range(5))
CANONICAL, COMPATIBILITY, EXCLUDED, COMBINES_BACK, LOWERS = (64 << bit for bit in range(5))

Values = dict[str, int]
Mapping = dict[str, str]


def without(regex: str, text: str) -> str:
    return str(normalizers.Replace(Regex(regex), "").normalize_str(text))


def matching(members: str, text: str = EVERY) -> str:
    return without(f"[^{members}]+", text)


def pieces(stage: Any, text: str = EVERY) -> list[str]:
    return [piece for piece, _ in stage.pre_tokenize_str(text)]


def joining(stage: Any, sample: str) -> str:
    """The characters that a pre-tokenizer keeps in one piece with `sample`."""
    return "".join(piece for piece in pieces(stage) if pieces(stage, sample + piece[0]) == [sample + piece[0]])


def dropped(stage: Any) -> set[str]:
    return set(EVERY) - set("".join(pieces(stage)))


def changes(stage: Any, characters: Iterable[str]) -> Mapping:
    """What a normalizer makes of each character, or short text, that it does not leave alone."""
    before = [each for each in characters if "\n" not in each]
    after = stage.normalize_str("\n".join(before)).split("\n")
    return {old: new for old, new in zip(before, after, strict=True) if old != new}


def flag(values: Values, characters: Iterable[str], bit: int) -> None:
    for character in characters:
        values[character] = values.get(character, 0) | bit


def classify(names: list[str], text: str) -> Values:
    """For each character, the index of the one property that it has. The first name is not asked about."""
    values: Values = {}
    for index, name in enumerate(names[1:], 1):
        found = matching(rf"\p{{{name}}}", text)
        values |= dict.fromkeys(found, index)
        text = without(rf"\p{{{name}}}+", text) if len(found) > 1000 else text
    assert values.keys() >= set(text), "some characters have none of the properties"
    return values


def read_classes() -> Values:
    values = classify(CATEGORIES, EVERY)
    spaces = matching(r"\s")
    assert set(spaces) == dropped(pre_tokenizers.WhitespaceSplit()) == dropped(pre_tokenizers.Whitespace())
    flag(values, spaces, SPACE)
    flag(values, matching(r"\w"), ONIGURUMA_WORD)
    flag(values, joining(pre_tokenizers.Whitespace(), "a"), WORD)
    flag(values, joining(pre_tokenizers.Digits(), "1"), NUMERIC)
    flag(values, dropped(pre_tokenizers.Punctuation("removed")), PUNCTUATION)
    return values


def is_property(name: str) -> bool:
    try:
        Regex(rf"\p{{{name}}}")
    except Exception:  # the library raises nothing narrower
        return False
    return True


def read_scripts() -> tuple[list[list[str]], Values]:
    """Each script's names, and each character's script. Script 0 is Unknown."""
    aliases = defaultdict(list)
    for name, number in importlib.import_module("regex._regex_core").PROPERTIES["SCRIPT"][1].items():
        if is_property(name):
            aliases[number].append(name.lower())
    scripts = sorted(map(sorted, aliases.values()), key=lambda names: ("unknown" not in names, "han" not in names))
    return scripts, classify([names[0] for names in scripts], matching(r"\P{Unknown}"))


def read_combining_classes(undecomposed: list[str]) -> Values:
    """Numbers from 1 that order the marks as their canonical combining classes do."""
    nfd, lowest, highest = normalizers.NFD(), "\u0334", "\u0345"
    moved = changes(nfd, (highest + each + lowest for each in undecomposed))
    ordered = nfd.normalize_str("".join(text[1] for text in moved))
    steps = (nfd.normalize_str(later + earlier) != later + earlier for earlier, later in itertools.pairwise(ordered))
    return dict(zip(ordered, itertools.accumulate(steps, initial=1), strict=True))


def read_normalization() -> tuple[Values, dict[str, Mapping]]:
    nfc = normalizers.NFC()
    canonical, lowercase = changes(normalizers.NFD(), EVERY), changes(normalizers.Lowercase(), EVERY)
    compatibility = {old: new for old, new in changes(normalizers.NFKD(), EVERY).items() if new != canonical.get(old)}
    values = read_combining_classes([each for each in EVERY if each not in canonical])
    excluded = changes(nfc, canonical)
    flag(values, canonical, CANONICAL)
    canonical = {old: new for old, new in canonical.items() if ord(old) not in HANGUL}
    pairs = {nfc.normalize_str(new[:-1]) + new[-1]: old for old, new in canonical.items() if old not in excluded}
    flag(values, compatibility, COMPATIBILITY)
    flag(values, excluded, EXCLUDED)
    flag(values, [*(pair[1] for pair in pairs), *map(chr, JAMO_AFTER_FIRST)], COMBINES_BACK)
    flag(values, lowercase, LOWERS)
    # normal_form.c takes it that nothing before a composed character can combine with it or change places with it.
    assert not any(values.get(canonical[each][0], 0) & (63 | COMBINES_BACK) for each in pairs.values())
    return values, {"canonical": canonical, "compatibility": compatibility, "compositions": pairs, "lower": lowercase}


def read_case_folding() -> dict[str, Mapping]:
    """The other characters that each one matches under (?i), and the longer texts that some match."""
    cased = matching(r"\p{Cased}\p{Changes_When_Casefolded}\p{Changes_When_Casemapped}")
    assert without(f"(?i:[^{cased}])+", EVERY) == cased
    text = " ".join(cased)
    others = {each: "".join(sorted(set(cased) - set(without(f"(?i:{each})", text)) - {each})) for each in cased}
    longer = {each: each.casefold() for each in cased if len(each.casefold()) > 1}
    assert all(without(f"(?i:{each})", folded) == "" for each, folded in longer.items())
    return {"other_cases": {each: rest for each, rest in others.items() if rest}, "long_folds": longer}


def wrapped(items: Iterable[str], enclose: Callable[[str], str]) -> Iterator[str]:
    line = ""
    for item in items:
        if len(enclose(line + item)) > WIDTH:
            yield enclose(line)
            line = ""
        line += item
    yield enclose(line)


def run_table(name: str, values: Values) -> Iterator[str]:
    runs = itertools.groupby(range(0x110000), lambda point: values.get(chr(point), 0))
    entries = [f"{next(points) << VALUE_BITS | value:#x}," for value, points in runs]
    yield f"\nconst size_t unicode_{name}_count = {len(entries)};\nconst uint32_t unicode_{name}[] = {{"
    yield from wrapped(entries, "    {}".format)
    yield "};"


def escaped(character: str) -> str:
    point = ord(character)
    if point >= 0x80:
        return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"
    return {"\n": "\\n", '"': '\\"', "\\": "\\\\", "?": "\\?"}.get(character, character)


def text_table(name: str, lines: Iterable[str]) -> Iterator[str]:
    yield f"\nconst char unicode_{name}[] ="
    yield "\n".join(wrapped(("".join(map(escaped, line + "\n")) for line in lines), '    "{}"'.format)) + ";"
    yield f"const size_t unicode_{name}_size = sizeof unicode_{name} - 1;"


def main() -> None:
    scripts, script_of = read_scripts()
    normalization, mappings = read_normalization()
    lines = [
        f"/* Written by tests/reference/make_unicode_tables.py from tokenizers {tokenizers.__version__}. */",
        '#include "text/unicode_tables.h"\n\n/* clang-format off */',
        *text_table("category_names", (name.lower() for name in CATEGORIES)),
        *run_table("classes", read_classes()),
        *text_table("script_names", map(" ".join, scripts)),
        *run_table("scripts", script_of),
        *run_table("normalization", normalization),
    ]
    for name, mapping in (mappings | read_case_folding()).items():
        lines += text_table(name, (old + new for old, new in sorted(mapping.items())))
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
