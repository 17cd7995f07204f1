"""Times the towers of Comet and MiMo-V2 in PyTorch and in moed, in turn, and compares their results.

The checkpoints have random weights, towers of the true widths and depths, and a trunk of one small layer. Times are
from patches or the spectrogram to embedding rows. PyTorch's is the better of F32 and BF16. An untimed first round
compares the log-probabilities after the medium with PyTorch's in F32; a sound's differ more, as rounding changes some
codes. Needs ffmpeg and the packages of tests/reference/requirements.txt.
"""

import argparse
import base64
import json
import math
import shlex
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from rpc import Model, served
from synthetic.containers import shards_of, write_safetensors
from synthetic.tensors import dense, exactly, normal
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parents[1] / "reference"))
from multimodal import comet, inputs, mimo, mimo_towers
from multimodal.common import Messages, Oracle, settings, turn, write_settings

HIDDEN = 4096
BOOKS = [1024, 1024, 256] + [128] * 17
BLOCK = 64  # queries that share a run of keys, under a window
HOPELESS = 2  # times the faster type's time for one product
QUESTION = "Tell me what it holds, from the start to the end, and which of its parts stand out."
MEDIA: dict[str, Callable[[Path], None]] = {
    "640x480.png": partial(inputs.write_image, width=640, height=480),
    "1280x720.png": partial(inputs.write_image, width=1280, height=720),
    "30s.wav": partial(inputs.write_sound, samples=30 * 24000, rate=24000),
}


def write_comet(folder: Path) -> None:
    files = settings("comet")
    config, patches = files["config.json"], {"min_num_patches": 1024, "max_num_patches": 13312}
    files["preprocessor_config.json"] |= patches | {"patch_size": 16, "video_target_num_patches": 1024}
    config |= {"patch_size": 16, "vit_hidden_size": 1280, "projector_hidden_size": 20480}
    config["llm_config"] |= {"hidden_size": HIDDEN, "layers_block_type": ["attention"]}
    tower = config["vision_config"]
    tower |= {"hidden_size": 1280, "num_hidden_layers": 32, "num_attention_heads": 16, "mlp_ratio": 4.0}
    tower |= patches | {"patch_size": 16, "max_img_size": 2048, "num_registers": 7}
    tower["args"] |= patches | {"cpe_max_size": 2048, "register_multiple": 10}
    write_settings(folder, files, comet.MARKERS, comet.PLACEHOLDERS)
    shapes = comet.text_shapes(config["llm_config"]) | comet.tower_shapes(config)
    summary = exactly(f"{comet.RADIO}.summary_idxs", "I64", np.array(tower["summary_idxs"]))
    write_safetensors(folder, shards_of([*dense(shapes), summary], 10**10))


def write_mimo(folder: Path) -> None:
    files = settings("mimo")
    config, codec = files["config.json"], files["audio_tokenizer/config.json"]
    config |= {"hidden_size": HIDDEN, "num_hidden_layers": 1, "hybrid_layer_pattern": [0], "moe_layer_freq": [0]}
    config["num_nextn_predict_layers"] = 0
    vision, audio, limits = (config[f"{name}_config"] for name in ("vision", "audio", "processor"))
    vision |= {"hidden_size": 1280, "intermediate_size": 4608, "num_heads": 32, "num_key_value_heads": 8, "depth": 28}
    vision |= {
        "vit_window_attn_types": [-1, 0, 0, 0, 0, 1, 1, 1, 1] * 3 + [-1],
        "fullatt_block_indexes": [0, 9, 18, 27],
    }
    vision |= {"visual_token_window_size": 64, "spatial_patch_size": 16, "num_query_groups": 4}
    local = {"dim": 1024, "layers": 6, "attn_heads": 16, "head_dim": 64, "intermediate_size": 4096}
    audio |= {f"input_local_{key}": value for key, value in local.items()}
    audio |= {"speech_vocab_size": "1280", "speech_zeroemb_idx": "1024"}
    limits |= {"audio_zeroemb_idx": [1024] * len(BOOKS), "video_total_max_pixels": 1 << 28}
    for kind in "image", "video":
        limits |= {f"{kind}_min_pixels": 8192, f"{kind}_max_pixels": 1 << 23}
    vision["out_hidden_size"] = audio["out_hidden_size"] = HIDDEN
    vision["patch_size"] = limits["patch_size"] = files["preprocessor_config.json"]["patch_size"] = 16
    audio["audio_channels"] = limits["audio_channels"] = codec["num_quantizers"] = len(BOOKS)
    audio["audio_segment_size"] = limits["audio_segment_size"] = 6000
    codec |= {"d_model": 1024, "encoder_layers": 24, "encoder_attention_heads": 16, "encoder_ffn_dim": 4096}
    codec |= {"encoder_attn_window_size": [128, 0], "codebook_size": BOOKS}
    write_settings(folder, files, mimo.MARKERS, mimo.PLACEHOLDERS)

    books = [normal("F32", 0.1).tensor(mimo_towers.BOOK.format(at), size, 1024) for at, size in enumerate(BOOKS)]
    home = folder / "audio_tokenizer"
    write_safetensors(home, {"model.safetensors": [*dense(mimo_towers.codec_shapes(codec)), *books]})
    (home / "model.safetensors.index.json").unlink()
    shapes = mimo.text_shapes(config) | mimo_towers.tower_shapes(config)
    write_safetensors(folder, shards_of(dense(shapes), 10**10), tp_size=mimo.SHARDS)


class Fused(mimo_towers.Towers):
    """With the fused attention kernel, which under a window meets only the keys near each block of queries."""

    def attend(self, q: Tensor, k: Tensor, v: Tensor, back: int, ahead: int, sinks: Tensor | None = None) -> Tensor:
        if back == mimo_towers.ALL:
            q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
            whole: Tensor = F.scaled_dot_product_attention(q, k, v, is_causal=ahead == 0, enable_gqa=True)
            return whole[0].transpose(0, 1).flatten(1)
        count, spare, span = len(q), -len(q) % BLOCK, back + BLOCK + ahead
        q = F.pad(q, (0, 0, 0, 0, 0, spare)).view(-1, BLOCK, *q.shape[1:]).transpose(1, 2)
        k, v = (F.pad(x, (0, 0, 0, 0, back, spare + ahead)).unfold(0, span, BLOCK).mT for x in (k, v))
        keys = torch.arange(-back, count + spare + ahead).unfold(0, span, BLOCK)[:, None]
        age = torch.arange(count + spare).view(-1, BLOCK, 1) - keys
        mask = torch.where((age <= back) & (age >= -ahead) & (keys >= 0) & (keys < count), 0, -math.inf)
        # What scaled_dot_product_attention calls. It also returns the logarithms of the denominators, which sinks join.
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        mixed, total = fused(q, k, v, attn_mask=mask[:, None].to(q.dtype))
        if sinks is not None:
            mixed *= (total - sinks[:, None]).sigmoid()[..., None].to(q.dtype)
        rows: Tensor = mixed.transpose(1, 2).flatten(0, 1)[:count].flatten(1)
        return rows


class Comet(comet.Comet):
    def __init__(self, folder: Path, dtypes: list[torch.dtype]) -> None:
        super().__init__(folder)
        self.model.vision_model.set_attn_implementation("sdpa")
        load: Any = partial(transformers.AutoModelForImageTextToText.from_pretrained, attn_implementation="sdpa")
        self.timed = {
            each: self.model if each == torch.float32 else load(folder / "model", dtype=each) for each in dtypes
        }

    def encoders(self, path: Path) -> dict[torch.dtype, Callable[[], Any]]:
        batch = self.prepare([turn(path.name)])
        given = batch.pixel_values, batch.image_grid_hw
        return {dtype: partial(model.get_image_features, *given) for dtype, model in self.timed.items()}


class MiMo(mimo.MiMo):
    def __init__(self, folder: Path, dtypes: list[torch.dtype]) -> None:
        super().__init__(folder, Fused)
        self.timed = {each: self.towers if each == torch.float32 else Fused(folder / "model", each) for each in dtypes}

    def encoders(self, path: Path) -> dict[torch.dtype, Callable[[], Any]]:
        if path.suffix == ".png":
            return {dtype: partial(towers.see, *self.image_patches(path)) for dtype, towers in self.timed.items()}
        mel = self.towers.mel(*inputs.read_sound(path))
        return {dtype: partial(towers.hear, mel) for dtype, towers in self.timed.items()}


def hopeful_types() -> list[torch.dtype]:
    seconds = {}
    for dtype in torch.float32, torch.bfloat16:
        product = partial(F.linear, torch.randn(512, 1280, dtype=dtype), torch.randn(1280, 1280, dtype=dtype))
        seconds[dtype] = min(timeit.repeat(product, number=1, repeat=5))
    print("one product:", ", ".join(f"{dtype} {1e3 * time:.1f} ms" for dtype, time in seconds.items()))
    return [dtype for dtype in seconds if seconds[dtype] < HOPELESS * min(seconds.values())]


def inline(path: Path) -> Messages:
    data = base64.b64encode(path.read_bytes()).decode()
    source = f"data:image/png;base64,{data}" if path.suffix == ".png" else data
    messages: Messages = json.loads(json.dumps([turn(path.name, QUESTION)]).replace(f"case:{path.name}", source))
    return messages


def compare(oracle: Oracle, daemon: Model, path: Path) -> str:
    tokens, logits = oracle.read([turn(path.name, QUESTION)])
    scored = daemon.call("score", messages=inline(path))
    if scored["tokens"] != tokens:
        sys.exit(f"{path.name}: moed expands the prompt to other tokens")
    wanted = logits.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]
    errors = (torch.tensor(scored["logprobs"]) - wanted)[-len(oracle.tokenizer.encode(QUESTION)) - 1 :].abs()
    return f"log-probabilities differ by {errors.median():.4f} (median), at most {errors.max():.4f}"


def measure(oracle: Comet | MiMo, daemon: Model | None, name: str, rounds: int) -> str:
    """Each round has a new file, as moed keeps the rows of those that it has met."""
    path, times, ours = oracle.folder / name, dict[torch.dtype, list[float]](), []
    MEDIA[name](path)
    agreement = compare(oracle, daemon, path) if daemon else ""
    for _ in range(rounds):
        MEDIA[name](path)
        for dtype, encode in oracle.encoders(path).items():
            start = time.perf_counter()
            encode()
            times.setdefault(dtype, []).append(time.perf_counter() - start)
        if daemon:
            ours.append(daemon.call("chat", messages=inline(path), max_tokens=1)["timings"]["encode_ms"] / 1e3)
    medians = {dtype: statistics.median(each) for dtype, each in times.items()}
    text = ", ".join(f"{dtype} {median:.2f} s" for dtype, median in medians.items())
    if not daemon:
        return text
    median = statistics.median(ours)
    return f"{text}, moed {median:.2f} s: {min(medians.values()) / median:.2f} times PyTorch's speed; {agreement}"


def main() -> None:
    families: dict[str, tuple[Callable[[Path], None], type[Comet | MiMo]]]
    families = {"comet": (write_comet, Comet), "mimo": (write_mimo, MiMo)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the checkpoints are FOLDER/FAMILY/model, and are written if missing")
    parser.add_argument("--moed", default="build/moed", help="the daemon's command; if empty, time only PyTorch")
    parser.add_argument("--families", nargs="+", choices=families, default=list(families))
    parser.add_argument("--media", nargs="+", choices=MEDIA, default=list(MEDIA))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    dtypes, command = hopeful_types(), [*shlex.split(args.moed), "--threads", str(args.threads)]
    for family in args.families:
        (write, load), model = families[family], args.folder / family / "model"
        if not (model / "model.safetensors.index.json").exists():
            write(model)
        oracle = load(model.parent, dtypes)
        with served(command, model) if args.moed else nullcontext() as daemon:
            for name in args.media:
                if family == "mimo" or name.endswith(".png"):
                    print(f"{family} {name}: {measure(oracle, daemon, name, args.rounds)}", flush=True)
        del oracle


if __name__ == "__main__":
    main()
