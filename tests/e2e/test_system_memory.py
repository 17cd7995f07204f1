"""With no --ram-budget, the budget follows what other programs leave."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MODELS, PATIENCE, eventually
from miniatures import edit_json, read_tensors, write_tensors
from scripted import scripted_model

MB = 1 << 20
UNSHARE = ["unshare", "--map-root-user", "--mount"]
HOG = "import sys\nkept = []\nfor _ in sys.stdin:\n    kept.append(b'x' * (1 << 20))\n    print(flush=True)"


@pytest.fixture
def large(folder):
    """A dense model of about 100 MB."""
    model = Path(scripted_model(folder / "large", [f"word{at}" for at in range(255)]))
    inner, tensors = 1 << 15, read_tensors(model / "model.safetensors")
    for name, tensor in tensors.items():
        if ".mlp." in name:
            tensor |= {"shape": [inner if size == 2 else size for size in tensor["shape"]], "data": bytes(inner * 1024)}
    write_tensors(model / "model.safetensors", tensors)
    edit_json(model / "config.json", lambda config: config.update(intermediate_size=inner))
    return model


@pytest.mark.skipif(subprocess.run([*UNSHARE, "true"]).returncode != 0, reason="it needs a mount namespace")
def test_a_load_is_judged_by_what_is_available_now(start, folder, large):
    def leave(megabytes):
        with (folder / "meminfo").open("r+") as file:
            file.write(f"MemTotal: 1000000 kB\nMemAvailable: {megabytes << 10:9} kB\n")

    (folder / "meminfo").touch()
    leave(50)
    under = [*UNSHARE, "sh", "-c", f'mount --bind {folder}/meminfo /proc/meminfo && exec "$@"', "sh"]
    client = start(under=under).connect()
    assert "close other programs" in client.refused("out_of_memory", "load", model=large)
    leave(900)
    assert client.call("load", model=large)["state"] == "ready"
    client.call("unload", all=True)
    eventually(lambda: client.call("info")["devices"][0]["used_bytes"] == 0)
    leave(50)
    client.refused("out_of_memory", "load", model=large)
    assert client.call("load", model=MODELS / "llama")["state"] == "ready"


@pytest.fixture
def cgroup():
    """A group of the first version below this process's own. One of the second could not have a controller there."""
    own = re.search(r":memory:(.*)", Path("/proc/self/cgroup").read_text())
    if not own or not os.access(parent := f"/sys/fs/cgroup/memory{own[1]}", os.W_OK):
        pytest.skip("it needs to make a memory cgroup")
    group = Path(parent) / f"moed-test-{os.getpid()}"
    group.mkdir()
    yield group
    group.rmdir()


def test_an_idle_model_gives_way_before_its_cgroup_kills_anything(cgroup, start, large):
    limit = 2048 * MB  # which has room for a sanitizer's shadow too
    (cgroup / "memory.limit_in_bytes").write_text(str(limit))
    inside = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"]
    daemon = start(under=inside)
    daemon.connect().call("load", model=large)
    with subprocess.Popen([*inside, sys.executable, "-c", HOG], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hog:
        while limit - int(re.search(r"total_rss (\d+)", (cgroup / "memory.stat").read_text())[1]) > 30 * MB:
            if "short of memory" in daemon.log.read_text():
                break
            hog.stdin.write(b"\n" * 8)
            hog.stdin.flush()
            assert hog.stdout.read(8) == b"\n" * 8
        eventually(lambda: "unloaded" in daemon.log.read_text())  # no client has woken it
        hog.stdin.close()
        assert hog.wait(PATIENCE) == 0
