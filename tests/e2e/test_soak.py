"""Many clients of both transports, three models, room for two, and cancels and disconnects at random. `make soak`
runs it for long."""

import json
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from checks import GREEDY
from harness import BUILD, PATIENCE, Client, RpcError, eventually, used
from miniatures import CHECKPOINTS, SPELT, assert_exact, expected
from web import TEXT, events_of, strictly

SECONDS = float(os.environ.get("SOAK_SECONDS", "4"))
NAMES = ["nemotron_h", "gpt_oss-mxfp4", "mimo_v2-mxfp4"]
CLIENTS, ROUNDS, MB = 32, 4, 1 << 20


def draw_request(generator, name, truth):
    """A method and its options, and the key of its result with what transformers has there."""
    length, kind = generator.randrange(2, generator.choice([20, 100, 550])), generator.random()
    tokens, logprobs = truth["tokens"], truth["logprobs"]
    options = {"model": CHECKPOINTS / name, "priority": generator.choice(["interactive", "normal", "background"])}
    if kind < 0.4:
        options |= {"prompt": truth["prompt"], "max_tokens": len(truth["greedy"]), "stream": True, **GREEDY}
        return "complete", options, "tokens", truth["greedy"]
    if kind < 0.6 or tokens[length] >= SPELT:
        return "score", options | {"prompt": tokens[:length]}, "logprobs", logprobs[: length - 1]
    options |= {"prompt": tokens[:length], "logit_bias": {str(tokens[length]): 1000}, "logprobs": True, "max_tokens": 1}
    return "complete", options, "logprobs", [logprobs[length - 1]]


def visit(path, generator, truths, counts):
    """One connection, which asks a few things at once."""
    client = Client(path)
    with client.socket:
        names = generator.choices(NAMES, k=generator.randint(1, 3))
        drawn = [draw_request(generator, name, truths[name]) for name in names]
        sent = {client.send(method, **options): wanted for method, options, *wanted in drawn}
        fate, doomed = generator.random(), None
        if fate < 0.3:
            time.sleep(generator.expovariate(5))
        if fate < 0.1:
            counts["disconnects"] += 1
            return
        if fate < 0.3:
            client.send("cancel", id=(doomed := generator.choice(list(sent))))
        for request, (key, wanted) in sent.items():
            try:
                result = client.wait(request)
                assert_exact(result[key], wanted)
                counts["cached"] += result.get("usage", {}).get("cached_tokens", 0) > 0
                counts["answers"] += 1
            except RpcError as error:
                assert error.code == "cancelled" and request == doomed, error
                counts["cancels"] += 1
        used(client)


def visit_by_http(web, generator, truths, counts):
    """One connection, which asks a few things in turn. Its replies have no ids, and no logprobs of special tokens."""
    with closing(HTTPConnection("127.0.0.1", web.port, timeout=PATIENCE)) as connection:
        for name in generator.choices(NAMES, k=generator.randint(1, 3)):
            method, options, key, wanted = draw_request(generator, name, truths[name])
            if method != "complete" or truths[name]["special"] & set(options.get("logit_bias", ())):
                continue
            stream = generator.random() < 0.5
            web.send(TEXT, options | {"model": name, "stream": stream}, connection=connection)
            if generator.random() < 0.2:
                time.sleep(generator.expovariate(5))
                counts["http disconnects"] += 1
                return
            response = connection.getresponse()
            chunks = list(events_of(response))[:-1] if stream else [strictly(response.read())]
            choices = [choice for chunk in chunks for choice in chunk["choices"]]
            if key == "tokens":
                assert "".join(choice["text"] for choice in choices) == truths[name]["text"]
            else:
                assert_exact(next(each["logprobs"]["token_logprobs"] for each in choices if each["logprobs"]), wanted)
            counts["http answers"] += 1


def truth_of(client, name):
    truth, model = expected(name), CHECKPOINTS / name
    client.call("tag", model=model, name=name)
    reply = client.call("complete", model=model, prompt=truth["prompt"], max_tokens=len(truth["greedy"]), **GREEDY)
    assert reply["tokens"] == truth["greedy"]
    added = json.loads((model / "tokenizer.json").read_text())["added_tokens"]
    return truth | {"text": reply["text"], "special": {str(token["id"]) for token in added if token["special"]}}


def crowd(web, truths, seed, seconds):
    until = time.monotonic() + seconds

    def member(index):
        generator, counts = random.Random(seed * CLIENTS + index), Counter()
        while not counts or time.monotonic() < until:
            if index % 2:
                visit_by_http(web, generator, truths, counts)
            else:
                visit(web.daemon.path, generator, truths, counts)
        return counts

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(member, range(CLIENTS)), Counter())


def holdings(daemon, client):
    """Its open files, threads and resident bytes, once it has no model."""
    eventually(lambda: not any(row["active_requests"] for row in client.call("ps")))
    client.call("unload", all=True)
    eventually(lambda: used(client) == 0)
    process = Path(f"/proc/{daemon.process.pid}")
    pages = int((process / "statm").read_text().split()[1])
    files = [each for each in (process / "fd").iterdir() if not each.is_fifo()]  # a sanitizer opens pipes of its own
    return len(files), len(os.listdir(process / "task")), pages * os.sysconf("SC_PAGE_SIZE")


def test_a_crowd_gets_right_answers_and_leaves_nothing_behind(start, serve):
    signal.alarm(int(SECONDS) + 4 * PATIENCE)
    daemon = start("--cpu-kernels", "reference")
    client = daemon.connect()
    for name in NAMES:
        client.call("score", model=CHECKPOINTS / name, prompt=expected(name)["tokens"])
    sizes = sorted(row["ram_bytes"] for row in client.call("ps"))
    truths = {name: truth_of(client, name) for name in NAMES}
    daemon.stop()

    web = serve("--cpu-kernels", "reference", "--ram-budget", str(sum(sizes[1:])))
    daemon, client, counts, held = web.daemon, web.rpc, Counter(), []
    for seed in range(ROUNDS):
        counts += crowd(web, truths, seed, SECONDS / ROUNDS)
        held.append(holdings(daemon, client))
    counts["loads"] = daemon.log.read_text().count(" loaded ")
    print(dict(counts), "files, threads and bytes:", held)
    assert counts["answers"] > CLIENTS and counts["disconnects"] > 0 and counts["loads"] > len(NAMES) * ROUNDS
    assert counts["http answers"] > CLIENTS // 2 and counts["http disconnects"] > 0
    assert counts["cached"] > 0 and held[-1][1] == held[0][1]
    eventually(lambda: holdings(daemon, client)[0] <= held[0][0])  # the last connections may still be closing
    if b"__sanitizer" not in (BUILD / "moed").read_bytes():  # which holds freed memory back, and finds leaks itself
        assert held[-1][2] < held[1][2] + 4 * MB
