"""Every storage format against its own library, and what becomes of a damaged one."""

import json
import math
import struct

import miniatures
import pytest
from checks import GREEDY, TIERS
from miniatures import (
    CHECKPOINTS,
    INDEX,
    QUANTIZED,
    assert_exact,
    assert_matches_transformers,
    assert_scores,
    copy,
    edit_floats,
    edit_json,
    edit_tensor,
    read_tensors,
    refusal,
    reshard,
    write_tensors,
)
from mock_hub import NAME, Hub

pytestmark = pytest.mark.arithmetic

GRANITE, MLX, COMET, MIMO = "granitemoe-bnb-fp4", "gpt_oss-mlx-5bit", "nemotron_h_omni-modelopt-fp8", "mimo_v2-mxfp4"
NESTED, INT8, OPENAI = "qwen3_moe-bnb-nf4-nested", "qwen3_moe-bnb-int8", "gpt_oss-mxfp4"
NVFP4, MLX_NVFP4, RAGGED = "qwen3_moe-modelopt-nvfp4", "nemotron_h-mlx-nvfp4", "qwen3_moe-fp8-ragged"
COMPRESSED = "lfm2_moe-compressed-fp8"
AWQ, GPTQ, GPTQ_SYMMETRIC = "qwen3_moe-awq", "qwen2-gptq-asymmetric", "qwen3_moe-gptq-symmetric"
PACKED, MIXED = "qwen3_moe-compressed-packed", "qwen3_moe-compressed-mixed"
ACT_ORDER, GROUP_ORDER = "qwen3_moe-gptq-act-order", "llama-compressed-act-order"
TARGETS = [GRANITE, MLX, COMET, MIMO]

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("name", QUANTIZED)
def test_a_format_means_what_its_library_says(client, name, tier):
    assert_matches_transformers(client, name, tier)


@pytest.mark.parametrize("name", [*TARGETS, AWQ, GPTQ_SYMMETRIC, PACKED])
def test_a_target_is_pulled_and_runs(start, name):
    with Hub() as hub:
        hub.publish({path.name: path.read_bytes() for path in (CHECKPOINTS / name).iterdir()})
        client = start("--cpu-kernels", "reference", HF_ENDPOINT=hub.url).connect()
        client.call("pull", model=NAME)
    assert_scores(client, name, NAME)
    reply = client.call("chat", model=NAME, messages=[{"role": "user", "content": "hi"}], max_tokens=5, **GREEDY)
    assert len(reply["tokens"]) == 5


@pytest.mark.parametrize("name", QUANTIZED)
def test_scattered_parts_extra_tensors_and_a_stale_total_size_are_normal(client, folder, name):
    model = copy(name, folder / "model")
    extra = {
        "tower.patches.weight": {"dtype": "C64", "shape": [2, 1], "data": bytes(16)},
        "tower.summary": {"dtype": "I64", "shape": [], "data": bytes(8)},
        "model.mtp.layers.0.mlp.up_proj.weight": {"dtype": "F8_E4M3", "shape": [3, 1], "data": bytes(3)},
    }
    reshard(model, 5, extra)
    assert_scores(client, name, model)


@pytest.mark.parametrize(
    "name",
    [GRANITE, INT8, MLX, "qwen3_moe-mlx-mixed", MLX_NVFP4, OPENAI, COMET, NVFP4, AWQ, GPTQ_SYMMETRIC, PACKED, MIXED],
)
def test_the_tensors_decide_the_format_and_not_the_labels(client, folder, name):
    model = copy(name, folder / "model")
    (model / "hf_quant_config.json").unlink(missing_ok=True)
    edit_json(model / "config.json", lambda config: config.update(quantization=None, quantization_config=None))
    assert_scores(client, name, model)


CENTERED_NORMS = r"(?<!linear_attn)[._](layer)?norm(_[a-z]+)?\.weight$"


@pytest.mark.parametrize(
    ("name", "shift"), [("qwen4_exp-mlx-vlm", 1), ("qwen4_moe-mlx-lm", -1), ("qwen3_5_moe-mlx-4bit", -1)]
)
def test_the_values_show_whether_an_mlx_build_has_added_the_1_to_its_norms(client, folder, name, shift):
    model = copy(name, folder / "model")
    edit_floats(model, CENTERED_NORMS, lambda value: value + shift)
    assert_scores(client, name, model)


@pytest.mark.parametrize(("layers", "shift"), [("1", 1), ("[01]", 2), ("[01]", -1), ("1", math.nan)])
def test_an_mlx_build_of_qwen4_with_unclear_norms_is_refused(client, folder, layers, shift):
    model = copy("qwen4_exp-mlx-vlm", folder / "model")
    edit_floats(model, rf"layers\.{layers}\..*hc_norm", lambda value: value + shift)
    assert "attn_hyper_connection.hc_norm" in refusal(client, model)


def test_an_mlx_build_of_qwen4_is_inspected_without_its_norms(start):
    model = CHECKPOINTS / "qwen4_moe-mlx-lm"
    with Hub() as hub:
        hub.publish({path.name: path.read_bytes() for path in model.iterdir()})
        client = start(HF_ENDPOINT=hub.url).connect()
        remote = client.call("inspect", model=NAME, remote=True)
    assert remote["memory_bytes"] == client.call("inspect", model=model)["memory_bytes"]


def missing(tensor):
    return None


def halved(tensor):
    """Half of its first axis."""
    rows, *rest = tensor["shape"]
    return tensor | {"shape": [rows // 2, *rest], "data": tensor["data"][: len(tensor["data"]) // rows * (rows // 2)]}


def widened(tensor):
    """Three times its last axis."""
    *rest, columns = tensor["shape"] or [1]
    return tensor | {"shape": [*rest, 3 * columns], "data": 3 * tensor["data"]}


def typed(dtype):
    return lambda tensor: tensor | {"dtype": dtype}


def ending(data):
    return lambda tensor: tensor | {"data": tensor["data"][: -len(data)] + data}


def holding(data):
    return lambda tensor: tensor | {"shape": [len(data)], "data": data}


def stating(**changes):
    return lambda tensor: holding(json.dumps(json.loads(tensor["data"]) | changes).encode())(tensor)


NAN, INFINITY = ending(struct.pack("<f", math.nan)), ending(struct.pack("<f", math.inf))
QUERY, STATE = "model.layers.0.self_attn.q_proj", ".weight.quant_state.bitsandbytes__fp4"
EXPERTS, MIXER = "model.layers.1.mlp.experts", "language_model.backbone.layers.1.mixer"
QKV, FC1 = "model.layers.0.self_attn.qkv_proj", "backbone.layers.2.mixer.switch_mlp.fc1"
UP, VALUE = "model.layers.0.mlp.experts.1.up_proj", "model.layers.0.self_attn.v_proj"
DAMAGE = {  # the checkpoint, the module that the error must name, which of its tensors is damaged, and how
    "bnb: no scales": (GRANITE, QUERY, ".weight.absmax", missing),
    "bnb: no table": (GRANITE, QUERY, ".weight.quant_map", missing),
    "bnb: no state": (GRANITE, QUERY, STATE, missing),
    "bnb: few codes": (GRANITE, QUERY, ".weight", halved),
    "bnb: few scales": (GRANITE, QUERY, ".weight.absmax", halved),
    "bnb: a short table": (GRANITE, QUERY, ".weight.quant_map", halved),
    "bnb: integer scales": (GRANITE, QUERY, ".weight.absmax", typed("I32")),
    "bnb: a NaN scale": (GRANITE, QUERY, ".weight.absmax", NAN),
    "bnb: a NaN in the table": (GRANITE, QUERY, ".weight.quant_map", NAN),
    "bnb: a state that is not JSON": (GRANITE, QUERY, STATE, holding(b"{\xff")),
    "bnb: blocks of 0": (GRANITE, QUERY, STATE, stating(blocksize=0)),
    "bnb: another shape": (GRANITE, QUERY, STATE, stating(shape=[32, 128])),
    "bnb: an absurd shape": (GRANITE, QUERY, STATE, stating(shape=[2**62, 2**62])),
    "nested: no second scales": (NESTED, QUERY, ".weight.nested_absmax", missing),
    "nested: few second scales": (NESTED, "model.layers.0.mlp.up_proj", ".weight.nested_absmax", halved),
    "nested: a short second table": (NESTED, QUERY, ".weight.nested_quant_map", halved),
    "nested: an infinite second scale": (NESTED, QUERY, ".weight.nested_absmax", INFINITY),
    "int8: no scales": (INT8, QUERY, ".SCB", missing),
    "int8: few scales": (INT8, QUERY, ".SCB", halved),
    "int8: a NaN scale": (INT8, QUERY, ".SCB", NAN),
    "mlx: no codes": (MLX, f"{EXPERTS}.up_proj", ".weight", missing),
    "mlx: no scales": (MLX, f"{EXPERTS}.up_proj", ".scales", missing),
    "mlx: no offsets": (MLX, f"{EXPERTS}.up_proj", ".biases", missing),
    "mlx: 15 bits": (MLX, QUERY, ".weight", widened),
    "mlx: few experts": (MLX, f"{EXPERTS}.down_proj", ".weight", halved),
    "mlx: scales for few experts": (MLX, f"{EXPERTS}.down_proj", ".scales", halved),
    "mlx: scales that do not divide a row": (MLX, QUERY, ".scales", widened),
    "mlx: few offsets": (MLX, "model.embed_tokens", ".biases", halved),
    "mlx: integer scales": (MLX, QUERY, ".scales", typed("I16")),
    "mlx: a NaN scale": (MLX, "lm_head", ".scales", ending(b"\xc0\x7f")),
    "mlx: a NaN offset": (MLX, f"{EXPERTS}.gate_proj", ".biases", ending(b"\xc0\x7f")),
    "mlx: few global scales": (MLX_NVFP4, FC1, ".global_scale", halved),
    "mlx: a NaN global scale": (MLX_NVFP4, FC1, ".global_scale", NAN),
    "openai: no scales": (OPENAI, f"{EXPERTS}.gate_up_proj", "_scales", missing),
    "openai: long blocks": (OPENAI, f"{EXPERTS}.down_proj", "_blocks", widened),
    "openai: many scales": (OPENAI, f"{EXPERTS}.down_proj", "_scales", widened),
    "openai: a NaN scale": (OPENAI, f"{EXPERTS}.down_proj", "_scales", ending(b"\xff")),
    "fp8: no expert": (COMET, f"{MIXER}.experts.3.up_proj", ".weight", missing),
    "fp8: no scale": (COMET, f"{MIXER}.experts.3.up_proj", ".weight_scale", missing),
    "fp8: three scales": (COMET, f"{MIXER}.experts.2.down_proj", ".weight_scale", widened),
    "fp8: few rows": (COMET, f"{MIXER}.shared_experts.up_proj", ".weight", halved),
    "fp8: a NaN scale": (COMET, f"{MIXER}.experts.1.down_proj", ".weight_scale", NAN),
    "nvfp4: no scales": (NVFP4, QUERY, ".weight_scale", missing),
    "nvfp4: no second scale": (NVFP4, QUERY, ".weight_scale_2", missing),
    "nvfp4: few scales": (NVFP4, QUERY, ".weight_scale", halved),
    "nvfp4: a NaN scale": (NVFP4, QUERY, ".weight_scale", ending(b"\x7f")),
    "nvfp4: a NaN second scale": (NVFP4, QUERY, ".weight_scale_2", NAN),
    "blocks: no scales": (RAGGED, QUERY, ".weight_scale_inv", missing),
    "blocks: many scales": (RAGGED, QUERY, ".weight_scale_inv", widened),
    "blocks: a NaN scale": (RAGGED, QUERY, ".weight_scale_inv", NAN),
    "compressed: few blocks": (COMPRESSED, "model.layers.0.feed_forward.w1", ".weight_scale", halved),
    "compressed: few rows": (COMPRESSED, "model.layers.1.self_attn.q_proj", ".weight_scale", halved),
    "compressed: no scales": (PACKED, QUERY, ".weight_scale", missing),
    "compressed: 12 bits": (PACKED, QUERY, ".weight_packed", widened),
    "compressed: many groups": (PACKED, QUERY, ".weight_scale", widened),
    "compressed: integer scales": (PACKED, QUERY, ".weight_scale", typed("I16")),
    "compressed: few zero points": (PACKED, QUERY, ".weight_zero_point", halved),
    "compressed: a scale whose offset overflows": (MIXED, VALUE, ".weight_scale", ending(b"\x7f\x7f")),
    "compressed: few bytes": (MIXED, QUERY, ".weight", halved),
    "compressed: no global scale": (MIXED, UP, ".weight_global_scale", missing),
    "compressed: a global scale of 0": (MIXED, UP, ".weight_global_scale", ending(bytes(4))),
    "compressed: an infinite global scale": (MIXED, UP, ".weight_global_scale", INFINITY),
    "awq: no scales": (AWQ, QUERY, ".scales", missing),
    "awq: no zero points": (AWQ, QUERY, ".qzeros", missing),
    "awq: few columns": (AWQ, QUERY, ".qweight", halved),
    "awq: few zero points": (AWQ, QUERY, ".qzeros", halved),
    "awq: a NaN scale": (AWQ, QUERY, ".scales", ending(b"\x00\x7e")),
    "gptq: many rows": (GPTQ, QUERY, ".qweight", widened),
    "gptq: many scales": (GPTQ, QUERY, ".scales", widened),
    "gptq: a short g_idx": (GPTQ, QUERY, ".g_idx", halved),
    "gptq: a group with too many columns": (ACT_ORDER, QUERY, ".g_idx", lambda each: each | {"data": bytes(4 * 96)}),
    "gptq: a negative group": (ACT_ORDER, QUERY, ".g_idx", ending(b"\xff" * 4)),
    "gptq: a group past the last": (ACT_ORDER, QUERY, ".g_idx", ending(struct.pack("<i", 3))),
    "gptq: a NaN scale": (GPTQ_SYMMETRIC, UP, ".scales", ending(b"\x00\x7e")),
    "gptq: a zero point that is not symmetric": (GPTQ_SYMMETRIC, QUERY, ".qzeros", ending(b"\x57")),
    "mimo: scales for two shards": (MIMO, QKV, ".weight_scale_inv", halved),
    "mimo: two shards": (MIMO, QKV, ".weight", halved),
    "mimo: no scales": (MIMO, f"{EXPERTS}.4.gate_proj", ".weight_scale", missing),
    "mimo: few scales": (MIMO, f"{EXPERTS}.4.gate_proj", ".weight_scale", halved),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tensor_is_named_and_the_daemon_goes_on(client, folder, damage):
    name, module, part, change = DAMAGE[damage]
    model = copy(name, folder / "model")
    file = edit_tensor(model, module + part, change)
    text = refusal(client, model)
    assert module in text
    assert file in text or (change is missing and "config.json" in text)
    assert_scores(client, name, CHECKPOINTS / name)


@pytest.mark.parametrize(
    ("name", "part", "change"),
    [
        (RAGGED, ".weight", typed("F8_E5M2")),
        (MLX, ".weight", typed("I32")),
        (INT8, ".weight_format", ending(b"\2")),
        (GPTQ, ".qweight", typed("U32")),
        (PACKED, ".weight_packed", typed("F32")),
        (PACKED, ".weight_zero_point", typed("F32")),
    ],
)
def test_a_storage_that_is_not_read_is_named(client, folder, name, part, change):
    model = copy(name, folder / "model")
    file = edit_tensor(model, QUERY + part, change)
    text = refusal(client, model, "unsupported")
    assert QUERY in text and file in text


def test_a_missing_shard_is_named(client, folder):
    model, shard = copy(MIMO, folder / "model"), "model_pp0_ep2_shard0.safetensors"
    (model / shard).unlink()
    assert shard in refusal(client, model)


def test_plain_qkv_is_not_taken_for_shards(client, folder):
    """Re-exports keep the names and the weights' shapes. Only the full layer's scales tell: 6 rows and not 8."""
    model = copy(MIMO, folder / "model")
    edit_tensor(model, f"{QKV}.weight_scale_inv", lambda each: each | {"shape": [6, 1], "data": each["data"][:24]})
    assert QKV in refusal(client, model)


@pytest.mark.parametrize("shards", [-4, 3, 2**40])
def test_an_absurd_count_of_qkv_shards_is_refused(client, folder, shards):
    model = copy(MIMO, folder / "model")
    edit_json(model / INDEX, lambda index: index["metadata"].update(tp_size=shards))
    text = refusal(client, model)
    assert "tp_size" in text or QKV in text


@pytest.mark.parametrize("size", [[0, 0], [128, -128], [2**40, 2**40], [64, 64]])
def test_a_block_size_that_does_not_fit_is_refused(client, folder, size):
    model = copy(RAGGED, folder / "model")
    edit_json(model / "config.json", lambda config: config["quantization_config"].update(weight_block_size=size))
    text = refusal(client, model)
    assert "weight_block_size" in text or "weight_scale_inv" in text


def with_tensor(name, folder, part, dtype, shape, data):
    model = copy(name, folder / "model")
    tensors = read_tensors(model / "model.safetensors")
    tensors[QUERY + part] = {"dtype": dtype, "shape": shape, "data": data}
    write_tensors(model / "model.safetensors", tensors)
    return model


@pytest.mark.parametrize("part", [".pre_quant_scale", ".weight_zero_point"])
def test_a_tensor_that_would_change_the_weights_is_not_ignored(client, folder, part):
    model = with_tensor(RAGGED, folder, part, "F32", [1], bytes(4))
    assert QUERY + part in refusal(client, model, "unsupported")


@pytest.mark.parametrize("groups", [32 * [0] + 32 * [1], 64 * [-1]], ids=["in order", "unused"])
def test_a_weight_g_idx_that_moves_no_column_is_accepted(client, folder, groups):
    assert_scores(
        client, PACKED, with_tensor(PACKED, folder, ".weight_g_idx", "I32", [64], struct.pack("<64i", *groups))
    )


def test_act_order_that_the_config_does_not_mention_is_refused(client, folder):
    model = copy(ACT_ORDER, folder / "model")
    edit_json(model / "config.json", lambda config: config["quantization_config"].update(desc_act=False))
    assert "set desc_act to true" in refusal(client, model)


@pytest.mark.parametrize(("name", "part"), [(ACT_ORDER, ".g_idx"), (GROUP_ORDER, ".weight_g_idx")])
def test_act_order_without_its_order_is_refused(client, folder, name, part):
    model = copy(name, folder / "model")
    edit_tensor(model, QUERY + part, missing)
    assert "g_idx is missing" in refusal(client, model)


def test_an_act_order_matrix_is_loaded_in_parts(client, folder):
    """A head of 9 MB is more than one transfer. Each token has `copies` equal rows in it, which share its chance."""
    model, wanted, copies = copy(GROUP_ORDER, folder / "model"), miniatures.expected(GROUP_ORDER), 450
    tensors = read_tensors(model / "model.safetensors")
    for name in ("lm_head.weight_packed", "lm_head.weight_scale", "model.embed_tokens.weight"):
        rows, cols = tensors[name]["shape"]
        tensors[name] |= {"shape": [rows * copies, cols], "data": tensors[name]["data"] * copies}
    write_tensors(model / "model.safetensors", tensors)
    edit_json(model / "config.json", lambda config: config.update(vocab_size=rows * copies))
    scores = client.call("score", model=model, prompt=wanted["tokens"][:4])["logprobs"]
    assert_exact([score + math.log(copies) for score in scores], wanted["logprobs"][:3])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (AWQ, {"version": "GEMM"}),
        (GPTQ, {"desc_act": True}),
        (GPTQ, {"desc_act": True, "static_groups": True}),  # where AutoGPTQ has it
        (GPTQ, {"desc_act": True, "meta": {"static_groups": True}}),  # and GPTQModel
        (GPTQ, {"sym": True, "dynamic": {"+:.*": {"sym": False}}}),
    ],
)
def test_other_settings_for_the_same_tensors_run(client, folder, name, changes):
    model = copy(name, folder / "model")
    edit_json(model / "config.json", lambda config: config["quantization_config"].update(changes))
    assert_scores(client, name, model)


def test_a_symmetric_gptq_matrix_keeps_no_zero_points(client, folder):
    model = copy(GPTQ_SYMMETRIC, folder / "model")
    edit_json(model / "config.json", lambda config: config["quantization_config"].update(sym=False))
    without = client.call("inspect", model=CHECKPOINTS / GPTQ_SYMMETRIC)["memory_bytes"]
    assert without < client.call("inspect", model=model)["memory_bytes"]


def grouped(*groups, kind="float"):
    return {"config_groups": {f"group_{at}": {"weights": {"type": kind} | each} for at, each in enumerate(groups)}}


OTHER_COMPRESSIONS = {
    "format marlin-24": {"format": "marlin-24"},
    "format unset": {"format": None},
    "format lut-b": {"config_groups": {"group_0": {"format": "lut-b"}}},
    "format sparse-24-bitmask": {"sparsity_config": {"format": "sparse-24-bitmask"}},
    "transform_config": {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}},
    "config_groups 7": {"config_groups": 7},
    "type codebook": grouped({}, kind="codebook"),
    "num_bits 6": grouped({"num_bits": 6}),
    "symmetric false": grouped({"symmetric": False}),
    "strategy group": grouped({"strategy": "group"}),
    "group_size 64": grouped({"num_bits": 4, "group_size": 64}),
    "block_structure": grouped(*({"strategy": "block", "block_structure": [rows, 32]} for rows in (16, 32))),
    "num_bits 7": grouped({"num_bits": 7}, kind="int"),
    "strategy block": grouped({"strategy": "block"}, kind="int"),
    "group_size 16": grouped({"group_size": 16}, kind="int"),
    "actorder rows": grouped({"actorder": "rows"}, kind="int"),
}
OTHER_GPTQ = {
    "checkpoint_format marlin": {"checkpoint_format": "marlin"},
    "format gptq_p": {"format": "gptq_p"},
    "is_marlin_format true": {"is_marlin_format": True},
    "pack_dtype int16": {"pack_dtype": "int16"},
    "rotation hadamard": {"rotation": "hadamard"},
    "bits 5": {"bits": 5},
    "group_size 96": {"dynamic": {"+:.*": {"group_size": 96}}},
}
OTHER_AWQ = {
    "version gemv": {"version": "gemv"},
    "version marlin": {"version": "marlin"},
    "format llm-awq": {"format": "llm-awq"},
    "bits 8": {"bits": 8},
    "group_size 0": {"group_size": 0},
}
OTHER_SETTINGS = {
    f"{method} with {cause}": (name, changes)
    for method, name, table in (
        ("compressed-tensors", COMPRESSED, OTHER_COMPRESSIONS),
        ("GPTQ", GPTQ, OTHER_GPTQ),
        ("AWQ", AWQ, OTHER_AWQ),
    )
    for cause, changes in table.items()
}


@pytest.mark.parametrize("cause", OTHER_SETTINGS)
def test_settings_that_do_not_run_are_refused_before_the_download(start, cause):
    name, changes = OTHER_SETTINGS[cause]
    files = {path.name: path.read_bytes() for path in (CHECKPOINTS / name).iterdir()}
    config = json.loads(files["config.json"])
    config["quantization_config"] |= changes
    with Hub() as hub:
        hub.publish(files | {"config.json": json.dumps(config).encode(), "model.safetensors": b"never read"})
        text = start(HF_ENDPOINT=hub.url).connect().refused("unsupported", "pull", model=NAME)
    assert cause in text
