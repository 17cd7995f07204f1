"""`echo`, and llama-server's /tokenize, /detokenize and /props."""

from checks import GREEDY, assert_close, expected
from harness import MODELS
from web import TEXT, choices_of, joined


def test_an_echoed_prompt_has_the_logprobs_of_transformers(serve):
    web, wanted = serve("--cpu-kernels", "reference"), expected("llama")
    tokens = wanted["prompt"] + wanted["greedy"][:-1]
    body = {"model": web.name(MODELS / "llama"), "echo": True, "logprobs": 3, "max_tokens": 1, **GREEDY}
    scored, continued = (web.json(TEXT, body | {"prompt": [wanted["tokens"], tokens]})["choices"][i] for i in (0, 1))
    first, *prompt, _ = scored["logprobs"]["token_logprobs"]
    assert first is None and scored["logprobs"]["top_logprobs"][0] is None
    assert_close(prompt, wanted["logprobs"], "reference")
    assert scored["text"].startswith(web.rpc.call("detokenize", model="m", tokens=wanted["tokens"])["text"])

    parts = [choice["logprobs"] for choice in choices_of(web.stream(TEXT, body | {"prompt": tokens}))]
    streamed = [top for part in parts if part for top in part["top_logprobs"]]
    for tops in continued["logprobs"]["top_logprobs"], streamed:
        got = [score for top in tops[len(wanted["prompt"]) :] for score in top.values()]
        assert_close(got, [score for pairs in wanted["top_logprobs"] for _, score in pairs], "reference")


def test_echo_lists_every_token_and_where_its_text_is(web, says):
    body = says(["on"]) | {"prompt": "é<|end|>!", "echo": True}
    assert web.json(TEXT, body)["choices"][0]["text"] == joined(web.stream(TEXT, body), "text") == "é<|end|>!on"
    reply = web.json(TEXT, body | {"logprobs": 0})
    logprobs = reply["choices"][0]["logprobs"]
    assert len(logprobs["tokens"]) == reply["usage"]["total_tokens"]
    assert [*zip(logprobs["tokens"], logprobs["text_offset"], strict=True)][-4:] == [
        ("<|end|>", 1),
        ("!", 8),
        ("on", 9),
        ("<|end|>", 11),
    ]
    assert web.json(TEXT, body | {"max_tokens": 0})["choices"][0]["text"] == body["prompt"]
    for fields, param in ({"suffix": "a"}, "echo"), ({"prompt": [10**6]}, "prompt"), ({"prompt": 7}, "prompt"):
        assert web.refused(400, TEXT, body | fields)["param"] == param


def test_llama_servers_routes_give_the_tokens_and_the_context(web, says):
    model, text = says(["on"], context=64), "a👋<|end|>"
    tokens = web.rpc.call("tokenize", text=text, **model)["tokens"]
    assert web.json("/tokenize", model | {"content": text}) == {"tokens": tokens}
    assert web.json("/detokenize", model | {"tokens": tokens}) == {"content": text}
    listed = web.json("/tokenize", model | {"content": text, "with_pieces": True})["tokens"]
    pieces = [item["piece"].encode() if isinstance(item["piece"], str) else bytes(item["piece"]) for item in listed]
    assert [item["id"] for item in listed] == tokens and b"".join(pieces) == text.encode()
    assert web.refused(400, "/tokenize", model)["param"] == "content"
    assert web.json("/props?model=m")["default_generation_settings"]["n_ctx"] == 64
    assert web.refused(400, "/props")["param"] == "model"
