"""The models of the report, as sparse files that have the published shapes and names but no weights."""

import shutil
from collections.abc import Callable
from pathlib import Path

import make_wide_gguf
from make_target import TOKENIZER
from synthetic import comet, gpt_oss, granite, mimo

FOLDERS: dict[str, tuple[Callable[[Path, int, bool], None], int]] = {
    "granite-bnb": (granite.write, granite.LAYERS),
    "gpt-oss-20b": (gpt_oss.write_openai, gpt_oss.LAYERS),
    "gpt-oss-mlx": (gpt_oss.write_mlx, gpt_oss.LAYERS),
    "comet-fp8": (comet.write, len(comet.PATTERN)),
    "mimo": (mimo.write, mimo.LAYERS),
}
GGUFS: dict[str, Callable[[], make_wide_gguf.Layout]] = {
    "qwen3.5-35b": make_wide_gguf.qwen35,
    "qwen4-35b": make_wide_gguf.qwen4,
    "gemma4-26b": make_wide_gguf.gemma4,
}
NAMES = [*FOLDERS, *GGUFS]


def write(name: str, parent: Path) -> Path:
    if name in GGUFS:
        file = parent / f"{name}.gguf"
        make_wide_gguf.write(file, GGUFS[name](), sparse=True)
        return file
    folder = parent / name
    folder.mkdir()
    write_folder, layers = FOLDERS[name]
    write_folder(folder, layers, True)
    shutil.copy(TOKENIZER / "tokenizer.json", folder)
    return folder
