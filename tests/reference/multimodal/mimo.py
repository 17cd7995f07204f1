"""MiMo-V2. transformers runs the trunk, and each draft layer as a model of one sliding, dense layer."""

import json
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from formats.files import Config, Tensors, read_tensors, write_shards, write_tensors
from formats.oracle import load
from torch import Tensor

from . import inputs, mimo_towers
from .common import DRAFTED, Messages, Oracle, Shapes, filled, part, settings, write_settings
from .mimo_towers import BOOK, Towers, codec_shapes, swiglu, tower_shapes

Slots = list[tuple[int, Tensor | None]]  # tokens, with the rows that replace their embeddings

SHARDS = 2  # of qkv_proj
MARGIN = 0.3  # from a frame to the nearest boundary of its code
NAMES = "endoftext vision_start vision_end image_pad video_pad audio_pad mimo_video_start mimo_video_end"
MARKERS = [f"<|{name}|>" for name in f"{NAMES} mimo_audio_start mimo_audio_end im_start im_end mimo_audio_eod".split()]
PLACEHOLDERS = {
    "IMAGE": "<|vision_start|><|image_pad|><|vision_end|>",
    "VIDEO": "<|vision_start|><|video_pad|><|vision_end|>",
    "SOUND": "<|mimo_audio_start|><|audio_pad|><|mimo_audio_end|>",
}
GAINS = {"embed_tokens": 4.0, "lm_head": 2.0, "o_proj": 2.0, "qkv": 1.25, "speech_embeddings": 3.0, "mlp.2": 1.5}


def qkv_rows(config: Config, sliding: bool) -> list[int]:
    keys = config["swa_num_key_value_heads" if sliding else "num_key_value_heads"]
    return [config["num_attention_heads"] * config["head_dim"], keys * config["head_dim"], keys * config["v_head_dim"]]


def layer_shapes(at: str, config: Config, sliding: bool, sparse: bool, *norms: str) -> Shapes:
    hidden, heads, experts = config["hidden_size"], config["num_attention_heads"], config["n_routed_experts"]
    shapes: Shapes = {f"{at}.{norm}.weight": (hidden,) for norm in ("input_layernorm", *norms)}
    shapes |= part(f"{at}.self_attn.qkv_proj", sum(qkv_rows(config, sliding)), hidden)
    shapes |= part(f"{at}.self_attn.o_proj", hidden, heads * config["v_head_dim"])
    shapes |= {f"{at}.self_attn.attention_sink_bias": (heads,)} if sliding else {}
    if not sparse:
        return shapes | swiglu(f"{at}.mlp", hidden, config["intermediate_size"])
    for expert in range(experts):
        shapes |= swiglu(f"{at}.mlp.experts.{expert}", hidden, config["moe_intermediate_size"])
    return shapes | part(f"{at}.mlp.gate", experts, hidden) | {f"{at}.mlp.gate.e_score_correction_bias": (experts,)}


def text_shapes(config: Config) -> Shapes:
    hidden, size = config["hidden_size"], config["vocab_size"]
    shapes = part("model.embed_tokens", size, hidden) | part("lm_head", size, hidden) | part("model.norm", hidden)
    for index, sliding in enumerate(config["hybrid_layer_pattern"]):
        sparse = config["moe_layer_freq"][index]
        shapes |= layer_shapes(f"model.layers.{index}", config, sliding, sparse, "post_attention_layernorm")
    for at in (f"model.mtp.layers.{index}" for index in range(config["num_nextn_predict_layers"])):
        shapes |= layer_shapes(at, config, True, False, "enorm", "hnorm", "pre_mlp_layernorm", "final_layernorm")
        shapes |= part(f"{at}.eh_proj", hidden, 2 * hidden)
    return shapes


def margins(frames: Tensor, book: Tensor) -> Tensor:
    """[frame, code]: how far the frame must move before that code is as near as its own."""
    squares = torch.cdist(frames, book).square()
    nearest, codes = squares.min(1, keepdim=True)
    apart: Tensor = (book[codes] - book).norm(dim=-1).clamp_min(1e-6)
    return ((squares - nearest) / (2 * apart)).scatter(1, codes, math.inf)


def codebook(frames: Tensor, size: int) -> Tensor:
    """Random codes, nudged until no frame is within MARGIN of a boundary. BF16 holds them exactly."""
    for _ in range(20):
        book = (frames.mean(0) + 0.25 * torch.randn(size, frames.shape[1])).requires_grad_()
        optimizer = torch.optim.Adam([book], lr=3e-3)
        for _ in range(2000):
            rounded = book.detach().bfloat16().float()
            if margins(frames, rounded).min() > MARGIN:
                return rounded
            optimizer.zero_grad()
            with torch.enable_grad():  # type: ignore[no-untyped-call]
                (1.1 * MARGIN - margins(frames, book)).relu().sum().backward()  # type: ignore[no-untyped-call]
            optimizer.step()
    raise AssertionError("a frame stays between two codes; use shorter sounds or a wider codec")


def write_codec(model: Path, codec: Config, sounds: list[Path]) -> None:
    """With codebooks that suit these sounds."""
    tensors = filled(codec_shapes(codec), {"q_proj.weight": 1.5, "conv1.weight": 0.5})
    write_tensors(model / "audio_tokenizer", tensors)
    towers = Towers(model)
    frames = torch.cat([towers.features(towers.mel(*inputs.read_sound(path))) for path in sounds])
    for channel, size in enumerate(codec["codebook_size"]):
        book, uses, name = codebook(frames, size), 1 + 9 * torch.rand(size), BOOK.format(channel)
        frames = frames - book[torch.cdist(frames, book).argmin(1)]
        entries = {"embed": book, "embed_avg": book * uses[:, None], "cluster_size": uses, "inited": torch.ones(1)}
        tensors |= {name.removesuffix("embed") + key: value for key, value in entries.items()}
    write_tensors(model / "audio_tokenizer", tensors)


def file_of(name: str) -> str:
    return "model_mtp.safetensors" if ".mtp." in name else "model_pp0_ep0_shard0.safetensors"


def write(folder: Path) -> None:
    files = settings("mimo")
    config = files["config.json"]
    write_settings(folder / "model", files, MARKERS, PLACEHOLDERS)
    write_shards(folder / "model", filled(text_shapes(config) | tower_shapes(config), GAINS), file_of, tp_size=SHARDS)
    inputs.write_image(folder / "wide.png", 72, 43)  # the width is a tie, which goes down to the even multiple
    inputs.write_image(folder / "small.png", 20, 48)  # grows to the least count of pixels
    inputs.write_image(folder / "large.png", 330, 190, fine=7)  # shrinks to the greatest
    inputs.write_video(folder / "clip.mkv", inputs.tiles(70, 50, 11, 41), 3)  # 12 frames, shrunk by their total
    inputs.write_video(
        folder / "talk.mkv", inputs.tiles(70, 50, 11, 19), 10, 50400
    )  # 8 frames; the track outlasts them
    inputs.write_sound(folder / "chords.wav", 27940, 24000)  # the last segment has 21 frames, then 11: all steps pad
    inputs.write_sound(folder / "stereo.wav", 8111, 16000, channels=2)
    sounds = [folder / name for name in ("chords.wav", "stereo.wav", "talk.mkv")]
    write_codec(folder / "model", files["audio_tokenizer/config.json"], sounds)


def text_model(config: Config, stored: Tensors, shards: int) -> Any:
    """`sliding_window_size` is withheld: given that key, transformers widens the window by one."""
    values = dict(stored)
    for index, sliding in enumerate(config["hybrid_layer_pattern"]):
        name = f"model.layers.{index}.self_attn.{{}}_proj.weight"
        fused = values.pop(name.format("qkv")).view(shards, -1, config["hidden_size"])
        pieces = torch.split(fused, [rows // shards for rows in qkv_rows(config, sliding)], 1)
        values |= {name.format(letter): x.flatten(0, 1) for letter, x in zip("qkv", pieces, strict=True)}
    same = """vocab_size hidden_size intermediate_size moe_intermediate_size num_attention_heads num_key_value_heads
        head_dim v_head_dim attention_value_scale sliding_window n_routed_experts num_experts_per_tok norm_topk_prob"""
    thetas = {"full_attention": config["rope_theta"], "sliding_attention": config["swa_rope_theta"]}
    rope = {"rope_type": "default", "partial_rotary_factor": config["partial_rotary_factor"]}
    native = {
        "model_type": "mimo_v2_flash",
        "num_hidden_layers": len(config["hybrid_layer_pattern"]),
        "layer_types": [list(thetas)[sliding] for sliding in config["hybrid_layer_pattern"]],
        "mlp_layer_types": ["sparse" if sparse else "dense" for sparse in config["moe_layer_freq"]],
        "rope_parameters": {kind: rope | {"rope_theta": float(theta)} for kind, theta in thetas.items()},
        "rms_norm_eps": config["layernorm_epsilon"],
    }
    return load(native | {key: config[key] for key in same.split()}, values)


class MiMo(Oracle):
    MISTAKES = [*mimo_towers.MISTAKES, "the next frames taken", "the track's rows restart with each pair"]
    DRAFT_MISTAKES = [*Oracle.DRAFT_MISTAKES, "layers chained", "layer 0 at every depth", "window one wider"]

    def __init__(self, folder: Path, towers: type[Towers] = Towers) -> None:
        super().__init__(folder)
        stored, self.towers = read_tensors(folder / "model"), towers(folder / "model")
        self.stages, self.limits = self.towers.stages, self.config["processor_config"]
        self.weights = self.towers.weights | {name: x.float() for name, x in stored.items() if ".mtp." in name}
        self.shards = json.loads((folder / "model/model.safetensors.index.json").read_text())["metadata"]["tp_size"]
        own = {name: x for name, x in stored.items() if name not in self.weights}
        self.ends = {name: own[name] for name in ("model.embed_tokens.weight", "lm_head.weight")}
        self.trunk = text_model(self.config, own, self.shards)
        self.layers = [self.draft_layer(index) for index in range(self.config["num_nextn_predict_layers"])]
        self.networks.update({str(index): each for index, each in enumerate([self.trunk, *self.layers])})

    def draft_layer(self, index: int, wider: int = 0) -> Any:
        at = f"model.mtp.layers.{index}."
        own = {name.removeprefix(at): x for name, x in self.weights.items() if name.startswith(at)}
        values = self.ends | {"model.norm.weight": own.pop("final_layernorm.weight")}
        for name in own.keys() - {"enorm.weight", "hnorm.weight", "eh_proj.weight"}:
            values["model.layers.0." + name.replace("pre_mlp", "post_attention")] = own[name]
        one = {
            "hybrid_layer_pattern": [1],
            "moe_layer_freq": [0],
            "sliding_window": self.config["sliding_window"] + wider,
        }
        return text_model(self.config | one, values, self.shards)

    def marker(self, name: str) -> int:
        return int(self.limits[f"{name}_token_id"])

    def enclosed(self, kind: str, rows: Tensor) -> Slots:
        edge = "audio" if kind == "audio" else "vision"
        inside = [(self.marker(kind), row) for row in rows]
        return [(self.marker(f"{edge}_start"), None), *inside, (self.marker(f"{edge}_end"), None)]

    def image_patches(self, path: Path) -> tuple[Tensor, int, int]:
        least, most = self.limits["image_min_pixels"], self.limits["image_max_pixels"]
        return self.towers.patches(inputs.read_image(path), least, most)

    def sound(self, path: Path) -> Tensor:
        return self.towers.hear(self.towers.mel(*inputs.read_sound(path)))

    def video(self, path: Path) -> Slots:
        (frames, rate), limits = inputs.read_video(path), self.limits
        if self.mistake == "the next frames taken":
            frames = frames.roll(-1, 0)
        wanted = max(len(frames) / rate * limits["fps"], limits["min_frames"] or 8)
        count = int(min(wanted, limits["max_frames"], len(frames))) // 2 * 2
        indexes = np.linspace(0, len(frames) - 1, count, dtype=int).tolist()
        least = limits["video_min_pixels"]
        most = max(least, min(limits["video_max_pixels"], 2 * limits["video_total_max_pixels"] // count))
        times = [index / rate for index in [*indexes[::2], indexes[-1] + indexes[1]]]
        track = self.sound(path) if "audio" in inputs.streams(path) else None

        slots: Slots = [(self.marker("video_start"), None)]
        seen = []
        for pair, (start, end) in enumerate(pairwise(times)):
            seen.append(self.towers.see(*self.towers.patches(frames[indexes[2 * pair : 2 * pair + 2]], least, most)))
            slots += [(token, None) for token in self.tokenizer.encode(f"{int(start) // 60:02}:{int(start) % 60:02}")]
            slots += self.enclosed("video", seen[-1])
            if track is not None:
                heard = track[int(6.25 * start) : int(6.25 * end)]
                restart = self.mistake == "the track's rows restart with each pair"
                slots += self.enclosed("audio", track[: len(heard)] if restart else heard)
        self.stages["video.rows"] = torch.cat(seen)
        return [*slots, (self.marker("video_end"), None)]

    def read(self, messages: Messages) -> tuple[list[int], Tensor]:
        self.towers.mistake = self.mistake
        text, files = self.render(messages)
        slots: Slots = []
        for token in (stream := iter(self.tokenizer.encode(text))):
            if token not in (self.marker("vision_start"), self.marker("audio_start")):
                slots.append((token, None))
                continue
            pad, _, file = next(stream), next(stream), files.pop(0)
            if pad == self.marker("image"):
                slots += self.enclosed("image", self.towers.see(*self.image_patches(file)))
            else:
                slots += self.video(file) if pad == self.marker("video") else self.enclosed("audio", self.sound(file))
        table = self.trunk.model.embed_tokens.weight
        embedded = torch.stack([table[token] if row is None else row for token, row in slots])
        return [token for token, _ in slots], self.trunk(inputs_embeds=embedded[None], use_cache=False).logits[0]

    def drafts(self, tokens: Tensor) -> Tensor:
        body, count, logits = self.trunk.model, DRAFTED.stop, []
        states, embedded = self.states(body, body.norm, input_ids=tokens[:, :count]), body.embed_tokens(tokens)
        for depth in range(len(self.layers)):
            index = 0 if self.mistake == "layer 0 at every depth" else depth
            layer = self.draft_layer(index, wider=1) if self.mistake == "window one wider" else self.layers[index]
            following = embedded[:, depth + 1 : depth + 1 + count]
            joined = self.joined(f"model.mtp.layers.{index}", following, states, self.config["layernorm_epsilon"])
            made = layer.model(inputs_embeds=joined, use_cache=False).last_hidden_state
            logits.append(self.trunk.lm_head(made[0, DRAFTED.start :]))
            states = made if self.mistake == "layers chained" else states
        return torch.stack(logits)
