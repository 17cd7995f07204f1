"""The daemon on the emulated GPU: its results, its start and end, and what it says when it cannot use the card."""

import json
import subprocess

import pytest
import schemas
from checks import GREEDY
from emulated import devices, row_of
from harness import BUILD, MODELS, environment, eventually
from miniatures import CHECKPOINTS, NAMES, assert_within, copy, edit_tensor, expected
from scripted import scripted_model

pytestmark = pytest.mark.heavy

LLAMA = MODELS / "llama"


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.arithmetic
def test_every_family_and_format_matches_transformers(card, order):
    client = card.start("--device", "cuda", "--expert-misses", "copy", ORDER=order).connect()
    for name in NAMES[order == "reverse" :: 2]:
        wanted, model = expected(name), CHECKPOINTS / name
        scores = client.call("score", model=model, prompt=wanted["tokens"][:200])["logprobs"]
        assert_within(wanted["drift"]["activations"], scores, wanted["logprobs"][:199])
        reply = client.call("complete", model=model, prompt=wanted["prompt"], max_tokens=20, logprobs=True, **GREEDY)
        again = client.call("score", model=model, prompt=wanted["prompt"] + reply["tokens"])["logprobs"][-20:]
        assert_within(wanted["drift"]["activations"], reply["logprobs"], again)
        row = row_of(client, model)
        assert row["gpu_blocks"] == row["blocks"] and row["vram_bytes"] > row["ram_bytes"] and "notice" not in reply


@pytest.mark.parametrize("name", ["gpt_oss-mxfp4", "nemotron_h"])
def test_a_reply_is_one_graph_however_long_it_grows(card, name):
    options = {"prompt": [5, 6, 7], "max_tokens": 280, "temperature": 0.9, "ignore_eos": True, "presence_penalty": 1}
    client = card.start().connect()
    client.call("load", model=CHECKPOINTS / name)
    of_self_check = len(card.events("graph"))
    assert len(client.call("complete", model=CHECKPOINTS / name, **options)["tokens"]) == 280
    assert len(card.events("graph")) == of_self_check + 1 > 1


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0, "repetition_penalty": 1.5, "logit_bias": {"9": 3}},
        {"temperature": 1.2, "frequency_penalty": 0.5},
        {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "min_p": 0.02},
    ],
)
def test_the_card_draws_what_the_host_draws(card, options):
    """A request for log-probabilities has its tokens drawn on the host."""
    client = card.start().connect()
    options = options | {"model": LLAMA, "prompt": [5], "max_tokens": 30, "ignore_eos": True, "seed": 3}
    on_card, on_host = (client.call("complete", logprobs=wanted, **options)["tokens"] for wanted in (False, True))
    assert on_card == on_host and len(set(on_card)) > 5


@pytest.mark.parametrize("options", [{}, {"logit_bias": {str(token): 2 for token in range(0, 290, 2)}}])
def test_a_token_that_a_grammar_refuses_is_drawn_again_as_on_the_host(card, options):
    client, schema = card.start().connect(), schemas.text(20, minLength=20, pattern="^[a-z]+$")
    options = options | {"model": LLAMA, "prompt": [5], "temperature": 1.5, "seed": 3}
    options["response_format"] = schemas.response_format(schema)
    on_card, on_host = (client.call("complete", logprobs=wanted, **options)["text"] for wanted in (False, True))
    schemas.check(schema, on_card)
    assert on_card == on_host


def test_nan_is_an_error_and_no_token(card, folder):
    model = copy("qwen3_moe", folder / "model")
    edit_tensor(model, "model.norm.weight", lambda each: each | {"data": b"\xff" * len(each["data"])})
    assert "NaN" in card.start().connect().refused("bad_checkpoint", "complete", model=model, prompt=[1])


def test_cuda_starts_with_the_first_load_and_ends_with_the_last_model(card):
    client = card.start().connect()
    client.call("tokenize", model=LLAMA, text="the")
    assert list(devices(client)) == ["cuda:0", "cpu"] and devices(client)["cuda:0"]["used_bytes"] == 0
    assert card.events("context") == []
    for round_ in 1, 2:
        client.call("complete", model=LLAMA, prompt=[1], max_tokens=3)
        assert devices(client)["cuda:0"]["used_bytes"] > row_of(client, LLAMA)["vram_bytes"] > 0
        client.call("unload", all=True)
        eventually(lambda: not any(row["used_bytes"] for row in devices(client).values()))
        assert card.events("context", "reset") == ["context", "reset"] * round_


UNUSABLE = [
    ({"DRIVER": 12080}, "driver is for CUDA 12.8"),
    ({"WRONG_ARITHMETIC": 1}, "wrong results in its self-check"),
    ({"NO_CONTEXT": 1}, "too little free memory"),
    ({"UNSUPPORTED_PTX": 1}, "too old to compile the kernels for this card; install one for CUDA 13.0"),
    ({"NO_DEVICE": 1}, 'shows no card with CUDA_VISIBLE_DEVICES="0"'),
]


@pytest.mark.parametrize(("knobs", "cause"), UNUSABLE)
def test_a_card_that_cannot_be_used_is_passed_over_and_everything_says_why(card, folder, moe, knobs, cause):
    daemon, model = card.start(**knobs), scripted_model(folder / "model", ["on"])
    daemon.connect().call("tokenize", model=LLAMA, text="the")
    out, err = moe("run", model, "hi")
    assert out == "on" and "runs on the CPU" in err and cause in err
    assert cause in moe("status")[0] and cause in daemon.log.read_text()
    client = daemon.connect()
    assert devices(client)["cpu"]["used_bytes"] == sum(row["ram_bytes"] for row in client.call("ps"))
    assert list(devices(client)) == ["cpu"]


@pytest.mark.parametrize(("knobs", "cause"), [UNUSABLE[0], ({"DRIVER": 0}, "no NVIDIA"), ({"NO_DEVICE": 1}, "no card")])
def test_a_required_card_that_is_not_there_stops_the_daemon(card, folder, knobs, cause):
    variables = environment(folder, **card.variables(**knobs))
    run = subprocess.run([BUILD / "emu/moed", "--device", "cuda"], env=variables, capture_output=True, text=True)
    assert run.returncode == 1 and cause in run.stderr


@pytest.mark.parametrize(("code", "knobs", "cause"), [("unsupported", *UNUSABLE[1]), ("out_of_memory", *UNUSABLE[2])])
def test_a_required_card_that_does_not_start_fails_each_load(card, code, knobs, cause):
    client = card.start("--device", "cuda", **knobs).connect()
    for _ in range(2):
        assert cause in client.refused(code, "load", model=LLAMA)


def test_a_fault_in_the_self_check_leaves_the_cpu_and_says_what_cures_it(card):
    client = card.start().connect()
    card.fail_soon()
    for _ in range(2):
        notice = client.call("load", model=LLAMA)["notice"]
        assert "failed in its self-check" in notice and "`moe shutdown`" in notice
        client.call("unload", all=True)
        eventually(lambda: "cuda:0" in devices(client))


def test_a_machine_with_no_card_says_nothing_of_it(card):
    client = card.start(DRIVER=0).connect()
    assert "notice" not in client.call("load", model=LLAMA) and "gpu_unused" not in client.call("info")


def test_a_card_that_appears_later_is_used_once_no_model_is_loaded(card, folder):
    (absent := folder / "absent").touch()
    daemon = card.start(ABSENT_FILE=absent)
    client = daemon.connect()
    assert "shows no card" in client.call("load", model=LLAMA)["notice"]
    absent.unlink()
    assert "shows no card" in client.call("complete", model=LLAMA, prompt=[1], max_tokens=1)["notice"]
    client.call("unload", all=True)
    eventually(lambda: devices(client)["cpu"]["used_bytes"] == 0)
    assert "notice" not in client.call("complete", model=LLAMA, prompt=[1], max_tokens=1)
    assert row_of(client, LLAMA)["gpu_blocks"] > 0 and "gpu_unused" not in client.call("info")
    assert daemon.log.read_text().count("using the CPU") == 1


def test_cudas_context_is_shown_if_the_driver_tells_its_size(card, moe):
    for size in 0, 20_000_000:
        daemon = card.start("--vram-budget", "32M", CONTEXT_BYTES=size)
        client = daemon.connect()
        client.call("load", model=LLAMA)
        row = devices(client)["cuda:0"]
        assert row.get("driver_bytes") == (size or None) and row["budget_bytes"] == 32 << 20
        assert ("MB for CUDA's context" in moe("status")[0]) == bool(size)
        client.call("unload", all=True)
        eventually(lambda client=client: "driver_bytes" not in devices(client)["cuda:0"])
        daemon.stop()


@pytest.mark.parametrize(("knobs", "cause"), [({}, None), ({"DRIVER": 0}, "no NVIDIA driver"), *UNUSABLE])
def test_doctor_tries_the_gpu_without_a_daemon(card, folder, knobs, cause):
    variables = environment(folder, **card.variables(MEMORY=16 << 20, **knobs))
    run = subprocess.run([BUILD / "emu/moe", "doctor", "--gpu", "--json"], env=variables, capture_output=True)
    found = {each["check"]: each for each in json.loads(run.stdout)}
    assert not (folder / "moed.sock").exists()
    if cause:
        assert run.returncode == 1 and cause in found["gpu"]["detail"] and "bandwidth" not in found
    else:
        assert "emulated GPU" in found["card"]["detail"] and "for CUDA 13.0" in found["driver"]["detail"]
        assert found["self-check"]["ok"] and "/s from RAM" in found["bandwidth"]["detail"] and "gpu" not in found


def test_a_card_that_the_user_has_hidden_needs_no_explanation(card):
    variables = card.variables(NO_DEVICE=1) | {"CUDA_VISIBLE_DEVICES": ""}
    assert "gpu_unused" not in card.start_daemon(program=BUILD / "emu/moed", **variables).connect().call("info")


@pytest.mark.essential
def test_a_lost_context_restarts_the_daemon_and_a_second_turns_the_gpu_off(card, folder):
    daemon, model = card.start("--device", "cuda"), scripted_model(folder / "model", ["la", "di"], loop=True)
    for future in "again; ask", "use the CPU":
        client, bystander = daemon.connect(), daemon.connect()
        assert "cuda:0" in devices(client)
        requests = [each.send("complete", model=model, prompt=[1], stream=True) for each in (client, bystander)]
        client.wait_for_delta(requests[0])
        bystander.wait_for_delta(requests[1])
        card.fail_soon()
        for each, request in zip((client, bystander), requests, strict=True):
            message = each.wait_for_error("interrupted", request)
            assert "the GPU failed" in message and future in message
            assert ("ladi" * 4096).startswith("".join(delta["text"] for delta in each.deltas[request]))
        assert daemon.path.is_socket()

    client = daemon.connect()
    reply = client.call("complete", model=model, prompt=[1], max_tokens=2)
    assert reply["text"] == "ladi" and "failed twice" in reply["notice"]
    assert client.call("info")["pid"] == daemon.process.pid and list(devices(client)) == ["cpu"]
