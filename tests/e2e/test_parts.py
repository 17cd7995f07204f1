"""Reasoning and tool calls, out of a model and back into its template. The grammars are tested in tests/unit."""

import json
import shutil

import pytest
from cli_fixtures import ending
from harness import MODELS
from scripted import scripted_model
from tool_calls import (
    ASK,
    CALL,
    FORECAST,
    GRANITE,
    HARMONY,
    HARMONY_CALL,
    HARMONY_MARKERS,
    HERMES_REPLY,
    OPENS_THINK,
    THINKS,
    TOOLS,
    TURNS,
    XML,
    XML_REPLY,
    calling,
    chat,
    result_of,
)

# Like the publishers' templates in what they name, and in what they cannot render.


@pytest.mark.parametrize(
    ("template", "special", "pieces", "wanted"),
    [
        (THINKS, [], HERMES_REPLY, ("Hm.", "Wait.", [FORECAST, FORECAST])),
        (XML, [], XML_REPLY, ("Hm.", "", [FORECAST])),
        (TURNS + "!", ["<think>", "</think>"], ["<think>", "Hm.", "</think>", CALL], ("Hm.", "", [FORECAST])),
        (GRANITE, ["<|tool_call|>"], ["Wait.", "<|tool_call|>", f"[{CALL}]"], ("", "Wait.", [FORECAST])),
        (GRANITE, ["<|tool_call|>"], ["<tool_call>", f"[{CALL}]"], ("", "", [FORECAST])),
        (TURNS + "!", [], [CALL.replace("arguments", "parameters")], ("", "", [FORECAST])),
        (HARMONY, HARMONY_MARKERS, HARMONY_CALL, ("", "", [FORECAST])),
    ],
    ids=["hermes", "xml", "vocabulary", "granite", "granite 3.1", "llama", "harmony"],
)
def test_the_template_and_the_vocabulary_choose_the_syntax(client, folder, template, special, pieces, wanted):
    model = scripted_model(folder / "model", pieces, template=template, special=special)
    assert chat(client, model, tools=TOOLS) == (*wanted, "tool_calls")
    assert chat(client, model, tools=TOOLS, tool_choice="none")[2:] == ([], "stop")


def test_markers_that_the_model_does_not_have_are_text(client, folder):
    model = scripted_model(folder / "model", HERMES_REPLY, template=TURNS + "!")
    assert chat(client, model, tools=TOOLS) == ("", "".join(HERMES_REPLY), [], "stop")


def test_completion_is_not_parsed(client, folder):
    model = scripted_model(folder / "model", HERMES_REPLY, template=THINKS)
    assert client.call("complete", model=model, prompt="a")["text"] == "".join(HERMES_REPLY)


def test_a_reply_cut_in_a_call_keeps_its_text(client, folder):
    model = scripted_model(folder / "model", XML_REPLY, template=XML)
    assert chat(client, model, tools=TOOLS, max_tokens=3) == ("Hm.", "".join(XML_REPLY[1:3]), [], "length")
    assert chat(client, model, tools=TOOLS, max_tokens=4) == ("Hm.", "", [FORECAST], "length")


def test_only_the_template_opens_the_reasoning(client, folder):
    model = scripted_model(folder / "model", ["One. ", "Two."], template=OPENS_THINK)
    assert chat(client, model, stop=".") == ("One. Two.", "", [], "stop")
    assert chat(client, model, stop=".", reasoning_effort="none") == ("", "One", [], "stop")
    (folder / "model/chat_template.jinja").write_text("{# <think> #}{{ messages[0].content }}")
    reply = client.call("chat", model=model, messages=[{"role": "user", "content": "<think>"}])
    assert reply["message"] == {"role": "assistant", "content": "One. Two."}


def test_harmony_goes_on_after_the_end_of_a_message(client, folder):
    """The checkpoint names <|end|> as its only end token."""
    pieces = [
        "<|channel|>analysis<|message|>",
        "Hm.",
        "<|end|>",
        "<|channel|>final<|message|>Hi",
        "<|return|>",
        "never",
    ]
    model = scripted_model(folder / "model", pieces, template=HARMONY)
    assert chat(client, model) == ("Hm.", "Hi", [], "stop")


@pytest.mark.parametrize(("marker", "in_template"), [("<|im_end|>", True), ("<|eot_id|>", True), ("</s>", False)])
def test_usual_end_tokens_are_known(client, folder, marker, in_template):
    template = (marker if in_template else "") + "!"
    model = scripted_model(folder / "model", ["one", marker, "two"], template=template, special=[marker])
    assert chat(client, model)[1] == "one"
    end = json.loads((folder / "model/config.json").read_text())["eos_token_id"]
    (folder / "model/generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    assert chat(client, model)[1] == ("one" if in_template else "onetwo")


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 9}, {"temperature": 9, "top_k": 5}])
def test_ids_without_text_are_never_drawn(client, options):
    biases = {str(token): 100 for token in range(294, 301)}
    options |= {"logit_bias": biases, "max_tokens": 40, "ignore_eos": True}
    assert max(client.call("complete", model=MODELS / "llama", prompt=[300], **options)["tokens"]) < 294


@pytest.fixture
def render(client, folder):
    def rendered(template, messages=ASK, **options):
        shutil.rmtree(folder / "model", ignore_errors=True)
        model = scripted_model(folder / "model", ["Hi"], template=template, special=["<|tool_call|>"])
        return client.call("render", model=model, messages=messages, **options)

    return rendered


def test_harmony_takes_back_any_reply(render):
    turn = calling("1", "2", content="Wait.", reasoning_content="Hm.")
    text = render(HARMONY, [turn, result_of("2"), result_of("1"), *ASK], tools=TOOLS)["text"]
    calls = 'Hm.\n\nWait.<|channel|>{"zip": "1"};rain in 1;<|channel|>{"zip": "2"};rain in 2;'
    assert text == f";forecast;{calls}Rain?;<|assistant|>"


def test_granite_takes_calls_back_as_content(client, folder, render):
    prompt = render(GRANITE, [calling('é/"<|tool_call|>, :', "2", content="Wait."), result_of("2")])
    calls = [{"name": "forecast", "arguments": {"zip": code}} for code in ('é/"<|tool_call|>, :', "2")]
    assert prompt["text"] == f"assistant:Wait.<|tool_call|>{json.dumps(calls, ensure_ascii=False)};tool:rain in 2;"
    [marker] = client.call("tokenize", model=folder / "model", text="<|tool_call|>")["tokens"]
    assert prompt["tokens"].count(marker) == 1

    text = render("{# assistant_tool_call #}" + GRANITE, [calling("2"), result_of("2")])["text"]
    assert text == f"assistant_tool_call:{json.dumps(calls[1:])};tool_response:rain in 2;"


def test_effort_is_put_in_the_models_terms(client, folder, render):
    steps = "{{ enable_thinking }},{{ medium_effort }},{{ reasoning_effort }}"
    cases = [("none", "False,,none"), ("low", "True,True,low"), ("high", "True,,high"), ("own", ",,own")]
    for effort, wanted in cases:
        assert render(steps, reasoning_effort=effort)["text"] == wanted
    for effort, wanted in [("none", "low"), ("medium", "medium"), ("xhigh", "high")]:
        assert render(HARMONY, reasoning_effort=effort)["text"].startswith(f"{wanted};")
    options = {"model": folder / "model", "messages": ASK, "reasoning_effort": "hihg"}
    assert "low, medium or high" in client.refused("invalid_request", "chat", **options)


def test_moe_keeps_reasoning_out_of_stdout(moe):
    moe.model("m", ["Hm\x1b", ".", "</think>", "Hi"], template=OPENS_THINK)
    assert moe("run", "m", "a") == ("Hi", "Hm␛.\n\n")
    assert moe.json("run", "m", "a")["message"]["reasoning_content"] == "Hm\x1b."
    out, err = moe("run", "m", "a", "--max-tokens", "2")
    assert out == "" and "still reasoning when max-tokens" in err
    assert "no answer" in moe("run", "m", "a", "--stop", "H")[1]
    assert moe("run", "m", "a", "--think=false", "--max-tokens", "2") == ("Hm\x1b.", "")


def test_moe_says_when_reasoning_cannot_be_turned_off(moe):
    moe.model("m", ["<think>", "Hm.", "</think>", "Hi"], template=THINKS)
    assert "even with think set to false" in moe("run", "m", "a", "--think=false")[1]
    assert moe("run", "m", "a") == moe("run", "m", "a", "--think") == ("Hi", "Hm.\n\n")
    assert "if its chat template allows" in moe("run", "m", "a", "--max-tokens", "2")[1]


def test_moe_dims_reasoning_and_keeps_it_in_the_history(moe, stand_in):
    message = {"role": "assistant", "content": "Hi", "reasoning_content": "Hm."}
    stand_in.deltas["chat"] = [{"reasoning_content": "Hm."}, {"content": "Hi"}]
    stand_in.results["chat"]["message"] = message
    terminal = moe.terminal("run", "m", "--think=false")
    for line in ("one", "two"):
        terminal.expect_exact("\n> ")
        terminal.send(line + "\r")
        terminal.expect_exact("\x1b[2mHm.\x1b[22m\r\n\r\nHi\r\n")
    assert stand_in.last("chat")["messages"][1] == message
    assert stand_in.last("chat")["reasoning_effort"] == "none"

    moe.env["NO_COLOR"] = "1"
    terminal = moe.terminal("run", "m", "one", "--think")
    assert ending(terminal) == 0 and terminal.before.endswith("Hm.\r\n\r\nHi\r\n") and "[2m" not in terminal.before
    assert stand_in.last("chat")["chat_template_kwargs"] == {"enable_thinking": True, "thinking": True}
