"""The families against transformers. test_formats.py has each in more layouts."""

import itertools
import math

import miniatures
import pytest
from checks import GREEDY, TIERS
from miniatures import (
    CHECKPOINTS,
    FLOATS,
    FORGETFUL,
    SPELT,
    assert_exact,
    assert_matches_transformers,
    assert_scores,
    copy,
    edit_json,
    edit_tensor,
    expected,
    refusal,
)

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.arithmetic
def test_a_family_matches_transformers(client, name, tier):
    assert_matches_transformers(client, name, tier)


def ask_next(client, name, length):
    """Sends the request for how likely the fixture's next token is after its first `length`."""
    tokens = expected(name)["tokens"]
    options = {"logit_bias": {str(tokens[length]): 1000}, "logprobs": True, "max_tokens": 1}
    return client.send("complete", model=CHECKPOINTS / name, prompt=tokens[:length], **options)


@pytest.mark.parametrize("name", FORGETFUL)
def test_a_longer_prompt_goes_on_from_the_cache_and_any_other_is_still_right(client, name):
    wanted, longest = expected(name)["logprobs"], 0
    for length in 2, 3, 128, 129, 400, 550, 550, 549, 500, 100, 1:
        reply = client.wait(ask_next(client, name, length))
        assert_exact(reply["logprobs"], [wanted[length - 1]])
        if length > longest:
            assert reply["usage"]["cached_tokens"] == longest
            longest = length


@pytest.mark.parametrize("name", FORGETFUL)
@pytest.mark.parametrize(("length", "read_again"), [(3, 1), (400, 5)])
def test_a_repeated_prompt_is_hardly_read_again(client, name, length, read_again):
    options = {"prompt": expected(name)["tokens"][:length], "logprobs": True, **GREEDY}
    first = client.call("complete", model=CHECKPOINTS / name, max_tokens=300, **options)
    again = client.call("complete", model=CHECKPOINTS / name, max_tokens=3, **options)
    assert again["usage"]["cached_tokens"] >= length - read_again
    assert_exact(again["logprobs"], first["logprobs"][:3])


@pytest.mark.parametrize("name", FORGETFUL)
def test_sequences_in_one_batch_keep_their_own_state(client, name):
    lengths = [length for length in range(5, 560, 37) if expected(name)["tokens"][length] < SPELT]
    requests = [ask_next(client, name, length) for length in lengths]
    wanted = expected(name)["logprobs"]
    assert_exact([client.wait(each)["logprobs"][0] for each in requests], [wanted[length - 1] for length in lengths])


@pytest.mark.parametrize("name", FORGETFUL)
def test_a_follow_up_turn_reuses_the_cache_and_gives_the_same_reply(client, folder, name):
    """The history holds another answer than the model gave, as it does when a template drops the reasoning."""
    fresh, messages, known = copy(name, folder / "fresh"), [], 0
    for turn in range(3):
        messages.append({"role": "user", "content": f"{turn} is the question, and here is more of it. " * 4})
        options = {"messages": messages, "max_tokens": 40, "logprobs": True, **GREEDY}
        reply, alone = (client.call("chat", model=model, **options) for model in (CHECKPOINTS / name, fresh))
        client.call("unload", model=fresh)
        assert alone["usage"]["cached_tokens"] == 0
        assert reply["usage"]["cached_tokens"] >= known - 8  # but for the few tokens that open an answer
        assert reply["tokens"] == alone["tokens"]
        assert_exact(reply["logprobs"], alone["logprobs"])
        known = reply["usage"]["prompt_tokens"]
        messages.append({"role": "assistant", "content": "the answer"})


ABSURD = [
    ("gpt_oss", "num_local_experts", 2**40),
    ("gpt_oss", "num_experts_per_tok", 5),
    ("gpt_oss", "sliding_window", -1),
    ("gpt_oss", "layer_types", ["sliding_attention"]),
    ("gpt_oss", "swiglu_limit", "high"),
    ("qwen3_moe", "num_experts_per_tok", 0),
    ("qwen3_moe", "moe_intermediate_size", -96),
    ("qwen3_moe", "decoder_sparse_step", 0),
    ("nemotron_h", "layers_block_type", []),
    ("nemotron_h", "n_groups", 0),
    ("nemotron_h", "n_groups", 4),
    ("nemotron_h", "conv_kernel", 0),
    ("nemotron_h", "conv_kernel", 3.5),
    ("nemotron_h", "ssm_state_size", 2**40),
    ("nemotron_h", "mamba_num_heads", 2**31),
    ("nemotron_h", "n_group", 2),
    ("nemotron_h", "topk_group", 4),
    ("nemotron_h_omni-modelopt-fp8", "llm_config", 7),
    ("mistral", "sliding_window", -1),
    ("ministral", "layer_types", ["full_attention"]),
    ("granite", "logits_scaling", 0),
    ("granitemoehybrid", "layer_types", ["mamba", "hyena", "mamba"]),
    ("granitemoehybrid", "num_local_experts", -1),
    ("granitemoehybrid", "num_local_experts", 0),
    ("granitemoehybrid", "shared_intermediate_size", 0),
    ("granitemoehybrid", "mamba_expand", 2**31),
    ("granitemoehybrid", "mamba_n_heads", 4),
    ("granitemoehybrid", "mamba_n_groups", 4),
    ("granitemoehybrid", "mamba_d_head", "wide"),
    ("mimo_v2_flash", "v_head_dim", 0),
    ("mimo_v2_flash", "mlp_layer_types", ["dense"]),
    ("mimo_v2-mxfp4", "hybrid_layer_pattern", [0]),
    ("mimo_v2-mxfp4", "moe_layer_freq", [0]),
    ("mimo_v2-mxfp4", "partial_rotary_factor", 7),
    ("mimo_v2-mxfp4", "swa_num_key_value_heads", 0),
    ("mimo_v2-mxfp4", "swa_rope_theta", -1),
]


@pytest.mark.parametrize(("name", "key", "value"), ABSURD, ids=str)
def test_an_absurd_config_value_is_named_and_the_daemon_goes_on(client, folder, name, key, value):
    model = copy(name, folder / "model")
    edit_json(model / "config.json", lambda config: config.update({key: value}))
    text = refusal(client, model)
    assert "config.json" in text and key in text
    assert_scores(client, name, CHECKPOINTS / name)


def test_an_unknown_kind_of_block_is_named(client, folder):
    model = copy("nemotron_h", folder / "model")
    edit_json(model / "config.json", lambda config: config["layers_block_type"].insert(1, "hyena"))
    assert "hyena" in refusal(client, model, "unsupported")


def test_an_unknown_kind_of_position_embedding_is_named(client, folder):
    model = copy("granitemoehybrid", folder / "model")
    edit_json(model / "config.json", lambda config: config.update(position_embedding_type="alibi"))
    assert "alibi" in refusal(client, model, "unsupported")


# A fixture, the keys to take out of its config, and the keys to put in. transformers reads each as the same model.
RESPELT = [
    ("mistral", [], {"attention_bias": True, "mlp_bias": True}),
    ("ministral", [], {"model_type": "mistral"}),
    ("granitemoehybrid", ["position_embedding_type"], {"mamba_d_head": "auto"}),
    ("granitemoehybrid", ["layer_types", "mamba_d_head"], {"layers_block_type": ["mamba", "attention", "mamba"]}),
]


@pytest.mark.parametrize(("name", "dropped", "added"), RESPELT, ids=str)
def test_another_spelling_of_a_config_is_the_same_model(client, folder, name, dropped, added):
    model = copy(name, folder / "model")
    edit_json(model / "config.json", lambda config: [config.pop(key) for key in dropped])
    edit_json(model / "config.json", lambda config: config.update(added))
    assert_scores(client, name, model)


def test_mistral_has_a_window_of_4096_unless_it_is_null(client, folder):
    def scores(label, change):
        model = copy("mistral", folder / label)
        edit_json(model / "config.json", lambda config: config.update(max_position_embeddings=8192))
        edit_json(model / "config.json", change)
        return client.call("score", model=model, prompt=(expected("mistral")["tokens"] * 8)[:4200])["logprobs"]

    absent = scores("absent", lambda config: config.pop("sliding_window"))
    null = scores("null", lambda config: config.update(sliding_window=None))
    assert_exact(absent[:4096], null[:4096])
    assert max(abs(a - b) for a, b in zip(absent, null, strict=True)) > miniatures.EXACT


NEEDED = [
    ("granite", "model.layers.1.mlp.down_proj.bias"),
    ("granitemoehybrid", "model.layers.2.mamba.conv1d.bias"),
    ("granitemoehybrid", "model.layers.1.shared_mlp.input_linear.weight"),
    ("granitemoehybrid.dense", "model.layers.1.shared_mlp.output_linear.weight"),
    ("gpt_oss", "model.layers.1.self_attn.sinks"),
    ("gpt_oss", "model.layers.1.mlp.router.bias"),
    ("gpt_oss", "model.layers.1.mlp.experts.down_proj_bias"),
    ("qwen3_moe", "model.layers.1.mlp.experts.down_proj"),
    ("nemotron_h", "backbone.layers.4.mixer.A_log"),
    ("nemotron_h", "backbone.layers.4.mixer.conv1d.weight"),
    ("nemotron_h", "backbone.layers.4.mixer.conv1d.bias"),
    ("nemotron_h", "backbone.layers.1.mixer.gate.e_score_correction_bias"),
    ("nemotron_h", "backbone.layers.1.mixer.experts.8.down_proj.weight"),
    ("nemotron_h_omni", "language_model.model.layers.2.mixer.fc2_latent_proj.weight"),
    ("mimo_v2-mxfp4", "model.layers.1.self_attn.attention_sink_bias"),
]


@pytest.mark.parametrize(("name", "tensor"), NEEDED)
def test_a_tensor_of_another_shape_or_none_is_named(client, folder, name, tensor):
    model = copy(name, folder / "model")
    file = edit_tensor(model, tensor, lambda each: each | {"shape": [2, *each["shape"]], "data": 2 * each["data"]})
    text = refusal(client, model)
    assert tensor in text and file in text
    edit_tensor(model, tensor, lambda each: None)
    assert tensor.removesuffix(".weight").removesuffix("_bias") in refusal(client, model)


def test_copies_of_a_state_are_given_up_before_a_request_is(client, start, folder):
    """The states are widened, with zeros, to be too large to share a slab."""
    model, states = copy("nemotron_h", folder / "model"), 1024
    heads, size, width = 6, 256, 28
    inner, convolved = heads * size, heads * size + 2 * states
    shapes = {
        "in_proj.weight": [inner + convolved + heads, width],
        "out_proj.weight": [width, inner],
        "norm.weight": [inner],
        "conv1d.weight": [convolved, 1, 3],
        "conv1d.bias": [convolved],
    }
    edit_json(
        model / "config.json", lambda config: config.update(ssm_state_size=states, mamba_head_dim=size, n_groups=1)
    )
    for layer, (part, shape) in itertools.product((0, 4), shapes.items()):
        zeros = {"dtype": "BF16", "shape": shape, "data": bytes(2 * math.prod(shape))}
        edit_tensor(model, f"backbone.layers.{layer}.mixer.{part}", lambda _, zeros=zeros: zeros)

    def run(connection, length):
        connection.call("unload", all=True)
        connection.call("complete", model=model, prompt=[length] * length, max_tokens=2)
        return connection.call("ps")[0]["ram_bytes"]

    bare = run(client, 1)
    assert run(client, 40) > bare
    assert run(start("--cpu-kernels", "reference", "--ram-budget", str(bare)).connect(), 40) <= bare


def test_the_order_of_fused_rows_is_told_by_blocks_or_must_be_stated(client, folder):
    model = copy("mimo_v2-mxfp4", folder / "model")
    edit_json(model / miniatures.INDEX, lambda index: index["metadata"].pop("tp_size"))
    assert_scores(client, "mimo_v2-mxfp4", model)
    client.call("unload", all=True)

    model = copy("mimo_v2_flash", folder / "fused")
    tensors = miniatures.read_tensors(model / "model.safetensors")
    for name in [name for name in tensors if name.endswith("q_proj.weight")]:
        parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        shape = [sum(part["shape"][0] for part in parts), parts[0]["shape"][1]]
        tensors[name.replace("q_proj", "qkv_proj")] = parts[0] | {
            "shape": shape,
            "data": b"".join(part["data"] for part in parts),
        }
    miniatures.write_tensors(model / "model.safetensors", tensors)
    assert "tp_size" in refusal(client, model)
    edit_json(model / "config.json", lambda config: config.update(tp_size=1))
    assert_scores(client, "mimo_v2_flash", model)


def test_gpt_oss_with_a_module_for_each_expert(client, folder):
    """As Unsloth lays it out for bitsandbytes: each matrix as a Linear has it, with gate and up still interleaved."""
    model = copy("gpt_oss", folder / "model")
    tensors = {}
    for name, tensor in miniatures.read_tensors(model / "model.safetensors").items():
        if ".experts." not in name:
            tensors[name.replace("router.", "router.linear.")] = tensor
            continue
        count, *shape = tensor["shape"]
        values = memoryview(tensor["data"]).cast("I" if tensor["dtype"] == "F32" else "H")
        size, rows = len(values) // count, shape[-1]
        for expert in range(count):
            data = b"".join(values[expert * size + row : (expert + 1) * size : rows].tobytes() for row in range(rows))
            part = "bias" if name.endswith("_bias") else "weight"
            tensors[f"{name.removesuffix('_bias')}s.{expert}.{part}"] = tensor | {"shape": shape[::-1], "data": data}
    miniatures.write_tensors(model / "model.safetensors", tensors)
    assert_scores(client, "gpt_oss", model)


def test_a_file_that_ends_in_zeros_is_an_unfinished_download(client, folder):
    model = copy("qwen3_moe", folder / "model")
    edit_tensor(model, "model.norm.weight", lambda each: each | {"data": bytes(len(each["data"]))})
    assert "not downloaded to its end" in refusal(client, model)


def test_a_size_may_be_written_with_a_point(client, folder):
    model = copy("nemotron_h", folder / "model")
    edit_json(model / "config.json", lambda config: config.update(hidden_size=28.0))
    assert_scores(client, "nemotron_h", model)
