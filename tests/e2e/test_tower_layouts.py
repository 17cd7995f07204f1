"""Comet's tower under each of the names that it is published with, and with layer scales."""

import json
import struct

import miniatures
import pytest
from checks import TIERS
from miniatures import assert_exact, assert_within, edit_json, read_tensors, reshard, write_tensors
from multimodal import CASES, COMET, MIMO, asking, copy, inlined, part

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client
SCALES = json.loads((COMET.parent / "layer_scales.json").read_text())  # of tests/reference/make_layer_scales.py
RADIO_BLOCKS, BLOCKS = "radio_model.model.blocks", "encoder.layer"
TOWER = {
    "radio_model.model.patch_generator.embedder": "embeddings.patch_projection",
    "radio_model.model.patch_generator.video_embedder": "embeddings.video_patch_projection",
    "radio_model.model.patch_generator.pos_embed": "embeddings.position_embedding",
    "radio_model.model.patch_generator.cls_token.token": "embeddings.cls_register_token",
    RADIO_BLOCKS: BLOCKS,
}
# What each part of a name becomes. A list cuts the tensor into so many.
LAYOUTS = {
    "radio": {BLOCKS: RADIO_BLOCKS},
    "timm": {BLOCKS: RADIO_BLOCKS, "layer_scale": "ls", "lambda1": "gamma"},
    "modelopt": TOWER
    | {
        "attn.qkv": [f"attention.attention.{name}" for name in ("query", "key", "value")],
        "attn.proj": "attention.output.dense",
        "mlp1.0": "vision_projector.mlp1.norm",
        "mlp1.1": "vision_projector.mlp1.linear1",
        "mlp1.3": "vision_projector.mlp1.linear2",
    },
    "transformers": TOWER
    | {
        "attn.qkv": [f"attention.{name}_proj" for name in "qkv"],
        "attn.proj": "attention.o_proj",
        "mlp1.0": "multi_modal_projector.layer_norm",
        "mlp1.1": "multi_modal_projector.linear_1",
        "mlp1.3": "multi_modal_projector.linear_2",
        "vision_projector.vision_final": "vision_final",
    },
}


def renamed(tensors, old, new):
    for name, tensor in tensors.items():
        if old not in name or isinstance(new, str):
            yield name.replace(old, str(new)), tensor
            continue
        size, shape = len(tensor["data"]) // len(new), [tensor["shape"][0] // len(new), *tensor["shape"][1:]]
        for at, each in enumerate(new):
            yield name.replace(old, each), tensor | {"shape": shape, "data": tensor["data"][at * size :][:size]}


def exported(folder, layout, vectors):
    """A copy of Comet with these layer scales, and its tensors renamed."""
    model, tensors = copy(COMET, folder), {}
    for path in list(model.glob("*.safetensors")):
        tensors |= read_tensors(path)
        path.unlink()
    for name, values in vectors.items():
        tensors[name] = {"dtype": "F32", "shape": [len(values)], "data": struct.pack(f"<{len(values)}f", *values)}
    for old, new in layout.items():
        tensors = dict(renamed(tensors, old, new))
    write_tensors(model / "all.safetensors", tensors)
    reshard(model, 2)
    return model


def assert_case(client, model, case, exact=True):
    result = client.call("score", model=model, messages=inlined(COMET, case["messages"]))
    assert result["tokens"] == case["tokens"]
    if exact:
        assert_exact(result["logprobs"], case["logprobs"])
    else:
        assert_within(case["drift"], result["logprobs"][case["first"] :], case["logprobs"][case["first"] :])


@pytest.mark.parametrize("layout", ["modelopt", "transformers"])
def test_an_export_with_scales_of_one_sees_as_the_original_does_in_the_same_memory(client, folder, layout):
    def weight_bytes():
        [row] = client.call("ps")
        client.call("unload", all=True)
        return row["ram_bytes"] - row["context_bytes"]

    model = exported(folder, LAYOUTS[layout], {name: [1] * len(each) for name, each in SCALES["vectors"].items()})
    sizes = []
    for each in model, COMET:
        for name in "comet: image", "comet: video":
            assert_case(client, each, CASES[name][1])
        sizes.append(weight_bytes())
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layer_scales_are_applied_under_each_name(client, folder, layout):
    assert_case(client, exported(folder, LAYOUTS[layout], SCALES["vectors"]), SCALES["with_vectors"])


@pytest.mark.parametrize("tier", [tier for tier in TIERS if tier != "reference"])
def test_layer_scales_are_applied_by_the_tuned_kernels(client, folder):
    assert_case(client, exported(folder, LAYOUTS["modelopt"], SCALES["vectors"]), SCALES["with_vectors"], exact=False)


def test_layer_scales_are_applied_on_a_gpu(card, folder):
    model = exported(folder, LAYOUTS["modelopt"], SCALES["vectors"])
    assert_case(card.start().connect(), model, SCALES["with_vectors"], exact=False)


def test_the_config_gives_the_layer_scales_that_the_weights_lack(client, folder):
    model = copy(COMET, folder)
    edit_json(model / "config.json", lambda config: config["vision_config"].update(layerscale_value=SCALES["constant"]))
    assert_case(client, model, SCALES["with_constant"])


@pytest.mark.parametrize(
    ("changes", "code", "reason"),
    [
        ({BLOCKS: "trunk.stages"}, "unsupported", "the tower has tensors such as vision_model."),
        ({"2.attention.attention.key": "2.lost"}, "bad_checkpoint", "encoder.layer.2.attention.attention.key.weight"),
        ({"mlp1.linear2": "mlp1.lost"}, "bad_checkpoint", "vision_projector.mlp1.linear2.weight"),
    ],
)
def test_a_tower_that_cannot_be_read_says_why_in_its_own_names(client, folder, changes, code, reason):
    model = exported(folder, LAYOUTS["modelopt"] | changes, {})
    assert reason in client.refused(code, "render", model=model, messages=asking(part(COMET, "wide.png")))


@pytest.mark.parametrize(
    ("original", "section", "file"),
    [(COMET, "vision_config", "wide.png"), (MIMO, "vision_config", "wide.png"), (MIMO, "audio_config", "chords.wav")],
)
def test_a_tower_that_the_config_leaves_out_says_so(client, folder, original, section, file):
    model = copy(original, folder)
    edit_json(model / "config.json", lambda config: config.pop(section))
    messages = asking(part(original, file))
    assert f"config.json has no {section}" in client.refused("bad_checkpoint", "render", model=model, messages=messages)
