"""What the tests of pulls and of the library share."""

import pytest
from harness import eventually
from mock_hub import MIB, NAME, WEIGHTS, Hub, model_files, with_padding

STALL = 2 * MIB + 12345  # inside the third range of `files`' weights


@pytest.fixture(scope="session")
def files():
    return with_padding(model_files(), 4 * MIB)


@pytest.fixture
def hub(files):
    with Hub() as server:
        server.publish(files)
        yield server


@pytest.fixture
def daemon(hub, start):
    return start(HF_ENDPOINT=hub.url + "/")


def progress(client, request, file=WEIGHTS):
    return [delta["done_bytes"] for delta in client.deltas[request] if delta.get("file") == file]


def notices(client, request):
    return " ".join(delta["notice"] for delta in client.deltas[request] if "notice" in delta)


def stalled_pull(client, hub, model=NAME):
    """A pull that has got exactly STALL bytes of the weights, and waits for hub.cdn.release()."""
    hub.cdn.stall_from(STALL)
    request = client.send("pull", model=model, stream=True)
    while STALL not in progress(client, request):
        assert request not in client.responses, client.responses[request]
        client.receive()
    # The later ranges may still be on their way to the server, and must not meet what the test sets up next.
    asked, total = hub.cdn.requests, client.deltas[request][-1]["total_bytes"]
    eventually(lambda: sum(len(each.range) for each in asked if each.path == asked[-1].path) >= total)
    return request


def blobs(daemon):
    return {path.name: path.read_bytes() for path in (daemon.home / "blobs").iterdir()}


def leftovers(daemon):
    return [path.name for path in (daemon.home / "partial").iterdir()]


def runs(client, model=NAME):
    return len(client.call("complete", model=model, prompt="a", max_tokens=2, ignore_eos=True)["tokens"]) == 2
