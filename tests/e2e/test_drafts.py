"""Speculative decoding changes nothing but the number of passes."""

import miniatures
import pytest
from checks import GREEDY, TIERS
from harness import MODELS
from miniatures import CHECKPOINTS, edit_tensor
from multimodal import COMET, MIMO, asking, copy, part
from scripted import scripted_model

daemons, tier, client = miniatures.daemons, miniatures.tier, miniatures.client
PROMPT = [7 * at % 250 for at in range(50)]
FEW_WORDS = {"logit_bias": {"5": 40, "6": 40, "7": 40}}  # so that drafts are often right, and often not
SAMPLINGS = {"greedy": GREEDY, "drawn": {"temperature": 1, "seed": 3, "frequency_penalty": 0.1, "ignore_eos": True}}


def assert_unchanged(client, drafting, **options):
    """Bit for bit, and so is a reply that goes on from the cached sequence."""
    replies = []
    for each in {"draft": "off"}, drafting:
        client.call("unload", all=True)
        reply = client.call("complete", prompt=PROMPT, max_tokens=100, logprobs=True, **each, **options)
        later = client.call(
            "complete", prompt=PROMPT + reply["tokens"], max_tokens=3, logprobs=True, draft="off", **options
        )
        assert later["usage"]["cached_tokens"] == len(PROMPT) + 99
        replies.append([reply["tokens"], reply["logprobs"], later["logprobs"]])
    assert replies[0] == replies[1]
    assert 0 < reply["timings"]["accepted_tokens"] < reply["timings"]["drafted_tokens"]


@pytest.mark.parametrize("tier", [TIERS[0], TIERS[-1]])
@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("model", [COMET, MIMO, CHECKPOINTS / "gpt_oss-mxfp4"], ids=["mamba", "window", "codes"])
@pytest.mark.arithmetic
def test_lookup_leaves_a_reply_as_it_was(client, model, sampling):
    assert_unchanged(client, {"draft": "lookup", "draft_tokens": 7}, model=model, **FEW_WORDS, **SAMPLINGS[sampling])


@pytest.mark.parametrize("tier", [TIERS[0], TIERS[-1]])
@pytest.mark.parametrize("name", ["qwen3_5", "qwen4_moe", "gemma4_text", "lfm2", "glm4_moe_lite"])
def test_rejected_drafts_leave_no_trace_in_any_kind_of_state(client, name):
    options = {"model": CHECKPOINTS / name, **FEW_WORDS, **SAMPLINGS["drawn"]}
    assert_unchanged(client, {"draft": "lookup", "draft_tokens": 7}, **options)


def with_few_words(model, folder):
    """A copy whose head has three rows that are not zero, so that its MTP heads are often right."""

    def keep_three(tensor):
        size = 3 * len(tensor["data"]) // tensor["shape"][0]
        return tensor | {"data": tensor["data"][:size].ljust(len(tensor["data"]), b"\0")}

    model, name = copy(model, folder), "language_model.lm_head.weight" if model == COMET else "lm_head.weight"
    edit_tensor(model, name, keep_three)
    return model


@pytest.mark.parametrize("model", [COMET, MIMO], ids=["chained", "stacked"])
def test_mtp_leaves_a_reply_as_it_was(client, folder, model):
    assert_unchanged(client, {"draft": "mtp", "draft_tokens": 3}, model=with_few_words(model, folder), **GREEDY)


@pytest.mark.parametrize("draft", ["lookup", "mtp"])
def test_drafts_are_checked_on_a_gpu(card, folder, draft):
    client, options = card.start().connect(), {"model": with_few_words(COMET, folder), "prompt": PROMPT[:9]}
    options |= {"max_tokens": 24, "temperature": 0.1, "seed": 1, "ignore_eos": True, "presence_penalty": 0.1}
    options |= FEW_WORDS | {"temperature": 5} if draft == "lookup" else {}
    plain = client.call("complete", draft="off", **options)
    reply = client.call("complete", draft=draft, draft_tokens=2, **options)
    assert reply["tokens"] == plain["tokens"]
    assert 0 < reply["timings"]["accepted_tokens"] < reply["timings"]["drafted_tokens"]


@pytest.mark.parametrize("draft", ["lookup", "mtp"])
def test_drafts_follow_a_picture(client, draft):
    options = {"model": MIMO, "messages": asking(part(MIMO, "wide.png")), "max_tokens": 40, **FEW_WORDS, **GREEDY}
    reply = client.call("chat", draft=draft, draft_tokens=3, **options)
    assert reply["timings"]["drafted_tokens"] > 0
    assert reply["tokens"] == client.call("chat", draft="off", **options)["tokens"]


@pytest.mark.parametrize(
    ("options", "text"),
    [({"max_tokens": 11}, "abc" * 3 + "ab"), ({"context_size": 13}, "abc" * 4), ({"stop": "bcabcabcabca"}, "a")],
)
def test_a_reply_ends_amid_right_drafts(client, folder, options, text):
    model = scripted_model(folder / "model", list("abc"), loop=True)
    reply = client.call("complete", model=model, prompt=[1], draft_tokens=15, temperature=0, **options)
    assert reply["text"] == text
    assert reply["timings"]["accepted_tokens"] > 2


def test_replies_at_once_share_the_mtp_heads(client, folder):
    options = {"model": with_few_words(MIMO, folder), "max_tokens": 60, **GREEDY}
    prompts = [PROMPT[:size] for size in (3, 20, 50)]
    wanted = [client.call("complete", prompt=prompt, draft="off", **options)["tokens"] for prompt in prompts]
    kinds = ["interactive", "normal", "normal"]
    sent = [
        client.send("complete", prompt=prompt, draft="mtp", draft_tokens=2, priority=priority, **options)
        for prompt, priority in zip(prompts, kinds, strict=True)
    ]
    assert [client.wait(request)["tokens"] for request in sent] == wanted


def test_mtp_heads_that_cannot_be_had_are_refused_only_if_asked_for(start):
    daemon = start()
    client, options = daemon.connect(), {"prompt": PROMPT, "max_tokens": 9, **GREEDY}
    assert "MTP" in client.refused("unsupported", "complete", model=MODELS / "llama", draft="mtp", **options)
    assert "auto, off, lookup or mtp" in client.refused(
        "invalid_request", "complete", model=MIMO, draft="on", **options
    )
    client.call("complete", model=MIMO, draft="off", **options)
    size = client.call("ps")[0]["ram_bytes"]
    daemon.stop()

    client = start("--ram-budget", str(size)).connect()
    assert "free beside it" in client.refused("out_of_memory", "complete", model=MIMO, draft="mtp", **options)
    assert len(client.call("complete", model=MIMO, **options)["tokens"]) == 9
