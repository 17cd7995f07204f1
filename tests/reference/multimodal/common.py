"""What the families share: random weights, the files around them, and the shape of an oracle."""

import json
import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
import transformers
from formats.files import Config, Tensors, read_config
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor

Shapes = dict[str, tuple[int, ...]]
Messages = list[dict[str, Any]]

EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
WORDS = 288  # tokens before the markers
DRAFTED = range(72, 76)  # the trunk's last positions, from which the heads draft
DEPTHS = 3
TEXT = "Watch Frame and frame sampled at seconds: the start and end, Frame"  # merges cross the start of a video label
TEMPLATE = """\
{%- for message in messages -%}
  {{- '<|im_start|>' + message.role + '\\n' -}}
  {%- if message.content is string -%}{{- message.content -}}
  {%- else -%}
    {%- for part in message.content -%}
      {%- if 'image' in part.type -%}{{- 'IMAGE' -}}
      {%- elif 'video' in part.type -%}{{- 'VIDEO' -}}
      {%- elif 'audio' in part.type -%}{{- 'SOUND' -}}
      {%- else -%}{{- part.text -}}
      {%- endif -%}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}
"""


def part(name: str, *shape: int, bias: bool = False) -> Shapes:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})


def filled(shapes: Shapes, gains: dict[str, float]) -> Tensors:
    """Weights under which every part shows. `gains` scales the tensors whose name holds a key."""
    ranges = {"A_log": (-2.0, 1.0), "dt_bias": (-4.0, -1.0), "sink": (0.5, 4.0), "e_score": (0.4, 0.6)}
    tensors = {}
    for name, shape in shapes.items():
        usual = (-0.3, 0.3) if name.endswith("bias") else (0.6, 1.4)
        if len(shape) > 1:
            values = torch.randn(shape) / math.sqrt(math.prod(shape[1:]))
        else:
            values = torch.empty(shape).uniform_(*next((ranges[key] for key in ranges if key in name), usual))
        values *= math.prod(gain for key, gain in gains.items() if key in name)
        tensors[name] = values if "e_score" in name else values.bfloat16()
    return tensors


def settings(family: str) -> dict[str, Config]:
    files: dict[str, Config] = json.loads(Path(__file__).with_name(f"{family}.json").read_text())
    return files


def write_settings(folder: Path, files: dict[str, Config], markers: list[str], placeholders: dict[str, str]) -> None:
    """All of a checkpoint but its tensors."""
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(value, indent=1) + "\n")
    template = TEMPLATE
    for kind, text in placeholders.items():
        template = template.replace(kind, text)
    (folder / "chat_template.jinja").write_text(template)

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=WORDS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([TEXT], trainer)
    assert tokenizer.get_vocab_size() == WORDS
    tokenizer.add_special_tokens(markers)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def turn(*pieces: str, role: str = "user") -> dict[str, Any]:
    """A piece that names a file becomes a media part."""
    kinds = {".png": "image_url", ".mkv": "video_url", ".wav": "input_audio"}
    content = []
    for piece in pieces:
        kind = kinds.get(piece[-4:], "text")
        source = {"data": f"case:{piece}", "format": "wav"} if kind == "input_audio" else {"url": f"case:{piece}"}
        content.append({"type": kind, kind: piece if kind == "text" else source})
    return {"role": role, "content": content}


class Oracle(ABC):
    """A checkpoint in F32, as read from `folder`/model. Media lie in `folder`.

    `mistake` is empty, or one of MISTAKES to be made on purpose. `stages` keeps the steps of the last media.
    """

    MISTAKES: list[str]
    DRAFT_MISTAKES = ["state before the final norm", "state first", "norms swapped"]

    def __init__(self, folder: Path) -> None:
        self.folder, self.config, self.mistake = folder, read_config(folder / "model"), ""
        self.tokenizer: Any = transformers.PreTrainedTokenizerFast.from_pretrained(folder / "model")
        self.networks = torch.nn.ModuleDict()
        self.weights: Tensors = {}  # those in no network
        self.stages: Tensors = {}

    def parameters(self) -> list[Tensor]:
        return [*self.networks.parameters(), *self.weights.values()]

    def render(self, messages: Messages) -> tuple[str, list[Path]]:
        """The prompt, and its media."""
        parts = [part[part["type"]] for each in messages for part in each["content"] if part["type"] != "text"]
        files = [self.folder / part.get("url", part.get("data")).removeprefix("case:") for part in parts]
        return self.tokenizer.apply_chat_template(messages, tokenize=False), files

    def joined(self, at: str, embedded: Tensor, states: Tensor, epsilon: float) -> Tensor:
        """What a draft layer takes."""
        norms = ["hnorm", "enorm"] if self.mistake == "norms swapped" else ["enorm", "hnorm"]
        halves = [
            torch.rms_norm(x, x.shape[-1:], self.weights[f"{at}.{norm}.weight"], epsilon)
            for x, norm in zip((embedded, states), norms, strict=True)
        ]
        joined = torch.cat(halves[::-1] if self.mistake == "state first" else halves, -1)
        return torch.nn.functional.linear(joined, self.weights[f"{at}.eh_proj.weight"])

    def states(self, body: Any, norm: Any, **inputs: Tensor) -> Tensor:
        """What the trunk hands to a draft layer: the output of its final `norm`."""
        seen: list[Tensor] = []
        before = self.mistake == "state before the final norm"
        with norm.register_forward_hook(lambda _, given, made: seen.append(given[0] if before else made)):
            body(**inputs, use_cache=False)
        return seen[0]

    @abstractmethod
    def read(self, messages: Messages) -> tuple[list[int], Tensor]:
        """The expanded prompt, and the logits at each of its tokens."""

    @abstractmethod
    def drafts(self, tokens: Tensor) -> Tensor:
        """[depth, position of DRAFTED, vocabulary], from [1, token]."""
