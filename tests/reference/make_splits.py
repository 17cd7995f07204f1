"""Writes tests/fixtures/splits.json: where the `tokenizers` library cuts a large mixed text, for each family's pattern.

The text is some megabytes, so the file holds its recipe, which tests/unit/test_splits.c follows too, and a checksum of
the words of each of its pages. Run it with `tokenizers` installed.
"""

import itertools
from collections.abc import Iterator

import tokenizers
from make_tokenizers import CONTRACTION, O200K, OUTPUT, QWEN2, build, byte_level, checksum, layout, split_bytes, stage
from make_unicode_tables import EVERY, without

PAGES, DRAWS_PER_PAGE, POINTS_PER_PAGE = 48, 8000, 4096

TEKKEN = O200K.replace(f"{CONTRACTION}?", "").replace("{1,3}", "")
PARTS = {
    "gpt-oss": split_bytes(O200K),
    "nemotron": split_bytes(TEKKEN),
    "mimo, qwen": split_bytes(QWEN2),
    "granite": byte_level(),
    "granite, with digits apart": stage(
        "Sequence", pretokenizers=[stage("Digits", individual_digits=True), byte_level()]
    ),
}

FRAGMENTS = [
    *"the Keeper LAMP lightHouse XMLHttp snake_case I a Z Grüße STRAẞE İstanbul ǅungla ʻokina cafe\u0301".split(),
    *"' 's 'S 't 're 'RE 've 'm 'll 'Ll 'd 'ſ 'x ’s".split(),
    *"Маяк φάρος منارة מגדלור प्रकाशस्तंभ ประภาคาร 灯台 ひかり ライトー 등대 々".split(),
    *"0 7 42 2024 1234567 3.14 1,000 ٣٤٥٦ ²³ Ⅷ ½ 0x1F".split(),
    *'. , ! ?! ... — / // </ /> :// \\ { } [] (); => # $ € _ ``` " « 。 、 🌊 👩\u200d🔬 🇩🇪 ❤\ufe0f \u0301'.split(),
    *[" "] * 24,
    *["  ", "    ", "\t", "\n", "\n", "\n\n", "\r\n", "\r", " \n ", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\x7f"],
    *["\u180e", "\u2003", "\u200b", "\u2028", "\u202f", "\u3000", "\ufeff", "\xad", "\x00"],
]
# Each character is also put in each of these places.
SETTING = ["a", "B", "", "c ", "1", "!", "\n"]


def assigned_ranges() -> list[int]:
    """The first and the last of each run, but for private use."""
    known = set(map(ord, without(r"[\p{Cn}\p{Co}]+", EVERY)))
    runs = itertools.groupby(range(0x110000), lambda point: point in known)
    return [end for assigned, run in runs if assigned for points in [list(run)] for end in (points[0], points[-1])]


def splitmix64(seed: int) -> Iterator[int]:
    while True:
        seed = z = (seed + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def pages(ranges: list[int]) -> Iterator[str]:
    for page in range(PAGES):
        yield "".join(FRAGMENTS[draw % len(FRAGMENTS)] for draw in itertools.islice(splitmix64(page), DRAWS_PER_PAGE))
    points = [point for first, last in zip(ranges[::2], ranges[1::2], strict=True) for point in range(first, last + 1)]
    for at in range(0, len(points), POINTS_PER_PAGE):
        yield "".join(before + chr(point) for point in points[at : at + POINTS_PER_PAGE] for before in SETTING)


def main() -> None:
    ranges = assigned_ranges()
    texts = list(pages(ranges))

    def checksums(part: dict[str, object]) -> list[int]:
        cut = build({"pre_tokenizer": part}, stage("BPE", vocab={}, merges=[])).pre_tokenizer.pre_tokenize_str
        return [checksum(list("".join(word + " " for word, _ in cut(text)).encode())) for text in texts]

    fixture = {
        "reference": f"tokenizers {tokenizers.__version__}",
        "sizes": {"pages": PAGES, "draws_per_page": DRAWS_PER_PAGE, "points_per_page": POINTS_PER_PAGE},
        "fragments": FRAGMENTS,
        "setting": SETTING,
        "ranges": ranges,
        "families": {name: {"part": part, "checksums": checksums(part)} for name, part in PARTS.items()},
    }
    OUTPUT.with_name("splits.json").write_text(layout(fixture, 1) + "\n", encoding="utf-8")
    print(sum(len(text.encode()) for text in texts), "bytes in", len(texts), "pages")


if __name__ == "__main__":
    main()
