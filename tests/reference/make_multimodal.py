"""Writes tests/fixtures/multimodal/: a tiny random Comet and MiMo-V2 with towers and MTP heads, and their results.

expected.json lists the cases. `tokens` is the expanded prompt, logprobs[i] is of tokens[i + 1], those from `first` on
follow the last medium, and `drift` is how far 8-bit activations move those. stages.safetensors holds:

    image.patches, .tower, .rows    of wide.png; patches go by units of 2 by 2, and the tower is before any last norm
    video.rows                      of clip.mkv, after any pruning
    sound.mel, .features, .rows     of chords.wav; the features are what the RVQ takes
    mtp.tokens, mtp.K.logits        row i is for token t + K + 2, when the trunk has read up to token t = 72 + i

It prints how far some mistakes would move each case. Run it from the project's root, with ffmpeg and the packages of
requirements.txt.
"""

import argparse
import random
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from formats.files import Tensors, write_json, write_tensors
from formats.oracle import Rounding
from multimodal import comet, mimo
from multimodal.common import WORDS, Messages, Oracle, turn
from torch import Tensor

OUT = Path("tests/fixtures/multimodal")
TIE = 2e-4  # the least lead of a chosen expert over one that is not
TAIL = "Tell me what it holds, from the start to the end, and which of its parts stand out."
CLOSERS = ["</img>", "<|vision_end|>", "<|mimo_video_end|>", "<|mimo_audio_end|>"]
SIGHTS = {
    "image": [turn("Look:", "wide.png", TAIL)],
    "two images": [turn("small.png", "One."), turn("Go on.", role="assistant"), turn("Two:", "wide.png", TAIL)],
    "large image": [turn("large.png", TAIL)],
    "video": [turn("Watch ", "clip.mkv", TAIL)],
}
SOUNDS = {
    "sound": [turn("Listen:", "chords.wav", TAIL)],
    "resampled sound": [turn("stereo.wav", TAIL)],
    "video with sound": [turn("Watch ", "talk.mkv", TAIL)],
}
FAMILIES: dict[str, tuple[Callable[[Path], None], Callable[[Path], Oracle], dict[str, Messages]]] = {
    "comet": (comet.write, comet.Comet, SIGHTS),
    "mimo": (mimo.write, mimo.MiMo, SIGHTS | SOUNDS),
}


def routes_clearly(oracle: Oracle, run: Callable[[], Any]) -> bool:
    leads = []

    def note(router: Any, given: Any, _: Any) -> None:
        scores = (given[0] @ router.weight.T).sigmoid() + router.e_score_correction_bias
        leads.append(float(-scores.topk(router.top_k + 1).values.diff()[..., -1].max()))

    with ExitStack() as stack:
        for module in oracle.networks.modules():
            if hasattr(module, "e_score_correction_bias"):
                stack.enter_context(module.register_forward_hook(note))
        run()
    return min(leads) > TIE


def scores(oracle: Oracle, messages: Messages) -> Tensor:
    tokens, logits = oracle.read(messages)
    return logits.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]


def drift(oracle: Oracle, run: Callable[[], Tensor], mistakes: list[str]) -> dict[str, float]:
    """How far 8-bit activations move the result. Prints that, and how far each mistake does that moves it at all."""

    def report(name: str, errors: Tensor) -> dict[str, float]:
        sizes = {"median": errors.median(), "mean": errors.mean(), "max": errors.max()}
        if errors.max() > 0:
            print(f"    {name:42}", *(f"{key} {size:.4f}" for key, size in sizes.items()))
        return {key: round(float(size), 5) for key, size in sizes.items()}

    exact = run()
    for oracle.mistake in mistakes:
        report(oracle.mistake, (run() - exact).abs())
    oracle.mistake = ""
    with Rounding(oracle, None):
        return report("(8-bit activations)", (run() - exact).abs())


def expect(oracle: Oracle, name: str, turns: Messages) -> tuple[dict[str, Any], Tensors]:
    """The case, and the stages that are named after it. The system turn varies until no router meets a near tie."""
    attempts = ([turn(f"Take {attempt}.", role="system"), *turns] for attempt in range(1, 200))
    messages = next(each for each in attempts if routes_clearly(oracle, partial(oracle.read, each)))
    tokens, logprobs = oracle.read(messages)[0], scores(oracle, messages)
    stages = {key: value for key, value in oracle.stages.items() if key.startswith(f"{name}.")}
    first = max(at for at, token in enumerate(oracle.tokenizer.convert_ids_to_tokens(tokens)) if token in CLOSERS)
    print(f"  {name}: {len(tokens)} tokens, {len(logprobs) - first} after the media")
    rough = drift(oracle, lambda: scores(oracle, messages)[first:], oracle.MISTAKES)
    rounded = [round(value, 5) for value in logprobs.tolist()]
    case = {"name": name, "messages": messages, "tokens": tokens, "logprobs": rounded, "first": first, "drift": rough}
    return case, stages


def expect_drafts(oracle: Oracle) -> Tensors:
    attempts = (torch.randint(WORDS, (1, 80)) for _ in range(200))
    tokens = next(each for each in attempts if routes_clearly(oracle, partial(oracle.drafts, each)))
    print("  drafts")
    drift(oracle, partial(oracle.drafts, tokens), oracle.DRAFT_MISTAKES)
    logits = {f"mtp.{depth}.logits": rows for depth, rows in enumerate(oracle.drafts(tokens))}
    return logits | {"mtp.tokens": tokens[0].int()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="write only these families (default: both)")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    for family in parser.parse_args().names or FAMILIES:
        print(family)
        folder, (write, load, prompts) = OUT / family, FAMILIES[family]
        shutil.rmtree(folder, ignore_errors=True)
        random.seed(1)
        torch.manual_seed(1)
        write(folder)
        oracle = load(folder)
        cases, stages = [], expect_drafts(oracle)
        for name, turns in prompts.items():
            case, own = expect(oracle, name, turns)
            cases.append(case)
            stages |= own
        write_json(folder / "expected.json", cases)
        write_tensors(folder, stages, "stages.safetensors")


if __name__ == "__main__":
    main()
