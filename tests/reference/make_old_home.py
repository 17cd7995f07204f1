"""Writes tests/fixtures/homes/format2: a home as release 0.1.0 (commit a99ae13) leaves it, and what that release
answered about it. Run it with the programs of that commit:

    MOE_BUILD=OLD/build python3 tests/reference/make_old_home.py

The models are our own fixtures, pulled from the mock Hub. The home holds no path, so it can be opened anywhere.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

TESTS = Path(__file__).resolve().parents[1]
TARGET = TESTS / "fixtures/homes/format2"
REMOTE = "http://127.0.0.1:1/v1"
TINY, QUANTIZED, PULLED_OVER = "hf.co/Acme/Tiny", "hf.co/Acme/Tiny-GGUF:llama.gguf", "hf.co/Acme/Twin"

STEPS: list[tuple[str, dict[str, Any]]] = [
    ("pull", {"model": TINY}),
    ("pull", {"model": QUANTIZED}),
    ("configure", {"model": TINY, "settings": {"temperature": 0.25, "system": "Grüß dich.", "stop": ["\n\n"]}}),
    ("tag", {"model": TINY, "name": "Coder:fast"}),
    ("configure", {"model": "coder:fast", "settings": {"context_size": 64, "keep_alive": 90}}),
    ("tag", {"model": QUANTIZED, "name": "me/small"}),
    ("configure", {"model": "big", "settings": {"remote": REMOTE, "remote_model": "Acme/Big", "remote_key": "sesame"}}),
    # Three names that have weights and a remote: by choice, by a pull over a remote name, and by a tag over one.
    ("tag", {"model": QUANTIZED, "name": "both"}),
    ("configure", {"model": "both", "settings": {"remote": REMOTE}}),
    ("configure", {"model": PULLED_OVER, "settings": {"remote": REMOTE}}),
    ("pull", {"model": PULLED_OVER}),
    ("configure", {"model": "Tagged-Over", "settings": {"remote": REMOTE, "remote_key": "sesame", "top_k": 3}}),
    ("tag", {"model": QUANTIZED, "name": "tagged-over"}),
]


def describe(client: Any) -> dict[str, Any]:
    models = client.call("list")
    names = [name for model in models for name in model["names"]]
    greedy = {"prompt": "a", "temperature": 0, "max_tokens": 4, "ignore_eos": True}
    return {
        "list": models,
        "inspect": {name: client.call("inspect", model=name) for name in names},
        "settings_by_id": {model["id"]: client.call("inspect", model=model["id"]).get("settings") for model in models},
        "tokens": {name: client.call("complete", model=name, **greedy)["tokens"] for name in (TINY, QUANTIZED)},
    }


def main() -> None:
    sys.path.insert(0, str(TESTS / "e2e"))
    harness, mock_hub = import_module("harness"), import_module("mock_hub")
    with tempfile.TemporaryDirectory() as folder, mock_hub.Hub() as hub:
        for repo in ("Acme/Tiny", "Acme/Twin"):
            hub.publish(mock_hub.model_files("granitemoe"), repo=repo)
        hub.publish({"llama.gguf": (TESTS / "fixtures/gguf/llama.gguf").read_bytes()}, repo="Acme/Tiny-GGUF")
        daemon = harness.Daemon(Path(folder), HF_ENDPOINT=hub.url)
        try:
            client = daemon.connect()
            for method, options in STEPS:
                client.call(method, **options)
            answers = describe(client)
        finally:
            daemon.stop()
        with closing(sqlite3.connect(daemon.home / "registry.db")) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (2,), "MOE_BUILD must be a build of a99ae13"
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(daemon.home / "blobs", TARGET / "blobs")
        shutil.copy(daemon.home / "registry.db", TARGET)
        assert folder.encode() not in (TARGET / "registry.db").read_bytes()
    TARGET.with_suffix(".json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
