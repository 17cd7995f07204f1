"""Draws docs/performance.svg from the table of peers in docs/performance.md. Run it from the project's root."""

import argparse
from html import escape
from itertools import takewhile
from pathlib import Path

COLOURS = {"moed": "#0b6fb8", "llama.cpp": "#b9bec4", "ik_llama.cpp": "#6b7280"}
WIDTH, LEFT, UNIT, BAR, GROUP, TOP = 760, 270, 200, 9, 38, 56


def read_table(text: str) -> list[dict[str, str]]:
    lines = text[text.index("| work | file |") :].splitlines()
    head, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in takewhile(bool, lines))
    return [dict(zip(head, row, strict=True)) for row in rows]


def draw_row(row: dict[str, str], y: int) -> list[str]:
    rates = {name: float(row[name]) for name in COLOURS if row[name]}
    best = max(rate for name, rate in rates.items() if name != "moed")
    shapes = [
        f'<text x="{LEFT - 10}" y="{y + 17}" text-anchor="end">{escape(row["work"])}, {escape(row["file"])}</text>'
    ]
    for place, (name, rate) in enumerate(rates.items()):
        size = f'width="{UNIT * rate / best:.0f}" height="{BAR - 1}"'
        shapes.append(f'<rect x="{LEFT}" y="{y + place * BAR}" {size} fill="{COLOURS[name]}"/>')
    return [
        *shapes,
        f'<text x="{LEFT + UNIT * max(rates["moed"] / best, 1) + 6:.0f}" y="{y + BAR}">{row["ratio"]}</text>',
    ]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = read_table(Path("docs/performance.md").read_text())
    height = TOP + GROUP * len(rows)
    shapes = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    shapes.append(f'<text x="{LEFT}" y="18" font-weight="bold">Speed, relative to the faster peer</text>')
    for place, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + 100 * place
        shapes.append(
            f'<rect x="{x}" y="31" width="10" height="10" fill="{colour}"/><text x="{x + 15}" y="40">{name}</text>'
        )
    for place, row in enumerate(rows):
        shapes += draw_row(row, TOP + GROUP * place)
    shapes.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{height - 6}" stroke="black" stroke-dasharray="2 3"/>')
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12"'
    Path("docs/performance.svg").write_text("\n".join([f"<svg {frame}>", *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
