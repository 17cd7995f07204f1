"""Writes tests/fixtures/media/: small images, sounds and videos, and what Pillow, torch and torchaudio make of them.

Run it from the project's root, with the packages of requirements.txt, and with ffmpeg 6 or later on PATH.
"""

import json
import shutil
import struct
import subprocess
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchaudio
from PIL import Image, ImageOps

OUT = Path("tests/fixtures/media")
WIDTH, HEIGHT, RATE = 13, 9, 24000
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
RANDOM = np.random.default_rng(1)

Json = dict[str, Any]


def ffmpeg(arguments: str, data: bytes = b"") -> bytes:
    command = ["ffmpeg", "-v", "error", *arguments.split()]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True, cwd=OUT).stdout


def numbers(values: Any, digits: int) -> list[float]:
    return [round(value, digits) for value in values.flatten().tolist()]


def noise(mode: str) -> Any:
    return Image.frombytes(mode, (WIDTH, HEIGHT), RANDOM.bytes(WIDTH * HEIGHT * len(mode)))


def exif(orientation: int, endian: str = ">") -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x10F: "A camera", 0x112: orientation})
    return bytes(tags.tobytes())


def write_png(name: str, colour: int, bits: int, interlaced: bool = False, **chunks: bytes) -> None:
    """Of noise, in the forms that Pillow reads but cannot write. eXIf goes after the pixels."""
    pixel_bits = bits * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for _ in range(top, HEIGHT, down):
            rows += b"\0" + RANDOM.bytes((len(range(left, WIDTH, across)) * pixel_bits + 7) // 8)
    chunks |= {"IHDR": struct.pack(">IIBBxxB", WIDTH, HEIGHT, bits, colour, interlaced), "IDAT": zlib.compress(rows)}
    chunks["IEND"] = b""
    file = b"\x89PNG\r\n\x1a\n"
    for kind in sorted(chunks, key="IHDR gAMA PLTE tRNS IDAT eXIf IEND".index):
        body = kind.encode() + chunks[kind]
        file += struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    (OUT / name).write_bytes(file)


def write_jpegs() -> None:
    for turn in range(1, 9):
        noise("RGB").save(OUT / f"turn{turn}.jpg", exif=exif(turn, "<>"[turn % 2]), optimize=True)
    noise("RGB").save(OUT / "progressive.jpg", progressive=True, subsampling=1)
    noise("RGB").save(OUT / "restarts.jpg", restart_marker_blocks=1, subsampling=0, comment=b"\xff\xd9", optimize=True)
    noise("L").save(OUT / "grey.jpg", optimize=True)
    noise("CMYK").save(OUT / "cmyk.jpg", optimize=True)
    inks = bytearray((OUT / "cmyk.jpg").read_bytes())
    inks[inks.index(b"Adobe") + 11] = 2  # the colour transform
    (OUT / "ycck.jpg").write_bytes(inks)
    padded = (OUT / "turn1.jpg").read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    (OUT / "padded.jpg").write_bytes(padded + b"a trailer, as phones add")


def write_pngs() -> None:
    for bits in (1, 2, 4, 8, 16):
        write_png(f"grey{bits}.png", 0, bits, interlaced=bits == 2)
    write_png("grey-key.png", 0, 1, tRNS=b"\0\0")
    write_png("grey-alpha.png", 4, 8)
    write_png("palette.png", 3, 2, PLTE=RANDOM.bytes(12))
    write_png("palette-alpha.png", 3, 4, interlaced=True, PLTE=RANDOM.bytes(48), tRNS=RANDOM.bytes(11))
    write_png("rgb16.png", 2, 16, gAMA=struct.pack(">I", 100000))
    write_png("rgba16.png", 6, 16, interlaced=True)
    write_png("late-exif.png", 2, 8, eXIf=exif(8).removeprefix(b"Exif\0\0"))
    noise("RGBA").save(OUT / "turn6.png", exif=exif(6))
    keyed = noise("RGB")
    keyed.save(OUT / "rgb-key.png", transparency=keyed.getpixel((2, 1)))


def write_webps() -> None:
    noise("RGB").save(OUT / "lossy.webp")
    noise("RGBA").save(OUT / "alpha.webp")
    noise("RGBA").save(OUT / "turn7.webp", lossless=True, exif=exif(7))
    inset = Image.new("RGBA", (WIDTH, HEIGHT))
    inset.paste(noise("RGBA").crop((0, 0, 6, 5)), (4, 2))
    inset.save(OUT / "animated.webp", lossless=True, save_all=True, append_images=[noise("RGBA")])


def as_seen(path: Path) -> Any:
    image: Any = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":  # which Pillow would clip, and not scale
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def pictures() -> Json:
    write_jpegs()
    write_pngs()
    write_webps()
    seen = {path.name: as_seen(path) for path in sorted(OUT.iterdir())}
    return {name: {"width": i.width, "height": i.height, "rgb": i.tobytes().hex()} for name, i in seen.items()}


def resizes() -> list[Json]:
    """The source is a formula, so that one can be as wide as a photograph."""
    cases = []
    for source, size in [
        ((13, 9), (5, 4)),
        ((7, 3), (11, 8)),
        ((1, 1), (2, 3)),
        ((6, 40), (6, 3)),
        ((4001, 2), (37, 1)),
    ]:
        pixels = (torch.arange(source[0] * source[1] * 3) ** 2 % 251).float().view(1, source[1], source[0], 3)
        case: Json = {"from": source, "to": size}
        for mode in ("bilinear", "bicubic"):
            planes = pixels.permute(0, 3, 1, 2).contiguous()
            planes = torch.nn.functional.interpolate(planes, size[::-1], mode=mode, antialias=mode == "bicubic")
            case[mode] = numbers(planes.permute(0, 2, 3, 1), 4)
        cases.append(case)
    return cases


def sounds() -> Json:
    """Of each, the length and every seventh sample. ffmpeg decodes, and torchaudio resamples."""
    cases = {}
    for name, rate, channels, count, codec in [
        ("same.wav", 24000, 1, 300, "pcm_u8"),
        ("stereo.wav", 44100, 2, 900, "pcm_s16le"),
        ("six.wav", 8000, 6, 100, "pcm_f32le"),
        ("odd.aiff", 22051, 1, 500, "pcm_s24be"),
        ("long.flac", 96000, 1, 9000, "flac -sample_fmt s16 -metadata_header_padding 0"),
        ("vorbis.ogg", 16000, 1, 2048, "libvorbis -page_duration 20000"),
        ("tagged.mp3", 44100, 2, 3000, "libmp3lame -b:a 64k -metadata title=Noise"),
        ("alac.m4a", 32000, 6, 1500, "alac -sample_fmt s16p"),
        ("opus.webm", 48000, 1, 1920, "libopus"),
    ]:
        samples = RANDOM.uniform(-0.5, 0.5, (count, channels)).astype("<f4")
        ffmpeg(f"-f f32le -ar {rate} -ac {channels} -i - -bitexact -c:a {codec} {name}", samples.tobytes())
        decoded = torch.tensor(np.frombuffer(ffmpeg(f"-i {name} -f f32le -"), "<f4")).view(-1, channels).double()
        mixed = torchaudio.functional.resample(decoded.T, rate, RATE).mean(0)
        cases[name] = {"count": len(mixed), "samples": numbers(mixed[::7], 6)}
    return cases


def mels() -> list[Json]:
    """Of a formula that ends in silence."""
    cases = []
    for count, rate, fft, window, hop, bands, lowest, highest in [
        (2000, 24000, 960, 960, 240, 128, 0, 12000),
        (1000, 16000, 512, 400, 160, 20, 20, 7600),
        (60, 11025, 101, 77, 25, 6, 0, 5000),
        (9000, 48000, 8192, 8192, 4000, 12, 0, 24000),
    ]:
        places = torch.arange(count)
        samples = (places**2 % 251 - 125) / 128 * (places < count * 2 // 3)
        transform = torchaudio.transforms.MelSpectrogram(
            rate, fft, window, hop, lowest, highest, n_mels=bands, power=1, wkwargs={"dtype": torch.float64}
        )
        values = transform.double()(samples.double()).clamp(min=1e-7).log().T
        shape = {"rate": rate, "fft": fft, "window": window, "hop": hop, "bands": bands}
        cases.append(shape | {"count": count, "lowest": lowest, "highest": highest, "values": numbers(values, 4)})
    return cases


def write_videos() -> None:
    """Each quarter of each frame has a grey of its own."""
    greys = RANDOM.integers(30, 226, (12, 2, 2), np.uint8)
    frames = greys.repeat(8, 1).repeat(16, 2).tobytes()
    raw = "-f rawvideo -pix_fmt gray -s 32x16 -r 10 -i -"
    h264 = "-bitexact -c:v libx264 -pix_fmt yuv420p -x264-params b-adapt=0:scenecut=0"
    ffmpeg(f"{raw} -f lavfi -i sine=r=8000:d=0.2 {h264} plain.mp4", frames)
    ffmpeg("-ss 0.35 -display_rotation 90 -i plain.mp4 -an -c copy -bitexact edited.mp4")
    ffmpeg("-display_rotation 180 -display_hflip -i plain.mp4 -an -c copy -bitexact flipped.mp4")
    halved = "select=not(mod(n\\,2)),setsar=2 -fps_mode vfr"
    ffmpeg(f"{raw} -vf {halved} -bitexact -c:v ffv1 -pix_fmt bgr0 -live 1 live.mkv", frames)
    first = ffmpeg(f"{raw} -frames:v 4 {h264} -f mpegts -", frames)
    second = ffmpeg(f"{raw} -frames:v 4 -vf vflip,scale=64:48 {h264} -f mpegts -", frames)
    (OUT / "resized.ts").write_bytes(first + second)
    ffmpeg("-f lavfi -i color=s=16x16:d=0.04 -vf setsar=4000:max=4000 -bitexact -c:v ffv1 stretched.mkv")


def videos() -> Json:
    """The middle of each quarter of each frame, as ffmpeg shows it when left to itself."""
    write_videos()
    cases = {}
    for name, width, height, rate in [
        ("plain.mp4", 32, 16, 10),
        ("edited.mp4", 16, 32, 10),
        ("flipped.mp4", 32, 16, 10),
        ("live.mkv", 64, 16, 5),
        ("resized.ts", 32, 16, 10),
    ]:
        data = ffmpeg(f"-i {name} -s {width}x{height} -fps_mode passthrough -f rawvideo -pix_fmt rgb24 -")
        frames = np.frombuffer(data, np.uint8).reshape(-1, height, width, 3)
        greys = frames[:, height // 4 :: height // 2, width // 4 :: width // 2, 1].reshape(-1, 4).tolist()
        cases[name] = {"width": width, "height": height, "rate": rate, "sound": name == "plain.mp4", "greys": greys}
    return cases


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    expected = {"pictures": pictures(), "resizes": resizes(), "sounds": sounds(), "mels": mels(), "videos": videos()}
    (OUT / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
