"""Models with recurrent state or sliding windows reuse what prompts share, from the first chance on."""

import os
import random

import pytest
from checks import GREEDY
from miniatures import SLOW_FORGETFUL, SPELT, assert_exact, copy, edit_json
from multimodal import COMET, MIMO, asking, part

pytestmark = pytest.mark.arithmetic  # snapshots belong to the executor's thread

LONG = 10_000
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks it up."}}]

# As Qwen 3.5's and Gemma 4's do, it opens the reply with an empty think block, and shows reasoning only since the last
# user message. As Gemma 4's does, it trims messages and puts the tools after the system prompt.
TEMPLATE = """
{%- set last = namespace(user=0) %}
{%- for message in messages if message.role == 'system' %}<|system|>{{ message.content | trim }}
    {%- if tools %}{{ tools | tojson }}{% endif %}<|end|>
{%- endfor %}
{%- for message in messages %}{% if message.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}{% endfor %}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}<|assistant|>
        {%- if loop.index0 > last.user %}<think>{{ message.reasoning_content }}</think>{% endif %}
        {{- message.content }}{% if message.tool_calls %}{{ message.tool_calls | tojson }}{% endif %}<|end|>
    {%- elif message.role != 'system' %}<|user|>{{ message.role }}: {{ message.content | trim }}<|end|>
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|><think></think>{% endif %}
""".strip()


def text(seed, tokens):
    """The miniatures' tokenizer has a token for each capital."""
    return "".join(random.Random(seed).choices("ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=tokens))


def ids(seed, count):
    return random.Random(seed).choices(range(SPELT), k=count)


def said(role, content):
    return {"role": role, "content": content}


def lengthen(config):
    for section in (config, *config.values()):
        if isinstance(section, dict) and "max_position_embeddings" in section:
            section["max_position_embeddings"] = 1 << 16


def long_model(name, folder):
    model = copy(name, folder)
    edit_json(model / "config.json", lengthen)
    (model / "chat_template.jinja").write_text(TEMPLATE)
    return model


class Asker:
    """Asks one model, and holds each request to 95% of the most that it shares with an earlier one."""

    def __init__(self, client, model):
        self.client, self.model, self.prompts = client, model, []

    def check(self, prompt, cached):
        shared = max((len(os.path.commonprefix([prompt[:-1], other])) for other in self.prompts), default=0)
        assert 0.95 * shared <= cached <= shared + 3, f"request {len(self.prompts)}"
        self.prompts.append(prompt)

    def tokens_of(self, messages, **options):
        return self.client.call("render", model=self.model, messages=messages, **options)["tokens"]

    def chat(self, *messages, **options):
        options |= {"model": self.model, "max_tokens": 3, "logprobs": True, **GREEDY}
        reply = self.client.call("chat", messages=messages, **options)
        tools = {"tools": options["tools"]} if "tools" in options else {}
        self.check(self.tokens_of(messages, **tools), reply["usage"]["cached_tokens"])
        return reply

    def complete(self, prompt):
        reply = self.client.call("complete", model=self.model, prompt=prompt, max_tokens=3, logprobs=True, **GREEDY)
        self.check(prompt, reply["usage"]["cached_tokens"])
        return reply

    def forget(self):
        self.client.call("unload", model=self.model)
        self.prompts.clear()


@pytest.fixture(params=SLOW_FORGETFUL)
def asker(request, start, folder):
    return Asker(start("--threads", "1").connect(), long_model(request.param, folder / "model"))


@pytest.fixture(params=["granitemoehybrid", "mistral"])
def each_kind(request, folder):
    """One model with recurrent state and one with sliding windows."""
    return long_model(request.param, folder / "model")


def test_chats_reuse_a_long_system_prompt_a_follow_up_and_a_rewritten_turn(asker):
    system, first = said("system", text(0, LONG)), said("user", f" {text(1, 700)}\n")
    asker.chat(system, first, tools=TOOLS)
    asker.chat(system, said("user", text(2, 20)), tools=TOOLS)
    history = [system, first, said("assistant", text(3, 700))]
    asker.chat(*history, said("user", text(4, 700)), tools=TOOLS)
    asker.chat(*history, said("user", text(5, 20)), tools=TOOLS)


def test_token_prompts_reuse_a_long_start_a_follow_up_and_a_rewritten_turn(asker):
    system = ids(0, LONG)
    history = system + ids(1, 1200)
    history += asker.complete(history)["tokens"]
    asker.complete(system + ids(2, 20))
    asker.complete(history + ids(3, 2000))
    asker.complete(history + ids(4, 20))


def test_what_is_reused_gives_the_same_answers(start, folder, each_kind):
    asker = Asker(start("--cpu-kernels", "reference").connect(), each_kind)
    system, history = text(0, 1100), [said("user", text(1, 70)), said("assistant", text(2, 70))]
    chats = [
        [said("system", f"{system} Monday"), *history, said("user", text(3, 30))],  # four snapshots in one pass
        [said("system", f"{system} Monday"), *history, said("user", text(4, 30))],
        [said("system", f"{system} Monday"), said("user", text(5, 70))],
        [said("system", f"{system} Friday"), said("user", text(5, 70))],
    ]
    for messages, reply in [(messages, asker.chat(*messages)) for messages in chats]:
        asker.forget()
        assert_exact(reply["logprobs"], asker.chat(*messages)["logprobs"])


def test_another_question_about_a_pasted_document_reuses_it(client, each_kind):
    asker = Asker(client, each_kind)
    for question in range(1, 3):
        parts = [{"type": "text", "text": words} for words in (text(0, 3000), text(question, 60))]
        asker.chat(said("system", text(3, 200)), said("user", parts))


def test_an_edit_anywhere_in_a_long_last_message_reuses_what_came_before_it(client, each_kind):
    asker, system, message = Asker(client, each_kind), said("system", text(0, LONG)), text(1, 4000)
    asker.chat(system, said("user", message))
    for kept in 3100, 1900, 700:
        asker.chat(system, said("user", message[:kept] + text(kept, 30)))


def test_a_fork_at_a_spare_snapshot_gives_the_same_answer(start, each_kind):
    client, prompt = start("--cpu-kernels", "reference").connect(), ids(0, 1800)
    options = {"model": each_kind, "max_tokens": 3, "logprobs": True, **GREEDY}
    client.call("complete", prompt=prompt, **options)
    warm = client.call("complete", prompt=prompt[:1100] + ids(1, 9), **options)
    assert warm["usage"]["cached_tokens"] == 1024
    client.call("unload", model=each_kind)
    assert_exact(warm["logprobs"], client.call("complete", prompt=prompt[:1100] + ids(1, 9), **options)["logprobs"])


def test_a_short_follow_up_reuses_all_but_the_think_block(client, each_kind):
    asker, first = Asker(client, each_kind), said("user", text(0, 100))
    asker.chat(first)
    asker.chat(first, said("assistant", "Yes"), said("user", "Why?"))


def test_text_that_the_tokenizer_normalizes_does_not_shift_the_turns(client, each_kind):
    edit_json(each_kind / "tokenizer.json", lambda tokenizer: tokenizer.update(normalizer={"type": "NFC"}))
    asker = Asker(client, each_kind)
    for question in range(2):
        asker.chat(said("system", "e\u0301" * 200), said("user", text(question, 400)))


def test_the_turn_after_a_loop_of_tool_calls_reuses_all_before_the_loop(client, each_kind):
    asker, messages = Asker(client, each_kind), [said("system", text(0, 300))]
    for turn in range(2):
        messages.append(said("user", text(turn + 1, 300)))
        for step in range(10):
            asker.chat(*messages, tools=TOOLS)
            call = {"id": f"{turn}.{step}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
            messages += [said("assistant", "") | {"tool_calls": [call]}, said("tool", text(step, 80))]
        messages.append(said("assistant", "Done"))


@pytest.mark.parametrize("draft", ["off", "lookup"])
def test_a_long_reply_that_comes_back_with_another_ending_is_reused(start, each_kind, draft):
    client = start("--cpu-kernels", "reference").connect()
    capitals = client.call("tokenize", model=each_kind, text=text(0, 200))["tokens"][1:]
    options = {"model": each_kind, "logit_bias": {str(token): 50 for token in capitals}, "draft": draft, **GREEDY}
    prompt = ids(0, 100)
    reply = client.call("complete", prompt=prompt, max_tokens=2000, **options)["tokens"]
    shared = prompt + reply[:-3]
    again = [*shared, reply[-3] + 1, *ids(1, 9)]
    warm = client.call("complete", prompt=again, max_tokens=3, logprobs=True, **options)
    assert 0.95 * len(shared) <= warm["usage"]["cached_tokens"] <= len(shared)
    client.call("unload", model=each_kind)
    cold = client.call("complete", prompt=again, max_tokens=3, logprobs=True, **options)
    assert_exact(warm["logprobs"], cold["logprobs"])


def test_the_early_refusal_of_a_prompt_counts_its_sliding_windows(start, folder):
    model = long_model("mistral", folder / "model")
    edit_json(model / "config.json", lambda config: config.update(sliding_window=1 << 15))
    daemon = start("--cpu-kernels", "portable")
    least = daemon.connect().call("inspect", model=model)["least_memory_bytes"]
    daemon.stop()
    client = start("--cpu-kernels", "portable", "--ram-budget", str(least + (3 << 20))).connect()
    text = client.refused("out_of_memory", "complete", model=model, prompt=ids(0, 1 << 15), max_tokens=1)
    assert "a prompt of 32768 tokens needs" in text


def test_a_second_conversation_over_http_reuses_the_system_prompt(web, each_kind):
    options = {"model": web.name(each_kind), "tools": TOOLS, "max_tokens": 1}
    for question, least in (1, 0), (2, 2000):
        messages = [said("developer", text(0, 2000)), said("user", text(question, 500))]
        usage = web.json("/v1/chat/completions", options | {"messages": messages})["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= least


def test_conversations_that_come_together_read_their_system_prompt_once(client, each_kind):
    """They have two system prompts, of which one extends the other."""
    client.call("load", model=each_kind)
    chats = [[said("system", text(0, 4000 + own % 2 * 1000)), said("user", text(own, 300))] for own in range(1, 5)]
    sent = [client.send("chat", model=each_kind, messages=messages, max_tokens=1) for messages in chats]
    cached = sum(client.wait(request)["usage"]["cached_tokens"] for request in sent)
    assert cached >= 0.95 * (4000 + 4000 + 5000)


@pytest.mark.parametrize("model", [COMET, MIMO], ids=["comet", "mimo"])
def test_an_image_does_not_shift_the_turns(client, model):
    def ask(image, *later):
        opening = [said("system", text(0, 300)), *asking(part(model, image))]
        return client.call("chat", model=model, messages=[*opening, *later], max_tokens=1)["usage"]

    turn = [said("assistant", text(1, 100)), said("user", text(2, 300))]
    first = ask("large.png", *turn)
    edited = ask("large.png", turn[0], said("user", text(3, 300)))
    assert edited["cached_tokens"] >= 0.95 * (first["prompt_tokens"] - 300)
    assert ask("wide.png")["cached_tokens"] >= 300
