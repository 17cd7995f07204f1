"""The checkpoints of tests/reference/make_multimodal.py, and their cases."""

import base64
import json
import shutil

from harness import ROOT

MULTIMODAL = ROOT / "tests/fixtures/multimodal"
COMET, MIMO = MULTIMODAL / "comet/model", MULTIMODAL / "mimo/model"
CASES = {
    f"{model.parent.name}: {case['name']}": (model, case)
    for model in (COMET, MIMO)
    for case in json.loads((model.parent / "expected.json").read_text())
}


def data_url(data):
    return "data:application/octet-stream;base64," + base64.b64encode(data).decode()


def inlined(model, value, key=""):
    """With each "case:FILE" replaced by that file."""
    if isinstance(value, dict):
        return {name: inlined(model, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [inlined(model, item) for item in value]
    if not value.startswith("case:"):
        return value
    url = data_url((model.parent / value.removeprefix("case:")).read_bytes())
    return url.partition(",")[2] if key == "data" else url


def part(model, name):
    kind = {"png": "image_url", "mkv": "video_url", "wav": "input_audio"}[name[-3:]]
    return {"type": kind, kind: {"data": (model.parent / name).read_bytes()}}


def asking(*parts, text="What is this?"):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


def copy(model, folder):
    return shutil.copytree(model, folder / "model")
