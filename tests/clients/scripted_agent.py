"""Checkpoints that make an agent call some tools, one in each turn, and then answer."""

import json
import math

from miniatures import edit_config, read_tensors, write_tensors
from scripted import scripted_model

ANSWER = "All is done."
ENDS = ["<|im_end|>", "<|eot_id|>", "<|eom_id|>"]  # a token can be in a script only once

# A scripted model sees only the last token, so each of the assistant's turns opens with a marker of its place in the
# script. As Qwen3.5's does, the template takes only a first system message.
TEMPLATE = """{# <|im_end|> <|eot_id|> <|eom_id|> #}
{%- set count = namespace(calls=0) %}
{%- macro opening() %}{{ '<|assistant|>' ~ '<|step' ~ [count.calls, LAST] | min ~ '|>' }}{% endmacro %}
{{- tools | tojson if tools }}
{%- for m in messages %}
    {{- raise_exception('only the first may be a system message') if m.role == 'system' and not loop.first }}
    {{- opening() if m.role == 'assistant' else '<|' + m.role + '|>' }}{{ m.content }}
    {%- for call in m.tool_calls %}
        {{- '<tool_call>' ~ call.function | tojson ~ '</tool_call>' }}{% set count.calls = count.calls + 1 %}
    {%- endfor %}<|end|>
{%- endfor %}
{{- opening() }}"""


def with_sliding_window(model):
    edit_config(model, {"model_type": "mistral", "sliding_window": 128, "num_key_value_heads": 1})


def with_deltanet(model):
    """Its one layer becomes a gated DeltaNet that adds nothing. Qwen3.5's norms scale by one more than their weight."""
    config = json.loads((model / "config.json").read_text())
    width, head = config["hidden_size"], 4
    config |= {"model_type": "qwen3_5_text", "layer_types": ["linear_attention"], "linear_conv_kernel_dim": 2}
    config |= {"linear_num_key_heads": 1, "linear_num_value_heads": 1, "head_dim": 8, "num_key_value_heads": 1}
    config |= {"linear_key_head_dim": head, "linear_value_head_dim": head}
    (model / "config.json").write_text(json.dumps(config))

    shapes = {"in_proj_qkv.weight": [3 * head, width], "in_proj_z.weight": [head, width], "norm.weight": [head]}
    shapes |= {"in_proj_a.weight": [1, width], "in_proj_b.weight": [1, width], "A_log": [1], "dt_bias": [1]}
    shapes |= {"conv1d.weight": [3 * head, 1, 2], "out_proj.weight": [width, head]}
    shapes = {f"model.layers.0.linear_attn.{name}": shape for name, shape in shapes.items()}
    tensors = {name: each for name, each in read_tensors(model / "model.safetensors").items() if "attn" not in name}
    for name, shape in (shapes | {"model.norm.weight": [width]}).items():
        tensors[name] = {"dtype": "F32", "shape": shape, "data": bytes(4 * math.prod(shape))}
    write_tensors(model / "model.safetensors", tensors)


MIXERS = {"attention": lambda model: None, "sliding-window": with_sliding_window, "deltanet": with_deltanet}


def scripted_agent(folder, calls, mixer):
    """`calls` has a name and arguments for each. Returns the folder's path."""
    steps, pieces = [f"<|step{at}|>" for at in range(len(calls) + 1)], []
    for at, (name, arguments) in enumerate(calls):
        pieces += [f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>", ENDS[at]]
        pieces.append(steps[at + 1])
    template = TEMPLATE.replace("LAST", str(len(calls)))
    scripted_model(folder, [*pieces, ANSWER], template=template, context=1 << 18, special=steps + ENDS)
    MIXERS[mixer](folder)
    return str(folder)
