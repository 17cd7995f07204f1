"""A config of transformers 5, in the older words of the published checkpoints."""

from .files import Config

LETTERS = {"linear_attention": "M", "full_attention": "*", "moe": "E", "mlp": "-"}
OLDER = {"linear_attention": "mamba", "full_attention": "attention"}


def mimo(config: Config) -> Config:
    ropes, kinds, mlps = (config.pop(key) for key in ("rope_parameters", "layer_types", "mlp_layer_types"))
    config["layernorm_epsilon"] = config.pop("rms_norm_eps")
    return config | {
        "hybrid_layer_pattern": [int(kind == "sliding_attention") for kind in kinds],
        "moe_layer_freq": [int(kind == "sparse") for kind in mlps],
        "rope_theta": ropes["full_attention"]["rope_theta"],
        "swa_rope_theta": ropes["sliding_attention"]["rope_theta"],
        "partial_rotary_factor": ropes["full_attention"]["partial_rotary_factor"],
        "sliding_window_size": config["sliding_window"],
        "swa_num_key_value_heads": 2 * config["num_key_value_heads"],
        **{f"swa_{key}": config[key] for key in ("num_attention_heads", "head_dim", "v_head_dim")},
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
        "n_shared_experts": None,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
    }


def nemotron(config: Config) -> Config:
    pattern = "".join(LETTERS[kind] for kind in config.pop("layers_block_type"))
    del config["mtp_layers_block_type"]
    return config | {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}


def omni(config: Config) -> Config:
    trunk = config.pop("text_config")
    for key in "layers_block_type", "mtp_layers_block_type":
        trunk[key] = [OLDER.get(kind, kind) for kind in trunk[key]]
    config["vit_hidden_size"] = config.pop("vision_hidden_size")
    return config | {"llm_config": trunk}


def rotary(config: Config) -> Config:
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    config.pop("swiglu_alpha", None)  # a constant of gpt-oss's code
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    return config | {"rope_scaling": None if scaling["rope_type"] == "default" else scaling}


def granite4(config: Config) -> Config:
    return rotary(config) | {"layer_types": [OLDER[kind] for kind in config["layer_types"]]}


def published(config: Config) -> Config:
    special = {"mimo_v2_flash": mimo, "nemotron_h": nemotron, "nemotron_h_omni": omni, "granitemoehybrid": granite4}
    return special.get(config["model_type"], rotary)(config)
