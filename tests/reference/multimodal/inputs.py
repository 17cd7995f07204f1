"""Random images, sounds and videos, and their decoding. Pixels are U8 [frame, channel, y, x]."""

import json
import math
import subprocess
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import soundfile
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image


def tiles(width: int, height: int, side: int, frames: int = 1) -> Tensor:
    """Flat squares of random colours, from 0 to 1."""
    colours = torch.rand(frames, 3, -(-height // side), -(-width // side))
    return colours.repeat_interleave(side, 2).repeat_interleave(side, 3)[..., :height, :width]


def write_image(path: Path, width: int, height: int, fine: int = 3) -> None:
    """Large tiles under small ones: regions differ, and there are edges for a resize to blur and overshoot."""
    mixed = (tiles(width, height, 6 * fine) + tiles(width, height, fine))[0] - 0.5
    to_pil_image(mixed.clamp(0, 1)).save(path)


def read_image(path: Path) -> Tensor:
    pixels: Tensor = pil_to_tensor(Image.open(path).convert("RGB"))[None]
    return pixels


def write_sound(path: Path, samples: int, rate: int, channels: int = 1) -> None:
    """Short chords over noise, with a stretch of zeros that reaches the floor of the logarithm."""
    time = torch.arange(samples)
    note, notes = time // 1500, samples // 1500 + 1
    pitch = 100 * (rate / 240) ** torch.rand(channels, 8, notes)[..., note]
    sound = (0.08 * torch.rand(channels, 8, notes)[..., note] * (2 * math.pi * pitch * time / rate).sin()).sum(1)
    sound += 0.03 * 0.1 ** torch.rand(notes)[note] * torch.randn(channels, samples)
    sound = F.pad(sound[:, :-1300], (0, 1300)).roll(samples // 2, 1)
    soundfile.write(path, (sound.T * 32768).round().short().numpy(), rate, "PCM_16")


def run(command: str, *more: str | Path, data: bytes = b"") -> bytes:
    return subprocess.run([*command.split(), *more], input=data, stdout=subprocess.PIPE, check=True).stdout


def streams(path: Path) -> dict[str, Any]:
    found = json.loads(run("ffprobe -v error -show_streams -of json", path))["streams"]
    return {stream["codec_type"]: stream for stream in found}


def read_sound(path: Path) -> tuple[Tensor, int]:
    """[channel, sample] and the rate, of a sound file or of a video's track."""
    stream = streams(path)["audio"]
    data = run("ffmpeg -v error -i", path, "-f", "f32le", "-")
    samples = torch.frombuffer(bytearray(data), dtype=torch.float32)
    return samples.view(-1, stream["channels"]).T, int(stream["sample_rate"])


def write_video(path: Path, frames: Tensor, rate: int, samples: int = 0) -> None:
    """Lossless, from values of 0 to 1, with a track of so many samples at 24 kHz."""
    source = f"ffmpeg -v error -y -f rawvideo -pix_fmt rgb24 -s {frames.shape[3]}x{frames.shape[2]} -r {rate} -i -"
    coding = "-c:v ffv1 -pix_fmt bgr0 -c:a pcm_s16le -threads 1 -bitexact".split()
    data = (255 * frames).round().byte().permute(0, 2, 3, 1).numpy().tobytes()
    with tempfile.NamedTemporaryFile(suffix=".wav") as track:
        if samples:
            write_sound(Path(track.name), samples, 24000)
        run(source, *(["-i", track.name] if samples else []), *coding, path, data=data)


def read_video(path: Path) -> tuple[Tensor, float]:
    """The frames, and their rate."""
    stream = streams(path)["video"]
    data = run("ffmpeg -v error -i", path, *"-fps_mode passthrough -f rawvideo -pix_fmt rgb24 -".split())
    frames = torch.frombuffer(bytearray(data), dtype=torch.uint8).view(-1, stream["height"], stream["width"], 3)
    return frames.permute(0, 3, 1, 2), float(Fraction(stream["avg_frame_rate"]))
