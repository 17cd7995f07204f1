"""Writes tests/fixtures/blocks/: tiny models whose blocks are not plain, and their logits, for test_blocks.c.

Each is a safetensors file that also holds `tokens` and `logits`. The models are transformers' own, without the parts
that do not bear on how blocks are joined: Gemma's norm of the values, and Qwen's DeltaNet and n-gram layers. Norms that
multiply by 1 + w are stored with the 1 added. `branches` rewires Qwen3.5's modules by hand; no family has its blocks.

Run it from the project's root, with the packages of requirements.txt.
"""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

OUT = Path("tests/fixtures/blocks")
TOKENS, VOCABULARY, WIDTH = 40, 32, 24
LEAST_MARGIN = 0.005  # so that a KV cache in F16 chooses the same experts
ROPE = {"rope_type": "default", "rope_theta": 10000.0}
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "num_experts": 12,
    "moe_intermediate_size": 8,
    "layer_types": ["full_attention"] * 2,
    "tie_word_embeddings": False,
}
QWEN = COMMON | {
    "num_experts_per_tok": 2,
    "shared_expert_intermediate_size": 20,
    "rope_parameters": ROPE | {"partial_rotary_factor": 1.0, "mrope_section": [3, 3, 2]},
}


def gemma4() -> Any:
    config = transformers.Gemma4TextConfig(
        **COMMON,
        global_head_dim=16,
        intermediate_size=20,
        enable_moe_block=True,
        top_k_experts=2,
        hidden_size_per_layer_input=0,
        final_logit_softcapping=3.0,
        rope_parameters={"full_attention": ROPE},
    )
    model: Any = transformers.Gemma4ForCausalLM(config)
    for layer in model.model.layers:
        layer.self_attn.v_norm = torch.nn.Identity()
    model.model.layers[1].mlp.act_fn = model.model.layers[1].experts.act_fn = torch.nn.GELU()
    return model


def qwen3_5() -> Any:
    return transformers.Qwen3_5MoeForCausalLM(transformers.Qwen3_5MoeTextConfig(**QWEN))


def qwen4() -> Any:
    config = transformers.Qwen4MoeTextConfig(**QWEN, hc_count=4, hc_lowrank=6, indexer_head_dim=16)
    return transformers.Qwen4MoeForCausalLM(config)


class Branches(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Attention beside a gated MoE, each with a scale."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = layer.input_layernorm, layer.self_attn
        self.post_attention_layernorm, self.mlp = layer.post_attention_layernorm, layer.mlp
        self.branch_gate = torch.nn.Linear(WIDTH, 1, bias=False)

    def forward(self, x: torch.Tensor, position_embeddings: Any, attention_mask: Any, **_: Any) -> Any:
        attended, _weights = self.self_attn(self.input_layernorm(x), position_embeddings, attention_mask)
        normed = self.post_attention_layernorm(x)
        return x + 0.75 * attended + 1.5 * torch.sigmoid(self.branch_gate(normed)) * self.mlp(normed)


def branches() -> Any:
    model = qwen3_5()
    model.model.layers = torch.nn.ModuleList(Branches(layer) for layer in model.model.layers)
    return model


def write(name: str, model: Any) -> float:
    """Returns the least by which any router's second choice beat its third."""
    margins = []

    def note_margin(_router: Any, _inputs: Any, outputs: Any) -> None:
        best = (outputs[0].log() if name == "gemma4" else outputs[0]).topk(3).values
        margins.append(float((best[:, 1] - best[:, 2]).min()))

    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(note_margin)
    stored = {}
    for key, tensor in model.state_dict().items():
        values = 0.5 + torch.rand(tensor.shape) if tensor.dim() == 1 else torch.randn(tensor.shape)
        values *= WIDTH**0.5 if key.endswith("router.proj.weight") else 1  # Gemma divides its scores by this
        values = (values if tensor.dim() == 1 else values * 1.5 / tensor.shape[-1] ** 0.5).bfloat16()
        tensor.copy_(values.float() - float(name != "gemma4" and key.endswith("norm.weight")))
        if "indexer" not in key:  # attention is dense at this length
            stored[key] = values
    tokens = torch.randint(VOCABULARY, (1, TOKENS))
    logits = model.eval()(tokens, use_cache=False).logits[0]
    (OUT / name).mkdir(parents=True, exist_ok=True)
    save_file(stored | {"tokens": tokens[0].float(), "logits": logits.flatten()}, OUT / name / "model.safetensors")
    return min(margins)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for make in (gemma4, qwen3_5, qwen4, branches):
        for seed in range(1, 500):
            torch.manual_seed(seed)
            margin = write(make.__name__, make())
            print(f"{make.__name__}, seed {seed}: margin {margin:.5f}")
            if margin > LEAST_MARGIN:
                break
        else:
            raise SystemExit("every seed leaves a router near a tie")


if __name__ == "__main__":
    main()
