"""The chat formats of Gemma, Mistral, Muse, GLM and Qwen: their reasoning, their ends of a turn and their efforts."""

import json

import pytest
from harness import MODELS
from schemas import response_format
from scripted import scripted_model

HELLO = [{"role": "user", "content": "Hello"}]


def ending_in(prompt, *mentions):
    """A template that also mentions some markers."""
    return "{# " + " ".join(mentions) + " #}{{ messages[0].content }}" + prompt


GEMMA_MARKERS = ["<|channel>", "<channel|>", "<turn|>", "<|tool_response>"]
GEMMA = ending_in("?", *GEMMA_MARKERS), GEMMA_MARKERS
GEMMA_OPENED = ending_in("<|channel>thought{{ '\\n' }}", *GEMMA_MARKERS), GEMMA_MARKERS
GEMMA_3 = ending_in("?", "<end_of_turn>"), ["<end_of_turn>", "<eos>"]
MISTRAL = ending_in("?", "[THINK]"), ["[THINK]", "[/THINK]", "<think>"]
MISTRAL_BY_VOCABULARY = ending_in("?"), ["[THINK]", "[/THINK]"]
MUSE = ending_in("?", "to=self", "<|eom|>"), ["<|eom|>", "<|eot|>"]  # a script cannot repeat <|message|> as a token
GLM = ending_in("<think>", "<|observation|>"), ["<|observation|>"]
MUSE_THINKS = [" to=self<|message|>", "Hm.", "<|eom|>", "<|start|>assistant to=user<|message|>"]


def chat(client, folder, dialect, pieces, **options):
    model = scripted_model(folder / "model", pieces, template=dialect[0], special=dialect[1])
    reply = client.call("chat", model=model, messages=HELLO, max_tokens=12, **options)
    assert reply["finish_reason"] == "stop"
    return reply["message"].get("reasoning_content", ""), reply["message"]["content"]


@pytest.mark.parametrize("options", [{}, {"response_format": response_format({"enum": ["Hi"]})}], ids=["free", "held"])
@pytest.mark.parametrize(
    ("dialect", "reasoning", "end"),
    [
        (GEMMA, ["<|channel>", "thought", "\nHm.\n", "<channel|>"], "<turn|>"),
        (GEMMA_OPENED, ["Hm.", "<channel|>"], "<|tool_response>"),
        (MISTRAL, ["[THINK]", "Hm.", "[/THINK]"], "<|end|>"),
        (MISTRAL_BY_VOCABULARY, ["[THINK]", "Hm.", "[/THINK]"], "<|end|>"),
        (MUSE, MUSE_THINKS, "<|eot|>"),
        (GLM, ["Hm.", "</think>"], "<|user|>"),
        (GLM, ["Hm.", "</think>"], "<|observation|>"),
    ],
    ids=["gemma", "gemma-opened", "mistral", "mistral-vocabulary", "muse", "glm", "glm-call"],
)
def test_reasoning_is_set_apart_and_the_turn_ends(client, folder, dialect, reasoning, end, options):
    assert chat(client, folder, dialect, [*reasoning, '"Hi"', end, "more"], **options) == ("Hm.", '"Hi"')


@pytest.mark.parametrize("end", GEMMA_3[1])
def test_gemma_3_ends_its_turn(client, folder, end):
    assert chat(client, folder, GEMMA_3, ["Hi", end, "more"]) == ("", "Hi")


def test_muse_goes_on_after_its_reasoning_whatever_its_config_lists(client, folder):
    model = scripted_model(folder / "model", [*MUSE_THINKS, "Hi", "<|eot|>"], template=MUSE[0], special=MUSE[1])
    ends = client.call("tokenize", model=model, text="<|eom|><|eot|>")["tokens"]
    (folder / "model/generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    assert client.call("chat", model=model, messages=HELLO)["message"]["content"] == "Hi"


def test_a_call_can_be_forced_from_muse(client, folder):
    pieces = [" to=clock<|message|>", "{}", "<|eot|>"]
    model = scripted_model(folder / "model", pieces, template="{{ tools }}" + MUSE[0], special=MUSE[1])
    tools = [{"type": "function", "function": {"name": "clock"}}]
    reply = client.call("chat", model=model, messages=HELLO, tools=tools, tool_choice="required", max_tokens=3)
    assert [call["function"] for call in reply["message"]["tool_calls"]] == [{"name": "clock", "arguments": "{}"}]


def taking(*efforts):
    check = "{{ raise_exception('unexpected effort') if reasoning_effort not in " + repr(efforts) + " }}"
    return check + "{{ reasoning_effort }} {{ messages[0].content }}"


@pytest.mark.parametrize(
    ("template", "asked", "shown"),
    [
        (taking("xhigh", "medium", "low"), "medium", "medium"),
        (taking("xhigh", "medium", "low"), "high", "xhigh"),
        (taking("xhigh", "medium", "low"), "max", "xhigh"),
        (taking("xhigh", "medium", "low"), "minimal", "low"),
        (taking("xhigh", "high", "low", "off"), "medium", "high"),
        (taking("xhigh", "high", "low", "off"), "none", "off"),
        ("{{ reasoning_strength }} {{ messages[0].content }}", "minimal", "low"),
        ("{{ '<|think|>' if enable_thinking else 'no' }} {{ messages[0].content }}", "low", "<|think|>"),
        ("{{ '<|think|>' if enable_thinking else 'no' }} {{ messages[0].content }}", "none", "no"),
    ],
)
@pytest.mark.arithmetic
def test_an_effort_becomes_the_nearest_that_the_template_takes(client, template, asked, shown):
    prompt = client.call("render", model=MODELS / "llama", template=template, messages=HELLO, reasoning_effort=asked)
    assert prompt["text"] == f"{shown} Hello"
