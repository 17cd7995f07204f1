"""A local model is read again when any file that it reads changes, and only then."""

import json
import os
import shutil

import pytest
from harness import MODELS
from hub_fixtures import runs
from multimodal import MIMO, asking, part

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


@pytest.fixture
def model(folder):
    return shutil.copytree(MODELS / "llama", folder / "model")


def rendered(client, model):
    return client.call("render", model=model, messages=[{"role": "user", "content": "a"}], tools=TOOLS)["text"]


def loads(daemon):
    return daemon.log.read_text().count(" loaded ")


def edit_in_place(path, data):
    """The size and the modification time stay as they were."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-len(data), os.SEEK_END)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_template_in_a_subfolder_is_added_edited_linked_and_removed(client, folder, model):
    usual, template = rendered(client, model), model / "additional_chat_templates/tool_use.jinja"
    template.parent.mkdir()
    template.write_text("one")
    assert rendered(client, model) == "one"
    for text in ("two", "six", "ten"):
        edit_in_place(template, text.encode())
        assert rendered(client, model) == text
    for text in ("left", "right"):
        (folder / text).write_text(text)
    for text in ("left", "right"):
        template.unlink()
        template.symlink_to(folder / text)
        assert rendered(client, model) == text
    edit_in_place(folder / "right", b"wrong")
    assert rendered(client, model) == "wrong"
    shutil.rmtree(template.parent)
    assert rendered(client, model) == usual


@pytest.mark.parametrize("name", ["shards/last.safetensors", "last.weights"])
def test_a_shard_of_any_name_is_edited(client, daemon, model, name):
    index, shard = model / "model.safetensors.index.json", max(model.glob("*.safetensors"))
    index.write_text(index.read_text().replace(shard.name, name))
    (model / "shards").mkdir()
    shard.rename(model / name)
    assert runs(client, model)
    edit_in_place(model / name, bytes(8))
    assert runs(client, model) and loads(daemon) == 2


def test_the_parts_of_a_gguf_and_its_neighbours(client, daemon, folder):
    place = folder / "parts"
    place.mkdir()
    parts = [place / shutil.copy(path, place) for path in sorted(MODELS.parent.glob("gguf/qwen2-*.gguf"))]
    assert runs(client, place)
    edit_in_place(parts[-1], bytes(4))
    assert runs(client, place) and loads(daemon) == 2
    shutil.copy(MODELS.parent / "gguf/llama.gguf", place)
    assert "2 GGUF models" in client.refused("invalid_request", "load", model=place)
    assert runs(client, parts[0])
    parts[1].unlink()
    assert parts[1].name in client.refused("bad_checkpoint", "load", model=parts[0])


def test_a_tower_in_a_subfolder_is_added_and_damaged(client, folder):
    def listen():
        return client.send("chat", model=model, messages=asking(part(MIMO, "chords.wav")), max_tokens=1)

    model = shutil.copytree(MIMO, folder / "model", ignore=shutil.ignore_patterns("audio_tokenizer"))
    client.wait_for_error("bad_checkpoint", listen())
    shutil.copytree(MIMO / "audio_tokenizer", model / "audio_tokenizer")
    client.wait(listen())
    (model / "audio_tokenizer/config.json").write_text("{")
    assert "audio_tokenizer" in client.wait_for_error("bad_checkpoint", listen())


def test_a_file_that_is_not_read_changes_nothing(client, daemon, model):
    assert runs(client, model)
    (model / "trainer_state.json").write_text(json.dumps({"step": 1}))
    assert runs(client, model) and loads(daemon) == 1
