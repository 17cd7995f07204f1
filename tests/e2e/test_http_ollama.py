"""Ollama's API. Shapes are those of its api/types.go; tests/clients holds them against its own package."""

import json
import time
from datetime import datetime

from apis import (
    IMAGE_PART,
    OLLAMA_CHAT,
    OLLAMA_GENERATE,
    PNG,
    SHOWS_ALL,
    THINKS_AND_CALLS,
    assert_was_prompted_with,
    call,
    lines_of,
)
from harness import FOREVER
from multimodal import MIMO
from tool_calls import ARGUMENTS, ASK, TOOLS

WHOLE = {"stream": False}


def seconds_until(text):
    return datetime.fromisoformat(text).timestamp() - time.time()


def test_a_chat_streams_unless_told_not_to(web, says):
    body = says(THINKS_AND_CALLS, template=SHOWS_ALL) | {"messages": ASK, "tools": TOOLS}
    whole, (*lines, last) = web.json(OLLAMA_CHAT, body | WHOLE), lines_of(web.open(OLLAMA_CHAT, body))
    streamed = [each for line in lines for each in line["message"].get("tool_calls", [])]
    for [each] in whole["message"].pop("tool_calls"), streamed:
        assert each["id"] and each["function"] == {"index": 0, "name": "forecast", "arguments": ARGUMENTS}
    assert whole["message"] == {"role": "assistant", "content": "Wait.", "thinking": "Hm."}
    for key in "content", "thinking":
        assert "".join(line["message"].get(key, "") for line in lines) == whole["message"][key]
    assert all((line["model"], line["done"]) == ("m", False) and "content" in line["message"] for line in lines)
    for end in whole, last:
        assert (end["done"], end["done_reason"], end["eval_count"]) == (True, "stop", 8)
        assert end["total_duration"] > end["eval_duration"] > 0 and abs(seconds_until(end["created_at"])) < 600


def test_a_history_becomes_the_same_prompt_as_in_openais_shape(web, says):
    caller = {"role": "assistant", "thinking": "Hm."}
    caller["tool_calls"] = [{"function": {"name": "forecast", "arguments": ARGUMENTS}}]
    body = says(["on"], template=SHOWS_ALL) | WHOLE | {"tools": [], "think": "low"}
    body["messages"] = [*ASK, caller, {"role": "Tool", "tool_name": "forecast", "content": "Wet."}]
    messages = [*ASK, {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call()]}]
    messages.append({"role": "tool", "name": "forecast", "content": "Wet."})
    count = web.json(OLLAMA_CHAT, body)["prompt_eval_count"]
    assert_was_prompted_with(web, count, messages=messages, reasoning_effort="low")

    body = {"model": web.name(MIMO, "sees"), "system": "S", "prompt": "What?", "images": [PNG], "think": False}
    count = web.json(OLLAMA_GENERATE, body | WHOLE | {"options": {"num_predict": 1}})["prompt_eval_count"]
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": [IMAGE_PART]}]
    messages[1]["content"].append({"type": "text", "text": "What?"})
    assert_was_prompted_with(web, count, "sees", messages=messages, reasoning_effort="none")


def test_options_are_obeyed_or_refused_by_name(web, says):
    body = says(["on", "off"], loop=True, context=64) | WHOLE | {"prompt": "a", "raw": True}

    def generate(**options):
        reply = web.json(OLLAMA_GENERATE, body | {"options": options})
        return reply["response"], reply["done_reason"], reply["prompt_eval_count"] + reply["eval_count"]

    assert generate(num_predict=3, mirostat=None, num_gpu=9, seed=-1)[:2] == ("onoffon", "length")
    assert generate(stop=["ff"])[:2] == ("ono", "stop")
    assert [generate(num_ctx=size, num_predict=-2)[2] for size in (16, 8192)] == [16, 64]
    assert json.loads(web.json(OLLAMA_GENERATE, body | {"format": {"const": 7}})["response"]) == 7
    for fields, start in [
        ({"options": {"top_p": 2}}, "options.top_p must be"),
        ({"options": {"mirostat": 1}}, "options.mirostat is not supported"),
        ({"format": "yaml"}, "format must be"),
        ({"keep_alive": "soon"}, "keep_alive must be"),
        ({"context": [1]}, "context is not supported"),
        ({"template": "{{ .Prompt }}"}, "template is not supported"),
        ({"suffix": "b"}, "this model has no fill-in-the-middle"),
        ({"prompt": "x." * 99, "stream": True}, "the input length exceeds the context length"),
    ]:
        assert web.json(OLLAMA_GENERATE, body | fields, status=400)["error"].startswith(start)
    assert web.json(OLLAMA_GENERATE, body | {"model": "absent"}, status=404)["error"].startswith("model 'absent' not")


def test_models_are_listed_shown_loaded_and_unloaded(web, says):
    says(["on"], template=SHOWS_ALL, loop=True, context=FOREVER)
    web.rpc.call("configure", model="m", settings={"context_size": FOREVER - 1, "temperature": 0.5})
    assert web.open("/").read() == b"Ollama is running"
    assert [*map(int, web.json("/api/version")["version"].split("."))] >= [0, 13, 4]
    [listed], shown = web.json("/api/tags")["models"], web.json("/api/show", {"name": "m:latest"})
    assert (listed["name"], listed["model"], len(listed["digest"])) == ("m:latest", "m:latest", 64) and listed["size"]
    assert listed["details"] == shown["details"] and shown["details"]["format"] == "safetensors"
    assert shown["capabilities"] == ["completion", "tools", "thinking"]
    assert shown["parameters"] == f"num_ctx {FOREVER - 1}\ntemperature 0.5"
    assert shown["model_info"]["llama.context_length"] == FOREVER - 1 and web.json("/api/ps") == {"models": []}

    def load(keep_alive):
        reason = web.json(OLLAMA_GENERATE, {"model": "m:latest", "keep_alive": keep_alive})["done_reason"]
        return reason, [round(seconds_until(row["expires_at"]) / 600) for row in web.json("/api/ps")["models"]]

    assert [load(time) for time in ("1h30m", 600, "0")] == [("load", [9]), ("load", [1]), ("unload", [])]
    assert load(-1)[1][0] > 1e6
    web.rpc.call("load", model="m", pin=True)
    assert len(load(0)[1]) == 1
    web.rpc.call("load", model="m", pin=False, keep_alive=600)
    next(lines := lines_of(web.open(OLLAMA_CHAT, {"model": "m", "messages": ASK})))
    assert len(load(0)[1]) == web.active() == 1
    web.rpc.call("unload", all=True)
    assert set([*lines][-1]) == {"error"}


def test_changes_to_the_store_are_refused_with_the_command(web):
    for method, path, body, command in [
        ("POST", "/api/pull", {"model": "smollm2:135m"}, "`moe pull ollama://smollm2:135m`"),
        ("POST", "/api/pull", {"model": "", "name": "hf.co/a/b"}, "`moe pull hf.co/a/b`"),
        ("POST", "/api/pull", {"model": "a; rm b"}, "`moe pull MODEL`"),
        ("DELETE", "/api/delete", {"model": "m"}, "`moe rm m`"),
        ("POST", "/api/copy", {"source": "m", "destination": "n"}, "`moe tag m n`"),
    ]:
        assert web.json(path, body, method=method, status=400)["error"].endswith(command)
    assert web.json("/api/embed", {}, status=404) == {"error": "Invalid URL (POST /api/embed): moed has no embeddings"}
