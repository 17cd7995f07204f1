"""Quantizing float matrices at load."""

import math

import miniatures
import pytest
from checks import TIERS
from harness import MODELS
from miniatures import (
    CHECKPOINTS,
    FLOATS,
    assert_scores,
    assert_within,
    copy,
    edit_tensor,
    expected,
    read_tensors,
)

pytestmark = pytest.mark.arithmetic

MODES = ["q8", "q4", "q8-trunk", "q4-trunk"]
BITS = {"q8": 8.5, "q4": 5}  # of a weight, with its share of the scales

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client


def scores(client, name, mode):
    client.call("load", model=CHECKPOINTS / name, quantize=mode)
    return client.call("score", model=CHECKPOINTS / name, prompt=expected(name)["tokens"])["logprobs"]


def ram_bytes(client, name, mode):
    client.call("load", model=CHECKPOINTS / name, quantize=mode)
    [row] = client.call("ps")
    assert row["quantize"] == mode
    return row["ram_bytes"]


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(  # the sanitizers run every third
    "name", [pytest.param(name, marks=[pytest.mark.heavy] * (at % 3 > 0)) for at, name in enumerate(FLOATS)]
)
def test_each_mode_stays_about_as_close_as_plain_rounding(client, name, tier):
    wanted = expected(name)
    results = {mode: scores(client, name, mode) for mode in MODES}
    for mode, got in results.items():
        assert_within(wanted["drift"][mode[:2]], got, wanted["logprobs"])
    names = read_tensors(CHECKPOINTS / name / "model.safetensors")
    dense = not any(".experts." in each or ".block_sparse_moe." in each for each in names)  # so all of it is trunk
    assert len({tuple(got) for got in results.values()}) == (len(BITS) if dense else len(MODES))


@pytest.mark.parametrize("mode", BITS)
def test_memory_shrinks_by_what_the_mode_rounds(client, mode):
    tensors = read_tensors(CHECKPOINTS / "qwen3_moe/model.safetensors")
    sizes = {name: math.prod(each["shape"]) for name, each in tensors.items() if len(each["shape"]) > 1}
    experts = sum(size for name, size in sizes.items() if ".experts." in name)
    saving = (16 - BITS[mode]) / 8

    stored, trunk, whole = (ram_bytes(client, "qwen3_moe", each) for each in ("none", f"{mode}-trunk", mode))
    assert trunk - whole == pytest.approx(saving * experts, rel=0.05)
    assert stored - trunk == pytest.approx(saving * (sum(sizes.values()) - experts), rel=0.05)


def test_what_is_already_quantized_stays_as_it_is(client):
    client.call("load", model=CHECKPOINTS / "gpt_oss-mlx-5bit", quantize="q4")
    assert_scores(client, "gpt_oss-mlx-5bit", CHECKPOINTS / "gpt_oss-mlx-5bit")
    stored, trunk, whole = (scores(client, "gpt_oss-mxfp4", mode) for mode in ("none", "q4-trunk", "q4"))
    assert stored != trunk == whole


def test_a_model_stays_rounded_until_another_mode_is_named(client):
    name, model = "qwen3_moe", CHECKPOINTS / "qwen3_moe"
    scores(client, name, "q4")
    client.call("complete", model=model, prompt=expected(name)["tokens"][:100], max_tokens=0)
    assert client.call("load", model=model)["quantize"] == "q4"
    client.call("load", model=model, quantize="none")
    assert_scores(client, name, model)


def test_an_unknown_mode_is_refused_with_the_known_ones(client):
    text = client.refused("invalid_request", "load", model=CHECKPOINTS / "qwen3_moe", quantize="q3")
    assert all(mode in text for mode in MODES)


def test_a_nan_is_not_rounded_to_a_number(client, folder):
    model, tensor = copy("qwen3_moe", folder / "model"), "model.layers.1.mlp.experts.down_proj"
    file = edit_tensor(model, tensor, lambda each: each | {"data": each["data"][:-2] + b"\xc0\x7f"})
    text = client.refused("bad_checkpoint", "load", model=model, quantize="q8")
    assert tensor in text and file in text


def test_a_mode_that_changes_nothing_is_not_claimed(client):
    row = client.call("load", model=CHECKPOINTS / "gpt_oss-mlx-5bit", quantize="q4")
    assert row["quantize"] == "none"
    options = {"model": CHECKPOINTS / "gpt_oss-mlx-5bit", "prompt": [1, 2, 3], "max_tokens": 0}
    assert "quantize" not in client.call("complete", **options)
    assert client.call("complete", quantize="q8", **options)["usage"]["cached_tokens"] == 2


def test_a_refused_change_of_mode_leaves_the_loaded_model_and_its_pin(client, start):
    model = MODELS / "llama"
    tight = start("--ram-budget", str(client.call("inspect", model=model)["memory_bytes"] - 1)).connect()
    assert "--quantize" in tight.refused("out_of_memory", "load", model=model)
    tight.call("load", model=model, quantize="q4", pin=True)
    tight.refused("out_of_memory", "load", model=model, quantize="none")
    tight.refused("invalid_request", "complete", model=model, prompt=[10**6], quantize="q8")
    assert [(row["quantize"], row["pinned"], row["state"]) for row in tight.call("ps")] == [("q4", True, "ready")]
    row = tight.call("load", model=model, quantize="q8")
    assert (row["quantize"], row["pinned"], len(tight.call("ps"))) == ("q8", True, 1)
