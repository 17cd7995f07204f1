import signal
import tempfile
from pathlib import Path

import pytest
from checks import TIERS
from cli_fixtures import moe, stand_in
from emulated import card
from harness import PATIENCE, Daemon
from mock_remote import far, other
from mock_systemd import manager
from scripted import scripted_model
from web import Web

__all__ = ["card", "far", "manager", "moe", "other", "stand_in"]  # fixtures, for every test here

# Tests that were started in the background ignore Ctrl-C and hang-ups, and so would every program that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_itemcollected(item):
    """The markers that follow from what a test uses; see pytest.ini."""
    if not item.get_closest_marker("arithmetic"):
        item.add_marker("threaded")
    if "card" in item.fixturenames:
        item.add_marker("emulator")
    if hasattr(item, "callspec") and item.callspec.params.get("tier") in TIERS[1:-1]:
        item.add_marker("lesser_isa")


@pytest.fixture(autouse=True)
def watchdog():
    """A test that waits in vain beside an endless stream never meets a socket's timeout."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(2 * PATIENCE)
    yield
    signal.alarm(0)


@pytest.fixture
def folder():
    """Shorter than pytest's own, since a socket's path has at most 107 bytes."""
    with tempfile.TemporaryDirectory(prefix="moe-") as name:
        yield Path(name)


@pytest.fixture
def start(folder):
    """start(*flags, **variables) gives a daemon. Those of one test share a home, so stop one before the next."""
    daemons = []

    def start_daemon(*flags, **variables):
        daemons.append(Daemon(folder, *flags, **variables))
        daemons[-1].connect()
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.stop()


@pytest.fixture
def daemon(start):
    return start()


@pytest.fixture
def client(daemon):
    return daemon.connect()


@pytest.fixture
def serve(start):
    """As `start`, for a daemon with HTTP on a free port. It gives a client of that."""
    webs = []

    def start_web(*flags, **variables):
        webs.append(Web(start("--http", "0", *flags, **variables)))
        return webs[-1]

    yield start_web
    for each in webs:
        each.close()


@pytest.fixture
def web(serve):
    return serve()


@pytest.fixture
def says(web, folder):
    """says(pieces) gives the start of a request to a model that says them."""
    return lambda pieces, **more: {"model": web.name(scripted_model(folder / "model", pieces, **more))}
