"""MiMo's vision tower, codec and audio encoder. No library has them whole, so they are written out here."""

import json
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torchaudio
import transformers
from formats.files import Config, Tensors, read_config, read_tensors
from torch import Tensor
from torchvision.transforms.functional import normalize
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb_vision
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from transformers.vision_utils import get_vision_position_ids

from .common import Shapes, part

LOCAL, BOOK = "audio_encoder.input_local_transformer", "encoder.quantizer.vq.layers.{}._codebook.embed"
HEAD = 64  # of the vision tower; config.json does not give it
ALL = 1 << 30  # a window's reach, where it has no end
MISTAKES = [
    "ImageNet's mean and deviation",
    "antialiased resize",
    "RoPE takes the column first",
    "vision window one narrower",
    "type 1 blocks in row order",
    "no vision sinks",
    "LayerNorm in the merger",
    "tanh GELU in the merger",
    "frames of a pair swapped",
    "first channel only",
    "Kaiser resampling",
    "power spectrum",
    "one segment",
    "codec's full layers not causal",
    "codec window one narrower",
    "codec window in every layer",
    "no skip connection",
    "odd segment padded with its last frame",
    "last group padded with the zero id",
    "causal inside a group",
]


def swiglu(name: str, width: int, inner: int, bias: bool = False) -> Shapes:
    shapes = part(f"{name}.gate_proj", inner, width, bias=bias) | part(f"{name}.up_proj", inner, width, bias=bias)
    return shapes | part(f"{name}.down_proj", width, inner, bias=bias)


def tower_shapes(config: Config) -> Shapes:
    vision, audio, hidden = config["vision_config"], config["audio_config"], config["hidden_size"]
    width, heads, side = vision["hidden_size"], vision["num_heads"], vision["patch_size"]
    shapes = part("visual.patch_embed.proj", width, 3, 2, side, side) | part("visual.merger.ln_q", width)
    shapes |= part("visual.merger.mlp.0", 4 * width, 4 * width) | part("visual.merger.mlp.2", hidden, 4 * width)
    for block, kind in enumerate(vision["vit_window_attn_types"]):
        at = f"visual.blocks.{block}"
        shapes |= part(f"{at}.norm1", width) | part(f"{at}.norm2", width)
        shapes |= part(f"{at}.attn.qkv", (heads + 2 * vision["num_key_value_heads"]) * HEAD, width, bias=True)
        shapes |= part(f"{at}.attn.proj", width, heads * HEAD, bias=True)
        shapes |= swiglu(f"{at}.mlp", width, vision["intermediate_size"], bias=True)
        shapes |= {f"{at}.attn.sinks": (heads,)} if kind != -1 else {}

    width = audio["input_local_dim"]
    for channel in range(audio["audio_channels"]):
        shapes |= part(f"speech_embeddings.{channel}", int(audio["speech_vocab_size"]), width)
    for at in (f"{LOCAL}.layers.{layer}" for layer in range(audio["input_local_layers"])):
        shapes |= part(f"{at}.input_layernorm", width) | part(f"{at}.post_attention_layernorm", width)
        shapes |= swiglu(f"{at}.mlp", width, audio["input_local_intermediate_size"])
        for letter in "qkvo":
            shapes |= part(f"{at}.self_attn.{letter}_proj", width, width, bias=letter != "o")
    shapes |= part(f"{LOCAL}.norm", width) | part("audio_encoder.projection.mlp.0", 16 * width, 4 * width)
    return shapes | part("audio_encoder.projection.mlp.2", hidden, 16 * width)


def codec_shapes(codec: Config) -> Shapes:
    """Without the codebooks. One norm stands for the decoder, which is not needed."""
    width, inner = codec["d_model"], codec["encoder_ffn_dim"]
    shapes = part("encoder.conv1", width, codec["n_mels"], 3, bias=True)
    shapes |= part("encoder.conv2", width, width, 3, bias=True) | part("encoder.down_sample_layer.0", width, width, 2)
    for name in "encoder.layer_norm", "encoder.down_sample_norm", "decoder.layer_norm":
        shapes |= part(name, width, bias=True)
    for at in (f"encoder.layers.{layer}" for layer in range(codec["encoder_layers"])):
        shapes |= part(f"{at}.self_attn_layer_norm", width, bias=True) | part(f"{at}.fc1", inner, width, bias=True)
        shapes |= part(f"{at}.final_layer_norm", width, bias=True) | part(f"{at}.fc2", width, inner, bias=True)
        for name in "q", "k", "v", "out":
            shapes |= part(f"{at}.self_attn.{name}_proj", width, width, bias=name != "k")
    return shapes


def rotated(q: Tensor, k: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    both: tuple[Tensor, Tensor] = apply_rotary_pos_emb_vision(
        q, k, angles.cos().repeat(1, 2), angles.sin().repeat(1, 2)
    )
    return both


def frequencies(theta: float, count: int) -> Tensor:
    return torch.pow(theta, -torch.arange(count) / count)


class Towers:
    """From pixels and samples to embedding rows. `mistake` and `stages` are as an Oracle's."""

    def __init__(self, model: Path, dtype: torch.dtype = torch.float32) -> None:
        self.config, self.codec = read_config(model), read_config(model / "audio_tokenizer")
        self.colours = json.loads((model / "preprocessor_config.json").read_text())
        stored = read_tensors(model) | read_tensors(model / "audio_tokenizer")
        own = (name for name in stored if not name.startswith(("model.", "lm_head")))
        self.weights = {name: stored[name] if "_codebook" in name else stored[name].to(dtype) for name in own}
        self.dtype, self.mistake = dtype, ""
        self.stages: Tensors = {}

        audio = self.config["audio_config"]
        names = {"hidden_size": "dim", "intermediate_size": "intermediate_size", "num_hidden_layers": "layers"}
        names |= {"num_attention_heads": "attn_heads", "num_key_value_heads": "attn_heads", "head_dim": "head_dim"}
        sizes = {key: audio[f"input_local_{name}"] for key, name in names.items()}
        local = transformers.AutoConfig.for_model("qwen2", **sizes, vocab_size=1, rope_theta=audio["rope_theta"])
        self.local = transformers.AutoModel.from_config(local).eval()  # type: ignore[no-untyped-call]
        del self.local.embed_tokens
        values = {name: self.weights[f"{LOCAL}.{name}"] for name in self.local.state_dict()}
        self.local.load_state_dict(values, assign=True)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"].flatten(1), self.weights.get(f"{name}.bias"))

    def convolve(self, name: str, x: Tensor, stride: int, padding: int) -> Tensor:
        """With GELU. As a product with a matrix, so that rounding those reaches it."""
        taps = self.weights[f"{name}.weight"].shape[-1]
        return F.gelu(self.linear(name, F.pad(x, (0, 0, padding, padding)).unfold(0, taps, stride).flatten(1)))

    def rms_norm(self, name: str, x: Tensor) -> Tensor:
        return torch.rms_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], 1e-6)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return torch.layer_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], 1e-5)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, back: int, ahead: int, sinks: Tensor | None = None) -> Tensor:
        """Of [position, head, width], with keys from `back` before a query to `ahead` after it."""
        age = torch.arange(len(q))[:, None] - torch.arange(len(q))
        q, k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1).transpose(0, 1) for x in (q, k, v))
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill((age > back) | (age < -ahead), -math.inf)
        total = scores.logsumexp(-1, keepdim=True)
        if sinks is not None:
            total = total.logaddexp(sinks[:, None, None])
        return ((scores - total).exp() @ v).transpose(0, 1).flatten(1)

    def patches(self, frames: Tensor, least: int, most: int) -> tuple[Tensor, int, int]:
        """Of an image or a pair of frames, resized to between so many pixels; and the grid's height and width."""
        side, mean, deviation = self.colours["patch_size"], self.colours["image_mean"], self.colours["image_std"]
        if self.mistake == "ImageNet's mean and deviation":
            mean, deviation = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        if self.mistake == "frames of a pair swapped":
            frames = frames.flip(0)
        assert min(frames.shape[2:]) >= 2 * side
        size = smart_resize(frames.shape[2], frames.shape[3], 2 * side, least, most)
        pixels = F.interpolate(frames.float(), size, mode="bilinear", antialias=self.mistake == "antialiased resize")
        cutter: Any = transformers.Qwen2VLImageProcessor()
        each, height, width = cutter.patchify(normalize(pixels / 255, mean, deviation), side, 2, 1)
        pair = each.expand(2, -1, -1).unflatten(2, (3, -1))
        return pair.permute(1, 2, 0, 3).flatten(1), height, width

    def see(self, patches: Tensor, height: int, width: int) -> Tensor:
        vision = self.config["vision_config"]
        places = get_vision_position_ids(torch.tensor([[1, height, width]]), 2)  # [patch, (row, column)]
        axes = places.flip(1) if self.mistake == "RoPE takes the column first" else places
        angles = (axes[:, :, None] * frequencies(10000, HEAD // 4)).flatten(1)
        by_column = torch.arange(len(patches)).view(height // 2, width // 2, 4).transpose(0, 1).flatten()
        window = vision["visual_token_window_size"] - (self.mistake == "vision window one narrower")
        heads = [vision["num_heads"], vision["num_key_value_heads"], vision["num_key_value_heads"]]

        x = self.linear("visual.patch_embed.proj", patches.to(self.dtype))
        for block, kind in enumerate(vision["vit_window_attn_types"]):
            at, reach = f"visual.blocks.{block}", ALL if kind == -1 else window
            order = by_column if kind == 1 and self.mistake != "type 1 blocks in row order" else slice(None)
            sinks = None if self.mistake == "no vision sinks" else self.weights.get(f"{at}.attn.sinks")
            qkv = self.linear(f"{at}.attn.qkv", self.rms_norm(f"{at}.norm1", x[order]))
            q, k, v = torch.split(qkv.view(len(x), -1, HEAD), heads, 1)
            x[order] += self.linear(
                f"{at}.attn.proj", self.attend(*rotated(q, k, angles[order]), v, reach, reach, sinks)
            )
            y = self.rms_norm(f"{at}.norm2", x)
            gate, up = (self.linear(f"{at}.mlp.{name}_proj", y) for name in ("gate", "up"))
            x += self.linear(f"{at}.mlp.down_proj", F.silu(gate) * up)
        y = x - x.mean(1, keepdim=True) if self.mistake == "LayerNorm in the merger" else x
        y = self.linear("visual.merger.mlp.0", self.rms_norm("visual.merger.ln_q", y).view(len(x) // 4, -1))
        y = F.gelu(y, approximate="tanh" if self.mistake == "tanh GELU in the merger" else "none")
        rows = self.linear("visual.merger.mlp.2", y)
        self.stages |= {"image.patches": patches, "image.tower": x, "image.rows": rows}
        return rows

    def mel(self, sound: Tensor, rate: int) -> Tensor:
        codec, method = self.codec, "kaiser" if self.mistake == "Kaiser resampling" else "hann"
        sound = torchaudio.functional.resample(sound, rate, 24000, resampling_method=f"sinc_interp_{method}")
        framing = codec["sampling_rate"], codec["nfft"], codec["window_size"], codec["hop_length"]
        power = 2 if self.mistake == "power spectrum" else 1
        transform = torchaudio.transforms.MelSpectrogram(*framing, n_mels=codec["n_mels"], power=power)
        mel: Tensor = transform(sound[0] if self.mistake == "first channel only" else sound.mean(0))
        return mel.T.clamp_min(1e-7).log()

    def segment(self, mel: Tensor) -> Tensor:
        heads = self.codec["encoder_attention_heads"]
        x = self.convolve("encoder.conv2", self.convolve("encoder.conv1", mel.to(self.dtype), 1, 1), 2, 1)
        angles = torch.arange(len(x))[:, None] * frequencies(self.codec["rope_theta"], x.shape[1] // heads // 2)
        window = self.codec["encoder_attn_window_size"][0] - (self.mistake == "codec window one narrower"), 0
        wrong = {"codec window in every layer": window, "codec's full layers not causal": (ALL, ALL)}
        skipped = torch.zeros_like(x)
        for layer in range(self.codec["encoder_layers"]):
            at, (back, ahead) = f"encoder.layers.{layer}", wrong.get(self.mistake, (ALL, 0)) if layer % 2 else window
            y = self.layer_norm(f"{at}.self_attn_layer_norm", x)
            q, k, v = (self.linear(f"{at}.self_attn.{letter}_proj", y).view(len(y), heads, -1) for letter in "qkv")
            x = x + self.linear(f"{at}.self_attn.out_proj", self.attend(*rotated(q, k, angles), v, back, ahead))
            y = self.layer_norm(f"{at}.final_layer_norm", x)
            x = x + self.linear(f"{at}.fc2", F.gelu(self.linear(f"{at}.fc1", y)))
            if layer == self.codec["encoder_skip_layer_id"] - 1 and self.mistake != "no skip connection":
                skipped = x
        x = self.layer_norm("encoder.layer_norm", x + skipped)
        padding = x[-1:] * (self.mistake == "odd segment padded with its last frame")
        x = self.convolve("encoder.down_sample_layer.0", torch.cat([x, padding[: len(x) % 2]]), 2, 0)
        return self.layer_norm("encoder.down_sample_norm", x)

    def features(self, mel: Tensor) -> Tensor:
        """What the RVQ takes."""
        size = ALL if self.mistake == "one segment" else self.config["audio_config"]["audio_segment_size"]
        return torch.cat([self.segment(mel[first : first + size]) for first in range(0, len(mel), size)]).float()

    def hear(self, mel: Tensor) -> Tensor:
        audio, features = self.config["audio_config"], self.features(mel)
        rest, frames = features, []
        for channel in range(audio["audio_channels"]):
            book = self.weights[BOOK.format(channel)]
            codes = torch.cdist(rest, book).argmin(1)
            rest = rest - book[codes]
            last = audio["speech_zeroemb_idx"] if self.mistake == "last group padded with the zero id" else codes[-1]
            codes = F.pad(codes, (0, -len(codes) % 4), value=int(last))
            frames.append(self.weights[f"speech_embeddings.{channel}.weight"][codes])
        groups = torch.stack(frames).sum(0).view(-1, 4, audio["input_local_dim"])
        mask = torch.ones(1, 1, 4, 4, dtype=torch.bool)
        mask = mask.tril() if self.mistake == "causal inside a group" else mask
        x = self.local(inputs_embeds=groups, attention_mask={"full_attention": mask}, use_cache=False).last_hidden_state
        x = F.gelu(self.linear("audio_encoder.projection.mlp.0", x.flatten(1)))
        rows = self.linear("audio_encoder.projection.mlp.2", x)
        self.stages |= {"sound.mel": mel, "sound.features": features, "sound.rows": rows}
        return rows
