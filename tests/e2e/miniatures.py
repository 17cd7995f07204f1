"""The checkpoints of tests/reference/make_checkpoints.py: their expected results, and ways to edit a copy."""

import json
import re
import shutil
import statistics
import tempfile
from array import array
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from checks import GREEDY
from harness import ROOT, Daemon

CHECKPOINTS = ROOT / "tests/fixtures/checkpoints"
NAMES = sorted(path.stem for path in CHECKPOINTS.glob("*.json"))
FLOATS = [name for name in NAMES if "-" not in name]
QUANTIZED = [name for name in NAMES if "-" in name]
INDEX = "model.safetensors.index.json"
EXACT = 2e-4


@pytest.fixture(scope="module")
def daemons():
    """daemons(tier) serves all the tests of a module."""
    with ExitStack() as stack:

        @cache
        def daemon_of(tier):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moe-")))
            daemon = Daemon(folder, "--cpu-kernels", tier, "--threads", "3")
            stack.callback(daemon.stop)
            return daemon

        yield daemon_of


@pytest.fixture
def tier():
    """For a test that does not go through them all."""
    return "reference"


@pytest.fixture
def client(daemons, tier):
    connection = daemons(tier).connect()
    connection.call("unload", all=True)
    with connection.socket:
        yield connection


def expected(name):
    return json.loads((CHECKPOINTS / f"{name}.json").read_text())


def assert_exact(got, wanted):
    assert all(abs(a - b) < EXACT for a, b in zip(got, wanted, strict=True))


def assert_within(drift, got, wanted):
    """At most twice as far off as rounding puts transformers. A tipped router moves a few scores far, in both."""
    errors = [abs(a - b) for a, b in zip(got, wanted, strict=True)]
    assert statistics.fmean(errors) < 2 * drift["mean"]
    assert statistics.median(errors) < 2 * drift["median"]


def assert_scores(client, name, model):
    """On the reference tier, `model` gives the results of the checkpoint `name`."""
    wanted = expected(name)
    assert_exact(client.call("score", model=model, prompt=wanted["tokens"][:100])["logprobs"], wanted["logprobs"][:99])


def assert_matches_transformers(client, name, tier):
    """Scores a long text at once, and then decodes past a page and a window, which must give what scoring gives."""
    wanted, model = expected(name), CHECKPOINTS / name
    scores = client.call("score", model=model, prompt=wanted["tokens"])["logprobs"]
    reply = client.call("complete", model=model, prompt=wanted["prompt"], max_tokens=150, logprobs=True, **GREEDY)
    again = client.call("score", model=model, prompt=wanted["prompt"] + reply["tokens"])["logprobs"][-150:]
    if tier == "reference":
        assert_exact(scores, wanted["logprobs"])
        assert_exact(reply["logprobs"], again)
        assert reply["tokens"][: len(wanted["greedy"])] == wanted["greedy"]
    else:
        assert_within(wanted["drift"]["activations"], scores, wanted["logprobs"])
        assert_within(wanted["drift"]["activations"], reply["logprobs"], again)


def copy(name, folder):
    return shutil.copytree(CHECKPOINTS / name, folder)


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def edit_config(model, changes, dropped=()):
    """Sets and drops keys of the decoder's config, which in a multimodal model is text_config."""

    def change(config):
        decoder = config.get("text_config", config)
        decoder.update(changes)
        for key in dropped:
            del decoder[key]

    edit_json(model / "config.json", change)


def read_tensors(path):
    """Each tensor's dtype, shape and data."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = json.loads(data[8:start])
    tensors.pop("__metadata__", None)
    for tensor in tensors.values():
        first, end = tensor.pop("data_offsets")
        tensor["data"] = data[start + first : start + end]
    return tensors


def write_tensors(path, tensors):
    header, end = {}, 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + len(tensor["data"])]
        header[name] = {"dtype": tensor["dtype"], "shape": tensor["shape"], "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(each["data"] for each in tensors.values()))


def edit_tensor(model, name, change):
    """Replaces a tensor by what `change` makes of it, which may be None. Returns the name of its file."""
    [path] = [path for path in model.glob("*.safetensors") if name in read_tensors(path)]
    tensors = read_tensors(path)
    if changed := change(tensors.pop(name)):
        tensors[name] = changed
    elif (model / INDEX).exists():
        edit_json(model / INDEX, lambda index: index["weight_map"].pop(name))
    write_tensors(path, tensors)
    return path.name


def edit_floats(model, pattern, change):
    """Applies `change` to each value of the BF16 tensors whose names match. They become F32, so none is rounded."""
    path = model / "model.safetensors"
    tensors = read_tensors(path)
    chosen = [tensor for name, tensor in tensors.items() if re.search(pattern, name)]
    assert {tensor["dtype"] for tensor in chosen} == {"BF16"}
    for tensor in chosen:
        values = array("f", array("I", (bits << 16 for bits in array("H", tensor["data"]))).tobytes())
        tensor.update(dtype="F32", data=array("f", map(change, values)).tobytes())
    write_tensors(path, tensors)


def reshard(model, count, extra=None):
    """Deals the tensors out to `count` files, so that a module's parts lie in different ones. total_size is stale."""
    tensors = dict(extra or {})
    for path in list(model.glob("*.safetensors")):
        tensors |= read_tensors(path)
        path.unlink()
    places = {name: f"model-{at % count:05}-of-{count:05}.safetensors" for at, name in enumerate(sorted(tensors))}
    for file in set(places.values()):
        write_tensors(model / file, {name: tensors[name] for name in places if places[name] == file})
    index = json.loads((model / INDEX).read_text()) if (model / INDEX).exists() else {}
    metadata = index.get("metadata", {}) | {"total_size": 172_923_364_096}
    (model / INDEX).write_text(json.dumps({"metadata": metadata, "weight_map": places}))


def refusal(client, model, code="bad_checkpoint"):
    """The error with which `model` is refused. Nothing of it stays loaded."""
    text = client.refused(code, "score", model=model, prompt=list(range(40)))
    assert client.call("ps") == []
    return text


# Models with recurrent state or sliding windows, which cannot go back to every earlier token.
FORGETFUL = ["nemotron_h", "nemotron_h_omni-modelopt-fp8", "granitemoehybrid", "gpt_oss", "mimo_v2-mxfp4", "mistral"]
FORGETFUL += ["qwen3_5", "qwen4_moe", "gemma4_text", "lfm2"]
# For slow tests. The sanitizers run one model with recurrent state, and one with sliding windows.
SLOW_FORGETFUL = [
    pytest.param(name, marks=[pytest.mark.heavy] * (name not in ("qwen3_5", "mistral"))) for name in FORGETFUL
]
SPELT = 294  # later ids have no text, and are never drawn
