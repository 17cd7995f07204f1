"""/infill, with the requests of llama.vim's source."""

import pytest
from harness import FOREVER
from infill_markers import GRANITE, ids
from scripted import scripted_model
from web import events_of

MEASURES = [
    f"timings/{stage}_{each}" for stage in ("prompt", "predicted") for each in ("n", "ms", "per_token_ms", "per_second")
]
FIELDS = ["content", *MEASURES, "truncated", "tokens_cached"]
EXTRA = [{"text": "int a;\n", "time": [5, 6], "filename": "a.c"}]
USUAL = {"id_slot": 0, "model": "", "input_extra": EXTRA, "stream": False, "cache_prompt": True}
KEYSTROKE = USUAL | {"input_prefix": "one\n", "input_suffix": "END", "prompt": "", "n_predict": 128, "stop": []}
KEYSTROKE |= {"n_indent": 0, "top_k": 40, "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"]}
KEYSTROKE |= {"t_max_prompt_ms": 500, "t_max_predict_ms": 1e9, "response_fields": FIELDS}
WARMING = USUAL | {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0, "temperature": 0.0}
WARMING |= {"samplers": [], "t_max_prompt_ms": 1, "t_max_predict_ms": 1, "response_fields": [""]}
FRESH = KEYSTROKE | {"input_prefix": "one\n" * 8}  # no token of it is typed again


@pytest.fixture
def coder(serve, folder):
    def start(pieces, **more):
        model = scripted_model(folder / "coder", pieces, special=GRANITE, **more)
        return serve("--default-infill-model", model), model

    return start


def test_the_prompt_is_laid_out_and_the_ring_warms_the_cache(coder):
    web, model = coder(["ALPHA", "BETA"])
    assert web.json("/infill", WARMING) == {}
    ring = ids(web.rpc, model, "<fim_prefix><filename>a.c\nint a;\n<filename>\n")
    whole = [*ring, *ids(web.rpc, model, "<fim_suffix>END<fim_middle>", "one\ntwo")]
    reply = web.json("/infill", KEYSTROKE | {"prompt": "two", "n_predict": 0})
    assert list(reply) == FIELDS and reply["timings/prompt_n"] == len(whole) - len(ring) - 1
    assert web.rpc.call("complete", model=model, prompt=[*whole, 0], max_tokens=0)["usage"]["cached_tokens"] == len(
        whole
    )
    assert b'"content":"ALPHABETA"' in web.open("/infill", FRESH).read()  # it looks for that before it parses
    assert "input_suffix" in web.refused(400, "/infill", {"input_prefix": ""})["message"]


@pytest.mark.parametrize(("indent", "wanted"), [(2, "ALPHA\n  BETA\n"), (3, "ALPHA\n")])
def test_a_line_with_less_indent_ends_it(coder, indent, wanted):
    web, _ = coder(["ALPHA\n ", " BETA", "\n\t", "GAMMA"], loop=True, context=FOREVER)
    body = FRESH | {"n_indent": indent, "n_predict": -1}
    reply = web.json("/infill", body)
    assert reply["content"] == wanted and reply["timings/predicted_n"] >= 2 and web.active() == 0
    events = list(events_of(web.open("/infill", body | {"stream": True, "response_fields": None})))
    assert "".join(event["content"] for event in events) == wanted and events[-1]["stop"]


def test_the_time_limit_waits_for_the_end_of_a_line(coder):
    web, _ = coder(["ALPHA", "BETA\nGAM", "MA"], loop=True, context=FOREVER)
    assert web.json("/infill", FRESH | {"n_predict": -1, "t_max_predict_ms": 1})["content"].endswith("ALPHABETA\n")
