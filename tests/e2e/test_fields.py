"""A field of OpenAI, llama-server or vLLM that would change the answer is obeyed, or else refused by name. The names
and defaults here are those of their sources."""

import json
import re

import pytest
from harness import MODELS
from infill_markers import GRANITE
from scripted import scripted_model
from tool_calls import ASK, HERMES_REPLY, THINKS, TOOLS
from web import CHAT, HELLO, TEXT

INFILL = "/infill"
SEVEN = {"const": 7}


@pytest.fixture
def body(web, folder):
    """It suits all three routes. The model says ALPHABETAGAMMA."""
    model = scripted_model(folder / "model", ["ALPHA", "BETA", "GAMMA"], special=GRANITE)
    return {"model": web.name(model), "messages": HELLO, "prompt": "\n" * 8, "input_prefix": "", "input_suffix": ""}


def said(web, path, body):
    reply = web.json(path, body)
    if path == INFILL:
        return reply["content"]
    return reply["choices"][0]["text"] if path == TEXT else reply["choices"][0]["message"]["content"]


def test_a_schema_holds_under_each_of_its_names(web, body):
    for fields in [
        {"json_schema": SEVEN},
        {"json_schema": {"name": "n", "schema": SEVEN}},
        {"guided_json": SEVEN, "response_format": {"type": "text"}},
        {"guided_json": json.dumps(SEVEN)},
        {"structured_outputs": {"json": SEVEN, "regex": None, "disable_any_whitespace": False}},
        {"response_format": {"type": "json_schema", "json_schema": SEVEN}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "json_schema": SEVEN}}},
    ]:
        for path in CHAT, TEXT:
            assert json.loads(said(web, path, body | fields | {"max_tokens": 99})) == 7, fields
    assert said(web, TEXT, body | {"structured_outputs": {"json_object": True}}).lstrip().startswith("{")


@pytest.mark.parametrize("template", [True, THINKS], ids=["plain", "thinks"])
def test_a_regex_or_a_choice_is_the_whole_text(web, folder, template):
    body = {"model": web.name(scripted_model(folder / "model", ["\n"], template=template)), "messages": HELLO}
    for fields, pattern in [
        ({"guided_choice": ['a "b"', "7"]}, 'a "b"|7'),
        ({"structured_outputs": {"choice": ["\n7"]}}, "\n7"),
        ({"guided_regex": r"\d{3}|no"}, r"\d{3}|no"),
        ({"structured_outputs": {"regex": " ?[x-z]{2}"}}, " ?[x-z]{2}"),
    ]:
        for seed in range(4):
            for path in CHAT, TEXT:
                assert re.fullmatch(pattern, said(web, path, body | fields | {"seed": seed, "prompt": "a"}))


def test_other_names_for_sampling_are_obeyed(web, body):
    beta = web.rpc.call("complete", model="m", prompt="a")["tokens"][1]
    for path in CHAT, TEXT, INFILL:
        assert said(web, path, body | {"n_predict": 1}) == "ALPHA"
        assert said(web, path, body | {"stop_token_ids": [beta]}) == "ALPHA"
        assert said(web, path, body | {"stop_token_ids": [beta], "ignore_eos": True, "max_tokens": 9}) == "ALPHA"
        assert "BETA" not in said(web, path, body | {"logit_bias": [[beta, False]], "max_tokens": 3})
    assert len(web.json(CHAT, body | {"n_cmpl": 2, "n": 1})["choices"]) == 2
    assert len(web.json(TEXT, body | {"n_probs": 3})["choices"][0]["logprobs"]["top_logprobs"][0]) == 3


def test_penalties_and_samplers_are_llama_servers(web):
    body = {"model": web.name(MODELS / "llama"), "prompt": "Hello", "max_tokens": 40, "seed": 1, "temperature": 0}

    def text(**fields):
        return said(web, TEXT, body | fields)

    assert (
        text(repeat_penalty=0.1)
        == text(repetition_penalty=0.1, repeat_penalty=1)
        == text(repetition_penalty=0.1)
        != text()
    )
    assert text(repeat_penalty=0.1, repeat_last_n=0) == text(repeat_penalty=0.1, samplers="kt") == text()
    assert (
        text(top_k=1, temperature=9, samplers=["temperature"])
        == text(temperature=9, top_k=0, top_p=1, min_p=0)
        != text()
    )


@pytest.mark.parametrize("penalty", [{"repetition_penalty": 100}, {"presence_penalty": 99}, {"frequency_penalty": 99}])
def test_penalties_look_at_the_last_n_tokens(web, penalty):
    body = {"model": web.name(MODELS / "llama"), "prompt": "Hello", "max_tokens": 60, "temperature": 0}
    body["ignore_eos"] = True
    whole, windowed = (said(web, TEXT, body | penalty | {"repeat_last_n": n}) for n in (-1, 1))
    assert (
        windowed != whole == said(web, TEXT, body | penalty) == said(web, TEXT, body | penalty | {"repeat_last_n": 99})
    )
    assert web.rpc.call("complete", **body, **penalty, repetition_window=1)["text"] == windowed
    web.rpc.call("configure", model="m", settings=penalty)
    assert said(web, TEXT, body | {"repeat_last_n": 1}) == windowed


def test_greedy_stays_greedy_whatever_samplers_lists(web):
    body = {"model": web.name(MODELS / "llama"), "prompt": "Hello", "max_tokens": 40, "temperature": 0}
    assert said(web, TEXT, body | {"samplers": ["top_k"]}) == said(web, TEXT, body)


def test_llama_cpps_random_seed_is_no_seed(web):
    body = {"model": web.name(MODELS / "llama"), "prompt": "Hello", "max_tokens": 40, "temperature": 9}
    assert len({said(web, TEXT, body | {"seed": 2**32 - 1}) for _ in range(3)}) > 1


def test_an_adapter_with_no_weight_asks_for_nothing(web, body):
    assert said(web, CHAT, body | {"lora": [{"id": 0, "scale": 0}]}) == "ALPHABETAGAMMA"


@pytest.mark.parametrize("name", ["max_completion_tokens", "top_k"])
def test_a_range_includes_minus_one_where_that_is_allowed(web, body, name):
    assert "from -1 to" in web.refused(400, CHAT, body | {name: -5})["message"]


def test_a_regex_cannot_escape_its_anchors(web, body):
    assert web.refused(400, CHAT, body | {"guided_regex": "a)|(b"})["param"] == "guided_regex"
    assert said(web, CHAT, body | {"guided_regex": r"[)]\)(a)"}) == "))a"


@pytest.mark.parametrize(
    "fields",
    [{"response_format": {"type": "json_object", "schema": schema}} for schema in ({}, True, {"required": ["a"]})]
    + [{"format": "json"}, {"format": {"const": {}}}],
)
def test_an_object_is_given_where_one_is_asked_for(web, folder, fields):
    body = {"model": web.name(scripted_model(folder / "model", ["77"])), "messages": HELLO, "max_tokens": 30}
    assert said(web, CHAT, body | fields).lstrip().startswith("{")


@pytest.mark.parametrize("fields", [{"template": "a"}, {"quantize": "q4"}, {"options": {"temperature": 0}}])
def test_fields_that_http_may_not_set_are_refused(web, body, fields):
    error = web.refused(400, CHAT, body | fields)
    assert (error["code"], [error["param"]]) == ("unsupported", list(fields))


def test_context_size_is_obeyed(web, body):
    assert web.refused(400, CHAT, body | {"context_size": 2})["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"enable_thinking": False}, {"chat_template_kwargs": {"enable_thinking": False}}),
        (
            {"enable_thinking": True, "chat_template_kwargs": {"a": 1}},
            {"chat_template_kwargs": {"a": 1, "enable_thinking": True}},
        ),
        ({"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}),
        ({"repeat_last_n": 8}, {"repeat_last_n": 8}),
        ({"messages": [{"role": "assistant", "content": "It", "prefix": True}]}, {"continue_final_message": True}),
    ],
)
def test_other_spellings_reach_a_remote_server(web, other, fields, wanted):
    web.rpc.call("configure", model="far", settings={"remote": other.url})
    web.json(CHAT, {"model": "far", "messages": HELLO} | fields)
    assert {name: other.asked[-1][2].get(name) for name in wanted} == wanted


def test_a_last_message_marked_as_a_prefix_is_continued(web, body):
    last = {"role": "assistant", "content": "It is"}
    marked = web.rpc.call("render", model="m", messages=[*HELLO, last | {"prefix": True}])
    assert marked == web.rpc.call("render", model="m", messages=[*HELLO, last], continue_final_message=True)


def test_a_system_setting_does_not_shift_the_message_that_is_blamed(web, body):
    web.rpc.call("configure", model="m", settings={"system": "Be brief."})
    error = web.refused(400, CHAT, body | {"messages": [{"role": "user", "content": 1}]})
    assert error["param"] == "messages[0].content" and error["message"].startswith("messages[0].content must")


def test_fields_that_shape_the_prompt_are_obeyed(web):
    template = "{{ messages[0].content }}{{ documents[0].text if documents }}{{ ' and so' if add_generation_prompt }}"
    web.rpc.call("configure", model=web.name(MODELS / "llama"), settings={"template": template})
    body = {"model": "m", "messages": HELLO, "prompt": "Hello", "max_tokens": 0}
    for path, fields, wanted in [
        (CHAT, {"add_generation_prompt": False}, "Hello"),
        (CHAT, {"documents": [{"text": " there"}]}, "Hello there and so"),
        (TEXT, {"add_special_tokens": False}, "Hello"),
    ]:
        count = len(web.rpc.call("tokenize", model="m", text=wanted)["tokens"])
        assert web.json(path, body | fields)["usage"]["prompt_tokens"] == count


def test_a_salt_keeps_a_cached_prompt_apart(web, body):
    usages = [web.json(CHAT, body | {"cache_salt": salt})["usage"] for salt in (None, "a", "b", "a")]
    assert [usage["prompt_tokens_details"]["cached_tokens"] > 0 for usage in usages] == [False, False, False, True]


def test_reasoning_and_tools_can_be_left_out(web, folder):
    body = {"model": web.name(scripted_model(folder / "model", HERMES_REPLY, template=THINKS)), "messages": ASK}
    body |= {"tools": TOOLS, "include_reasoning": False}
    alone = web.json(CHAT, body)
    assert "reasoning_content" not in json.dumps([alone, web.stream(CHAT, body)])
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS}}
    among = web.json(CHAT, body | {"tools": [*TOOLS, {"function": {"name": "other"}}], "tool_choice": choice})
    assert among["usage"]["prompt_tokens"] == alone["usage"]["prompt_tokens"]


# Each field's default at its own server, and a value that asks for something.
EVERYWHERE = {"grammar": ("", 'root ::= "a"'), "guided_grammar": (None, "a"), "grammar_lazy": (False, True)}
EVERYWHERE |= {"typical_p": (1.0, 0.9), "top_n_sigma": (-1.0, 2), "xtc_probability": (0.0, 0.5), "mirostat": (0, 2)}
EVERYWHERE |= {"dynatemp_range": (0, 1), "dry_multiplier": (0.0, 0.8), "adaptive_target": (-1, 0.5), "min_keep": (0, 5)}
EVERYWHERE |= {"lora": ([], [{"id": 0, "scale": 1}]), "reasoning_budget_tokens": (-1, 0), "min_tokens": (0, 9)}
EVERYWHERE |= {"post_sampling_probs": (False, True), "return_tokens": (False, True)}
OF_BOTH = {"use_beam_search": (False, True), "bad_words": ([], ["a"]), "allowed_token_ids": (None, [1])}
OF_BOTH |= {"include_stop_str_in_output": (False, True), "skip_special_tokens": (True, False), "best_of": (1, 2)}
OF_BOTH |= {"truncate_prompt_tokens": (None, 5), "prompt_logprobs": (None, 0), "return_token_ids": (False, True)}
OF_BOTH |= {"n_indent": (0, 2), "thinking_token_budget": (None, 9)}
OF_CHAT = {"modalities": (["text"], ["text", "audio"]), "web_search_options": (None, {}), "chat_template": (None, "a")}
OF_CHAT |= {
    "verbosity": ("medium", "low"),
    "function_call": ("none", {"name": "f"}),
    "add_special_tokens": (False, True),
}
OF_CHAT |= {"reasoning_format": ("auto", "none"), "mm_processor_kwargs": ({}, {"fps": 1}), "echo": (False, True)}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, EVERYWHERE | OF_BOTH | OF_CHAT),
        (TEXT, EVERYWHERE | OF_BOTH | {"prompt_embeds": (None, "AAAA")}),
        (INFILL, EVERYWHERE | {"n_cmpl": (1, 2), "n_probs": (0, 2), "echo": (False, True)}),
    ],
    ids=["chat", "text", "infill"],
)
def test_the_rest_are_refused_unless_they_ask_for_nothing(web, body, path, fields):
    defaults = {name: default for name, (default, _) in fields.items()} | {"repeat_last_n": 64, "mirostat_tau": 5}
    assert said(web, path, body | defaults) == "ALPHABETAGAMMA"
    for name, (_, value) in fields.items():
        error = web.refused(400, path, body | {name: value})
        assert (error["code"], error["param"]) == ("unsupported", name) and error["message"].startswith(name)


def test_a_fault_is_blamed_on_the_field_that_was_sent(web, body):
    for path, fields, name in [
        (CHAT, {"max_completion_tokens": -5}, "max_completion_tokens"),
        (CHAT, {"max_tokens": -5}, "max_tokens"),
        (INFILL, {"n_predict": "a"}, "n_predict"),
        (INFILL, {"input_extra": [1]}, "input_extra[0]"),
        (INFILL, {"json_schema": SEVEN}, "json_schema"),
        (TEXT, {"repeat_penalty": -1}, "repeat_penalty"),
        (TEXT, {"repeat_penalty": 1.1, "repetition_penalty": 1.2}, "repeat_penalty"),
        (TEXT, {"repeat_penalty": 1.1, "repeat_last_n": -2}, "repeat_last_n"),
        (TEXT, {"samplers": ["top_p", "top_k"]}, "samplers"),
        (TEXT, {"logprobs": 99}, "logprobs"),
        (TEXT, {"n_cmpl": 0}, "n_cmpl"),
        (TEXT, {"stop_token_ids": [10**8]}, "stop_token_ids"),
        (TEXT, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        (CHAT, {"guided_json": {"uniqueItems": True}}, "guided_json"),
        (CHAT, {"guided_json": "{"}, "guided_json"),
        (CHAT, {"guided_choice": [1]}, "guided_choice"),
        (CHAT, {"guided_choice": ["a"], "guided_regex": "a"}, "guided_choice"),
        (CHAT, {"structured_outputs": {"regex": r"(a)\1"}}, "structured_outputs.regex"),
        (CHAT, {"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar"),
        (CHAT, {"structured_outputs": {"schema": SEVEN}}, "structured_outputs"),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"name": "n"}}}, "response_format"),
        (CHAT, {"response_format": {"type": "text", "schema": SEVEN}}, "response_format"),
    ]:
        error = web.refused(400, path, body | fields)
        assert error["param"] == name and error["message"].startswith(name), error


def test_a_remote_server_is_told_or_the_field_is_refused(web, other):
    web.rpc.call("configure", model="far", settings={"remote": other.url})
    messages = [*HELLO, {"role": "developer", "content": "C"}, {"role": "assistant", "content": "It"}]
    body = {"model": "far", "messages": messages}
    web.json(CHAT, body | {"guided_json": SEVEN, "n_predict": 5, "stop_token_ids": [3], "continue_final_message": True})
    wanted = {"max_tokens": 5, "stop_token_ids": [3], "continue_final_message": True, "add_generation_prompt": False}
    wanted["response_format"] = {"type": "json_schema", "json_schema": {"name": "response", "schema": SEVEN}}
    wanted["messages"] = [*HELLO, {"role": "system", "content": "C"}, messages[2]]
    assert {name: other.asked[-1][2].get(name) for name in wanted} == wanted

    web.rpc.call(
        "complete", model="far", prompt="c", suffix="", filename="b.c", context=[{"filename": "a.c", "text": "a"}]
    )
    assert other.asked[-1][2]["prompt"] == "# a.c\na\n# b.c\nc"
    assert web.refused(400, CHAT, body | {"guided_regex": "a"})["param"] == "guided_regex"
    assert "template" in web.rpc.refused("unsupported", "chat", template="a", **body)


def test_a_result_names_the_stop_string_that_matched(web, body):
    result = web.rpc.call("complete", model="m", prompt="a", stop=["none", "MM", "AGA"])
    assert (result["text"], result["stop_sequence"]) == ("ALPHABET", "AGA")
    assert "stop_sequence" not in web.rpc.call("complete", model="m", prompt="a", stop="none")
