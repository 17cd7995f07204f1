"""The families against transformers. test_formats.py has each in more layouts."""

import itertools
import math

import miniatures
import pytest
from checks import GREEDY, TIERS
from miniatures import (
    CHECKPOINTS,
    FLOATS,
    SLOW_FORGETFUL,
    SPELT,
    assert_exact,
    assert_matches_transformers,
    assert_scores,
    copy,
    edit_config,
    edit_json,
    edit_tensor,
    expected,
    refusal,
)
from mock_hub import NAME, Hub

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


@pytest.mark.parametrize("name", SLOW_FORGETFUL)
def test_a_longer_prompt_goes_on_from_the_cache_and_any_other_is_still_right(client, name):
    wanted, longest = expected(name)["logprobs"], 0
    for length in 2, 3, 128, 129, 400, 550, 550, 549, 500, 100, 1:
        reply = client.wait(ask_next(client, name, length))
        assert_exact(reply["logprobs"], [wanted[length - 1]])
        if length > longest:
            assert reply["usage"]["cached_tokens"] == longest
            longest = length


@pytest.mark.parametrize("name", SLOW_FORGETFUL)
@pytest.mark.parametrize(("length", "read_again"), [(3, 1), (400, 5)])
def test_a_repeated_prompt_is_hardly_read_again(client, name, length, read_again):
    options = {"prompt": expected(name)["tokens"][:length], "logprobs": True, **GREEDY}
    first = client.call("complete", model=CHECKPOINTS / name, max_tokens=300, **options)
    again = client.call("complete", model=CHECKPOINTS / name, max_tokens=3, **options)
    assert again["usage"]["cached_tokens"] >= length - read_again
    assert_exact(again["logprobs"], first["logprobs"][:3])


@pytest.mark.parametrize("name", [*SLOW_FORGETFUL, "glm4_moe_lite", "mistral3"])
def test_sequences_in_one_batch_keep_their_own_state(client, name):
    lengths = [length for length in range(5, 560, 37) if expected(name)["tokens"][length] < SPELT]
    requests = [ask_next(client, name, length) for length in lengths]
    wanted = expected(name)["logprobs"]
    assert_exact([client.wait(each)["logprobs"][0] for each in requests], [wanted[length - 1] for length in lengths])


@pytest.mark.parametrize("name", SLOW_FORGETFUL)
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
    ("gemma3", "sliding_window", 0),
    ("gemma4", "sliding_window", 0),
    ("gemma4", "enable_moe_block", False),
    ("gemma4_text", "hidden_size_per_layer_input", 0),
    ("glm4_moe_lite", "n_shared_experts", 0),
    ("qwen4_moe", "ple_layer_ids", []),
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
    ("qwen3_5", "linear_num_key_heads", 4),
    ("qwen3_5", "linear_key_head_dim", 2**20),
    ("qwen3_5", "linear_conv_kernel_dim", 1),
    ("qwen3_5", "layer_types", ["linear_attention", "sliding_attention", "linear_attention"]),
    ("qwen3_5", "layer_types", ["linear_attention", "indexed_attention", "linear_attention"]),
    ("ministral", "layer_types", ["qwen_sparse_attention", "sliding_attention"]),
    ("qwen3_5", "hidden_act", 7),
    ("qwen3_5", "rope_parameters", "yarn"),
    ("qwen3_next", "full_attention_interval", 0),
    ("qwen3_next", "partial_rotary_factor", 0.25),
    ("qwen3_next", "mlp_only_layers", "1"),
    ("qwen3_next", "shared_expert_intermediate_size", -1),
    ("qwen4_moe", "hc_count", 1),
    ("qwen4_moe", "hc_count", 2**30),
    ("qwen4_moe", "hc_lowrank", 0),
    ("qwen4_moe", "indexer_kv_heads", 2),
    ("qwen4_moe", "indexer_head_dim", 4),
    ("qwen4_moe", "indexer_budget", 2**31),
    ("qwen4_moe", "indexer_compress_ratio", 0),
    ("qwen4_moe", "ple_layer_ids", [0]),
    ("qwen4_moe", "ple_layer_ids", [4]),
    ("qwen4_moe", "ple_layer_ids", 2),
    ("qwen4_moe", "ple_embed_dim", 3),
    ("qwen4_moe", "ngram_size", 1),
    ("qwen4_moe", "ngram_size", 100),
    ("qwen4_moe", "heads_per_ngram", 2**20),
    ("qwen4_moe", "ngram_vocab_size_base", 2**40),
    ("qwen4_moe", "eos_token_id", None),
    ("qwen4_moe", "seed", "random"),
    ("gemma3", "query_pre_attn_scalar", 0),
    ("gemma3", "sliding_window_pattern", 0),
    ("gemma3", "rope_local_base_freq", -1),
    ("gemma3_text", "final_logit_softcapping", -4),
    ("gemma3_text", "rope_parameters", {"rope_type": "linear", "factor": 8}),
    ("gemma4", "top_k_experts", 6),
    ("gemma4", "num_experts", None),
    ("gemma4", "global_head_dim", 7),
    ("gemma4", "num_global_key_value_heads", 3),
    ("gemma4", "num_global_key_value_heads", -1),
    ("gemma4", "use_bidirectional_attention", True),
    ("gemma4_text", "num_kv_shared_layers", 4),
    ("gemma4_text", "num_kv_shared_layers", 6),
    ("gemma4_text", "hidden_size_per_layer_input", 2**30),
    ("gemma4_text", "per_layer_config", [12]),
    ("gemma4_text", "per_layer_config", {"1": 12}),
    ("gemma4_text", "per_layer_config", {"last": {"head_dim": 12}}),
    ("muse_glimmer", "layer_rope_theta", [1]),
    ("muse_glimmer", "qk_scale_factor", 0),
    ("lfm2", "conv_L_cache", 2**20),
    ("lfm2", "full_attn_idxs", ["second"]),
    ("lfm2", "block_ff_dim", 0),
    ("lfm2", "block_multiple_of", 0),
    ("lfm2_moe", "num_dense_layers", -1),
    ("glm4_moe_lite", "kv_lora_rank", 2**20),
    ("glm4_moe_lite", "q_lora_rank", -1),
    ("glm4_moe_lite", "qk_rope_head_dim", 0),
    ("glm4_moe_lite", "n_shared_experts", 2**30),
    ("mistral3", "sliding_window", -1),
]


@pytest.mark.parametrize(("name", "key", "value"), ABSURD, ids=str)
@pytest.mark.arithmetic
def test_an_absurd_config_value_is_named_and_the_daemon_goes_on(client, folder, name, key, value):
    model = copy(name, folder / "model")
    edit_config(model, {key: value})
    text = refusal(client, model)
    assert "config.json" in text and key in text
    assert_scores(client, name, CHECKPOINTS / name)


UNIMPLEMENTED = [
    ("qwen3_5", "attn_output_gate", False),
    ("qwen3_5", "attention_bias", True),
    ("qwen3_5", "output_gate_type", "sigmoid"),
    ("qwen3_5", "hidden_act", "gelu"),
    ("qwen3_5", "per_layer_config", {"1": {"head_dim": 6}}),
    ("qwen4_moe", "output_gate_type", "tanh"),
    ("qwen4_moe", "indexer_compress_ratio", 11),
    ("gemma3", "attn_logit_softcapping", 50),
    ("gemma3", "use_bidirectional_attention", True),
    ("gemma3", "hidden_activation", "gelu"),
    ("gemma4", "use_bidirectional_attention", "all"),
    ("gemma4_text", "per_layer_config", {"01": {"sliding_window": 9}}),
    ("gemma4_text", "vocab_size_per_layer_input", 300),
    ("lfm2", "block_use_swiglu", False),
    ("glm4_moe_lite", "attention_bias", True),
    ("glm4_moe_lite", "scoring_func", "softmax"),
    ("glm4_moe_lite", "topk_method", "greedy"),
    ("glm4_moe_lite", "kv_lora_rank", 20),
    ("glm4_moe_lite", "partial_rotary_factor", 0.5),
    ("mistral3", "model_type", "mistral4"),
    ("mistral3", "is_causal", False),
]


@pytest.mark.parametrize(("name", "key", "value"), UNIMPLEMENTED, ids=str)
@pytest.mark.arithmetic
def test_what_is_not_implemented_is_named_before_any_weights_are_fetched(start, folder, name, key, value):
    model = copy(name, folder / "model")
    edit_config(model, {key: value})
    with Hub() as hub:
        hub.publish({path.name: path.read_bytes() for path in model.iterdir()})
        assert key in start(HF_ENDPOINT=hub.url).connect().refused("unsupported", "pull", model=NAME)
        assert "model.safetensors" not in hub.fetched()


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
    ("qwen3_5", ["layer_types"], {"full_attention_interval": 2, "attn_output_gate": True, "output_gate_type": "swish"}),
    ("qwen3_5", ["tie_word_embeddings"], {}),  # it is still said beside text_config
    ("qwen4_moe", [], {"ple_layer_ids": [2, 1, 2], "seed": 5}),  # the stored constants decide
    ("qwen4_moe", [], {"layer_types": ["linear_attention", "linear_attention", "qwen_sparse_attention"]}),
    ("gemma4", [], {"layer_types": ["sliding_attention", "sliding_attention"]}),  # the last is made full
    ("gemma4_text", ["per_layer_config"], {"global_head_dim": 12, "num_global_key_value_heads": 1}),
    ("lfm2", ["full_attn_idxs"], {"layer_types": ["conv", "full_attention", "conv"]}),
    ("lfm2", ["block_ff_dim"], {"intermediate_size": 24, "block_auto_adjust_ff_dim": False}),
    ("glm4_moe_lite", ["first_k_dense_replace"], {"num_nextn_predict_layers": 1}),
]


@pytest.mark.parametrize(("name", "dropped", "added"), RESPELT, ids=str)
def test_another_spelling_of_a_config_is_the_same_model(client, folder, name, dropped, added):
    model = copy(name, folder / "model")
    edit_config(model, added, dropped)
    assert_scores(client, name, model)


@pytest.mark.heavy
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
    ("qwen3_5", "model.language_model.layers.2.linear_attn.dt_bias"),
    ("qwen3_5", "model.language_model.layers.2.linear_attn.in_proj_z.weight"),
    ("qwen3_5", "model.language_model.layers.1.self_attn.q_proj.weight"),
    ("qwen3_next", "model.layers.2.mlp.shared_expert_gate.weight"),
    ("qwen4_moe", "model.language_model.layers.2.self_attn.indexer.index_qk_proj.weight"),
    ("qwen4_moe", "model.language_model.layers.0.attn_hyper_connection.block_inject_weight.weight"),
    ("qwen4_moe", "model.language_model.layers.1.ple.conv1d.weight"),
    ("qwen4_moe", "model.language_model.hyper_connection_mixer.input_mix_weight_up.weight"),
    ("gemma4", "model.language_model.layers.1.router.per_expert_scale"),
    ("gemma4", "model.language_model.layers.0.self_attn.v_proj.weight"),
    ("gemma4_text", "model.layers.4.layer_scalar"),
    ("gemma4_text", "model.embed_tokens_per_layer.weight"),
    ("gemma4_text", "model.per_layer_model_projection.weight"),
    ("muse_glimmer", "model.language_model.layers.2.self_attn.gate_proj.weight"),
    ("lfm2", "model.layers.2.conv.conv.bias"),
    ("lfm2_moe", "model.layers.2.feed_forward.expert_bias"),
    ("glm4_moe_lite", "model.layers.1.self_attn.kv_b_proj.weight"),
    ("glm4_moe_lite", "model.layers.1.self_attn.kv_a_proj_with_mqa.weight"),
    ("glm4_moe_lite", "model.layers.1.self_attn.q_b_proj.weight"),
    ("mistral3", "language_model.lm_head.weight"),
]


@pytest.mark.parametrize(("name", "tensor"), NEEDED)
@pytest.mark.arithmetic
def test_a_tensor_of_another_shape_or_none_is_named(client, folder, name, tensor):
    model = copy(name, folder / "model")
    file = edit_tensor(model, tensor, lambda each: each | {"shape": [2, *each["shape"]], "data": 2 * each["data"]})
    text = refusal(client, model)
    assert tensor in text and file in text
    edit_tensor(model, tensor, lambda each: None)
    assert tensor.removesuffix(".weight").removesuffix("_bias") in refusal(client, model)


def test_a_head_is_not_taken_for_tied_if_the_wrapper_says_that_it_is_not(client, folder):
    model = copy("mistral3", folder / "model")
    edit_config(model, {}, ["tie_word_embeddings"])
    edit_tensor(model, "language_model.lm_head.weight", lambda _: None)
    assert "lm_head" in refusal(client, model)


def test_glms_draft_layer_and_the_keys_of_gemmas_sharing_layers_are_passed_over(client, folder):
    unused = {"glm4_moe_lite": "model.layers.2.input_layernorm", "gemma4_text": "model.layers.4.self_attn.k_proj"}
    for name, module in unused.items():
        model = copy(name, folder / name)
        miniatures.reshard(model, 2, {f"{module}.weight": {"dtype": "BF16", "shape": [18], "data": bytes(36)}})
        assert_scores(client, name, model)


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
